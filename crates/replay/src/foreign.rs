//! Telling kernels that belong to another program from kernels that have a fault.

use std::collections::HashSet;

use argtape_model::{Capture, TaskState, text};

use crate::kernels::Resolved;
use crate::ruling::Verdict;
use crate::select::Selection;
use crate::{Error, Report, Result};

/// Fewer bad tasks than this are read quickly, and may well be faults.
const MIN_BAD_TASKS: usize = 8;

/// Fails if a kernel's source unpacks other arguments than its tasks have.
pub(crate) fn check_parameters(selection: &Selection<'_>, kernels: &[Resolved]) -> Result<()> {
    let mut seen = HashSet::new();
    for &at in &selection.picked {
        let run = selection.runs[at.run].0;
        let task = &*selection.peek(at);
        for func in task.funcs().filter(|&func| seen.insert((at.run, func))) {
            let Some((path, parameters)) = kernels[at.run].parameters(func) else { continue };
            if !parameters.fit(task) {
                return Err(Error::ForeignKernels(format!(
                    "{} takes {}, and task {}, {}, has {}",
                    path.display(),
                    text::count(parameters.tensors() as u64, "tensor"),
                    task.id,
                    run.meta().describe_task(task),
                    task.tensors.unwrap_or_default()
                )));
            }
        }
    }
    Ok(())
}

/// Fails if no task passed, and several kernels crashed on tasks that the recorded run got through.
pub(crate) fn check_verdicts(capture: &Capture, selection: &Selection<'_>, report: &Report) -> Result<()> {
    let bad = report.bad().count();
    if bad < MIN_BAD_TASKS || report.tasks.iter().any(|task| task.verdict.is_good()) {
        return Ok(());
    }
    let has_ended =
        |at| !matches!(selection.get(at).1.state, TaskState::Faulted { .. } | TaskState::Dispatched);
    let tasks = selection.picked.iter().zip(&report.tasks);
    let crashed: Vec<_> =
        tasks.filter(|&(&at, task)| task.verdict == Verdict::Crashed && has_ended(at)).collect();
    let kernels: HashSet<_> = crashed.iter().map(|(_, task)| task.func).collect();
    if kernels.len() < 2 {
        return Ok(());
    }
    Err(Error::ForeignKernels(format!(
        "no task of {} passes, and {} kernels crash in {} that the recorded run got through; they may be another \
         program's, or built for another runtime; --func replays one kernel all the same",
        capture.path().display(),
        kernels.len(),
        text::count(crashed.len() as u64, "task")
    )))
}
