//! Builds, loads and calls kernel_entry kernels for argtape.

/// A kernel could not be built or loaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {}
