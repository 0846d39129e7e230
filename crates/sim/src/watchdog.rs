//! The orchestration's waits, and noticing during them that the run must stop.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use argtape_abi::{DeviceAddr, TaskId};
use argtape_model::Progress;

use crate::comm::Halt;
use crate::scheduler::{Runtime, State};
use crate::{Error, Result};

/// A signal handler cannot wake anyone, so flags are looked at this often.
const POLL: Duration = Duration::from_millis(20);
/// How long healthy tasks get to complete once the run is stopping.
const GRACE: Duration = Duration::from_millis(500);

/// Why the run must stop.
pub(crate) enum Alarm {
    Crash,
    Timeout(Duration),
    Interrupt,
    /// A deadlock, or another rank's stop.
    Halted,
}

/// A kernel's crash: a signal and an address, or a panic's message.
pub(crate) struct Crash {
    pub task: TaskId,
    pub signal: i32,
    pub addr: DeviceAddr,
    pub panic: Option<String>,
}

pub(crate) struct Watchdog<'a> {
    runtime: &'a Runtime,
    progress: &'a Progress,
    timeout: Option<Duration>,
    completed: u64,
    /// The same, on all ranks.
    all_completed: u64,
    moved_at: Instant,
    looked_at: Instant,
    pub alarm: Option<Alarm>,
}

impl<'a> Watchdog<'a> {
    pub fn new(runtime: &'a Runtime, progress: &'a Progress, timeout: Option<Duration>) -> Self {
        let now = Instant::now();
        Self {
            runtime,
            progress,
            timeout,
            completed: 0,
            all_completed: 0,
            moved_at: now,
            looked_at: now,
            alarm: None,
        }
    }

    /// Fails if the run has stopped. Cheap enough for every task.
    pub fn check(&mut self) -> Result<()> {
        if self.alarm.is_none() && self.looked_at.elapsed() < POLL {
            return Ok(());
        }
        self.look(&mut self.runtime.state.lock())
    }

    /// Waits until at most `tasks` are in flight.
    pub fn wait_until(&mut self, tasks: usize) -> Result<()> {
        let mut state = self.runtime.state.lock();
        state.wanted = Some(tasks);
        self.runtime.link.fabric.wake_delivery();
        while self.look(&mut state).is_ok() && state.tasks.len() > tasks {
            self.runtime.progress.wait_for(&mut state, POLL);
        }
        state.wanted = None;
        if self.alarm.is_some() { Err(Error::Stopped) } else { Ok(()) }
    }

    fn look(&mut self, state: &mut State) -> Result<()> {
        self.looked_at = Instant::now();
        let fabric = &self.runtime.link.fabric;
        let new = state.completed - self.completed;
        let all_completed = fabric.completed.fetch_add(new, Relaxed) + new;
        // Waiting for the host, or copying a huge tensor, is the recorder's time and not the run's.
        if all_completed != self.all_completed || state.recording > 0 || state.tasks.is_empty() {
            self.moved_at = self.looked_at;
        }
        let cancelled = self.progress.advance(new).is_err();
        self.completed = state.completed;
        self.all_completed = all_completed;
        // A rank whose kernels all sleep lets the one that keeps them waiting be named first.
        let only_waits = || state.running_kernels(self.runtime.asleep.load(Relaxed).into()) == 0;
        let expired = |timeout| {
            let over = (self.looked_at - self.moved_at).checked_sub(timeout);
            over.is_some_and(|over| over >= GRACE || !only_waits())
        };
        if self.alarm.is_none() {
            self.alarm = match self.timeout {
                _ if !self.crashes(state).is_empty() => Some(Alarm::Crash),
                _ if cancelled => Some(Alarm::Interrupt),
                _ if fabric.halt.get().is_some() => Some(Alarm::Halted),
                Some(timeout) if expired(timeout) => Some(Alarm::Timeout(timeout)),
                _ => return Ok(()),
            };
        }
        state.stopping = true;
        Err(Error::Stopped)
    }

    /// The crashes so far, one a task, earliest submitted first.
    pub fn crashes(&self, state: &State) -> Vec<Crash> {
        let signalled = self.runtime.cores.iter().zip(&state.calls).filter_map(|(core, call)| {
            let (signal, addr) = core.fault.get()?;
            Some(Crash { task: call.as_ref()?.task, signal, addr, panic: None })
        });
        let panicked = state.panic.clone().map(|(task, why)| Crash {
            task,
            signal: 0,
            addr: DeviceAddr(0),
            panic: Some(why),
        });
        let mut crashes: Vec<Crash> = signalled.chain(panicked).collect();
        crashes.sort_by_key(|crash| crash.task);
        crashes.dedup_by_key(|crash| crash.task);
        crashes
    }

    /// After an alarm, gives tasks that are merely running a moment to complete, so that the
    /// unfinished ones are the ones to look at.
    pub fn let_running_tasks_end(&self) {
        let by_peer = matches!(self.runtime.link.fabric.halt.get(), Some(Halt::Rank(_)));
        match self.alarm {
            Some(Alarm::Crash | Alarm::Interrupt) => {}
            Some(Alarm::Halted) if by_peer => {}
            _ => return,
        }
        let end = Instant::now() + GRACE;
        let mut state = self.runtime.state.lock();
        while Instant::now() < end && self.may_complete_a_task(&state) {
            self.runtime.progress.wait_for(&mut state, POLL);
        }
    }

    fn may_complete_a_task(&self, state: &State) -> bool {
        let asleep = self.runtime.asleep.load(Relaxed).into();
        if asleep > 0 && state.is_idle() && state.running_kernels(asleep) == 0 {
            return false;
        }
        let dispatched = state.tasks.values().filter(|task| task.dispatched).count();
        state.recording > 0 || dispatched > self.crashes(state).len()
    }
}
