//! What a run holds and lacks, known without reading its records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use argtape_abi::{FuncId, TaskId};
use rangemap::RangeInclusiveSet;

use crate::{Coverage, Damage, Kernels, Meta, PayloadState, Record, Task, text};

/// A run at a glance.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Summary {
    /// The kind of file: `tape`, `simpler dump`.
    pub format: &'static str,
    /// Where and how it was recorded.
    pub meta: Meta,
    /// What it holds.
    pub counts: Counts,
    /// Payload bytes in the file, after equal pieces are shared.
    pub stored_bytes: u64,
    /// Whether the recorder closed the file.
    pub complete: bool,
    /// Whether the file has checksums. Without them a changed byte cannot be seen.
    pub checksums: bool,
    /// What the recorder could not keep.
    pub lost: Lost,
    /// How long the device waited for the host.
    pub waited: Duration,
    /// Damage seen so far. [`Run::verify`](crate::Run::verify) looks for all of it.
    pub damage: Vec<Damage>,
    /// What the user should be told on opening the capture.
    pub warnings: Vec<String>,
}

impl Summary {
    /// Notes damage to the capture as a whole, of which the user is warned on opening it.
    pub fn add_damage(&mut self, message: String) {
        self.damage.push(Damage::new(&message));
        self.warnings.push(message);
    }

    /// Whether the file is known, without reading it, to lack a part or to be damaged.
    pub fn is_cut(&self) -> bool {
        !self.complete || !self.damage.is_empty()
    }

    /// Whether the run ended before its program did. Its file may be whole all the same.
    pub fn is_stopped(&self) -> bool {
        self.meta.stopped.is_some()
    }

    /// The notes of the run, led by why it stopped if it did.
    pub fn notes(&self) -> Vec<String> {
        let stop = self.meta.stopped.iter().map(|why| format!("the run stopped: {why}"));
        stop.chain(self.meta.notes.iter().cloned()).collect()
    }
}

/// What was offered to the recorder and is not in the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, serde::Serialize)]
#[non_exhaustive]
pub struct Lost {
    /// Records of which nothing is left.
    pub records: u64,
    /// Records whose payload is lost or truncated.
    pub payloads: u64,
    /// Events.
    pub events: u64,
}

impl Lost {
    /// Whether anything was lost.
    pub fn any(&self) -> bool {
        *self != Self::default()
    }
}

impl std::fmt::Display for Lost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let records = text::count(self.records, "record");
        let payloads = text::count(self.payloads, "payload");
        let events = text::count(self.events, "event");
        write!(f, "{records}, {payloads} and {events}")
    }
}

impl std::ops::AddAssign for Lost {
    fn add_assign(&mut self, other: Self) {
        self.records = self.records.saturating_add(other.records);
        self.payloads = self.payloads.saturating_add(other.payloads);
        self.events = self.events.saturating_add(other.events);
    }
}

/// Totals over a run's tasks and records.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Counts {
    /// Tasks.
    pub tasks: u64,
    /// Records, repeats included.
    pub records: u64,
    /// Bytes in the records' payloads, before equal ones are shared.
    pub payload_bytes: u64,
    /// Tasks that were dispatched and never completed.
    pub unfinished: u64,
    /// Totals for each combination of kernels. A task with an operator and no func id is not among them.
    pub kernels: BTreeMap<Kernels, KernelCounts>,
    /// Totals for each [operator](crate::Names::operator).
    pub operators: BTreeMap<Arc<str>, KernelCounts>,
    /// How many tensor records are in each state, in the order of [`PayloadState::ALL`].
    pub payloads: [u64; PayloadState::ALL.len()],
    /// What [`Counts::replayable_ids`] lists.
    pub replayable_ids: RangeInclusiveSet<u64>,
}

/// Totals over the tasks that run the same kernels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct KernelCounts {
    /// Tasks.
    pub tasks: u64,
    /// Those whose kernels are known and talk to no other rank, and that lack no argument or input.
    pub replayable: u64,
    /// The sum of their [`Timing::duration`](crate::Timing::duration)s.
    pub nanoseconds: u64,
}

impl KernelCounts {
    /// Totals from their parts.
    pub fn new(tasks: u64, replayable: u64, nanoseconds: u64) -> Self {
        Self { tasks, replayable, nanoseconds }
    }

    fn add(&mut self, task: &Task, replayable: bool) {
        self.tasks += 1;
        self.replayable += u64::from(replayable);
        let duration = task.timing.as_ref().map_or(0, |timing| timing.duration());
        self.nanoseconds = self.nanoseconds.saturating_add(duration);
    }
}

impl Counts {
    /// Bounds the summary's size, however the replayable tasks are scattered.
    const MAX_ID_RANGES: usize = 256;

    /// Counts one task, with all its records.
    pub fn add(&mut self, task: &Task, records: &[Record]) {
        self.add_records(records);
        self.add_task(task, Coverage::of(records).is_replayable(task));
    }

    /// Counts records, and not their task.
    pub fn add_records(&mut self, records: &[Record]) {
        self.records += records.len() as u64;
        for tensor in records.iter().filter_map(Record::tensor) {
            self.payloads[tensor.payload.state() as usize] += 1;
            let bytes = tensor.payload.stored().map_or(0, |stored| stored.bytes());
            self.payload_bytes = self.payload_bytes.saturating_add(bytes);
        }
    }

    /// Counts one task, and none of its records.
    pub fn add_task(&mut self, task: &Task, replayable: bool) {
        self.tasks += 1;
        self.unfinished += u64::from(task.state.is_unfinished());
        let operator = task.names.as_ref().and_then(|names| names.operator.as_ref());
        if let Some(operator) = operator {
            self.operators.entry(operator.clone()).or_default().add(task, replayable);
        }
        if operator.is_none() || task.funcs().next().is_some() {
            self.kernels.entry(task.kernels).or_default().add(task, replayable);
        }
        if replayable {
            self.replayable_ids.insert(task.id.0..=task.id.0);
            if self.replayable_ids.len() > Self::MAX_ID_RANGES
                && let Some(last) = self.replayable_ids.last().cloned()
            {
                self.replayable_ids.remove(last);
            }
        }
    }

    /// The kernels that tasks run; one comes again for each combination that it is in.
    pub fn funcs(&self) -> impl Iterator<Item = FuncId> {
        self.kernels.keys().flat_map(|kernels| kernels.funcs())
    }

    /// The number of tensor records whose payload is in this state.
    pub fn payloads(&self, state: PayloadState) -> u64 {
        self.payloads[state as usize]
    }

    /// The number of payloads that are lost or truncated.
    pub fn lost_payloads(&self) -> u64 {
        self.payloads(PayloadState::Lost).saturating_add(self.payloads(PayloadState::Truncated))
    }

    /// The number of tasks that can be replayed.
    pub fn replayable(&self) -> u64 {
        self.kernels.values().fold(0, |sum, counts| sum.saturating_add(counts.replayable))
    }

    /// The first and last id of each stretch of replayable tasks; the lowest 256 stretches at most.
    pub fn replayable_ids(&self) -> impl Iterator<Item = (TaskId, TaskId)> {
        self.replayable_ids.iter().map(|ids| (TaskId(*ids.start()), TaskId(*ids.end())))
    }
}
