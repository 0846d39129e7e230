//! Which tasks last wrote the bytes that each task reads.

mod atoms;
mod bytes;
mod content;
#[cfg(test)]
mod tests;
mod writers;

use std::collections::HashMap;
use std::ops::Range;

use argtape_abi::{DeviceAddr, Level, Role, Slot, Stage, TaskId, View};
use argtape_format::{Buffer, Coverage, Progress, Record, Run, Task};
use rayon::prelude::*;
use serde::Serialize;

use self::atoms::Atoms;
pub(crate) use self::bytes::{Comparison, locate};
use self::writers::Latest;
pub(crate) use self::writers::{Fold, Part, Set, Sets};
use crate::payloads::{self, readable};
use crate::{Order, Result};

/// The most runs of bytes, over all distinct overlapping views of a run, that are walked.
const MAX_WALKED_RUNS: u64 = 1 << 27;

/// How a writer was found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Evidence {
    /// The views overlap in one life of a buffer. This is exact.
    Address,
    /// The bytes are equal. Another task could have written the same ones.
    Content,
}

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

/// One tensor slot of one task.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Access {
    pub(crate) task: u32,
    pub(crate) slot: Slot,
    pub(crate) role: Role,
    pub(crate) by: Evidence,
    /// Equal views have equal numbers.
    pub(crate) view: u32,
    /// `None` if the source does not tell, or the view is empty.
    pub(crate) buffer: Option<u32>,
    /// The last writes to these bytes before the task.
    pub(crate) past: Set,
    /// The first writes to them after it. Only [`Lineage::look_ahead`] fills this in.
    pub(crate) future: Set,
}

/// The flow of bytes between the tasks of one run: by address where the capture has addresses, and
/// by content where it has not. Tasks that no dependency orders count as run in the order submitted.
#[derive(Debug)]
pub struct Lineage {
    pub(crate) run: Run,
    pub(crate) order: Order,
    pub(crate) accesses: Vec<Access>,
    pub(crate) sets: Sets,
    /// Task `t` has `accesses[starts[t]..starts[t + 1]]`, by slot.
    starts: Vec<u32>,
    views: Vec<View>,
    buffers: Vec<Buffer>,
    /// For each task, whether it has a tensor of which there is no record.
    pub(crate) hides_tensors: Vec<bool>,
    /// Buffers whose views were too scattered to follow.
    pub(crate) untracked_buffers: u64,
}

impl Lineage {
    /// Follows every slot of `run`. Payloads are read only where addresses are missing.
    pub fn of(run: &Run, progress: &Progress) -> Result<Self> {
        let mut lineage = Self::by_address(run, progress)?;
        lineage.add_content(progress, |lineage, access, stage| {
            let record = lineage.record(access, stage)?;
            Ok(record
                .map(|record| payloads::digest(run, &record))
                .transpose()?
                .flatten()
                .map(payloads::short))
        })?;
        Ok(lineage)
    }

    /// The last writers of the bytes in a tensor slot before its task ran, earliest first.
    pub fn writers(&self, task: TaskId, slot: Slot) -> Vec<Writer> {
        let Some(reader) = self.find(task, slot).map(|access| self.access(access)) else { return Vec::new() };
        let writer =
            |write| Writer { task: self.task_of(write).id, slot: self.access(write).slot, by: reader.by };
        self.writes(reader.past).into_iter().map(writer).collect()
    }

    /// Whether some byte of a tensor slot has no recorded writer before its task.
    #[cfg(test)]
    fn has_unproduced_bytes(&self, task: TaskId, slot: Slot) -> bool {
        self.find(task, slot).is_none_or(|access| self.sets.has_unwritten(self.access(access).past))
    }

    /// The outputs that no later task reads or wholly overwrites, in order: the run's results.
    pub(crate) fn final_outputs(&self) -> Vec<(TaskId, Slot)> {
        let (read, left) = (self.read_by(Role::reads), self.left_at_end());
        let is_final = |&write: &u32| left[write as usize] && !read[write as usize];
        self.in_order()
            .filter(is_final)
            .map(|write| (self.task_of(write).id, self.access(write).slot))
            .collect()
    }

