//! One pass over all batches: every task, and where its records' entries lie.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use argtape_abi::TaskId;

use crate::assemble::TaskParts;
use crate::entry::Entry;
use crate::framing::Batch;
use crate::names::NameReader;
use argtape_model::{Damage, TaskState, TaskTable, text};

/// Entries of one task that start `start` bytes into the body of the batch at `batch`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Group {
    task: TaskId,
    pub batch: u64,
    pub start: u32,
}

pub(crate) struct Table {
    pub tasks: Arc<TaskTable>,
    /// Sorted.
    groups: Vec<Group>,
    pub totals: Totals,
}

/// What batches say of the whole run.
#[derive(Default)]
pub(crate) struct Totals {
    pub lost_records: u64,
    pub lost_events: u64,
    pub waited: Duration,
    pub damage: Vec<Damage>,
}

impl Table {
    pub fn groups(&self, task: TaskId) -> impl Iterator<Item = &Group> {
        let first = self.groups.partition_point(|group| group.task < task);
        self.groups[first..].iter().take_while(move |group| group.task == task)
    }
}

#[derive(Default)]
pub(crate) struct TableBuilder {
    tasks: Vec<TaskParts>,
    positions: HashMap<TaskId, u32>,
    groups: Vec<Group>,
    totals: Totals,
    names: NameReader,
    /// Tasks that the recorder itself gave up on.
    abandoned: HashSet<TaskId>,
}

/// Which events a tape may lack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Missing {
    None,
    /// The last of each ring. Rings are drained in turn, so a task's end can be missing although
    /// later events are there.
    TheLast,
    Any,
}

/// Keeps a missing event from making a healthy task look stuck.
fn doubt(tasks: &mut TaskTable, missing: Missing, abandoned: &HashSet<TaskId>) {
    for position in (0..tasks.len()).rev() {
        let task = &tasks[position];
        let began = !matches!(task.state, TaskState::Unknown | TaskState::Submitted);
        let waited_for: Vec<usize> =
            task.deps().iter().filter(|_| began).filter_map(|&dep| tasks.position(dep)).collect();
        let open = matches!(task.state, TaskState::Submitted | TaskState::Dispatched);
        if open && missing == Missing::Any && !abandoned.contains(&task.id) {
            *tasks.state_mut(position) = TaskState::Unknown;
        }
        for dep in waited_for {
            if !tasks[dep].early_dispatch {
                *tasks.state_mut(dep) = tasks[dep].state.then(TaskState::Completed);
            }
        }
    }
}

impl TableBuilder {
    /// Takes in a batch's entries; false if one that is needed cannot be read.
    pub fn add(&mut self, batch: &Batch) -> bool {
        let mut entries = batch.entries();
        let mut current = None;
        let mut unlisted = None;
        self.names.start_batch();
        while let Some(entry) = entries.next() {
            match entry {
                Entry::Task(id) => {
                    let task = TaskId(id);
                    current = Some(*self.positions.entry(task).or_insert_with(|| {
                        self.tasks.push(TaskParts::new(task));
                        self.tasks.len() as u32 - 1
                    }));
                    unlisted = Some(Group { task, batch: batch.offset, start: entries.position() as u32 });
                }
                Entry::Losses { records, events, waited_ns } => {
                    (self.totals.lost_records, self.totals.lost_events) = (records, events);
                    self.totals.waited = Duration::from_nanos(waited_ns);
                }
                Entry::Damage(message) => self.totals.damage.push(Damage::new(text::name(&message))),
                Entry::Text { number, text } => self.names.define(number, &text),
                Entry::Tensor { head, .. } if head.is_partial() => {
                    self.groups.extend(unlisted.take());
                    self.abandoned.extend(current.map(|position| self.tasks[position as usize].task.id));
                }
                Entry::Scalar { .. }
                | Entry::Other { .. }
                | Entry::Tensor { .. }
                | Entry::Piece { .. }
                | Entry::Outcome { .. }
                | Entry::Evict => {
                    self.groups.extend(unlisted.take());
                }
                Entry::Comm(_) => {
                    self.groups.extend(unlisted.take());
                    self.apply(current, &entry);
                }
                event => self.apply(current, &event),
            }
        }
        !entries.skipped_needed()
    }

    fn apply(&mut self, task: Option<u32>, entry: &Entry) {
        if let Some(position) = task {
            self.tasks[position as usize].apply(entry, &mut self.names);
        }
    }

    pub fn finish(self, missing: Missing) -> Table {
        let Self { tasks, positions, mut groups, totals, abandoned, .. } = self;
        drop(positions);
        groups.sort_unstable();
        groups.shrink_to_fit();
        let mut tasks = TaskTable::new(tasks.into_iter().map(TaskParts::finish).collect());
        match if totals.lost_events > 0 { Missing::Any } else { missing } {
            Missing::None => {}
            missing => doubt(&mut tasks, missing, &abandoned),
        }
        Table { tasks: tasks.into(), groups, totals }
    }
}
