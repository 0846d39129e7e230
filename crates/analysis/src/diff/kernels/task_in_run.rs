//! One task of a pair, as its own run has it.

use argtape_abi::{Slot, Stage};
use argtape_flow::payloads::{self, Scratch, intact, readable};
use argtape_flow::{AccessIx, Flow, Seen, TaskIx};
use argtape_model::{Digest, Record, Run, Stored, Task, TaskState};

use crate::Result;

pub(super) struct TaskInRun<'a> {
    pub flow: &'a Flow,
    pub at: TaskIx,
    pub task: &'a Task,
    pub records: Vec<Record>,
}

impl<'a> TaskInRun<'a> {
    pub fn new(flow: &'a Flow, at: TaskIx, task: &'a Task) -> Result<Self> {
        Ok(Self { flow, at, task, records: flow.run.records(task.id)? })
    }

    pub fn copies(&self, slot: Slot, stage: Stage) -> &[Record] {
        let start = self.records.partition_point(|record| (record.stage, record.slot) < (stage, slot));
        let end = self.records.partition_point(|record| (record.stage, record.slot) <= (stage, slot));
        &self.records[start..end]
    }

    pub fn record(&self, slot: Slot, stage: Stage) -> Option<&Record> {
        let copies = self.copies(slot, stage);
        copies.iter().find(|record| readable(record)).or(copies.first())
    }

    pub fn whole(&self, slot: Slot, stage: Stage) -> Option<&Stored> {
        Run::whole(self.record(slot, stage)?).ok()
    }

    pub fn digest(&self, slot: Slot, stage: Stage) -> Result<Option<Digest>> {
        let Some(record) = self.record(slot, stage) else { return Ok(None) };
        Ok(payloads::digest(&self.flow.run, record)?)
    }

    pub fn is_float(&self, slot: Slot) -> bool {
        self.record(slot, Stage::Before).is_some_and(|record| record.dtype().is_float())
    }

    pub fn access(&self, slot: Slot) -> Option<AccessIx> {
        self.flow.at(self.at, slot)
    }

    pub fn seen(&self, slot: Slot) -> Seen {
        self.access(slot).map_or(Seen::AsRecorded, |access| self.flow.access(access).seen)
    }

    /// The slot's bytes before the task. Of several copies, the one that is least like the result holds the fewest
    /// of the task's own writes.
    pub fn start(&self, slot: Slot) -> Result<Option<&Stored>> {
        let run = &self.flow.run;
        let copies = self.copies(slot, Stage::Before).iter().filter_map(|record| Run::whole(record).ok());
        let copies: Vec<&Stored> = copies.collect();
        let Some(after) = self.whole(slot, Stage::After) else { return Ok(None) };
        let mut best = None;
        for &copy in copies.iter().filter(|copy| copy.bytes() == after.bytes()) {
            let changed = |index| {
                let old = Scratch::read(run, copy, index)?;
                let new = Scratch::read(run, after, index)?;
                Ok(old.iter().zip(new.iter()).filter(|(old, new)| old != new).count())
            };
            let pieces = if copies.len() == 1 { 0 } else { copy.piece_count() };
            let changed: Option<usize> = intact((0..pieces).map(changed).sum())?;
            if changed.is_some() && best.is_none_or(|(most, _)| changed > most) {
                best = Some((changed, copy));
            }
        }
        Ok(best.map(|(_, copy)| copy))
    }

    /// Whether the task itself is why it never finished, and not an end that came from elsewhere.
    pub fn is_stuck(&self) -> bool {
        matches!(self.task.state, TaskState::Faulted { .. }) || self.flow.facts().ended_in_a_hang
    }
}
