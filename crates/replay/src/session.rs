//! Runs each task from its own records, on one or more workers.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use argtape_abi::FuncId;
use argtape_flow::Index;
use argtape_kernel::worker::Worker;
use argtape_model::{KernelRef, Progress, Task};

use crate::case::Case;
use crate::kernels::Resolved;
use crate::prepared::Prepared;
use crate::run_context::RunContext;
use crate::select::{self, Selection};
use crate::task_judge::{Baseline, NO_OVERLAY};
use crate::{Error, Kernels, Options, Report, Result, TaskReport, foreign};

const MAX_BATCH_TASKS: usize = 128;
/// A batch is sent once its payloads pass this size.
const BATCH_BYTES: usize = 2 << 20;
/// Tasks larger than this run one at a time, so that memory does not grow with `--jobs`.
const LARGE_TASK_BYTES: u64 = 16 << 20;
const MAX_DEFAULT_JOBS: usize = 8;
const MAX_REPEAT: u32 = 100_000;

/// What all workers of a replay share. The vectors are by run.
pub(crate) struct Session<'a> {
    pub selection: Selection<'a>,
    pub kernels: Vec<Resolved>,
    pub contexts: Vec<RunContext<'a>>,
    pub options: &'a Options,
    pub progress: &'a Progress,
    failed: Arc<AtomicBool>,
    large_task: Mutex<()>,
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
        let funcs = || given.funcs();
        select::require_known(
            capture,
            "--kernel",
            funcs().filter(|func| matches!(func, KernelRef::Name(_))),
        )?;
        let kernels: Vec<Resolved> = capture.runs().iter().map(|run| given.resolve(run)).collect();
        let missing = |run: usize, task: &Task| {
            let funcs: Vec<FuncId> = task.funcs().filter(|&func| !kernels[run].has(func)).collect();
            Some(funcs).filter(|funcs| !funcs.is_empty())
        };
        let selection = Selection::new(capture, options, report, missing)?;
        foreign::check_parameters(&selection, &kernels)?;
        for (func, why) in given.unbuilt().filter(|(func, _)| report.missing_kernels.contains(func)) {
            report.notes.push(format!("func {func} is left out: {why}"));
            report.lacks_kernels = true;
        }
        let unused: Vec<_> = funcs().filter(|func| func.funcs_in(capture).is_empty()).collect();
        if !unused.is_empty() && report.skipped > 0 {
            report.notes.push(format!("no task runs func {}", argtape_model::text::list(unused, 12)));
        }
        for (run, kernels) in
            capture.runs().iter().zip(&kernels).filter(|(run, _)| options.filter.allows_run(run))
        {
            let new: Vec<_> = kernels
                .differences(run.meta())
                .into_iter()
                .filter(|it| !report.builds.contains(it))
                .collect();
            report.builds.extend(new);
        }
        Ok(Self {
            selection,
            kernels,
            contexts: RunContext::all(index, options, progress, report),
            options,
            progress,
            failed: Arc::default(),
            large_task: Mutex::new(()),
        })
    }

    pub fn worker(&self) -> Result<Worker> {
        let progress = self.progress.clone();
        let failed = self.failed.clone();
        Ok(Worker::new(self.options.timeout, move || progress.is_cancelled() || failed.load(Relaxed))?)
    }

    pub fn run_all(&self, report: &mut Report) -> Result<()> {
        let picked = &self.selection.picked;
        self.progress.expect(picked.len() as u64);
        let cores = || thread::available_parallelism().map_or(1, usize::from).min(MAX_DEFAULT_JOBS);
        // Hooks count decisions, so they must see them in one order.
        let jobs = if self.options.steer.is_some() {
            1
        } else {
            self.options.jobs.unwrap_or_else(cores).clamp(1, 256)
        };
        let shares: Vec<_> = picked.chunks((picked.len() / (8 * jobs)).clamp(1, MAX_BATCH_TASKS)).collect();
        let next = AtomicUsize::new(0);
        let done = Mutex::new(InOrder::new(picked.len()));
        let work = || {
            let mut worker = self.worker()?;
            let mine = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            for index in mine.take_while(|&index| index < shares.len() && !self.failed.load(Relaxed)) {
                let reports = self.run_share(shares[index], &mut worker)?;
                done.lock().unwrap_or_else(PoisonError::into_inner).add(index, reports);
            }
            Ok(())
        };
        let first_error = Mutex::new(None);
        let thread = || {
            if let Err(error) = work() {
                first_error.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
                self.failed.store(true, Relaxed);
            }
        };
        thread::scope(|scope| {
            let others: Vec<_> = (1..jobs.min(shares.len())).map(|_| scope.spawn(thread)).collect();
            thread();
            others
                .into_iter()
                .for_each(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        });
        report.tasks = done.into_inner().unwrap_or_else(PoisonError::into_inner).reports;
        first_error.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), Err)
    }

    fn run_share(&self, share: &[(usize, usize)], worker: &mut Worker) -> Result<Vec<TaskReport>> {
        let mut done = Vec::with_capacity(share.len());
        let tasks: Vec<_> = share.iter().map(|&at| self.selection.peek(at)).collect();
        let mut rest = share.iter().copied().zip(&tasks).peekable();
        while rest.peek().is_some() {
            let mut batch = Vec::new();
            let mut turn = None;
            let before = done.len();
            while let Some((at, task)) =
                rest.next_if(|_| worker.shared.used() < BATCH_BYTES && turn.is_none())
            {
                let run = self.contexts[at.0].run;
                let used = worker.shared.used();
                let prepared = Case::new(&self.contexts[at.0], task, self.options, true).and_then(|case| {
                    let large =
                        case.tensors.iter().map(|tensor| tensor.view.bytes()).sum::<u64>() > LARGE_TASK_BYTES;
                    turn = large.then(|| self.large_task.lock());
                    Prepared::new(case, &self.kernels[at.0], &mut worker.shared, NO_OVERLAY)
                });
                match prepared {
                    // A batch holds its tasks' kept inputs, so such a task ends it. Those do not make it large.
                    Ok(prepared) if prepared.job.tensors.iter().any(|tensor| tensor.kept.is_some()) => {
                        if (worker.shared.used() - used) as u64 <= LARGE_TASK_BYTES {
                            drop(turn.take());
                        }
                        batch.push((at, prepared));
                        break;
                    }
                    Ok(prepared) => batch.push((at, prepared)),
                    Err(stop) => {
                        worker.shared.release(used);
                        done.push((at, TaskReport::new(run, task, stop.ruling()?)));
                    }
                }
            }
            let outcomes =
                worker.run(&batch.iter().map(|(_, prepared)| &prepared.job).collect::<Vec<_>>())?;
            for ((at, prepared), outcome) in batch.iter().zip(&outcomes) {
                let case = &prepared.case;
                let judged = prepared.judge(outcome, worker, &Baseline::Recorded, NO_OVERLAY)?;
                let mut report = TaskReport::new(case.run, case.task, judged.ruling);
                report.zero_filled = case.zeroed.iter().collect();
                done.push((*at, report));
            }
            worker.shared.release(0);
            self.progress.advance((done.len() - before) as u64)?;
        }
        done.sort_unstable_by_key(|&(at, _)| at);
        Ok(done.into_iter().map(|(_, task)| task).collect())
    }
}

/// Joins the shares' reports as they come in, so that no report is held twice.
struct InOrder {
    reports: Vec<TaskReport>,
    /// The first share that is not in `reports`.
    next: usize,
    early: HashMap<usize, Vec<TaskReport>>,
}

impl InOrder {
    fn new(tasks: usize) -> Self {
        Self { reports: Vec::with_capacity(tasks), next: 0, early: HashMap::new() }
    }

    fn add(&mut self, share: usize, reports: Vec<TaskReport>) {
        self.early.insert(share, reports);
        while let Some(reports) = self.early.remove(&self.next) {
            self.reports.extend(reports);
            self.next += 1;
        }
    }
}
