//! Numbers that tell, for most pairs of tasks, whether one waits for the other.

use crate::TaskIx;
use crate::graph::Graph;

/// How many long paths through the graph serve as landmarks.
const PATHS: usize = 4;

/// For each landmark path, a place along it.
pub(crate) type Marks = [u32; PATHS];

/// A few numbers a node that answer most questions of order without a search.
#[derive(Debug)]
pub(crate) struct Labels(pub Vec<Label>);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Label {
    /// Edges on the longest path that ends here.
    depth: u32,
    /// In a spanning forest, this task and those below it are numbered `number..number + size`.
    number: u32,
    size: u32,
    /// Places count from 1: `u32::MAX` and 0 mean none.
    pub first_below: Marks,
    pub last_above: Marks,
}

impl Label {
    pub fn reaches(&self, later: &Self) -> Option<bool> {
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
    /// `sequence` has every node after those that it waits for.
    pub fn of(graph: &Graph, sequence: &[TaskIx]) -> Self {
        let blank =
            Label { depth: 0, number: 0, size: 1, first_below: [u32::MAX; PATHS], last_above: [0; PATHS] };
        let mut labels = Self(vec![blank; sequence.len()]);
        labels.number_forest(graph, sequence);
        labels.mark_paths(graph, sequence);
        labels
    }

    fn number_forest(&mut self, graph: &Graph, sequence: &[TaskIx]) {
        let labels = &mut self.0;
        let mut parents = vec![None; labels.len()];
        for &task in sequence {
            let deepest =
                graph.of(task).iter().map(|&dep| dep.position()).max_by_key(|&dep| labels[dep].depth);
            labels[task].depth = deepest.map_or(0, |dep| labels[dep].depth + 1);
            parents[task] = deepest;
        }
        for &task in sequence.iter().rev() {
            if let Some(parent) = parents[task] {
                labels[parent].size += labels[task].size;
            }
        }
        let mut free = vec![0; labels.len()];
        let mut free_root = 0;
        for task in sequence.iter().map(|&task| task.position()) {
            let next = parents[task].map_or(&mut free_root, |parent| &mut free[parent]);
            labels[task].number = *next;
            *next += labels[task].size;
            free[task] = labels[task].number + 1;
        }
    }

    /// Each path is the one with the most tasks that no earlier path has. The first passes through
    /// every barrier.
    fn mark_paths(&mut self, graph: &Graph, sequence: &[TaskIx]) {
        let labels = &mut self.0;
        let mut taken = vec![false; labels.len()];
        let mut gain = vec![0u32; labels.len()];
        for path in 0..PATHS {
            let best = |tasks: &[TaskIx], gain: &[u32]| tasks.iter().copied().max_by_key(|&task| gain[task]);
            for &task in sequence {
                let above = best(graph.of(task), &gain).map_or(0, |dep| gain[dep]);
                gain[task] = above + u32::from(!taken[task] && !graph.is_join(task));
            }
            let last = best(sequence, &gain);
            for task in std::iter::successors(last, |&task| best(graph.of(task), &gain)) {
                let label = &mut labels[task];
                label.first_below[path] = label.depth + 1;
                label.last_above[path] = label.depth + 1;
                taken[task] = true;
            }
        }
        for &task in sequence {
            for &dep in graph.of(task) {
                let above = labels[dep].last_above;
                let own = &mut labels[task].last_above;
                *own = std::array::from_fn(|path| own[path].max(above[path]));
            }
        }
        for &task in sequence.iter().rev() {
            let below = labels[task].first_below;
            for &dep in graph.of(task) {
                let own = &mut labels[dep].first_below;
                *own = std::array::from_fn(|path| own[path].min(below[path]));
            }
        }
    }
}
