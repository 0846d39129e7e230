//! Judging a capture by a reference: the recorded outputs are on trial, and no kernel runs.

mod narrowing;

use argtape_abi::{Role, Scalar, Slot};
use argtape_flow::Index;
use argtape_model::{Capture, Meta, Progress, Task};
use argtape_numeric::{Array, Rule, value_shape};
use argtape_render::reason::replay::{Basis, Ground};

use crate::case::{Case, Stop, unless_ruled};
use crate::computation::{Computation, Results, Tensors, can_nudge};
use crate::elements::{patch, value};
use crate::expected::{Expected, compare_values};
use crate::operand::Operand;
use crate::output_rulings::OutputRulings;
use crate::reference::{Argument, Inputs, Reference};
use crate::review::review;
use crate::ruling::{Ruling, Verdict};
use crate::run_context::RunContext;
use crate::runner::Runner;
use crate::select::Selection;
use crate::{Error, Options, Report, Result, TaskReport, gaps, unconfirmed};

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
        let ruling = match Case::new(&contexts[at.run], task) {
            Ok(case) => runner.judge(case)?,
            Err(stop) => stop.ruling()?,
        };
        report.tasks.push(TaskReport::new(run, task, ruling));
        progress.advance(1)?;
    }
    for (run, reports) in selection.by_run(&mut report.tasks) {
        review(&contexts[run], &mut runner, reports)?;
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
        let Some(inputs) = unless_ruled(gather(&mut case))? else { return Ok(None) };
        let Ok(mut answers) = (ReferenceCall { case: &case, reference: self.0, inputs }).ask() else {
            return Ok(None);
        };
        for (output, answer) in case.tensors.iter().zip(&mut answers) {
            let Some(given) = answer.take() else { continue };
            let dtype = output.view.dtype();
            let mut bytes = given.cast(dtype)?.into_bytes();
            // A reference cannot leave part of a pure output as it was.
            if output.role == Role::Output
                && let Some(start) = &output.given
            {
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

    fn compare(&self, slot: Slot, rule: &Rule, computed: &Array, recorded: &Array) -> Ruling {
        compare_values(Basis::Trusted, slot, rule, [recorded, computed], None)
    }
}

fn argument(tensor: &Operand, array: Array) -> Argument {
    if tensor.role.writes() { Argument::Inout(array) } else { Argument::Input(array) }
}

fn gather<'a>(case: &mut Case<'a>) -> Result<Inputs<'a>, Stop> {
    if !case.guessed.is_empty() {
        return Err(Stop::lacking(None, Ground::NeverCompleted { slots: case.guessed, was_tried: false }));
    }
    if case.bytes() > MAX_TASK_BYTES {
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
        let tensor = &case.tensors[index];
        arguments.push(argument(tensor, tensor.array(bytes)?));
    }
    arguments.extend(case.scalars.iter().map(|&(scalar, _)| Argument::Scalar(scalar)));
    Ok(Inputs { run: case.run, task: case.task, arguments })
}

/// One task, as it is put to the reference.
struct ReferenceCall<'a> {
    case: &'a Case<'a>,
    reference: &'a mut dyn Reference,
    inputs: Inputs<'a>,
}

impl ReferenceCall<'_> {
    /// The reference's answer by tensor, each in its slot's shape.
    fn ask(&mut self) -> Result<Results, Ground> {
        let mut answers = vec![None; self.case.tensors.len()];
        for (slot, array) in self.reference.compute(&self.inputs).map_err(Ground::ReferenceFailed)? {
            let output = self.case.tensors.get(slot).filter(|tensor| tensor.role.writes());
            answers[slot] = Some(reshaped(array, output.ok_or(Ground::ReferenceGaveNoOutput(slot))?)?);
        }
        Ok(answers)
    }

    /// The same with other arguments in some slots.
    fn ask_with(&mut self, mut others: Vec<(usize, Argument)>) -> Results {
        let mut swap = |inputs: &mut Inputs<'_>| {
            for (slot, other) in &mut others {
                std::mem::swap(&mut inputs.arguments[*slot], other);
            }
        };
        swap(&mut self.inputs);
        let answers = self.ask().unwrap_or_default();
        swap(&mut self.inputs);
        answers
    }

    fn recorded(&self, output: &Operand) -> Result<Expected> {
        Expected::of(self.case.run, output.after.as_ref(), output, None)
    }

    /// The tensor that a rule consults: after the task if it writes it, else before.
    fn other(&self, slot: Slot) -> Result<Option<Array>> {
        if let Some(output) = self.case.tensors.get(slot.index()).filter(|it| it.role.writes())
            && let Expected::Values(array) = self.recorded(output)?
        {
            return Ok(Some(array));
        }
        Ok(self.inputs.tensor(slot.index()).cloned())
    }
}

