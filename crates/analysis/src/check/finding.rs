//! One fault or note.

use std::fmt;

use argtape_abi::{Slot, Stage, TaskId};
use argtape_format::{Kernels, Place, Task};
use serde::Serialize;

/// What a finding or a note is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Kind {
    /// Bytes of the file are missing or fail their checksum.
    Damaged,
    /// The recorder could not keep something.
    Lost,
    /// The run stopped early or did not close its capture, or a rank is missing.
    Incomplete,
    /// A task was dispatched and never completed.
    Unfinished,
    /// A task made a NaN.
    NanOrigin,
    /// Nothing orders two tasks that touch the same bytes, or bytes changed between two tasks.
    Race,
    /// A signal went ahead of the data that it tells of.
    SignalBeforeData,
    /// A read gave bytes that had been replaced: from an old cache line, or before a write left its core.
    StaleRead,
    /// A cache line's write-back undoes another write to the same line.
    FalseSharing,
    /// Notes only: something could not be checked.
    Unchecked,
    /// Notes only: anything else.
    Info,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One fault, or one thing that is worth knowing.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What it is about.
    pub kind: Kind,
    /// The run, if the capture has several.
    #[serde(flatten)]
    pub place: Place,
    /// The task, if it is about one.
    pub task: Option<TaskId>,
    /// That task's kernels.
    pub func: Kernels,
    /// The slot, if it is about one.
    pub slot: Option<Slot>,
    /// The stage of the record that shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    /// All of it in a sentence.
    pub message: String,
    /// What its kind adds.
    #[serde(flatten)]
    pub detail: Option<Detail>,
}

/// What some kinds of finding add. The fields flatten into the finding's JSON.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Detail {
    /// For a NaN.
    #[non_exhaustive]
    Nan {
        /// Where an infinity among the task's inputs was born.
        inf_task: Option<TaskId>,
        /// The coordinates of the first NaN, if the bytes were kept.
        position: Option<Vec<u64>>,
        /// The task whose unread output the NaN reaches.
        reaches: Option<TaskId>,
    },
    /// For a race: the earlier of the two tasks.
    #[non_exhaustive]
    Race {
        /// The task.
        other_task: TaskId,
        /// Its slot.
        other_slot: Slot,
    },
    /// For a fault in the use of a window. The finding's own task is the one that has to change.
    #[non_exhaustive]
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
    #[non_exhaustive]
    Wait {
        /// No rank could have sent it any more.
        deadlock: bool,
        /// The ranks that seem to owe it.
        waits_for: Vec<u32>,
    },
    /// For a crash.
    #[non_exhaustive]
    Crash {
        /// The signal; 0 for a Rust kernel's panic.
        signal: i32,
    },
}

impl Finding {
    pub(super) fn new(kind: Kind, message: impl Into<String>) -> Self {
        let (place, func) = Default::default();
        Self { kind, place, task: None, func, slot: None, stage: None, message: message.into(), detail: None }
    }

    pub(super) fn at(self, task: &Task, slot: Option<Slot>, stage: Option<Stage>) -> Self {
        Self { task: Some(task.id), func: task.kernels, slot, stage, ..self }
    }

    pub(super) fn with(self, detail: Detail) -> Self {
        Self { detail: Some(detail), ..self }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{}", self.kind, self.place, self.message)
    }
}
