//! Runs each task from its own records, in batches, on one or more workers.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use argtape_kernel::worker::Worker;
use parking_lot::Mutex;

use crate::case::Case;
use crate::prepared::Prepared;
use crate::select::Pick;
use crate::session::Session;
use crate::task_judge::{Baseline, NO_OVERLAY};
use crate::{Options, Result, TaskReport};

const MAX_BATCH_TASKS: usize = 128;
/// A batch is sent once its payloads pass this size.
const BATCH_BYTES: usize = 2 << 20;
/// Tasks larger than this run one at a time, so that memory does not grow with `--jobs`.
const LARGE_TASK_BYTES: u64 = 16 << 20;
const MAX_DEFAULT_JOBS: usize = 8;

/// A report on each picked task, in order.
pub(crate) fn run(session: &Session<'_>) -> Result<Vec<TaskReport>> {
    let picked = &session.selection.picked;
    session.progress.expect(picked.len() as u64);
    let jobs = job_count(session.options);
    let shares: Vec<_> = picked.chunks((picked.len() / (8 * jobs)).clamp(1, MAX_BATCH_TASKS)).collect();
    let next = AtomicUsize::new(0);
    let large_task = Mutex::new(());
    let done = Mutex::new(InOrder { reports: Vec::with_capacity(picked.len()), ..InOrder::default() });
    // It stops the other workers, whose own errors then only say so.
    let first_error = Arc::new(Mutex::new(None));
    let work = || -> Result<()> {
        let progress = session.progress.clone();
        let error = first_error.clone();
        let mut worker =
            Worker::new(session.options.timeout, move || progress.is_cancelled() || error.lock().is_some())?;
        while first_error.lock().is_none() {
            let index = next.fetch_add(1, Relaxed);
            let Some(share) = shares.get(index) else { break };
            let reports = run_share(session, share, &mut worker, &large_task)?;
            done.lock().add(index, reports);
        }
        Ok(())
    };
    let thread = || {
        if let Err(error) = work() {
            first_error.lock().get_or_insert(error);
        }
    };
    thread::scope(|scope| {
        for _ in 1..jobs.min(shares.len()) {
            scope.spawn(thread);
        }
        thread();
    });
    if let Some(error) = first_error.lock().take() {
        return Err(error);
    }
    Ok(done.into_inner().reports)
}

fn job_count(options: &Options) -> usize {
    // Hooks count decisions, so they must see them in one order.
    if options.steer.is_some() {
        return 1;
    }
    let cores = || thread::available_parallelism().map_or(1, usize::from).min(MAX_DEFAULT_JOBS);
    options.jobs.unwrap_or_else(cores).clamp(1, 256)
}

fn run_share(
    session: &Session<'_>,
    share: &[Pick],
    worker: &mut Worker,
    large_task: &Mutex<()>,
) -> Result<Vec<TaskReport>> {
    let mut done = Vec::with_capacity(share.len());
    let tasks: Vec<_> = share.iter().map(|&at| session.selection.peek(at)).collect();
    let mut rest = share.iter().copied().zip(&tasks).peekable();
    while rest.peek().is_some() {
        let mut batch = Vec::new();
        let mut turn = None;
        let before = done.len();
        while worker.shared.used() < BATCH_BYTES
            && turn.is_none()
            && let Some((at, task)) = rest.next()
        {
            let context = &session.contexts[at.run];
            let used = worker.shared.used();
            let prepared = Case::new(context, task).and_then(|case| {
                if case.bytes() > LARGE_TASK_BYTES {
                    turn = Some(large_task.lock());
                }
                Prepared::new(case, &session.kernels[at.run], &mut worker.shared, NO_OVERLAY)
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
                    done.push((at, TaskReport::new(context.run, task, stop.ruling()?)));
                }
            }
        }
        let outcomes = worker.run(&batch.iter().map(|(_, prepared)| &prepared.job).collect::<Vec<_>>())?;
        for ((at, prepared), outcome) in batch.iter().zip(&outcomes) {
            let judged = prepared.judge(outcome, worker, &Baseline::Recorded, NO_OVERLAY)?;
            done.push((*at, prepared.report(judged.ruling)));
        }
        worker.shared.release(0);
        session.progress.advance((done.len() - before) as u64)?;
    }
    done.sort_unstable_by_key(|&(at, _)| at);
    Ok(done.into_iter().map(|(_, task)| task).collect())
}

/// Joins the shares' reports as they come in, so that no report is held twice.
#[derive(Default)]
struct InOrder {
    reports: Vec<TaskReport>,
    /// The first share that is not in `reports`.
    next: usize,
    early: HashMap<usize, Vec<TaskReport>>,
}

impl InOrder {
    fn add(&mut self, share: usize, reports: Vec<TaskReport>) {
        self.early.insert(share, reports);
        while let Some(reports) = self.early.remove(&self.next) {
            self.reports.extend(reports);
            self.next += 1;
        }
    }
}