impl Computation for ReferenceCall<'_> {
    fn float_inputs(&self) -> Result<Tensors> {
        let tensors = (0..self.case.tensors.len()).filter_map(|slot| Some((slot, self.inputs.tensor(slot)?)));
        Ok(tensors
            .filter(|(_, array)| can_nudge(array.dtype()))
            .map(|(slot, array)| (slot, array.clone()))
            .collect())
    }

    fn with_inputs(&mut self, inputs: Tensors) -> Result<Results> {
        let others = inputs
            .into_iter()
            .map(|(slot, array)| (slot, argument(&self.case.tensors[slot], array)))
            .collect();
        Ok(self.ask_with(others))
    }

    fn with_scalars(&mut self, words: Vec<u64>) -> Result<Results> {
        let dtypes = self.case.scalars.iter().map(|(scalar, _)| scalar.dtype());
        let scalars = dtypes.zip(words).map(|(dtype, word)| Scalar::from_bits(dtype, word));
        Ok(self.ask_with((self.case.tensors.len()..).zip(scalars.map(Argument::Scalar)).collect()))
    }
}

/// The two may differ in dimensions of length 1, or either be flat.
fn reshaped(answer: Array, output: &Operand) -> Result<Array, Ground> {
    let wanted = value_shape(output.view.dtype(), &output.shape());
    let given = value_shape(answer.dtype(), answer.shape());
    let [ours, theirs] =
        [&wanted, &given].map(|shape| shape.iter().copied().filter(|&len| len != 1).collect::<Vec<_>>());
    let is_flat =
        ours.len().min(theirs.len()) <= 1 && ours.iter().product::<u64>() == theirs.iter().product::<u64>();
    let shape = if answer.dtype() == output.view.dtype() { output.shape() } else { wanted.clone() };
    match Array::new(answer.dtype(), &shape, answer.into_bytes()) {
        Ok(array) if ours == theirs || is_flat => Ok(array),
        _ => Err(Ground::ReferenceGaveShape { slot: output.slot.index(), given, wanted }),
    }
}

fn judge(mut case: Case<'_>, reference: &mut dyn Reference) -> Result<Ruling, Stop> {
    let inputs = gather(&mut case)?;
    let mut call = ReferenceCall { case: &case, reference, inputs };
    let answers = call.ask().map_err(|why| Stop::lacking(None, why))?;
    let mut rulings = OutputRulings::new(&case, &answers);
    for (output, answer) in rulings.in_order() {
        let slot = output.slot;
        let rule = rulings.rule(output);
        let other = rule.other_slot().map(|slot| call.other(slot)).transpose()?.flatten();
        let ruling = match call.recorded(output)? {
            Expected::Values(recorded) => {
                let rule_on = |rule: &Rule, answer: &Array| {
                    narrowing::rule_on(answer, &recorded, rule.is_exact(), |answer| {
                        compare_values(Basis::Trusted, slot, rule, [&recorded, answer], other.as_ref())
                    })
                };
                rulings.excuse_rounding(
                    output,
                    rule_on(&rule, answer)?,
                    [answer, &recorded],
                    &mut call,
                    rule_on,
                )?
            }
            lacking => lacking.rule_on(Basis::Trusted, slot, &rule, &answer.cast(output.view.dtype())?, None),
        };
        rulings.add(output, ruling);
    }
    Ok(match rulings.gravest() {
        Some(ruling) => case.qualified(ruling),
        None if !case.shared.is_empty() => Ruling::EXACT,
        None if case.judged().next().is_none() => Ruling::new(Verdict::Unchecked, None, Ground::NoOutput),
        None => Ruling::new(Verdict::Unchecked, None, Ground::ReferenceGaveNothing),
    })
}
