//! The thread that drains the rings into the tape, and closes it.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use argtape_abi::DumpConfig;
use argtape_abi::shared::Layout;
use argtape_model::{Cause, Meta, PayloadState, Summary, text};
use crossbeam_channel::{Receiver, select};

use crate::drain::{Drain, Offered, REREADS, WINDOW_BYTES};
use crate::frames::{Frames, RingState, Tape};
use crate::{DeviceMemory, Error};

/// With [`LONGEST_POLL`], this puts a record in the file well within 50 ms of its publication.
const FLUSH_INTERVAL: Duration = Duration::from_millis(15);
const LONGEST_POLL: Duration = Duration::from_millis(10);
const SHORTEST_POLL: Duration = Duration::from_micros(100);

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

pub(crate) type Edit = Box<dyn FnOnce(&mut Meta) + Send>;

pub(crate) struct Ring {
    pub drain: Drain,
    state: RingState,
    /// What the device offered and the host never got, and the time that the device waited.
    lost: Offered,
}

impl Ring {
    pub fn new(index: u32, layout: Layout) -> Self {
        Self { drain: Drain::new(index, layout), state: RingState::default(), lost: Offered::default() }
    }
}

pub(crate) struct DrainThread {
    pub path: PathBuf,
    pub config: DumpConfig,
    pub memory: Box<dyn DeviceMemory>,
    pub rings: Vec<Ring>,
    pub tape: Tape,
    pub window: Vec<u8>,
}

impl DrainThread {
    pub fn run(mut self, edits: &Receiver<Edit>, woken: &Receiver<()>) -> Recording {
        let drained = self.drain_until_finished(edits, woken).and_then(|()| self.last_passes());
        self.make_edits(edits);
        for (index, ring) in (0..).zip(&mut self.rings) {
            Frames { tape: &mut self.tape, ring: &mut ring.state, index }.interrupt(Cause::CutShort);
        }
        if let Err(error) = &drained {
            self.tape.store.writer.damage(&format!("the recording stopped early: {error}"));
            self.tape.store.writer.mark_incomplete();
        }
        self.close(drained.err().map(Error::Device))
    }

    fn drain_until_finished(&mut self, edits: &Receiver<Edit>, woken: &Receiver<()>) -> io::Result<()> {
        let mut interval = SHORTEST_POLL;
        let mut flushed = Instant::now();
        loop {
            // Poll quickly only while rings fill quickly: each wake-up takes a core from the run.
            let busy = self.pass(false)? >= WINDOW_BYTES as u64;
            interval =
                if busy { (interval / 4).max(SHORTEST_POLL) } else { (interval * 2).min(LONGEST_POLL) };
            self.make_edits(edits);
            if flushed.elapsed() >= FLUSH_INTERVAL {
                self.tape.store.writer.flush();
                flushed = Instant::now();
            }
            select! {
                recv(edits) -> edit => match edit {
                    Ok(edit) => edit(self.tape.store.writer.meta_mut()),
                    Err(_) => return Ok(()),
                },
                recv(woken) -> _ => {}
                default(interval) => {}
            }
        }
    }

    /// Only those that wait now, so that a stream of edits cannot keep the rings from being drained.
    fn make_edits(&mut self, edits: &Receiver<Edit>) {
        edits.try_iter().take(edits.len()).for_each(|edit| edit(self.tape.store.writer.meta_mut()));
    }

    fn last_passes(&mut self) -> io::Result<u64> {
        self.pass(false)?;
        for _ in 0..REREADS {
            if self.rings.iter().any(|ring| ring.drain.is_waiting()) {
                std::thread::sleep(LONGEST_POLL);
                self.pass(false)?;
            }
        }
        self.pass(true)
    }

    /// Drains each ring once, and returns the most bytes that one had.
    fn pass(&mut self, last: bool) -> io::Result<u64> {
        let mut most = 0;
        let mut total = Offered { records: self.tape.lost_marks, ..Offered::default() };
        for (index, Ring { drain, state, lost }) in (0..).zip(&mut self.rings) {
            let mut frames = Frames { tape: &mut self.tape, ring: state, index };
            most = most.max(drain.pass(&mut *self.memory, &mut self.window, last, &mut frames)?);
            if let Some(offered) = drain.offered {
                let records = offered.records.saturating_sub(state.records);
                let events = offered.events.saturating_sub(state.events);
                *lost = Offered { records, events, ..offered };
            }
            total.records = total.records.saturating_add(lost.records);
            total.events = total.events.saturating_add(lost.events);
            total.waited_ns = total.waited_ns.saturating_add(lost.waited_ns);
        }
        self.tape.originals.age(&mut self.tape.store);
        self.tape.store.writer.set_losses(total.records, total.events, Duration::from_nanos(total.waited_ns));
        Ok(most)
    }

    fn warnings(&self) -> Vec<String> {
        let Tape { store, selection, lost_marks, .. } = &self.tape;
        let mut warnings = selection.warnings(&self.config);
        if store.refused > 0 {
            let budget = text::size(self.config.budget.unwrap_or(0));
            let refused = text::count(store.refused, "payload");
            warnings.push(format!("the budget of {budget} ran out: {refused} kept as fingerprints"));
        }
        if *lost_marks > 0 {
            let lost = text::count(*lost_marks, "mark");
            warnings.push(format!("the device's table of marks was full: {lost} lost"));
        }
        warnings
    }

    fn close(self, failure: Option<Error>) -> Recording {
        let mut warnings = self.warnings();
        let mut writer = self.tape.store.writer;
        writer.meta_mut().notes.extend(warnings.iter().cloned());
        if let Some(pending @ 1..) = writer.pending_tasks() {
            let why = format!("its tape was closed with {} not completed", text::count(pending, "task"));
            writer.meta_mut().stopped.get_or_insert(why);
        }

        let offered: u64 =
            self.rings.iter().map(|ring| ring.state.records.saturating_add(ring.lost.records)).sum();
        let (mut summary, failure) = match writer.close() {
            Ok(summary) => (summary, failure),
            Err(error) => {
                // Only the file knows how far the writes got.
                let written = if argtape_format::is_tape(&self.path) {
                    argtape_format::open(&self.path).ok()
                } else {
                    None
                };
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
