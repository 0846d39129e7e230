//! argtape's host-side collector: drains the device's rings into a tape while the run goes on.
//!
//! It sees the device only through [`DeviceMemory`], checks everything that it reads there, and uses
//! the same memory however long the run. Every record that the device offered is either in the tape
//! or counted as lost.
//!
//! ```
//! use argtape_abi::Level;
//! use argtape_host::{Collector, Mapped, Options};
//!
//! # let dir = tempfile::tempdir()?;
//! # let path = dir.path().join("run.tape");
//! let options = Options::new(Level::Full.into(), 4);
//! let mut shared = vec![0u64; options.shared_bytes()? as usize / 8];
//! // SAFETY: `shared` outlives the collector, and only a device would touch it meanwhile.
//! let memory = unsafe { Mapped::new(shared.as_mut_ptr().cast(), shared.len() * 8) };
//! let collector = Collector::start(Box::new(memory), &path, options)?;
//! // The device attaches to `shared` here, and runs.
//! assert_eq!(collector.finish().summary.counts.records, 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod collector;
mod drain;
mod frames;
mod launcher;
mod memory;
mod payload;
mod selection;

pub use collector::{Collector, Options, Recording, Waker};
pub use launcher::{Launched, tape_path};
pub use memory::{DeviceMemory, Mapped};

/// Why a recording could not start, or is not whole.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The tape could not be created or written.
    #[error(transparent)]
    Tape(#[from] argtape_format::Error),
    /// The rings asked for cannot be laid out.
    #[error(transparent)]
    Layout(#[from] argtape_abi::shared::LayoutError),
    /// A copy to or from the device failed.
    #[error("the device's memory could not be reached: {0}")]
    Device(#[from] std::io::Error),
}
