//! Runs recorded tasks again on a CPU and judges the results.
//!
//! [`replay`] rebuilds each task's memory with its strides, offsets and aliasing between guard
//! pages, runs its kernels, and gives a [`Verdict`]. A native kernel runs in a worker process, so
//! that a crash or a hang costs one task. A kernel is not blamed for what a capture lacks,
//! nor for the work of other tasks that share its slot.
//! [`verify`] judges a capture by a [`Reference`] instead, [`judge_operators`] by a framework, and [`pack`] cuts a task out of one.
//!
//! ```
//! use argtape_abi::{DType, FuncId, Role, Slot, Stage, TaskId, View};
//! use argtape_model::{self as format, Capture, MemorySource, Progress, Record, Task, Tensor};
//! use argtape_kernel::Kernel;
//! use argtape_replay::{Kernels, Options, Verdict, replay};
//!
//! // A run in which func 0 wrote [1, 2, 3].
//! let mut source = MemorySource::new("example");
//! let mut task = Task::new(TaskId(0));
//! task.kernels = format::Kernels::Listed([FuncId::new(0), None, None]);
//! let output = Tensor::new(View::contiguous(DType::Uint8, &[3])?, source.store(&[1, 2, 3]));
//! source.push(task, vec![Record::new(TaskId(0), Slot::default(), Stage::After, Role::Output, output)]);
//!
//! let kernels = Kernels::new().with(0, Kernel::from_fn(|args| args.tensor(0).write([1u8, 2, 4])));
//! let capture = Capture::from(source);
//! let report = replay(&capture, &kernels, &Options::default(), &Progress::default())?;
//! assert_eq!(report.tasks[0].verdict, Verdict::Differs);
//! assert!(report.to_string().contains("[2] is 4, recorded 3"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod against;
mod barrier;
mod batches;
mod cancellation;
mod case;
mod chain;
mod computation;
mod crash;
mod early_dispatch;
mod elements;
mod expected;
mod fills;
mod foreign;
mod gaps;
mod group;
mod input_tensors;
mod kept;
mod kernel_files;
mod kernels;
mod lines;
mod narrowing;
mod operand;
mod operators;
mod options;
mod outcome;
mod output_rulings;
mod pack;
mod payloads;
mod placement;
mod prepared;
mod reference;
mod replay;
mod replayable;
mod report;
mod rerun;
mod review;
mod rotation;
mod ruling;
mod run_context;
mod runner;
mod scalar_rounding;
mod select;
mod session;
mod shuffle;
mod supply;
mod task_judge;
mod task_report;
mod unconfirmed;
mod unwritten;
mod verify;

pub use argtape_interop::Override;
pub use argtape_render::reason::operator::{Region, Unjudged};
pub use argtape_render::reason::replay::Basis;
pub use input_tensors::InputTensors;
pub use kernel_files::{kernels_in_folder, kernels_of_config, open_kernel};
pub use kernels::Kernels;
pub use lines::Element;
pub use operators::{Call, Judgement, Measured, OperatorJudge, has_operators, judge_operators};
pub use options::{Options, Shard, Target};
pub use pack::{PackOptions, Packed, pack};
pub use reference::{Argument, Inputs, Outputs, Reference};
pub use replay::{debug, line_of_store, replay, replay_indexed};
pub use replayable::{AlsoReplayable, also_replayable};
pub use report::{FirstBad, Report};
pub use ruling::Verdict;
pub use supply::{Matched, Supplied};
pub use task_report::TaskReport;
pub use verify::{verify, verify_indexed};

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A replay could not start, or could not go on. What happens to one task is a [`Verdict`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A capture could not be read, or a tape written.
    #[error(transparent)]
    Capture(#[from] argtape_model::Error),
    /// Two runs could not be paired, or goldens matched.
    #[error(transparent)]
    Analysis(#[from] argtape_analysis::Error),
    /// A kernel could not be built or loaded.
    #[error(transparent)]
    Kernel(#[from] argtape_kernel::Error),
    /// A comparison rule or a value is not valid.
    #[error(transparent)]
    Numeric(#[from] argtape_numeric::Error),
    /// The kernels are not those of the program that was recorded.
    #[error("these kernels do not belong to this capture: {0}")]
    ForeignKernels(String),
    /// Two of the inputs fit one buffer, or one fits two.
    #[error("{0}")]
    AmbiguousInput(String),
    /// What was asked for cannot be done with this capture. The text says what can.
    #[error("{0}")]
    Usage(String),
}
