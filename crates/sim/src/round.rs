//! What one pass of an orchestration has: its scheduler, its device memory and its recording.

use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Instant;

use argtape_abi::DumpConfig;
use argtape_host::Options;
use argtape_model::Meta;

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
    pub recording: Option<Recording<'a>>,
}

pub(crate) struct Recording<'a> {
    pub path: &'a Path,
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
        let start = |(path, dump)| Recording::start(simulator, path, dump, number, epoch);
        let recording = config.tape_of(number).map(start).transpose()?;
        let is_timed = config.runtime_profiling && recording.is_some();
        let runtime = Runtime::new(chip.clusters(), is_timed.then_some(epoch), link);
        runtime.link.attach(Arc::downgrade(&runtime));
        Ok(Self { simulator, config, number, heap: Heap::new(chip.clone()), runtime, recording })
    }

    pub fn device(&self) -> Option<&Device> {
        self.recording.as_ref().map(|recording| &recording.device)
    }

    /// Changes what the tape says of the run, if there is a tape.
    pub fn edit_meta(&self, edit: impl FnOnce(&mut Meta) + Send + 'static) {
        if let Some(recording) = &self.recording {
            recording.host.edit_meta(edit);
        }
    }

    /// Puts a remark in the tape.
    pub fn note(&self, note: String) {
        self.edit_meta(|meta| meta.notes.push(note));
    }
}

impl<'a> Recording<'a> {
    fn start(
        simulator: &Simulator,
        path: &'a Path,
        dump: DumpConfig,
        round: u32,
        epoch: Instant,
    ) -> Result<Self> {
        let config = &simulator.config;
        let chip = &simulator.chip;
        config.inputs.check_output(path)?;
        let mut options = Options::new(dump, chip.aicpu_threads());
        options.profiling = config.runtime_profiling;
        options.force = config.force;
        options.ring_bytes = config.ring_bytes;
        options.deadline = config.deadline;
        options.meta = simulator.meta();
        if let last @ 1.. = config.rounds.get() - 1 {
            options.meta.notes.push(format!("this is round {round} of rounds 0 to {last}"));
        }
        let rings = Region::new(options.shared_bytes()?)?;
        let host = argtape_host::Collector::start(chip.link(rings.clone()), path, options)?;
        let base =
            NonNull::new(rings.base()).ok_or_else(|| std::io::Error::other("the rings have no address"))?;
        let platform = Aicpu::new(epoch, config.ring_bytes, host.waker(), config.steer.clone());
        // SAFETY: the region is new, and is kept beside the device.
        let device = unsafe { Device::attach(base, rings.bytes(), platform) };
        Ok(Self { path, host, device: device.map_err(argtape_host::Error::from)?, _rings: rings })
    }
}
