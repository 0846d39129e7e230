//! Judging a capture by a reference: the recorded outputs are on trial, and no kernel runs.

use argtape_abi::{Scalar, Slot, View};
use argtape_format::{Capture, Meta, Progress, Run, Task};
use argtape_numeric::{Array, Number, value_shape};

use crate::case::{Case, Operand, Stop, slots_text};
use crate::expected::Expected;
use crate::history::History;
use crate::judge::qualified_difference;
use crate::report::Ruling;
use crate::rounding::Leeway;
use crate::select::Selection;
use crate::{Basis, Error, Options, Report, Result, TaskReport, Verdict, narrowing};

/// The most bytes that one task's tensors may take; the reference gets them all in memory.
const MAX_TASK_BYTES: u64 = 16 << 30;

/// One argument of a task, as it was before dispatch.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Argument {
    /// An input, gathered in row-major order.
    Input(Array),
    /// An in-out, likewise.
    Inout(Array),
    /// A pure output, of which only the dtype and shape matter.
    Output(View),
    /// A scalar.
    Scalar(Scalar),
}

/// What a [`Reference`] gets of one task.
#[derive(Debug)]
#[non_exhaustive]
pub struct Inputs<'a> {
    /// The task's run.
    pub run: &'a Run,
    /// The task.
    pub task: &'a Task,
    /// In slot order.
    pub arguments: Vec<Argument>,
}

impl Inputs<'_> {
    /// The input or in-out in `slot`.
    pub fn tensor(&self, slot: usize) -> Option<&Array> {
        match self.arguments.get(slot)? {
            Argument::Input(array) | Argument::Inout(array) => Some(array),
            _ => None,
        }
    }

    /// The value of the scalar in `slot`.
    pub fn scalar(&self, slot: usize) -> Option<Number> {
        match self.arguments.get(slot)? {
            Argument::Scalar(scalar) => Number::from_scalar(*scalar),
            _ => None,
        }
    }
}

/// What some or all of a task's outputs should hold, by slot; or why the reference failed.
pub type Outputs = Result<Vec<(usize, Array)>, String>;

/// Computes what tasks should have produced. A closure from [`Inputs`] to [`Outputs`] is one.
pub trait Reference {
    /// Whether there is a reference for the task. Others are skipped and counted.
    fn covers(&self, _task: &Task, _meta: &Meta) -> bool {
        true
    }

    /// The right outputs. Each has its slot's shape, give or take dimensions of length 1, or either
    /// side is flat; its dtype may be another, and a wider float is rounded to the slot's. Where a dump
    /// rounded a scalar, a task that does not match is computed again with values that print the same.
    fn compute(&mut self, inputs: &Inputs<'_>) -> Outputs;
}

impl<F: FnMut(&Inputs<'_>) -> Outputs> Reference for F {
    fn compute(&mut self, inputs: &Inputs<'_>) -> Outputs {
        self(inputs)
    }
}

/// Judges each task's recorded outputs by what `reference` computes from its recorded inputs.
///
/// The reference is called on this thread, and one task is in memory at a time. A task whose
/// reference fails is `not-replayable`, with [`TaskReport::reference_failed`] set. Of `options`, the
/// filter, the rules, `overrides`, `shard` and `slowest` apply.
pub fn verify(
    capture: &Capture,
    reference: &mut dyn Reference,
    options: &Options,
    progress: &Progress,
) -> Result<Report> {
    if options.chains() {
        return Err(Error::Usage(
            "a reference judges each task from its recorded inputs; only kernels can be chained".into(),
        ));
    }
    let mut report = Report { basis: Basis::Trusted, ..Report::default() };
    let missing = |run: usize, task: &Task| match reference.covers(task, capture.runs()[run].meta()) {
        true => None,
        false => Some(task.funcs().collect()),
    };
    let selection = Selection::new(capture, options, &mut report, missing)?;
    let histories: Vec<_> = capture.runs().iter().map(History::new).collect();
    progress.expect(selection.picked.len() as u64);
    for &at in &selection.picked {
        let ((run, task), mut failed) = (selection.get(at), false);
        let ruling = Case::new(&histories[at.0], task, options, true)
            .and_then(|case| judge(case, reference, &mut failed));
        let task = TaskReport::new(run, task, ruling.or_else(Stop::ruling)?);
        report.tasks.push(TaskReport { reference_failed: failed, ..task });
        progress.advance(1)?;
    }
    report.summed_up(capture, &options.filter)
}

fn gather<'a>(case: &mut Case<'a>) -> Result<Inputs<'a>, Stop> {
    if !case.guessed.is_empty() {
        return Err(Stop::lacking(
            None,
            format!("the capture lacks {}: the task never completed", slots_text(case.guessed)),
        ));
    }
    if case.tensors.iter().map(|tensor| tensor.view.bytes()).sum::<u64>() > MAX_TASK_BYTES {
        return Err(Stop::lacking(None, "its tensors take more than 16 GiB"));
    }
    let mut arguments = Vec::new();
    for index in 0..case.tensors.len() {
        let Operand { slot, role, view, .. } = case.tensors[index];
        if !role.reads() {
            arguments.push(Argument::Output(view));
            continue;
        }
        let mut bytes = vec![0; view.bytes() as usize];
        if let Err(why) = case.read_input(index, &mut bytes)? {
            return Err(Stop::lacking(
                Some(slot),
                format!("the capture lacks the payload of slot {slot} ({why})"),
            ));
        }
        let array = case.tensors[index].array(bytes)?;
        arguments.push(if role.writes() { Argument::Inout(array) } else { Argument::Input(array) });
    }
    arguments.extend(case.scalars.iter().map(|&(scalar, _)| Argument::Scalar(scalar)));
    Ok(Inputs { run: case.run, task: case.task, arguments })
}

