//! What a report draws of a comparison.

use std::collections::BTreeSet;
use std::sync::Arc;

use argtape_abi::Slot;
use argtape_flow::{Flow, TaskIx};

use super::by_task::ByTask;

/// What became of a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mark {
    Fine,
    Unchecked,
    Close,
    Follows,
    Root,
}

/// What a report needs of the comparison of one pair of runs. Lists are by A's tasks.
#[derive(Debug)]
pub(crate) struct Trace {
    pub(crate) flow: Arc<Flow>,
    pub(crate) other: Arc<Flow>,
    pub(crate) partners: Vec<Option<TaskIx>>,
    pub(crate) marks: Vec<Mark>,
    /// The outputs that differ.
    pub(crate) wrong: ByTask<BTreeSet<Slot>>,
    /// The output with the largest error, and that error.
    pub(crate) errors: ByTask<Option<(Slot, f64)>>,
}
