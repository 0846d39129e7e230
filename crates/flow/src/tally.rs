//! Tells whether a task has edges to all the writers in a set, for a series of tasks and sets that change little.
//!
//! Joins and unions are counted by how many of those above hold them. Going from one question to the next then opens
//! only the ones that come or go.

use crate::TaskIx;
use crate::flow::Flow;
use crate::graph::Graph;
use crate::sets::{Part, Set, Sets};

pub(crate) struct Tally<'a> {
    flow: &'a Flow,
    graph: &'a Graph,
    sets: &'a Sets,
    /// For each node of the graph, how often the present task's edges lead to it.
    reached: Vec<u32>,
    /// For each task, how often the present set holds a write of it, and the same for each union.
    wanted: Vec<u32>,
    unions: Vec<u32>,
    /// The tasks that are wanted and not reached.
    missing: usize,
    present: Option<(TaskIx, Set)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Move {
    Comes,
    Goes,
}

impl Move {
    /// Returns whether the count leaves zero or reaches it.
    fn count(self, count: &mut u32) -> bool {
        let before = *count;
        *count = if self == Self::Comes { before + 1 } else { before - 1 };
        before == 0 || *count == 0
    }
}

impl<'a> Tally<'a> {
    pub fn new(flow: &'a Flow, graph: &'a Graph, sets: &'a Sets) -> Self {
        Self {
            flow,
            graph,
            sets,
            reached: vec![0; graph.node_count()],
            wanted: vec![0; flow.task_count()],
            unions: vec![0; sets.union_count()],
            missing: 0,
            present: None,
        }
    }

    pub fn reaches_all(&mut self, task: TaskIx, writes: Set) -> bool {
        self.move_task(task, Move::Comes);
        self.move_set(writes, Move::Comes);
        if let Some((task, writes)) = self.present.replace((task, writes)) {
            self.move_task(task, Move::Goes);
            self.move_set(writes, Move::Goes);
        }
        self.missing == 0
    }

    fn move_task(&mut self, task: TaskIx, way: Move) {
        let mut pending = self.graph.of(task).to_vec();
        while let Some(node) = pending.pop() {
            if !way.count(&mut self.reached[node]) {
                continue;
            }
            if self.graph.is_join(node) {
                pending.extend(self.graph.of(node));
            } else if self.wanted[node] > 0 {
                self.missing = if way == Move::Comes { self.missing - 1 } else { self.missing + 1 };
            }
        }
    }

    fn move_set(&mut self, set: Set, way: Move) {
        match self.sets.part(set) {
            Part::Unwritten => {}
            Part::Write(write) => {
                let task = self.flow.access(write).task;
                if way.count(&mut self.wanted[task]) && self.reached[task] == 0 {
                    self.missing = if way == Move::Comes { self.missing + 1 } else { self.missing - 1 };
                }
            }
            Part::Union(left, right) => {
                if set.union_index().is_some_and(|at| way.count(&mut self.unions[at])) {
                    self.move_set(left, way);
                    self.move_set(right, way);
                }
            }
        }
    }
}
