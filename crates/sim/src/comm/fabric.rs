//! What the ranks of one round share: windows, what is in flight, sleeping kernels and their events.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::Instant;

use argtape_abi::comm::{Event, MAX_WINDOWS, Op, Until};
use argtape_abi::{DeviceAddr, TaskId};
use argtape_kernel::port::Bytes;
use argtape_model::BufferInfo;
use parking_lot::{Condvar, Mutex};

use super::memory::{Spot, Transfer};
use super::signallers::Signallers;
use crate::{Error, Result, RunConfig, Tensor};

/// The most calls of one task that are kept for the tape. Later ones count as lost.
const MAX_EVENTS_PER_TASK: usize = 1 << 21;

/// A task's events, and how many more could not be kept.
type Log = (Vec<Event>, u64);

/// One call of one kernel. Its order decides every tie.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Caller {
    pub rank: u16,
    pub task: TaskId,
    pub block: u32,
    pub lane: u8,
}

/// What a kernel sleeps for.
pub(super) enum Sleep {
    Signal(Spot, Event),
    /// With whether a signal has gone ahead of its transfers.
    Fence(Event, bool),
    /// It has made many calls in a row; with whether it reads one place over and over.
    Turn(bool),
    /// For a rank to make a window.
    Window(u16, u16),
}

/// Why every rank stops.
pub(crate) enum Halt {
    /// These waits can never end.
    Deadlock(Vec<(Caller, Event)>),
    /// This rank stopped.
    Rank(u32),
}

/// What communication needs of one rank's scheduler.
pub(crate) trait RankRuntime: Send + Sync {
    /// Whether nothing can happen on this chip until one of its `asleep` sleeping kernels wakes.
    fn is_still(&self, asleep: u64) -> bool;

    /// Stops the run: a kernel of `task` asked for something that cannot be.
    fn refuse(&self, task: TaskId, why: String);
}

#[derive(Default)]
pub(crate) struct Fabric {
    pub(super) state: Mutex<State>,
    pub(super) woken: Condvar,
    /// The thread that delivers what is in flight. It starts with the first window.
    delivery: OnceLock<Thread>,
    pub halt: OnceLock<Halt>,
    /// Tasks that all ranks have completed, as their watchdogs last saw.
    pub completed: AtomicU64,
}

#[derive(Default)]
pub(super) struct State {
    /// `None` until the rank has started.
    pub runtimes: Vec<Option<Weak<dyn RankRuntime>>>,
    /// Each rank's windows, with a hold on their memory.
    pub windows: Vec<Vec<(BufferInfo, Tensor)>>,
    /// The window and the rank of each copy, by its base.
    copies: HashMap<u64, (u16, u16)>,
    pub transfers: BTreeMap<Caller, Vec<Transfer>>,
    pub signals: BTreeMap<Caller, Vec<(Spot, Transfer)>>,
    pub signallers: Signallers,
    pub sleeping: BTreeMap<Caller, Sleep>,
    /// Since when something has waited to land.
    pub waiting_since: Option<Instant>,
    pub seq: u64,
    /// By rank and task; `None` if nothing is recorded.
    logs: Option<HashMap<(u16, TaskId), Log>>,
    pub closed: bool,
}

/// A chip's connection to the fabric.
#[derive(Clone)]
pub(crate) struct Link {
    pub fabric: Arc<Fabric>,
    /// The chip's place in the fabric: its rank, unless the other ranks are other processes.
    pub index: u16,
    pub rank: u32,
    pub ranks: u32,
}

impl State {
    /// Numbers `event`, and keeps it for the tape.
    pub fn log(&mut self, caller: Caller, mut event: Event) -> Event {
        event.seq = self.seq;
        event.block = caller.block;
        event.lane = caller.lane;
        self.seq += 1;
        if let Some(logs) = &mut self.logs {
            let (events, dropped) = logs.entry((caller.rank, caller.task)).or_default();
            if events.len() < MAX_EVENTS_PER_TASK || event.op == Op::UNANSWERED {
                events.push(event)
            } else {
                *dropped += 1
            }
        }
        event
    }

    /// Logs the wait and returns true, if its signal has come.
    pub fn ends_wait(&mut self, caller: Caller, at: Spot, mut wait: Event) -> bool {
        let held = at.signal();
        let ended = Until::from_code(wait.mode).is_some_and(|until| until.holds(held, wait.value as i32));
        if ended {
            wait.value |= u64::from(held.cast_unsigned()) << 32;
            self.log(caller, wait);
        }
        ended
    }

    /// Logs and returns the waits under way. `hopeless` says that nothing could end them.
    pub fn unanswered(&mut self, hopeless: bool) -> Vec<(Caller, Event)> {
        let mut waits = Vec::new();
        for (caller, at, mut wait) in self.waits() {
            wait.op = Op::UNANSWERED;
            wait.harmed = hopeless.into();
            wait.value |= u64::from(at.signal().cast_unsigned()) << 32;
            wait.origin = self.signallers.owing(at, self.windows.len() as u16);
            waits.push((caller, self.log(caller, wait)));
        }
        waits
    }

    /// The kernels that sleep for a signal.
    pub fn waits(&self) -> Vec<(Caller, Spot, Event)> {
        let waits = self.sleeping.iter().filter_map(|(&caller, sleep)| match *sleep {
            Sleep::Signal(at, wait) => Some((caller, at, wait)),
            _ => None,
        });
        waits.collect()
    }

