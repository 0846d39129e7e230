//! Other tools' formats for argtape: simpler dumps, npy, safetensors, torch and more.

/// Another tool's file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {}

mod folder;
mod simpler;
pub mod tensors;

pub use folder::open;
