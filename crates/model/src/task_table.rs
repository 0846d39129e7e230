//! A run's tasks, in order and by id.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::OnceLock;

use argtape_abi::TaskId;

use crate::{Task, TaskRows, TaskState};

/// How many packed tasks are unpacked together, when one of them is borrowed.
const PAGE: usize = 64;

/// A run's tasks, earliest submitted first; by id where that is unknown.
///
/// It may hold them packed. Tasks that are borrowed, as a slice or one at a time, stay unpacked, so a pass over a long
/// run takes less memory through [`TaskTable::peek`].
#[derive(Debug, Default)]
pub struct TaskTable {
    /// Empty if `all` was there from the start.
    rows: TaskRows,
    pages: Box<[OnceLock<Box<[Task]>>]>,
    all: OnceLock<Box<[Task]>>,
    /// Of the tasks whose id is not their position.
    positions: HashMap<TaskId, u32>,
}

fn place_in_order(task: &Task) -> (u64, TaskId) {
    (task.submitted.or(task.dispatched).unwrap_or(u64::MAX), task.id)
}

impl From<TaskRows> for TaskTable {
    fn from(mut rows: TaskRows) -> Self {
        if !rows.is_mostly_packed() {
            return Self::new(rows.into_tasks());
        }
        rows.sort_by_key(place_in_order);
        let pages = (0..rows.len().div_ceil(PAGE)).map(|_| OnceLock::new()).collect();
        Self { rows, pages, ..Self::default() }.with_positions()
    }
}

impl TaskTable {
    /// Puts `tasks`, whose ids differ, in order.
    pub fn new(mut tasks: Vec<Task>) -> Self {
        tasks.sort_unstable_by_key(place_in_order);
        Self { all: tasks.into_boxed_slice().into(), ..Self::default() }.with_positions()
    }

    fn with_positions(self) -> Self {
        let ids = (0..).map_while(|position| self.id(position));
        let positions = ids.zip(0..).filter(|&(id, at)| id.0 != u64::from(at)).collect();
        Self { positions, ..self }
    }

    /// The number of tasks.
    pub fn len(&self) -> usize {
        self.all.get().map_or(self.rows.len(), |all| all.len())
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The id of the task at `position`, if there are as many.
    #[inline]
    pub fn id(&self, position: usize) -> Option<TaskId> {
        self.rows.id(position).or_else(|| Some(self.all.get()?.get(position)?.id))
    }

    /// Where the task is in the table.
    #[inline]
    pub fn position(&self, id: TaskId) -> Option<usize> {
        if self.id(id.0 as usize) == Some(id) {
            return Some(id.0 as usize);
        }
        self.positions.get(&id).map(|&position| position as usize)
    }

    /// The task at `position`.
    pub fn at(&self, position: usize) -> &Task {
        if let Some(all) = self.all.get() {
            return &all[position];
        }
        let first = position - position % PAGE;
        let page =
            self.pages[position / PAGE].get_or_init(|| self.unpack(first..self.len().min(first + PAGE)));
        &page[position - first]
    }

    /// As [`TaskTable::at`], but the table keeps no unpacked copy.
    #[inline]
    pub fn peek(&self, position: usize) -> Cow<'_, Task> {
        match self.all.get() {
            Some(all) => Cow::Borrowed(&all[position]),
            None => self.rows.get(position),
        }
    }

    /// Every task, as [`TaskTable::peek`] gives it.
    pub fn peek_all(&self) -> impl Iterator<Item = Cow<'_, Task>> {
        (0..self.len()).map(|position| self.peek(position))
    }

    fn unpack(&self, positions: std::ops::Range<usize>) -> Box<[Task]> {
        positions.map(|position| self.rows.get(position).into_owned()).collect()
    }

    /// Sets the state of the task at `position`, for a source that learns it from later tasks.
    pub fn set_state(&mut self, position: usize, state: TaskState) {
        if let Some(all) = self.all.get_mut() {
            all[position].state = state;
        } else {
            self.rows.edit(position, |task| task.state = state);
            self.pages[position / PAGE].take();
        }
    }

    /// The task with this id.
    pub fn find(&self, id: TaskId) -> Option<&Task> {
        self.position(id).map(|position| self.at(position))
    }
}

impl Deref for TaskTable {
    type Target = [Task];

    fn deref(&self) -> &[Task] {
        self.all.get_or_init(|| self.unpack(0..self.rows.len()))
    }
}

#[cfg(test)]
mod tests {
    use argtape_abi::{DeviceAddr, Lanes};

    use super::*;
    use crate::Kernels;

    /// Each makes a task odd in one way, at or past the edge of what is packed.
    const CHANGES: &[fn(&mut Task)] = &[
        |task| task.deps = None,
        |task| task.deps = Some([].into()),
        |task| task.deps = Some([7, 2, 5].map(TaskId).into()),
        |task| task.deps = Some([7, 2, 5, 3].map(TaskId).into()),
        |task| task.deps = Some([TaskId(task.id.0 + 1)].into()),
        |task| task.kernels = Kernels::Listed(Lanes::from_codes([2047, 0, u16::MAX]).0),
        |task| task.kernels = Kernels::Placed(Lanes::from_codes([u16::MAX, 3, 3])),
        |task| task.blocks = Some(65_534),
        |task| task.blocks = Some(65_535),
        |task| task.tensors = Some(0),
        |task| task.scalars = Some(255),
        |task| task.completed = Some(u32::MAX.into()),
        |task| task.dispatched = Some(u64::MAX),
        |task| task.submitted = None,
        |task| task.state = TaskState::Dispatched,
        |task| task.state = TaskState::Faulted { signal: 11, addr: DeviceAddr(8) },
        |task| task.early_dispatch = true,
        |task| task.communicates = true,
        |task| task.timing = Some(Box::default()),
        |task| task.id.0 += 1 << 40,
    ];

    #[test]
    fn a_table_of_rows_gives_the_tasks_that_went_in_by_every_way() {
        for are_timed in [false, true] {
            let mut rows = TaskRows::default();
            let mut tasks = Vec::new();
            for (position, change) in (0..200).zip(CHANGES.iter().cycle()) {
                let mut task = Task::new(TaskId(position as u64 + 10));
                task.submitted = Some(position as u64 * 77 % 200);
                task.deps = Some([TaskId(9)].into());
                task.timing = (are_timed && position > 20).then(Box::default);
                rows.push(task.clone());
                rows.edit(position, change);
                change(&mut task);
                tasks.push(task);
            }
            tasks.sort_by_key(|task| (task.submitted.unwrap_or(u64::MAX), task.id));
            let mut table = TaskTable::from(rows);
            assert_eq!(table.rows.is_empty(), are_timed);
            assert_eq!(table.at(70), &tasks[70]);
            table.set_state(70, TaskState::Submitted);
            tasks[70].state = TaskState::Submitted;

            assert!(table.peek_all().map(Cow::into_owned).eq(tasks.iter().cloned()));
            assert!(tasks.iter().all(|task| table.find(task.id) == Some(task)));
            assert_eq!(table.find(TaskId(3)), None);
            assert_eq!(table[..], tasks[..]);
        }
    }
}
