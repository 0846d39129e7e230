//! argtape's tape file, and the model through which every capture is read.
//!
//! A [`Capture`] is one or more [`Run`]s, each read from a source such as a tape. What a source cannot tell is
//! absent from the model, never invented, and payloads are read only when asked for.
//!
//! ```
//! use argtape_abi::{DType, Role, Slot, Stage, TaskId, View};
//! use argtape_format::{Capture, MemorySource, Record, Task, Tensor};
//!
//! let mut source = MemorySource::new("example");
//! let view = View::contiguous(DType::Uint8, &[3])?;
//! let tensor = Tensor::new(view, source.store(&[1, 2, 3]));
//! let record = Record::new(TaskId(7), Slot::default(), Stage::Before, Role::Input, tensor);
//! source.push(Task::new(TaskId(7)), vec![record]);
//!
//! let capture = Capture::from(source);
//! let run = &capture.runs()[0];
//! assert_eq!(run.read(&run.records(TaskId(7))?[0])?, [1, 2, 3]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod digest;
mod error;
mod input_files;
mod model;
mod output;
mod progress;
pub mod tape;
pub mod text;

pub use digest::{Digest, PIECE_BYTES};
pub use error::{Error, Result};
pub use input_files::InputFiles;
pub use model::capture::{Capture, Place, Run};
pub use model::coverage::Coverage;
pub use model::facts::Facts;
pub use model::filter::{Filter, KernelRef};
pub use model::memory::MemorySource;
pub use model::meta::{BufferInfo, Build, KernelInfo, Meta, Origin};
pub use model::names::{Names, SourceLine};
pub use model::payload::{Cause, Fingerprint, Payload, PayloadState, Stored};
pub use model::record::{Buffer, Precision, Record, Tensor, Value};
pub use model::source::{Damage, Source};
pub use model::summary::{Counts, KernelCounts, Lost, Summary};
pub use model::task::{Kernels, Span, Task, TaskState, TaskTable, Timing};
pub use output::Output;
pub use progress::Progress;