/// The reference's answer by tensor, each in its slot's shape.
fn ask(
    case: &Case<'_>,
    reference: &mut dyn Reference,
    inputs: &Inputs<'_>,
) -> Result<Vec<Option<Array>>, String> {
    let mut answers = vec![None; case.tensors.len()];
    for (slot, array) in
        reference.compute(inputs).map_err(|error| format!("the reference failed: {error}"))?
    {
        let output = case.tensors.get(slot).filter(|tensor| tensor.role.writes());
        let output =
            output.ok_or_else(|| format!("the reference returned slot {slot}, which is not an output"))?;
        let shape = value_shape(output.view.dtype(), &output.shape());
        let theirs = value_shape(array.dtype(), array.shape());
        let [ours, given] =
            [&shape, &theirs].map(|shape| shape.iter().copied().filter(|&len| len != 1).collect::<Vec<_>>());
        let flat =
            ours.len().min(given.len()) <= 1 && ours.iter().product::<u64>() == given.iter().product::<u64>();
        let wrong =
            || format!("the reference returned shape {theirs:?} for slot {slot}, whose shape is {shape:?}");
        let shape = if array.dtype() == output.view.dtype() { output.shape() } else { shape.clone() };
        let reshaped =
            Array::new(array.dtype(), &shape, array.into_bytes()).ok().filter(|_| ours == given || flat);
        answers[slot] = Some(reshaped.ok_or_else(wrong)?);
    }
    Ok(answers)
}

fn judge(mut case: Case<'_>, reference: &mut dyn Reference, failed: &mut bool) -> Result<Ruling, Stop> {
    let mut inputs = gather(&mut case)?;
    let answers = ask(&case, reference, &inputs)
        .inspect_err(|_| *failed = true)
        .map_err(|why| Stop::lacking(None, why))?;
    let recorded = |tensor: &Operand| Expected::of(case.run, tensor.after.as_ref(), tensor, None);
    let (mut worst, mut leeway) = (None::<Ruling>, None);
    for (output, answer) in case.tensors.iter().zip(&answers) {
        let Some((rule, answer)) = case.rule(output).zip(answer.as_ref()) else { continue };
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
                let ruling = rule_on(answer)?;
                if leeway.is_none() && matches!(ruling.verdict, Verdict::Close | Verdict::Differs) {
                    leeway = Some(Leeway::of(&case, &answers, |words| {
                        let scalars = case
                            .scalars
                            .iter()
                            .zip(words)
                            .map(|((scalar, _), word)| Scalar::from_bits(scalar.dtype(), word));
                        inputs.arguments.splice(case.tensors.len().., scalars.map(Argument::Scalar));
                        Ok(ask(&case, reference, &inputs).unwrap_or_default())
                    })?);
                }
                match &leeway {
                    Some(Some(leeway)) => {
                        leeway.excuse(ruling, &rule_on(&leeway.mend(output.slot.index(), answer, &actual)?)?)
                    }
                    _ => ruling,
                }
            }
            other => other.rule_on(output, &rule, &answer.cast(output.view.dtype())?, None),
        };
        worst = Some(worst.unwrap_or(Ruling::EXACT).or_worse(ruling));
    }
    Ok(match worst {
        Some(ruling) if ruling.verdict == Verdict::Differs => qualified_difference(&case, ruling),
        Some(ruling) => ruling,
        None => Ruling::new(Verdict::Unchecked, None, "the reference returned no output to compare"),
    })
}
