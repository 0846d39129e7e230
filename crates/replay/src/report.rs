//! Verdicts, and the report of a replay.

mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use argtape_abi::{FuncId, Slot, TaskId};
use argtape_analysis::{BuildDifference, Difference, Status};
use argtape_format::{Capture, Filter, Kernels, Place, Run, Task};
use serde::Serialize;

/// How a task fared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// Every output has the expected bits.
    Exact,
    /// Every output passes its rule.
    Close,
    /// An output is wrong, or the kernel broke the terms of its arguments.
    Differs,
    /// The kernel died.
    Crashed,
    /// The kernel did not return in time.
    Timeout,
    /// It ran, with nothing or too little to compare to.
    Unchecked,
    /// The capture lacks something that the task needs.
    NotReplayable,
}

impl Verdict {
    /// Whether this is a finding.
    pub fn is_bad(self) -> bool {
        matches!(self, Self::Differs | Self::Crashed | Self::Timeout)
    }

    /// Whether the outputs were compared, and passed.
    pub fn is_good(self) -> bool {
        matches!(self, Self::Exact | Self::Close)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&if *self == Self::NotReplayable {
            "not-replayable".into()
        } else {
            format!("{self:?}").to_lowercase()
        })
    }
}

/// A verdict with its grounds.
#[derive(Debug, Clone)]
pub(crate) struct Ruling {
    pub verdict: Verdict,
    pub slot: Option<Slot>,
    pub reason: Option<String>,
    pub difference: Option<Box<Difference>>,
}

impl Ruling {
    pub const EXACT: Self = Self { verdict: Verdict::Exact, slot: None, reason: None, difference: None };

    pub fn new(verdict: Verdict, slot: Option<Slot>, reason: impl Into<String>) -> Self {
        Self { verdict, slot, reason: Some(reason.into()), difference: None }
    }

    pub fn lacking(slot: Option<Slot>, reason: impl Into<String>) -> Self {
        Self::new(Verdict::NotReplayable, slot, reason)
    }

    /// Adds a clause to the reason.
    pub fn and(mut self, more: impl fmt::Display) -> Self {
        self.reason =
            Some(self.reason.map_or_else(|| more.to_string(), |reason| format!("{reason}; {more}")));
        self
    }

    /// The graver of two rulings on one task; of two alike, this one.
    pub fn or_worse(self, other: Self) -> Self {
        let gravity = |ruling: &Self| (ruling.verdict.is_bad(), ruling.verdict);
        if gravity(&other) > gravity(&self) { other } else { self }
    }
}

/// One task's verdict.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct TaskReport {
    /// Its run.
    #[serde(flatten)]
    pub place: Place,
    /// The task.
    pub task: TaskId,
    /// Its kernels.
    pub func: Kernels,
    /// How it fared.
    pub verdict: Verdict,
    /// Why, in words; `None` when there is nothing to add to the verdict.
    pub reason: Option<String>,
    /// The slot that the verdict is about: the lowest wrong output, or the one near a bad access.
    pub slot: Option<Slot>,
    /// The comparison of that slot, with its first wrong element.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub difference: Option<Box<Difference>>,
    /// The inputs that were not captured, and ran as zeros.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub zero_filled: Vec<Slot>,
    /// In a shuffled chain, the task that no dependency orders this one with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unordered_with: Option<TaskId>,
    /// The reference failed or answered wrongly, which says nothing of the kernel.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reference_failed: bool,
}

impl TaskReport {
    /// Adds a clause to the reason.
    pub(crate) fn add(&mut self, more: impl fmt::Display) {
        self.reason = Ruling { reason: self.reason.take(), ..Ruling::EXACT }.and(more).reason;
    }

    pub(crate) fn new(run: &Run, task: &Task, ruling: Ruling) -> Self {
        Self {
            place: run.place(),
            task: task.id,
            func: task.kernels,
            verdict: ruling.verdict,
            reason: ruling.reason,
            slot: ruling.slot,
            difference: ruling.difference,
            zero_filled: Vec::new(),
            unordered_with: None,
            reference_failed: false,
        }
    }
}

