//! argtape's simulator of an Ascend chip's runtime.

/// A scene is not valid, or a run could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {}
