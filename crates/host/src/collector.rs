//! Starting and finishing a recording, and the thread that drains in between.

use std::io;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use argtape_abi::DumpConfig;
use argtape_abi::shared::{Header, Layout, LayoutError, Settings};
use argtape_format::Writer;
use argtape_model::{Cause, Meta, PayloadState, Summary, text};
use crossbeam_channel::{Receiver, Sender, bounded, select, unbounded};
use zerocopy::IntoBytes;

use crate::drain::{Drain, Offered, REREADS, WINDOW_BYTES};
use crate::frames::{Frames, RingState, Tape};
use crate::once::Originals;
use crate::payload::Budget;
use crate::selection::Selection;
use crate::{DeviceMemory, Error};

/// With [`LONGEST_NAP`], this puts a record in the file well within 50 ms of its publication.
const FLUSH_INTERVAL: Duration = Duration::from_millis(15);
const LONGEST_NAP: Duration = Duration::from_millis(10);
const SHORTEST_NAP: Duration = Duration::from_micros(100);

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

/// How a recording ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Recording {
    /// What the tape holds and lacks. Its warnings are about this run: a selector that matched
    /// nothing, a budget that ran out, a loss.
    pub summary: Summary,
    /// Why the tape is not whole, if a write failed. What was written before still opens.
    pub failure: Option<Error>,
}

