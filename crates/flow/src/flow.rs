//! The index of one run: its tensor arguments, and the writes behind each.

use std::collections::HashSet;
use std::sync::OnceLock;

use argtape_abi::{Level, Role, Slot, TaskId};
use argtape_model::{Buffer, Facts, Kernels, Run, Task, View};

use crate::accesses::{Access, Accesses, Evidence};
use crate::order::Order;
use crate::sets::{Set, Sets};
use crate::{AccessIx, GroupIx, TaskIx};

/// A slot through which a task wrote.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Writer {
    /// The task.
    pub task: TaskId,
    /// Its output or in-out.
    pub slot: Slot,
    /// How it was found.
    pub by: Evidence,
}

/// Writes to the same bytes that no dependency orders: each has its own part of them, or adds atomically.
#[derive(Debug)]
pub struct Group {
    /// In the order of their tasks.
    pub members: Vec<AccessIx>,
    /// Once it is asked for: the members whose records may be the last of their view, likeliest first.
    pub(crate) last: OnceLock<Vec<AccessIx>>,
}

/// The flow of bytes between the tasks of one run: by address where the capture has addresses, and by content where
/// it has not. Tasks that no dependency orders count as run in the order submitted, unless they are a group.
#[derive(Debug)]
pub struct Flow {
    /// The run.
    pub run: Run,
    /// Its tasks and their dependencies.
    pub order: Order,
    /// The sets of writes that [`Access::past`] names.
    pub sets: Sets,
    pub(crate) accesses: Accesses,
    /// Task `t` has `accesses[starts[t]..starts[t + 1]]`, by slot.
    pub(crate) starts: Vec<u32>,
    pub(crate) views: Vec<View>,
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) groups: Vec<Group>,
    /// For each access; empty in a run with no group.
    pub(crate) group_of: Vec<Option<GroupIx>>,
    /// For each access, whether it is a write of which some byte is never overwritten.
    pub(crate) lasting: Vec<bool>,
    pub(crate) hides_tensors: Vec<bool>,
    /// For each task, a hash of its scalars.
    pub(crate) scalars: Vec<u64>,
    pub(crate) untracked_buffers: u64,
    pub(crate) chained: OnceLock<HashSet<(Kernels, Slot)>>,
}

impl Flow {
    /// The last writers of the bytes in a tensor slot before its task ran, earliest first.
    pub fn writers(&self, task: TaskId, slot: Slot) -> Vec<Writer> {
        let Some(reader) = self.find(task, slot).map(|access| self.access(access)) else { return Vec::new() };
        let writer =
            |write| Writer { task: self.task_of(write).id, slot: self.access(write).slot, by: reader.by };
        self.writes(reader.past).into_iter().map(writer).collect()
    }

    /// The run's results, in order: the writes that no later task reads or wholly overwrites.
    pub fn results(&self) -> Vec<AccessIx> {
        let read = self.read_by(Role::reads);
        self.in_order().filter(|&write| self.lasts(write) && !read[write]).collect()
    }

    /// Whether this is a write of which some byte is never overwritten.
    pub fn lasts(&self, access: AccessIx) -> bool {
        self.lasting[access]
    }

    /// For each access, whether a later slot whose role passes `counts` holds bytes that it wrote.
    pub fn read_by(&self, counts: impl Fn(Role) -> bool) -> Vec<bool> {
        let mut read = vec![false; self.accesses.len()];
        let mut seen = HashSet::new();
        for access in self.accesses.iter().filter(|access| counts(access.role)) {
            self.sets.walk(access.past, &mut |set| seen.insert(set), &mut |write| read[write] = true);
        }
        read
    }

    /// The writes of a set, earliest first.
    pub fn writes(&self, set: Set) -> Vec<AccessIx> {
        let mut writes = self.sets.list(set);
        writes.sort_by_key(|&write| self.step_of(write));
        writes
    }

    /// The last writes to an access's bytes before its task, earliest first.
    pub fn writes_before(&self, access: AccessIx) -> Vec<AccessIx> {
        self.writes(self.access(access).past)
    }

    /// Every access, in the order of the tasks.
    pub fn in_order(&self) -> impl DoubleEndedIterator<Item = AccessIx> {
        self.order.sequence().iter().flat_map(|&task| self.of_task(task))
    }

