//! Tasks that touch the same bytes in no fixed order, and bytes that change between two tasks.

use std::fmt;

use argtape_abi::Slot;
use argtape_model::text::count;

use crate::{Argument, Site};

/// What a task does through a slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Use {
    /// The slot.
    pub slot: Slot,
    /// Whether it may write.
    pub writes: bool,
}

/// What shows that a race did harm, or that it is one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Harm {
    /// The reader did not get what was written for it.
    OtherBytes,
    /// The reader got what the later task wrote.
    NewValues,
    /// The later task was writing while the reader ran, or before it.
    RanTogether,
    /// Both change the same elements, and elsewhere the program orders such tasks.
    SameElements,
}

/// What else than a stray write can have changed bytes between two tasks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Doubt {
    /// Another rank.
    Peer,
    /// An argument that was not recorded.
    Unrecorded,
    /// A change to a file that has no checksums.
    File,
}

/// Two tasks and the same bytes.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Race {
    /// No dependency orders the task with an earlier one.
    Unordered {
        /// What the task does.
        own: Use,
        /// The earlier task.
        other: Site,
        /// What that does.
        theirs: Use,
        /// The evidence beyond the graph.
        harm: Option<Harm>,
    },
    /// The task overwrites what an earlier one reads, in a source that lists no such dependencies.
    Overwrites {
        /// The task's slot.
        slot: Slot,
        /// The reader.
        reader: Argument,
        /// Whether the times show that the reader had ended.
        came_after: bool,
    },
    /// Their views overlap in a group, which is no fault.
    InGroup {
        /// What the task does.
        own: Use,
        /// A member of the group.
        other: Argument,
    },
    /// The task's input is not what its last writer left.
    Changed {
        /// The input.
        slot: Slot,
        /// The writer.
        writer: Argument,
        /// The first element that changed.
        position: Option<Vec<u32>>,
        /// What else could explain it.
        doubt: Option<Doubt>,
    },
    /// The task's output lies next to bytes that changed, and it can have run when they did.
    LiesNextTo {
        /// Its output.
        slot: Slot,
        /// The bytes between its view and the first that changed.
        gap: u64,
        /// Whether they come after its view.
        is_past_end: bool,
        /// The slot in which the change shows.
        victim: Argument,
    },
}

impl Use {
    fn verb(self) -> &'static str {
        if self.writes { "writes" } else { "reads" }
    }
}

impl fmt::Display for Harm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OtherBytes => "the bytes show harm: the reader did not get what was written for it",
            Self::NewValues => "the bytes show harm: the reader got the new values",
            Self::RanTogether => "the times show that the writer began before the reader had ended",
            Self::SameElements => {
                "both change the same elements, and this kernel's other tasks wait for each other"
            }
        })
    }
}

impl fmt::Display for Race {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unordered { own, other, theirs, harm } => {
                let other = other.in_its_run();
                let verb = own.verb();
                write!(f, "{verb} slot {} with no dependency on {other}, ", own.slot)?;
                write!(f, "which {} those bytes through slot {}", theirs.verb(), theirs.slot)?;
                if let Some(harm) = harm {
                    write!(f, "; {harm}")?;
                }
                Ok(())
            }
            Self::Overwrites { slot, reader, came_after } => {
                let other = reader.site.in_its_run();
                write!(f, "writes slot {slot} with no dependency on {other}, which reads those bytes ")?;
                write!(f, "through slot {}; this source lists no write-after-read edges, ", reader.slot)?;
                f.write_str(if *came_after {
                    "and the times show that the reader had ended"
                } else {
                    "and nothing in the capture shows a race"
                })
            }
            Self::InGroup { own, other } => {
                write!(f, "{} in slot {} a tensor that ", own.verb(), own.slot)?;
                write!(f, "{}, writes beside it; ", other.site.in_its_run())?;
                f.write_str("that is sound if each keeps to its own part or adds atomically")
            }
            Self::Changed { slot, writer, position, doubt } => {
                let other = writer.site.in_its_run();
                write!(f, "is handed other bytes in slot {slot} than {other}, left in slot {}", writer.slot)?;
                if let Some(position) = position {
                    write!(f, ", first at {position:?}")?;
                }
                f.write_str(match doubt {
                    Some(Doubt::Peer) => "; another rank may have written there",
                    Some(Doubt::Unrecorded) => "; an argument that was not recorded may have changed it",
                    Some(Doubt::File) => "; something else wrote there in between, or the file has changed",
                    None => "; something else wrote there in between",
                })
            }
            Self::LiesNextTo { slot, gap, is_past_end, victim } => {
                let side = if *is_past_end { "past the end" } else { "before the start" };
                let gap = if *gap == 0 { "just".into() } else { count(*gap, "byte") };
                let task = victim.site.task;
                write!(
                    f,
                    "may write outside its view: what changed in slot {} of task {task} ",
                    victim.slot
                )?;
                write!(f, "lies {gap} {side} of its slot {slot}; replay shows whether it does")
            }
        }
    }
}
