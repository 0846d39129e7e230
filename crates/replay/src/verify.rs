//! Judging a capture by a reference: the recorded outputs are on trial, and no kernel runs.

use argtape_abi::{Role, Scalar, Slot};
use argtape_flow::Index;
use argtape_model::{Capture, Meta, Progress, Task};
use argtape_numeric::{Array, Deviation, Rule, value_shape};
use argtape_render::reason::replay::{Basis, Ground};

use crate::cancellation::Tensors;
use crate::case::{Case, Stop};
use crate::elements::{patch, value};
use crate::expected::Expected;
use crate::operand::Operand;
use crate::reference::{Argument, Inputs, Reference};
use crate::review::review;
use crate::ruling::{Ruling, Verdict};
use crate::run_context::RunContext;
use crate::runner::Runner;
use crate::scalar_rounding::ScalarRounding;
use crate::select::Selection;
use crate::task_judge::Results;
use crate::{Error, Options, Report, Result, TaskReport, cancellation, gaps, narrowing, unconfirmed};

/// The most bytes that one task's tensors may take; the reference gets them all in memory.
const MAX_TASK_BYTES: u64 = 16 << 30;

/// Judges each task's recorded outputs by what `reference` computes from its recorded inputs.
///
/// The reference is called on this thread, and one task is in memory at a time. A task whose
/// reference fails is `not-replayable`, with [`TaskReport::reference_failed`] set. Of `options`, the
/// filter, the rules, `overrides`, `shard` and `slowest` apply.
///
/// Where tasks share a slot, the reference is also called with other contents in it, and for siblings that the
/// filter leaves out. In a shared pure output, a zero or a NaN marks an element that is not the task's own.
pub fn verify(
    capture: &Capture,
    reference: &mut dyn Reference,
    options: &Options,
    progress: &Progress,
) -> Result<Report> {
    verify_indexed(&Index::new(capture), reference, options, progress)
}

/// As [`verify`], on an index that other passes share.
pub fn verify_indexed(
    index: &Index,
    reference: &mut dyn Reference,
    options: &Options,
    progress: &Progress,
) -> Result<Report> {
    if options.chains() {
        return Err(Error::Usage(
            "a reference judges each task from its recorded inputs; only kernels can be chained".into(),
        ));
    }
    let capture = index.capture();
    let mut report = Report { basis: Basis::Trusted, ..Report::default() };
    let missing = |run: usize, task: &Task| {
        let is_covered = reference.covers(task, capture.runs()[run].meta());
        (!is_covered).then(|| task.funcs().collect())
    };
    let selection = Selection::new(capture, options, &mut report, missing)?;
    let contexts = RunContext::all(index, options, progress, &mut report);
    let mut runner = ReferenceRunner(reference);
    progress.expect(selection.picked.len() as u64);
    for &at in &selection.picked {
        let (run, task) = selection.get(at);
        let ruling = match Case::new(&contexts[at.0], task, options, true) {
            Ok(case) => runner.judge(case)?,
            Err(stop) => stop.ruling()?,
        };
        report.tasks.push(TaskReport::new(run, task, ruling));
        progress.advance(1)?;
    }
    for (run, reports) in selection.by_run(&mut report.tasks) {
        review(&contexts[run], &mut runner, options, progress, reports)?;
    }
    contexts.iter().for_each(|context| context.note_inputs(&mut report));
    unconfirmed::excuse(capture, &mut report)?;
    gaps::note(capture, &options.filter, &mut report)?;
    Ok(report.summed_up(capture))
}

struct ReferenceRunner<'a>(&'a mut dyn Reference);

