//! The task graph as SVG: whole when it is small, else the path and what lies next to it.

use std::collections::{BTreeSet, HashMap};

use argtape_flow::{DepFold, Flow, TaskIx};
use maud::{Markup, Render, html};

use super::markup::shown;
use crate::Site;
use crate::diff::Mark;

/// The most tasks that are drawn as boxes.
const MAX_NODES: usize = 300;
/// A graph that is deeper than this would have its cause off the screen.
const MAX_COLUMNS: usize = 11;
/// The most cells in the strip that stands for all tasks.
const MAX_CELLS: usize = 1080;
const BOX: (usize, usize) = (84, 16);
const PITCH: (usize, usize) = (98, 20);

pub(super) struct Graph<'a> {
    flow: &'a Flow,
    marks: &'a [Mark],
    path: Vec<TaskIx>,
}

impl Mark {
    pub(super) fn class(self) -> &'static str {
        match self {
            Self::Fine => "fine",
            Self::Unchecked => "unchecked",
            Self::Close => "close",
            Self::Follows => "follows",
            Self::Root => "root",
        }
    }
}

impl<'a> Graph<'a> {
    /// The path goes from `start` through as many differing tasks as it can.
    pub(super) fn new(flow: &'a Flow, marks: &'a [Mark], start: Option<TaskIx>) -> Self {
        let order = &flow.order;
        // For each task below `start`: the differing tasks on the best path to it, and the step before.
        let mut best: Vec<Option<(u32, Option<TaskIx>)>> = vec![None; marks.len()];
        let mut end = None;
        let mut best_above = DepFold::new(order, None, Ord::max);
        for &task in order.sequence() {
            let above = best_above.sum(task, |dep| Some((best[dep]?.0, Some(dep))));
            let gain = if marks[task] >= Mark::Close { 1 } else { 0 };
            best[task] =
                if Some(task) == start { Some((1, None)) } else { above.map(|(sum, dep)| (sum + gain, dep)) };
            if let Some((sum, _)) = best[task]
                && end.is_none_or(|(most, _)| sum > most)
            {
                end = Some((sum, task));
            }
        }
        let mut path: Vec<TaskIx> =
            std::iter::successors(end.map(|end| end.1), |&task| best[task]?.1).collect();
        path.reverse();
        Self { flow, marks, path }
    }

    pub(super) fn path(&self) -> &[TaskIx] {
        &self.path
    }

    /// The path without its middle, if it is long.
    fn drawn_path(&self) -> Vec<TaskIx> {
        let half = MAX_NODES / 10;
        let mut path = self.path.clone();
        if path.len() > 2 * half {
            path.drain(half..self.path.len() - half);
        }
        path
    }

    /// The number of tasks on the longest path.
    fn depth(&self) -> usize {
        let order = &self.flow.order;
        let mut depths = vec![0; self.marks.len()];
        let mut deepest = DepFold::new(order, 0, usize::max);
        for &task in order.sequence() {
            depths[task] = deepest.sum(task, |dep| depths[dep]) + 1;
        }
        depths.into_iter().max().unwrap_or(0)
    }

    /// The tasks to draw, in order.
    fn nodes(&self, path: &[TaskIx]) -> Vec<TaskIx> {
        let order = &self.flow.order;
        if path.is_empty() || (self.marks.len() <= MAX_NODES && self.depth() <= MAX_COLUMNS) {
            return order.sequence().iter().copied().take(MAX_NODES).collect();
        }
        let with_last_deps =
            |task, most| order.deps(task).into_owned().into_iter().rev().take(most).chain([task]);
        let near = path.iter().flat_map(|&task| with_last_deps(task, 3));
        let bad = order.sequence().iter().copied().filter(|&task| self.marks[task] >= Mark::Follows);
        let others = bad.take(12).flat_map(|task| with_last_deps(task, 2));
        let steps: BTreeSet<u32> = near.chain(others).map(|task| order.step(task)).collect();
        steps.into_iter().map(|step| order.sequence()[step as usize]).collect()
    }

    /// Each task goes right of all that it waits for, and just left of the first that waits for it.
    fn layout(&self, nodes: &[TaskIx], edges: &[(TaskIx, TaskIx)]) -> HashMap<TaskIx, (usize, usize)> {
        let mut columns: HashMap<TaskIx, usize> = nodes.iter().map(|&task| (task, 0)).collect();
        for &(from, to) in edges {
            columns.insert(to, columns[&to].max(columns[&from] + 1));
        }
        for &task in nodes.iter().rev() {
            let next = edges.iter().filter(|edge| edge.0 == task).map(|edge| columns[&edge.1]).min();
            columns.extend(next.map(|next| (task, next - 1)));
        }
        // Each connected part gets a band of rows, so that edges of different parts do not cross.
        let mut parts: HashMap<TaskIx, TaskIx> = nodes.iter().map(|&task| (task, task)).collect();
        for (from, to) in edges {
            let keep = parts[from];
            let drop = parts[to];
            for part in parts.values_mut().filter(|part| **part == drop) {
                *part = keep;
            }
        }
        let mut places = HashMap::new();
        let mut top = 0;
        for first in self.path.first().into_iter().chain(nodes) {
            if places.contains_key(first) {
                continue;
            }
            let mut heights: HashMap<usize, usize> = HashMap::new();
            for task in nodes.iter().filter(|task| parts[task] == parts[first]) {
                let row = heights.entry(columns[task]).or_default();
                places.insert(*task, (columns[task] * PITCH.0 + 1, top + *row * PITCH.1 + 1));
                *row += 1;
            }
            top += heights.into_values().max().unwrap_or(0) * PITCH.1 + 6;
        }
        places
    }

