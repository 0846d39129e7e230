//! What computes a task's outputs: its kernels, or a reference.

use argtape_kernel::worker::{Outcome, Worker};
use argtape_model::{Meta, Task};
use argtape_numeric::{Array, Rule};
use argtape_render::reason::replay::Basis;

use crate::Result;
use crate::case::{Case, Stop};
use crate::expected::Expected;
use crate::kernels::Resolved;
use crate::operand::Operand;
use crate::prepared::Prepared;
use crate::ruling::Ruling;
use crate::task_judge::{Baseline, NO_OVERLAY, Results, TaskJudge};

pub(crate) trait Runner {
    /// Whether it was given the means to compute this task.
    fn covers(&self, task: &Task, meta: &Meta) -> bool;

    /// The outputs from one run on the case's true inputs; `None` if there are none to be had.
    fn outputs(&mut self, case: Case<'_>) -> Result<Option<Results>>;

    /// Computes the task, and judges it by its records.
    fn judge(&mut self, case: Case<'_>) -> Result<Ruling>;

    /// Holds what it computed against what was recorded.
    fn compare(&self, output: &Operand, rule: &Rule, computed: Array, recorded: Array) -> Result<Ruling>;
}

/// Runs the kernels of one run.
pub(crate) struct KernelRunner<'a> {
    pub kernels: &'a Resolved,
    pub worker: &'a mut Worker,
}

impl Runner for KernelRunner<'_> {
    fn covers(&self, task: &Task, _: &Meta) -> bool {
        task.funcs().all(|func| self.kernels.has(func))
    }

    fn outputs(&mut self, case: Case<'_>) -> Result<Option<Results>> {
        self.worker.shared.release(0);
        let mut prepared = match Prepared::new(case, self.kernels, &mut self.worker.shared, NO_OVERLAY) {
            Ok(prepared) if prepared.case.zeroed.is_empty() && prepared.case.guessed.is_empty() => prepared,
            Ok(_) | Err(Stop::Ruled(_)) => return Ok(None),
            Err(Stop::Failed(error)) => return Err(error),
        };
        prepared.job.trials.truncate(1);
        if self.worker.run(&[&prepared.job])?.remove(0) != Outcome::Returned {
            return Ok(None);
        }
        let judge =
            TaskJudge::new(&prepared.case, &prepared.job, self.worker, &Baseline::Recorded, NO_OVERLAY);
        judge.results(&prepared.job).map(Some)
    }

    fn judge(&mut self, case: Case<'_>) -> Result<Ruling> {
        self.worker.shared.release(0);
        let prepared = match Prepared::new(case, self.kernels, &mut self.worker.shared, NO_OVERLAY) {
            Ok(prepared) => prepared,
            Err(stop) => return stop.ruling(),
        };
        let outcome = self.worker.run(&[&prepared.job])?.remove(0);
        Ok(prepared.judge(&outcome, self.worker, &Baseline::Recorded, NO_OVERLAY)?.ruling)
    }

    fn compare(&self, output: &Operand, rule: &Rule, computed: Array, recorded: Array) -> Result<Ruling> {
        Ok(Expected::Values(recorded).rule_on_as(Basis::Recording, output, rule, &computed, None))
    }
}
