//! A run that did not come to its end, and a capture that lacks what was recorded.

use std::fmt;

use argtape_abi::{DeviceAddr, Slot, Stage, TaskId};
use argtape_model::text::{count, list};
use argtape_model::{Cause, PayloadState};
use signal_hook::consts::{SIGBUS, SIGSEGV};

/// What the recorder can lose.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// Whole records.
    Records,
    /// Events.
    Events,
    /// The bytes of records.
    Payloads,
}

/// Whether a run ended, and its capture is whole.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Integrity {
    /// A kernel of the task crashed.
    Crashed {
        /// The signal; 0 for a Rust kernel's panic.
        signal: i32,
        /// The address that it tried to reach.
        addr: DeviceAddr,
    },
    /// The task was dispatched and never completed.
    NeverCompleted {
        /// The recorder lost events, so it may have completed all the same.
        lost_events: bool,
    },
    /// This many tasks were submitted and never dispatched.
    NeverDispatched(u64),
    /// These tasks of a source without events have inputs and no outputs.
    NoOutputs(Vec<TaskId>),
    /// The source has no events.
    NoEvents,
    /// The run ended before its program did, for the reason that its recorder gave.
    Stopped(String),
    /// The run did not close its capture.
    NotClosed,
    /// A folder of ranks lacks some.
    MissingRanks {
        /// The folder.
        folder: String,
        /// The ranks.
        ranks: Vec<u32>,
    },
    /// A part of the file cannot be trusted.
    Damaged {
        /// The task's record, if it is one alone.
        record: Option<(Slot, Stage)>,
        /// What the file's reader says of it.
        how: String,
    },
    /// This kind of file has no checksums.
    NoChecksums(&'static str),
    /// The recorder lost this many of something.
    Lost(Loss, u64),
    /// The recorder lost the bytes of one record of the task, or some of them.
    PayloadLost {
        /// The slot.
        slot: Slot,
        /// The stage.
        stage: Stage,
        /// Lost or truncated.
        state: PayloadState,
        /// Why.
        cause: Cause,
    },
}

fn write_crash(f: &mut fmt::Formatter<'_>, signal: i32, addr: DeviceAddr) -> fmt::Result {
    if signal == 0 {
        return f.write_str("panicked");
    }
    write!(f, "crashed with signal {signal}")?;
    if let Some(name) = signal_hook::low_level::signal_name(signal) {
        write!(f, " ({name})")?;
    }
    if matches!(signal, SIGBUS | SIGSEGV) {
        write!(f, " at address {addr}")?;
    }
    Ok(())
}

impl fmt::Display for Integrity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Crashed { signal, addr } => write_crash(f, *signal, *addr),
            Self::NeverCompleted { lost_events } => {
                let doubt = if *lost_events { ", or the event of its end was lost" } else { "" };
                write!(f, "was dispatched and never completed{doubt}")
            }
            Self::NeverDispatched(tasks) => {
                write!(f, "{} submitted and never dispatched", count(*tasks, "task"))
            }
            Self::NoOutputs(tasks) => write!(
                f,
                "no output is recorded for {}: unfinished, with deferred completion, or left out of its signature",
                list(tasks, 4)
            ),
            Self::NoEvents => f.write_str(
                "the capture has no events, so a hung task's half-written outputs would pass for results",
            ),
            Self::Stopped(why) => write!(f, "the run stopped before its end: {why}"),
            Self::NotClosed => f.write_str(
                "the run did not close its capture whole: it is still going, was killed or lost count, or the file was cut short",
            ),
            Self::MissingRanks { folder, ranks } => {
                let ranks = list(ranks.iter().map(|rank| format!("rank {rank}")), 8);
                write!(f, "missing from {folder}: {ranks}")
            }
            Self::Damaged { record: Some((slot, stage)), how } => write!(f, "slot {slot} ({stage}): {how}"),
            Self::Damaged { record: None, how } => f.write_str(how),
            Self::NoChecksums(format) => {
                write!(f, "a {format} has no checksums, so a changed byte cannot be seen")
            }
            Self::Lost(loss, number) => {
                let noun = match loss {
                    Loss::Records => "record",
                    Loss::Events => "event",
                    Loss::Payloads => "payload",
                };
                write!(f, "the recorder lost {}", count(*number, noun))
            }
            Self::PayloadLost { slot, stage, state, cause } => {
                write!(f, "slot {slot} ({stage}): the payload is {state}: {cause}")
            }
        }
    }
}
