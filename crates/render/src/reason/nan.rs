//! Where a NaN or an infinity comes from, and what becomes of it.

use std::fmt;

use argtape_abi::Slot;

use crate::{Argument, Site};

/// What becomes of a NaN.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Fate {
    /// It is in a result itself.
    IsResult,
    /// It reaches this result.
    Reaches(Argument),
    /// A task turns it into this output of integers, as an argmax or a quantiser does.
    BecomesInteger(Argument),
    /// It may reach this result, which was not captured.
    MayReach(Argument),
    /// It reaches no result.
    Dies,
}

/// Why a NaN may be older than the task that shows it first.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Older {
    /// Some of the task's inputs were not captured.
    InputsUnseen,
    /// The task was also given NaNs in bytes that no task wrote, and that others read without harm.
    UnusedBytes,
    /// Other members of its group can have written the element too.
    Siblings,
}

/// A NaN or an infinity in one slot of a task.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Nan {
    /// The task made a NaN.
    Made {
        /// The output.
        slot: Slot,
        /// Its first NaN, if the bytes were kept.
        position: Option<Vec<u64>>,
        /// Where an infinity among its inputs was born.
        inf: Option<Site>,
        /// What becomes of it.
        fate: Fate,
        /// Why it may be older.
        older: Option<Older>,
    },
    /// It came with the run's inputs, and the task passes it on.
    Given {
        /// The input.
        slot: Slot,
        /// The buffer's name.
        buffer: Option<String>,
        /// Whether the slot is an in-out, such as an accumulator that nothing zeroed.
        is_inout: bool,
        /// What becomes of it.
        fate: Fate,
    },
    /// The task reads it from a task whose output was not captured.
    FromUnseen {
        /// The input.
        slot: Slot,
        /// What becomes of it.
        fate: Fate,
    },
    /// The program gave it as a scalar.
    FromScalar {
        /// The output that it spoils.
        slot: Slot,
        /// What becomes of it.
        fate: Fate,
    },
    /// This output is the first with an infinity, and no NaN comes of it.
    FirstInf(Slot),
    /// The task overflowed in this slot, and the other task makes a NaN of that.
    Overflowed(Slot, Site),
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IsResult => f.write_str("no later task reads it"),
            Self::Reaches(Argument { site, slot }) => {
                write!(f, "it reaches slot {slot} of task {}, which no later task reads", site.task)
            }
            Self::BecomesInteger(Argument { site, slot }) => {
                write!(f, "{}, makes the integers in slot {slot} of it", site.in_its_run())
            }
            Self::MayReach(Argument { site, slot }) => write!(
                f,
                "whether it reaches slot {slot} of task {} is unknown, since that was not captured",
                site.task
            ),
            Self::Dies => f.write_str("it dies before any result"),
        }
    }
}

impl fmt::Display for Nan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Made { slot, position, inf, fate, older } => {
                write!(f, "made a NaN in slot {slot}")?;
                if let Some(position) = position {
                    write!(f, " at {position:?}")?;
                }
                if let Some(inf) = inf {
                    write!(f, ", from an Inf born in {}", inf.in_its_run())?;
                }
                write!(f, "; {fate}")?;
                f.write_str(match older {
                    Some(Older::InputsUnseen) => {
                        ". Not all its inputs were captured, so the NaN may be older"
                    }
                    Some(Older::UnusedBytes) => ". It was also given NaNs in bytes that no task wrote",
                    Some(Older::Siblings) => ". Other tasks that share the tensor can have written there too",
                    None => "",
                })
            }
            Self::FromScalar { slot, fate } => {
                write!(f, "is given a NaN as a scalar, and passes it on in slot {slot}; {fate}")
            }
            Self::Given { slot, buffer, is_inout, fate } => {
                let buffer = buffer.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
                let how = if *is_inout {
                    "no task wrote those bytes, as when an accumulator is never zeroed"
                } else {
                    "it came with the run's inputs"
                };
                write!(f, "is handed a NaN in slot {slot}{buffer} that no task made: {how}; {fate}")
            }
            Self::FromUnseen { slot, fate } => {
                write!(f, "is handed a NaN in slot {slot} by a task whose output was not captured; {fate}")
            }
            Self::Overflowed(slot, reader) => {
                write!(f, "made an Inf in slot {slot}, of which {}, makes a NaN", reader.in_its_run())
            }
            Self::FirstInf(slot) => {
                write!(f, "has in slot {slot} the first output with an Inf; no NaN comes of it")
            }
        }
    }
}
