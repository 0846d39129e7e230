//! What computes a task's outputs: its kernels, or a reference.

use argtape_abi::Slot;
use argtape_kernel::worker::{Outcome, Worker};
use argtape_model::{Meta, Task};
use argtape_numeric::{Array, Rule};
use argtape_render::reason::replay::Basis;

use crate::Result;
use crate::case::{Case, Stop, unless_ruled};
use crate::computation::Results;
use crate::expected::compare_values;
use crate::kernels::Resolved;
use crate::prepared::Prepared;
use crate::ruling::Ruling;
use crate::task_judge::{Baseline, NO_OVERLAY};

pub(crate) trait Runner {
    /// Whether it was given the means to compute this task.
    fn covers(&self, task: &Task, meta: &Meta) -> bool;

    /// The outputs from one run on the case's true inputs; `None` if there are none to be had.
    fn outputs(&mut self, case: Case<'_>) -> Result<Option<Results>>;

    /// Computes the task, and judges it by its records.
    fn judge(&mut self, case: Case<'_>) -> Result<Ruling>;

    /// Holds what it computed against what was recorded.
    fn compare(&self, slot: Slot, rule: &Rule, computed: &Array, recorded: &Array) -> Ruling;
}

/// Runs the kernels of one run.
pub(crate) struct KernelRunner<'a> {
    pub kernels: &'a Resolved,
    pub worker: &'a mut Worker,
}

impl<'a> KernelRunner<'a> {
    /// Makes the task ready, as the only one in the worker's memory.
    fn prepare<'c>(&mut self, case: Case<'c>) -> Result<Prepared<'c>, Stop>
    where
        'a: 'c,
    {
        self.worker.shared.release(0);
        Prepared::new(case, self.kernels, &mut self.worker.shared, NO_OVERLAY)
    }
}

impl Runner for KernelRunner<'_> {
    fn covers(&self, task: &Task, _: &Meta) -> bool {
        self.kernels.covers(task)
    }

    fn outputs(&mut self, case: Case<'_>) -> Result<Option<Results>> {
        let has_true_inputs = |it: &Prepared<'_>| it.case.zeroed.is_empty() && it.case.guessed.is_empty();
        let Some(mut prepared) = unless_ruled(self.prepare(case))?.filter(has_true_inputs) else {
            return Ok(None);
        };
        prepared.job.trials.truncate(1);
        if self.worker.run_one(&prepared.job)? != Outcome::Returned {
            return Ok(None);
        }
        prepared.task_judge(self.worker).results(&prepared.job).map(Some)
    }

    fn judge(&mut self, case: Case<'_>) -> Result<Ruling> {
        let prepared = match self.prepare(case) {
            Ok(prepared) => prepared,
            Err(stop) => return stop.ruling(),
        };
        let outcome = self.worker.run_one(&prepared.job)?;
        Ok(prepared.judge(&outcome, self.worker, &Baseline::Recorded, NO_OVERLAY)?.ruling)
    }

    fn compare(&self, slot: Slot, rule: &Rule, computed: &Array, recorded: &Array) -> Ruling {
        compare_values(Basis::Recording, slot, rule, [computed, recorded], None)
    }
}
