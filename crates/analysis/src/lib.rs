//! Diff, lineage, checks and reports over argtape captures.
//!
//! - [`diff()`] finds where two runs part, and [`diff_against`] also where one parts from goldens.
//! - [`check()`] finds NaNs, races, unfinished tasks and damage in one run.
//! - [`why()`] traces bytes back through the tasks that wrote them.
//! - [`report()`] is all that as one HTML page. [`info`] sums a capture up, and [`inspect`] lists and prints records.
//! - [`GoldenJudge`] holds one golden against a run or a replay, and [`Page`] lets another crate fill an HTML page.
//!
//! They rest on a run's order and lineage, and on the pairing of two runs' tasks. Payloads are
//! streamed, a damaged one stops nothing, and each result says what it could not look at.
//!
//! ```
//! use argtape_abi::{DType, Role, Slot, Stage, TaskId, View};
//! use argtape_analysis::{DiffOptions, diff};
//! use argtape_model::{Capture, MemorySource, Progress, Record, Task, Tensor};
//!
//! let view = View::contiguous(DType::Uint8, &[3])?;
//! let capture = |output: &[u8]| {
//!     let mut source = MemorySource::new("example");
//!     let tensor = Tensor::new(view, source.store(output));
//!     let record = Record::new(TaskId(7), Slot::default(), Stage::After, Role::Output, tensor);
//!     source.push(Task::new(TaskId(7)), vec![record]);
//!     Capture::from(source)
//! };
//! let (good, bad) = (capture(&[1, 2, 3]), capture(&[1, 2, 0]));
//! let found = diff(&good, &bad, &DiffOptions::default(), &Progress::default())?;
//! assert_eq!(found.first.unwrap().site.task, TaskId(7));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod accesses;
mod against;
mod builds;
mod calls;
mod check;
mod diff;
mod goldens;
pub mod info;
pub mod inspect;
mod properties;
mod report;
mod status;
mod strays;
mod unconfirmed;
mod why;

pub use against::{Against, diff_against, diff_against_indexed};
pub use argtape_flow::Evidence;
pub use argtape_render::{Detail, Difference, Finding, Kind, Pattern, Side, Site};
pub use builds::BuildDifference;
pub use check::{Check, check, check_indexed};
pub use diff::{
    Agreement, Compared, Diff, DiffOptions, Divergence, GoldenResult, Growth, Outliers, SlotDifference, diff,
};
pub use goldens::judge::GoldenJudge;
pub use goldens::judgement::{Judgement, PartJudgement};
pub use goldens::matched::{GoldenMatch, GoldenPart};
pub use goldens::{Golden, Mapping};
pub use properties::properties;
pub use report::{HtmlReport, Page, PageEntry, ReportOptions, report};
pub use status::Status;
pub use unconfirmed::doubt_unconfirmed;
pub use why::{Producer, Question, RunInput, Why, why};

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Two captures could not be compared, or one traced.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A capture could not be read, or a report written.
    #[error(transparent)]
    Capture(#[from] argtape_model::Error),
    /// A comparison rule does not fit.
    #[error(transparent)]
    Numeric(#[from] argtape_numeric::Error),
    /// The goldens cannot be matched to the run. The text says how to.
    #[error("{0}")]
    Goldens(String),
    /// The bytes to trace do not exist. The text says what does.
    #[error("{0}")]
    Query(String),
}
