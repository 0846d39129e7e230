//! The order that dependencies put on a run's tasks.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::sync::{Arc, OnceLock};

use argtape_abi::TaskId;
use argtape_model::{Facts, Run, Task, TaskTable};

use crate::TaskIx;

/// How many long paths through the graph serve as landmarks.
const PATHS: usize = 4;

/// For each landmark path, a place along it.
pub(crate) type Marks = [u32; PATHS];

/// A run's dependency graph.
#[derive(Debug)]
pub struct Order {
    tasks: Arc<TaskTable>,
    /// Task `t` waits for `edges[starts[t]..starts[t + 1]]`, which ascend.
    starts: Vec<usize>,
    edges: Vec<TaskIx>,
    sequence: Vec<TaskIx>,
    /// The inverse of `sequence`.
    steps: Vec<u32>,
    /// Whether all that a task waits for, directly or not, is in the graph.
    known: Vec<bool>,
    labels: OnceLock<Labels>,
}

impl Order {
    /// The order of these tasks. A dependency on a task that is not in the table is dropped, as is
    /// one that would close a cycle.
    pub fn of(run: &Run) -> crate::Result<Self> {
        Ok(Self::with_edges(run.tasks()?, run.meta().facts, Vec::new()))
    }

    /// As [`Order::of`], with more edges, each a task and one that it waits for.
    pub(crate) fn with_edges(tasks: Arc<TaskTable>, facts: Facts, mut pairs: Vec<(TaskIx, TaskIx)>) -> Self {
        for (task, at) in tasks.iter().zip(TaskIx::range(0..tasks.len())) {
            pairs.extend(task.deps().iter().filter_map(|&dep| Some((at, TaskIx::new(tasks.position(dep)?)))));
        }
        pairs.retain(|(task, dep)| task != dep);
        pairs.sort_unstable();
        pairs.dedup();
        let sequence = sequence(tasks.len(), &mut pairs);
        let mut steps = vec![0; tasks.len()];
        sequence.iter().zip(0..).for_each(|(&task, step)| steps[task] = step);
        pairs.retain(|&(task, dep)| steps[dep] < steps[task]);
        let starts = starts(tasks.len(), pairs.iter().map(|&(task, _)| task));
        let edges = pairs.iter().map(|&(_, dep)| dep).collect();
        let mut order =
            Self { tasks, starts, edges, sequence, steps, known: Vec::new(), labels: OnceLock::new() };
        order.known = order.find_known(facts);
        order
    }

    /// A source that leaves out unmarked tasks has led their dependencies around them. In any other, a task that is
    /// missing took its own dependencies with it.
    fn find_known(&self, facts: Facts) -> Vec<bool> {
        let is_bridged = !facts.lists_every_task && !facts.is_subset;
        let mut known = vec![false; self.sequence.len()];
        for &task in &self.sequence {
            let Some(deps) = &self.task(task).deps else { continue };
            let all_listed = is_bridged || deps.iter().all(|&dep| self.tasks.position(dep).is_some());
            known[task] = all_listed && self.deps(task).iter().all(|&dep| known[dep]);
        }
        known
    }

    /// Every task, each after all that it depends on; otherwise the earliest submitted first.
    pub fn tasks(&self) -> impl DoubleEndedIterator<Item = &Task> + ExactSizeIterator {
        self.sequence.iter().map(|&task| self.task(task))
    }

    /// Whether `later` waits for `earlier`, directly or through other tasks.
    pub fn precedes(&self, earlier: TaskId, later: TaskId) -> bool {
        let mut unlimited = u64::MAX;
        let positions = self.position(earlier).zip(self.position(later));
        positions.is_some_and(|(earlier, later)| self.reaches(earlier, later, &mut unlimited) == Some(true))
    }

    /// The same by position. It is `None` where dependencies are unknown, or once the search has used up `budget`.
    pub fn waits_for(&self, later: TaskIx, earlier: TaskIx, budget: &mut u64) -> Option<bool> {
        let found = self.reaches(earlier, later, budget)?;
        let is_certain = self.is_known(later) && self.task(earlier).deps.is_some();
        (found || is_certain).then_some(found)
    }

    /// Whether it is certain that neither of two tasks waits for the other.
    pub fn are_unordered(&self, one: TaskIx, other: TaskIx, budget: &mut u64) -> bool {
        let (earlier, later) = if self.step(one) < self.step(other) { (one, other) } else { (other, one) };
        one != other && self.waits_for(later, earlier, budget) == Some(false)
    }

    /// Whether all that the task waits for, directly or not, is known.
    pub fn is_known(&self, task: TaskIx) -> bool {
        self.known[task]
    }

    /// The task at a position.
    pub fn task(&self, task: TaskIx) -> &Task {
        &self.tasks[task.position()]
    }

