//! A task as results name it.

use std::fmt;

use argtape_abi::TaskId;
use argtape_format::{Kernels, Place, Run, Task};
use serde::Serialize;

/// A task of some run. It flattens into the JSON keys `rank`, `dispatch`, `task`, `func` and `kernel`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Site {
    /// The run, if the capture has several.
    #[serde(flatten)]
    pub place: Place,
    /// The task.
    pub task: TaskId,
    /// Its kernels.
    pub func: Kernels,
    /// The same in words, with their names.
    pub kernel: String,
}

impl Site {
    pub(crate) fn new(run: &Run, task: &Task) -> Self {
        Self {
            place: run.place(),
            task: task.id,
            func: task.kernels,
            kernel: run.meta().describe(task.kernels),
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((rank, dispatch)) = self.place.rank.zip(self.place.dispatch) {
            write!(f, "rank {rank} dispatch {dispatch} ")?;
        }
        write!(f, "task {}, {}", self.task, self.kernel)
    }
}
