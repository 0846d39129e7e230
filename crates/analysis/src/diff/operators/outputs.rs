//! Judges the outputs of a pair of calls, against the difference that went into them.

use argtape_abi::Stage;
use argtape_model::Task;
use argtape_numeric::{Rounding, Spread};
use argtape_render::reason::{ArgumentDifference, Skip};

use super::arguments::{CallInRun, matched, shape};
use super::attention::score_size;
use super::compared::{CallInputs, ComparedTensor, Verdict};
use super::formulas::Formula;
use super::gaps::Gap;
use super::kinds::{is_attentions_gradient, is_closed, is_saturating_gradient, stem, takes_logits};
use super::limits::{GAIN, GAIN_BETWEEN, LARGE_SCORES, Limit};
use super::sampling::{self, Ruling};
use super::sweep::Sweep;
use crate::Result;

impl<'a> Sweep<'a> {
    pub fn outputs(
        &mut self,
        in_runs: &[CallInRun<'a>; 2],
        inputs: &CallInputs,
    ) -> Result<Vec<ComparedTensor>> {
        let task = in_runs[0].task;
        if task.is_backward()
            && let Some(gradient) = inputs.first_distance()
        {
            self.gradients.insert(task.module(), gradient.clone());
        }
        let expects_same_bits = self.expects_same_bits || is_closed(task) && inputs.are_shown_same();
        if takes_logits(task)
            && inputs.verdict() == Verdict::Fine
            && let Some(logits) = inputs.first_distance()
        {
            // What is absolute in the logits is relative in the probabilities.
            let Spread { whole, row, .. } = logits.spread;
            let [whole, row, peak] = [whole * logits.size, row * logits.size, logits.largest]
                .map(|apart| apart.min(1.0) / GAIN_BETWEEN);
            self.noise = self.noise.max(Spread { whole, row, peak });
        }
        if let Some(size) = score_size(&in_runs[0], inputs) {
            let largest = self.score_sizes.entry(task.module()).or_default();
            *largest = largest.max(size);
        }
        let mut outputs = Vec::new();
        for (ours, theirs) in matched(in_runs, Stage::After) {
            let Some(theirs) = theirs else { continue };
            if self.is_left_out(&in_runs[0], ours) {
                continue;
            }
            let Some(mut output) = self.measure([ours, theirs], expects_same_bits)? else { continue };
            if !output.is_known {
                let is_rounding = output.is_wrong() && self.explain(in_runs, inputs, &mut output)?;
                self.settle(&mut output, is_rounding);
            }
            outputs.push(output);
        }
        let wrong = || outputs.iter().filter(|output| output.is_wrong());
        if wrong().next().is_some() && wrong().all(|output| self.may_pick_other_keys(task, inputs, output)) {
            self.past = self.past.max(Verdict::Chosen);
            for output in outputs.iter_mut().filter(|output| output.is_wrong()) {
                self.settle(output, false);
            }
        }
        Ok(outputs)
    }

    /// Whether `output` is a gradient of an attention whose scores are so large that rounding changes which key a query
    /// picks, and differs by no more than that can cause.
    fn may_pick_other_keys(&self, task: &Task, inputs: &CallInputs, output: &ComparedTensor) -> bool {
        let (Some(&scores), Some(distance)) = (self.score_sizes.get(&task.module()), output.gap.distance())
        else {
            return false;
        };
        let rounding = self.noise.whole + self.unit_of_call(inputs, output);
        is_attentions_gradient(task)
            && scores > LARGE_SCORES
            && inputs.verdict() == Verdict::Fine
            && inputs.others.is_empty()
            && self.rule(&output.records[0]).is_auto()
            && distance.unlike == 0
            && distance.spread.whole <= 2.0 * scores * rounding
    }

    fn unit_of_call(&self, inputs: &CallInputs, output: &ComparedTensor) -> f64 {
        inputs.tensors.iter().map(|input| self.unit(input)).fold(self.unit(output), f64::max)
    }

    /// What the operator's formula says of a difference, if it has one that applies.
    fn recompute(
        &self,
        in_runs: &[CallInRun<'a>; 2],
        inputs: &CallInputs,
        output: &ComparedTensor,
    ) -> Result<Option<Ruling>> {
        let records = output.records.each_ref();
        let formulas = [0, 1].map(|side| Formula::of(&in_runs[side], records[side]));
        match (&output.gap, formulas) {
            (Gap::Measured(distance), [Some(a), Some(b)])
                if inputs.others.is_empty() && self.rule(records[0]).is_auto() =>
            {
                sampling::rule(in_runs, &[a, b], records, distance, self.unit_of_call(inputs, output))
            }
            _ => Ok(None),
        }
    }

    /// The difference that can have gone into an output, where `own` is that of the call's recorded inputs.
    fn incoming(&self, task: &Task, inputs: &CallInputs, output: &ComparedTensor, own: Spread) -> Spread {
        let with_noise = own.max(self.noise);
        if is_attentions_gradient(task) {
            // Where one key takes all of a query's weight, that row's gradient is what is left of a cancellation.
            return Spread { row: 4.0 * with_noise.row, peak: 4.0 * with_noise.peak, ..with_noise };
        }
        let is_seen = inputs.verdict() != Verdict::Unknown
            && !inputs.tensors.is_empty()
            && matches!(output.gap, Gap::Measured(_));
        if is_closed(task) && is_seen { own } else { with_noise }
    }

    /// Whether rounding explains an output that differs.
    fn explain(
        &self,
        in_runs: &[CallInRun<'a>; 2],
        inputs: &CallInputs,
        output: &mut ComparedTensor,
    ) -> Result<bool> {
        if inputs.verdict() > Verdict::Unknown {
            // Whatever was chosen before, each output must fit its own inputs.
            if inputs.verdict() == Verdict::Chosen
                && let Some(Ruling::Wrong(side, excess)) = self.recompute(in_runs, inputs, output)?
            {
                output.misfit = Some((side, excess));
            }
            return Ok(false);
        }
        let Some(distance) = output.gap.distance().cloned() else {
            if !inputs.are_same() && matches!(output.gap, Gap::Other(ArgumentDifference::Fingerprints)) {
                output.gap = Gap::Unknown(Skip::Fingerprints);
                output.verdict = Verdict::Unknown;
            }
            return Ok(false);
        };
        let task = in_runs[0].task;
        let is_measured = matches!(output.gap, Gap::Measured(_));
        let own = inputs.spread_into(&output.records[0]);
        let incoming = self.incoming(task, inputs, output, own);
        let unit = self.unit_of_call(inputs, output);
        let limit = Limit::of_output(incoming, unit, GAIN);
        let is_auto = self.rule(&output.records[0]).is_auto();

        if distance.unlike == 0 && distance.largest == 0.0 && distance.spread == Spread::default() {
            return Ok(true);
        }
        if is_auto && !output.records[0].dtype().is_float() && incoming != Spread::default() {
            let share = distance.unlike.saturating_sub(2) as f64 / distance.values as f64;
            if share <= 4.0 * GAIN * (incoming.whole + unit)
                || ["sort", "argsort", "topk"].contains(&&*stem(task))
            {
                output.verdict = Verdict::Chosen;
            }
            return Ok(false);
        }
        if is_auto && is_measured && distance.unlike == 0 && inputs.others.is_empty() {
            if let Some(formula) = Formula::of(&in_runs[0], &output.records[0]) {
                let has_grown = Limit::of_output(own, unit, 1.0).excess(&distance) > 1.0;
                if !has_grown && !formula.can_shrink() && incoming != Spread::default() {
                    return Ok(true);
                }
                match self.recompute(in_runs, inputs, output)? {
                    Some(Ruling::Explained) if incoming != Spread::default() => return Ok(true),
                    Some(Ruling::Wrong(side, excess)) => {
                        output.misfit = Some((side, excess));
                        return Ok(false);
                    }
                    _ => {}
                }
            }
            if (task.is_backward() || stem(task) == "sum")
                && let Some(terms) = inputs.first_distance().or(self.gradients.get(&task.module()))
                && limit.covers_sum(&distance, terms)
            {
                return Ok(true);
            }
            if is_saturating_gradient(task)
                && inputs.first_distance().is_some_and(|terms| limit.covers_scaling(&distance, terms))
            {
                return Ok(true);
            }
        }
        let shapes = inputs.tensors.iter().map(|input| shape(&input.records[0]));
        self.is_within(output, limit, Rounding::of_kernel(shape(&output.records[0]), shapes))
    }
}