    fn strip(&self) -> Markup {
        let sequence = self.flow.order.sequence();
        let cells = sequence.chunks(sequence.len().div_ceil(MAX_CELLS));
        html! {
            p { "All " (sequence.len()) " tasks, in order:" }
            svg width="100%" height="18" viewBox={ "0 0 " (cells.len()) " 1" } preserveAspectRatio="none"
                shape-rendering="crispEdges" {
                @for (x, cell) in cells.enumerate() {
                    @let worst = cell.iter().map(|&task| self.marks[task]).max().unwrap_or(Mark::Fine);
                    rect class=(worst.class()) x=(x) width="1" height="1" {}
                }
            }
        }
    }

    fn legend(&self) -> Markup {
        let keys = [
            (Mark::Root, "cause"),
            (Mark::Follows, "follows"),
            (Mark::Close, "within tolerance"),
            (Mark::Unchecked, "not compared"),
            (Mark::Fine, "nothing found"),
        ];
        html! {
            p {
                (self.flow.run.place())
                @for (mark, words) in keys.into_iter().filter(|(mark, _)| self.marks.contains(mark)) {
                    span class={ "key " (mark.class()) } {} (words)
                }
                @if self.path.len() > 1 { " \u{a0} The red line leads from the cause to an output." }
            }
        }
    }
}

impl Render for Graph<'_> {
    fn render(&self) -> Markup {
        let order = &self.flow.order;
        let path = self.drawn_path();
        let nodes = self.nodes(&path);
        if nodes.is_empty() {
            return Markup::default();
        }
        let on_path: Vec<(TaskIx, TaskIx)> = path.windows(2).map(|pair| (pair[0], pair[1])).collect();
        let mut edges = Vec::new();
        for (at, &to) in nodes.iter().enumerate() {
            let waits = |&&from: &&TaskIx| order.waits_directly(to, from);
            edges.extend(nodes[..at].iter().rev().filter(waits).take(12).map(|&from| (from, to)));
            edges.extend(on_path.iter().filter(|edge| edge.1 == to));
        }
        let places = self.layout(&nodes, &edges);
        let (width, height) = places
            .values()
            .fold((0, 0), |size, &(x, y)| (size.0.max(x + BOX.0 + 2), size.1.max(y + BOX.1 + 2)));
        let curve = |(from, to): &(TaskIx, TaskIx)| {
            let x = places[from].0 + BOX.0;
            let y = places[from].1 + BOX.1 / 2;
            let to_x = places[to].0;
            let to_y = places[to].1 + BOX.1 / 2;
            format!("M{x} {y}C{middle} {y} {middle} {to_y} {to_x} {to_y}", middle = x.midpoint(to_x))
        };
        let left_out = self.path.len() - path.len();
        html! {
            (self.legend())
            @if nodes.len() < self.marks.len() {
                (self.strip())
                p {
                    (nodes.len()) " of them are drawn"
                    @if left_out > 0 { "; " (left_out) " in the middle of the path are left out" }
                    ":"
                }
            }
            div.scroll {
                svg width=(width) height=(height) role="img" aria-label="task graph" {
                    path.edge d=(edges.iter().map(curve).collect::<String>()) {}
                    path.path d=(on_path.iter().map(curve).collect::<String>()) {}
                    @for task in nodes {
                        @let (x, y) = places[&task];
                        g {
                            title { (shown(Site::new(&self.flow.run, order.task(task)))) }
                            rect class={ "node " (self.marks[task].class()) } x=(x) y=(y) width=(BOX.0) height=(BOX.1) rx="3" {}
                            text x=(x + 4) y=(y + 12) { (shown(label(self.flow, task))) }
                        }
                        "\n"
                    }
                }
            }
        }
    }
}

/// The kernel's name and the end of the task's id, short enough for a box.
pub(super) fn label(flow: &Flow, task: TaskIx) -> String {
    let task = flow.order.task(task);
    let func = task.funcs().next();
    let name = func.and_then(|func| flow.run.meta().kernel_name(func)).map(str::to_owned);
    let name = name.or(func.map(|func| format!("f{func}"))).unwrap_or_default();
    let id = format!("{:x}", task.id.0 as u32);
    format!("{} {id}", name.chars().take(11usize.saturating_sub(id.len())).collect::<String>())
}
