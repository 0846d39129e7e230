//! The model through which every capture is read.
//!
//! A [`Capture`] is one or more [`Run`]s, each read from a source such as a tape. What a source cannot tell is
//! absent from the model, never invented, and payloads are read only when asked for.
//!
//! | To | Start from |
//! |---|---|
//! | Learn what a run holds and lacks, without reading it | [`Summary`], and its [`Meta`] and [`Facts`] |
//! | Go through tasks | [`TaskTable`], [`Task`], [`Deps`], [`Names`] |
//! | Read arguments | [`Record`], [`View`], [`Payload`], and [`Run::read`] |
//! | Pick a part of a capture as a user asks for it | [`Filter`], [`KernelRef`], [`SlotRef`] |
//! | Read another format | [`Source`], or [`MemorySource`] for a small capture |
//! | Write a file whole or not at all, and never over an input | [`Output`], [`InputFiles`] |
//! | Read what a person saved, or print what a file held | [`text`] |
//!
//! ```
//! use argtape_abi::{DType, Role, Slot, Stage, TaskId, View};
//! use argtape_model::{Capture, MemorySource, Record, Task, Tensor};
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

mod argument_names;
mod capture;
mod coverage;
mod damage;
mod deps;
mod digest;
mod digest_cache;
mod error;
mod facts;
mod filter;
mod input_files;
mod kernel_ref;
mod literal;
mod memory;
mod meta;
mod names;
mod output;
mod payload;
mod place;
mod position;
mod progress;
mod record;
mod run;
mod slot_ref;
mod source;
mod staging;
mod summary;
mod task;
mod task_rows;
mod task_table;
pub mod text;
mod unconfirmed;
mod view;

pub use capture::Capture;
pub use coverage::Coverage;
pub use damage::Damage;
pub use deps::{Deps, Join, JoinId, Joins};
pub use digest::{Digest, PIECE_BYTES, PieceHasher, Scheme};
pub use error::{Error, Result};
pub use facts::Facts;
pub use filter::Filter;
pub use input_files::InputFiles;
pub use kernel_ref::KernelRef;
pub use literal::Literal;
pub use memory::MemorySource;
pub use meta::{BufferInfo, Build, KernelInfo, Meta, Origin};
pub use names::{Names, SourceLine};
pub use output::{Output, is_being_written};
pub use payload::{Cause, Fingerprint, Payload, PayloadState, Statistics, Stored};
pub use place::Place;
pub use position::{Parameter, Position};
pub use progress::Progress;
pub use record::{Buffer, Precision, Record, Tensor, Value};
pub use run::Run;
pub use slot_ref::SlotRef;
pub use source::Source;
pub use summary::{Counts, KernelCounts, Lost, Summary};
pub use task::{Kernels, Span, Task, TaskState, Timing};
pub use task_rows::TaskRows;
pub use task_table::TaskTable;
pub use unconfirmed::Unconfirmed;
pub use view::{Runs, View};
