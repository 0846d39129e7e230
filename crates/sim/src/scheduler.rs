//! The schedulers and the cores of one run. A thread with nothing to do sleeps, after [`LINGER`] at most.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use argtape_abi::{Lane, TaskId};
use argtape_kernel::port;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::comm::{CorePort, Link, RankRuntime};
use crate::cores::{CoreId, FreeCores};
use crate::fault::{self, FaultFlag};
use crate::hazards::Waits;
use crate::payload::Job;
use crate::platform::Collector;

/// Kernels keep tiles on the stack. Untouched pages cost nothing.
const CORE_STACK_BYTES: usize = 32 << 20;

/// How long one scheduler and one core keep looking for more work before they sleep. In a chain of
/// small tasks it comes at once, and waking a thread on an idle processor takes longer than a task.
const LINGER: Duration = Duration::from_micros(50);

#[derive(Clone, Copy)]
enum Thread {
    Scheduler,
    Core,
}

/// Gives up the processor until `has_work` or [`LINGER`] is over, unless another thread of this kind does.
fn linger(state: &mut MutexGuard<'_, State>, thread: Thread, has_work: impl Fn(&State) -> bool) {
    if has_work(state) || std::mem::replace(&mut state.lingering[thread as usize], true) {
        return;
    }
    let start = Instant::now();
    while !has_work(state) && start.elapsed() < LINGER {
        MutexGuard::unlocked(state, std::thread::yield_now);
    }
    state.lingering[thread as usize] = false;
}

pub(crate) struct Runtime {
    pub state: Mutex<State>,
    /// For schedulers: a task is ready or has ended.
    work: Condvar,
    /// For the orchestration: few enough tasks are left, or the run must stop.
    pub progress: Condvar,
    pub cores: Box<[Core]>,
    /// The start of the run's clock, if times are recorded.
    epoch: Option<Instant>,
    pub link: Link,
    /// Kernels that sleep in a communication call.
    pub asleep: AtomicU32,
}

#[derive(Default)]
pub(crate) struct Core {
    work: Condvar,
    pub fault: FaultFlag,
}

pub(crate) struct State {
    pub tasks: BTreeMap<TaskId, InFlight>,
    /// The joins that hold a task in flight, by number.
    joins: BTreeMap<u64, OpenJoin>,
    ready: VecDeque<TaskId>,
    /// Tasks whose every block has returned.
    ended: VecDeque<TaskId>,
    /// The one task with blocks that have no cores yet. No other is dispatched meanwhile, so blocks
    /// that meet at a barrier cannot be starved by another task's.
    placing: Option<TaskId>,
    free: FreeCores,
    pub calls: Box<[Option<Call>]>,
    spawned: Box<[bool]>,
    /// Whether a thread of each kind is in [`linger`], and so will look again without being woken.
    lingering: [bool; 2],
    pub completed: u64,
    /// Schedulers that are inside a hook. A long recording is no hang.
    pub recording: u32,
    /// The orchestration waits for the number of tasks to fall to this.
    pub wanted: Option<usize>,
    /// No more tasks are dispatched.
    pub stopping: bool,
    /// Threads end once they are idle.
    closed: bool,
    /// A Rust kernel that panicked, or a core whose thread could not start.
    pub panic: Option<(TaskId, String)>,
}

pub(crate) struct InFlight {
    pub job: Arc<Job>,
    /// It is counted here, since a second table under the lock makes a run of small tasks a fifth slower.
    waiting_for: usize,
    successors: Vec<Waiter>,
    /// Its inputs are recorded, and its blocks may run.
    pub dispatched: bool,
    placed_blocks: u32,
    /// Calls that have a core and have not returned.
    running: u32,
    /// Cores that wait for `dispatched`.
    reserved: Vec<CoreId>,
    /// Core, start and end of each call.
    spans: Vec<(CoreId, u64, u64)>,
}

struct OpenJoin {
    waiting_for: usize,
    successors: Vec<Waiter>,
}

