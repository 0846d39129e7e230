//! The tape: argtape's own file. `docs/reference/tape-format.md` specifies its bytes.
//!
//! A tape is valid at every moment. It only grows, every part has a checksum, and the index at its
//! end is a short cut that [`open`] rebuilds when it is missing or damaged.
//!
//! The file is a row of *chunks*. Most are *batches* of *entries*, each a fact about a task, and after a batch come
//! the payloads' *pieces* that it is the first to use. Bytes that the file has already are not written again: a
//! piece may be an earlier one, or a *recipe* over earlier bytes.
//!
//! `layout.rs` lists the files that define these. `write.rs` and `read.rs`, which share nothing else, each say how
//! their own files fit.
//!
//! ```
//! use argtape_abi::TaskId;
//! use argtape_format::Writer;
//! use argtape_model::{MemorySource, Run, Task};
//!
//! # let dir = tempfile::tempdir()?;
//! # let path = dir.path().join("copy.tape");
//! let mut source = MemorySource::new("example");
//! source.push(Task::new(TaskId(7)), Vec::new());
//! let run = Run::new(source);
//!
//! let mut writer = Writer::create(&path, run.meta().clone(), false)?;
//! for task in run.tasks()?.iter() {
//!     writer.copy_task(&run, task, &run.records(task.id)?)?;
//! }
//! writer.copy_losses(&run);
//! writer.close()?;
//! assert!(argtape_format::open(&path)?.task(TaskId(7))?.is_some());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod layout;
mod read;
mod write;

pub use layout::chunk::{VERSION, is_tape};
pub use layout::joins::Members;
pub use read::open;
pub use write::{Original, PieceBuffer, PieceBytes, Stream, Writer};
