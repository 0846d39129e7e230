//! Values, statistics and comparison rules for every dtype that argtape records.

/// A comparison rule or a value is not valid.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {}
