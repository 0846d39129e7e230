//! The JSON keys that only some kinds of finding have.

use argtape_abi::{Slot, TaskId};
use serde::Serialize;

/// What some kinds of finding add. The fields flatten into the finding's JSON.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Detail {
    /// For a NaN.
    Nan {
        /// Where an infinity among the task's inputs was born.
        inf_task: Option<TaskId>,
        /// The coordinates of the first NaN, if the bytes were kept.
        position: Option<Vec<u64>>,
        /// The task whose unread output the NaN reaches.
        reaches: Option<TaskId>,
    },
    /// For a race: the earlier of the two tasks.
    Race {
        /// The task.
        other_task: TaskId,
        /// Its slot.
        other_slot: Slot,
    },
    /// For a fault in the use of a window. The finding's own task is the one that has to change.
    Window {
        /// The window's name.
        window: String,
        /// The rank whose copy of it holds the bytes.
        window_rank: u32,
        /// The first byte, and the one after the last.
        bytes: [u64; 2],
        /// The rank that reads those bytes, is signalled or also writes, if that is known.
        other_rank: Option<u32>,
        /// Its task.
        other_task: Option<TaskId>,
        /// `fence` or `cacheinvalid`; `None` if no call would help.
        missing: Option<&'static str>,
    },
    /// For a task that was waiting for a signal when the run stopped.
    Wait {
        /// No rank could have sent it any more.
        deadlock: bool,
        /// The ranks that seem to owe it.
        waits_for: Vec<u32>,
        /// In a deadlock, the ranks that owe some task a signal and have finished.
        finished: Vec<u32>,
    },
    /// For an operator whose error is more than rounding explains.
    Operator {
        /// The RMS error over that of rounding, where it is worst.
        ratio: f64,
        /// The same over the whole output.
        overall_ratio: f64,
        /// The start and the end in each dimension of that worst part, unless it is the whole.
        region: Option<Vec<[u64; 2]>>,
    },
    /// For a crash.
    Crash {
        /// The signal; 0 for a Rust kernel's panic.
        signal: i32,
    },
}
