//! Edges between the tasks and joins of a run.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use crate::TaskIx;

/// Its nodes are the tasks, and then the joins, whose numbers go on from the last task's.
#[derive(Debug)]
pub(crate) struct Graph {
    tasks: usize,
    /// Node `n` has `edges[starts[n]..starts[n + 1]]`, which ascend.
    starts: Vec<u32>,
    edges: Vec<TaskIx>,
}

impl Graph {
    /// Each pair is an edge from its first node to its second.
    pub fn new(tasks: usize, nodes: usize, mut pairs: Vec<(TaskIx, TaskIx)>) -> Self {
        pairs.sort_unstable();
        pairs.dedup();
        let mut starts = vec![0; nodes + 1];
        for (from, _) in pairs.iter() {
            starts[from.position() + 1] += 1;
        }
        for node in 0..nodes {
            starts[node + 1] += starts[node];
        }
        Self { tasks, starts, edges: pairs.iter().map(|&(_, to)| to).collect() }
    }

    fn pairs(&self) -> impl Iterator<Item = (TaskIx, TaskIx)> {
        TaskIx::range(0..self.node_count()).flat_map(|from| self.of(from).iter().map(move |&to| (from, to)))
    }

    pub fn reversed(&self) -> Self {
        Self::new(self.tasks, self.node_count(), self.pairs().map(|(from, to)| (to, from)).collect())
    }

    pub fn retain(&mut self, keep: impl Fn(TaskIx, TaskIx) -> bool) {
        if !self.pairs().all(|(from, to)| keep(from, to)) {
            let kept = self.pairs().filter(|&(from, to)| keep(from, to)).collect();
            *self = Self::new(self.tasks, self.node_count(), kept);
        }
    }

    pub fn of(&self, node: TaskIx) -> &[TaskIx] {
        &self.edges[self.starts[node] as usize..self.starts[node.position() + 1] as usize]
    }

    /// The same, as its tasks and its joins.
    pub fn parts(&self, node: TaskIx) -> (&[TaskIx], &[TaskIx]) {
        let edges = self.of(node);
        edges.split_at(edges.partition_point(|&to| !self.is_join(to)))
    }

    pub fn is_join(&self, node: TaskIx) -> bool {
        node.position() >= self.tasks
    }

    /// A join's position among the joins.
    pub fn join_position(&self, join: TaskIx) -> usize {
        join.position() - self.tasks
    }

    pub fn joins(&self) -> impl ExactSizeIterator<Item = TaskIx> + use<> {
        TaskIx::range(self.tasks..self.node_count())
    }

    pub fn node_count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn edge_count(&self) -> usize {
        self.edges.len()
    }

    /// The tasks of a node, ascending, and those of the joins within it that `enter` lets pass. It is asked once a join.
    pub fn tasks_of(&self, node: TaskIx, mut enter: impl FnMut(TaskIx) -> bool) -> Vec<TaskIx> {
        let mut found = Vec::new();
        let mut seen = HashSet::new();
        let mut pending = vec![node];
        while let Some(node) = pending.pop() {
            let (tasks, joins) = self.parts(node);
            found.extend(tasks);
            pending.extend(joins.iter().filter(|&&join| seen.insert(join) && enter(join)));
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    /// For each join, the least and the greatest `value` of its tasks; `None` if it has none.
    pub fn bounds(&self, value: impl Fn(TaskIx) -> u32) -> Vec<Option<(u32, u32)>> {
        let mut bounds: Vec<Option<(u32, u32)>> = Vec::with_capacity(self.joins().len());
        for join in self.joins() {
            let (tasks, joins) = self.parts(join);
            let own = tasks.iter().map(|&task| (value(task), value(task)));
            let inner = joins.iter().filter_map(|&inner| bounds[self.join_position(inner)]);
            bounds.push(own.chain(inner).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))));
        }
        bounds
    }

    /// The tasks, each after those that it has edges to: Kahn's algorithm, lowest position first.
    pub fn sequence(&self) -> Vec<TaskIx> {
        let bounds = self.bounds(|task| task.0);
        let follows_its_deps = |task: TaskIx| {
            let (tasks, joins) = self.parts(task);
            let is_earlier = |&join: &TaskIx| bounds[self.join_position(join)].is_none_or(|it| it.1 < task.0);
            tasks.last().is_none_or(|&last| last < task) && joins.iter().all(is_earlier)
        };
        if TaskIx::range(0..self.tasks).all(follows_its_deps) {
            return TaskIx::range(0..self.tasks).collect();
        }
        let followers = self.reversed();
        let nodes = TaskIx::range(0..self.node_count());
        let mut waiting: Vec<usize> = nodes.clone().map(|node| self.of(node).len()).collect();
        // A join takes no time, so it goes before any task.
        let rank = |node| (self.is_join(node), Reverse(node));
        let mut ready: BinaryHeap<_> = nodes.filter(|&node| waiting[node] == 0).map(rank).collect();
        let mut placed = vec![false; self.node_count()];
        let mut sequence = Vec::with_capacity(self.tasks);
        let mut in_cycles = TaskIx::range(0..self.tasks);
        while let Some(node) = ready.pop().map(|it| it.1.0).or_else(|| in_cycles.find(|&task| !placed[task]))
        {
            placed[node] = true;
            if !self.is_join(node) {
                sequence.push(node);
            }
            for &next in followers.of(node) {
                waiting[next] -= 1;
                if waiting[next] == 0 && !placed[next] {
                    ready.push(rank(next));
                }
            }
        }
        sequence
    }
}
