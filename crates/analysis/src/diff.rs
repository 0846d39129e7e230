//! Finds where two runs part.

mod causes;
mod golden;
mod golden_text;
mod slots;
#[cfg(test)]
mod tests;
mod text;
mod windows;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use argtape_abi::{DType, Slot, Stage, TaskId};
use argtape_format::{Capture, Filter, Place, Progress, Run, text::count};
use argtape_numeric::{Number, Rules};
use serde::Serialize;

pub(crate) use self::causes::{Mark, Trace};
pub use self::golden::{GoldenResult, diff_goldens};
use crate::{BuildDifference, Difference, Finding, Mapping, Result, Site};

/// How two runs are compared.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DiffOptions {
    /// When two tensors count as equal.
    pub rules: Rules,
    /// What to compare, by A's ids.
    pub filter: Filter,
    /// Take two 64-bit scalars as equal if both could be addresses.
    pub ignore_pointers: bool,
    /// The slots that goldens stand for.
    pub mappings: Vec<Mapping>,
}

/// What a diff found, in a word.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// All that could be compared is equal.
    Equal,
    /// The runs differ.
    Differs,
    /// No difference was seen, but a capture is damaged or incomplete, which could hide one.
    Damaged,
    /// No tensor could be compared.
    #[default]
    Unchecked,
}

/// The result of [`diff`] or [`diff_against`](crate::diff_against). Task ids are A's.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// Whether the verdict is [`Verdict::Equal`].
    pub equal: bool,
    /// The answer.
    pub verdict: Verdict,
    /// The earliest of `causes` and `inputs`, in dependency order.
    pub first: Option<Divergence>,
    /// The tasks that had the same inputs and gave different outputs.
    pub causes: Vec<Divergence>,
    /// The tasks whose inputs or scalars differ although no compared output before them does.
    pub inputs: Vec<Divergence>,
    /// The tasks whose outputs differ because their inputs do.
    pub follows: Vec<Site>,
    /// The causes and the differing inputs, with one entry for all tasks that have one fault.
    pub findings: Vec<Finding>,
    /// Tasks that may be at fault where the evidence singles out none, likeliest first.
    pub suspects: Vec<Finding>,
    /// The tasks whose outputs are all shown to be right.
    #[serde(skip)]
    pub cleared: Vec<(Place, TaskId)>,
    /// The tasks that only A has.
    pub only_in_a: Vec<Site>,
    /// The tasks that only B has, with B's ids.
    pub only_in_b: Vec<Site>,
    /// The first task whose outputs are not equal bit for bit.
    pub first_error: Option<Growth>,
    /// The task that multiplied the error of its inputs most.
    pub largest_growth: Option<Growth>,
    /// How each golden fared.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub goldens: Vec<GoldenResult>,
    /// How the kernels' builds and the pins differ.
    pub builds: Vec<BuildDifference>,
    /// How much was compared.
    pub compared: Compared,
    /// What was not compared, and what else is worth knowing.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub(crate) paths: [PathBuf; 2],
    #[serde(skip)]
    pub(crate) traces: Vec<Trace>,
    /// Runs that one capture has and the other has not.
    #[serde(skip)]
    lone_runs: Vec<String>,
    #[serde(skip)]
    gaps: BTreeMap<String, u64>,
    #[serde(skip)]
    damaged: bool,
    /// Something that was asked for could not be judged.
    #[serde(skip)]
    pub(crate) is_partial: bool,
}

/// How much of two runs was compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize)]
#[non_exhaustive]
pub struct Compared {
    /// Pairs of tasks.
    pub tasks: u64,
    /// Pairs of tensors, by their bytes or their fingerprints.
    pub tensors: u64,
    /// Pairs of scalars.
    pub scalars: u64,
    /// Tensors and scalars that could not be compared.
    pub skipped: u64,
}

/// A task at which two runs part.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Divergence {
    /// The task.
    #[serde(flatten)]
    pub site: Site,
    /// The lowest slot that is at fault.
    pub slot: Slot,
    /// `After` for an output, `Before` for an input.
    pub stage: Stage,
    /// The same task in B.
    pub task_in_b: Option<TaskId>,
    /// What kind of parting this is, in words.
    pub message: Cow<'static, str>,
    /// What differs in each slot. Past the first thousand tasks, this is empty.
    pub slots: Vec<SlotDifference>,
    /// What else than its kernel could explain a cause. Past the first thousand tasks, this is empty.
    pub possible_reasons: Vec<String>,
}

