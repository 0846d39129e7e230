//! From a job's outcome to a ruling.

use argtape_abi::Role;
use argtape_kernel::worker::{Fill, Outcome, Trial};
use argtape_numeric::{Array, Comparison, Deviation, Rounding};
use argtape_render::reason::replay::{Ground, Variation};

use crate::Result;
use crate::expected::Expected;
use crate::operand::Operand;
use crate::ruling::{Ruling, Verdict};
use crate::scalar_rounding::ScalarRounding;
use crate::task_judge::{Results, Source, TaskJudge};
use crate::{cancellation, fills};

/// A larger input, such as a weight matrix, is not copied to measure cancellation.
const MAX_NUDGED_BYTES: usize = 16 << 20;

impl TaskJudge<'_> {
    pub fn rule(&mut self, outcome: &Outcome) -> Result<Ruling> {
        let case = self.case;
        let job = self.job;
        if matches!(outcome, Outcome::Returned | Outcome::Varied { .. } | Outcome::Strayed { .. }) {
            self.sources = Some(vec![Vec::new(); case.tensors.len()]);
        }
        let judged: Vec<&Operand> = case.tensors.iter().filter(|it| case.is_judged(it)).collect();
        let ruling = match *outcome {
            Outcome::Returned | Outcome::Varied { .. } if !case.guessed.is_empty() => {
                return Ok(self.lacks_outputs());
            }
            Outcome::Returned if self.all_same(&judged)? => {
                for output in &judged {
                    self.deviations[output.slot.index()] = Some(Deviation::NONE);
                }
                return Ok(self.passed(&judged));
            }
            Outcome::Returned => self.compare(&judged, &self.results(job)?)?,
            Outcome::Varied { trial, slot, element } => match self.fills(trial)? {
                Some(results) => self.compare(&judged, &results)?,
                None => self.rule_on_variation(trial, &case.tensors[slot], element, &judged)?,
            },
            _ => return self.rule_on_fault(outcome),
        };
        Ok(match ruling.verdict {
            Verdict::Differs => self.lacks_argument(outcome)?.unwrap_or(ruling),
            Verdict::Exact => self.passed(&judged),
            _ => ruling,
        })
    }

    /// The ruling where nothing differs, which is a pass only if there was some work to see.
    fn passed(&self, judged: &[&Operand]) -> Ruling {
        let case = self.case;
        if !case.shared.is_empty() {
            return Ruling::EXACT;
        }
        if judged.is_empty() {
            return Ruling::new(Verdict::Unchecked, None, Ground::NoOutput);
        }
        let is_unwritten = |output: &Operand| {
            let sources = self.sources.as_ref().map_or(&[][..], |sources| &sources[output.slot.index()]);
            !sources.is_empty() && sources.iter().all(|&source| source == Source::Unwritten)
        };
        let is_unchanged = |tensor: &Operand| match tensor.role {
            Role::Output => is_unwritten(tensor),
            _ => self.result(tensor).is_none_or(|result| Some(result) == self.input(tensor)),
        };
        match judged.iter().find(|output| is_unwritten(output) && !case.may_leave(output)) {
            Some(output) if case.tensors.iter().all(is_unchanged) => {
                Ruling::unchecked(output.slot, Ground::WritesNothing)
            }
            _ => Ruling::EXACT,
        }
    }

    /// The usual case, which copies nothing.
    fn all_same(&self, judged: &[&Operand]) -> Result<bool> {
        for output in judged {
            let result = self.result(output);
            self.worker.shared.evict_pages();
            let is_same = matches!(self.expected(output, result)?, Expected::Same);
            if !is_same || !self.case.users_rule(output).passes_equal_bytes() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The results, if the fill and nothing else made `trial` vary; this notes their sources.
    fn fills(&mut self, trial: usize) -> Result<Option<Results>> {
        if trial + 1 != self.job.trials.len() {
            return Ok(None);
        }
        let first = self.results(self.job)?;
        let (outcome, second) = self.rerun(|job| job.trials[0].fill = Fill::OTHER)?;
        if outcome != Outcome::Returned || second == first || self.rerun(|_| {})?.1 != first {
            return Ok(None);
        }
        let third = self.rerun(|job| job.trials[0].fill = fills::probes()[2])?.1;
        let sources =
            |tensor: &Operand| match [&first, &second, &third].map(|run| run[tensor.slot.index()].as_ref()) {
                [Some(first), Some(second), third] => {
                    fills::sources(tensor, [first, second, third.unwrap_or(first)])
                }
                _ => Vec::new(),
            };
        self.sources = Some(self.case.tensors.iter().map(sources).collect());
        Ok(Some(first))
    }

    /// Results that change though the inputs do not. Blocks that add floats in any order do that, so it
    /// is a finding only if a run breaks the rule, or if the user asked by `--repeat` or `--strict`.
    fn rule_on_variation(
        &mut self,
        trial: usize,
        output: &Operand,
        element: u64,
        judged: &[&Operand],
    ) -> Result<Ruling> {
        let tried = self.job.trials[trial];
        let slot = output.slot;
        let when = match tried {
            Trial { front: true, .. } => Variation::Moved,
            Trial { order: 1.., .. } if self.job.blocks > 1 => Variation::Reordered(trial + 1),
            _ => Variation::Repeated,
        };
        let ground = Ground::NotDeterministic { slot, at: output.position(element), when };
        let first = self.compare(judged, &self.results(self.job)?)?;
        if !judged.iter().any(|judged| judged.slot == slot) {
            return Ok(first);
        }
        if trial + 1 == self.job.trials.len() && first.verdict.is_good() {
            let (outcome, again) = self.rerun(|job| job.trials[0] = tried)?;
            if outcome == Outcome::Returned && self.compare(judged, &again)?.verdict == Verdict::Close {
                return Ok(Ruling::new(Verdict::Close, Some(slot), ground).and(Ground::RunsAreClose));
            }
        }
        let difference = first.difference.filter(|_| first.slot == Some(slot));
        Ok(Ruling { difference, ..Ruling::differs(slot, ground) })
    }

    /// See [`cancellation::measure`].
    fn cancellation(
        &mut self,
        output: &Operand,
        rounding: Rounding,
        failed: &Comparison,
        result: &Array,
    ) -> Result<Option<Rounding>> {
        let mut inputs = Vec::new();
        for tensor in self.case.tensors.iter().filter(|tensor| cancellation::can_nudge(tensor.view.dtype())) {
            if let Some(bytes) =
                self.input(tensor).filter(|bytes| failed.rule.is_auto() && bytes.len() <= MAX_NUDGED_BYTES)
            {
                inputs.push((tensor.slot.index(), tensor.array(bytes.to_vec())?));
            }
        }
        cancellation::measure(rounding, failed, &inputs, result, |moved| {
            self.rerun_on(output, moved.into_iter().map(|(slot, array)| (slot, array.into_bytes())).collect())
        })
    }

    /// The gravest ruling among the outputs: of several alike, that on the lowest slot.
    fn compare(&mut self, judged: &[&Operand], results: &Results) -> Result<Ruling> {
        let basis = self.case.options.basis();
        let mut scalar_rounding = None;
        let mut rulings = Vec::new();
        let mut rounded = Deviation::NONE;
        for output in self.case.coarsest_first(judged) {
            let index = output.slot.index();
            let Some(result) = &results[index] else { continue };
            let rounding = self.case.rounding_after(output, rounded);
            let rule = self.case.users_rule(output).given(rounding);
            let expected = self.expected(output, None)?;
            let other = rule.other_slot().map(|slot| self.other(slot, results)).transpose()?.flatten();
            let rule_on = |actual: &Array| expected.rule_on_as(basis, output, &rule, actual, other.as_ref());
            let sources = self.sources.as_ref().map(|sources| sources[index].clone()).unwrap_or_default();
            let mut ruling = if sources.is_empty() {
                rule_on(result)
            } else {
                self.rule_on_sources(output, sources, result, &expected, &rule_on)?
            };
            if let (Verdict::Differs, [Ground::Compared { comparison, .. }]) =
                (ruling.verdict, &ruling.grounds.0[..])
                && let Some(rounding) = self.cancellation(output, rounding, comparison, result)?
            {
                let again = expected.rule_on_as(basis, output, &rule.clone().given(rounding), result, None);
                ruling = if again.verdict.is_good() { again } else { ruling };
            }
            if let (Verdict::Close | Verdict::Differs, Expected::Values(recorded)) =
                (ruling.verdict, &expected)
            {
                if scalar_rounding.is_none() {
                    let case = self.case;
                    let compute = |words| Ok(self.rerun(|job| job.scalars = words)?.1);
                    scalar_rounding = Some(ScalarRounding::of(case, results, compute)?);
                }
                if let Some(Some(scalar_rounding)) = &scalar_rounding {
                    ruling = scalar_rounding
                        .excuse(ruling, &rule_on(&scalar_rounding.mend(index, result, recorded)?));
                }
            }
            if ruling.verdict.is_good() {
                self.deviations[index] = Some(ruling.deviation);
                rounded = rounded.max(output.passes_on(ruling.deviation));
            }
            rulings.push((output.slot, ruling));
        }
        rulings.sort_by_key(|&(slot, _)| slot);
        Ok(rulings.into_iter().fold(Ruling::EXACT, |worst, (_, ruling)| worst.or_worse(ruling)))
    }
}
