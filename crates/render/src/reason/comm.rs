//! Faults in the use of windows, signals and cache lines.

use std::fmt;
use std::ops::Range;

use argtape_abi::comm::{LINE_BYTES, Op, Until};
use argtape_abi::{Slot, TaskId};
use argtape_model::text::list;

use crate::Argument;

/// The call that would have prevented a fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Missing {
    /// A fence.
    Fence,
    /// A `cacheinvalid`.
    Cacheinvalid,
    /// None would: there are two writers in one line at one time.
    Nothing,
}

/// Why a `cacheinvalid` that seems meant for some bytes did not act on them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NearMiss {
    /// It names another rank's copy of the window.
    OtherRank,
    /// They lie past the first line of its region.
    FirstLineOnly,
}

/// Who made another call, as seen from the finding's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Party {
    /// Another task, with its rank.
    Task(u32, TaskId),
    /// Another block of the same task.
    Block(u32),
    /// The same block's kernel on another lane.
    Lane,
    /// The very same kernel.
    Same,
}

/// Bytes of one rank's copy of a window.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WindowBytes {
    /// The window's name.
    pub window: String,
    /// The rank.
    pub rank: u32,
    /// The bytes.
    pub bytes: Range<u64>,
}

/// What a wait asks of its signal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wait {
    /// The name of the signal's window.
    pub window: String,
    /// The signal's place in it.
    pub index: u64,
    /// The comparison.
    pub until: Until,
    /// The value to compare with.
    pub wanted: i32,
    /// What the signal held.
    pub held: i32,
}

/// A fault in communication, or a gap in what can be checked of it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Comm {
    /// A signal went ahead of the task's write.
    Overtaken {
        /// The write.
        op: Op,
        /// Its bytes.
        place: WindowBytes,
        /// The rank that is signalled.
        to: u32,
        /// The task that signals, if it is another.
        by: Option<TaskId>,
        /// Who reads the bytes.
        reader: Option<Party>,
        /// The fix.
        missing: Missing,
        /// A fix that was tried.
        near_miss: Option<NearMiss>,
    },
    /// The task's load was served from a line that was fetched before a write.
    OldLine {
        /// The bytes.
        place: WindowBytes,
        /// Who wrote them.
        writer: Option<Party>,
        /// A fix that was tried.
        near_miss: Option<NearMiss>,
    },
    /// The task's write never left its core, or not in time.
    Unpublished {
        /// The write.
        op: Op,
        /// Its bytes.
        place: WindowBytes,
        /// Who reads them.
        reader: Option<Party>,
        /// The fix.
        missing: Missing,
        /// A fix that was tried.
        near_miss: Option<NearMiss>,
    },
    /// The line of the task's store carries other bytes back as they were before a write.
    SharedLine {
        /// Those bytes.
        place: WindowBytes,
        /// That write, and who made it.
        undone: Option<(Op, Party)>,
        /// The fix.
        missing: Missing,
    },
    /// An old signal ended the task's wait before the data that it was for had come.
    OldSignal {
        /// The wait.
        wait: Wait,
        /// The data.
        place: WindowBytes,
        /// Who sends it.
        sender: Party,
    },
    /// The task was waiting for a signal when the run stopped.
    Unanswered {
        /// The wait.
        wait: Wait,
        /// The ranks that seem to owe it.
        ranks: Vec<u32>,
        /// No rank could have sent it any more.
        deadlock: bool,
        /// The ranks that some task waits for, and that had finished all their own.
        finished: Vec<u32>,
    },
    /// The task's view and that of a task which nothing orders with it lie apart in one cache line.
    ViewsShareLine {
        /// The task's slot.
        slot: Slot,
        /// The other.
        other: Argument,
    },
    /// The capture has no communication events.
    NoEvents,
    /// Only the first calls could be checked.
    CallsMissing {
        /// How many.
        checked: usize,
        /// How many the capture has.
        recorded: usize,
    },
}

impl Missing {
    fn fix(self) -> &'static str {
        if self == Self::Fence { "a fence" } else { "a cacheinvalid, and a fence after it," }
    }
}