impl Runner for ReferenceRunner<'_> {
    fn covers(&self, task: &Task, meta: &Meta) -> bool {
        self.0.covers(task, meta)
    }

    fn outputs(&mut self, mut case: Case<'_>) -> Result<Option<Results>> {
        let inputs = match gather(&mut case) {
            Ok(inputs) => inputs,
            Err(stop) => return stop.ruling().map(|_| None),
        };
        let Ok(mut answers) = ask(&case, self.0, &inputs) else { return Ok(None) };
        for (output, answer) in case.tensors.iter().zip(&mut answers) {
            let Some(given) = answer.take() else { continue };
            let dtype = output.view.dtype();
            let mut bytes = given.cast(dtype)?.into_bytes();
            // A reference cannot leave part of a pure output as it was.
            if let Some(start) = output.given.as_ref().filter(|_| output.role == Role::Output) {
                let values: Vec<f64> =
                    (0..bytes.len() / dtype.size()).map(|at| value(dtype, &bytes, at)).collect();
                patch(&mut bytes, start.bytes(), dtype.size(), |at| values[at] == 0.0 || values[at].is_nan());
            }
            *answer = Some(output.array(bytes)?);
        }
        Ok(Some(answers))
    }

    fn judge(&mut self, case: Case<'_>) -> Result<Ruling> {
        judge(case, self.0).or_else(Stop::ruling)
    }

    fn compare(&self, output: &Operand, rule: &Rule, computed: Array, recorded: Array) -> Result<Ruling> {
        Ok(Expected::Values(computed).rule_on(output, rule, &recorded, None))
    }
}

fn gather<'a>(case: &mut Case<'a>) -> Result<Inputs<'a>, Stop> {
    if !case.guessed.is_empty() {
        return Err(Stop::lacking(None, Ground::NeverCompleted { slots: case.guessed, was_tried: false }));
    }
    if case.tensors.iter().map(|tensor| tensor.view.bytes()).sum::<u64>() > MAX_TASK_BYTES {
        return Err(Stop::lacking(None, Ground::TooLarge { most: MAX_TASK_BYTES }));
    }
    let mut arguments = Vec::new();
    for index in 0..case.tensors.len() {
        let Operand { slot, role, view, .. } = case.tensors[index];
        if !role.reads() {
            arguments.push(Argument::Output(view));
            continue;
        }
        let mut bytes = vec![0; view.bytes() as usize];
        if let Err(lack) = case.read_input(index, &mut bytes)? {
            return Err(Stop::lacking(
                Some(slot),
                Ground::NoPayload { inputs: vec![(slot, lack)], could_run_on_zeros: false },
            ));
        }
        let array = case.tensors[index].array(bytes)?;
        arguments.push(if role.writes() { Argument::Inout(array) } else { Argument::Input(array) });
    }
    arguments.extend(case.scalars.iter().map(|&(scalar, _)| Argument::Scalar(scalar)));
    Ok(Inputs { run: case.run, task: case.task, arguments })
}

/// The reference's answer by tensor, each in its slot's shape.
fn ask(case: &Case<'_>, reference: &mut dyn Reference, inputs: &Inputs<'_>) -> Result<Results, Ground> {
    let mut answers = vec![None; case.tensors.len()];
    for (slot, array) in reference.compute(inputs).map_err(Ground::ReferenceFailed)? {
        let output = case.tensors.get(slot).filter(|tensor| tensor.role.writes());
        let output = output.ok_or(Ground::ReferenceGaveNoOutput(slot))?;
        let shape = value_shape(output.view.dtype(), &output.shape());
        let theirs = value_shape(array.dtype(), array.shape());
        let [ours, given] =
            [&shape, &theirs].map(|shape| shape.iter().copied().filter(|&len| len != 1).collect::<Vec<_>>());
        let flat =
            ours.len().min(given.len()) <= 1 && ours.iter().product::<u64>() == given.iter().product::<u64>();
        let wrong = || Ground::ReferenceGaveShape { slot, given: theirs.clone(), wanted: shape.clone() };
        let shape = if array.dtype() == output.view.dtype() { output.shape() } else { shape.clone() };
        let reshaped =
            Array::new(array.dtype(), &shape, array.into_bytes()).ok().filter(|_| ours == given || flat);
        answers[slot] = Some(reshaped.ok_or_else(wrong)?);
    }
    Ok(answers)
}

fn float_inputs(inputs: &Inputs<'_>) -> Tensors {
    let tensors = (0..inputs.arguments.len()).filter_map(|slot| Some((slot, inputs.tensor(slot)?)));
    tensors
        .filter(|(_, array)| cancellation::can_nudge(array.dtype()))
        .map(|(slot, array)| (slot, array.clone()))
        .collect()
}

