//! Runs kernels where a crash or a hang costs one task. This is how `argtape-replay` talks to this
//! crate.
//!
//! A [`Worker`] sends [`Job`]s in batches to a server: a process for native kernels, a thread for
//! closures. Payloads and results travel in shared memory, and a job that goes well costs no
//! message and, once its mappings exist, no system call.

mod blocks;
mod entry;
mod fault;
mod handle;
mod job;
mod kept;
mod mapping;
mod memory;
mod processor;
mod server;
mod shared;
mod stack;
mod trial;
mod watch;
mod wire;

use std::io::{self, Read, Write};
use std::process::ExitStatus;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

pub use job::{
    Argument, DroppedBarrier, Fault, Fill, Job, Outcome, Region, Spot, Trial, Watch, trap_word, trapped_slot,
};
pub use kept::{Kept, Unfinished};
pub use processor::CAN_STEP;
pub use shared::Shared;

use self::handle::{ServerHandle, ServerKind};
use self::wire::{Batch, Event, Source};
pub use crate::frames::Frame;
pub use crate::layout::Layout;
use crate::{Error, Kernel, Result};

/// The most idle servers that one worker keeps.
const MAX_SERVERS: usize = 8;
/// Loading a library gets at least this long, however short a task's time limit is.
const LOAD_LIMIT: Duration = Duration::from_secs(30);

/// Runs jobs, one at a time. Dropping it ends its processes.
pub struct Worker {
    /// Where jobs' inputs and results lie.
    pub shared: Shared,
    timeout: Duration,
    cancelled: Box<dyn Fn() -> bool + Send>,
    /// The most recently used is last.
    servers: Vec<ServerHandle>,
}

impl Worker {
    /// A worker that gives each run of a task `timeout`, and gives up once `cancelled` says so.
    pub fn new(timeout: Duration, cancelled: impl Fn() -> bool + Send + 'static) -> Result<Self> {
        let shared = Shared::new().map_err(Error::worker("has no shared memory"))?;
        Ok(Self { shared, timeout, cancelled: Box::new(cancelled), servers: Vec::new() })
    }

    /// Runs the jobs, whose kernels must be all closures or all native, and tells how each ended.
    pub fn run(&mut self, jobs: &[&Job]) -> Result<Vec<Outcome>> {
        if std::mem::take(&mut self.shared.moved) {
            self.servers.clear();
        }
        self.shared.evict_pages();
        let mut order: Vec<(ServerKind, usize)> =
            jobs.iter().map(|job| ServerKind::of(job)).zip(0..).collect();
        order.sort_unstable();
        let mut outcomes = vec![Outcome::Returned; jobs.len()];
        for mut group in order.chunk_by(|a, b| a.0 == b.0) {
            while let Some(&(kind, _)) = group.first() {
                let batch: Vec<&Job> = group.iter().map(|&(_, index)| jobs[index]).collect();
                let ended = self.run_batch(kind, &batch)?;
                let (done, rest) = group.split_at(ended.len());
                done.iter().zip(ended).for_each(|(&(_, index), outcome)| outcomes[index] = outcome);
                group = rest;
            }
        }
        Ok(outcomes)
    }

    /// The same for one job.
    pub fn run_one(&mut self, job: &Job) -> Result<Outcome> {
        Ok(self.run(&[job])?.remove(0))
    }

    /// Of a job with a [`Watch`] that has just run: the kernel that was caught, and its stack, the innermost call first.
    pub fn stack(&self, job: &Job) -> Option<(Kernel, Vec<Frame>)> {
        self.shared.header().watch_result.frames(job)
    }

    /// Whether the store that such a job looked for was made by another thread, unseen. Another run may catch it.
    pub fn missed_a_store(&self) -> bool {
        self.shared.header().watch_result.missed.load(SeqCst) != 0
    }

    /// Runs `job` under `gdb`, stopped at the kernel, on this process's terminal.
    pub fn debug(&mut self, job: &Job) -> Result<ExitStatus> {
        if ServerKind::of(job) == ServerKind::Closures {
            return Err(Error::Worker("cannot stop at a closure; debug the program that holds it".into()));
        }
        entry::debug(job, &self.shared)
    }

