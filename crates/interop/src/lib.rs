//! Other tools' formats for argtape.
//!
//! - [`open`] reads a tape, a simpler dump of any age, an msprobe dump or a folder of ranks, in place.
//! - [`export`] writes a capture out: as tensor files, a dump, a tape, a timeline or a workspace for
//!   the vendor's simulator.
//! - [`pypto`] reads what lies around a dump in a build folder.
//! - [`tensors`] reads and writes npy, safetensors and torch files.
//!
//! ```
//! use argtape_interop::export::{Format, Options, export};
//!
//! let folder = tempfile::tempdir()?;
//! std::fs::write(folder.path().join("args.bin"), [1, 2, 3])?;
//! std::fs::write(
//!     folder.path().join("args_dump.json"),
//!     r#"{"bin_file": "args.bin", "args": [{"task_id": "0x7", "arg_index": 0, "role": "input",
//!         "stage": "before_dispatch", "dtype": "UINT8", "shape": [3], "bin_offset": 0, "bin_size": 3}]}"#,
//! )?;
//!
//! let capture = argtape_interop::open(folder.path())?;
//! let out = folder.path().join("out");
//! export(&capture, &out, &Options::new(Format::Raw), &Default::default())?;
//! assert_eq!(std::fs::read(out.join("0x0000000000000007_before_0.bin"))?, [1, 2, 3]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod export;
mod folder;
mod msprobe;
mod overrides;
mod paths;
pub mod pypto;
mod search;
mod sidecar;
mod simpler;
pub mod tensors;

pub use folder::open;
pub use overrides::Override;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a capture could not be exported.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error(transparent)]
    File(#[from] argtape_model::Error),
    /// The capture lacks what the format needs, or the options do not fit it. The text says what to do.
    #[error("{0}")]
    Request(String),
}
