//! A replay from start to end.

use std::process::ExitStatus;

use argtape_abi::TaskId;
use argtape_flow::Index;
use argtape_kernel::worker::Worker;
use argtape_model::{Capture, Progress, Task};
use argtape_render::{KernelLine, Site};

use crate::case::{Case, Stop, unless_ruled};
use crate::lines::{Element, LineBudget, LineQuery};
use crate::prepared::Prepared;
use crate::rerun::Rerun;
use crate::review::review;
use crate::runner::KernelRunner;
use crate::session::Session;
use crate::task_judge::NO_OVERLAY;
use crate::{Error, Kernels, Options, Report, Result, batches, chain, foreign, gaps, unconfirmed};

/// Runs the capture's tasks again with `kernels`, and judges each.
///
/// Tasks whose kernels are not given are skipped and counted. Native kernels run in worker
/// processes, which need nothing of the calling program; closures run on threads of this one.
pub fn replay(
    capture: &Capture,
    kernels: &Kernels,
    options: &Options,
    progress: &Progress,
) -> Result<Report> {
    replay_indexed(&Index::new(&kernels.naming_arguments(capture)), kernels, options, progress)
}

/// As [`replay`], on an index that other passes share.
pub fn replay_indexed(
    index: &Index,
    kernels: &Kernels,
    options: &Options,
    progress: &Progress,
) -> Result<Report> {
    let mut report = Report { basis: options.basis(), ..Report::default() };
    let session = Session::new(index, kernels, options, progress, &mut report)?;
    let done = if options.chains() {
        chain::run(&session, &mut report)
    } else {
        replay_each_task(&session, &mut report)
    };
    progress.advance(0)?;
    done?;
    unconfirmed::excuse(index.capture(), &mut report)?;
    if !options.chains() {
        foreign::check_verdicts(index.capture(), &session.selection, &report)?;
    }
    report.notes.extend(advice_on_lines(index.capture(), kernels, &report));
    session.contexts.iter().for_each(|context| context.note_inputs(&mut report));
    gaps::note(index.capture(), &options.filter, &mut report)?;
    Ok(report.summed_up(index.capture()))
}

/// What it takes to get a line, if the first bad task has none.
fn advice_on_lines(capture: &Capture, kernels: &Kernels, report: &Report) -> Option<String> {
    let task = report.bad().next().filter(|task| task.line.as_ref().is_none_or(|it| it.source.is_none()))?;
    kernels.advice_on_lines(capture.runs().iter().find(|run| run.place() == task.place)?, task.func)
}

fn replay_each_task(session: &Session<'_>, report: &mut Report) -> Result<()> {
    report.tasks = batches::run(session)?;
    let mut worker = session.worker()?;
    for (run, reports) in session.selection.by_run(&mut report.tasks) {
        let mut runner = KernelRunner { kernels: &session.kernels[run], worker: &mut worker };
        review(&session.contexts[run], &mut runner, reports)?;
    }
    let mut budget = LineBudget::default();
    for (run, reports) in session.selection.by_run(&mut report.tasks) {
        for report in reports.iter_mut().filter(|report| report.verdict.is_bad()) {
            if let Some(query) = LineQuery::of(&report.ruling())
                && budget.wants(report)
            {
                report.line = line(session, run, report.task, query, &mut worker)?;
            }
        }
    }
    Ok(())
}

/// Sets up one task, on its producers' outputs where its own records may be too old.
fn prepare<'a>(
    session: &'a Session<'_>,
    run: usize,
    task: &'a Task,
    worker: &mut Worker,
) -> Result<Prepared<'a>, Stop> {
    let context = &session.contexts[run];
    let kernels = &session.kernels[run];
    let mut settled = None;
    if context.follows_early_dispatch(task)? {
        let flow = context.flow()?;
        let rerun = Rerun { context, flow, runner: &mut KernelRunner { kernels, worker } };
        if let Some(position) = flow.order.position(task.id) {
            settled = rerun.settled(position)?;
        }
    }
    let case = match settled {
        Some(settled) => settled.case,
        None => Case::new(context, task)?,
    };
    worker.shared.release(0);
    Prepared::new(case, kernels, &mut worker.shared, NO_OVERLAY)
}

fn line(
    session: &Session<'_>,
    run: usize,
    task: TaskId,
    query: LineQuery,
    worker: &mut Worker,
) -> Result<Option<Box<KernelLine>>> {
    let Some(task) = session.contexts[run].run.task(task)? else { return Ok(None) };
    if !session.kernels[run].covers(&task) {
        return Ok(None);
    }
    let Some(prepared) = unless_ruled(prepare(session, run, &task, worker))? else { return Ok(None) };
    prepared.task_judge(worker).line(query)
}

/// The line of its kernel with which the task at `site` last stores `element`.
///
/// `None` if the task cannot run or does not store it, or if its kernel has no line tables.
pub fn line_of_store(
    index: &Index,
    kernels: &Kernels,
    site: &Site,
    element: Element,
    options: &Options,
    progress: &Progress,
) -> Result<Option<Box<KernelLine>>> {
    let session = Session::new(index, kernels, options, progress, &mut Report::default())?;
    let Some(run) = index.capture().runs().iter().position(|run| run.place() == site.place) else {
        return Ok(None);
    };
    line(&session, run, site.task, LineQuery::Store(element), &mut session.worker()?)
}

/// Starts the one task that `options` pick under `gdb`, stopped at its kernel, and waits for that to end.
///
/// The kernel runs once for each [`Options::repeat`], and once more for [`Options::strict`].
pub fn debug(capture: &Capture, kernels: &Kernels, options: &Options) -> Result<ExitStatus> {
    let progress = Progress::default();
    let index = Index::new(&kernels.naming_arguments(capture));
    let session = Session::new(&index, kernels, options, &progress, &mut Report::default())?;
    if options.chains() {
        return Err(Error::Usage("--gdb starts one task from its recorded inputs, not a chain".into()));
    }
    let at = match session.selection.picked[..] {
        [only] => only,
        [] => {
            return Err(Error::Usage("--gdb needs the task's kernel; give it with --kernel ID=PATH".into()));
        }
        ref many => {
            return Err(Error::Usage(format!(
                "--gdb starts one task, and {} match; pick one with --task",
                many.len()
            )));
        }
    };
    let task = session.selection.get(at).1;
    let mut worker = session.worker()?;
    match prepare(&session, at.run, task, &mut worker) {
        Ok(Prepared { mut job, .. }) => {
            // The last trial, with the other fill, is the one that no option asks for.
            job.trials.pop();
            Ok(worker.debug(&job)?)
        }
        Err(stop) => Err(Error::Usage(format!("task {} cannot run: {}", task.id, stop.ruling()?.grounds))),
    }
}
