//! The state of the pass over one pair of runs.

use std::collections::{BTreeSet, HashMap, HashSet};

use argtape_abi::{Slot, TaskId};
use argtape_flow::{AccessIx, DepFold, Flow, Pairing, TaskIx, Unordered};
use argtape_model::Kernels;
use argtape_render::reason::Parting;

use super::groups::Groups;
use super::roots::Roots;
use super::written::Written;
use crate::diff::by_task::ByTask;
use crate::diff::host::Host;
use crate::diff::slots::TaskPair;
use crate::diff::tensors::Verifier;
use crate::diff::{Diff, DiffOptions, Mark};
use crate::{Result, Site};

pub(super) struct Sweep<'a> {
    pub diff: &'a mut Diff,
    pub flows: [&'a Flow; 2],
    pub pairing: &'a Pairing<'a>,
    pub options: &'a DiffOptions,
    pub verifier: &'a Verifier,
    pub several: bool,
    pub host: Host<'a>,
    pub written: Written<'a>,
    pub groups: Groups<'a>,
    /// For each run, once a difference makes them matter.
    pub races: [Option<HashMap<TaskIx, Vec<Unordered>>>; 2],
    /// How often the whole run was searched for a stray writer.
    pub searches: usize,
    pub roots: Roots,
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
            groups: Groups::default(),
            races: [None, None],
            searches: 0,
            roots: Roots::with_room(tasks),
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
        Site::new(&self.flows[0].run, &self.flows[0].order.peek(task))
    }

    /// One of A's tasks with its partner, read again.
    pub fn pair_of(&self, task: TaskIx) -> Result<Option<TaskPair<'a>>> {
        let pair = |partner| TaskPair::new(self.flows, [task, partner], self.options, self.verifier);
        self.pairing.partners[0][task].map(pair).transpose()
    }
}
