//! The hooks that a runtime calls.

use argtape_abi::comm::Event;
use argtape_abi::shared::frame;
use argtape_abi::steer::Impossible;
use argtape_abi::{DeviceAddr, Level, MAX_SCALARS, MAX_TENSORS, SlotSet, Stage, TaskId};
use zerocopy::IntoBytes;

use crate::marks::Plan;
use crate::memory::SharedRing;
use crate::ring::{self, Content, Ring};
use crate::{Device, Platform, Submission, Task};

/// One thread's hooks. Each is a single test when the collector is [`Collector::off`].
pub struct Collector<'a, P>(pub(crate) Option<Recorder<'a, P>>);

pub(crate) struct Recorder<'a, P> {
    pub device: &'a Device<P>,
    pub ring: Ring<'a, SharedRing<'a, P>, P>,
    pub impossible: Option<Impossible>,
}

impl<P: Platform> Device<P> {
    /// The collector for ring `ring`; `None` if there is no such ring, or it has had its collector.
    pub fn collector(&self, ring: u32) -> Option<Collector<'_, P>> {
        let ring = self.claim_ring(ring)?;
        Some(Collector(Some(Recorder { device: self, ring, impossible: None })))
    }
}

impl<P: Platform> Collector<'_, P> {
    /// A collector that records nothing.
    pub const fn off() -> Self {
        Self(None)
    }

    /// The orchestration submitted `task`. Call it before any scheduler can see the task.
    #[inline]
    pub fn submit(&mut self, task: &impl Task, submission: &Submission<'_>) {
        if let Some(recorder) = &mut self.0 {
            recorder.submit(task, submission);
        }
    }

    /// Join `number` stands for `tasks` and for those of `joins`, whose numbers are lower. Call it once a join,
    /// before `task`, the first to wait for it, is submitted.
    pub fn join(&mut self, task: TaskId, number: u64, tasks: &[TaskId], joins: &[u64]) {
        if let Some(recorder) = &mut self.0 {
            let members = (tasks.len() + joins.len()) as u64;
            recorder.ids(&frame::Join { task: task.0, number, members, of_joins: 0 }, tasks.as_bytes());
            recorder.ids(&frame::Join { task: task.0, number, members, of_joins: 1 }, joins.as_bytes());
        }
    }

    /// Records inputs, in-outs and scalars. Call it once a task, before its first block starts.
    ///
    /// # Safety
    ///
    /// Each tensor's buffer is readable for its `buffer_bytes`, or for its view if that is 0.
    #[inline]
    pub unsafe fn before_dispatch(&mut self, task: &impl Task) {
        if let Some(recorder) = &mut self.0 {
            // SAFETY: passed on from the caller.
            unsafe { recorder.stage(task, Stage::Before) }
        }
    }

    /// Records outputs and in-outs. Call it once a task, after its last block and before any task
    /// that depends on it starts.
    ///
    /// # Safety
    ///
    /// As for [`Collector::before_dispatch`].
    #[inline]
    pub unsafe fn after_completion(&mut self, task: &impl Task) {
        if let Some(recorder) = &mut self.0 {
            // SAFETY: passed on from the caller.
            unsafe { recorder.stage(task, Stage::After) }
        }
    }

    /// Records the outputs so far, flagged as partial, of a task that is given up on.
    ///
    /// A kernel that hangs may still be writing them, and nothing can stop it. The copy then races with it:
    /// the bytes are of no one moment, and an element may be half old and half new. On a chip that is all.
    /// Where the kernel is a thread of this process, it is a data race by Rust's rules, which is accepted
    /// here: the bytes are read once, through raw pointers, and only the copy is checksummed and used.
    ///
    /// # Safety
    ///
    /// As for [`Collector::before_dispatch`].
    pub unsafe fn abandon(&mut self, task: &impl Task) {
        if let Some(recorder) = &mut self.0 {
            let plan = recorder.device.plan(task.id(), true);
            // SAFETY: passed on from the caller.
            unsafe { recorder.tensors(task, plan, Stage::After, true) };
            recorder.ring.publish();
        }
    }

    /// A kernel of `task` crashed with `signal`, reaching for `addr`.
    pub fn fault(&mut self, task: TaskId, signal: i32, addr: DeviceAddr) {
        if let Some(Recorder { ring, .. }) = &mut self.0 {
            ring.event(&frame::Fault { task: task.0, addr: addr.0, signal: signal.into() }, &[]);
            ring.publish();
        }
    }

    /// A kernel of `task` ran on `core`, by the platform's clock. Call it before
    /// [`Collector::after_completion`]. It is recorded only when profiling is on.
    #[inline]
    pub fn ran(&mut self, task: TaskId, core: u16, start_ns: u64, end_ns: u64) {
        if let Some(Recorder { ring, device, .. }) = &mut self.0
            && device.settings.profiling
        {
            ring.event(&frame::Span { task: task.0, start: start_ns, end: end_ns, core: core.into() }, &[]);
            ring.publish();
        }
    }

    /// The kernels of `task` made these communication calls, and `dropped` more that the runtime could
    /// not keep. Call it before [`Collector::after_completion`] or [`Collector::abandon`].
    pub fn communicated(&mut self, task: TaskId, events: &[Event], dropped: u64) {
        let Some(Recorder { ring, .. }) = &mut self.0 else { return };
        for part in events.chunks((ring.max_tail() / size_of::<Event>()).max(1)) {
            let bytes = part.as_bytes();
            ring.push(Content::Metadata, &frame::Comm { task: task.0 }, bytes.len(), |tail| {
                ring::copy(bytes, tail)
            });
            ring.offered_events += part.len() as u64;
        }
        ring.offered_events += dropped;
    }

    /// The first impossible answer that a steering hook gave. That payload was not recorded.
    pub fn steering_error(&self) -> Option<Impossible> {
        self.0.as_ref()?.impossible
    }
}

