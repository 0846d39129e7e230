//! The report of a replay.

mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::path::PathBuf;

use argtape_abi::{FuncId, Slot};
use argtape_analysis::{BuildDifference, Status};
use argtape_model::Capture;
use argtape_render::reason::replay::Basis;
use argtape_render::{Finding, Grouping, KernelLine, Site};
use serde::Serialize;

use crate::ruling::Verdict;
use crate::supply::Supplied;
use crate::task_report::TaskReport;

/// The earliest submitted task with a finding. It has its [`Site`]'s `place`, `task`, `func` and `kernel`.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct FirstBad {
    /// The task.
    #[serde(flatten)]
    pub site: Site,
    /// Its lowest wrong output, or the slot near its bad access.
    pub slot: Option<Slot>,
    /// That argument's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arg: Option<String>,
    /// Where the fault shows in the kernel's code.
    #[serde(flatten)]
    pub line: Option<Box<KernelLine>>,
}

impl Deref for FirstBad {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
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
    /// Every fault, the earliest first. The tasks of a kernel that have one fault are one finding.
    pub findings: Vec<Finding>,
    /// Tasks that share a slot whose result is wrong, where the evidence does not single one out.
    pub suspects: Vec<Finding>,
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
    /// The given inputs that stood in for payloads.
    pub inputs: Vec<Supplied>,
    /// What is worth knowing and is no fault.
    pub notes: Vec<String>,
    /// Every task that was not skipped, by run and then as submitted.
    pub tasks: Vec<TaskReport>,
    /// Later tasks inherit what earlier ones got wrong.
    #[serde(skip)]
    pub(crate) is_chain: bool,
    /// Some golden, or part of one, could not be judged.
    #[serde(skip)]
    pub(crate) lacks_goldens: bool,
    /// Some kernel that was given could not be built.
    #[serde(skip)]
    pub(crate) lacks_kernels: bool,
    /// Where `inputs` come from.
    #[serde(skip)]
    pub(crate) inputs_path: Option<PathBuf>,
    /// A shard got no task, though other shards did.
    #[serde(skip)]
    pub(crate) idle_shard: bool,
}

impl Report {
    /// Fills in what follows from `tasks`.
    pub(crate) fn summed_up(mut self, capture: &Capture) -> Self {
        for task in &mut self.tasks {
            task.name_arguments(capture);
            *self.counts.entry(task.verdict).or_default() += 1;
        }
        let of_tasks = self.tasks.iter().filter(|task| task.has_fault()).map(|task| task.finding(self.basis));
        self.findings = Grouping::of(of_tasks.chain(std::mem::take(&mut self.findings)));
        self.suspects =
            self.tasks.iter().filter(|task| task.is_suspect()).map(|task| task.finding(self.basis)).collect();
        // In a chain, a task that comes after a group whose result is wrong may only inherit that.
        let first =
            self.tasks.iter().find(|task| task.verdict.is_bad() || self.is_chain && task.is_suspect());
        let first = first.filter(|task| task.verdict.is_bad());
        self.first_bad = first.map(|task| FirstBad {
            site: task.site.clone(),
            slot: task.slot,
            arg: task.arg.clone(),
            line: task.line.clone(),
        });
        self
    }

    /// Which inputs stood in for payloads, in words.
    pub fn inputs_in_words(&self) -> Option<String> {
        Some(format!(
            "inputs from {}: {}",
            self.inputs_path.as_ref()?.display(),
            Supplied::in_words(&self.inputs)?
        ))
    }

    /// How many tasks got `verdict`.
    pub fn count(&self, verdict: Verdict) -> u64 {
        self.counts.get(&verdict).copied().unwrap_or(0)
    }

    /// The tasks with a finding, in order.
    pub fn bad(&self) -> impl Iterator<Item = &TaskReport> {
        self.tasks.iter().filter(|task| task.verdict.is_bad())
    }

    /// [`Status::Unable`] if there was no task to run, or if a reference failed and nothing was found.
    pub fn status(&self) -> Status {
        if self.has_fault() || self.damaged || self.incomplete {
            Status::Found
        } else if self.tasks.is_empty() && !self.idle_shard
            || self.tasks.iter().any(|task| task.reference_failed)
        {
            Status::Unable
        } else if self.idle_shard || self.passed() {
            Status::NothingFound
        } else {
            Status::Unchecked
        }
    }

    /// Whether there is a finding or a suspect.
    pub fn has_fault(&self) -> bool {
        !self.findings.is_empty() || !self.suspects.is_empty()
    }

    /// Whether some task was judged, all that was asked for is `exact` or `close`, and the capture shows no sign of
    /// [lacking other tasks](Report::may_lack_tasks).
    pub fn passed(&self) -> bool {
        let has_gaps = self.may_lack_tasks
            || self.lacks_kernels
            || self.lacks_goldens
            || self.tasks.iter().any(TaskReport::is_unjudged);
        self.tasks.iter().any(|task| task.verdict.is_good()) && !self.has_fault() && !has_gaps
    }

    /// Panics with the report unless it [passed](Report::passed). For tests.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "{self}");
    }
}
