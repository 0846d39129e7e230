//! One pass over all batches: every task, and where its records' entries lie.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use argtape_abi::TaskId;
use argtape_model::{Damage, Task, TaskRows, TaskState, TaskTable, text};

use super::assemble;
use crate::layout::entry::Entry;
use crate::layout::framing::Batch;
use crate::layout::joins::JoinParts;
use crate::layout::names::NameReader;
use crate::layout::unconfirmed::UnconfirmedParts;

/// Entries of one task that start `start` bytes into the body of a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    /// A position among the batches.
    batch: u32,
    start: u32,
}

pub(super) struct Table {
    pub tasks: Arc<TaskTable>,
    /// Their offsets, ascending.
    batches: Vec<u64>,
    groups: Vec<Group>,
    /// The task at position `t` has `groups[starts[t]..starts[t + 1]]`, in the order of the file.
    starts: Vec<u32>,
    pub totals: Totals,
}

/// What batches say of the whole run.
#[derive(Default)]
pub(super) struct Totals {
    pub lost_records: u64,
    pub lost_events: u64,
    pub waited: Duration,
    pub damage: Vec<Damage>,
    pub unconfirmed: UnconfirmedParts,
}

impl Table {
    pub fn task(&self, id: TaskId) -> Option<Task> {
        self.tasks.position(id).map(|position| self.tasks.peek(position).into_owned())
    }

    /// Where the entries of a task's records and calls are: each a batch's offset, and a position in its body.
    pub fn groups(&self, task: TaskId) -> impl Iterator<Item = (u64, usize)> {
        let range = match self.tasks.position(task) {
            Some(at) => self.starts[at] as usize..self.starts[at + 1] as usize,
            None => 0..0,
        };
        self.groups[range].iter().map(|group| (self.batches[group.batch as usize], group.start as usize))
    }
}

#[derive(Default)]
pub(super) struct TableBuilder {
    tasks: TaskRows,
    /// By a task's position.
    more_deps: HashMap<usize, Vec<TaskId>>,
    /// Of the tasks whose id is not their position.
    positions: HashMap<TaskId, u32>,
    batches: Vec<u64>,
    /// Each with the position of its task.
    groups: Vec<(u32, Group)>,
    totals: Totals,
    names: NameReader,
    joins: JoinParts,
    /// Tasks that the recorder itself gave up on.
    abandoned: HashSet<TaskId>,
}

/// Which events a tape may lack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Missing {
    None,
    /// The last of each ring. Rings are drained in turn, so a task's end can be missing although
    /// later events are there.
    TheLast,
    Any,
}

/// Keeps a missing event from making a healthy task look stuck.
fn correct_states(tasks: &mut TaskTable, missing: Missing, abandoned: &HashSet<TaskId>) {
    let mut entered = HashSet::new();
    for position in (0..tasks.len()).rev() {
        let task = tasks.peek(position);
        let began = !matches!(task.state, TaskState::Unknown | TaskState::Submitted);
        let waited_for: Vec<usize> = match &task.deps {
            Some(deps) if began => {
                deps.not_entered(&mut entered).into_iter().filter_map(|dep| tasks.position(dep)).collect()
            }
            _ => Vec::new(),
        };
        let open = matches!(task.state, TaskState::Submitted | TaskState::Dispatched);
        if open && missing == Missing::Any && !abandoned.contains(&task.id) {
            tasks.set_state(position, TaskState::Unknown);
        }
        for dep in waited_for {
            let Task { early_dispatch, state, .. } = *tasks.peek(dep);
            if !early_dispatch {
                tasks.set_state(dep, state.then(TaskState::Completed));
            }
        }
    }
}

impl TableBuilder {
    /// Reserves room for `tasks`. Pages that stay untouched take no memory, whereas growing would copy.
    pub fn expecting(tasks: usize) -> Self {
        Self {
            tasks: TaskRows::with_capacity(tasks),
            groups: Vec::with_capacity(3 * tasks),
            ..Self::default()
        }
    }