type Edit = Box<dyn FnOnce(&mut Meta) + Send>;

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
        memory.write(
            0,
            Header::new(&Settings { layout, config: config.clone(), profiling, deadline_ns }).as_bytes(),
        )?;
        let rings: Vec<Ring> = (0..rings)
            .map(|ring| Ring {
                drain: Drain::new(ring, layout),
                state: RingState::default(),
                lost: Offered::default(),
            })
            .collect();
        rings.iter().try_for_each(|ring| ring.drain.reset(&mut *memory))?;

        meta.config = Some(config.clone());
        let mut writer = Writer::create(path, meta, force)?;
        if let Some(tasks) = config.keep_last {
            writer = writer.keeping_last(tasks);
        }
        let tape = Tape {
            writer,
            budget: Budget::new(config.budget),
            originals: Originals::default(),
            selection: Selection::default(),
            lost_marks: 0,
        };
        let host = Host { path: path.to_owned(), config, memory, rings, tape, window: vec![0; WINDOW_BYTES] };
        let (edits, edited) = unbounded();
        let (wake, woken) = bounded(1);
        let thread =
            std::thread::Builder::new().name("argtape-drain".into()).spawn(move || host.run(&edited, &woken));
        Ok(Self {
            edits: Some(edits),
            waker: Waker(wake),
            thread: Some(thread.map_err(argtape_model::Error::io(path))?),
        })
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

    /// Has the tape say that the tasks which never finished are what stopped the run.
    pub fn mark_hung(&self) {
        self.edit_meta(|meta| meta.facts.ended_in_a_hang = true);
    }

    /// Has the tape say that the run ended before its program did, and why.
    pub fn mark_stopped(&self, why: String) {
        self.edit_meta(|meta| meta.stopped = Some(why));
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

struct Ring {
    drain: Drain,
    state: RingState,
    /// What the device offered and the host never got, and the time that the device waited.
    lost: Offered,
}

struct Host {
    path: PathBuf,
    config: DumpConfig,
    memory: Box<dyn DeviceMemory>,
    rings: Vec<Ring>,
    tape: Tape,
    window: Vec<u8>,
}

impl Host {
    fn run(mut self, edits: &Receiver<Edit>, woken: &Receiver<()>) -> Recording {
        let drained = self.drain_until_finished(edits, woken).and_then(|()| self.last_passes());
        self.make_edits(edits);
        for (index, ring) in (0..).zip(&mut self.rings) {
            Frames { tape: &mut self.tape, ring: &mut ring.state, index }.interrupt(Cause::CutShort);
        }
        if let Err(error) = &drained {
            self.tape.writer.damage(&format!("the recording stopped early: {error}"));
            self.tape.writer.mark_incomplete();
        }
        self.close(drained.err().map(Error::Device))
    }

    fn drain_until_finished(&mut self, edits: &Receiver<Edit>, woken: &Receiver<()>) -> io::Result<()> {
        let (mut nap, mut flushed) = (SHORTEST_NAP, Instant::now());
        loop {
            // Poll quickly only while rings fill quickly: each wake-up takes a core from the run.
            let busy = self.pass(false)? >= WINDOW_BYTES as u64;
            nap = if busy { (nap / 4).max(SHORTEST_NAP) } else { (nap * 2).min(LONGEST_NAP) };
            self.make_edits(edits);
            if flushed.elapsed() >= FLUSH_INTERVAL {
                self.tape.writer.flush();
                flushed = Instant::now();
            }
            select! {
                recv(edits) -> edit => match edit {
                    Ok(edit) => edit(self.tape.writer.meta_mut()),
                    Err(_) => return Ok(()),
                },
                recv(woken) -> _ => {}
                default(nap) => {}
            }
        }
    }

    /// Only those that wait now, so that a stream of edits cannot keep the rings from being drained.
    fn make_edits(&mut self, edits: &Receiver<Edit>) {
        edits.try_iter().take(edits.len()).for_each(|edit| edit(self.tape.writer.meta_mut()));
    }

    fn last_passes(&mut self) -> io::Result<u64> {
        self.pass(false)?;
        for _ in 0..REREADS {
            if self.rings.iter().any(|ring| ring.drain.is_waiting()) {
                std::thread::sleep(LONGEST_NAP);
                self.pass(false)?;
            }
        }
        self.pass(true)
    }

    /// Drains each ring once, and returns the most bytes that one had.
    fn pass(&mut self, last: bool) -> io::Result<u64> {
        let (mut most, mut total) = (0, Offered { records: self.tape.lost_marks, ..Offered::default() });
        for (index, Ring { drain, state, lost }) in (0..).zip(&mut self.rings) {
            let mut frames = Frames { tape: &mut self.tape, ring: state, index };
            most = most.max(drain.pass(&mut *self.memory, &mut self.window, last, &mut frames)?);
            if let Some(offered) = drain.offered {
                let (records, events) = (
                    offered.records.saturating_sub(state.records),
                    offered.events.saturating_sub(state.events),
                );
                *lost = Offered { records, events, ..offered };
            }
            total.records = total.records.saturating_add(lost.records);
            total.events = total.events.saturating_add(lost.events);
            total.waited_ns = total.waited_ns.saturating_add(lost.waited_ns);
        }
        self.tape.originals.age(&mut self.tape.writer);
        self.tape.writer.set_losses(total.records, total.events, Duration::from_nanos(total.waited_ns));
        Ok(most)
    }

    fn close(mut self, failure: Option<Error>) -> Recording {
        let mut warnings = self.tape.selection.warnings(&self.config);
        if self.tape.budget.refused > 0 {
            let refused = text::count(self.tape.budget.refused, "payload");
            warnings.push(format!(
                "the budget of {} ran out: {refused} kept as fingerprints",
                text::size(self.config.budget.unwrap_or(0))
            ));
        }
        if self.tape.lost_marks > 0 {
            warnings.push(format!(
                "the device's table of marks was full: {} lost",
                text::count(self.tape.lost_marks, "mark")
            ));
        }
        self.tape.writer.meta_mut().notes.extend(warnings.iter().cloned());
        if let Some(pending @ 1..) = self.tape.writer.pending_tasks() {
            let why = format!("its tape was closed with {} not completed", text::count(pending, "task"));
            self.tape.writer.meta_mut().stopped.get_or_insert(why);
        }

        let offered: u64 =
            self.rings.iter().map(|ring| ring.state.records.saturating_add(ring.lost.records)).sum();
        let (mut summary, failure) = match self.tape.writer.close() {
            Ok(summary) => (summary, failure),
            Err(error) => {
                // Only the file knows how far the writes got.
                let written = argtape_format::is_tape(&self.path)
                    .then(|| argtape_format::open(&self.path).ok())
                    .flatten();
                let mut summary = written.map(|run| run.summary().clone()).unwrap_or_default();
                summary.lost.records = offered.saturating_sub(summary.counts.records);
                summary.lost.payloads += summary.counts.payloads(PayloadState::Damaged);
                (summary, Some(error.into()))
            }
        };
        if summary.meta.has_changed_buffer() {
            warnings
                .push("a buffer that was taken once changed during the run; argtape check says how".into());
        }
        summary.warnings = warnings;
        Recording { summary, failure }
    }
}
