//! What an orchestration calls: allocate, submit, wait.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use argtape_abi::{DType, DeviceAddr, SlotSet, TaskId, View};
use argtape_aicpu::{ReadOnly, Submission};
use argtape_kernel::Launch;
use argtape_model::{BufferInfo, text};
use argtape_numeric::Array;

use crate::config::MAX_TASKS_IN_FLIGHT;
use crate::hazards::{Joiner, Set, Waits};
use crate::heap::Allocation;
use crate::payload::{Job, TaskPayload};
use crate::platform::{self, Collector};
use crate::round::Round;
use crate::watchdog::Watchdog;
use crate::{Arg, Error, Result, RunReport, Tensor, stop};

thread_local! {
    /// Whether the orchestration on this thread has asked for a selective dump.
    static SELECTIVE: Cell<bool> = const { Cell::new(false) };
}

/// Records only marked arguments of the tasks that this thread's orchestration submits from now on.
///
/// It turns a full dump into a partial one, and changes no other level. With no run or no dump under
/// way it does nothing.
pub fn enable_dump_tensor_selective() {
    SELECTIVE.set(true);
}

/// Waits until at most `tasks` of those submitted so far have not completed.
///
/// It lets a test fix the order of completions. It is no method, so that the `argtape` library does not show it.
pub fn wait_for_all_but(orchestrator: &mut Orchestrator<'_>, tasks: usize) -> Result<()> {
    orchestrator.watchdog.wait_until(tasks)
}

/// The orchestration's handle on its run.
pub struct Orchestrator<'a> {
    round: &'a Round<'a>,
    collector: Collector<'a>,
    pub(crate) watchdog: Watchdog<'a>,
    submitted: u64,
    /// Of the task that is being submitted.
    waits: Waits,
    joiner: Joiner,
    windows: HashSet<DeviceAddr>,
    /// Held until they are checked again.
    taken_once: Vec<Arc<Allocation>>,
    not_taken_once: u64,
}

impl fmt::Debug for Orchestrator<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Orchestrator(rank {}, round {}, {} submitted)", self.rank(), self.round(), self.submitted)
    }
}

impl<'a> Orchestrator<'a> {
    pub(crate) fn new(round: &'a Round<'a>) -> Self {
        SELECTIVE.set(false);
        Self {
            round,
            collector: platform::collector(round.device(), 0),
            watchdog: Watchdog::new(&round.runtime, &round.simulator.progress, round.config.timeout),
            submitted: 0,
            waits: Waits::default(),
            joiner: Joiner::default(),
            windows: HashSet::new(),
            taken_once: Vec::new(),
            not_taken_once: 0,
        }
    }

    /// Makes the last records, once the schedulers have ended, and tells `report` how the round went.
    pub(crate) fn finish(mut self, report: &mut RunReport) {
        report.tasks = self.submitted;
        report.completed = self.round.runtime.state.lock().completed;
        report.stop = stop::abandon(self.round, &mut self.collector, &self.watchdog);
        self.collector.check_all_again();
        if self.not_taken_once > 0 {
            let warning = format!(
                "{} could not be taken once, and got records as any other does: the budget or the device's table \
                 was full, or a copy was lost",
                text::count(self.not_taken_once, "buffer")
            );
            self.round.note(warning.clone());
            report.warnings.push(warning);
        }
    }

    /// Which round this is, from 0.
    pub fn round(&self) -> u32 {
        self.round.number
    }

    /// This chip's rank, from 0.
    pub fn rank(&self) -> u32 {
        self.round.runtime.link.rank
    }

    /// The number of ranks.
    pub fn rank_count(&self) -> u32 {
        self.round.runtime.link.ranks
    }

    /// A window of zeros: a buffer that kernels on other ranks can reach. Every rank makes the same
    /// windows in the same order, and they last as long as the round.
    pub fn window(&mut self, name: &str, dtype: DType, shape: &[u32]) -> Result<Tensor> {
        self.zeros(name, dtype, shape).and_then(|tensor| self.share(name, tensor))
    }

