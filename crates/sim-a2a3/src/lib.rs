//! The a2a3 chip for argtape's simulator: 24 clusters, 4 AICPU threads, and device memory that is
//! mapped into the host.
//!
//! ```
//! use argtape_sim::{RunConfig, Simulator};
//!
//! let simulator = Simulator::new(std::sync::Arc::new(argtape_sim_a2a3::A2a3), RunConfig::default())?;
//! let (report, round) = simulator.run(|orchestrator| Ok(orchestrator.round()))?;
//! assert_eq!((report.to_string().as_str(), round), ("Ran 0 tasks on a2a3. Nothing was recorded.", Some(0)));
//! # Ok::<(), argtape_sim::Error>(())
//! ```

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
