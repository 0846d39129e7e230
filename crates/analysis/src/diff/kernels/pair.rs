//! Two tasks that are paired, and the bytes of their slots.

use argtape_abi::{Slot, Stage};
use argtape_flow::payloads::{self, intact};
use argtape_flow::{AccessIx, Seen, TaskIx};
use argtape_model::{Digest, Stored};
use argtape_numeric::{Array, Rounding, Rule};

use super::task_in_run::TaskInRun;
use crate::Result;
use crate::diff::DiffOptions;
use crate::diff::tensors::{TensorPair, Verifier, shape_of};

pub(super) struct TaskPair<'a> {
    pub in_runs: [TaskInRun<'a>; 2],
    pub options: &'a DiffOptions,
    pub verifier: &'a Verifier,
}

impl TaskPair<'_> {
    /// A's task.
    pub fn task(&self) -> TaskIx {
        self.in_runs[0].at
    }

    pub fn tasks(&self) -> [TaskIx; 2] {
        self.in_runs.each_ref().map(|in_run| in_run.at)
    }

    /// The slot in both runs, if both have a tensor there.
    pub fn accesses(&self, slot: Slot) -> Option<[AccessIx; 2]> {
        let [a, b] = self.in_runs.each_ref().map(|in_run| in_run.access(slot));
        Some([a?, b?])
    }

    pub fn digests(&self, slot: Slot, stage: Stage) -> Result<Option<[Digest; 2]>> {
        Ok(self.in_runs[0].digest(slot, stage)?.zip(self.in_runs[1].digest(slot, stage)?).map(Into::into))
    }

    /// Whether both runs' records of an input are what the kernel saw.
    pub fn is_as_recorded(&self, slot: Slot) -> bool {
        self.in_runs.iter().all(|in_run| in_run.seen(slot) == Seen::AsRecorded)
    }

    pub fn is_asked_for(&self) -> bool {
        self.options.filter.allows_task(self.in_runs[0].task, self.in_runs[0].flow.run.meta())
    }

    pub fn rule(&self, slot: Slot) -> Rule {
        let a = &self.in_runs[0];
        let mut copies = a.copies(slot, Stage::Before).iter().chain(a.copies(slot, Stage::After));
        let buffer = copies.find_map(|record| record.buffer());
        argtape_flow::rule_for(&self.options.rules, &a.flow.run, a.task, slot, buffer)
    }

    /// What the shapes tell of how an output was computed.
    pub fn rounding(&self, slot: Slot) -> Rounding {
        let TaskInRun { flow, at, .. } = self.in_runs[0];
        let Some(output) = flow.at(at, slot) else { return Rounding::default() };
        Rounding::of_kernel(flow.view(output).shape(), flow.reads_of(at).map(|read| flow.view(read).shape()))
    }

    /// The tensor that `rule` needs beside the one that it judges, if A's records have it.
    pub fn other_slot(&self, rule: &Rule) -> Result<Option<Array>> {
        let TaskInRun { flow, records, .. } = &self.in_runs[0];
        let Some(record) = records.iter().rfind(|record| Some(record.slot) == rule.other_slot()) else {
            return Ok(None);
        };
        let Some(tensor) = record.tensor() else { return Ok(None) };
        let bytes = intact(flow.run.read(record))?;
        Ok(bytes.and_then(|bytes| Array::new(tensor.view.dtype(), &shape_of(&tensor.view), bytes).ok()))
    }

    /// Both runs' records of a slot, whole.
    pub fn load(&self, slot: Slot, stage: Stage) -> Result<Option<TensorPair>> {
        let [a, b] = self.in_runs.each_ref().map(|in_run| in_run.whole(slot, stage));
        self.load_stored(slot, a.zip(b).map(Into::into))
    }

    /// The payloads of what an in-out held before the task's own writes, in both runs.
    pub fn starts(&self, slot: Slot) -> Result<Option<[&Stored; 2]>> {
        Ok(self.in_runs[0].start(slot)?.zip(self.in_runs[1].start(slot)?).map(Into::into))
    }

    pub fn load_stored(&self, slot: Slot, stored: Option<[&Stored; 2]>) -> Result<Option<TensorPair>> {
        let Some((accesses, stored)) = self.accesses(slot).zip(stored) else { return Ok(None) };
        self.both(accesses, |side| {
            Ok(payloads::window(&self.in_runs[side].flow.run, stored[side], 0, u64::MAX)?)
        })
    }

    /// What the kernel found in a slot in both runs, whether or not its records show that.
    pub fn load_as_seen(&self, slot: Slot) -> Result<Option<TensorPair>> {
        let Some(reads) = self.accesses(slot) else { return Ok(None) };
        self.both(reads, |side| Ok(self.in_runs[side].flow.before(reads[side])?.into_whole()))
    }

    fn both(
        &self,
        accesses: [AccessIx; 2],
        read: impl Fn(usize) -> Result<Option<Vec<u8>>>,
    ) -> Result<Option<TensorPair>> {
        let views = [0, 1].map(|side| self.in_runs[side].flow.view(accesses[side]));
        Ok(read(0)?.zip(read(1)?).and_then(|bytes| TensorPair::new(views, bytes.into())))
    }
}
