//! The a5 chip for argtape's simulator: 36 clusters, 5 AICPU threads, and device memory that the
//! host reaches only through a shadow, which it fills and empties by explicit copies.
//!
//! ```
//! use argtape_sim::{RunConfig, Simulator};
//!
//! let simulator = Simulator::new(std::sync::Arc::new(argtape_sim_a5::A5), RunConfig::default())?;
//! let (report, ranks) = simulator.run_ranks(2, |run| Ok(run.rank()))?;
//! assert_eq!(report.to_string(), "Ran 0 tasks on 2 ranks of a5. Nothing was recorded.");
//! assert_eq!(ranks, Some(vec![0, 1]));
//! # Ok::<(), argtape_sim::Error>(())
//! ```

#![forbid(unsafe_code)]

use std::io;
use std::sync::Arc;

use argtape_host::DeviceMemory;
use argtape_sim::{Chip, Platform, Region};

const SHADOW_BYTES: usize = 16 << 10;

/// The a5 chip.
#[derive(Debug, Clone, Copy)]
pub struct A5;

impl Chip for A5 {
    fn platform(&self) -> Platform {
        Platform::A5
    }

    fn clusters(&self) -> u32 {
        36
    }

    fn aicpu_threads(&self) -> u32 {
        5
    }

    fn link(&self, region: Arc<Region>) -> Box<dyn DeviceMemory> {
        Box::new(Shadowed { engine: region.map(), shadow: vec![0; SHADOW_BYTES] })
    }
}

/// The host's side of a region. It has no address of the device's and no atomic access: every byte,
/// a ring's positions too, passes through the shadow, which is filled for each read.
struct Shadowed<M> {
    /// Stands for the copy engine, which alone can address the device.
    engine: M,
    shadow: Vec<u8>,
}

impl<M: DeviceMemory> DeviceMemory for Shadowed<M> {
    fn bytes(&self) -> u64 {
        self.engine.bytes()
    }

    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        for (at, part) in (offset..).step_by(SHADOW_BYTES).zip(into.chunks_mut(SHADOW_BYTES)) {
            let shadow = &mut self.shadow[..part.len()];
            self.engine.read(at, shadow)?;
            part.copy_from_slice(shadow);
        }
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        for (at, part) in (offset..).step_by(SHADOW_BYTES).zip(bytes.chunks(SHADOW_BYTES)) {
            let shadow = &mut self.shadow[..part.len()];
            shadow.copy_from_slice(part);
            self.engine.write(at, shadow)?;
        }
        Ok(())
    }
}
