//! The model through which every capture is read: runs, tasks, records and payloads.
//!
//! What a source cannot tell is `None`, never invented, and a payload is read only when it is asked for.
//!
//! ```
//! # let _folder = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests/tapes.rs"));
//! let capture = argtape::open("good.tape")?;
//! let mut bytes = 0;
//! for run in capture.runs() {
//!     for task in run.tasks()?.iter() {
//!         for record in run.records(task.id)?.iter().filter(|record| record.tensor().is_some()) {
//!             // An error, and never zeros, if the payload was not captured.
//!             bytes += run.read(record)?.len();
//!         }
//!     }
//! }
//! assert_eq!(bytes, 32);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`MemorySource`] makes a capture of your own data, which every other call takes:
//!
//! ```
//! use argtape::capture::{MemorySource, Tensor};
//! use argtape::{Capture, DType, Record, Role, Slot, Stage, Task, TaskId, View};
//!
//! let mut source = MemorySource::new("mine");
//! let tensor = Tensor::new(View::contiguous(DType::Uint8, &[3])?, source.store(&[1, 2, 3]));
//! let record = Record::new(TaskId(7), Slot::default(), Stage::After, Role::Output, tensor);
//! source.push(Task::new(TaskId(7)), vec![record]);
//! assert_eq!(Capture::from(source).runs()[0].summary().counts.payload_bytes, 3);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use argtape_abi::{DeviceAddr, Lane, Lanes};
pub use argtape_model::{
    Buffer, BufferInfo, Build, Cause, Counts, Damage, Deps, Digest, Error, Facts, Fingerprint, Join, JoinId,
    Joins, KernelCounts, KernelInfo, KernelRef, Kernels, Literal, Lost, MemorySource, Meta, Names, Origin,
    Parameter, Payload, PayloadState, Place, Position, Precision, Runs, Scheme, SlotRef, SourceLine, Span,
    Statistics, Stored, Summary, TaskState, TaskTable, Tensor, Timing, Unconfirmed, Value, View,
};
