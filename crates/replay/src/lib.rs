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
//! use argtape_model::{self as model, Capture, MemorySource, Progress, Record, Task, Tensor};
//! use argtape_kernel::Kernel;
//! use argtape_replay::{Kernels, Options, Verdict, replay};
//!
//! // A run in which func 0 wrote [1, 2, 3].
//! let mut source = MemorySource::new("example");
//! let mut task = Task::new(TaskId(0));
//! task.kernels = model::Kernels::Listed([FuncId::new(0), None, None]);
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

// What a caller gives, and what comes back.
mod error;
mod input_tensors;
mod kernel_files;
mod kernels;
mod options;
mod reference;
mod report;
mod task_report;

// The commands.
mod operators;
mod pack;
mod replay;
mod replayable;
mod verify;

// Which tasks run, and in what order.
mod batches;
mod chain;
mod run_context;
mod select;
mod session;

// From a task's records to a job.
mod case;
mod early_dispatch;
mod kept;
mod operand;
mod payloads;
mod prepared;
mod supply;

// From its results to a ruling.
mod computation;
mod elements;
mod expected;
mod lines;
mod output_rulings;
mod ruling;
mod task_judge;
mod unwritten;

// A second look at what did not pass: at its producers, at its group, and at the capture itself.
mod foreign;
mod gaps;
mod group;
mod rerun;
mod review;
mod runner;
mod unconfirmed;

pub use argtape_interop::Override;
pub use argtape_render::reason::operator::{Region, Unjudged};
pub use argtape_render::reason::replay::Basis;
pub use error::{Error, Result};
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