    /// A window that holds `contents` before any other rank can reach it.
    pub fn upload_window(&mut self, name: &str, contents: &Array) -> Result<Tensor> {
        self.upload(name, contents).and_then(|tensor| self.share(name, tensor))
    }

    /// Makes a window of a whole buffer that no task has been given yet.
    pub(crate) fn share(&mut self, name: &str, tensor: Tensor) -> Result<Tensor> {
        let info = BufferInfo::new(name, tensor.allocation.buffer, tensor.view);
        self.round.runtime.link.share(&info, &tensor)?;
        self.windows.insert(tensor.addr());
        self.round.edit_meta(|meta| meta.windows.push(info));
        Ok(tensor)
    }

    /// A buffer of zeros. The tape keeps `name`, unless it is empty.
    pub fn zeros(&mut self, name: &str, dtype: DType, shape: &[u32]) -> Result<Tensor> {
        let view = View::contiguous(dtype, shape)
            .map_err(|error| Error::Invalid(format!("buffer {name:?}: {error}")))?;
        self.free_taken_buffers();
        let named = (!name.is_empty()).then_some(name);
        let allocated = self.round.heap.allocate(named, view.bytes(), self.round.config.steer.as_deref());
        match &allocated {
            Ok((allocation, true)) => self.round.note(format!(
                "a steering hook placed buffer {name:?} at {} (injected)",
                allocation.buffer.addr
            )),
            Err(refusal @ Error::OutOfMemory { .. }) => self.round.note(refusal.to_string()),
            _ => {}
        }
        let allocation = Arc::new(allocated?.0);
        if named.is_some() {
            let info = BufferInfo::new(name, allocation.buffer, view);
            self.round.edit_meta(|meta| meta.buffers.push(info));
        }
        Ok(Tensor { allocation, view })
    }

    /// A buffer that holds `contents`.
    pub fn upload(&mut self, name: &str, contents: &Array) -> Result<Tensor> {
        let shape: Result<Vec<u32>, _> = contents.shape().iter().map(|&len| len.try_into()).collect();
        let shape = shape.map_err(|_| {
            Error::Invalid(format!("buffer {name:?}: a dimension is longer than {}", u32::MAX))
        })?;
        let tensor = self.zeros(name, contents.dtype(), &shape)?;
        tensor.upload(0, contents.bytes())?;
        Ok(tensor)
    }

    /// Records the whole buffer of `tensor` now, as read-only. Later records of inputs in it refer to that copy: they
    /// have their payloads at any level, and move no bytes. If a task has written the buffer, this waits for all tasks.
    ///
    /// The buffer is held against the copy at the run's end, when it is freed, or before a task writes it, and a
    /// change is a finding of `check`. It is harmless when nothing is being recorded.
    pub fn dump_once(&mut self, tensor: &Tensor) -> Result<()> {
        let allocation = &tensor.allocation;
        if !allocation.belongs_to(&self.round.heap) {
            return Err(Error::Invalid(format!("{tensor:?} belongs to another run or round")));
        }
        if self.windows.contains(&tensor.addr()) {
            return Err(Error::Invalid(format!("{tensor:?} is a window, which other ranks can write")));
        }
        if allocation.has_writer.load(Relaxed) {
            self.wait()?;
        }
        if self.round.recording.is_none() {
            return Ok(());
        }
        let buffer = ReadOnly::new(tensor.addr(), allocation.buffer.generation, allocation.bytes);
        // SAFETY: `taken_once` holds the buffer until it is checked again.
        if !unsafe { self.collector.take_once(buffer) } {
            self.not_taken_once += 1;
        } else if !self.taken_once.iter().any(|held| Arc::ptr_eq(held, allocation)) {
            self.taken_once.push(allocation.clone());
        }
        Ok(())
    }

