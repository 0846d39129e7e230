//! Stand-ins for a runtime's clock and shared memory.

use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use argtape_abi::Level;
use argtape_aicpu::{Device, MarkEntry, OnceEntry, Platform};
use argtape_host::{Collector, DeviceMemory, Mapped, Options};
use argtape_model::Run;

/// A clock that moves a millisecond with each wait, so that no test depends on real time.
#[derive(Default)]
pub struct Ticks {
    now_ns: AtomicU64,
    once: [OnceEntry; 1],
}

impl Platform for Ticks {
    fn now_ns(&self) -> u64 {
        self.now_ns.load(Relaxed)
    }

    fn wait(&self, _waited_ns: u64) {
        self.now_ns.fetch_add(1_000_000, Relaxed);
        std::thread::sleep(Duration::from_micros(50));
    }

    fn marks(&self) -> &[MarkEntry] {
        &[]
    }

    fn once(&self) -> &[OnceEntry] {
        &self.once
    }
}

/// Memory that a test's own function reads.
struct Intercepted<F>(Mapped, F);

impl<F: FnMut(&mut Mapped, u64, &mut [u8]) -> io::Result<()> + Send> DeviceMemory for Intercepted<F> {
    fn bytes(&self) -> u64 {
        self.0.bytes()
    }

    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.1(&mut self.0, offset, into)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write(offset, bytes)
    }
}

/// Shared memory, and the tape's folder. A test makes it first, so that it outlives both collectors.
pub struct Runtime {
    /// Every argument, and no deadline.
    pub options: Options,
    pub base: NonNull<u8>,
    /// Reached only through `base`.
    words: Vec<u64>,
    dir: tempfile::TempDir,
}

impl Runtime {
    pub fn new(rings: u32, ring_bytes: u64) -> Self {
        let mut options = Options::new(Level::Full.into(), rings);
        options.ring_bytes = ring_bytes;
        options.deadline = Duration::MAX;
        let mut words = vec![0u64; options.shared_bytes().unwrap() as usize / 8];
        let base = NonNull::new(words.as_mut_ptr().cast()).unwrap();
        Self { options, base, words, dir: tempfile::tempdir().unwrap() }
    }

    pub fn mapped(&self) -> Mapped {
        // SAFETY: see the type and its fields.
        unsafe { Mapped::new(self.base.as_ptr(), 8 * self.words.len()) }
    }

    /// Starts the host, whose every read goes through `read`.
    pub fn start(
        &self,
        read: impl FnMut(&mut Mapped, u64, &mut [u8]) -> io::Result<()> + Send + 'static,
    ) -> Collector {
        let memory = Box::new(Intercepted(self.mapped(), read));
        Collector::start(memory, &self.dir.path().join("t"), self.options.clone()).unwrap()
    }

    pub fn attach<P: Platform>(&self, platform: P) -> Device<P> {
        // SAFETY: see the type and its fields. No test attaches twice.
        unsafe { Device::attach(self.base, 8 * self.words.len(), platform) }.unwrap()
    }

    pub fn tape(&self) -> Run {
        argtape_format::open(&self.dir.path().join("t")).unwrap()
    }
}
