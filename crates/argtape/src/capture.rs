//! The model through which every capture is read: runs, tasks, records and payloads.
//!
//! ```
//! # #[cfg(feature = "a2a3")] {
//! # use argtape::sim::{self, Arg, CoreKind, RunConfig};
//! # let dir = tempfile::tempdir()?;
//! # let path = dir.path().join("run.tape");
//! # let mut simulator = sim::simulator(RunConfig::recording(&path))?;
//! # simulator.add_kernel(0, "idle", CoreKind::Aiv, argtape::kernel::Kernel::from_fn(|_| {}))?;
//! # simulator.run(|run| {
//! #     let x = run.zeros("x", argtape::DType::Int16, &[3])?;
//! #     run.submit(&[0], &Arg::new().input(&x))
//! # })?;
//! let capture = argtape::open(&path)?;
//! let mut bytes = 0;
//! for run in capture.runs() {
//!     for task in run.tasks()?.iter() {
//!         for record in run.records(task.id)?.iter().filter(|record| record.tensor().is_some()) {
//!             // An error, and never zeros, if the payload was not captured.
//!             bytes += run.read(record)?.len();
//!         }
//!     }
//! }
//! assert_eq!(bytes, 6);
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use argtape_abi::{DeviceAddr, Lane, Lanes};
pub use argtape_format::{
    Buffer, BufferInfo, Build, Cause, Counts, Damage, Digest, Error, Fingerprint, KernelCounts, KernelInfo,
    KernelRef, Kernels, Lost, Meta, Origin, Payload, PayloadState, Place, Precision, Span, Stored, Summary,
    TaskState, TaskTable, Tensor, Timing, Value,
};
