//! The order that dependencies put on a run's tasks.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use argtape_abi::TaskId;
use argtape_model::{Deps, Facts, JoinId, Joins, Run, Task, TaskTable};

use crate::TaskIx;
use crate::graph::Graph;
use crate::labels::{Labels, Marks};

/// A run's dependency graph.
#[derive(Debug)]
pub struct Order {
    tasks: Arc<TaskTable>,
    /// From each task and join to what it waits for.
    pub(crate) graph: Graph,
    sequence: Vec<TaskIx>,
    /// The inverse of `sequence`, and then for each join the step of its last task.
    steps: Vec<u32>,
    /// For each join, the step of its first task.
    first_steps: Vec<u32>,
    /// Whether all that a task or join waits for, directly or not, is in the graph.
    known: Vec<bool>,
    labels: OnceLock<Labels>,
    followers: OnceLock<Graph>,
}

/// The graph of `tasks`, with `pairs` as more edges, and for each node whether it lacks none of its own.
fn graph(tasks: &TaskTable, facts: Facts, mut pairs: Vec<(TaskIx, TaskIx)>) -> (Graph, Vec<bool>) {
    // A source that leaves out unmarked tasks has led their dependencies around them. In any other, a task that is
    // missing took its own dependencies with it.
    let is_bridged = !facts.lists_every_task && !facts.is_subset;
    let mut add = |node: usize, deps: &[TaskId], joins: &[JoinId]| {
        let before = pairs.len();
        let found = deps.iter().filter_map(|&dep| tasks.position(dep));
        pairs.extend(found.map(|dep| (TaskIx::new(node), TaskIx::new(dep))));
        let has_all = pairs.len() - before == deps.len();
        pairs.extend(joins.iter().map(|it| (TaskIx::new(node), TaskIx::new(tasks.len() + it.position()))));
        has_all || is_bridged
    };
    let mut table: Option<Arc<Joins>> = None;
    let mut is_whole = Vec::with_capacity(tasks.len());
    for (node, task) in tasks.peek_all().enumerate() {
        let joins = task.deps.as_ref().and_then(Deps::joins);
        let joins = joins.filter(|&(_, own)| Arc::ptr_eq(own, table.get_or_insert_with(|| own.clone())));
        is_whole.push(match (&task.deps, joins) {
            (None, _) => false,
            (Some(deps), Some((joins, _))) => add(node, deps.listed(), joins),
            (Some(deps), None) => add(node, deps, &[]),
        });
    }
    for join in table.iter().flat_map(|table| table.all()) {
        is_whole.push(add(is_whole.len(), &join.tasks, &join.joins) && !join.is_lost);
    }
    pairs.retain(|(node, dep)| node != dep);
    (Graph::new(tasks.len(), is_whole.len(), pairs), is_whole)
}

impl Order {
    /// The order of these tasks. A dependency on a task that is not in the table is dropped, as is
    /// one that would close a cycle.
    pub fn of(run: &Run) -> crate::Result<Self> {
        Ok(Self::with_edges(run.tasks()?, run.meta().facts, Vec::new()))
    }

    /// As [`Order::of`], with more edges, each a task and one that it waits for.
    pub(crate) fn with_edges(tasks: Arc<TaskTable>, facts: Facts, pairs: Vec<(TaskIx, TaskIx)>) -> Self {
        let (mut graph, mut known) = graph(&tasks, facts, pairs);
        let sequence = graph.sequence();
        let mut steps = vec![0; tasks.len()];
        for (&task, step) in sequence.iter().zip(0..) {
            steps[task] = step;
        }
        let bounds = graph.bounds(|task| steps[task]);
        let first_steps = bounds.iter().map(|bounds| bounds.map_or(u32::MAX, |it| it.0)).collect();
        steps.extend(bounds.iter().map(|bounds| bounds.map_or(0, |it| it.1)));

        let is_empty = |join: TaskIx| bounds[join.position() - tasks.len()].is_none();
        // What a join lacks must reach those who wait for it before it is dropped: for being empty, or for a cycle.
        for node in graph.joins().chain(sequence.iter().copied()) {
            let is_in_time = |join| graph.is_join(node) || is_empty(join) || steps[join] < steps[node];
            known[node] =
                known[node] && graph.parts(node).1.iter().all(|&join| known[join] && is_in_time(join));
        }
        graph.retain(|node, dep| {
            let is_join = |node: TaskIx| node.position() >= tasks.len();
            (is_join(node) || steps[dep] < steps[node]) && !(is_join(dep) && is_empty(dep))
        });
        let mut order = Self {
            tasks,
            graph,
            sequence,
            steps,
            first_steps,
            known,
            labels: Default::default(),
            followers: Default::default(),
        };
        for node in order.nodes().into_owned() {
            order.known[node] = order.known[node] && order.graph.of(node).iter().all(|&dep| order.known[dep]);
        }
        order
    }

