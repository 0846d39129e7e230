//! Starting and finishing a recording.

use std::io;
use std::path::Path;
use std::thread::JoinHandle;
use std::time::Duration;

use argtape_abi::DumpConfig;
use argtape_abi::shared::{Header, Layout, LayoutError, Settings};
use argtape_format::Writer;
use argtape_model::{Meta, Summary};
use crossbeam_channel::{Sender, bounded, unbounded};
use zerocopy::IntoBytes;

use crate::drain::WINDOW_BYTES;
use crate::drain_thread::{DrainThread, Edit, Recording, Ring};
use crate::frames::Tape;
use crate::once::Originals;
use crate::selection::Selection;
use crate::store::Store;
use crate::{DeviceMemory, Error};

/// How to record.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// What to record.
    pub config: DumpConfig,
    /// Also record times and cores.
    pub profiling: bool,
    /// The run's names: platform, rank, kernels.
    pub meta: Meta,
    /// The number of device threads that record.
    pub rings: u32,
    /// The size of each one's ring: a power of two, from 4 KiB. A tensor may be larger.
    pub ring_bytes: u64,
    /// How long a device thread waits for a host that does not drain, before it drops and counts.
    pub deadline: Duration,
    /// Replace an existing tape.
    pub force: bool,
}

impl Options {
    /// The default [`Options::ring_bytes`].
    pub const RING_BYTES: u64 = 2 << 20;
    /// The default [`Options::deadline`].
    pub const DEADLINE: Duration = Duration::from_secs(10);

    /// Records `config` from `rings` device threads.
    pub fn new(config: DumpConfig, rings: u32) -> Self {
        Self {
            config,
            profiling: false,
            meta: Meta::default(),
            rings,
            ring_bytes: Self::RING_BYTES,
            deadline: Self::DEADLINE,
            force: false,
        }
    }

    /// How much device memory to give to [`Collector::start`].
    pub fn shared_bytes(&self) -> Result<u64, Error> {
        Ok(Layout::new(self.rings, self.ring_bytes)?.bytes())
    }
}

/// A recording under way. Dropping it closes the tape too.
#[derive(Debug)]
pub struct Collector {
    /// Dropping this tells the thread to finish.
    edits: Option<Sender<Edit>>,
    waker: Waker,
    thread: Option<JoinHandle<Recording>>,
}

/// Makes the collector drain now, and not at its next poll.
#[derive(Debug, Clone)]
pub struct Waker(Sender<()>);

impl Waker {
    /// Never blocks.
    pub fn wake(&self) {
        let _ = self.0.try_send(());
    }
}

impl Collector {
    /// Prepares `memory` for a device to attach to, creates the tape, and starts draining.
    pub fn start(mut memory: Box<dyn DeviceMemory>, path: &Path, options: Options) -> Result<Self, Error> {
        let Options { config, profiling, mut meta, rings, ring_bytes, deadline, force } = options;
        let layout = Layout::new(rings, ring_bytes)?;
        if memory.bytes() < layout.bytes() {
            return Err(LayoutError::Size.into());
        }
        let deadline_ns = deadline.as_nanos().try_into().unwrap_or(u64::MAX);
        let settings = Settings { layout, config: config.clone(), profiling, deadline_ns };
        memory.write(0, Header::new(&settings).as_bytes())?;
        let rings: Vec<Ring> = (0..rings).map(|index| Ring::new(index, layout)).collect();
        rings.iter().try_for_each(|ring| ring.drain.reset(&mut *memory))?;

        meta.config = Some(config.clone());
        let mut writer = Writer::create(path, meta, force)?;
        if let Some(tasks) = config.keep_last {
            writer = writer.keeping_last(tasks);
        }
        let tape = Tape {
            store: Store::new(writer, config.budget),
            originals: Originals::default(),
            selection: Selection::default(),
            lost_marks: 0,
        };
        let draining =
            DrainThread { path: path.to_owned(), config, memory, rings, tape, window: vec![0; WINDOW_BYTES] };
        let (edits, edited) = unbounded();
        let (wake, woken) = bounded(1);
        let thread = std::thread::Builder::new()
            .name("argtape-drain".into())
            .spawn(move || draining.run(&edited, &woken))
            .map_err(argtape_model::Error::io(path))?;
        Ok(Self { edits: Some(edits), waker: Waker(wake), thread: Some(thread) })
    }

    /// A handle for the device's side, where it can signal the host.
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Changes the run's names in the tape, such as by adding a buffer's. It never waits for a stalled
    /// host: edits queue up, and all are made in order.
    pub fn edit_meta(&self, edit: impl FnOnce(&mut Meta) + Send + 'static) {
        if let Some(edits) = &self.edits {
            let _ = edits.send(Box::new(edit));
        }
    }

    /// Drains what is left and closes the tape. Call it once the device has stopped publishing.
    pub fn finish(mut self) -> Recording {
        self.join().unwrap_or_else(|| Recording {
            summary: Summary::default(),
            failure: Some(io::Error::other("the draining thread failed").into()),
        })
    }

    fn join(&mut self) -> Option<Recording> {
        self.edits = None;
        self.thread.take()?.join().ok()
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.join();
    }
}
