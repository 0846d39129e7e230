//! argtape's host-side collector: drains the device's rings into a tape while the run goes on.
//!
//! It sees the device only through [`DeviceMemory`], checks everything that it reads there, and uses
//! the same memory however long the run. Every record that the device offered is either in the tape
//! or counted as lost.
//!
//! A runtime of one thread and one task, with both collectors:
//!
//! ```
//! use std::ptr::NonNull;
//! use std::time::{Duration, Instant};
//!
//! use argtape_abi::{DType, DeviceAddr, FuncId, Lanes, Level, Role, Scalar, TaskId, TensorDescriptor, View};
//! use argtape_aicpu::{Device, MarkEntry, Platform, Submission, Task, TensorArg};
//! use argtape_host::{Collector, Mapped, Options};
//!
//! struct Chip(Instant);
//!
//! impl Platform for Chip {
//!     fn now_ns(&self) -> u64 { self.0.elapsed().as_nanos() as u64 }
//!     fn wait(&self, _waited_ns: u64) { std::thread::sleep(Duration::from_micros(100)) }
//!     fn marks(&self) -> &[MarkEntry] { &[] }
//! }
//!
//! struct Fill(TensorDescriptor);
//!
//! impl Task for Fill {
//!     fn id(&self) -> TaskId { TaskId(0) }
//!     fn lanes(&self) -> Lanes { Lanes([None, FuncId::new(0), None]) }
//!     fn blocks(&self) -> u32 { 1 }
//!     fn counts(&self) -> (usize, usize) { (1, 0) }
//!     fn tensor(&self, _: usize) -> Option<TensorArg<'_>> { Some(TensorArg::new(&self.0, Role::Output, 0)) }
//!     fn scalar(&self, _: usize) -> Option<Scalar> { None }
//! }
//!
//! # let dir = tempfile::tempdir()?;
//! # let path = dir.path().join("run.tape");
//! let options = Options::new(Level::Full.into(), 1);
//! let bytes = options.shared_bytes()? as usize;
//! let mut shared = vec![0u64; bytes / 8];
//! let base = NonNull::from(&mut shared[..]).cast::<u8>();
//! // SAFETY: `shared` outlives both collectors, and nothing else uses it.
//! let host = Collector::start(Box::new(unsafe { Mapped::new(base.as_ptr(), bytes) }), &path, options)?;
//! // SAFETY: as above.
//! let device = unsafe { Device::attach(base, bytes, Chip(Instant::now())) }?;
//! let mut hooks = device.collector(0).ok_or("no such ring")?;
//!
//! let mut output = [0u8; 4];
//! let output = output.as_mut_ptr();
//! let task = Fill(TensorDescriptor::new(DeviceAddr(output as u64), 4, &View::contiguous(DType::Uint8, &[4])?));
//! hooks.submit(&task, &Submission::default());
//! // SAFETY: the task's descriptor describes `output`.
//! unsafe {
//!     hooks.before_dispatch(&task);
//!     output.write_bytes(7, 4);
//!     hooks.after_completion(&task);
//! }
//! assert!(host.finish().failure.is_none());
//!
//! let run = argtape_format::open(&path)?;
//! assert_eq!(run.read(&run.records(TaskId(0))?[0])?, [7; 4]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod collector;
mod drain;
mod drain_thread;
mod frames;
mod launcher;
mod memory;
mod once;
mod payload;
mod piece;
mod selection;
mod store;

pub use collector::{Collector, Options, Waker};
pub use drain_thread::Recording;
pub use launcher::{Launched, tape_path};
pub use memory::{DeviceMemory, Mapped};

/// Why a recording could not start, or is not whole.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The tape could not be created or written.
    #[error(transparent)]
    Tape(#[from] argtape_model::Error),
    /// The rings asked for cannot be laid out.
    #[error(transparent)]
    Layout(#[from] argtape_abi::LayoutError),
    /// A copy to or from the device failed.
    #[error("the device's memory could not be reached: {0}")]
    Device(#[from] std::io::Error),
}
