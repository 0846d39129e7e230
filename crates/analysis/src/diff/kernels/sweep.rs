//! The state of the pass over one pair of runs.

use std::collections::{BTreeSet, HashMap, HashSet};

use argtape_abi::{Slot, TaskId};
use argtape_flow::{AccessIx, DepFold, Flow, GroupIx, Pairing, TaskIx};
use argtape_model::{Digest, Kernels};
use argtape_render::reason::Parting;

use super::host::Host;
use super::inputs::Outside;
use super::pair::TaskPair;
use super::shared::GroupState;
use super::task_in_run::TaskInRun;
use super::written::Written;
use crate::diff::by_task::ByTask;
use crate::diff::divergence::{finding, site_of};
use crate::diff::roots::Root;
use crate::diff::tensors::Verifier;
use crate::diff::{Diff, DiffOptions, Mark};
use crate::{Finding, Result, Site};

/// A race that can change what a task reads.
pub(super) struct Race {
    pub slot: Slot,
    pub other: TaskIx,
    /// The other task overwrites what this one reads, and the source lists no such dependencies.
    pub is_ordinary: bool,
}

pub(super) struct Sweep<'a> {
    pub diff: &'a mut Diff,
    pub flows: [&'a Flow; 2],
    pub pairing: &'a Pairing<'a>,
    pub options: &'a DiffOptions,
    pub verifier: &'a Verifier,
    /// The captures have more runs, with which these may exchange bytes.
    pub several: bool,
    pub host: Host<'a>,
    pub written: Written<'a>,
    /// The tensors that groups share, in the order of their first members.
    pub groups: Vec<GroupState<'a>>,
    /// Their positions, by the run that has the group, the group, and the number of the view in A.
    pub group_places: HashMap<(usize, GroupIx, u32), usize>,
    /// For each run, once a difference makes them matter.
    pub races: [Option<HashMap<TaskIx, Vec<Race>>>; 2],
    /// How often the whole run was searched for a stray writer.
    pub searches: usize,
    pub roots: Vec<Root>,
    /// The positions of the roots whose input differs in bytes from no task, which may turn out to be unused.
    pub outside_roots: Vec<(usize, Outside)>,
    /// Readers that were named for a race, each with the other task.
    pub race_victims: Vec<(TaskIx, TaskIx)>,
    /// Both runs' digests of each differing output.
    pub sent: HashSet<[Digest; 2]>,
    pub marks: Vec<Mark>,
    pub wrong: ByTask<BTreeSet<Slot>>,
    pub errors: ByTask<Option<(Slot, f64)>>,
    /// Whether a task depends on one that differs.
    pub below: Vec<bool>,
    /// These sum up `marks` and `below`, which therefore change only through `mark` and `set_below`.
    pub tainted_deps: DepFold<'a, bool>,
    pub open_deps: DepFold<'a, bool>,
    /// Whether all of a task's inputs are shown to be equal.
    pub has_equal_inputs: Vec<bool>,
    pub seen_wrong_output: bool,
    /// Outputs that lie elsewhere in B, and are not yet seen to matter.
    pub moved: HashMap<AccessIx, Parting>,
    /// Outputs that were asked for and could not be compared.
    pub unjudged: Vec<AccessIx>,
    /// The slots in which a task of these kernels got other bytes from no task, and gave the same outputs.
    pub unused: HashSet<(Kernels, Slot)>,
    pub suspected: HashSet<TaskId>,
    pub pattern_bytes: u64,
}

/// The bytes of one pair of runs that are searched for patterns.
const PATTERN_BYTES: u64 = 16 << 20;
/// The most suspects, and the most remarks on single tasks, of one pair of runs.
pub(super) const MAX_LISTED: usize = 1000;

