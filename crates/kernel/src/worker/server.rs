//! The side that runs kernels, in a process or on a thread.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use argtape_abi::Lane;
use parking_lot::Mutex;

use super::blocks::Task;
use super::memory::Pool;
use super::trial::Memory;
use super::watch::{self, Watcher};
use super::wire::{self, Batch, Event, Source};
use super::{Job, Outcome, Shared, fault};
use crate::library::Library;
use crate::{Error, Kernel, Launch};

struct Server<'a> {
    shared: Shared,
    pool: Pool,
    kernels: Vec<Kernel>,
    /// The sets of kernels whose blocks were seen to wait for each other.
    together: BTreeSet<[Option<usize>; 3]>,
    /// True only in a process of our own.
    handles_faults: bool,
    tell: &'a (dyn Fn(&Event) + Sync),
    stopped: &'a AtomicBool,
}

/// What a worker shares with a server that is a thread.
#[derive(Default)]
pub(super) struct Link {
    /// The kernels that the server has been told of.
    pub kernels: Mutex<Vec<Kernel>>,
    /// The worker has given the server up. A thread cannot be killed, so it looks here before each kernel.
    pub stopped: AtomicBool,
}

/// A process is killed instead.
static NEVER_STOPPED: AtomicBool = AtomicBool::new(false);

/// Serves batches until the worker goes. With `closures`, it runs those; else it loads libraries.
pub(super) fn serve(socket: UnixStream, memory: File, closures: Option<&Link>) -> io::Result<()> {
    let tell = |event: &Event| drop((&socket).write_all(&wire::encode(event)));
    let mut server = Server::new(memory, closures.is_none(), &tell)?;
    server.stopped = closures.map_or(&NEVER_STOPPED, |link| &link.stopped);
    loop {
        let batch = wire::read(&socket)?;
        if let Some(closures) = closures {
            server.kernels.clone_from(&closures.kernels.lock());
        }
        if !server.run_batch(batch)? {
            return socket.shutdown(Shutdown::Both);
        }
    }
}

/// Runs one batch with no worker and no fault handler, for a debugger.
pub(super) fn serve_once(batch: Batch<'_>, memory: File) -> io::Result<()> {
    let tell = |event: &Event| {
        if let Event::Refused(_, message) = event {
            eprintln!("the kernel does not load: {message}");
        }
    };
    let mut server = Server::new(memory, false, &tell)?;
    server.pool.eager = true;
    server.run_batch(batch).map(drop)
}

fn load(source: &Source) -> Result<Kernel, Error> {
    let kernel = Kernel::native(Library::inspect(&source.name(), Path::new(&source.path))?);
    kernel.load()?;
    Ok(kernel)
}

impl<'a> Server<'a> {
    fn new(memory: File, handles_faults: bool, tell: &'a (dyn Fn(&Event) + Sync)) -> io::Result<Self> {
        let shared = Shared::attach(memory)?;
        if handles_faults {
            fault::install(shared.header());
        }
        Ok(Self {
            shared,
            pool: Pool::default(),
            kernels: Vec::new(),
            together: BTreeSet::new(),
            handles_faults,
            tell,
            stopped: &NEVER_STOPPED,
        })
    }

    /// Whether the server may go on.
    fn run_batch(&mut self, batch: Batch<'_>) -> io::Result<bool> {
        self.shared.follow(batch.shared_bytes)?;
        for (index, source) in batch.load.iter().enumerate() {
            self.shared.header().set_loading(index);
            match load(source) {
                Ok(kernel) => self.kernels.push(kernel),
                Err(error) => {
                    let message =
                        if let Error::Load { message, .. } = error { message } else { error.to_string() };
                    (self.tell)(&Event::Refused(index, message));
                    return Ok(false);
                }
            }
        }
        for (index, (lanes, job)) in batch.jobs.iter().enumerate() {
            if self.stopped.load(SeqCst) {
                return Ok(false);
            }
            self.shared.header().set_job(index);
            if !self.run_job(index, *lanes, job) {
                return Ok(false);
            }
            self.pool.trim();
        }
        (self.tell)(&Event::Done);
        Ok(true)
    }

    /// Tells any outcome but the usual. Returns false if the worker has given up on this server.
    fn run_job(&mut self, index: usize, lanes: [Option<usize>; 3], job: &Job) -> bool {
        let busy = Lane::ALL.into_iter().zip(lanes);
        let kernels: Vec<_> =
            busy.filter_map(|(lane, kernel)| Some((lane, self.kernels.get(kernel?)?.clone()))).collect();
        let tell = self.tell;
        let end = |outcome| tell(&Event::Ended(index, outcome));
        let (header, pager, data) = self.shared.parts();
        if job.watch.is_some() {
            for (lane, kernel) in &kernels {
                let entry = kernel.library().and_then(|library| library.entry().ok());
                header.watch_result.entries[*lane as usize]
                    .store(entry.map_or(0, |entry| entry as usize as u64), SeqCst);
            }
        }
        for (number, &trial) in job.trials.iter().enumerate() {
            header.set_trial(number);
            let mut memory = match Memory::new(job, trial, &mut self.pool, &pager, data) {
                Ok(memory) => memory,
                Err(error) => {
                    end(Outcome::Refused(format!("no memory for its buffers: {error}")));
                    break;
                }
            };
            let task = Task {
                job,
                kernels: &kernels,
                tensors: &memory.descriptors(),
                order: trial.order,
                launch: Launch::on(job.blocks, kernels.iter().map(|(lane, _)| *lane)),
                on_failure: &end,
                failed: false.into(),
                stopped: self.stopped,
            };
            let mut together = self.together.contains(&lanes);
            let beat = header.begin_call();
            let run = || task.run(&mut together);
            let returned = if !self.handles_faults {
                run()
            } else if job.watch.is_some() {
                let watcher = Watcher::new(job, &memory.regions, trial.fill);
                fault::guarding(&mut memory.regions, trial.fill, || watch::watching(watcher, header, run))
            } else {
                fault::guarding(&mut memory.regions, trial.fill, run)
            };
            if !header.end_call(beat) || self.stopped.load(SeqCst) {
                return false;
            }
            if together {
                self.together.insert(lanes);
            }
            if number == 0 {
                memory.save_results(data);
            }
            let varied = if number > 0 { memory.variation(number, data) } else { None };
            let finding = memory.stray_write(data).or(varied);
            memory.regions.drain(..).for_each(|region| self.pool.give_back(region));
            if !returned {
                break;
            }
            if let Some(finding) = finding {
                end(finding);
                break;
            }
        }
        true
    }
}
