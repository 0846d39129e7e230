//! Compares two runs of a framework's operators, which may be in other dtypes and have casts of their own.
//!
//! Each tensor's difference is measured once, and held against the difference that went into it. An output that
//! differs by more has a faulty operator. An input that differs by more than anything before it was made wrongly by
//! the code between the operators.

mod alignment;
mod arguments;
mod attention;
mod blame;
mod compared;
mod formulas;
mod gaps;
mod inputs;
mod kinds;
mod limits;
mod origins;
mod outputs;
mod sampling;
mod sweep;
mod unpaired;

use std::sync::Arc;

use argtape_abi::Stage;
use argtape_flow::Flow;
use argtape_model::{Progress, Run};

use self::blame::Blame;
use self::kinds::OperatorKind;
use super::roots::{Root, RunPair};
use super::{Diff, DiffOptions};
use crate::Result;

/// Whether all of a run's tasks are operators.
pub(crate) fn runs_operators(run: &Run) -> bool {
    let counts = &run.summary().counts;
    !counts.operators.is_empty() && counts.funcs().next().is_none()
}

/// Adds the comparison of two runs to `diff`.
pub(super) fn compare(
    diff: &mut Diff,
    flows: [Arc<Flow>; 2],
    options: &DiffOptions,
    progress: &Progress,
) -> Result<RunPair> {
    let both = [&*flows[0], &*flows[1]];
    let mut blame = Blame::new(diff, both, options)?;
    progress.expect(blame.steps() as u64);
    for step in 0..blame.steps() {
        progress.advance(1)?;
        blame.judge(step)?;
    }
    Ok(blame.finish(flows.clone()))
}

/// A fault reaches later steps through the weights, and other ranks through collectives. Neither is a root there.
pub(super) fn demote(diff: &mut Diff, runs: &mut [RunPair]) {
    let is_collective =
        |flow: &Flow, root: &Root| OperatorKind::of(flow.order.task(root.task)) == OperatorKind::Collective;
    let step = |run: &RunPair| run.trace.flow.run.dispatch();
    let Some(first) = runs.iter().filter(|run| !run.roots.is_empty()).map(step).min() else { return };
    let mut first_runs = runs.iter().filter(|run| step(run) == first);
    let has_own = first_runs.any(|run| run.roots.iter().any(|root| !is_collective(&run.trace.flow, root)));
    for run in runs.iter_mut().filter(|run| runs_operators(&run.trace.flow.run)) {
        let is_later = first < step(run);
        let flow = run.trace.flow.clone();
        run.demote(&mut diff.follows, |root| match root.divergence.stage {
            Stage::Before => is_later,
            Stage::After => is_collective(&flow, root) && (is_later || has_own),
        });
    }
}