    pub(crate) fn by_address(run: &Run, progress: &Progress) -> Result<Self> {
        let tasks = run.tasks()?;
        progress.expect(tasks.len() as u64);
        let mut lineage = Self {
            run: run.clone(),
            order: Order::of(tasks.clone()),
            accesses: Vec::new(),
            sets: Sets::default(),
            starts: vec![0],
            views: Vec::new(),
            buffers: Vec::new(),
            hides_tensors: Vec::new(),
            untracked_buffers: 0,
        };
        let (mut views, mut buffers) = (HashMap::new(), HashMap::new());
        for batch in tasks.chunks(1024) {
            let records: Vec<_> =
                batch.par_iter().map(|task| run.records(task.id)).collect::<Result<_, _>>()?;
            for (task, records) in batch.iter().zip(records) {
                lineage.push(task, records, &mut views, &mut buffers);
            }
            progress.advance(batch.len() as u64)?;
        }
        lineage.accesses.shrink_to_fit();
        for (access, past) in lineage.sweep(false).into_iter().enumerate() {
            lineage.accesses[access].past = past;
        }
        Ok(lineage)
    }

    fn push(
        &mut self,
        task: &Task,
        mut records: Vec<Record>,
        views: &mut HashMap<View, u32>,
        buffers: &mut HashMap<(DeviceAddr, u32), u32>,
    ) {
        let (position, first) = (self.hides_tensors.len() as u32, self.accesses.len());
        let first_scalar =
            records.iter().find(|record| record.scalar().is_some()).map(|record| record.slot.index());
        let tensors = task.tensors.map(usize::from).or(first_scalar).unwrap_or(usize::MAX);
        let missing = Coverage::of(&records).missing_arguments(task);
        self.hides_tensors.push(missing.iter().any(|slot| slot.index() < tensors));
        records.sort_by_key(|record| record.slot);
        for record in &records {
            let Some(tensor) = record.tensor() else { continue };
            if let Some(same) = self.accesses[first..].last_mut().filter(|last| last.slot == record.slot) {
                same.role = if same.role == record.role { same.role } else { Role::Inout };
                continue;
            }
            let view = *views.entry(tensor.view).or_insert_with(|| {
                self.views.push(tensor.view);
                self.views.len() as u32 - 1
            });
            let buffer = tensor.buffer.filter(|_| tensor.view.numel() > 0).map(|buffer| {
                *buffers.entry(buffer.identity()).or_insert_with(|| {
                    self.buffers.push(buffer);
                    self.buffers.len() as u32 - 1
                })
            });
            self.accesses.push(Access {
                task: position,
                slot: record.slot,
                role: record.role,
                by: Evidence::Address,
                view,
                buffer,
                past: Set::UNWRITTEN,
                future: Set::UNWRITTEN,
            });
        }
        self.starts.push(self.accesses.len() as u32);
    }

    /// Fills in every [`Access::future`].
    pub(crate) fn look_ahead(&mut self) {
        for (access, future) in self.sweep(true).into_iter().enumerate() {
            self.accesses[access].future = future;
        }
    }

    /// For each access, the writes that touch its bytes last before it, or first after it.
    fn sweep(&mut self, backward: bool) -> Vec<Set> {
        let mut found = vec![Set::UNWRITTEN; self.accesses.len()];
        let mut sets = std::mem::take(&mut self.sets);
        let untracked = self.for_each_buffer(|accesses, atoms, of_access| {
            let mut latest = Latest::new(atoms);
            let mut tasks: Vec<&[u32]> =
                accesses.chunk_by(|&a, &b| self.access(a).task == self.access(b).task).collect();
            if backward {
                tasks.reverse();
            }
            // A view that is read again with no write in between gets the very same set.
            let (mut known, mut version) = (HashMap::new(), 0u32);
            for own in tasks {
                for &access in own {
                    let last: &mut Option<(u32, Set)> = known.entry(self.access(access).view).or_default();
                    let set = last.filter(|&(at, _)| at == version).map(|(_, set)| set);
                    found[access as usize] = set.unwrap_or_else(|| latest.read(of_access(access), &mut sets));
                    *last = Some((version, found[access as usize]));
                }
                for &access in own.iter().filter(|&&access| self.access(access).role.writes()) {
                    latest.write(of_access(access), access);
                    version += 1;
                }
            }
        });
        (self.sets, self.untracked_buffers) = (sets, untracked);
        found
    }

    /// Calls `visit` for each buffer that is written: with its accesses in order, its number of
    /// atoms, and each access's atoms. Returns how many buffers were too scattered for that.
    fn for_each_buffer(
        &self,
        mut visit: impl for<'a> FnMut(&[u32], u32, &'a dyn Fn(u32) -> &'a [Range<u32>]),
    ) -> u64 {
        let mut placed: Vec<u32> =
            self.in_order().filter(|&access| self.access(access).buffer.is_some()).collect();
        placed.sort_by_key(|&access| self.access(access).buffer);
        let (mut budget, mut untracked) = (MAX_WALKED_RUNS, 0);
        for accesses in placed.chunk_by(|&a, &b| self.access(a).buffer == self.access(b).buffer) {
            if !accesses.iter().any(|&access| self.access(access).role.writes()) {
                continue;
            }
            let mut ids: Vec<u32> = accesses.iter().map(|&access| self.access(access).view).collect();
            ids.sort_unstable();
            ids.dedup();
            let views: Vec<View> = ids.iter().map(|&id| self.views[id as usize]).collect();
            match Atoms::of(&views, &mut budget) {
                Some(atoms) => visit(accesses, atoms.count, &|access| {
                    &atoms.of_view[ids.partition_point(|&id| id < self.access(access).view)]
                }),
                None => untracked += 1,
            }
        }
        untracked
    }

