//! What all workers of a replay share: its tasks, their kernels and their runs.

use argtape_abi::FuncId;
use argtape_flow::Index;
use argtape_kernel::worker::Worker;
use argtape_model::{KernelRef, Progress, Task, text};

use crate::kernels::Resolved;
use crate::run_context::RunContext;
use crate::select::{self, Selection};
use crate::{Error, Kernels, Options, Report, Result, foreign};

const MAX_REPEAT: u32 = 100_000;

/// The vectors are by run.
pub(crate) struct Session<'a> {
    pub selection: Selection<'a>,
    pub kernels: Vec<Resolved>,
    pub contexts: Vec<RunContext<'a>>,
    pub options: &'a Options,
    pub progress: &'a Progress,
}

impl<'a> Session<'a> {
    pub fn new(
        index: &'a Index,
        given: &Kernels,
        options: &'a Options,
        progress: &'a Progress,
        report: &mut Report,
    ) -> Result<Self> {
        if options.repeat > MAX_REPEAT {
            return Err(Error::Usage(format!("--repeat is at most {MAX_REPEAT}")));
        }
        let capture = index.capture();
        let named = given.funcs().filter(|func| matches!(func, KernelRef::Name(_)));
        select::require_known(capture, "--kernel", named)?;
        let kernels: Vec<Resolved> = capture.runs().iter().map(|run| given.resolve(run)).collect();
        let missing = |run: usize, task: &Task| {
            let funcs: Vec<FuncId> = task.funcs().filter(|&func| !kernels[run].has(func)).collect();
            if funcs.is_empty() { None } else { Some(funcs) }
        };
        let selection = Selection::new(capture, options, report, missing)?;
        foreign::check_parameters(&selection, &kernels)?;
        for (func, why) in given.unbuilt().filter(|(func, _)| report.missing_kernels.contains(func)) {
            report.notes.push(format!("func {func} is left out: {why}"));
            report.lacks_kernels = true;
        }
        let unused: Vec<_> = given.funcs().filter(|func| func.funcs_in(capture).is_empty()).collect();
        if !unused.is_empty() && report.skipped > 0 {
            report.notes.push(format!("no task runs func {}", text::list(unused, 12)));
        }
        for (run, kernels) in
            capture.runs().iter().zip(&kernels).filter(|(run, _)| options.filter.allows_run(run))
        {
            for difference in kernels.differences(run.meta()) {
                if !report.builds.contains(&difference) {
                    report.builds.push(difference);
                }
            }
        }
        Ok(Self {
            selection,
            kernels,
            contexts: RunContext::all(index, options, progress, report),
            options,
            progress,
        })
    }

    pub fn worker(&self) -> Result<Worker> {
        let progress = self.progress.clone();
        Ok(Worker::new(self.options.timeout, move || progress.is_cancelled())?)
    }
}
