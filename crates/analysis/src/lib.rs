//! Diff, lineage, checks and reports over argtape captures.

/// Two captures could not be compared, or one traced.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {}

pub mod inspect;
