//! From a job's outcome to a ruling.

use argtape_abi::Role;
use argtape_kernel::worker::{Fill, Outcome, Trial};
use argtape_numeric::{Array, Deviation, Rule};
use argtape_render::reason::replay::{Ground, Variation};

use super::fills;
use crate::Result;
use crate::computation::Results;
use crate::expected::Expected;
use crate::operand::Operand;
use crate::output_rulings::OutputRulings;
use crate::ruling::{Ruling, Verdict};
use crate::task_judge::{Source, TaskJudge};

impl TaskJudge<'_> {
    pub fn rule(&mut self, outcome: &Outcome) -> Result<Ruling> {
        let case = self.case;
        let job = self.job;
        if matches!(outcome, Outcome::Returned | Outcome::Varied { .. } | Outcome::Strayed { .. }) {
            self.sources = Some(vec![Vec::new(); case.tensors.len()]);
        }
        let judged: Vec<&Operand> = case.judged().collect();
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
            Outcome::Returned => self.compare(&self.results(job)?)?,
            Outcome::Varied { trial, slot, element } => match self.fills(trial)? {
                Some(results) => self.compare(&results)?,
                None => self.rule_on_variation(trial, &case.tensors[slot], element)?,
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
    fn rule_on_variation(&mut self, trial: usize, output: &Operand, element: u64) -> Result<Ruling> {
        let tried = self.job.trials[trial];
        let slot = output.slot;
        let when = match tried {
            Trial { front: true, .. } => Variation::Moved,
            Trial { order: 1.., .. } if self.job.blocks > 1 => Variation::Reordered(trial + 1),
            _ => Variation::Repeated,
        };
        let ground = Ground::NotDeterministic { slot, at: output.position(element), when };
        let first = self.compare(&self.results(self.job)?)?;
        if !self.case.judged().any(|judged| judged.slot == slot) {
            return Ok(first);
        }
        if trial + 1 == self.job.trials.len() && first.verdict.is_good() {
            let (outcome, again) = self.rerun(|job| job.trials[0] = tried)?;
            if outcome == Outcome::Returned && self.compare(&again)?.verdict == Verdict::Close {
                return Ok(Ruling::new(Verdict::Close, Some(slot), ground).and(Ground::RunsAreClose));
            }
        }
        let difference = if first.slot == Some(slot) { first.difference } else { None };
        Ok(Ruling { difference, ..Ruling::differs(slot, ground) })
    }

    /// The gravest ruling among the outputs.
    fn compare(&mut self, results: &Results) -> Result<Ruling> {
        let basis = self.case.options.basis();
        let mut rulings = OutputRulings::new(self.case, results);
        for (output, result) in rulings.in_order() {
            let index = output.slot.index();
            let rule = rulings.rule(output);
            let expected = self.expected(output, None)?;
            let other = rule.other_slot().map(|slot| self.other(slot, results)).transpose()?.flatten();
            let rule_on = |rule: &Rule, actual: &Array| {
                expected.rule_on(basis, output.slot, rule, actual, other.as_ref())
            };
            let sources = self.sources.as_ref().map(|sources| sources[index].clone()).unwrap_or_default();
            let mut ruling = if sources.is_empty() {
                rule_on(&rule, result)
            } else {
                self.rule_on_sources(output, sources, result, &expected, &|actual| rule_on(&rule, actual))?
            };
            if let Expected::Values(recorded) = &expected {
                let rule_on = |rule: &Rule, actual: &Array| Ok(rule_on(rule, actual));
                ruling = rulings.excuse_rounding(output, ruling, [result, recorded], self, rule_on)?;
            }
            if ruling.verdict.is_good() {
                self.deviations[index] = Some(ruling.deviation);
            }
            rulings.add(output, ruling);
        }
        Ok(rulings.gravest().unwrap_or(Ruling::EXACT))
    }
}
