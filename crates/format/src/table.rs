//! One pass over all batches: every task, and where its records' entries lie.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use argtape_abi::TaskId;

use crate::assemble::TaskParts;
use crate::entry::Entry;
use crate::framing::Batch;
use crate::joins::JoinParts;
use crate::names::NameReader;
use crate::unconfirmed::UnconfirmedParts;
use argtape_model::{Damage, TaskState, TaskTable, text};

/// Entries of one task that start `start` bytes into the body of the batch at `batch`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Group {
    /// Its position: while the table is built, among the tasks as they were met.
    task: u32,
    pub batch: u64,
    pub start: u32,
}

pub(crate) struct Table {
    pub tasks: Arc<TaskTable>,
    /// Sorted.
    groups: Vec<Group>,
    /// The task at position `t` has `groups[starts[t]..starts[t + 1]]`.
    starts: Vec<u32>,
    pub totals: Totals,
}

/// What batches say of the whole run.
#[derive(Default)]
pub(crate) struct Totals {
    pub lost_records: u64,
    pub lost_events: u64,
    pub waited: Duration,
    pub damage: Vec<Damage>,
    pub unconfirmed: UnconfirmedParts,
}

impl Table {
    pub fn groups(&self, task: TaskId) -> &[Group] {
        let Some(position) = self.tasks.position(task) else { return &[] };
        &self.groups[self.starts[position] as usize..self.starts[position + 1] as usize]
    }
}

#[derive(Default)]
pub(crate) struct TableBuilder {
    tasks: Vec<TaskParts>,
    /// Of the tasks whose id is not their position.
    positions: HashMap<TaskId, u32>,
    groups: Vec<Group>,
    totals: Totals,
    names: NameReader,
    joins: JoinParts,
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
    let mut entered = HashSet::new();
    for position in (0..tasks.len()).rev() {
        let task = &tasks[position];
        let began = !matches!(task.state, TaskState::Unknown | TaskState::Submitted);
        let deps = task.deps.iter().filter(|_| began).flat_map(|deps| deps.not_entered(&mut entered));
        let waited_for: Vec<usize> = deps.filter_map(|dep| tasks.position(dep)).collect();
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
                    let task = self.position(TaskId(id));
                    current = Some(task);
                    unlisted = Some(Group { task, batch: batch.offset, start: entries.position() as u32 });
                }
                Entry::Losses { records, events, waited_ns } => {
                    (self.totals.lost_records, self.totals.lost_events) = (records, events);
                    self.totals.waited = Duration::from_nanos(waited_ns);
                }
                Entry::Damage(message) => self.totals.damage.push(Damage::new(text::name(&message))),
                Entry::TakenOnce { number, buffer, news } => {
                    self.totals.unconfirmed.apply(number, buffer.into(), news);
                }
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
                Entry::Join { number, tasks, joins } => {
                    if let Some(position) = current {
                        self.joins.add_members(self.tasks[position as usize].task.id, number, &tasks, &joins);
                    }
                }
                Entry::Joins(numbers) => {
                    if let Some(position) = current {
                        self.joins.add_waits(position as usize, numbers);
                    }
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

    /// Adds the task if it is new.
    fn position(&mut self, id: TaskId) -> u32 {
        if self.tasks.get(id.0 as usize).is_some_and(|parts| parts.task.id == id) {
            return id.0 as u32;
        }
        if let Some(&position) = self.positions.get(&id) {
            return position;
        }
        let position = self.tasks.len() as u32;
        self.tasks.push(TaskParts::new(id));
        if id.0 != u64::from(position) {
            self.positions.insert(id, position);
        }
        position
    }

    fn apply(&mut self, task: Option<u32>, entry: &Entry) {
        if let Some(position) = task {
            self.tasks[position as usize].apply(entry, &mut self.names);
        }
    }

    pub fn finish(self, missing: Missing) -> Table {
        let Self { tasks, positions, mut groups, totals, abandoned, joins, .. } = self;
        drop(positions);
        let mut tasks: Vec<_> = tasks.into_iter().map(TaskParts::finish).collect();
        joins.finish(&mut tasks);
        let ids: Vec<TaskId> = tasks.iter().map(|task| task.id).collect();
        let mut tasks = TaskTable::new(tasks);
        let mut starts = vec![0; tasks.len() + 1];
        for group in &mut groups {
            let position = tasks.position(ids[group.task as usize]).unwrap_or_default();
            group.task = position as u32;
            starts[position + 1] += 1;
        }
        (0..tasks.len()).for_each(|position| starts[position + 1] += starts[position]);
        groups.sort_unstable();
        groups.shrink_to_fit();
        match if totals.lost_events > 0 { Missing::Any } else { missing } {
            Missing::None => {}
            missing => doubt(&mut tasks, missing, &abandoned),
        }
        Table { tasks: tasks.into(), groups, starts, totals }
    }
}
