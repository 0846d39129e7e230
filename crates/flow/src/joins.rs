//! Questions about the dependencies of every task, answered once for each join.

use std::collections::HashMap;

use argtape_abi::TaskId;
use argtape_model::Deps;

use crate::TaskIx;
use crate::order::Order;

/// Steps of search for whether a join is implied by another dependency.
const IMPLIED_BUDGET: u64 = 256;

/// Sums a value over the tasks that one waits for directly, and remembers each join's sum.
pub struct DepFold<'a, T> {
    order: &'a Order,
    /// A join has one only while all those within it do.
    sums: Vec<Option<T>>,
    none: T,
    add: fn(T, T) -> T,
}

impl<'a> DepFold<'a, bool> {
    /// One that tells whether any of them passes a test.
    pub fn any(order: &'a Order) -> Self {
        Self::new(order, false, |a, b| a | b)
    }
}

impl<'a, T: Copy> DepFold<'a, T> {
    /// `add` must not care for order or repeats, as `max` and `or` do not. `none` is the sum of no task.
    pub fn new(order: &'a Order, none: T, add: fn(T, T) -> T) -> Self {
        Self { order, sums: vec![None; order.graph.joins().len()], none, add }
    }

    /// `value` must give the same for a task whenever it is asked, unless [`DepFold::forget`] is told.
    pub fn sum(&mut self, task: TaskIx, value: impl Fn(TaskIx) -> T) -> T {
        let graph = &self.order.graph;
        let mut pending = graph.parts(task).1.to_vec();
        while let Some(&join) = pending.last() {
            let is_open = |&join: &TaskIx| self.sums[graph.join_position(join)].is_none();
            if !is_open(&join) {
                pending.pop();
            } else if graph.parts(join).1.iter().any(is_open) {
                pending.extend(graph.parts(join).1);
            } else {
                self.sums[graph.join_position(join)] = Some(self.sum_of_parts(join, &value));
            }
        }
        self.sum_of_parts(task, &value)
    }

    fn sum_of_parts(&self, node: TaskIx, value: &impl Fn(TaskIx) -> T) -> T {
        let (tasks, joins) = self.order.graph.parts(node);
        let joined = joins.iter().filter_map(|&join| self.sums[self.order.graph.join_position(join)]);
        tasks.iter().map(|&task| value(task)).chain(joined).fold(self.none, self.add)
    }

    /// The task's value has changed.
    pub fn forget(&mut self, task: TaskIx) {
        if !self.order.has_joins() {
            return;
        }
        let followers = self.order.followers();
        let mut pending = followers.parts(task).1.to_vec();
        while let Some(join) = pending.pop() {
            if self.sums[followers.join_position(join)].take().is_some() {
                pending.extend(followers.parts(join).1);
            }
        }
    }
}

/// Hands a value from tasks to those that they wait for directly, through no join that has had it already.
pub struct DepSpread<'a, T> {
    order: &'a Order,
    passed: HashMap<TaskIx, T>,
}

impl<'a, T: Default> DepSpread<'a, T> {
    /// Nothing has passed yet.
    pub fn new(order: &'a Order) -> Self {
        Self { order, passed: HashMap::new() }
    }

    /// The dependencies of `task`, ascending, but for those in a join for which `add` is false. That adds the value to
    /// what has passed through a join, and tells whether it is new there.
    pub fn deps(&mut self, task: TaskIx, mut add: impl FnMut(&mut T) -> bool) -> Vec<TaskIx> {
        self.order.graph.tasks_of(task, |join| add(self.passed.entry(join).or_default()))
    }
}

/// Lists of dependencies for a format that has no joins. They imply the same order as the whole lists.
pub struct ShortDeps<'a> {
    order: &'a Order,
    /// For each join, the last task that was seen to wait for it.
    waiters: Vec<Option<TaskIx>>,
}

impl<'a> ShortDeps<'a> {
    /// For the tasks of this order.
    pub fn new(order: &'a Order) -> Self {
        Self { order, waiters: vec![None; order.graph.joins().len()] }
    }

    /// A task's dependencies, but for the joins that a task before it has waited for. Ask in the order of the tasks.
    pub fn of(&mut self, task: TaskIx) -> Vec<TaskId> {
        let order = self.order;
        if order.graph.parts(task).1.is_empty() || !order.is_known(task) {
            return order.task(task).deps.as_ref().map(Deps::to_list).unwrap_or_default();
        }
        let is_needed = |join| {
            let waiter = self.waiters[order.graph.join_position(join)].replace(task);
            waiter.is_none_or(|waiter| order.reaches(waiter, task, &mut { IMPLIED_BUDGET }) != Some(true))
        };
        order.graph.tasks_of(task, is_needed).into_iter().map(|dep| order.task(dep).id).collect()
    }
}
