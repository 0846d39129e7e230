//! Runs recorded tasks again on a CPU and judges the results.

/// A replay could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {}