    pub fn copy_at(&self, base: DeviceAddr) -> Result<(u16, u16), String> {
        let copy = self.copies.get(&base.0).copied();
        copy.ok_or_else(|| "the tensor is in no window; in a scene, give its buffer `window = true`".into())
    }

    pub fn locate(&self, Bytes { buffer, range }: &Bytes) -> Result<Spot, String> {
        let (window, rank) = self.copy_at(*buffer)?;
        let (info, _) = &self.windows[usize::from(rank)][usize::from(window)];
        if range.end > info.view.bytes() {
            return Err(format!(
                "bytes {range:?} are outside window {:?}, which has {}",
                info.name,
                info.view.bytes()
            ));
        }
        Ok(Spot { window, rank, base: buffer.0, addr: buffer.0 + range.start })
    }
}

impl Fabric {
    pub fn new(chips: u32, recorded: bool) -> Arc<Self> {
        let state = State {
            runtimes: vec![None; chips as usize],
            windows: vec![Vec::new(); chips as usize],
            logs: recorded.then(HashMap::new),
            ..State::default()
        };
        Arc::new(Self { state: Mutex::new(state), ..Self::default() })
    }

    /// Has the delivery thread look whether every kernel sleeps. It takes no lock.
    pub fn wake_delivery(&self) {
        if let Some(delivery) = self.delivery.get() {
            delivery.unpark();
        }
    }

    /// Stops every rank because this one has stopped. From now on a call never returns.
    pub fn stop(&self, rank: u32) {
        let state = &mut *self.state.lock();
        if self.halt.get().is_none() {
            state.unanswered(false);
            self.halt.get_or_init(|| Halt::Rank(rank));
        }
    }

    /// Ends the round. What is still in flight lands, unless the round was stopped.
    pub fn close(&self) {
        let mut state = self.state.lock();
        if self.halt.get().is_none() {
            state.deliver_signals();
            state.land_unfenced();
        }
        state.closed = true;
        self.wake_delivery();
    }
}

impl Link {
    pub fn new(fabric: &Arc<Fabric>, index: u16, config: &RunConfig) -> Self {
        let rank = config.rank.unwrap_or(0);
        Self { fabric: fabric.clone(), index, rank, ranks: config.ranks.unwrap_or(rank.saturating_add(1)) }
    }

    pub fn attach(&self, runtime: Weak<impl RankRuntime + 'static>) {
        self.fabric.state.lock().runtimes[usize::from(self.index)] = Some(runtime);
    }

    /// Lets the other ranks reach `tensor` as this rank's next window.
    pub fn share(&self, info: &BufferInfo, tensor: &Tensor) -> Result<()> {
        let fabric = &self.fabric;
        let state = &mut *fabric.state.lock();
        self.check_window(state, info)
            .map_err(|why| Error::Invalid(format!("window {:?}: {why}", info.name)))?;
        if fabric.delivery.get().is_none() {
            let delivery = fabric.clone();
            let delivery = thread::Builder::new()
                .name("argtape-fabric".into())
                .spawn(move || delivery.deliver_until_closed())?;
            fabric.delivery.get_or_init(|| delivery.thread().clone());
        }
        let windows = &mut state.windows[usize::from(self.index)];
        let made = (windows.len() as u16, self.index);
        windows.push((info.clone(), tensor.clone()));
        state.copies.insert(info.buffer.addr.0, made);
        state
            .sleeping
            .retain(|_, sleep| !matches!(*sleep, Sleep::Window(window, rank) if (window, rank) == made));
        fabric.woken.notify_all();
        Ok(())
    }

    fn check_window(&self, state: &State, info: &BufferInfo) -> Result<(), String> {
        let number = state.windows[usize::from(self.index)].len();
        if state.windows.len() as u32 != self.ranks {
            return Err(SEPARATE_PROCESSES.into());
        }
        if number == MAX_WINDOWS {
            return Err(format!("a run has at most {MAX_WINDOWS} windows"));
        }
        let shape = |info: &BufferInfo| format!("{} {:?}", info.view.dtype(), info.view.shape());
        for (rank, windows) in state.windows.iter().enumerate() {
            if let Some((other, _)) = windows.get(number)
                && (&other.name, &other.view) != (&info.name, &info.view)
            {
                return Err(format!(
                    "rank {} makes it as {}, where rank {rank} makes {:?} as {}; every rank makes the same windows in the same order",
                    self.index,
                    shape(info),
                    other.name,
                    shape(other)
                ));
            }
        }
        Ok(())
    }

    /// The task's events so far.
    pub fn take_events(&self, task: TaskId) -> Log {
        let logs = &mut self.fabric.state.lock().logs;
        logs.as_mut().and_then(|logs| logs.remove(&(self.index, task))).unwrap_or_default()
    }

    /// The same for every task that has any.
    pub fn take_all_events(&self) -> Vec<(TaskId, Log)> {
        let logs = &mut self.fabric.state.lock().logs;
        let own = logs.iter_mut().flat_map(|logs| logs.extract_if(|&(rank, _), _| rank == self.index));
        own.map(|((_, task), log)| (task, log)).collect()
    }

    /// This rank's windows.
    pub fn windows(&self) -> Vec<BufferInfo> {
        let state = self.fabric.state.lock();
        state.windows[usize::from(self.index)].iter().map(|(info, _)| info.clone()).collect()
    }
}

/// Why a rank that a launcher started can have no window.
pub(crate) const SEPARATE_PROCESSES: &str = "this process runs one rank of several, and cannot reach the others' memory; run them all in one with --ranks N";
