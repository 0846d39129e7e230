//! Judging a capture of operators by a framework that can run each again, from its recorded inputs.

use argtape_abi::Stage;
use argtape_model::{Capture, Progress, Record, Run, Task, text};
use argtape_numeric::{Array, Rule, compare};
use argtape_render::Difference;
use argtape_render::reason::operator::{Excess, Region, Unjudged, ratio_text};
use argtape_render::reason::replay::{Basis, Ground, Lack};

use crate::payloads::read_into;
use crate::ruling::{Ruling, Verdict};
use crate::select::Selection;
use crate::{Error, Options, Report, Result, TaskReport, gaps};

/// One recorded call of an operator. The task's names say where each slot stood in it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Call<'a> {
    /// The task's run.
    pub run: &'a Run,
    /// The task.
    pub task: &'a Task,
    /// Its arguments and results.
    pub records: &'a [Record],
    /// A rule of the user's is to judge some output, so each needs its [`Measured::expected`].
    pub wants_values: bool,
}

/// What an [`OperatorJudge`] makes of a call.
#[derive(Debug)]
pub enum Judgement {
    /// It only makes a view, or stands for other tasks.
    ComputesNothing,
    /// It cannot be run again.
    Unjudged(Unjudged),
    /// The values of the record with this index could not be read.
    Lacks(usize),
    /// A reference of the user's failed, for this reason.
    ReferenceFailed(String),
    /// It was run again.
    Measured(Vec<Measured>),
}

/// How one recorded output compares with the right one.
#[derive(Debug)]
pub struct Measured {
    /// The index of its record.
    pub record: usize,
    /// `Exact`, `Close` or `Differs`.
    pub verdict: Verdict,
    /// Its RMS error over that of rounding. `None` if no such measure decided, as for an integer or a NaN.
    pub ratio: Option<f64>,
    /// Where a wrong output is worst.
    pub region: Option<Region>,
    /// The right values, in the recorded dtype. Unless [`Call::wants_values`], only a wrong output has them,
    /// and those of its elements that pass keep their recorded values.
    pub expected: Option<Array>,
}

/// Runs operators again, and measures their recorded outputs by the result.
pub trait OperatorJudge {
    /// Whether the task is to be judged. Others are skipped and counted.
    fn covers(&self, _task: &Task) -> bool {
        true
    }