    /// Every task and join, each after what it waits for.
    fn nodes(&self) -> Cow<'_, [TaskIx]> {
        let mut nodes = Cow::Borrowed(&self.sequence[..]);
        if self.has_joins() {
            nodes.to_mut().extend(self.graph.joins());
            nodes.to_mut().sort_by_key(|&node| self.steps[node]);
        }
        nodes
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
        let is_certain = || self.is_known(later) && self.peek(earlier).deps.is_some();
        (found || is_certain()).then_some(found)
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
        self.tasks.at(task.position())
    }

    /// The same, for a pass over the whole run: see [`TaskTable::peek`].
    #[inline]
    pub fn peek(&self, task: TaskIx) -> Cow<'_, Task> {
        self.tasks.peek(task.position())
    }

    /// As [`Order::tasks`], through [`Order::peek`].
    pub fn peek_all(&self) -> impl Iterator<Item = Cow<'_, Task>> {
        self.sequence.iter().map(|&task| self.peek(task))
    }

    /// The id of the task at a position.
    #[inline]
    pub fn id(&self, task: TaskIx) -> TaskId {
        self.tasks.id(task.position()).expect("a task of this run")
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
    #[inline]
    pub fn step(&self, task: TaskIx) -> u32 {
        self.steps[task]
    }

    /// The tasks that it waits for directly, ascending. Through joins they can be most of the run, so a pass over all
    /// tasks uses a [`DepFold`](crate::DepFold).
    pub fn deps(&self, task: TaskIx) -> Cow<'_, [TaskIx]> {
        match self.graph.parts(task) {
            (listed, []) => listed.into(),
            _ => self.graph.tasks_of(task, |_| true).into(),
        }
    }

    /// Whether `earlier` is among the [`Order::deps`] of `later`.
    pub fn waits_directly(&self, later: TaskIx, earlier: TaskIx) -> bool {
        let may_hold = |join: TaskIx| {
            (self.first_steps[self.graph.join_position(join)]..=self.steps[join])
                .contains(&self.step(earlier))
        };
        let mut seen = HashSet::new();
        let mut pending = Vec::new();
        let mut next = Some(later);
        while let Some(node) = next {
            let (tasks, joins) = self.graph.parts(node);
            if tasks.binary_search(&earlier).is_ok() {
                return true;
            }
            pending.extend(joins.iter().filter(|&&join| may_hold(join) && seen.insert(join)));
            next = pending.pop();
        }
        false
    }

    /// For each task, whether another waits for it.
    pub fn awaited(&self) -> Vec<bool> {
        let mut is_awaited = vec![false; self.graph.node_count()];
        for &node in self.nodes().iter().rev() {
            if is_awaited[node] || !self.graph.is_join(node) {
                for &dep in self.graph.of(node).iter() {
                    is_awaited[dep] = true;
                }
            }
        }
        is_awaited.truncate(self.sequence.len());
        is_awaited
    }

    pub(crate) fn has_joins(&self) -> bool {
        self.graph.joins().len() > 0
    }

    /// From each task and join to what waits for it.
    pub(crate) fn followers(&self) -> &Graph {
        self.followers.get_or_init(|| self.graph.reversed())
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
        let (listed, joins) = self.graph.parts(later);
        if listed.binary_search(&earlier).is_ok() {
            return Some(true);
        }
        let labels = &self.labels().0;
        let from = &labels[earlier];
        // A direct dependency costs nothing, also where a join holds it.
        if !joins.is_empty() && from.reaches(&labels[later]).is_none() && self.waits_directly(later, earlier)
        {
            return Some(true);
        }
        let mut stack = vec![later];
        let mut seen = HashSet::new();
        while let Some(task) = stack.pop() {
            match from.reaches(&labels[task]) {
                Some(true) => return Some(true),
                Some(false) => {}
                None => {
                    *budget = budget.checked_sub(self.graph.of(task).len() as u64)?;
                    let deps = self.graph.of(task).iter().rev().copied();
                    stack
                        .extend(deps.filter(|&dep| self.step(dep) >= self.step(earlier) && seen.insert(dep)));
                }
            }
        }
        Some(false)
    }

    fn labels(&self) -> &Labels {
        self.labels.get_or_init(|| Labels::of(&self.graph, &self.nodes()))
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
