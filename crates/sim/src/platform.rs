//! The simulator as the device collector's platform.

use std::sync::Arc;
use std::time::{Duration, Instant};

use argtape_abi::steer::Steer;
use argtape_aicpu::{MarkEntry, OnceEntry};
use argtape_host::Waker;

use crate::config::MAX_TASKS_IN_FLIGHT;

/// Entries in the table of buffers that are taken once.
const ONCE_ENTRIES: usize = 8192;

pub(crate) type Device = argtape_aicpu::Device<Aicpu>;
pub(crate) type Collector<'a> = argtape_aicpu::Collector<'a, Aicpu>;

pub(crate) struct Aicpu {
    epoch: Instant,
    /// About how long the host takes to drain an eighth of a ring. To look sooner only takes its core.
    shortest_wait_ns: u64,
    marks: Box<[MarkEntry]>,
    once: Box<[OnceEntry]>,
    host: Waker,
    steer: Option<Arc<dyn Steer>>,
}

impl Aicpu {
    pub fn new(epoch: Instant, ring_bytes: u64, host: Waker, steer: Option<Arc<dyn Steer>>) -> Self {
        let shortest_wait_ns = (ring_bytes / 8).clamp(50_000, 250_000);
        Self {
            epoch,
            shortest_wait_ns,
            marks: (0..2 * MAX_TASKS_IN_FLIGHT).map(|_| MarkEntry::new()).collect(),
            once: (0..ONCE_ENTRIES).map(|_| OnceEntry::new()).collect(),
            host,
            steer,
        }
    }
}

/// The collector of AICPU thread `thread`, which is off when nothing is recorded.
pub(crate) fn collector(device: Option<&Device>, thread: u32) -> Collector<'_> {
    device.and_then(|device| device.collector(thread)).unwrap_or(Collector::off())
}

impl argtape_aicpu::Platform for Aicpu {
    fn now_ns(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    fn wait(&self, waited_ns: u64) {
        std::thread::sleep(Duration::from_nanos((waited_ns / 4).clamp(self.shortest_wait_ns, 5_000_000)));
    }

    fn marks(&self) -> &[MarkEntry] {
        &self.marks
    }

    fn once(&self) -> &[OnceEntry] {
        &self.once
    }

    fn wake_host(&self) {
        self.host.wake();
    }

    fn steer(&self) -> Option<&dyn Steer> {
        self.steer.as_deref()
    }
}