    /// The position of a task.
    pub fn position(&self, id: TaskId) -> Option<TaskIx> {
        self.tasks.position(id).map(TaskIx::new)
    }

    /// The positions of [`Order::tasks`].
    pub fn sequence(&self) -> &[TaskIx] {
        &self.sequence
    }

    /// Where the task is in [`Order::sequence`].
    pub fn step(&self, task: TaskIx) -> u32 {
        self.steps[task]
    }

    /// The tasks that it waits for directly, ascending.
    pub fn deps(&self, task: TaskIx) -> &[TaskIx] {
        &self.edges[self.starts[task]..self.starts[task.position() + 1]]
    }

    pub(crate) fn edge_count(&self) -> usize {
        self.edges.len()
    }

    /// The first place on each landmark path that waits for `task`, and the last that it waits for.
    /// One task precedes another if, on some path, its first is no later than the other's last.
    pub(crate) fn marks(&self, task: TaskIx) -> (Marks, Marks) {
        let label = &self.labels().0[task];
        (label.first_below, label.last_above)
    }

    /// As [`Order::precedes`]. Each edge searched costs one of `budget`; `None` when that runs out.
    pub(crate) fn reaches(&self, earlier: TaskIx, later: TaskIx, budget: &mut u64) -> Option<bool> {
        if self.step(earlier) >= self.step(later) {
            return Some(false);
        }
        if self.deps(later).binary_search(&earlier).is_ok() {
            return Some(true);
        }
        let labels = &self.labels().0;
        let from = &labels[earlier];
        let (mut stack, mut seen) = (vec![later], HashSet::new());
        while let Some(task) = stack.pop() {
            match from.reaches(&labels[task]) {
                Some(true) => return Some(true),
                Some(false) => {}
                None => {
                    *budget = budget.checked_sub(self.deps(task).len() as u64)?;
                    let deps = self.deps(task).iter().rev().copied();
                    stack
                        .extend(deps.filter(|&dep| self.step(dep) >= self.step(earlier) && seen.insert(dep)));
                }
            }
        }
        Some(false)
    }

    fn labels(&self) -> &Labels {
        self.labels.get_or_init(|| Labels::of(self))
    }
}

/// Where each key's entries start in a list that is sorted by key, and where the last ends.
fn starts(keys: usize, entries: impl Iterator<Item = TaskIx>) -> Vec<usize> {
    let mut starts = vec![0; keys + 1];
    entries.for_each(|key| starts[key.position() + 1] += 1);
    (0..keys).for_each(|key| starts[key + 1] += starts[key]);
    starts
}

/// Kahn's algorithm, lowest position first. `pairs` is sorted, and is left so.
fn sequence(count: usize, pairs: &mut [(TaskIx, TaskIx)]) -> Vec<TaskIx> {
    if pairs.iter().all(|(task, dep)| dep < task) {
        return TaskIx::range(0..count).collect();
    }
    let mut waiting = vec![0u32; count];
    pairs.iter().for_each(|&(task, _)| waiting[task] += 1);
    pairs.sort_unstable_by_key(|&(_, dep)| dep);
    let starts = starts(count, pairs.iter().map(|&(_, dep)| dep));
    let mut ready: BinaryHeap<_> = (0..count).filter(|&task| waiting[task] == 0).map(Reverse).collect();
    let (mut placed, mut sequence) = (vec![false; count], Vec::with_capacity(count));
    let mut in_cycles = 0..count;
    while let Some(task) = ready.pop().map(|task| task.0).or_else(|| in_cycles.find(|&task| !placed[task])) {
        placed[task] = true;
        sequence.push(TaskIx::new(task));
        for &(next, _) in &pairs[starts[task]..starts[task + 1]] {
            let next = next.position();
            waiting[next] -= 1;
            if waiting[next] == 0 && !placed[next] {
                ready.push(Reverse(next));
            }
        }
    }
    pairs.sort_unstable();
    sequence
}

/// A few numbers a task that answer most questions of order without a search.
#[derive(Debug)]
struct Labels(Vec<Label>);

#[derive(Debug, Clone, Copy)]
struct Label {
    /// Edges on the longest path that ends here.
    depth: u32,
    /// In a spanning forest, this task and those below it are numbered `number..number + size`.
    number: u32,
    size: u32,
    /// Places count from 1: `u32::MAX` and 0 mean none.
    first_below: Marks,
    last_above: Marks,
}

impl Label {
    fn reaches(&self, later: &Self) -> Option<bool> {
        let on_some_path = |test: &dyn Fn(usize) -> bool| (0..PATHS).any(test);
        if (self.number..self.number + self.size).contains(&later.number)
            || on_some_path(&|path| self.first_below[path] <= later.last_above[path])
        {
            return Some(true);
        }
        let impossible = self.depth >= later.depth
            || on_some_path(&|path| self.first_below[path] > later.first_below[path])
            || on_some_path(&|path| self.last_above[path] > later.last_above[path]);
        impossible.then_some(false)
    }
}

