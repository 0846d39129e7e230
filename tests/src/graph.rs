//! Task graphs as plain data, which run in two ways: on the simulator, and in a plain loop.
//!
//! An [`Execution`] fixes when each task is dispatched, runs and completes. So unordered tasks overlap as they do on
//! a chip, and yet every record of its tape is the same each time.

mod dependencies;
mod evaluate;
mod execution;
mod gates;
mod kernel;
mod memory;
mod model;
mod op;
mod record;
mod values;

pub(crate) use evaluate::{Evaluation, Step};
pub use execution::Execution;
pub use kernel::{Flaw, Kernel};
pub use model::{Argument, Buffer, Graph, Rest, Scalar, Task, View};
pub use op::{Function, Op, Order, Summing};
pub use record::{export_dump, replay_kernels};
pub(crate) use values::{Change, tolerance};
