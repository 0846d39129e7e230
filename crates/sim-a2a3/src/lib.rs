//! The a2a3 chip for argtape's simulator: 24 clusters, 4 AICPU threads, and device memory that is
//! mapped into the host.
//!
//! ```
//! use argtape_abi::{CoreKind, DType};
//! use argtape_kernel::Kernel;
//! use argtape_sim::{Arg, RunConfig, Simulator};
//!
//! let mut simulator = Simulator::new(std::sync::Arc::new(argtape_sim_a2a3::A2a3), RunConfig::default())?;
//! let fill = Kernel::from_fn(|args| args.tensor::<u8>(0).write([args.scalar::<u8>(1); 2]));
//! simulator.add_kernel(0, "fill", CoreKind::Aiv, fill)?;
//! let (report, x) = simulator.run(|run| {
//!     let x = run.zeros("x", DType::Uint8, &[2, 2])?;
//!     run.submit(&[0], &Arg::new().output(&x.at(1)?).scalar(7u8))?;
//!     run.wait()?;
//!     x.read()
//! })?;
//! assert_eq!(report.to_string(), "Ran 1 task on a2a3. Nothing was recorded.");
//! assert_eq!(x.unwrap().bytes(), [0, 0, 7, 7]);
//! # Ok::<(), argtape_sim::Error>(())
//! ```

#![forbid(unsafe_code)]

use std::sync::Arc;

use argtape_host::DeviceMemory;
use argtape_sim::{Chip, Platform, Region};

/// The a2a3 chip.
#[derive(Debug, Clone, Copy)]
pub struct A2a3;

impl Chip for A2a3 {
    fn platform(&self) -> Platform {
        Platform::A2a3
    }

    fn clusters(&self) -> u32 {
        24
    }

    fn aicpu_threads(&self) -> u32 {
        4
    }

    fn link(&self, region: Arc<Region>) -> Box<dyn DeviceMemory> {
        Box::new(region.map())
    }
}
