//! Judges what a pair of calls was given, against the largest difference that rounding has made so far.

use std::collections::HashSet;

use argtape_abi::Stage;
use argtape_numeric::{Rounding, Spread};

use super::arguments::{self, CallInRun, matched};
use super::attention::hides_whole_rows;
use super::compared::{CallInputs, ComparedTensor, Verdict};
use super::kinds::{commutes, sums_gradients};
use super::limits::{GAIN_BETWEEN, Limit};
use super::origins::Origins;
use super::sweep::Sweep;
use crate::Result;

/// The most calls over which a sum in another order is followed.
const TERMS: usize = 4;

impl<'a> Sweep<'a> {
    /// `in_runs` are A's call at `step` and its partner.
    pub fn inputs(&mut self, step: usize, in_runs: &[CallInRun<'a>; 2]) -> Result<CallInputs> {
        let mut inputs = CallInputs::default();
        // A scalar may be a value that was read from a tensor.
        let tolerance = (2.0 * self.conversion).max(self.noise.whole.min(0.01));
        let pairs = matched(in_runs, Stage::Before);
        let paired: HashSet<_> = pairs.iter().filter_map(|(_, theirs)| Some((*theirs)?.slot)).collect();
        let only_in_b = in_runs[1].at(Stage::Before).filter(|record| !paired.contains(&record.slot));
        inputs.others.extend(only_in_b.filter_map(|record| Some((None, arguments::lone(record, 1)?))));
        for (ours, theirs) in pairs {
            if self.is_left_out(&in_runs[0], ours) {
                continue;
            }
            let unlike = if let Some(theirs) = theirs {
                if let Some(mut input) = self.measure([ours, theirs], self.expects_same_bits)? {
                    if !input.is_known {
                        self.judge_input(step, &mut input)?;
                    }
                    inputs.tensors.push(input);
                    continue;
                }
                inputs.scalars += 1;
                arguments::unlike([ours, theirs], tolerance)
            } else {
                arguments::lone(ours, 0)
            };
            if let Some(unlike) = unlike {
                inputs.others.push((Some(ours.slot), unlike));
            }
        }
        Ok(inputs)
    }

    /// For a pair of tensors that no earlier call had.
    fn judge_input(&mut self, step: usize, input: &mut ComparedTensor) -> Result<()> {
        let is_weight = input.key.is_some_and(|(keys, ..)| self.weights.contains(&keys[0]));
        let (incoming, gain) = if is_weight { (Spread::default(), 2.0) } else { (self.noise, GAIN_BETWEEN) };
        let is_rounding = input.is_wrong() && self.is_handed_on(input, incoming, gain)?;
        let is_first = !is_rounding && input.is_wrong() && self.past == Verdict::Fine;
        if is_first && let Some(origins) = Origins::of(&self.alignment, step, &input.records) {
            if holds_padding(&origins)? {
                self.past = Verdict::Chosen;
                self.has_padding = true;
            } else if self.is_part_of_blown_up(&origins, input) {
                self.past = Verdict::Chosen;
            }
        }
        self.settle(input, is_rounding);
        Ok(())
    }

    /// Whether a pair differs by no more than `gain` times what came before it.
    fn is_handed_on(&self, pair: &ComparedTensor, incoming: Spread, gain: f64) -> Result<bool> {
        let values = pair.gap.distance().map_or(0, |distance| distance.values);
        self.is_within(pair, Limit::of_input(incoming, self.unit(pair), gain, values), Rounding::default())
    }

    /// Whether both runs take an input from one call, whose result rounding has already set far apart.
    fn is_part_of_blown_up(&self, origins: &Origins<'_>, input: &ComparedTensor) -> bool {
        input.gap.distance().is_some_and(|distance| distance.unlike == 0)
            && origins.common_producer().is_some_and(|call| self.blown_up.contains(&call.task.id))
    }

    /// Whether the call at `step` has other inputs only since the runs take the terms of a sum or a product in two
    /// orders. Then a last call has both operands differ, and its results agree.
    pub fn is_reordered(&self, step: usize) -> Result<bool> {
        let calls = &self.alignment.calls[0];
        if sums_gradients(calls[step].task) {
            return Ok(true);
        }
        let later = (step..calls.len()).filter(|&later| calls[later].kind.matters());
        for later in later.take(TERMS).take_while(|&later| commutes(calls[later].task)) {
            let Some(in_runs) = self.alignment.in_runs(&calls[later])? else { continue };
            if self.agreements(&in_runs, Stage::Before)? == [false; 2]
                && self.agreements(&in_runs, Stage::After)? == [true]
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// For each pair of tensors at a stage, whether it differs by no more than what came before.
    fn agreements(&self, in_runs: &[CallInRun<'a>; 2], stage: Stage) -> Result<Vec<bool>> {
        let mut agreements = Vec::new();
        for (ours, theirs) in matched(in_runs, stage) {
            if let Some(theirs) = theirs
                && let Some(pair) = self.measure([ours, theirs], false)?
            {
                agreements.push(
                    pair.verdict == Verdict::Fine || self.is_handed_on(&pair, self.noise, GAIN_BETWEEN)?,
                );
            }
        }
        Ok(agreements)
    }
}

/// Whether an input comes from an attention with padding, which the other run computes in another way.
fn holds_padding(origins: &Origins<'_>) -> Result<bool> {
    for maker in (0..2).filter_map(|side| origins.unpaired_producer(side)) {
        if hides_whole_rows(&maker.in_run()?)? {
            return Ok(true);
        }
    }
    Ok(false)
}
