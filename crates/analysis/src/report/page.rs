//! A page that another crate fills, in the style of a report.

use std::path::Path;

use argtape_abi::TaskId;
use argtape_flow::{Flow, TaskIx};
use maud::{Markup, Render, html};

use super::graph::Graph;
use super::heat_map::HeatMap;
use super::markup::{document, figures, items, shown};
use super::privacy::without_paths;
use crate::diff::Mark;
use crate::{Difference, Status};

/// A page that is being put together, from the top down. All text is escaped.
#[derive(Debug)]
pub struct Page<'a> {
    paths: &'a [&'a Path],
    parts: Vec<Markup>,
}

/// One entry of a list.
#[derive(Debug)]
pub struct PageEntry {
    /// What it says.
    pub head: String,
    /// What stands below that.
    pub lines: Vec<String>,
}

impl<'a> Page<'a> {
    /// `paths` are the capture's and then those of what it was judged by. The page keeps only their last parts.
    pub fn new(verdict: &str, status: Status, paths: &'a [&'a Path]) -> Self {
        let names = html! { @for path in paths { code { (shown(path.display())) } " \u{a0} " } };
        Self::with_names(verdict, status, paths, names)
    }

    /// The same, where `names` stands below the verdict in place of the paths.
    pub(super) fn with_names(verdict: &str, status: Status, paths: &'a [&'a Path], names: Markup) -> Self {
        let tone = match status {
            Status::Found => "bad",
            Status::NothingFound => "good",
            _ => "unsure",
        };
        let header = html! { header class=(tone) { h1 #verdict { (shown(verdict)) } p { (names) } } };
        Self { paths, parts: vec![header] }
    }

    /// Adds a section, unless `content` is empty.
    pub(super) fn add(&mut self, id: &str, title: &str, content: Markup) {
        if !content.0.is_empty() {
            self.parts.push(html! { section id=(id) { h2 { (title) } (content) } "\n" });
        }
    }

    /// Adds a section, unless there is no entry.
    pub fn add_list(
        &mut self,
        id: &'static str,
        title: &'static str,
        entries: impl ExactSizeIterator<Item = PageEntry>,
    ) {
        let entries = entries.map(|entry| {
            html! { (shown(entry.head)) @for line in entry.lines.iter().take(16) { pre { (shown(line)) } } }
        });
        self.add(id, title, items(entries));
    }

    /// Draws where each of these differences lies, under its title.
    pub fn add_heat_maps<'d>(&mut self, differences: impl Iterator<Item = (&'d str, &'d Difference)>) {
        let map = |(title, difference): (&str, &Difference)| {
            let scope = if difference.sampled { " (the part that was examined)" } else { "" };
            Some(HeatMap { title: format!("{title}{scope}"), heat: difference.heat.as_deref()?.clone() })
        };
        let maps: Vec<HeatMap> = differences.filter_map(map).collect();
        self.add("tensors", "Bad tensors", figures(&maps));
    }

    /// Draws the tasks around the way from the first of `causes` to a result.
    pub fn add_graph(
        &mut self,
        flow: &Flow,
        causes: &[TaskId],
        follows: impl Fn(TaskId) -> bool,
        is_right: impl Fn(TaskId) -> bool,
    ) {
        let mark = |task| match flow.order.task(task).id {
            id if is_right(id) => Mark::Fine,
            id if follows(id) => Mark::Follows,
            _ => Mark::Unchecked,
        };
        let mut marks: Vec<Mark> = TaskIx::range(0..flow.task_count()).map(mark).collect();
        let causes: Vec<TaskIx> = causes.iter().filter_map(|&task| flow.order.position(task)).collect();
        for &cause in &causes {
            marks[cause] = Mark::Root;
        }
        let graph = Graph::new(flow, &marks, causes.first().copied());
        self.add("graph", "Task graph", graph.render());
    }

    /// The page.
    pub fn html(&self) -> String {
        let path = self.paths.first().copied().unwrap_or(Path::new(""));
        without_paths(&document(path, &self.parts), self.paths)
    }
}
