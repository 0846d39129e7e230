//! A value for each task, which takes no room up to the first that is set. In most runs none ever is.

use std::ops::{Index, IndexMut};

use argtape_flow::TaskIx;

#[derive(Debug, Default)]
pub(crate) struct ByTask<T> {
    values: Vec<T>,
    /// That of every task past `values`.
    blank: T,
}

impl<T> Index<TaskIx> for ByTask<T> {
    type Output = T;

    fn index(&self, task: TaskIx) -> &T {
        self.values.get(task.position()).unwrap_or(&self.blank)
    }
}

impl<T: Default> IndexMut<TaskIx> for ByTask<T> {
    fn index_mut(&mut self, task: TaskIx) -> &mut T {
        if task.position() >= self.values.len() {
            self.values.resize_with(task.position() + 1, T::default);
        }
        &mut self.values[task]
    }
}
