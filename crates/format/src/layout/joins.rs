//! The joins of a tape: gathering them from its entries, and copying those of another run.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use argtape_abi::TaskId;
use argtape_model::{Deps, JoinId, Joins, TaskRows};

use super::entry::{IDS_PER_ENTRY, MemberCodes, distances, tasks_at};

/// What a join stands for or a task waits for, or a part of that.
#[derive(Debug, Default)]
pub struct Members {
    /// How many tasks and joins all parts have. A reader that finds fewer takes the rest to be unknown.
    pub total: u64,
    /// The tasks.
    pub tasks: Vec<TaskId>,
    /// The joins' numbers.
    pub joins: Vec<u64>,
}

impl Members {
    /// All of them at once.
    pub fn new(tasks: Vec<TaskId>, joins: Vec<u64>) -> Self {
        Self { total: (tasks.len() + joins.len()) as u64, tasks, joins }
    }

    /// The same for those of another run, whose joins' positions are their numbers.
    pub(crate) fn copied(tasks: &[TaskId], joins: &[JoinId]) -> Self {
        Self::new(tasks.to_vec(), joins.iter().map(|join| join.position() as u64).collect())
    }

    /// For entries of `task`. `code` gives what is written for a join's number.
    pub(crate) fn codes(&self, task: TaskId, code: impl Fn(u64) -> u64) -> impl Iterator<Item = MemberCodes> {
        let mut tasks = self.tasks.chunks(IDS_PER_ENTRY);
        let mut joins = self.joins.chunks(IDS_PER_ENTRY);
        (0..tasks.len().max(joins.len()).max(1)).map(move |_| MemberCodes {
            total: self.total,
            tasks: distances(task, tasks.next().unwrap_or_default()),
            joins: joins.next().unwrap_or_default().iter().map(|&it| code(it)).collect(),
        })
    }

    fn add(&mut self, task: TaskId, codes: &MemberCodes, number: impl Fn(u64) -> u64) {
        self.total = codes.total;
        self.tasks.extend(tasks_at(task, &codes.tasks));
        self.joins.extend(codes.joins.iter().map(|&code| number(code)));
    }

    /// Its joins among `ids`, with `lost` for what is missing.
    fn resolve(&self, ids: &[(u64, JoinId)], lost: JoinId) -> Box<[JoinId]> {
        let find = |number| ids.binary_search_by_key(number, |it| it.0).map_or(lost, |at| ids[at].1);
        let mut joins: Vec<JoinId> = self.joins.iter().map(find).collect();
        if (self.tasks.len() + self.joins.len()) as u64 != self.total {
            joins.push(lost);
        }
        joins.into()
    }
}

/// What entries have said of joins so far.
#[derive(Default)]
pub(crate) struct JoinParts {
    by_number: BTreeMap<u64, Members>,
    /// What the task at each position waits for.
    waits: BTreeMap<usize, Members>,
}

impl JoinParts {
    pub fn add_members(&mut self, task: TaskId, number: u64, codes: &MemberCodes) {
        self.by_number.entry(number).or_default().add(task, codes, |distance| number.wrapping_sub(distance));
    }

    pub fn add_waits(&mut self, task: TaskId, position: usize, codes: &MemberCodes) {
        self.waits.entry(position).or_default().add(task, codes, |number| number);
    }

    /// Gives the tasks their dependencies. A number that names no earlier join stands for one that was lost.
    pub fn finish(self, tasks: &mut TaskRows) {
        if self.waits.is_empty() {
            return;
        }
        let mut table = Joins::default();
        let lost = table.push_lost();
        let mut ids: Vec<(u64, JoinId)> = Vec::with_capacity(self.by_number.len());
        for (number, members) in self.by_number {
            let joins = members.resolve(&ids, lost);
            ids.push((number, table.push(members.tasks.into(), joins)));
        }
        let table = Arc::new(table);
        for (position, waits) in self.waits {
            let deps = Deps::joined(&waits.tasks, waits.resolve(&ids, lost), table.clone());
            tasks.edit(position, |task| task.deps = Some(deps));
        }
    }
}

/// The joins of another run that a writer has copied. Their positions there are their numbers here.
#[derive(Default)]
pub(crate) struct CopiedJoins {
    table: Option<Arc<Joins>>,
    written: HashSet<JoinId>,
}

impl CopiedJoins {
    /// Those within `joins` that are still to be written. `None` if the writer has joins of another table.
    pub fn missing(&mut self, joins: &[JoinId], table: &Arc<Joins>) -> Option<Vec<JoinId>> {
        let known = self.table.get_or_insert_with(|| table.clone());
        Arc::ptr_eq(known, table).then(|| table.enter(joins, &mut self.written))
    }
}
