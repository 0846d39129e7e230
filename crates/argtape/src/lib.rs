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
//! | Find the first bad task | [`debug`], [`analysis`], [`replay`], [`numeric`] |
//! | Exchange data | [`export`], [`tensors`] |
//!
//! The features `a2a3` and `a5` each build a simulated chip, and `cli` the command line. All are on by
//! default; reading, analysis and replay need none.
//!
//! ```
//! # #[cfg(feature = "a2a3")]
//! # mod example {
#![doc = include_str!("../examples/record_and_replay.rs")]
//! # pub fn run() { main().unwrap() }
//! # }
//! # fn main() {
//! #     let folder = tempfile::tempdir().unwrap();
//! #     std::env::set_current_dir(&folder).unwrap();
//! #     #[cfg(feature = "a2a3")]
//! #     example::run();
//! # }
//! ```
//!
//! # Conventions
//!
//! - Options and results may gain fields, and enums variants. Start options from `Default`, and assign.
//! - A long call takes a [`Progress`], through which another thread can watch or cancel it.
//! - A finding is no error: it is in the result, whose [`Status`] is the command's exit code.
//! - Each module's `Error` converts into [`Error`].
//!
//! # The examples' tapes
//!
//! The modules' examples run in a folder with two tapes. In each, task 0 runs the kernel `abs` on `[4, -9]`, and
//! task 1 runs `sqrt` on its result; slot 0 is the input and slot 1 the output. `good.tape` ends in `[2, 3]`. In
//! `bug.tape`, `abs` keeps the sign, so it ends in `[2, NaN]`.

pub mod analysis;
pub mod capture;
#[cfg(feature = "cli")]
pub mod cli;
pub mod debug;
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

pub use argtape_abi::{DType, FuncId, ParseError, Role, Scalar, Slot, Stage, TaskId, View, ViewError};
pub use argtape_analysis::Status;
pub use argtape_model::{Capture, Filter, InputFiles, Progress, Record, Run, Task};
pub use error::{Error, Result};
pub use open::open;
