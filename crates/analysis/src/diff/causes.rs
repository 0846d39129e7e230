//! Tells causes from what follows from them, in one pass over a pair of runs in dependency order.

mod add_roots;
mod blame;
mod finish;
mod groups;
mod inputs;
mod judge;
mod judge_groups;
mod judge_inputs;
mod roots;
mod rounding;
mod sweep;
mod written;

use std::sync::Arc;

use argtape_flow::{Flow, Pairing, TaskIx};
use argtape_model::Progress;
use rayon::prelude::*;

pub(super) use self::roots::{Class, Root, Roots};
use self::sweep::Sweep;
use super::slots::TaskPair;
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
) -> Result<Roots> {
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
            let Some(both) = &tasks[at] else { return Ok(None) };
            let pair =
                TaskPair::of(flows, both.each_ref().map(|(at, task)| (*at, &**task)), options, &verifier)?;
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
    sweep.settle_doubts()?;
    sweep.settle_results();
    sweep.list_unpaired();
    sweep.list_cleared();
    let Sweep { roots, marks, wrong, errors, .. } = sweep;
    let [partners, _] = pairing.partners;
    diff.traces.push(Trace { flow: a.clone(), other: b.clone(), partners, marks, wrong, errors });
    Ok(roots)
}