#[derive(Clone, Copy)]
enum Waiter {
    Task(TaskId),
    Join(u64),
}

/// One block of one kernel, on a core.
pub(crate) struct Call {
    pub task: TaskId,
    block: u32,
    lane: Lane,
}

impl State {
    /// The kernels that have a core, but for those at a barrier and for `asleep` others.
    pub fn running_kernels(&self, asleep: u64) -> u64 {
        let mut tasks: Vec<TaskId> = self.calls.iter().flatten().map(|call| call.task).collect();
        let calls = tasks.len() as u64;
        tasks.sort_unstable();
        tasks.dedup();
        let waiting =
            tasks.iter().filter_map(|task| self.tasks.get(task)).map(|task| task.job.launch.waiting());
        calls.saturating_sub(asleep + waiting.sum::<u64>())
    }

    /// Whether no scheduler has anything to do.
    pub fn is_idle(&self) -> bool {
        self.recording == 0 && self.ended.is_empty() && !self.can_dispatch()
    }

    /// Makes `waiter` a successor of what is not done of `waits`, and counts those.
    fn enlist(&mut self, waiter: Waiter, waits: &Waits) -> usize {
        let tasks =
            waits.tasks.iter().filter_map(|id| self.tasks.get_mut(id).map(|it| it.successors.push(waiter)));
        let joins =
            waits.joins.iter().filter_map(|id| self.joins.get_mut(id).map(|it| it.successors.push(waiter)));
        tasks.count() + joins.count()
    }

    /// One thing that `waiters` wait for is done. The tasks that this makes ready go in the order submitted.
    fn release(&mut self, mut waiters: Vec<Waiter>) {
        let mut ready = Vec::new();
        while let Some(waiter) = waiters.pop() {
            match waiter {
                Waiter::Task(id) => {
                    let Some(task) = self.tasks.get_mut(&id) else { continue };
                    task.waiting_for -= 1;
                    if task.waiting_for == 0 {
                        ready.push(id);
                    }
                }
                Waiter::Join(number) => {
                    let Some(join) = self.joins.get_mut(&number) else { continue };
                    join.waiting_for -= 1;
                    if join.waiting_for == 0 {
                        waiters.append(&mut join.successors);
                        self.joins.remove(&number);
                    }
                }
            }
        }
        ready.sort_unstable();
        self.ready.extend(ready);
    }

    fn can_dispatch(&self) -> bool {
        let has_room = |task| {
            self.tasks.get(task).is_some_and(|task: &InFlight| self.free.has_room(task.job.payload.lanes))
        };
        !self.stopping && self.placing.is_none() && self.ready.front().is_some_and(has_room)
    }
}

impl RankRuntime for Runtime {
    fn is_still(&self, asleep: u64) -> bool {
        let state = self.state.lock();
        if state.stopping {
            return state.closed && state.tasks.is_empty();
        }
        let blocked = state.wanted.is_some_and(|wanted| state.tasks.len() > wanted);
        blocked && state.is_idle() && state.running_kernels(asleep) == 0
    }

    fn refuse(&self, task: TaskId, why: String) {
        self.fail(&mut self.state.lock(), task, why);
    }
}

