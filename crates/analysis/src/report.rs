//! One offline HTML page. It has no script, and everything from a capture is escaped.

mod chart;
mod graph;
mod heat_map;
mod markup;
mod page;
mod privacy;

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use argtape_abi::{Slot, Stage};
use argtape_flow::{Flow, TaskIx};
use argtape_model::text::count;
use argtape_model::{Capture, Output, Progress, Record, Run};
use maud::{Markup, Render, html};
use serde::Serialize;

use self::graph::Graph;
pub(crate) use self::heat_map::HeatMap;
use self::markup::{MAX_MAPS, document, figures, header, items, section, shown};
pub use self::page::{Page, PageEntry};
use crate::diff::Mark;
use crate::{Against, Check, Detail, Diff, DiffOptions, Divergence, Kind, Mapping, Result, Site, Status};

/// What a report is about, and where it goes.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ReportOptions {
    /// The HTML file. Without one, the page is only in [`HtmlReport::html`].
    pub output: Option<PathBuf>,
    /// Replace that file if it exists.
    pub force: bool,
    /// Other files that were read for it, such as one of rules. The page never replaces them.
    pub inputs: argtape_model::InputFiles,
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
    let mut report = HtmlReport::new(capture.path(), &check, diff.as_ref(), progress)?;
    let paths: Vec<&Path> = std::iter::once(capture.path()).chain(against.map(Against::path)).collect();
    report.html = privacy::without_paths(&report.html, &paths);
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
    is_partial: bool,
    #[serde(skip)]
    html: String,
}

/// The run that the page draws.
struct Focus<'a> {
    flow: &'a Flow,
    marks: Vec<Mark>,
    /// The task that the verdict names.
    start: Option<TaskIx>,
    /// Its comparison with another run.
    trace: Option<&'a crate::diff::Trace>,
    /// For each task, its output that holds a NaN.
    carriers: &'a [Option<Slot>],
}

impl HtmlReport {
    /// The page for `check` of the capture at `path`, led by its `diff` with another if there is one.
    fn new(path: &Path, check: &Check, diff: Option<&Diff>, progress: &Progress) -> Result<Self> {
        let differs = diff.is_some_and(|diff| diff.status() == Status::Found);
        let found = differs || !check.findings.is_empty();
        let checked =
            diff.map_or(check.tasks > 0, |diff| !matches!(diff.status(), Status::Unable | Status::Unchecked));
        let is_partial = diff.is_some_and(|diff| diff.status() == Status::Unchecked);
        let verdict = match diff {
            Some(diff) if differs || check.findings.is_empty() => diff.headline(),
            Some(diff) => format!("{} {}", diff.headline(), check.headline()),
            None => check.headline(),
        };
        let tone = if found {
            "bad"
        } else if checked {
            "good"
        } else {
            "unsure"
        };
        let captures = html! {
            "A: " code { (shown(path.display())) }
            @if let Some(diff) = diff { " \u{a0} B: " code { (shown(diff.paths[1].display())) } }
        };
        let mut parts = vec![header(tone, &verdict, captures)];

        let mut maps: Vec<HeatMap> =
            diff.iter().flat_map(|diff| &diff.goldens).filter_map(|golden| golden.heat_map.clone()).collect();
        if let Some(focus) = Focus::of(check, diff.filter(|_| differs || check.findings.is_empty())) {
            let graph = Graph::new(focus.flow, &focus.marks, focus.start);
            parts.push(section("graph", "Task graph", graph.render()));
            if let Some(trace) = focus.trace {
                parts.push(section("growth", "Error along the path", chart::growth(trace, graph.path())));
            }
            maps.extend(focus.heat_maps(graph.path(), diff, progress)?);
        }
        parts.push(section("tensors", "Bad tensors", figures(&maps)));
        parts.push(lists(check, diff));
        let html = document(path, &parts);
        Ok(Self { verdict, found, checked, is_partial, path: None, html })
    }

    /// The page.
    pub fn html(&self) -> &str {
        &self.html
    }

    /// What `found` and `checked` amount to.
    pub fn status(&self) -> Status {
        if self.is_partial && !self.found { Status::Unchecked } else { Status::of(self.found, self.checked) }
    }
}

impl Display for HtmlReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.verdict)?;
        let size = argtape_model::text::size(self.html.len() as u64);
        self.path
            .iter()
            .try_for_each(|path| write!(f, "\nWrote {} ({size}); open it in a browser.", path.display()))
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

fn lists(check: &Check, diff: Option<&Diff>) -> Markup {
    let mut notes: Vec<String> = diff.iter().flat_map(|diff| &diff.notes).map(shown).collect();
    notes.extend(check.notes.iter().map(shown));
    html! {
        @if let Some(diff) = diff {
            @let suspects = diff.suspects.iter().map(|it| shown(it.message_with_run()));
            (section("inputs", "Differing inputs", items(diff.inputs.iter().map(divergence))))
            (section("causes", "Causes", items(diff.causes.iter().map(divergence))))
            (section("goldens", "Goldens", items(diff.goldens.iter().map(shown))))
            (section("suspects", "Suspects, likeliest first", items(suspects)))
            (section("follows", "What follows from them", items(diff.follows.iter().map(shown))))
            (section("only-in-a", "Tasks only in A", items(diff.only_in_a.iter().map(shown))))
            (section("only-in-b", "Tasks only in B", items(diff.only_in_b.iter().map(shown))))
            (section("builds", "Builds", items(diff.builds.iter().map(|build| shown(build.for_others())))))
        }
        (section("findings", "Findings in A", items(check.findings.iter().map(shown))))
        (section("notes", &count(notes.len() as u64, "note"), items(notes.iter())))
    }
}

