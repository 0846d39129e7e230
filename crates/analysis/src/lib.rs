//! Diff, lineage, checks and reports over argtape captures.

mod builds;
mod difference;
mod goldens;
pub mod inspect;
mod lineage;
mod order;
mod pairing;
mod payloads;
mod site;
#[cfg(test)]
mod testing;

pub use builds::BuildDifference;
pub use difference::{Difference, Pattern, Side};
pub use goldens::{Golden, GoldenMatch, GoldenPart, Mapping};
pub use lineage::{Evidence, Lineage, Writer};
pub use order::Order;
pub use pairing::Pairing;
pub use site::Site;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Two captures could not be compared, or one traced.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A capture could not be read, or a report written.
    #[error(transparent)]
    Capture(#[from] argtape_format::Error),
    /// A comparison rule does not fit.
    #[error(transparent)]
    Numeric(#[from] argtape_numeric::Error),
    /// The goldens cannot be matched to the run. The text says how to.
    #[error("{0}")]
    Goldens(String),
    /// The bytes to trace do not exist. The text says what does.
    #[error("{0}")]
    Query(String),
}
