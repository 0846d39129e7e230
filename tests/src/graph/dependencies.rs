//! The dependencies that a careful programmer gives by hand.

use std::collections::BTreeSet;

use argtape::Role;

use super::model::Graph;
use super::op::Op;

/// Who has used one element since it was last stored.
#[derive(Clone, Default)]
struct Users {
    writers: Vec<usize>,
    readers: Vec<usize>,
    /// While the writers are atomic adds, what each of them waits for.
    before_adds: Option<Vec<usize>>,
}

impl Users {
    fn read(&mut self, task: usize, after: &mut BTreeSet<usize>) {
        after.extend(&self.writers);
        self.readers.push(task);
    }

    fn write(&mut self, task: usize, after: &mut BTreeSet<usize>) {
        after.extend(self.writers.iter().chain(&self.readers));
        *self = Self { writers: vec![task], ..Self::default() };
    }

    fn add(&mut self, task: usize, after: &mut BTreeSet<usize>) {
        if self.before_adds.is_none() || !self.readers.is_empty() {
            self.before_adds = Some(self.writers.drain(..).chain(self.readers.drain(..)).collect());
        }
        after.extend(self.before_adds.iter().flatten());
        self.writers.push(task);
    }
}

impl Graph {
    /// Makes each task wait for those whose parts clash with its own. Atomic adds do not wait for each other.
    pub fn add_dependencies(&mut self) {
        let mut users = vec![Vec::new(); self.buffers.len()];
        for argument in
            self.tasks.iter().flat_map(|task| &task.tensors).filter(|argument| argument.role.writes())
        {
            let buffer = argument.view.buffer;
            users[buffer].resize(self.buffers[buffer].elements(), Users::default());
        }
        for (id, task) in self.tasks.iter_mut().enumerate() {
            task.after.clear();
            for argument in &task.tensors {
                let users = &mut users[argument.view.buffer];
                if users.is_empty() {
                    continue;
                }
                for element in argument.part.elements() {
                    if argument.role == Role::Input {
                        users[element].read(id, &mut task.after);
                    } else if self.kernels[task.func].op == Op::SplitK {
                        users[element].add(id, &mut task.after);
                    } else {
                        users[element].write(id, &mut task.after);
                    }
                }
            }
            task.after.remove(&id);
        }
    }

    /// Whether `later` waits for `earlier`, directly or not.
    pub(crate) fn orders(&self, earlier: usize, later: usize) -> bool {
        let mut waiting = BTreeSet::from([earlier]);
        for id in earlier + 1..=later {
            if !self.tasks[id].after.is_disjoint(&waiting) {
                waiting.insert(id);
            }
        }
        waiting.contains(&later)
    }
}