/// One argument that differs.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SlotDifference {
    /// The slot.
    pub slot: Slot,
    /// The stage.
    pub stage: Stage,
    /// Its type in A.
    pub dtype: DType,
    /// Its shape in A; empty for a scalar.
    pub shape: Vec<u64>,
    /// The difference in words, in one or more lines.
    pub message: String,
    /// The difference in numbers, when both sides have the bytes.
    #[serde(flatten)]
    pub difference: Option<Difference>,
}

/// The largest absolute error that goes into a task, and that comes out.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Growth {
    /// The task.
    #[serde(flatten)]
    pub site: Site,
    /// The output with the largest error.
    pub slot: Slot,
    /// In its inputs.
    pub input_error: Number,
    /// In that output.
    pub output_error: Number,
}

/// Compares two captures, rank by rank. A tolerance is relative to B.
pub fn diff(a: &Capture, b: &Capture, options: &DiffOptions, progress: &Progress) -> Result<Diff> {
    let mut diff = Diff::start(a, b.path().to_owned(), options)?;
    diff.notes.extend(missing_ranks(b));
    let several = a.runs().len() > 1 || b.runs().len() > 1;
    let mut roots = Vec::new();
    for (ours, theirs) in diff.pair_runs(a, b, &options.filter) {
        for build in BuildDifference::between(ours.meta(), theirs.meta()) {
            if !diff.builds.contains(&build) {
                diff.builds.push(build);
            }
        }
        roots.push(causes::compare(&mut diff, [ours, theirs], options, several, progress)?);
    }
    diff.mind_gaps(a, &options.filter);
    diff.mind_gaps(b, &options.filter);
    windows::demote(&mut diff, &mut roots, [a, b], progress)?;
    diff.settle(roots);
    Ok(diff.finish())
}

pub(crate) fn missing_ranks(capture: &Capture) -> Option<String> {
    let missing = capture.missing_ranks();
    let ranks = argtape_format::text::list(missing.iter().map(|rank| format!("rank {rank}")), 8);
    (!missing.is_empty()).then(|| format!("missing from {}: {ranks}", capture.path().display()))
}

impl Diff {
    fn start(a: &Capture, b: PathBuf, options: &DiffOptions) -> Result<Self> {
        options.filter.require_match(a)?;
        options.rules.require_known(a.kernels())?;
        Ok(Self {
            paths: [a.path().to_owned(), b],
            notes: missing_ranks(a).into_iter().collect(),
            ..Self::default()
        })
    }

    /// Notes what `capture` lacks of its runs, which keeps the verdict from being equal.
    fn mind_gaps(&mut self, capture: &Capture, filter: &Filter) {
        self.damaged |= filter.ranks.is_empty() && !capture.missing_ranks().is_empty();
        for run in capture.runs().iter().filter(|run| capture.runs().len() == 1 || filter.allows_run(run)) {
            let (summary, path) = (run.summary(), run.path().display());
            let damaged = summary.is_cut() || !run.damage_seen().is_empty();
            if damaged || summary.lost.any() {
                self.notes.push(format!("{path} is incomplete, lossy or damaged; argtape check says how"));
            }
            if let Some(why) = &summary.meta.stopped {
                self.notes.push(format!("the run of {path} stopped before its end: {why}"));
            }
            self.damaged |= damaged || summary.is_stopped();
        }
    }

