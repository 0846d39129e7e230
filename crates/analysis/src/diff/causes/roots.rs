//! The tasks at which two runs part.

use std::collections::{HashMap, HashSet};

use argtape_abi::TaskId;
use argtape_flow::{Conflict, Flow, Races, TaskIx, Unordered};
use argtape_model::Digest;

use super::inputs::Outside;
use crate::diff::Divergence;
use crate::diff::divergence::MAX_DESCRIBED;

/// What a root says of where the runs part, once their own inputs differ. The earlier says more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::diff) enum Class {
    /// A kernel, a scalar, wiring, a dependency, or an output that differs by itself.
    Program,
    /// An offset or a length, which can depend on the data.
    Offset,
    RunInputs,
}

pub(in crate::diff) struct Root {
    pub task: TaskIx,
    pub class: Class,
    pub below_another: bool,
    /// Both runs' digests of each differing input that no task of the run explains.
    pub received: Box<[[Digest; 2]]>,
}

#[derive(Default)]
pub(in crate::diff) struct Roots {
    pub roots: Vec<Root>,
    /// One for each root. They lie apart so that the result can take them without a copy.
    pub found: Vec<Divergence>,
    /// The same digests for each differing output.
    pub sent: HashSet<[Digest; 2]>,
    /// Roots whose input differs in bytes from no task, which may turn out to be unused.
    pub(super) outside: Vec<(usize, Outside)>,
    /// Readers that were named for a race, each with the other task.
    pub(super) races: Vec<(TaskIx, TaskId)>,
}

impl Roots {
    /// Room that is not used takes no memory, and growing would.
    pub(super) fn with_room(tasks: usize) -> Self {
        Self { found: Vec::with_capacity(tasks), ..Self::default() }
    }

    pub(super) fn is_describing(&self) -> bool {
        self.roots.len() < MAX_DESCRIBED
    }

    /// Keeps the roots for which `keep` holds.
    pub fn retain(&mut self, mut keep: impl FnMut(&Root, &Divergence) -> bool) {
        let kept: Vec<bool> =
            self.roots.iter().zip(&self.found).map(|(root, found)| keep(root, found)).collect();
        let mut roots = kept.iter();
        let mut found = kept.iter();
        self.roots.retain(|_| roots.next() == Some(&true));
        self.found.retain(|_| found.next() == Some(&true));
    }
}

/// The races that can change what a task reads, by that task.
pub(super) fn by_task(flow: &Flow, races: Races) -> HashMap<TaskIx, Vec<Unordered>> {
    let mut by_task: HashMap<TaskIx, Vec<Unordered>> = HashMap::new();
    for race in races.unordered {
        let reader = match race.conflict {
            Conflict::AfterWrite => race.later,
            Conflict::AfterRead => race.earlier,
            Conflict::InGroup => continue,
        };
        by_task.entry(flow.access(reader).task).or_default().push(race);
    }
    by_task
}
