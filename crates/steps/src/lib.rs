//! Finds each output of a run among the intermediate values of a reference, by value, and names the first task that
//! leaves them.
//!
//! Nothing is named or mapped. An output may be a tile, a row, a transpose, a reshape or a cast of a step. A task is
//! a cause only if its inputs are known to be right, and there is evidence that the reference computes its output.
//! Otherwise the tasks between the last match and the first mismatch are suspects.
//!
//! ```
//! use argtape_abi::{DType, Role, Slot, Stage, TaskId, View};
//! use argtape_flow::Index;
//! use argtape_model::{Capture, MemorySource, Progress, Record, Task, Tensor};
//! use argtape_numeric::{Array, Rules};
//! use argtape_steps::{Outcome, Steps, compare};
//!
//! let step = Array::from_f64(DType::Float32, &[4, 16], (0..64).map(|at| f64::from(at * at).sin()))?;
//! let third_row = &step.bytes()[128..192];
//!
//! let mut source = MemorySource::new("example");
//! let tensor = Tensor::new(View::contiguous(DType::Float32, &[16])?, source.store(third_row));
//! let record = Record::new(TaskId(0), Slot::default(), Stage::After, Role::Output, tensor);
//! source.push(Task::new(TaskId(0)), vec![record]);
//!
//! let steps = Steps::from_arrays([("y".to_owned(), step)])?;
//! let report = compare(&Index::new(&Capture::from(source)), &steps, &Rules::default(), &Progress::default())?;
//! assert_eq!(report.outcome, Outcome::Clean);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod blame;
mod graph;
mod matching;
mod outputs;
mod pass;
mod reference;
mod report;
mod search;

pub use argtape_model::Result;
pub use pass::compare;
pub use reference::Steps;
pub use report::{Cause, Counts, Outcome, Report, Tensors, Write, WriteState};
