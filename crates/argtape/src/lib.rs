//! argtape records every task of an NPU run, replays any of them on a CPU, and names the first that
//! went wrong.
//!
//! Each command of the `argtape` binary is one call here, and each result prints as the command does
//! and serializes as its JSON.
//!
//! | To | Use |
//! |---|---|
//! | Run and record on the simulator | [`sim`], [`kernel`], [`steer`] |
//! | Read a tape, a simpler dump or a folder of ranks | [`open`], [`capture`], [`info`], [`inspect`] |
//! | Find the first bad task | [`analysis`], [`replay`], [`numeric`] |
//! | Exchange data | [`export`], [`tensors`] |
//!
//! The features `a2a3` and `a5` each build a simulated chip, and `cli` the command line. All are on by
//! default; reading, analysis and replay need none.
//!
//! ```no_run
#![doc = include_str!("../examples/record_and_replay.rs")]
//! ```

pub mod analysis;
pub mod capture;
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
