//! What each output was made from, as one graph that is walked forwards and backwards.
//!
//! The flow's sets of writes are nodes too, so that n readers of n writes do not take n squared edges.

use argtape_flow::{AccessIx, Part, Set, TaskIx};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::outputs::Outputs;

/// The most nodes that are visited to list an output's neighbours.
const MOST_NEIGHBOURS: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Node {
    /// Its number is that of the output.
    Output(usize),
    /// A run, and a task of it.
    Task(usize, TaskIx),
    Union,
}

pub(crate) struct Graph {
    nodes: Vec<Node>,
    sources: Vec<Vec<u32>>,
    users: Vec<Vec<u32>>,
    /// Every node, after its sources.
    order: Vec<u32>,
    /// For each run, the number of its first task's node.
    first_task: Vec<usize>,
}

impl Graph {
    /// An output for which `passes_on` holds is not its task's work: it stands for what was there before.
    pub fn of(outputs: &Outputs, passes_on: impl Fn(usize) -> bool) -> Self {
        let mut nodes: Vec<Node> = (0..outputs.list.len()).map(Node::Output).collect();
        let mut first_task = Vec::new();
        for (run, flow) in outputs.flows.iter().enumerate() {
            first_task.push(nodes.len());
            nodes.extend(TaskIx::range(0..flow.task_count()).map(|task| Node::Task(run, task)));
        }
        let sources = vec![Vec::new(); nodes.len()];
        let mut graph = Self { nodes, sources, users: Vec::new(), order: Vec::new(), first_task };
        for (run, flow) in outputs.flows.iter().enumerate() {
            let mut unions = FxHashMap::default();
            for at in flow.in_order() {
                let access = flow.access(at);
                let task = graph.task(run, access.task);
                let past = if access.role.reads() {
                    graph.node_of(outputs, run, access.past, &mut unions)
                } else {
                    None
                };
                graph.sources[task].extend(past);
                match outputs.of_write(run, at) {
                    Some(output) if passes_on(output) => graph.sources[output].extend(past),
                    Some(output) => graph.sources[output].push(task as u32),
                    None => {}
                }
            }
        }
        graph.sort(outputs);
        graph
    }

    fn node_of(
        &mut self,
        outputs: &Outputs,
        run: usize,
        set: Set,
        unions: &mut FxHashMap<Set, u32>,
    ) -> Option<u32> {
        let (left, right) = match outputs.flows[run].sets.part(set) {
            Part::Unwritten => return None,
            Part::Write(write) => return outputs.of_write(run, write).map(|output| output as u32),
            Part::Union(left, right) => (left, right),
        };
        if let Some(&known) = unions.get(&set) {
            return Some(known);
        }
        let halves = [left, right].map(|half| self.node_of(outputs, run, half, unions));
        let node = match halves {
            [Some(left), Some(right)] if left != right => {
                self.nodes.push(Node::Union);
                self.sources.push(vec![left, right]);
                self.nodes.len() as u32 - 1
            }
            [left, right] => left.or(right)?,
        };
        unions.insert(set, node);
        Some(node)
    }

    /// Orders the nodes. Members of groups can feed each other; the edge that would close such a cycle is dropped.
    fn sort(&mut self, outputs: &Outputs) {
        let mut seen = vec![false; self.nodes.len()];
        let mut is_placed = vec![false; self.nodes.len()];
        let tasks = outputs.flows.iter().enumerate().flat_map(|(run, flow)| {
            let first = self.first_task[run];
            flow.order.sequence().iter().map(move |task| first + task.position())
        });
        let roots: Vec<usize> = tasks.chain(0..self.nodes.len()).collect();
        for root in roots {
            if std::mem::replace(&mut seen[root], true) {
                continue;
            }
            let mut path = vec![(root, 0)];
            while let Some((node, next)) = path.pop() {
                if let Some(&source) = self.sources[node].get(next) {
                    path.push((node, next + 1));
                    if !std::mem::replace(&mut seen[source as usize], true) {
                        path.push((source as usize, 0));
                    }
                    continue;
                }
                self.sources[node].retain(|&source| is_placed[source as usize]);
                is_placed[node] = true;
                self.order.push(node as u32);
            }
        }
        self.users = vec![Vec::new(); self.nodes.len()];
        for (node, sources) in self.sources.iter().enumerate() {
            for &source in sources {
                self.users[source as usize].push(node as u32);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// A task's node.
    pub fn task(&self, run: usize, task: TaskIx) -> usize {
        self.first_task[run] + task.position()
    }

    /// Every node with its number, each after those that it was made from.
    pub fn in_order(&self) -> impl DoubleEndedIterator<Item = (usize, Node)> {
        self.order.iter().map(|&node| (node as usize, self.nodes[node as usize]))
    }

    pub fn sources(&self, node: usize) -> impl Iterator<Item = usize> {
        self.sources[node].iter().map(|&source| source as usize)
    }

    pub fn users(&self, node: usize) -> impl Iterator<Item = usize> {
        self.users[node].iter().map(|&user| user as usize)
    }

    pub fn has_users(&self, node: usize) -> bool {
        !self.users[node].is_empty()
    }

    /// The nodes for which `is_end` holds that `edges` lead to first; none if there are many.
    fn next(&self, from: usize, edges: &[Vec<u32>], is_end: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut seen = FxHashSet::default();
        let mut pending = vec![from];
        let mut ends = Vec::new();
        while let Some(node) = pending.pop() {
            if seen.len() + edges[node].len() > MOST_NEIGHBOURS {
                return Vec::new();
            }
            for next in edges[node].iter().map(|&next| next as usize).filter(|&next| seen.insert(next)) {
                if is_end(next) { ends.push(next) } else { pending.push(next) }
            }
        }
        ends
    }

    /// The outputs that an output's tasks read; none if there are many.
    pub fn inputs_of(&self, output: usize) -> Vec<usize> {
        self.next(output, &self.sources, |node| matches!(self.nodes[node], Node::Output(_)))
    }

    /// The slots through which later tasks read an output's buffer; none if there are many.
    pub fn readers_of(&self, outputs: &Outputs, output: usize) -> Vec<AccessIx> {
        let flow = outputs.flow(output);
        let Some(buffer) = outputs.access(output).buffer else { return Vec::new() };
        let mut reads = Vec::new();
        for node in self.next(output, &self.users, |node| matches!(self.nodes[node], Node::Task(..))) {
            if let Node::Task(_, task) = self.nodes[node] {
                reads.extend(flow.reads_of(task).filter(|&read| flow.access(read).buffer == Some(buffer)));
            }
        }
        reads
    }
}
