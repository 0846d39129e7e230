//! Compares two runs of kernels, and tells causes from what follows from them, in one pass in dependency order.
//!
//! `slots` compares the records of a pair of tasks, many pairs at a time. A `Sweep` then takes each pair in turn:
//! `judge_inputs` traces the inputs that differ to their writers, `judge` notes what the outputs mean for later tasks,
//! and `blame` decides whose fault they are.

mod blame;
mod culprits;
mod describe;
mod effects;
mod finish;
mod host;
mod inputs;
mod judge;
mod judge_groups;
mod judge_inputs;
mod pair;
mod roots;
mod rounding;
mod shared;
mod slots;
mod strays;
mod sweep;
mod task_in_run;
mod unseen;
mod written;

use std::sync::Arc;

use argtape_flow::{Flow, Pairing, TaskIx};
use argtape_model::Progress;
use rayon::prelude::*;

use self::pair::TaskPair;
use self::sweep::Sweep;
use self::task_in_run::TaskInRun;
use super::roots::RunPair;
use super::tensors::Verifier;
use super::{Diff, DiffOptions, Trace};
use crate::Result;

/// Adds the comparison of two runs to `diff`. With `several`, digests are kept to link the runs.
pub(super) fn compare(
    diff: &mut Diff,
    [a, b]: [Arc<Flow>; 2],
    options: &DiffOptions,
    several: bool,
    progress: &Progress,
) -> Result<RunPair> {
    let flows = [&*a, &*b];
    let pairing = Pairing::of(&a, &b, progress)?;
    let verifier = Verifier::default();
    let mut sweep = Sweep::new(diff, flows, &pairing, options, &verifier, several);
    progress.expect(a.task_count() as u64);
    for batch in a.order.sequence().chunks(256) {
        let peek = |&task: &TaskIx| {
            let partner = pairing.partners[0][task]?;
            Some([(task, a.order.peek(task)), (partner, b.order.peek(partner))])
        };
        let tasks: Vec<_> = batch.iter().map(peek).collect();
        let compare = |at: usize| {
            progress.advance(1)?;
            let Some([(ours, our_task), (theirs, their_task)]) = &tasks[at] else { return Ok(None) };
            let in_runs = [TaskInRun::new(&a, *ours, our_task)?, TaskInRun::new(&b, *theirs, their_task)?];
            let pair = TaskPair { in_runs, options, verifier: &verifier };
            Ok(Some((pair.compare()?, pair)))
        };
        let compared = (0..batch.len()).into_par_iter().map(compare).collect::<Result<Vec<_>>>()?;
        for (&task, compared) in batch.iter().zip(compared) {
            sweep.find_below(task);
            if let Some((slots, pair)) = compared {
                sweep.judge(&pair, slots)?;
            }
        }
    }
    sweep.settle_groups()?;
    sweep.finish()?;
    let Sweep { roots, sent, marks, wrong, errors, .. } = sweep;
    let [partners, _] = pairing.partners;
    let trace = Trace { flow: a.clone(), other: b.clone(), partners, marks, wrong, errors };
    Ok(RunPair { trace, roots, sent })
}
