//! A page that another crate fills, in the style of a report.

use std::path::Path;

use argtape_abi::TaskId;
use argtape_flow::{Flow, TaskIx};

use super::graph::Graph;
use super::heat_map::HeatMap;
use super::markup::{Escaped, document, figures, items, section};
use super::privacy::without_paths;
use crate::diff::Mark;
use crate::{Difference, Status};

/// A page that is being put together, from the top down. All text is escaped.
#[derive(Debug)]
pub struct Page<'a> {
    paths: &'a [&'a Path],
    body: String,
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
        let tone = match status {
            Status::Found => "bad",
            Status::NothingFound => "good",
            _ => "unsure",
        };
        let names: Vec<String> =
            paths.iter().map(|path| format!("<code>{}</code>", Escaped(path.display()))).collect();
        let (verdict, names) = (Escaped(verdict), names.join(" &nbsp; "));
        Self {
            paths,
            body: format!(
                "<header class=\"{tone}\"><h1 id=\"verdict\">{verdict}</h1><p>{names}</p></header>\n"
            ),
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
            let lines: String =
                entry.lines.iter().take(16).map(|line| format!("<pre>{}</pre>", Escaped(line))).collect();
            format!("{}{lines}", Escaped(entry.head))
        });
        self.body += &section(id, title, &items(entries));
    }

    /// Draws where each of these differences lies, under its title.
    pub fn add_heat_maps<'d>(&mut self, differences: impl Iterator<Item = (&'d str, &'d Difference)>) {
        let map = |(title, difference): (&str, &Difference)| {
            let scope = if difference.sampled { " (the part that was examined)" } else { "" };
            Some(HeatMap { title: format!("{title}{scope}"), heat: difference.heat.as_deref()?.clone() })
        };
        self.body +=
            &section("tensors", "Bad tensors", &figures(&differences.filter_map(map).collect::<Vec<_>>()));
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
        self.body +=
            &section("graph", "Task graph", &Graph::new(flow, &marks, causes.first().copied()).to_string());
    }

    /// The page.
    pub fn html(&self) -> String {
        let path = self.paths.first().copied().unwrap_or(Path::new(""));
        without_paths(&document(path, &self.body), self.paths)
    }
}
