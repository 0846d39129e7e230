//! argtape records every task of an NPU run, replays any of them on a CPU, and names the first that
//! went wrong.

pub mod analysis;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "cli")]
mod demo;
mod error;
pub mod export;
pub mod info;
pub mod inspect;
pub mod kernel;
pub mod numeric;
mod open;
pub mod replay;
pub mod sim;
pub mod steer;
pub mod tensors;

pub use argtape_abi::{DType, FuncId, Role, Scalar, Slot, Stage, TaskId, View};
pub use argtape_format::{Capture, Filter, Progress, Record, Run, Task};
pub use error::{Error, Result};
pub use open::open;
