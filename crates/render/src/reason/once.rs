//! Buffers that were taken once, and may not have stayed as they were.

use std::fmt;
use std::ops::Range;

use argtape_abi::Slot;
use argtape_model::text::count;

/// What the second look at such buffers says, and what follows from it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Once {
    /// A buffer differs from its copy.
    Changed {
        /// Its name, or else its address.
        buffer: String,
        /// From the first byte that differs to the last.
        bytes: Range<u64>,
    },
    /// This many buffers had no second look.
    NotChecked(u64),
    /// The task reads such a buffer, so its record may not be what it read.
    Reads {
        /// The input.
        slot: Slot,
        /// Whether the buffer is known to have changed there.
        has_changed: bool,
    },
}

impl fmt::Display for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changed { buffer, bytes } => write!(
                f,
                "buffer {buffer} was taken once as read-only, and something wrote it within bytes {}..{}; \
                 its records show it as it was before, so record every copy to see when",
                bytes.start, bytes.end
            ),
            Self::NotChecked(buffers) => write!(
                f,
                "{} taken once and not checked again, so a later change cannot be seen",
                count(*buffers, "buffer")
            ),
            Self::Reads { slot, has_changed } => {
                let how = if *has_changed { "changed during the run" } else { "was not checked again" };
                write!(
                    f,
                    "slot {slot} was taken once and {how}, so the capture may lack what the task read there"
                )
            }
        }
    }
}
