//! What each task and join still waits for, and so which tasks are ready.

use std::collections::VecDeque;

use argtape_abi::TaskId;
use rustc_hash::FxHashMap;

use crate::hazards::Waits;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Waiter {
    Task(TaskId),
    Join(u64),
}

struct Entry {
    waiting_for: usize,
    successors: Vec<Waiter>,
}

#[derive(Default)]
pub(crate) struct Pending {
    /// The tasks that have not completed, and the joins that hold one.
    entries: FxHashMap<Waiter, Entry>,
    /// The tasks that wait for nothing and have not been dispatched.
    pub ready: VecDeque<TaskId>,
}

impl Pending {
    /// Adds a task and the joins that it is the first to need, and returns whether it is ready.
    pub fn add(&mut self, task: TaskId, waits: &Waits, joins: &[(u64, Waits)]) -> bool {
        for (number, members) in joins {
            if self.insert(Waiter::Join(*number), members) == 0 {
                self.entries.remove(&Waiter::Join(*number));
            }
        }
        let is_ready = self.insert(Waiter::Task(task), waits) == 0;
        if is_ready {
            self.ready.push_back(task);
        }
        is_ready
    }

    /// Makes `waiter` a successor of what is not done of `waits`, and counts those.
    fn insert(&mut self, waiter: Waiter, waits: &Waits) -> usize {
        let tasks = waits.tasks.iter().copied().map(Waiter::Task);
        let mut waiting_for = 0;
        for awaited in tasks.chain(waits.joins.iter().copied().map(Waiter::Join)) {
            if let Some(entry) = self.entries.get_mut(&awaited) {
                entry.successors.push(waiter);
                waiting_for += 1;
            }
        }
        self.entries.insert(waiter, Entry { waiting_for, successors: Vec::new() });
        waiting_for
    }

    /// The tasks that this makes ready go in the order submitted.
    pub fn complete(&mut self, task: TaskId) {
        let mut ready = Vec::new();
        let mut waiters = self.remove(Waiter::Task(task));
        while let Some(waiter) = waiters.pop() {
            let Some(entry) = self.entries.get_mut(&waiter) else { continue };
            entry.waiting_for -= 1;
            if entry.waiting_for == 0 {
                match waiter {
                    Waiter::Task(task) => ready.push(task),
                    Waiter::Join(_) => waiters.extend(self.remove(waiter)),
                }
            }
        }
        ready.sort_unstable();
        self.ready.extend(ready);
    }

    /// Returns its successors.
    fn remove(&mut self, done: Waiter) -> Vec<Waiter> {
        self.entries.remove(&done).map(|entry| entry.successors).unwrap_or_default()
    }
}