/// The task's numbers of tensors and scalars, cut to the limits.
#[inline]
pub(crate) fn counts(task: &impl Task) -> (usize, usize) {
    let (tensors, scalars) = task.counts();
    (tensors.min(MAX_TENSORS), scalars.min(MAX_SCALARS))
}

impl<P: Platform> Recorder<'_, P> {
    fn submit(&mut self, task: &impl Task, submission: &Submission<'_>) {
        let device = self.device;
        let id = task.id();
        let (tensors, scalars) = counts(task);
        let marked = submission.marks.intersection(SlotSet::first(tensors + scalars));
        let mut selected = SlotSet::EMPTY;
        let plan = match &device.settings.config.level {
            Level::Hybrid(selector) => {
                selected =
                    device.counters.select(selector, id, task.lanes()).intersection(SlotSet::first(tensors));
                let inputs = if selector.run_inputs { submission.run_inputs } else { SlotSet::EMPTY };
                Plan { kept: marked.union(selected), inputs, selective: false }
            }
            _ if device.is_selective() => Plan { kept: marked, inputs: SlotSet::EMPTY, selective: true },
            _ => device.default_plan(),
        };
        let marks_lost =
            plan != device.default_plan() && !device.marks.insert(device.platform.marks(), id, plan);

        // A list that lacked its joins, were their frame lost, would pass for a whole one.
        let plain = if submission.joins.is_empty() { submission.deps } else { None };
        let deps = plain.unwrap_or_default().as_bytes();
        let (first, more) = deps.split_at_checked(self.id_bytes()).unwrap_or((deps, &[]));
        let event = frame::Submit {
            task: id.0,
            seq: device.next_seq(),
            marked: marked.bits(),
            selected: selected.bits(),
            blocks: task.blocks(),
            lanes: task.lanes().to_codes(),
            tensors: tensors as u8,
            scalars: scalars as u8,
            selective: device.is_selective().into(),
            marks_lost: marks_lost.into(),
            has_deps: plain.is_some().into(),
            early_dispatch: submission.early_dispatch.into(),
        };
        self.ring.event(&event, first);
        self.ids(&frame::Deps { task: id.0 }, more);
        if let Some(tasks) = submission.deps
            && !submission.joins.is_empty()
        {
            let members = (tasks.len() + submission.joins.len()) as u64;
            self.ids(&frame::Waits { task: id.0, members, of_joins: 0 }, tasks.as_bytes());
            self.ids(&frame::Waits { task: id.0, members, of_joins: 1 }, submission.joins.as_bytes());
        }
        self.ring.publish();
    }

    /// How many bytes of ids one frame carries.
    fn id_bytes(&self) -> usize {
        (self.ring.max_tail() & !7).max(8)
    }

    /// Sends `ids` after `body`, in as many frames as that takes.
    #[inline]
    fn ids(&mut self, body: &impl frame::Body, ids: &[u8]) {
        for part in ids.chunks(self.id_bytes()) {
            self.ring.event(body, part);
        }
    }

    /// # Safety
    ///
    /// As for [`Collector::before_dispatch`].
    unsafe fn stage(&mut self, task: &impl Task, stage: Stage) {
        let device = self.device;
        let id = task.id();
        let start = device.settings.profiling.then(|| device.platform.now_ns());
        let plan = device.plan(id, stage == Stage::After);
        if stage == Stage::Before && !device.originals.is_unused() {
            self.check_written_again(task);
        }
        // SAFETY: passed on from the caller.
        unsafe { self.tensors(task, plan, stage, false) };
        if stage == Stage::Before {
            self.scalars(task, plan);
        }
        if let Some(start) = start {
            self.ring.event(
                &frame::Timing { task: id.0, start, end: device.platform.now_ns(), stage: stage as u64 },
                &[],
            );
        }
        match stage {
            Stage::Before => self.ring.event(&frame::Dispatch { task: id.0, seq: device.next_seq() }, &[]),
            Stage::After => self.ring.event(&frame::Complete { task: id.0, seq: device.next_seq() }, &[]),
        }
        self.ring.publish();
    }

    #[inline(always)]
    fn scalars(&mut self, task: &impl Task, plan: Plan) {
        let (tensors, scalars) = counts(task);
        let all = SlotSet::first(tensors + scalars).without(SlotSet::first(tensors));
        let slots = if plan.selective { all.intersection(plan.kept) } else { all };
        let count = if plan.selective { slots.bits().count_ones() as usize } else { scalars };
        if count == 0 {
            return;
        }
        const SIZE: usize = size_of::<frame::Scalar>();
        self.ring.push(Content::Metadata, &frame::Scalars { task: task.id().0 }, count * SIZE, |tail| {
            for (place, slot) in tail.as_chunks_mut::<SIZE>().0.iter_mut().zip(slots.iter()) {
                let value = task.scalar(slot.index() - tensors);
                let scalar = value.map_or(frame::Scalar::MISSING, |value| frame::Scalar::new(slot, value));
                *place = zerocopy::transmute!(scalar);
            }
        });
        self.ring.offered_records += count as u64;
    }
}