    /// Judges one call.
    fn judge(&mut self, call: &Call<'_>) -> Judgement;
}

/// Whether the capture's tasks are a framework's operators, which have names and no kernels.
pub fn has_operators(capture: &Capture) -> bool {
    capture.runs().iter().any(|run| !run.summary().counts.operators.is_empty())
}

/// Judges each operator's recorded outputs by `judge`, which is called on this thread.
///
/// Of `options`, the filter, the rules and `shard` apply.
pub fn judge_operators(
    capture: &Capture,
    judge: &mut dyn OperatorJudge,
    options: &Options,
    progress: &Progress,
) -> Result<Report> {
    if options.chains() || !options.overrides.is_empty() {
        let why =
            "an operator is judged from its recorded inputs; only kernels can be chained or given others";
        return Err(Error::Usage(why.into()));
    }
    let mut report = Report { basis: Basis::Trusted, ..Report::default() };
    let missing = |_, task: &Task| (!judge.covers(task)).then(Vec::new);
    let selection = Selection::new(capture, options, &mut report, missing)?;
    progress.expect(selection.picked.len() as u64);
    let mut idle = 0;
    for &at in &selection.picked {
        let (run, task) = selection.get(at);
        match judge_task(run, task, judge, options)? {
            Some((ruling, ratio)) => {
                report.tasks.push(TaskReport { ratio, ..TaskReport::new(run, task, ruling) })
            }
            None => idle += 1,
        }
        progress.advance(1)?;
    }
    let passed = report.tasks.iter().filter(|task| task.verdict.is_good());
    if let Some(highest) = passed.filter_map(|task| task.ratio).reduce(f64::max) {
        let highest = ratio_text(highest);
        report.notes.push(format!("the largest error that passed is {highest} times that of rounding"));
    }
    if idle > 0 {
        report
            .notes
            .push(format!("left out as computing nothing, such as views: {}", text::count(idle, "task")));
    }
    gaps::note(capture, &options.filter, &mut report)?;
    Ok(report.summed_up(capture))
}

/// The ruling and its ratio; `None` if there is nothing to judge.
fn judge_task(
    run: &Run,
    task: &Task,
    judge: &mut dyn OperatorJudge,
    options: &Options,
) -> Result<Option<(Ruling, Option<f64>)>> {
    let records = run.records(task.id)?;
    let rule =
        |record: &Record| argtape_flow::rule_for(&options.rules, run, task, record.slot, record.buffer());
    let is_asked = |record: &Record| {
        record.stage == Stage::After
            && record.tensor().is_some()
            && options.filter.allows_record(record)
            && !rule(record).is_ignore()
    };
    if !records.iter().any(is_asked) {
        return Ok(None);
    }
    let wants_values = records.iter().any(|record| is_asked(record) && !rule(record).is_auto());
    let outputs = match judge.judge(&Call { run, task, records: &records, wants_values }) {
        Judgement::ComputesNothing => return Ok(None),
        Judgement::Unjudged(why) => {
            return Ok(Some((Ruling::new(Verdict::Unchecked, None, Ground::NotJudged(why)), None)));
        }
        Judgement::ReferenceFailed(why) => {
            return Ok(Some((Ruling::lacking(None, Ground::ReferenceFailed(why)), None)));
        }
        Judgement::Lacks(index) => return Ok(records.get(index).map(|record| (lacking(record), None))),
        Judgement::Measured(outputs) => outputs,
    };
    let mut worst: Option<(Ruling, Option<f64>)> = None;
    for output in outputs {
        let Some(record) = records.get(output.record).filter(|record| is_asked(record)) else { continue };
        let (ruling, ratio) = rule_on(run, record, output, &rule(record))?;
        let is_worse = |(known, known_ratio): &(Ruling, Option<f64>)| {
            ruling.is_graver_than(known)
                || known.verdict.is_good() && ruling.verdict == known.verdict && ratio > *known_ratio
        };
        if worst.as_ref().is_none_or(is_worse) {
            worst = Some((ruling, ratio));
        }
    }
    Ok(worst)
}

fn lacking(record: &Record) -> Ruling {
    let slot = record.slot;
    let lack = match record.tensor().map(|tensor| &tensor.payload) {
        Some(payload) if Run::whole(record).is_err() => Lack::Payload(payload.state(), payload.cause()),
        _ => Lack::Damaged("it cannot be read".into()),
    };
    match record.stage {
        Stage::Before => Ruling::lacking(
            Some(slot),
            Ground::NoPayload { inputs: vec![(slot, lack)], could_run_on_zeros: false },
        ),
        Stage::After => Ruling::not_compared(slot, lack),
    }
}

fn rule_on(run: &Run, record: &Record, output: Measured, rule: &Rule) -> Result<(Ruling, Option<f64>)> {
    let slot = record.slot;
    let expected = match output.expected {
        Some(expected) if output.verdict.is_bad() || !rule.is_auto() => expected,
        _ => return Ok((Ruling { verdict: output.verdict, ..Ruling::EXACT }, output.ratio)),
    };
    let mut bytes = vec![0; expected.bytes().len()];
    if let Err(lack) = read_into(run, Some(record), &mut bytes)? {
        return Ok((Ruling::not_compared(slot, lack), None));
    }
    let actual = Array::new(expected.dtype(), expected.shape(), bytes)?;
    let exact = Rule::exact();
    let comparison = match compare(if rule.is_auto() { &exact } else { rule }, &actual, &expected, None) {
        Ok(comparison) => comparison,
        Err(error) => return Ok((Ruling::not_compared(slot, Lack::Rule(error.to_string())), None)),
    };
    if comparison.passed && !rule.is_auto() {
        let verdict = if comparison.is_exact() { Verdict::Exact } else { Verdict::Close };
        return Ok((Ruling { verdict, ..Ruling::EXACT }, output.ratio));
    }
    let excess = match output.ratio {
        Some(overall) if rule.is_auto() => Some(Excess { slot, overall, region: output.region }),
        _ => None,
    };
    let ratio = excess.as_ref().map(Excess::ratio).or(output.ratio);
    let ground = match excess {
        Some(excess) => Ground::BeyondRounding(Box::new(excess)),
        None => Ground::Compared { slot, comparison: Box::new(comparison.clone()), basis: Basis::Trusted },
    };
    let difference =
        Difference::of(comparison, actual.dtype(), actual.shape(), actual.bytes(), expected.bytes(), None);
    Ok((Ruling { difference: Some(difference.into()), ..Ruling::differs(slot, ground) }, ratio))
}
