//! One offline HTML page. It has no script, and everything from a capture is escaped.

mod chart;
mod focus;
mod graph;
mod heat_map;
mod markup;
mod page;
mod privacy;

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use argtape_model::text::{count, size};
use argtape_model::{Capture, InputFiles, Output, Progress};
use maud::{Markup, Render, html};
use serde::Serialize;

use self::focus::Focus;
use self::graph::Graph;
pub(crate) use self::heat_map::HeatMap;
use self::markup::{figures, items, shown};
pub use self::page::{Page, PageEntry};
use crate::{Against, Check, Diff, DiffOptions, Divergence, Mapping, Result, Status};

/// What a report is about, and where it goes.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ReportOptions {
    /// The HTML file. Without one, the page is only in [`HtmlReport::html`].
    pub output: Option<PathBuf>,
    /// Replace that file if it exists.
    pub force: bool,
    /// Other files that were read for it, such as one of rules. The page never replaces them.
    pub inputs: InputFiles,
    /// What to compare the capture with.
    pub against: Option<Against>,
    /// How. Its filter holds for the check too.
    pub diff: DiffOptions,
}

/// Checks `capture`, compares it if there is something to compare it with, and makes the page.
pub fn report(capture: &Capture, options: &ReportOptions, progress: &Progress) -> Result<HtmlReport> {
    let path = options.output.as_deref();
    let against = options.against.as_ref();
    Mapping::require_goldens(&options.diff.mappings, against)?;
    let mut inputs = capture.files();
    inputs.merge(&options.inputs);
    if let Some(against) = against {
        inputs.merge(&against.files());
    }
    let output = path.map(|path| Output::protecting(path, options.force, inputs)).transpose()?;
    let diff =
        against.map(|against| crate::diff_against(capture, against, &options.diff, progress)).transpose()?;
    let check = crate::check(capture, &options.diff.filter, progress)?;
    let paths: Vec<&Path> = std::iter::once(capture.path()).chain(against.map(Against::path)).collect();
    let report = HtmlReport::new(&paths, &check, diff.as_ref(), progress)?;
    if let Some((output, path)) = output.zip(path) {
        std::fs::write(output.path(), &report.html).map_err(argtape_model::Error::io(path))?;
        output.commit()?;
    }
    Ok(HtmlReport { path: options.output.clone(), ..report })
}

/// A page about one capture, or about how it differs from another.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct HtmlReport {
    /// The verdict, as the page begins with it.
    pub verdict: String,
    /// Whether there is a finding or a difference.
    pub found: bool,
    /// Whether all that was asked for could be checked or compared.
    pub checked: bool,
    /// Where the page was saved.
    #[serde(serialize_with = "argtape_render::lossy_path")]
    pub path: Option<PathBuf>,
    #[serde(skip)]
    status: Status,
    #[serde(skip)]
    html: String,
}

impl HtmlReport {
    /// The page for `check` of the capture at the first of `paths`, led by its `diff` with the second if there is one.
    fn new(paths: &[&Path], check: &Check, diff: Option<&Diff>, progress: &Progress) -> Result<Self> {
        let compared = diff.map(Diff::status);
        let differs = compared == Some(Status::Found);
        let found = differs || !check.findings.is_empty();
        let checked =
            compared.map_or(check.tasks > 0, |it| matches!(it, Status::Found | Status::NothingFound));
        let status = if found { Status::Found } else { compared.unwrap_or(check.status()) };
        let leading_diff = if differs || check.findings.is_empty() { diff } else { None };
        let verdict = match diff {
            Some(diff) if leading_diff.is_some() => diff.headline(),
            Some(diff) => format!("{} {}", diff.headline(), check.headline()),
            None => check.headline(),
        };
        let captures = html! {
            "A: " code { (shown(paths[0].display())) }
            @if let Some(diff) = diff { " \u{a0} B: " code { (shown(diff.paths[1].display())) } }
        };
        let mut page = Page::with_names(&verdict, status, paths, captures);

        let mut maps: Vec<HeatMap> =
            diff.iter().flat_map(|diff| &diff.goldens).filter_map(|golden| golden.heat_map.clone()).collect();
        if let Some(focus) = Focus::of(check, leading_diff) {
            let graph = Graph::new(focus.flow, &focus.marks, focus.start);
            page.add("graph", "Task graph", graph.render());
            if let Some(trace) = focus.trace {
                page.add("growth", "Error along the path", chart::growth(trace, graph.path()));
            }
            maps.extend(focus.heat_maps(graph.path(), diff, progress)?);
        }
        page.add("tensors", "Bad tensors", figures(&maps));
        add_lists(&mut page, check, diff);
        Ok(Self { verdict, found, checked, path: None, status, html: page.html() })
    }

    /// The page.
    pub fn html(&self) -> &str {
        &self.html
    }

    /// What `found` and `checked` amount to.
    pub fn status(&self) -> Status {
        self.status
    }
}

impl Display for HtmlReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.verdict)?;
        if let Some(path) = &self.path {
            let size = size(self.html.len() as u64);
            write!(f, "\nWrote {} ({size}); open it in a browser.", path.display())?;
        }
        Ok(())
    }
}

fn divergence(found: &Divergence) -> Markup {
    html! {
        b { (shown(&found.site)) } ": " (shown(&found.message))
        @for slot in found.slots.iter().take(8) {
            pre { (shown(format_args!("slot {}, {} {:?}: {}", slot.slot, slot.dtype, slot.shape, slot.message))) }
        }
        @for reason in found.possible_reasons.iter().take(4) { pre { "possible reason: " (shown(reason)) } }
    }
}

fn add_lists(page: &mut Page<'_>, check: &Check, diff: Option<&Diff>) {
    if let Some(diff) = diff {
        let suspects = diff.suspects.iter().map(|it| shown(it.message_with_run()));
        page.add("inputs", "Differing inputs", items(diff.inputs.iter().map(divergence)));
        page.add("causes", "Causes", items(diff.causes.iter().map(divergence)));
        page.add("goldens", "Goldens", items(diff.goldens.iter().map(shown)));
        page.add("suspects", "Suspects, likeliest first", items(suspects));
        page.add("follows", "What follows from them", items(diff.follows.iter().map(shown)));
        page.add("only-in-a", "Tasks only in A", items(diff.only_in_a.iter().map(shown)));
        page.add("only-in-b", "Tasks only in B", items(diff.only_in_b.iter().map(shown)));
        page.add("builds", "Builds", items(diff.builds.iter().map(|build| shown(build.for_others()))));
    }
    page.add("findings", "Findings in A", items(check.findings.iter().map(shown)));
    let mut notes: Vec<String> = diff.iter().flat_map(|diff| &diff.notes).map(shown).collect();
    notes.extend(check.notes.iter().map(shown));
    page.add("notes", &count(notes.len() as u64, "note"), items(notes.iter()));
}