    /// Those of `accesses` whose buffers are known, by buffer and otherwise in the same order.
    pub fn by_buffer<I: Iterator<Item = AccessIx>>(&self, accesses: impl Fn() -> I) -> Vec<AccessIx> {
        let placed = || accesses().filter_map(|access| Some((access, self.access(access).buffer? as usize)));
        let mut starts = vec![0u32; self.buffers.len() + 1];
        for (_, buffer) in placed() {
            starts[buffer + 1] += 1;
        }
        for buffer in 0..self.buffers.len() {
            starts[buffer + 1] += starts[buffer];
        }
        let mut sorted = vec![AccessIx::new(0); starts[self.buffers.len()] as usize];
        for (access, buffer) in placed() {
            sorted[starts[buffer] as usize] = access;
            starts[buffer] += 1;
        }
        sorted
    }

    /// The number of tasks.
    pub fn task_count(&self) -> usize {
        self.hides_tensors.len()
    }

    /// The number of accesses.
    pub fn access_count(&self) -> usize {
        self.accesses.len()
    }

    /// A task's accesses, by slot. They follow one another.
    pub fn of_task(
        &self,
        task: TaskIx,
    ) -> impl DoubleEndedIterator<Item = AccessIx> + ExactSizeIterator + Clone + use<> {
        AccessIx::range(self.starts[task] as usize..self.starts[task.position() + 1] as usize)
    }

    /// The inputs and in-outs of a task.
    pub fn reads_of(&self, task: TaskIx) -> impl Iterator<Item = AccessIx> + Clone {
        self.of_task(task).filter(|&access| self.access(access).role.reads())
    }

    /// The outputs and in-outs of a task.
    pub fn writes_of(&self, task: TaskIx) -> impl Iterator<Item = AccessIx> + Clone {
        self.of_task(task).filter(|&access| self.access(access).role.writes())
    }

    /// The access in a slot, if a tensor is recorded there.
    pub fn at(&self, task: TaskIx, slot: Slot) -> Option<AccessIx> {
        self.of_task(task).find(|&access| self.access(access).slot == slot)
    }

    /// As [`Flow::at`], by the task's id.
    pub fn find(&self, task: TaskId, slot: Slot) -> Option<AccessIx> {
        self.at(self.order.position(task)?, slot)
    }

    /// What is known of an access.
    #[inline]
    pub fn access(&self, access: AccessIx) -> Access {
        self.accesses.get(access)
    }

    /// Its view.
    #[inline]
    pub fn view(&self, access: AccessIx) -> &View {
        &self.views[self.access(access).view as usize]
    }

    /// Its buffer, if the source tells.
    pub fn buffer_of(&self, access: AccessIx) -> Option<&Buffer> {
        self.access(access).buffer.map(|buffer| &self.buffers[buffer as usize])
    }

    /// The name that the program gave its buffer.
    pub fn buffer_name(&self, access: AccessIx) -> Option<&str> {
        self.run.buffer_name(self.buffer_of(access)?)
    }

    /// Its task.
    pub fn task_of(&self, access: AccessIx) -> &Task {
        self.order.task(self.access(access).task)
    }

    /// Where its task is in [`Order::sequence`].
    pub fn step_of(&self, access: AccessIx) -> u32 {
        self.order.step(self.access(access).task)
    }

    /// The group that a write is a member of.
    pub fn group_of(&self, access: AccessIx) -> Option<GroupIx> {
        self.group_of.get(access.position()).copied().flatten()
    }

    /// The run's groups.
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// A hash of the task's scalars.
    pub fn scalars_of(&self, task: TaskIx) -> u64 {
        self.scalars[task]
    }

    /// Whether the task has a tensor of which there is no record.
    pub fn hides_tensors(&self, task: TaskIx) -> bool {
        self.hides_tensors[task]
    }

    /// The number of buffers whose views were too scattered to follow.
    pub fn untracked_buffers(&self) -> u64 {
        self.untracked_buffers
    }

    /// What the run's source guarantees.
    pub fn facts(&self) -> Facts {
        self.run.meta().facts
    }

    /// Whether the recorder lost records or events, or damage took some.
    pub fn has_losses(&self) -> bool {
        let summary = self.run.summary();
        let seen = self.run.damage_seen();
        summary.lost.records > 0
            || summary.lost.events > 0
            || summary.damage.iter().chain(&seen).any(|damage| damage.record.is_none())
    }

    /// Whether whole tasks or arguments may have gone unrecorded without a trace.
    pub fn has_blind_spots(&self) -> bool {
        self.records_marks_only() || self.has_losses()
    }

    /// Whether arguments that were not marked have no record at all.
    pub fn records_marks_only(&self) -> bool {
        self.run.meta().config.as_ref().is_some_and(|config| config.level == Level::Partial)
    }

    /// Whether the capture lacks the run's end, so that what it does not hold may have happened all the same.
    pub fn is_cut(&self) -> bool {
        let summary = self.run.summary();
        self.facts().is_written_as_it_runs && !summary.complete && !summary.damage.is_empty()
    }
}