    /// Checks and frees the buffers that were taken once and that nothing else holds.
    fn free_taken_buffers(&mut self) {
        for unused in self.taken_once.extract_if(.., |held| Arc::strong_count(held) == 1) {
            self.collector.check_again(unused.buffer.addr);
        }
    }

    /// Submits a task that runs these kernels: one, or up to three for a mixed task.
    ///
    /// Tasks get ids from 0. It waits while too many are in flight, and fails once the run has stopped.
    pub fn submit(&mut self, kernels: &[u16], arg: &Arg) -> Result<TaskId> {
        let id = TaskId(self.submitted);
        let job =
            self.job(id, kernels, arg).map_err(|why| Error::Invalid(format!("task {}: {why}", id.0)))?;
        self.watchdog.check()?;

        for (tensor, _) in arg.tensors.iter().filter(|(_, role)| role.writes()) {
            tensor.allocation.has_writer.store(true, Relaxed);
        }
        let mut submission = Submission::default();
        submission.marks = arg.marks;
        submission.run_inputs = self.find_deps(id, arg);
        submission.deps = Some(&self.waits.tasks);
        submission.joins = &self.waits.joins;
        for (number, members) in &self.joiner.new {
            self.collector.join(id, *number, &members.tasks, &members.joins);
        }
        if let Some(device) = self.round.device()
            && SELECTIVE.get()
        {
            device.enable_selective();
        }
        self.collector.submit(&job.payload, &submission);
        self.submitted += 1;
        if self.round.runtime.submit(job, &self.waits, &self.joiner.new) >= MAX_TASKS_IN_FLIGHT {
            self.watchdog.wait_until(MAX_TASKS_IN_FLIGHT / 2)?;
        }
        Ok(id)
    }

    /// Waits until every task submitted so far has completed.
    pub fn wait(&mut self) -> Result<()> {
        self.watchdog.wait_until(0)
    }

    fn job(&self, id: TaskId, funcs: &[u16], arg: &Arg) -> Result<Job, String> {
        arg.check()?;
        if arg.tensors.iter().any(|(tensor, _)| !tensor.allocation.belongs_to(&self.round.heap)) {
            return Err("a tensor belongs to another run or round".into());
        }
        if let Some(later) = arg.after.iter().flatten().find(|&&dep| dep >= id) {
            return Err(format!("it is to run after task {}, which is not submitted before it", later.0));
        }
        let (lanes, kernels) = self.round.simulator.lanes(funcs, arg.blocks)?;
        Ok(Job {
            payload: TaskPayload::new(id, lanes, arg),
            kernels,
            launch: Launch::on(arg.blocks, lanes.iter().map(|(lane, _)| lane)),
            communicates: false.into(),
        })
    }

    /// Fills `self.waits`, and returns the slots that are read and that no earlier task wholly produced.
    fn find_deps(&mut self, id: TaskId, arg: &Arg) -> SlotSet {
        let mut sets = Vec::new();
        let mut run_inputs = SlotSet::EMPTY;
        for (slot, (tensor, role)) in SlotSet::ALL.iter().zip(&arg.tensors) {
            let mut history = tensor.allocation.history.lock();
            let produced = history.writers(&tensor.view, &mut sets);
            if role.reads() && (!produced || self.windows.contains(&tensor.addr())) {
                run_inputs.insert(slot);
            }
            if role.writes() {
                history.readers(&tensor.view, &mut sets);
            }
        }
        // Only now, so that no set holds the task itself.
        for (tensor, _) in arg.tensors.iter().filter(|(_, role)| role.reads()) {
            tensor.allocation.history.lock().read(id, &tensor.view);
        }
        for (tensor, _) in arg.tensors.iter().filter(|(_, role)| role.writes()) {
            tensor.allocation.history.lock().write(id, &tensor.view);
        }
        if let Some(after) = &arg.after {
            sets = after.iter().copied().map(Set::Task).collect();
        }
        self.joiner.write_out(&sets, &mut self.waits);
        run_inputs
    }
}