impl<'a> Focus<'a> {
    fn of(check: &'a Check, diff: Option<&'a Diff>) -> Option<Self> {
        let first = diff.and_then(|diff| diff.first.as_ref()).map(|first| &first.site);
        let holds = |flow: &Flow, site: Option<&Site>| site.is_none_or(|site| site.place == flow.run.place());
        if let Some(trace) = diff.and_then(|diff| diff.traces.iter().find(|trace| holds(&trace.flow, first)))
        {
            let first = first.or(diff?.first_error.as_ref().map(|growth| &growth.site));
            let start = first.and_then(|site| trace.flow.order.position(site.task));
            return Some(Self {
                flow: &trace.flow,
                marks: trace.marks.clone(),
                start,
                trace: Some(trace),
                carriers: &[],
            });
        }
        let mut roots: Vec<_> = diff
            .iter()
            .flat_map(|diff| diff.causes.iter().chain(&diff.inputs))
            .map(|found| (found.site.place, found.site.task))
            .collect();
        for finding in &check.findings {
            let inf = if let Some(Detail::Nan { inf_task, .. }) = finding.detail { inf_task } else { None };
            roots.extend(inf.into_iter().chain(finding.task).map(|task| (finding.place, task)));
        }
        let trace = check
            .traces
            .iter()
            .find(|trace| roots.first().is_none_or(|root| root.0 == trace.flow.run.place()))?;
        let flow = &trace.flow;
        let has_nan = check.findings.iter().any(|finding| finding.kind == Kind::NanOrigin);
        let carriers = if has_nan { trace.carriers.as_slice() } else { &[] };
        let mark =
            |task| if carriers.get(task).is_some_and(Option::is_some) { Mark::Follows } else { Mark::Fine };
        let mut marks: Vec<Mark> = (0..flow.task_count()).map(mark).collect();
        let roots: Vec<TaskIx> = roots
            .iter()
            .filter(|root| root.0 == flow.run.place())
            .filter_map(|root| flow.order.position(root.1))
            .collect();
        for &task in roots.iter() {
            marks[task] = Mark::Root;
        }
        Some(Self { flow, marks, start: roots.first().copied(), trace: None, carriers })
    }

    /// The bad tensors: those of the causes, then those along the path, then the rest.
    fn heat_maps(&self, path: &[TaskIx], diff: Option<&Diff>, progress: &Progress) -> Result<Vec<HeatMap>> {
        let flow = self.flow;
        let order = &self.flow.order;
        let mut slots: Vec<(TaskIx, Slot, Stage)> = Vec::new();
        let roots = diff
            .filter(|_| self.trace.is_some())
            .into_iter()
            .flat_map(|diff| diff.inputs.iter().chain(&diff.causes));
        for root in roots.filter(|root| root.site.place == flow.run.place()).take(MAX_MAPS / 4) {
            let task = order.position(root.site.task);
            slots.extend(root.slots.iter().filter_map(|slot| Some((task?, slot.slot, slot.stage))));
        }
        let marked = order.sequence().iter().filter(|&&task| self.marks[task] >= Mark::Follows);
        for &task in path.iter().chain(marked).take(4 * MAX_MAPS) {
            let own = match self.trace {
                Some(trace) => trace.wrong[task].clone(),
                None => self.carriers.get(task.position()).copied().flatten().into_iter().collect(),
            };
            let new: Vec<_> = own
                .into_iter()
                .map(|slot| (task, slot, Stage::After))
                .filter(|new| !slots.contains(new))
                .collect();
            slots.extend(new);
        }
        let mut maps = Vec::new();
        for (task, slot, stage) in slots.into_iter().take(MAX_MAPS) {
            let record = |run: &Run, id| -> Result<Option<Record>> {
                Ok(run.records(id)?.into_iter().find(|record| (record.slot, record.stage) == (slot, stage)))
            };
            let Some(ours) = record(&flow.run, order.task(task).id)? else { continue };
            let other = self
                .trace
                .and_then(|trace| Some((&trace.other.run, trace.other.order.id(trace.partners[task]?))));
            let theirs = other
                .map(|(run, id)| Ok::<_, crate::Error>(record(run, id)?.map(|record| (run, record))))
                .transpose()?;
            let site = Site::new(&flow.run, order.task(task));
            let title = format!("{site}, {} ({stage})", site.slot(slot));
            maps.extend(HeatMap::of(
                title,
                (&flow.run, &ours),
                theirs.flatten().as_ref().map(|(run, record)| (*run, record)),
            )?);
            progress.advance(0)?;
        }
        Ok(maps)
    }
}
