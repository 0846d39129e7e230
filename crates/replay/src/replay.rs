//! A replay from start to end.

use std::process::ExitStatus;

use argtape_flow::Index;
use argtape_model::{Capture, Progress};

use crate::bench::NO_OVERLAY;
use crate::case::Case;
use crate::prepared::Prepared;
use crate::rerun::Rerun;
use crate::review::{follows_early_dispatch, review};
use crate::runner::KernelRunner;
use crate::session::Session;
use crate::{Error, Kernels, Options, Report, Result, chain, foreign, gaps};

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
    let done =
        if options.chains() { chain::run(&session, &mut report) } else { each_alone(&session, &mut report) };
    progress.advance(0)?;
    done?;
    if !options.chains() {
        foreign::check_verdicts(index.capture(), &session.selection, &report)?;
    }
    session.subjects.iter().for_each(|subject| subject.note_inputs(&mut report));
    gaps::note(index.capture(), &options.filter, &mut report)?;
    Ok(report.summed_up(index.capture()))
}

fn each_alone(session: &Session<'_>, report: &mut Report) -> Result<()> {
    session.run_all(report)?;
    let mut worker = session.worker()?;
    for (run, reports) in session.selection.by_run(&mut report.tasks) {
        let mut runner = KernelRunner { kernels: &session.kernels[run], worker: &mut worker };
        review(&session.subjects[run], &mut runner, session.options, session.progress, reports)?;
    }
    Ok(())
}

/// Starts the one task that `options` pick under `gdb`, stopped at its kernel, and waits for that to end.
///
/// The kernel runs once for each [`Options::repeat`], and once more for [`Options::strict`].
pub fn debug(capture: &Capture, kernels: &Kernels, options: &Options) -> Result<ExitStatus> {
    let progress = Progress::default();
    let index = Index::new(&kernels.naming_arguments(capture));
    let session = Session::new(&index, kernels, options, &progress, &mut Report::default())?;
    let at = match session.selection.picked[..] {
        _ if options.chains() => {
            return Err(Error::Usage("--gdb starts one task from its recorded inputs, not a chain".into()));
        }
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
    let (subject, kernels) = (&session.subjects[at.0], &session.kernels[at.0]);
    let task = session.selection.get(at).1;
    let mut worker = session.worker()?;
    let mut runner = KernelRunner { kernels, worker: &mut worker };
    let mut settled = None;
    if follows_early_dispatch(subject.run, task)? {
        let flow = subject.flow()?;
        let rerun = Rerun { subject, flow, options, progress: &progress, runner: &mut runner };
        settled = flow.order.position(task.id).map(|task| rerun.settled(task)).transpose()?.flatten();
    }
    let case = settled.map_or_else(|| Case::new(subject, task, options, true), |settled| Ok(settled.case));
    match case.and_then(|case| Prepared::new(case, kernels, &mut worker.shared, NO_OVERLAY)) {
        Ok(Prepared { mut job, .. }) => {
            // The last trial, with the other fill, is the one that no option asks for.
            job.trials.pop();
            Ok(worker.debug(&job)?)
        }
        Err(stop) => Err(Error::Usage(format!("task {} cannot run: {}", task.id, stop.ruling()?.grounds))),
    }
}
