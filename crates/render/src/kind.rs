//! The kinds of finding.

use std::fmt;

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
    /// A task was handed a NaN that no task is seen to have made.
    NanInput,
    /// Nothing orders two tasks that touch the same bytes, or bytes changed between two tasks.
    Race,
    /// A signal went ahead of the data that it tells of.
    SignalBeforeData,
    /// A read gave bytes that had been replaced: from an old cache line, or before a write left its core.
    StaleRead,
    /// An old signal ended a wait before the data had come.
    StaleSignal,
    /// A cache line's write-back undoes another write to the same line.
    FalseSharing,
    /// A task had the right inputs and gave wrong outputs.
    Kernel,
    /// A task was handed the wrong view, scalar or tensor.
    Argument,
    /// No task wrote some of a result.
    Unwritten,
    /// Suspects only: the task may be at fault, and it is not known how.
    Suspect,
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
