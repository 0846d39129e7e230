//! The tasks at which two runs part.

use std::collections::HashSet;

use argtape_flow::TaskIx;
use argtape_model::Digest;

use super::divergence::Divergence;
use super::trace::{Mark, Trace};
use crate::Site;

/// What a root says of where the runs part, once their own inputs differ. The earlier says more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    /// A kernel, a scalar, wiring, a dependency, or an output that differs by itself.
    Program,
    /// An offset or a length, which can depend on the data.
    Offset,
    RunInputs,
}

/// A task whose difference no earlier task of its run explains.
pub(super) struct Root {
    pub task: TaskIx,
    pub divergence: Divergence,
    pub class: Class,
    pub below_another: bool,
    /// Both runs' digests of each differing input that no task of the run explains.
    pub received: Box<[[Digest; 2]]>,
}

impl Root {
    pub fn new(task: TaskIx, divergence: Divergence) -> Self {
        Self { task, divergence, class: Class::Program, below_another: false, received: Box::default() }
    }
}

/// A pair of runs, compared.
pub(super) struct RunPair {
    pub trace: Trace,
    pub roots: Vec<Root>,
    /// Both runs' digests of each differing output, where other runs may have received it.
    pub sent: HashSet<[Digest; 2]>,
}

impl RunPair {
    /// Moves the roots that only follow from something else to `follows`.
    pub fn demote(&mut self, follows: &mut Vec<Site>, mut only_follows: impl FnMut(&Root) -> bool) {
        for root in self.roots.extract_if(.., |root| only_follows(root)) {
            self.trace.marks[root.task] = Mark::Follows;
            follows.push(root.divergence.site);
        }
    }
}