/// The earliest submitted task with a finding.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct FirstBad {
    /// Its run.
    #[serde(flatten)]
    pub place: Place,
    /// The task.
    pub task: TaskId,
    /// Its kernels.
    pub func: Kernels,
    /// Its lowest wrong output, or the slot near its bad access.
    pub slot: Option<Slot>,
}

/// What results were held against, and so what a difference's `expected` values are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Basis {
    /// The recorded outputs. Either they or the kernels that were given can be the wrong ones.
    #[default]
    Recording,
    /// A reference, goldens or another run.
    Trusted,
}

impl Basis {
    /// What text calls such a value.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Recording => "recorded",
            Self::Trusted => "expected",
        }
    }
}

/// What a replay found. It prints with the answer first.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The first finding: in the lowest rank and dispatch that has one.
    pub first_bad: Option<FirstBad>,
    /// What the results were held against.
    pub basis: Basis,
    /// How many tasks got each verdict.
    pub counts: BTreeMap<Verdict, u64>,
    /// Tasks that were left out because one of their kernels was not given.
    pub skipped: u64,
    /// The kernels of those tasks that were not given.
    pub missing_kernels: BTreeSet<FuncId>,
    /// Tasks that were asked for may be absent: the capture is damaged or incomplete, or lost events.
    pub may_lack_tasks: bool,
    /// Damage to the capture kept a task from its verdict, or may have hidden one. That is a finding.
    pub damaged: bool,
    /// The whole run was asked for, and it stopped early, or the capture lacks its end or a rank. That is a finding.
    pub incomplete: bool,
    /// The seed of a shuffled chain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    /// How the kernels' builds differ from the recorded ones: `a` is recorded, `b` replayed.
    pub builds: Vec<BuildDifference>,
    /// What is worth knowing and is no fault.
    pub notes: Vec<String>,
    /// Every task that was not skipped, by run and then as submitted.
    pub tasks: Vec<TaskReport>,
    #[serde(skip)]
    pub(crate) names: BTreeMap<(Place, Kernels), String>,
    /// A shard got no task, though other shards did.
    #[serde(skip)]
    pub(crate) idle_shard: bool,
}

impl Report {
    /// Fills in what follows from `tasks`, which `filter` picked from `capture`.
    pub(crate) fn summed_up(mut self, capture: &Capture, filter: &Filter) -> crate::Result<Self> {
        crate::gaps::note(capture, filter, &mut self)?;
        for task in &self.tasks {
            *self.counts.entry(task.verdict).or_default() += 1;
            self.names.entry((task.place, task.func)).or_insert_with(|| {
                let run = capture.runs().iter().find(|run| run.place() == task.place);
                run.map(|run| run.meta().describe(task.func)).unwrap_or_default()
            });
        }
        let first = self.tasks.iter().find(|task| task.verdict.is_bad());
        self.first_bad =
            first.map(|it| FirstBad { place: it.place, task: it.task, func: it.func, slot: it.slot });
        Ok(self)
    }

    /// How many tasks got `verdict`.
    pub fn count(&self, verdict: Verdict) -> u64 {
        self.counts.get(&verdict).copied().unwrap_or(0)
    }

    /// The tasks with a finding, in order.
    pub fn bad(&self) -> impl Iterator<Item = &TaskReport> {
        self.tasks.iter().filter(|task| task.verdict.is_bad())
    }

    /// [`Status::Unable`] if no task could run, or if a reference failed and no task is bad.
    pub fn status(&self) -> Status {
        let failed = self.tasks.iter().any(|task| task.reference_failed);
        let able = !self.none_ran() && !failed;
        Status::of(self.first_bad.is_some() || (self.damaged || self.incomplete) && able, able)
    }

    /// Whether there were tasks to run, and none could be.
    fn none_ran(&self) -> bool {
        !self.idle_shard && self.count(Verdict::NotReplayable) == self.tasks.len() as u64
    }

    /// Whether some task was judged, every task that was not skipped is `exact` or `close`, and the capture
    /// shows no sign of [lacking others](Report::may_lack_tasks).
    pub fn passed(&self) -> bool {
        !self.tasks.is_empty() && !self.may_lack_tasks && self.tasks.iter().all(|task| task.verdict.is_good())
    }

    /// Panics with the report unless it [passed](Report::passed). For tests.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "{self}");
    }
}
