//! Rule files and closures that steer argtape's allocation decisions.

/// A steering file is not valid.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {}
