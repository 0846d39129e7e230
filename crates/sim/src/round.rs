//! What one pass of an orchestration has: its scheduler, its device memory and its recording.

use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Instant;

use argtape_abi::DumpConfig;
use argtape_host::Options;

use crate::comm::Link;
use crate::heap::Heap;
use crate::platform::{Aicpu, Device};
use crate::scheduler::Runtime;
use crate::{Region, Result, RunConfig, Simulator};

pub(crate) struct Round<'a> {
    pub simulator: &'a Simulator,
    pub config: &'a RunConfig,
    pub number: u32,
    pub heap: Arc<Heap>,
    pub runtime: Arc<Runtime>,
    pub recording: Option<Recording>,
}

pub(crate) struct Recording {
    pub host: argtape_host::Collector,
    device: Device,
    /// Dropped after `device`, which points into it.
    _rings: Arc<Region>,
}

impl<'a> Round<'a> {
    pub fn start(simulator: &'a Simulator, number: u32, link: Link) -> Result<Self> {
        let config = &simulator.config;
        let chip = &simulator.chip;
        let epoch = Instant::now();
        let recording = config
            .dump_of(number)
            .map(|dump| Recording::start(simulator, dump, number, epoch))
            .transpose()?
            .flatten();
        let runtime = Runtime::new(
            chip.clusters(),
            Some(epoch).filter(|_| config.runtime_profiling && recording.is_some()),
            link,
        );
        runtime.link.attach(Arc::downgrade(&runtime));
        Ok(Self { simulator, config, number, heap: Heap::new(chip.clone()), runtime, recording })
    }

    pub fn host(&self) -> Option<&argtape_host::Collector> {
        self.recording.as_ref().map(|recording| &recording.host)
    }

    pub fn device(&self) -> Option<&Device> {
        self.recording.as_ref().map(|recording| &recording.device)
    }

    /// Puts a remark in the tape.
    pub fn note(&self, note: String) {
        if let Some(host) = self.host() {
            host.edit_meta(|meta| meta.notes.push(note));
        }
    }
}

impl Recording {
    fn start(simulator: &Simulator, dump: DumpConfig, round: u32, epoch: Instant) -> Result<Option<Self>> {
        let config = &simulator.config;
        let chip = &simulator.chip;
        let Some(path) = &config.tape else { return Ok(None) };
        config.inputs.check_output(path)?;
        let mut options = Options::new(dump, chip.aicpu_threads());
        options.profiling = config.runtime_profiling;
        options.force = config.force;
        options.ring_bytes = config.ring_bytes;
        options.deadline = config.deadline;
        options.meta = simulator.meta();
        if config.rounds.get() > 1 {
            options
                .meta
                .notes
                .push(format!("this is round {round} of rounds 0 to {}", config.rounds.get() - 1));
        }
        let rings = Region::new(options.shared_bytes()?)?;
        let host = argtape_host::Collector::start(chip.link(rings.clone()), path, options)?;
        let base =
            NonNull::new(rings.base()).ok_or_else(|| std::io::Error::other("the rings have no address"))?;
        // SAFETY: the region is new, and is kept beside the device.
        let device = unsafe {
            Device::attach(
                base,
                rings.bytes(),
                Aicpu::new(epoch, config.ring_bytes, host.waker(), config.steer.clone()),
            )
        };
        Ok(Some(Self { device: device.map_err(argtape_host::Error::from)?, host, _rings: rings }))
    }
}
