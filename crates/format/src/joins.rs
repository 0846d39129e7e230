//! The joins of a tape: gathering them from its entries, and copying those of another run.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use argtape_abi::TaskId;
use argtape_model::{Deps, JoinId, Joins, Task};

#[derive(Default)]
struct Members {
    tasks: Vec<TaskId>,
    joins: Vec<u64>,
}

/// What entries have said of joins so far.
#[derive(Default)]
pub(crate) struct JoinParts {
    by_number: BTreeMap<u64, Members>,
    /// The joins that the task at each position waits for.
    waits: BTreeMap<usize, Vec<u64>>,
}

impl JoinParts {
    pub fn add_members(&mut self, task: TaskId, number: u64, tasks: &[u64], joins: &[u64]) {
        let members = self.by_number.entry(number).or_default();
        members.tasks.extend(tasks.iter().map(|&distance| TaskId(task.0.wrapping_sub(distance))));
        members.joins.extend(joins.iter().map(|&distance| number.wrapping_sub(distance)));
    }

    pub fn add_waits(&mut self, position: usize, numbers: Vec<u64>) {
        self.waits.entry(position).or_default().extend(numbers);
    }

    /// Gives the tasks their joins. A number that names no earlier join stands for one that was lost.
    pub fn finish(self, tasks: &mut [Task]) {
        if self.waits.is_empty() {
            return;
        }
        let mut table = Joins::default();
        let lost = table.push_lost();
        let mut ids: Vec<(u64, JoinId)> = Vec::with_capacity(self.by_number.len());
        let resolve = |ids: &[(u64, JoinId)], numbers: Vec<u64>| {
            let find = |number| ids.binary_search_by_key(&number, |it| it.0).map_or(lost, |at| ids[at].1);
            numbers.into_iter().map(find).collect()
        };
        for (number, members) in self.by_number {
            let id = table.push(members.tasks.into(), resolve(&ids, members.joins));
            ids.push((number, id));
        }
        let table = Arc::new(table);
        for (position, numbers) in self.waits {
            if let Some(deps) = &mut tasks[position].deps {
                *deps = Deps::joined(deps.listed(), resolve(&ids, numbers), table.clone());
            }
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