impl Labels {
    fn of(order: &Order) -> Self {
        let blank =
            Label { depth: 0, number: 0, size: 1, first_below: [u32::MAX; PATHS], last_above: [0; PATHS] };
        let mut labels = Self(vec![blank; order.sequence.len()]);
        labels.number_forest(order);
        labels.mark_paths(order);
        labels
    }

    fn number_forest(&mut self, order: &Order) {
        let labels = &mut self.0;
        let mut parents = vec![None; labels.len()];
        for &task in &order.sequence {
            let deepest =
                order.deps(task).iter().map(|&dep| dep.position()).max_by_key(|&dep| labels[dep].depth);
            labels[task].depth = deepest.map_or(0, |dep| labels[dep].depth + 1);
            parents[task] = deepest;
        }
        for &task in order.sequence.iter().rev() {
            if let Some(parent) = parents[task] {
                labels[parent].size += labels[task].size;
            }
        }
        let (mut free, mut free_root) = (vec![0; labels.len()], 0);
        for task in order.sequence.iter().map(|&task| task.position()) {
            let next = parents[task].map_or(&mut free_root, |parent| &mut free[parent]);
            labels[task].number = *next;
            *next += labels[task].size;
            free[task] = labels[task].number + 1;
        }
    }

    /// Each path is the one with the most tasks that no earlier path has. The first passes through
    /// every barrier.
    fn mark_paths(&mut self, order: &Order) {
        let labels = &mut self.0;
        let (mut taken, mut gain) = (vec![false; labels.len()], vec![0u32; labels.len()]);
        for path in 0..PATHS {
            let best = |tasks: &[TaskIx], gain: &[u32]| tasks.iter().copied().max_by_key(|&task| gain[task]);
            for &task in &order.sequence {
                let above = best(order.deps(task), &gain).map_or(0, |dep| gain[dep]);
                gain[task] = above + u32::from(!taken[task]);
            }
            let last = best(&order.sequence, &gain);
            for task in std::iter::successors(last, |&task| best(order.deps(task), &gain)) {
                let label = &mut labels[task];
                (label.first_below[path], label.last_above[path]) = (label.depth + 1, label.depth + 1);
                taken[task] = true;
            }
        }
        for &task in &order.sequence {
            for &dep in order.deps(task) {
                let above = labels[dep].last_above;
                let own = &mut labels[task].last_above;
                *own = std::array::from_fn(|path| own[path].max(above[path]));
            }
        }
        for &task in order.sequence.iter().rev() {
            let below = labels[task].first_below;
            for &dep in order.deps(task) {
                let own = &mut labels[dep].first_below;
                *own = std::array::from_fn(|path| own[path].min(below[path]));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::tests::seeded;

    fn order(deps: &[Vec<u64>]) -> Order {
        let task = |(deps, id): (&Vec<u64>, u64)| {
            let mut task = Task::new(TaskId(id));
            task.deps = Some(deps.iter().copied().map(TaskId).collect());
            task
        };
        let tasks = TaskTable::new(deps.iter().zip(0..).map(task).collect());
        Order::with_edges(tasks.into(), Facts::RECORDED, Vec::new())
    }

    #[test]
    fn a_task_comes_after_a_dependency_with_a_higher_id_and_a_cycle_loses_no_task() {
        let ids = |order: Order| order.tasks().map(|task| task.id.0).collect::<Vec<_>>();
        assert_eq!(ids(order(&[vec![2], vec![], vec![99]])), [1, 2, 0]);
        assert_eq!(ids(order(&[vec![1], vec![0], vec![1]])), [0, 1, 2]);
    }

    proptest! {
        #![proptest_config(seeded(64))]
        #[test]
        fn precedes_is_the_transitive_closure(picks in prop::collection::vec(prop::collection::vec(1..12u64, 0..3), 1..60)) {
            let deps: Vec<Vec<u64>> =
                picks.iter().zip(0u64..).map(|(backs, id)| backs.iter().filter_map(|&back| id.checked_sub(back)).collect()).collect();
            let order = order(&deps);
            let mut above: Vec<u64> = Vec::new();
            for (own, later) in deps.iter().zip(0..) {
                above.push(own.iter().fold(0, |bits, &dep| bits | 1 << dep | above[dep as usize]));
                for earlier in 0..deps.len() as u64 {
                    prop_assert_eq!(order.precedes(TaskId(earlier), TaskId(later)), above[later as usize] >> earlier & 1 == 1);
                }
            }
        }
    }
}