    /// The outcomes of the first jobs: of all, unless the server was lost on one.
    fn run_batch(&mut self, kind: ServerKind, jobs: &[&Job]) -> Result<Vec<Outcome>> {
        // Watching changes a process for good, so such a job has one to itself.
        let is_watched = jobs[0].watch.is_some();
        let jobs = if is_watched { &jobs[..1] } else { jobs };
        let mut server = match self.servers.iter().position(|server| server.kind == kind) {
            Some(index) if !is_watched => self.servers.remove(index),
            _ => ServerHandle::start(kind, jobs[0], &self.shared)?,
        };
        let header = self.shared.header();
        header.reset();
        let batch = Batch::new(jobs, &mut server.link.kernels.lock(), &self.shared);
        // If the server is gone, reading says how it went.
        let _ = server.socket.write_all(&wire::encode(&batch));

        let mut outcomes = vec![Outcome::Returned; jobs.len()];
        let mut received = Vec::new();
        let mut seen = (header.beat.load(SeqCst), Instant::now());
        let lost = loop {
            match wire::take(&mut received).map_err(Error::worker("sent nonsense"))? {
                Some(Event::Done) if is_watched => return Ok(outcomes),
                Some(Event::Done) => {
                    self.servers.push(server);
                    self.servers.drain(..self.servers.len().saturating_sub(MAX_SERVERS));
                    return Ok(outcomes);
                }
                Some(Event::Ended(index, outcome)) if index < jobs.len() => outcomes[index] = outcome,
                Some(Event::Ended(..)) => {}
                Some(Event::Refused(index, message)) => return Err(load_error(&batch.load, index, message)),
                None if (self.cancelled)() => return Err(Error::Worker("was interrupted".into())),
                None => {
                    if let Some(lost) = self.receive(&mut server, &mut received, &mut seen) {
                        break lost;
                    }
                }
            }
        };
        drop(server);
        match header.job() {
            Some(index) if index < jobs.len() => {
                outcomes.truncate(index + 1);
                // A panic that left the other kernels waiting is the cause, not their time-out.
                if outcomes[index] == Outcome::Returned {
                    outcomes[index] = lost;
                }
                Ok(outcomes)
            }
            _ => Err(match header.loading() {
                Some(index) => {
                    load_error(&batch.load, index, format!("its initialisers did not return: {lost}"))
                }
                None => Error::Worker(format!("did not start: {lost}")),
            }),
        }
    }

    /// Waits a moment for more bytes from the server. If it has died or hung, returns which.
    fn receive(
        &self,
        server: &mut ServerHandle,
        received: &mut Vec<u8>,
        seen: &mut (u64, Instant),
    ) -> Option<Outcome> {
        let mut chunk = [0; 4096];
        match server.socket.read(&mut chunk).map_err(|error| error.kind()) {
            Ok(len @ 1..) => {
                received.extend_from_slice(&chunk[..len]);
                None
            }
            Err(io::ErrorKind::Interrupted) => None,
            Err(io::ErrorKind::WouldBlock) if !server.has_died() => {
                self.has_hung(seen).then_some(Outcome::Timeout)
            }
            _ => Some(server.cause_of_death(self.shared.header())),
        }
    }

    fn has_hung(&self, (beat, since): &mut (u64, Instant)) -> bool {
        let header = self.shared.header();
        let now = header.beat.load(SeqCst);
        if now != *beat {
            *beat = now;
            *since = Instant::now();
        }
        match header.job() {
            None => since.elapsed() > self.timeout.max(LOAD_LIMIT),
            Some(_) => now % 2 == 1 && since.elapsed() > self.timeout && header.end_call(now),
        }
    }
}

fn load_error(sources: &[Source], index: usize, message: String) -> Error {
    Error::Load { path: sources.get(index).map(Source::name).unwrap_or_default(), message }
}
