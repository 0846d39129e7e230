//! The writer's running totals. It remembers a task only until all of it has been written.

use argtape_abi::{Slot, Stage, TaskId};
use rustc_hash::FxHashMap;

use argtape_model::{Counts, Coverage, PayloadState, Record, Task, TaskState};

pub(super) struct OpenTask {
    /// Without its dependencies, and with one span that covers all.
    pub task: Task,
    pub described: bool,
    coverage: Coverage,
    /// The coverage that is left without stored bytes.
    coverage_if_evicted: Coverage,
    /// Whole and truncated payloads that have bytes in the file, and those bytes.
    whole: u64,
    truncated: u64,
    bytes: u64,
}

impl OpenTask {
    /// Rings are drained in any order, so a task's last event need not come last.
    pub fn is_whole(&self) -> bool {
        self.described && self.task.dispatched.is_some() && self.task.state == TaskState::Completed
    }
}

#[derive(Default)]
pub(super) struct Tally {
    counts: Counts,
    open: FxHashMap<TaskId, OpenTask>,
}

impl Tally {
    pub fn task(&mut self, id: TaskId) -> &mut OpenTask {
        self.open.entry(id).or_insert_with(|| OpenTask {
            task: Task::new(id),
            described: false,
            coverage: Coverage::default(),
            coverage_if_evicted: Coverage::default(),
            whole: 0,
            truncated: 0,
            bytes: 0,
        })
    }

    /// Counts a record. A tensor's payload is counted by [`Tally::payload`], once it is known.
    pub fn record(&mut self, record: &Record) {
        self.counts.records += 1;
        let open = self.task(record.task);
        for coverage in [&mut open.coverage, &mut open.coverage_if_evicted] {
            coverage.describe(record);
            if record.tensor().is_none() {
                coverage.hold(record.slot, record.stage, None);
            }
        }
    }

    pub fn payload(&mut self, (task, slot, stage): (TaskId, Slot, Stage), state: PayloadState, bytes: u64) {
        self.counts.payloads[state as usize] += 1;
        self.counts.payload_bytes += bytes;
        let open = self.task(task);
        open.coverage.hold(slot, stage, Some(state));
        if bytes == 0 {
            open.coverage_if_evicted.hold(slot, stage, Some(state));
        } else if state == PayloadState::Truncated {
            open.truncated += 1;
        } else {
            open.whole += 1;
        }
        open.bytes += bytes;
    }

    pub fn evict(&mut self, id: TaskId) {
        let open = self.task(id);
        open.coverage = open.coverage_if_evicted;
        let whole = std::mem::take(&mut open.whole);
        let truncated = std::mem::take(&mut open.truncated);
        let bytes = std::mem::take(&mut open.bytes);
        self.counts.payload_bytes -= bytes;
        self.counts.payloads[PayloadState::Full as usize] -= whole;
        self.counts.payloads[PayloadState::Truncated as usize] -= truncated;
        self.counts.payloads[PayloadState::Evicted as usize] += whole + truncated;
    }

    /// Counts the task, of which nothing more will come.
    pub fn close(&mut self, id: TaskId) {
        if let Some(open) = self.open.remove(&id) {
            self.counts.add_task(&open.task, open.coverage.is_replayable(&open.task));
        }
    }

    /// The number of tasks that have kernels and have not completed.
    pub fn pending(&self) -> u64 {
        let is_pending =
            |open: &&OpenTask| open.task.funcs().next().is_some() && open.task.state != TaskState::Completed;
        self.open.values().filter(is_pending).count() as u64
    }

    pub fn finish(mut self) -> Counts {
        let mut ids: Vec<TaskId> = self.open.keys().copied().collect();
        ids.sort_unstable();
        ids.into_iter().for_each(|id| self.close(id));
        self.counts
    }
}