    /// For each access, whether it is a write of which some byte is never overwritten.
    pub(crate) fn left_at_end(&self) -> Vec<bool> {
        let writes = |access: &Access| access.role.writes() && self.views[access.view as usize].numel() > 0;
        let mut left: Vec<bool> = self.accesses.iter().map(writes).collect();
        self.for_each_buffer(|accesses, atoms, of_access| {
            let (mut latest, mut sets) = (Latest::new(atoms), Sets::default());
            for &access in accesses.iter().filter(|&&access| self.access(access).role.writes()) {
                latest.write(of_access(access), access);
                left[access as usize] = false;
            }
            let last = latest.read(std::slice::from_ref(&(0..atoms)), &mut sets);
            sets.walk(last, &mut |_| true, &mut |write| left[write as usize] = true);
        });
        for access in
            self.accesses.iter().filter(|access| access.by == Evidence::Content && access.role.writes())
        {
            if let Part::Write(write) = self.sets.part(access.past) {
                left[write as usize] &= self.views[access.view as usize].bytes() < self.view(write).bytes();
            }
        }
        left
    }

    /// For each access, whether a later slot whose role passes `counts` holds bytes that it wrote.
    pub(crate) fn read_by(&self, counts: impl Fn(Role) -> bool) -> Vec<bool> {
        let (mut read, mut seen) = (vec![false; self.accesses.len()], std::collections::HashSet::new());
        for access in self.accesses.iter().filter(|access| counts(access.role)) {
            self.sets
                .walk(access.past, &mut |set| seen.insert(set), &mut |write| read[write as usize] = true);
        }
        read
    }

    /// The writes of a set, earliest first.
    pub(crate) fn writes(&self, set: Set) -> Vec<u32> {
        let mut writes = self.sets.list(set);
        writes.sort_by_key(|&write| self.order.step(self.access(write).task));
        writes
    }

    /// Every access, in the order of the tasks.
    pub(crate) fn in_order(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.order.sequence().iter().flat_map(|&task| self.of_task(task))
    }

    pub(crate) fn task_count(&self) -> usize {
        self.hides_tensors.len()
    }

    pub(crate) fn of_task(&self, task: u32) -> Range<u32> {
        self.starts[task as usize]..self.starts[task as usize + 1]
    }

    pub(crate) fn at(&self, task: u32, slot: Slot) -> Option<u32> {
        self.of_task(task).find(|&access| self.access(access).slot == slot)
    }

    pub(crate) fn find(&self, task: TaskId, slot: Slot) -> Option<u32> {
        self.at(self.order.position(task)?, slot)
    }

    pub(crate) fn access(&self, access: u32) -> &Access {
        &self.accesses[access as usize]
    }

    pub(crate) fn view(&self, access: u32) -> &View {
        &self.views[self.access(access).view as usize]
    }

    pub(crate) fn buffer_of(&self, access: u32) -> Option<&Buffer> {
        self.access(access).buffer.map(|buffer| &self.buffers[buffer as usize])
    }

    /// Whether whole tasks or arguments may have gone unrecorded without a trace.
    pub(crate) fn has_blind_spots(&self) -> bool {
        let partial = self.run.meta().config.as_ref().is_some_and(|config| config.level == Level::Partial);
        let summary = self.run.summary();
        partial
            || summary.lost.records > 0
            || summary.lost.events > 0
            || !summary.damage.iter().all(|damage| damage.record.is_some())
    }

    /// Whether the run is a pack, which holds some tasks of another under their own ids.
    pub(crate) fn is_pack(&self) -> bool {
        self.run.meta().notes.iter().any(|note| note.starts_with("a pack of "))
    }

    pub(crate) fn task_of(&self, access: u32) -> &Task {
        self.order.task(self.access(access).task)
    }

    /// The access's record at a stage, if it is a result and tells something of the bytes.
    pub(crate) fn record(&self, access: u32, stage: Stage) -> Result<Option<Record>> {
        let (slot, records) = (self.access(access).slot, self.run.records(self.task_of(access).id)?);
        Ok(records
            .into_iter()
            .find(|record| (record.slot, record.stage) == (slot, stage) && readable(record)))
    }
}
