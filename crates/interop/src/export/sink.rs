//! The formats that are written run by run, and the walk over a capture that feeds them.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use argtape_model::{Capture, Filter, Record, Run, Task, text};

use super::job::Job;
use crate::{Error, Result};

/// Writes one run.
pub(super) trait Sink: Sized {
    /// For a format that is one file a run: its name in a `rank<r>/d<k>` folder.
    const FILE: Option<&'static str> = None;
    /// Whether the format holds nothing but payloads.
    const PAYLOADS_ONLY: bool = false;

    /// What `runs` have and the format cannot hold, beside single records.
    fn leaves_out(_runs: &[&Run]) -> Option<String> {
        Self::PAYLOADS_ONLY.then(|| "kernels, dependencies, strides and offsets".into())
    }

    fn create(path: &Path, run: &Run, filter: &Filter) -> Result<Self>;

    /// Takes one task. The progress advances by one when the task is written.
    fn task(&mut self, run: &Run, task: &Task, records: Vec<Record>, job: &mut Job<'_>) -> Result<()>;

    fn finish(self, run: &Run, job: &mut Job<'_>) -> Result<()>;
}

/// Writes the chosen runs of `capture` at `staged`, each through a sink of its own.
pub(super) fn each_run<S: Sink>(capture: &Capture, staged: &Path, job: &mut Job<'_>) -> Result<()> {
    let filter = job.filter;
    let runs: Vec<&Run> = capture.runs().iter().filter(|run| filter.allows_run(run)).collect();
    let in_folders = if S::FILE.is_some() { runs.len() > 1 } else { capture.runs().len() > 1 };
    let start = |run: &Run| {
        if !in_folders {
            return S::create(staged, run, filter);
        }
        let folder = staged.join(format!("rank{}/d{}", run.rank(), run.dispatch()));
        fs::create_dir_all(&folder).map_err(argtape_model::Error::io(&folder))?;
        S::create(&S::FILE.map_or(folder.clone(), |name| folder.join(name)), run, filter)
    };
    for run in &runs {
        job.progress.expect(expected_tasks(run, filter)?);
    }

    let mut started = HashSet::new();
    let mut scalars = 0;
    let mut open: Option<(Run, S)> = None;
    filter.for_each(capture, |run, task, records| {
        if started.insert((run.rank(), run.dispatch())) {
            if let Some((earlier, sink)) = open.take() {
                sink.finish(&earlier, job)?;
            }
            open = Some((run.clone(), start(run)?));
        }
        job.exported.tasks += 1;
        job.exported.records += records.len() as u64;
        scalars +=
            records.iter().filter(|record| record.scalar().is_some() && record.copy == 0).count() as u64;
        match &mut open {
            Some((_, sink)) => sink.task(run, task, records, job),
            None => Ok(()),
        }
    })?;
    if let Some((run, sink)) = open {
        sink.finish(&run, job)?;
    }
    // A run with no tasks is still a run of the capture.
    if !filter.picks_tasks() && !filter.picks_records() {
        for run in runs.iter().filter(|run| !started.contains(&(run.rank(), run.dispatch()))) {
            start(run)?.finish(run, job)?;
        }
    }
    if S::PAYLOADS_ONLY {
        require_payload_and_note_scalars(capture, scalars, job)?;
    }
    if let Some(what) = S::leaves_out(&runs) {
        job.note(format!("this format has no place for {what}"));
    }
    Ok(())
}

/// For a format that holds only payloads. It is an error if there was none.
fn require_payload_and_note_scalars(capture: &Capture, scalars: u64, job: &mut Job<'_>) -> Result<()> {
    if job.exported.payloads == 0 && job.exported.skipped.is_empty() {
        let path = capture.path().display();
        return Err(Error::Request(match job.exported.not_captured {
            0 => format!("nothing to export: no record chosen from {path} is a tensor"),
            count => {
                format!("nothing to export: {path} has no payload for any of the {count} tensors chosen")
            }
        }));
    }
    if scalars > 0 {
        let scalars = text::count(scalars, "scalar");
        job.note(format!(
            "it leaves out {scalars}: this format holds only tensors; argtape ls prints scalars"
        ));
    }
    Ok(())
}

fn expected_tasks(run: &Run, filter: &Filter) -> Result<u64> {
    Ok(match filter.tasks.len() {
        0 if filter.funcs.is_empty() => run.summary().counts.tasks,
        0 => run.tasks()?.iter().filter(|task| filter.allows_task(task, run.meta())).count() as u64,
        named => named as u64,
    })
}
