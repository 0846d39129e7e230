//! A worker's hold on one server: starting it, ending it, and telling how it died.

use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::server::{self, Link};
use super::shared::{Header, Shared};
use super::{Job, Outcome, blocks, entry};
use crate::{Error, Kernel, Result};

/// How often a worker that waits for a server looks whether it has died or hung.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Which jobs may share a server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ServerKind {
    Closures,
    /// The hashes of the libraries that must not meet others of their kind.
    Native([Option<u128>; 3]),
}

pub(super) struct ServerHandle {
    pub kind: ServerKind,
    pub socket: UnixStream,
    process: Option<(Child, entry::Program)>,
    pub link: Arc<Link>,
}

impl ServerKind {
    pub fn of(job: &Job) -> Self {
        if job.kernels.iter().flatten().any(|kernel| kernel.library().is_none()) {
            return Self::Closures;
        }
        let apart = |kernel: &Kernel| kernel.library().filter(|it| it.needs_own_process).map(|it| it.hash);
        Self::Native(job.kernels.each_ref().map(|kernel| kernel.as_ref().and_then(apart)))
    }
}

impl ServerHandle {
    pub fn start(kind: ServerKind, job: &Job, shared: &Shared) -> Result<Self> {
        let link = Arc::<Link>::default();
        let start = || {
            let (socket, theirs) = UnixStream::pair()?;
            socket.set_read_timeout(Some(POLL_INTERVAL))?;
            let memory = shared.file().try_clone()?;
            let closures = link.clone();
            let process = match kind {
                ServerKind::Native(_) => {
                    let program = entry::Program::for_job(job)?;
                    Some((entry::spawn(&program, theirs, memory)?, program))
                }
                ServerKind::Closures => {
                    let serve = move || server::serve(theirs, memory, Some(&closures));
                    blocks::thread().spawn(serve).map(|_| None)?
                }
            };
            Ok(Self { kind, socket, process, link: link.clone() })
        };
        start().map_err(Error::worker("could not be started"))
    }

    fn end(&mut self) -> Option<ExitStatus> {
        self.link.stopped.store(true, SeqCst);
        let (mut process, _) = self.process.take()?;
        // The child leads its own group, and its id is not reused before it is waited for.
        let _ = kill_process_group(Pid::from_child(&process), Signal::KILL);
        process.wait().ok()
    }

    /// Its socket does not tell, if a kernel has forked a child that holds it open.
    pub fn has_died(&self) -> bool {
        let without_reaping = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        self.process.as_ref().is_some_and(|(process, _)| {
            matches!(waitid(WaitId::Pid(Pid::from_child(process)), without_reaping), Ok(Some(_)))
        })
    }

    /// The socket closes only as the process exits, so killing what is left does not change its status.
    pub fn cause_of_death(&mut self, header: &Header) -> Outcome {
        let status = self.end();
        match status.and_then(|status| status.signal()) {
            Some(signal) => Outcome::Signal { signal, trial: header.trial(), fault: header.fault() },
            None => Outcome::Exited(status.and_then(|status| status.code()).unwrap_or(-1)),
        }
    }
}

impl Drop for ServerHandle {
    fn drop(&mut self) {
        self.end();
    }
}