    /// Takes in a batch's entries; false if one that is needed cannot be read.
    pub fn add(&mut self, batch: &Batch) -> bool {
        let mut entries = batch.entries();
        let mut current = None;
        let mut unlisted = None;
        self.names.start_batch();
        let number = self.batches.len() as u32;
        self.batches.push(batch.offset);
        while let Some(entry) = entries.next() {
            match entry {
                Entry::Task(id) => {
                    let position = self.position(TaskId(id));
                    current = Some((TaskId(id), position as usize));
                    unlisted = Some((position, Group { batch: number, start: entries.position() as u32 }));
                }
                Entry::Losses { records, events, waited_ns } => {
                    self.totals.lost_records = records;
                    self.totals.lost_events = events;
                    self.totals.waited = Duration::from_nanos(waited_ns);
                }
                Entry::Damage(message) => self.totals.damage.push(Damage::new(text::name(&message))),
                Entry::TakenOnce { number, buffer, status } => {
                    self.totals.unconfirmed.apply(number, buffer.into(), status);
                }
                Entry::Text { number, text } => self.names.define(number, &text),
                Entry::Tensor { head, .. } if head.is_partial() => {
                    self.groups.extend(unlisted.take());
                    self.abandoned.extend(current.map(|(id, _)| id));
                }
                Entry::Scalar { .. }
                | Entry::Other { .. }
                | Entry::Tensor { .. }
                | Entry::Piece { .. }
                | Entry::Outcome { .. }
                | Entry::Evict => {
                    self.groups.extend(unlisted.take());
                }
                Entry::Join { number, members } => {
                    if let Some((id, _)) = current {
                        self.joins.add_members(id, number, &members);
                    }
                }
                Entry::Waits(members) => {
                    if let Some((id, position)) = current {
                        self.joins.add_waits(id, position, &members);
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
        if self.tasks.id(id.0 as usize) == Some(id) {
            return id.0 as u32;
        }
        if let Some(&position) = self.positions.get(&id) {
            return position;
        }
        let position = self.tasks.len() as u32;
        self.tasks.push(Task::new(id));
        if id.0 != u64::from(position) {
            self.positions.insert(id, position);
        }
        position
    }

    fn apply(&mut self, task: Option<(TaskId, usize)>, entry: &Entry) {
        let Some((_, position)) = task else { return };
        let mut more_deps = Vec::new();
        self.tasks.edit(position, |task| assemble::apply(task, entry, &mut self.names, &mut more_deps));
        if !more_deps.is_empty() {
            self.more_deps.entry(position).or_default().append(&mut more_deps);
        }
    }

    pub fn finish(self, missing: Missing) -> Table {
        let Self { mut tasks, more_deps, positions, batches, mut groups, totals, abandoned, joins, .. } =
            self;
        for (position, deps) in more_deps {
            tasks.edit(position, |task| assemble::add_deps(task, &deps));
        }
        joins.finish(&mut tasks);
        let ids: HashMap<u32, TaskId> = positions.into_iter().map(|(id, position)| (position, id)).collect();
        let mut tasks = TaskTable::from(tasks);
        let mut starts = vec![0; tasks.len() + 1];
        for (task, _) in &mut groups {
            let id = ids.get(task).copied().unwrap_or(TaskId((*task).into()));
            let position = tasks.position(id).unwrap_or_default();
            *task = position as u32;
            starts[position + 1] += 1;
        }
        for position in 0..tasks.len() {
            starts[position + 1] += starts[position];
        }
        groups.sort_unstable();
        let mut groups: Vec<Group> = groups.into_iter().map(|(_, group)| group).collect();
        groups.shrink_to_fit();
        let missing = if totals.lost_events > 0 { Missing::Any } else { missing };
        if missing != Missing::None {
            correct_states(&mut tasks, missing, &abandoned);
        }
        Table { tasks: tasks.into(), batches, groups, starts, totals }
    }
}