impl Runtime {
    pub fn new(clusters: u32, epoch: Option<Instant>, link: Link) -> Arc<Self> {
        let cores = 0..3 * clusters;
        let state = State {
            tasks: BTreeMap::new(),
            joins: BTreeMap::new(),
            ready: VecDeque::new(),
            ended: VecDeque::new(),
            placing: None,
            free: FreeCores::new(clusters),
            calls: cores.clone().map(|_| None).collect(),
            spawned: cores.clone().map(|_| false).collect(),
            lingering: [false; 2],
            completed: 0,
            recording: 0,
            wanted: None,
            stopping: false,
            closed: false,
            panic: None,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            work: Condvar::new(),
            progress: Condvar::new(),
            cores: cores.map(|_| Core::default()).collect(),
            epoch,
            link,
            asleep: AtomicU32::new(0),
        })
    }

    /// Adds a task and the joins that it is the first to need, and returns how many tasks are now in flight.
    pub fn submit(&self, job: Job, waits: &Waits, joins: &[(u64, Waits)]) -> usize {
        let id = job.payload.id;
        let job = Arc::new(job);
        let state = &mut *self.state.lock();
        for (number, members) in joins {
            if let waiting_for @ 1.. = state.enlist(Waiter::Join(*number), members) {
                state.joins.insert(*number, OpenJoin { waiting_for, successors: Vec::new() });
            }
        }
        let waiting_for = state.enlist(Waiter::Task(id), waits);
        let task = InFlight {
            job,
            waiting_for,
            successors: Vec::new(),
            dispatched: false,
            placed_blocks: 0,
            running: 0,
            reserved: Vec::new(),
            spans: Vec::new(),
        };
        state.tasks.insert(id, task);
        if waiting_for == 0 {
            state.ready.push_back(id);
            if state.ready.len() == 1 {
                self.work.notify_one();
            }
        }
        state.tasks.len()
    }

    /// Lets idle threads end. A core that is inside a kernel is abandoned.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.stopping = true;
        state.closed = true;
        self.work.notify_all();
        self.cores.iter().for_each(|core| _ = core.work.notify_one());
        self.link.fabric.wake_delivery();
    }

    /// The body of a scheduler thread.
    pub fn schedule(self: &Arc<Self>, collector: &mut Collector<'_>) {
        let mut state = self.state.lock();
        loop {
            if let Some(id) = state.ended.pop_front() {
                self.complete(&mut state, id, collector);
            } else if state.can_dispatch() {
                self.dispatch(&mut state, collector);
                linger(&mut state, Thread::Scheduler, |state| {
                    !state.ended.is_empty() || state.can_dispatch()
                });
            } else if state.closed {
                return;
            } else {
                self.link.fabric.wake_delivery();
                self.work.wait(&mut state);
            }
        }
    }

    /// Calls a hook without the lock, and gets another scheduler to do what else there is.
    fn record(&self, state: &mut MutexGuard<'_, State>, hook: impl FnOnce()) {
        if !state.ended.is_empty() || state.can_dispatch() {
            self.work.notify_one();
        }
        state.recording += 1;
        MutexGuard::unlocked(state, hook);
        state.recording -= 1;
    }

    fn dispatch(self: &Arc<Self>, state: &mut MutexGuard<'_, State>, collector: &mut Collector<'_>) {
        let Some(id) = state.ready.pop_front() else { return };
        state.placing = Some(id);
        self.place(state);
        let Some(job) = state.tasks.get(&id).map(|task| task.job.clone()) else { return };
        // SAFETY: the payload holds its buffers, and every view was checked against its own.
        self.record(state, || unsafe { collector.before_dispatch(&job.payload) });
        let Some(task) = state.tasks.get_mut(&id) else { return };
        task.dispatched = true;
        for core in std::mem::take(&mut task.reserved) {
            self.start(state, core, id);
        }
    }

    fn complete(&self, state: &mut MutexGuard<'_, State>, id: TaskId, collector: &mut Collector<'_>) {
        let Some((job, spans)) =
            state.tasks.get_mut(&id).map(|task| (task.job.clone(), std::mem::take(&mut task.spans)))
        else {
            return;
        };
        self.record(state, || {
            spans.into_iter().for_each(|(core, start, end)| collector.ran(id, core as u16, start, end));
            if job.communicates.load(Relaxed) {
                let (events, dropped) = self.link.take_events(id);
                collector.communicated(id, &events, dropped);
            }
            // SAFETY: as in `dispatch`.
            unsafe { collector.after_completion(&job.payload) };
        });
        let successors = state.tasks.remove(&id).map(|task| task.successors).unwrap_or_default();
        state.release(successors);
        state.completed += 1;
        if Some(state.tasks.len()) == state.wanted || state.stopping {
            self.progress.notify_one();
        }
    }

    /// Gives free cores to the blocks of the task that is being placed.
    fn place(self: &Arc<Self>, state: &mut State) {
        while let Some(id) = state.placing
            && let Some(task) = state.tasks.get_mut(&id)
            && let Some(cores) = state.free.take(task.job.payload.lanes)
        {
            let block = task.placed_blocks;
            task.placed_blocks += 1;
            if task.placed_blocks == task.job.payload.blocks {
                state.placing = None;
            }
            for (core, lane) in cores {
                state.calls[core] = Some(Call { task: id, block, lane });
                task.running += 1;
                task.reserved.push(core);
            }
            if task.dispatched {
                std::mem::take(&mut task.reserved).into_iter().for_each(|core| self.start(state, core, id));
            }
        }
    }

    fn start(self: &Arc<Self>, state: &mut State, core: CoreId, task: TaskId) {
        if std::mem::replace(&mut state.spawned[core], true) {
            self.cores[core].work.notify_one();
            return;
        }
        let runtime = self.clone();
        let thread =
            std::thread::Builder::new().name(format!("argtape-core-{core}")).stack_size(CORE_STACK_BYTES);
        if let Err(error) = thread.spawn(move || fault::with_signal_stack(|| runtime.serve(core))) {
            self.fail(state, task, format!("its core's thread could not start: {error}"));
        }
    }

    fn fail(&self, state: &mut State, task: TaskId, why: String) {
        state.panic.get_or_insert((task, why));
        state.stopping = true;
        self.progress.notify_one();
    }

    /// The body of a core's thread.
    fn serve(self: &Arc<Self>, core: CoreId) {
        let now = || self.epoch.map(|epoch| epoch.elapsed().as_nanos() as u64);
        let mut state = self.state.lock();
        while !state.closed {
            let call = state.calls[core].as_ref();
            let call = call.and_then(|call| {
                Some((
                    state.tasks.get(&call.task).filter(|task| task.dispatched)?.job.clone(),
                    call.block,
                    call.lane,
                ))
            });
            let Some((job, block, lane)) = call else {
                self.cores[core].work.wait(&mut state);
                continue;
            };
            let id = job.payload.id;
            let payload = &job.payload;
            let (start, result, end) = MutexGuard::unlocked(&mut state, || {
                // SAFETY: the payload holds its buffers, and whoever added the kernel chose to run it.
                let call = |kernel: &argtape_kernel::Kernel| unsafe {
                    argtape_kernel::call(kernel, &job.launch, &payload.tensors, &payload.scalars, block, lane)
                };
                let run = || job.kernels[lane as usize].as_ref().map_or(Ok(()), call);
                let calls = CorePort::new(&**self, &self.link, &self.asleep, &job, block, lane);
                (now(), port::serving(&calls, || self.cores[core].fault.guard(id, run)), now())
            });
            if let Err(error) = result {
                return self.fail(&mut state, id, error.to_string());
            }
            self.returned(&mut state, core, id, start.zip(end));
            let dispatched =
                |state: &State, call: &Call| state.tasks.get(&call.task).is_some_and(|task| task.dispatched);
            linger(&mut state, Thread::Core, |state| {
                state.calls[core].as_ref().is_some_and(|call| dispatched(state, call))
            });
        }
    }

    fn returned(self: &Arc<Self>, state: &mut State, core: CoreId, id: TaskId, times: Option<(u64, u64)>) {
        state.calls[core] = None;
        state.free.release(core);
        if state.closed {
            return;
        }
        let Some(task) = state.tasks.get_mut(&id) else { return };
        task.running -= 1;
        if let Some((start, end)) = times {
            task.spans.push((core, start, end));
        }
        let ended = task.running == 0 && task.placed_blocks == task.job.payload.blocks;
        if ended {
            state.ended.push_back(id);
        }
        self.place(state);
        if !ended && !state.can_dispatch() {
            self.link.fabric.wake_delivery();
        } else if !state.lingering[Thread::Scheduler as usize] {
            self.work.notify_one();
        }
    }
}
