//! Runs every pass that what it is given allows, on one index, and gives one [`Answer`].
//!
//! A task is a cause only where some pass shows it to be. What one pass shows to be right is no other pass's
//! suspect. A run is clean only if its values were judged, and all that was asked for passed.
//!
//! ```
//! use argtape_abi::{DType, Role, Slot, Stage, TaskId, View};
//! use argtape_analysis::{Against, Golden};
//! use argtape_debug::{Options, Conclusion, debug};
//! use argtape_model::{Capture, MemorySource, Progress, Record, Task, Tensor};
//! use argtape_numeric::Array;
//!
//! let mut source = MemorySource::new("example");
//! let tensor = Tensor::new(View::contiguous(DType::Uint8, &[3])?, source.store(&[1, 2, 0]));
//! source.push(Task::new(TaskId(7)), vec![Record::new(TaskId(7), Slot::default(), Stage::After, Role::Output, tensor)]);
//!
//! let mut options = Options::default();
//! let golden = Golden::new("out", Array::new(DType::Uint8, &[3], vec![1, 2, 3])?);
//! options.against = Some(Against::goldens("goldens", [golden]));
//! let answer = debug(&Capture::from(source), &options, None, &Progress::default())?;
//! assert_eq!((answer.verdict, answer.causes[0].site.task), (Conclusion::Found, TaskId(7)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod answer;
mod causes;
mod condition;
mod flows;
mod given;
mod lines;
mod options;
mod outcome;
mod overflow;
mod page;
mod passes;
mod run;
mod suspects;
mod text;
mod weigh;

pub use answer::{Answer, Cause, Conclusion};
pub use given::open_goldens;
pub use options::Options;
pub use outcome::{Outcome, Pass, PassReport};
pub use run::{debug, debug_operators};

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A pass could not start, or could not go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A capture or the steps could not be read, or the page written.
    #[error(transparent)]
    Capture(#[from] argtape_model::Error),
    /// Two runs could not be compared, or a mapping is wrong.
    #[error(transparent)]
    Analysis(#[from] argtape_analysis::Error),
    /// A replay could not start.
    #[error(transparent)]
    Replay(#[from] argtape_replay::Error),
}
