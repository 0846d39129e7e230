//! What `check` could not look at.

use std::fmt;

use argtape_model::text::count;

use crate::Kind;

/// Why something was not checked. A number counts what that goes for.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Gap {
    /// The capture has tasks and no tensors.
    NoTensors,
    /// Float outputs with no whole copy and no fingerprint.
    OutputsUnseen(u64),
    /// Slots whose addresses or dependencies are unknown.
    Unplaced(u64),
    /// Buffers whose views are too scattered to follow.
    BuffersScattered(u64),
    /// Inputs whose writers' views are too scattered to follow.
    InputsScattered(u64),
    /// The order of some tasks is unknown, or the search for it took too long.
    OrderUnknown,
    /// Findings of a kind, past the limit.
    NotListed(Kind, u64),
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SCATTERED: &str = "the views are too scattered to follow";
        match *self {
            Self::NoTensors => f.write_str("no tensor is recorded, so NaNs and races were not checked"),
            Self::OutputsUnseen(outputs) => {
                let outputs = count(outputs, "output");
                write!(f, "{outputs} not checked for NaN: the capture has no whole copy and no fingerprint")
            }
            Self::Unplaced(slots) => write!(
                f,
                "{} not checked for races: addresses or dependencies are unknown (a dump has them only with deps.json)",
                count(slots, "slot")
            ),
            Self::BuffersScattered(buffers) => {
                write!(f, "{} not checked for races: {SCATTERED}", count(buffers, "buffer"))
            }
            Self::InputsScattered(inputs) => {
                write!(f, "{} not compared with what was written there: {SCATTERED}", count(inputs, "input"))
            }
            Self::OrderUnknown => f.write_str(
                "some pairs of tasks not checked for races: their order is unknown, or took too long to search",
            ),
            Self::NotListed(kind, more) => write!(f, "{more} more of kind {kind} are not listed"),
        }
    }
}
