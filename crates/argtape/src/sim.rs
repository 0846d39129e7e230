//! The simulator: run an orchestration written in Rust, or a scene file, and record it.
//!
//! ```
//! # #[cfg(feature = "a2a3")] {
//! use argtape::kernel::Kernel;
//! use argtape::sim::{self, Arg, CoreKind, RunConfig};
//! use argtape::DType;
//!
//! # let dir = tempfile::tempdir()?;
//! # let tape = dir.path().join("run.tape");
//! let mut simulator = sim::simulator(RunConfig::recording(&tape))?;
//! let fill = Kernel::from_fn(|args| args.tensor::<f32>(0).write([args.scalar::<f32>(1); 4]));
//! simulator.add_kernel(0, "fill", CoreKind::Aiv, fill)?;
//! let (report, _) = simulator.run(|run| {
//!     let x = run.zeros("x", DType::Float32, &[4])?;
//!     run.submit(&[0], &Arg::new().output(&x).scalar(0.5f32))
//! })?;
//! assert_eq!((report.tasks, report.records), (1, 2));
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::sync::Arc;

pub use argtape_abi::{CoreKind, DumpConfig, FuncSet, Level, Selector, SlotSet};
pub use argtape_host::Error as RecorderError;
use argtape_sim::Chip;
pub use argtape_sim::{
    Arg, Error, Mark, Orchestrator, Platform, RunConfig, RunOptions, RunReport, Scene, Simulator, Stop,
    StopKind, TaskRange, Tensor, enable_dump_tensor_selective,
};

/// A simulator of the chip that `config` names.
pub fn simulator(config: RunConfig) -> crate::Result<Simulator> {
    Ok(Simulator::new(chip(config.platform)?, config)?)
}

pub(crate) fn chip(platform: Platform) -> crate::Result<Arc<dyn Chip>> {
    match platform {
        #[cfg(feature = "a2a3")]
        Platform::A2a3 => Ok(Arc::new(argtape_sim_a2a3::A2a3)),
        #[cfg(feature = "a5")]
        Platform::A5 => Ok(Arc::new(argtape_sim_a5::A5)),
        _ => Err(crate::Error::Usage(format!(
            "this argtape was built without the {platform} simulator; turn on its cargo feature `{platform}`"
        ))),
    }
}