    fn pair_runs<'a>(&mut self, a: &'a Capture, b: &'a Capture, filter: &Filter) -> Vec<(&'a Run, &'a Run)> {
        let [ours, theirs] = [a, b].map(|capture| {
            let alone = capture.runs().len() == 1;
            capture.runs().iter().filter(|run| alone || filter.allows_run(run)).collect::<Vec<_>>()
        });
        if let ([ours], [theirs]) = (&*ours, &*theirs)
            && a.missing_ranks() == b.missing_ranks()
        {
            return vec![(ours, theirs)];
        }
        let twin = |run: &Run, others: &[&'a Run]| {
            others
                .iter()
                .copied()
                .find(|other| (other.rank(), other.dispatch()) == (run.rank(), run.dispatch()))
        };
        for (runs, others, lacking) in [(&ours, &theirs, b), (&theirs, &ours, a)] {
            self.lone_runs.extend(runs.iter().filter(|run| twin(run, others).is_none()).map(|run| {
                format!(
                    "rank {} dispatch {} is missing from {}",
                    run.rank(),
                    run.dispatch(),
                    lacking.path().display()
                )
            }));
        }
        self.notes.extend(self.lone_runs.clone());
        ours.iter().filter_map(|&run| Some((run, twin(run, &theirs)?))).collect()
    }

    /// Sorts the runs' roots into causes and inputs, and picks the first. A root whose differing
    /// input is another run's differing output only follows from that.
    fn settle(&mut self, mut runs: Vec<causes::Roots>) {
        let sent: Vec<HashSet<_>> = runs.iter_mut().map(|run| std::mem::take(&mut run.sent)).collect();
        let mut best = None;
        for (at, mut run) in runs.into_iter().enumerate() {
            let from_elsewhere = |digests: &[argtape_format::Digest; 2]| {
                sent.iter().enumerate().any(|(other, sent)| other != at && sent.contains(digests))
            };
            let mut roots = run.roots.iter();
            run.found.retain(|found| {
                let Some(root) = roots.next() else { return true };
                if root.received.iter().any(from_elsewhere) {
                    self.traces[at].marks[root.task] = Mark::Follows;
                    self.follows.push(found.site.clone());
                    return false;
                }
                // Within a run, dependencies decide. Between ranks nothing does, so a task that had
                // equal inputs beyond doubt goes before one that may have been sent bad ones.
                let doubtful = sent.len() > 1 && (found.stage == Stage::Before || !root.received.is_empty());
                let key = (found.site.place.dispatch, root.below_another, doubtful, at, root.task);
                if best.is_none_or(|best| key < best) {
                    (best, self.first) = (Some(key), Some(found.clone()));
                }
                true
            });
            self.take_roots(run.found);
        }
        for list in [&mut self.causes, &mut self.inputs] {
            if let Some(at) = list
                .iter()
                .position(|found| Some(&found.site) == self.first.as_ref().map(|first| &first.site))
            {
                list[..=at].rotate_right(1);
            }
        }
    }

    /// The more common kind stays where it is, since a run can have as many roots as tasks.
    fn take_roots(&mut self, mut found: Vec<Divergence>) {
        let causes = found.iter().filter(|found| found.stage == Stage::After).count();
        let rare = if 2 * causes < found.len() { Stage::After } else { Stage::Before };
        let few: Vec<_> = found.extract_if(.., |found| found.stage == rare).collect();
        found.shrink_to_fit();
        let (causes, inputs) = if rare == Stage::After { (few, found) } else { (found, few) };
        for (list, more) in [(&mut self.causes, causes), (&mut self.inputs, inputs)] {
            if list.is_empty() { *list = more } else { list.extend(more) }
        }
    }

    fn skip(&mut self, why: String) {
        self.compared.skipped += 1;
        *self.gaps.entry(why).or_default() += 1;
    }

    fn finish(mut self) -> Self {
        let gaps = std::mem::take(&mut self.gaps).into_iter();
        self.notes
            .extend(gaps.map(|(why, number)| format!("{} not compared: {why}", count(number, "record"))));
        let unpaired = !(self.only_in_a.is_empty() && self.only_in_b.is_empty() && self.lone_runs.is_empty());
        self.verdict = match () {
            () if self.first.is_some() || !self.follows.is_empty() => Verdict::Differs,
            () if self.goldens.iter().any(GoldenResult::is_wrong) => Verdict::Differs,
            () if unpaired && self.compared.tasks > 0 => Verdict::Differs,
            () if self.damaged => Verdict::Damaged,
            () if self.compared.tensors == 0 || self.is_partial => Verdict::Unchecked,
            () => Verdict::Equal,
        };
        self.equal = self.verdict == Verdict::Equal;
        self
    }
}