fn hint(near_miss: &Option<NearMiss>) -> &'static str {
    match near_miss {
        Some(NearMiss::OtherRank) => " (its cacheinvalid names another rank's window)",
        Some(NearMiss::FirstLineOnly) => {
            " (its cacheinvalid(tensor, shapes, offsets) acts only on the region's first line)"
        }
        None => "",
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task(rank, task) => write!(f, "rank {rank}'s task {task}"),
            Self::Block(block) => write!(f, "its block {block}"),
            Self::Lane => f.write_str("its kernel on another lane"),
            Self::Same => f.write_str("the same kernel"),
        }
    }
}

impl fmt::Display for WindowBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bytes {:?} of {} on rank {}", self.bytes, self.window, self.rank)
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}] {} {}", self.window, self.index, self.until, self.wanted)
    }
}

impl fmt::Display for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNCHECKED: &str = "could not check for signal-before-data, stale-read or false-sharing";
        match self {
            Self::Overtaken { op, place, to, by, reader, missing, near_miss } => {
                write!(f, "has a {op} to {place} that the notify")?;
                if let Some(task) = by {
                    write!(f, " of task {task}")?;
                }
                write!(f, " to rank {to} overtakes")?;
                if let Some(reader) = reader {
                    write!(f, ", and {reader} reads them")?;
                }
                write!(f, "; {} is missing between the {op} and the notify{}", missing.fix(), hint(near_miss))
            }
            Self::OldLine { place, writer, near_miss } => {
                write!(f, "loads {place} from a line that was cached before ")?;
                match writer {
                    Some(writer) => write!(f, "{writer} wrote them")?,
                    None => f.write_str("they were last written")?,
                }
                write!(f, "; a cacheinvalid is missing before the load{}", hint(near_miss))
            }
            Self::Unpublished { op, place, reader, missing, near_miss } => {
                let reader = reader.map_or("whoever reads them next".into(), |reader| reader.to_string());
                write!(f, "leaves a {op} to {place} on its core, so {reader} gets the old bytes; ")?;
                write!(f, "{} is missing after the {op}{}", missing.fix(), hint(near_miss))
            }
            Self::SharedLine { place, undone, missing } => {
                let undone =
                    undone.map_or("another write".into(), |(op, party)| format!("a {op} of {party}"));
                write!(
                    f,
                    "stores into a line that also holds {place}, and its write-back undoes {undone} there; "
                )?;
                f.write_str(match missing {
                    Missing::Fence => "a fence is missing between the put and the store",
                    Missing::Cacheinvalid => "a cacheinvalid is missing before the store",
                    Missing::Nothing => "no call fixes that: give each writer 64-byte lines of its own",
                })
            }
            Self::OldSignal { wait, place, sender } => write!(
                f,
                "waits for {wait}, and an old signal of {} ends that wait before {sender} has sent {place}; \
                 zero the signal before it is used again, or wait for a higher value",
                wait.held
            ),
            Self::Unanswered { wait, ranks, deadlock, finished } => {
                let lead = if *deadlock { "is in a deadlock" } else { "never completed" };
                let noun = if ranks.len() == 1 { "rank" } else { "one of ranks" };
                write!(
                    f,
                    "{lead}: it waits for {noun} {} to make {wait} (it holds {}), ",
                    list(ranks, 8),
                    wait.held
                )?;
                f.write_str(if *deadlock { "and no rank can go on" } else { "and the run stopped first" })?;
                match finished.as_slice() {
                    [] => Ok(()),
                    [rank] => write!(f, "; rank {rank} has finished, and seems to owe a signal"),
                    ranks => write!(f, "; ranks {} have finished, and seem to owe a signal", list(ranks, 8)),
                }
            }
            Self::ViewsShareLine { slot, other } => write!(
                f,
                "writes through slot {slot} into a {LINE_BYTES}-byte cache line that {}, writes through slot {}, and \
                 nothing orders them; on a chip, scalar stores to one line undo each other",
                other.site.in_its_run(),
                other.slot
            ),
            Self::NoEvents => write!(f, "{UNCHECKED}: the capture has no communication events"),
            Self::CallsMissing { checked, recorded } => write!(
                f,
                "{UNCHECKED} past the first {checked} of {recorded} calls: that takes every call of every rank"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_writers_in_one_line_are_told_that_no_call_fixes_it() {
        let place = WindowBytes { window: "data".into(), rank: 0, bytes: 0..4 };
        let words = Comm::SharedLine { place, undone: None, missing: Missing::Nothing }.to_string();
        assert!(words.ends_with("no call fixes that: give each writer 64-byte lines of its own"), "{words}");
    }
}
