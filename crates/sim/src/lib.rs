//! A simulator of an Ascend chip's runtime, with argtape's real collectors in it.
//!
//! An orchestration submits tasks on the caller's thread, scheduler threads dispatch them, and each
//! core is a thread. Dependencies come from overlapping reads and writes. It models which thread
//! does what and who can reach which memory, not the chip's timing or its instruction set.
//!
//! What differs between chips is behind [`Chip`]; `argtape-sim-a2a3` and `argtape-sim-a5` have one
//! each, and an example that runs. A [`Scene`] is an orchestration in a file:
//!
//! ```
//! let text = r#"
//!     kernel = [{ id = 0, name = "step", source = "step.c" }]
//!     buffer = [{ name = "x", dtype = "float32", shape = [8] }]
//!     task = [{ kernel = "step", repeat = 3, args = [{ inout = "x" }] }]
//! "#;
//! assert_eq!(argtape_sim::Scene::parse(text, "scene.toml")?.task_count(), 3);
//! # Ok::<(), argtape_sim::Error>(())
//! ```

mod arg;
mod chip;
mod comm;
mod config;
mod cores;
mod error;
mod fault;
mod hazards;
mod heap;
mod options;
mod orchestrator;
mod payload;
mod platform;
mod ranks;
mod report;
mod resolve;
mod round;
mod run;
mod scene;
mod scheduler;
mod simulator;
mod stop;
mod tensor;
mod watchdog;

pub use arg::{Arg, Mark};
pub use argtape_abi::Platform;
pub use chip::{Chip, Region};
pub use config::RunConfig;
pub use error::{Error, Result};
pub use options::{RunOptions, TaskRange, parse_seconds};
pub use orchestrator::{Orchestrator, enable_dump_tensor_selective, wait_for_all_but};
pub use report::{RunReport, Stop, StopKind};
pub use scene::Scene;
pub use simulator::Simulator;
pub use tensor::Tensor;