/// The reference's answer, with some inputs replaced.
fn ask_with(
    case: &Case<'_>,
    reference: &mut dyn Reference,
    inputs: &Inputs<'_>,
    moved: Tensors,
) -> Option<Results> {
    let mut arguments = inputs.arguments.clone();
    for (slot, array) in moved {
        if let Argument::Input(input) | Argument::Inout(input) = &mut arguments[slot] {
            *input = array;
        }
    }
    ask(case, reference, &Inputs { run: inputs.run, task: inputs.task, arguments }).ok()
}

fn judge(mut case: Case<'_>, reference: &mut dyn Reference) -> Result<Ruling, Stop> {
    let mut inputs = gather(&mut case)?;
    let answers = ask(&case, reference, &inputs).map_err(|why| Stop::lacking(None, why))?;
    let recorded = |tensor: &Operand| Expected::of(case.run, tensor.after.as_ref(), tensor, None);
    let mut scalar_rounding = None;
    let mut rulings = Vec::new();
    let mut rounded = Deviation::NONE;
    let judged: Vec<&Operand> = case.tensors.iter().filter(|output| case.is_judged(output)).collect();
    for output in case.coarsest_first(&judged) {
        let Some(answer) = &answers[output.slot.index()] else { continue };
        let rounding = case.rounding_after(output, rounded);
        let rule = case.users_rule(output).given(rounding);
        let other = |slot: Slot| match case
            .tensors
            .get(slot.index())
            .filter(|it| it.role.writes())
            .map(recorded)
            .transpose()?
        {
            Some(Expected::Values(array)) => Ok::<_, Error>(Some(array)),
            _ => Ok(inputs.tensor(slot.index()).cloned()),
        };
        let other = rule.other_slot().map(other).transpose()?.flatten();
        let ruling = match recorded(output)? {
            Expected::Values(actual) => {
                let judge =
                    |answer: Array| Expected::Values(answer).rule_on(output, &rule, &actual, other.as_ref());
                let rule_on = |answer: &Array| narrowing::rule_on(answer, &actual, rule.is_exact(), judge);
                let mut ruling = rule_on(answer)?;
                if let (Verdict::Differs, Some(Ground::Compared { comparison, .. })) =
                    (ruling.verdict, ruling.grounds.first())
                {
                    let compute = |moved| {
                        Ok(ask_with(&case, reference, &inputs, moved)
                            .and_then(|mut all| all.swap_remove(output.slot.index())))
                    };
                    if let Some(rounding) =
                        cancellation::measure(rounding, comparison, &float_inputs(&inputs), answer, compute)?
                    {
                        let expected = Expected::Values(answer.cast(actual.dtype())?);
                        let again = expected.rule_on(output, &rule.clone().given(rounding), &actual, None);
                        ruling = if again.verdict.is_good() { again } else { ruling };
                    }
                }
                if scalar_rounding.is_none() && matches!(ruling.verdict, Verdict::Close | Verdict::Differs) {
                    scalar_rounding = Some(ScalarRounding::of(&case, &answers, |words| {
                        let scalars = case
                            .scalars
                            .iter()
                            .zip(words)
                            .map(|((scalar, _), word)| Scalar::from_bits(scalar.dtype(), word));
                        inputs.arguments.splice(case.tensors.len().., scalars.map(Argument::Scalar));
                        Ok(ask(&case, reference, &inputs).unwrap_or_default())
                    })?);
                }
                match &scalar_rounding {
                    Some(Some(scalar_rounding)) => scalar_rounding.excuse(
                        ruling,
                        &rule_on(&scalar_rounding.mend(output.slot.index(), answer, &actual)?)?,
                    ),
                    _ => ruling,
                }
            }
            other => other.rule_on(output, &rule, &answer.cast(output.view.dtype())?, None),
        };
        if ruling.verdict.is_good() {
            rounded = rounded.max(output.passes_on(ruling.deviation));
        }
        rulings.push((output.slot, ruling));
    }
    rulings.sort_by_key(|&(slot, _)| slot);
    Ok(match rulings.into_iter().map(|(_, ruling)| ruling).reduce(Ruling::or_worse) {
        Some(ruling) => case.qualified(ruling),
        None if !case.shared.is_empty() => Ruling::EXACT,
        None if judged.is_empty() => Ruling::new(Verdict::Unchecked, None, Ground::NoOutput),
        None => Ruling::new(Verdict::Unchecked, None, Ground::ReferenceGaveNothing),
    })
}