impl<'a> Sweep<'a> {
    pub fn new(
        diff: &'a mut Diff,
        flows: [&'a Flow; 2],
        pairing: &'a Pairing<'a>,
        options: &'a DiffOptions,
        verifier: &'a Verifier,
        several: bool,
    ) -> Self {
        let tasks = flows[0].task_count();
        Self {
            diff,
            flows,
            pairing,
            options,
            verifier,
            several,
            host: Host::new(flows, pairing),
            written: Written::new(flows, pairing),
            groups: Vec::new(),
            group_places: HashMap::new(),
            races: [None, None],
            searches: 0,
            // Room that is not used takes no memory, and growing would.
            roots: Vec::with_capacity(tasks),
            outside_roots: Vec::new(),
            race_victims: Vec::new(),
            sent: HashSet::new(),
            marks: vec![Mark::Unchecked; tasks],
            wrong: ByTask::default(),
            errors: ByTask::default(),
            below: vec![false; tasks],
            tainted_deps: DepFold::any(&flows[0].order),
            open_deps: DepFold::any(&flows[0].order),
            has_equal_inputs: vec![false; tasks],
            seen_wrong_output: false,
            moved: HashMap::new(),
            unjudged: Vec::new(),
            unused: HashSet::new(),
            suspected: HashSet::new(),
            pattern_bytes: PATTERN_BYTES,
        }
    }

    pub fn mark(&mut self, task: TaskIx, mark: Mark) {
        if std::mem::replace(&mut self.marks[task], mark) != mark {
            self.tainted_deps.forget(task);
            self.open_deps.forget(task);
        }
    }

    pub fn set_below(&mut self, task: TaskIx, is_below: bool) {
        if std::mem::replace(&mut self.below[task], is_below) != is_below {
            self.tainted_deps.forget(task);
        }
    }

    pub fn find_below(&mut self, task: TaskIx) {
        let is_tainted = |dep| self.below[dep] || self.marks[dep] >= Mark::Follows;
        let is_below = self.tainted_deps.sum(task, is_tainted);
        self.set_below(task, is_below);
    }

    /// Whether the task waits for one whose outputs were not all compared.
    pub fn has_open_deps(&mut self, task: TaskIx) -> bool {
        let is_open = |dep| self.flows[0].hides_tensors(dep) || self.marks[dep] == Mark::Unchecked;
        self.open_deps.sum(task, is_open)
    }

    pub fn site(&self, task: TaskIx) -> Site {
        site_of(self.flows[0], task)
    }

    /// One of A's tasks with its partner, read again.
    pub fn pair_of(&self, task: TaskIx) -> Result<Option<TaskPair<'a>>> {
        let Some(partner) = self.pairing.partners[0][task] else { return Ok(None) };
        let in_run = |flow: &'a Flow, task| TaskInRun::new(flow, task, flow.order.task(task));
        let in_runs = [in_run(self.flows[0], task)?, in_run(self.flows[1], partner)?];
        Ok(Some(TaskPair { in_runs, options: self.options, verifier: self.verifier }))
    }

    pub fn suspect(&mut self, task: TaskIx, slot: Option<Slot>, why: Parting) {
        self.suspect_finding(finding(self.site(task), slot, why));
    }

    pub fn suspect_finding(&mut self, finding: Finding) {
        if self.suspected.len() < MAX_LISTED && finding.task.is_some_and(|task| self.suspected.insert(task)) {
            self.diff.suspects.push(finding);
        }
    }

    /// Says what a task did that is no fault of its own.
    pub fn note_task(&mut self, task: TaskIx, slot: Slot, what: Parting) {
        if self.diff.amplifiers.len() < MAX_LISTED {
            self.diff.amplifiers.push(finding(self.site(task), Some(slot), what));
        }
    }

    pub fn follow(&mut self, task: TaskIx) {
        if self.marks[task] < Mark::Follows {
            self.mark(task, Mark::Follows);
            self.diff.follows.push(self.site(task));
        }
    }

    /// Whether the task's kernels were built otherwise in B, if the captures tell.
    pub fn is_rebuilt(&self, task: TaskIx) -> Option<bool> {
        let mut differs = None;
        for func in self.flows[0].order.task(task).funcs() {
            let metas = self.flows.map(|flow| flow.run.meta());
            let [a, b] =
                metas.map(|meta| meta.kernels.get(&meta.same_kernel(metas[0], func))?.build.hash.as_ref());
            differs = Some(differs.unwrap_or(false) || a? != b?);
        }
        differs
    }
}
