//! Compares two runs of a framework's operators, which may be in other dtypes and have casts of their own.
//!
//! Each tensor's difference is measured once, and held against the difference that went into it. An output that
//! differs by more has a faulty operator. An input that differs by more than anything before it was made wrongly by
//! the code between the operators.

mod alignment;
mod arguments;
mod attention;
mod formulas;
mod gaps;
mod kinds;
mod limits;
mod origins;
mod roots;
mod sampling;
mod sweep;

use std::sync::Arc;

use argtape_abi::Stage;
use argtape_flow::Flow;
use argtape_model::{Progress, Run};

use self::kinds::OperatorKind;
use self::roots::Blame;
use super::causes::{Root, Roots};
use super::{Diff, DiffOptions, Mark};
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
) -> Result<Roots> {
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
pub(super) fn demote(diff: &mut Diff, runs: &mut [Roots]) {
    let flows: Vec<Arc<Flow>> = diff.traces.iter().map(|trace| trace.flow.clone()).collect();
    let is_collective = |at: usize, root: &Root| {
        OperatorKind::of(flows[at].order.task(root.task)) == OperatorKind::Collective
    };
    let steps = || runs.iter().enumerate().map(|(at, run)| (at, run, flows[at].run.dispatch()));
    let first = steps().filter(|(_, run, _)| !run.roots.is_empty()).map(|(.., step)| step).min();
    let has_own = steps()
        .any(|(at, run, step)| Some(step) == first && run.roots.iter().any(|root| !is_collective(at, root)));
    for (at, run) in runs.iter_mut().enumerate().filter(|(at, _)| runs_operators(&flows[*at].run)) {
        let is_later = first.is_some_and(|first| first < flows[at].run.dispatch());
        run.retain(|root, found| {
            let follows = if is_collective(at, root) && found.stage == Stage::After {
                is_later || has_own
            } else {
                is_later && found.stage == Stage::Before
            };
            if follows {
                diff.traces[at].marks[root.task] = Mark::Follows;
                diff.follows.push(found.site.clone());
            }
            !follows
        });
    }
}
