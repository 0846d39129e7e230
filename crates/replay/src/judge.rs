//! From a job's outcome to a ruling.

use argtape_abi::{Slot, Stage};
use argtape_format::{Origin, Record, Run};
use argtape_kernel::worker::{Fill, Job, Outcome, Trial, Worker};
use argtape_numeric::{Array, Rule};
use rangemap::RangeSet;

use crate::Result;
use crate::case::{Case, Operand};
use crate::expected::{Expected, patch};
use crate::fills::{self, Source};
use crate::report::{Basis, Ruling, Verdict};
use crate::rounding::Leeway;

/// Copies into a payload the bytes that replayed tasks have left in a tensor, and notes which.
pub(crate) type Overlay<'a> = &'a dyn Fn(&Operand, &mut [u8], &mut RangeSet<usize>);

/// What a task's outputs are judged by.
pub(crate) enum Standard<'a> {
    Recorded,
    /// The records of another run's task.
    Other(&'a Run, Vec<Record>),
    /// Nothing, for this reason.
    None(&'static str),
}

/// What else than the kernel could be behind a difference.
pub(crate) fn qualified_difference(case: &Case<'_>, mut ruling: Ruling) -> Ruling {
    if let Some((slot, doubt)) = &case.doubt {
        return Ruling::lacking(Some(*slot), doubt).and(ruling.reason.unwrap_or_default());
    }
    let early = |&id| case.run.task(id).ok().flatten().is_some_and(|task| task.early_dispatch);
    if let Some(producer) = case.task.deps().iter().find(|id| early(id)) {
        ruling = ruling
            .and(format_args!("its inputs may have been recorded before task {producer} had written them"));
    }
    let unplaced = case.tensors.len() > 1 && case.tensors.iter().all(|tensor| tensor.buffer.is_none());
    if unplaced && case.run.meta().origin == Origin::Simpler && case.task.deps.is_none() {
        ruling = ruling.and("the capture lacks addresses (deps.json), so tensors that overlapped ran apart");
    }
    ruling
}

/// The means to question one task.
pub(crate) struct Bench<'a> {
    pub case: &'a Case<'a>,
    pub job: &'a Job,
    worker: &'a mut Worker,
    standard: &'a Standard<'a>,
    pub overlay: Overlay<'a>,
    /// How each output's elements came about, once the results in shared memory are known to be usable.
    pub sources: Option<Vec<Vec<Source>>>,
}

type Results = Vec<Option<Array>>;

impl<'a> Bench<'a> {
    pub fn new(
        case: &'a Case<'a>,
        job: &'a Job,
        worker: &'a mut Worker,
        standard: &'a Standard<'a>,
        overlay: Overlay<'a>,
    ) -> Self {
        Self { case, job, worker, standard, overlay, sources: None }
    }

    /// Runs the first trial again with a change, leaving the first results where they are.
    pub fn rerun(&mut self, change: impl FnOnce(&mut Job)) -> Result<(Outcome, Results)> {
        let mut job = Job { trials: vec![Trial::default()], ..self.job.clone() };
        change(&mut job);
        let used = self.worker.shared.used();
        for tensor in job.tensors.iter_mut().filter(|tensor| tensor.result.is_some()) {
            match self.worker.shared.allocate(tensor.view.bytes()) {
                Ok(at) => tensor.result = Some(at),
                Err(error) => {
                    return Ok((Outcome::Refused(error.to_string()), vec![None; self.job.tensors.len()]));
                }
            }
        }
        let outcome = self.worker.run(&[&job])?.remove(0);
        let results =
            if outcome == Outcome::Returned { self.results(&job)? } else { vec![None; job.tensors.len()] };
        self.worker.shared.release(used);
        Ok((outcome, results))
    }

    fn bytes(&self, at: Option<usize>, tensor: &Operand) -> Option<&[u8]> {
        at.map(|at| self.worker.shared.get(at, tensor.view.bytes()))
    }

    fn results(&self, job: &Job) -> Result<Results> {
        let result = |tensor: &Operand| {
            Some(tensor.array(self.bytes(job.tensors[tensor.slot.index()].result, tensor)?.to_vec()))
        };
        let copy = |tensor| result(tensor).inspect(|_| self.worker.shared.rest()).transpose();
        self.case.tensors.iter().map(copy).collect()
    }

    fn expected(&self, output: &Operand, result: Option<&[u8]>) -> Result<Expected> {
        match self.standard {
            Standard::Recorded => Expected::of(self.case.run, output.after.as_ref(), output, result),
            Standard::Other(run, records) => {
                let at = |stage| {
                    records.iter().find(|it| (it.slot, it.stage) == (output.slot, stage) && !it.partial)
                };
                let expected = Expected::of(run, at(Stage::After), output, result)?;
                let placed = &self.job.tensors[output.slot.index()];
                let ours = self.bytes(placed.input, output).zip(self.bytes(placed.result, output));
                let (Some(after), Some((fed, made))) = (expected.bytes(), ours) else { return Ok(expected) };
                let Expected::Values(before) = Expected::of(run, at(Stage::Before), output, None)? else {
                    return Ok(expected);
                };
                // What both runs left as it was is not this task's work, and may be uninitialised.
                let (size, mut bytes) = (output.view.dtype().size(), after.to_vec());
                let kept = |one: &[u8], other: &[u8], at: usize| {
                    one[at * size..][..size] == other[at * size..][..size]
                };
                patch(&mut bytes, made, size, |at| kept(fed, made, at) && kept(before.bytes(), after, at));
                Ok(Expected::Values(output.array(bytes)?))
            }
            Standard::None(why) => Ok(Expected::Nothing((*why).into())),
        }
    }

    pub fn rule(&mut self, outcome: &Outcome) -> Result<Ruling> {
        let (case, job) = (self.case, self.job);
        if matches!(outcome, Outcome::Returned | Outcome::Varied { .. } | Outcome::Strayed { .. }) {
            self.sources = Some(vec![Vec::new(); case.tensors.len()]);
        }
        let judged: Vec<(&Operand, Rule)> =
            case.tensors.iter().filter_map(|it| Some((it, case.rule(it)?))).collect();
        let ruling = match *outcome {
            Outcome::Returned | Outcome::Varied { .. } if !case.guessed.is_empty() => {
                return Ok(self.lacks_outputs());
            }
            Outcome::Returned if judged.is_empty() => {
                Ruling::new(Verdict::Unchecked, None, "it has no output to compare")
            }
            Outcome::Returned if self.all_same(&judged)? => return Ok(Ruling::EXACT),
            Outcome::Returned => self.compare(&judged, &self.results(job)?)?,
            Outcome::Varied { trial, slot, element } => match self.fills(trial)? {
                Some(results) if !judged.is_empty() => self.compare(&judged, &results)?,
                Some(_) => Ruling::new(Verdict::Unchecked, None, "it has no output to compare"),
                None => self.unsteady(trial, &case.tensors[slot], element, &judged)?,
            },
            _ => return self.rule_on_mishap(outcome),
        };
        Ok(if ruling.verdict == Verdict::Differs {
            self.lacks_argument(outcome)?.unwrap_or(ruling)
        } else {
            ruling
        })
    }

    /// The usual case, which copies nothing.
    fn all_same(&self, judged: &[(&Operand, Rule)]) -> Result<bool> {
        for (output, rule) in judged {
            let result = self.bytes(self.job.tensors[output.slot.index()].result, output);
            self.worker.shared.rest();
            if !rule.passes_equal_bytes() || !matches!(self.expected(output, result)?, Expected::Same) {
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
    fn unsteady(
        &mut self,
        trial: usize,
        output: &Operand,
        element: u64,
        judged: &[(&Operand, Rule)],
    ) -> Result<Ruling> {
        let (tried, slot) = (self.job.trials[trial], output.slot);
        let when = match tried {
            Trial { front: true, .. } => "when its buffers move (--strict)".into(),
            Trial { order: 1.., .. } if self.job.blocks > 1 => {
                format!("in run {}, with its blocks in another order", trial + 1)
            }
            _ => "from one run to the next on the same inputs".to_owned(),
        };
        let reason =
            format!("it is not deterministic: slot {slot} changes at {} {when}", output.position(element));
        let first = self.compare(judged, &self.results(self.job)?)?;
        if !judged.iter().any(|(judged, _)| judged.slot == slot) {
            return Ok(first);
        }
        if trial + 1 == self.job.trials.len() && first.verdict.is_good() {
            let (outcome, again) = self.rerun(|job| job.trials[0] = tried)?;
            if outcome == Outcome::Returned && self.compare(judged, &again)?.verdict == Verdict::Close {
                return Ok(
                    Ruling::new(Verdict::Close, Some(slot), reason).and("the runs are within tolerance")
                );
            }
        }
        Ok(Ruling {
            difference: first.difference.filter(|_| first.slot == Some(slot)),
            ..Ruling::new(Verdict::Differs, Some(slot), reason)
        })
    }

    /// The gravest ruling among the outputs: of several alike, that on the lowest slot.
    fn compare(&mut self, judged: &[(&Operand, Rule)], results: &Results) -> Result<Ruling> {
        let (mut worst, mut leeway) = (Ruling::EXACT, None);
        let basis =
            if matches!(self.standard, Standard::Recorded) { Basis::Recording } else { Basis::Trusted };
        for (output, rule) in judged {
            let index = output.slot.index();
            let Some(result) = &results[index] else { continue };
            let expected = self.expected(output, None)?;
            let other = rule.other_slot().map(|slot| self.other(slot, results)).transpose()?.flatten();
            let rule_on = |actual: &Array| expected.rule_on_as(basis, output, rule, actual, other.as_ref());
            let sources = self.sources.as_ref().map(|sources| sources[index].clone()).unwrap_or_default();
            let mut ruling = match sources.is_empty() {
                true => rule_on(result),
                false => self.rule_on_sources(output, sources, result, &expected, &rule_on)?,
            };
            if let (Verdict::Close | Verdict::Differs, Expected::Values(recorded)) =
                (ruling.verdict, &expected)
            {
                if leeway.is_none() {
                    leeway = Some(Leeway::of(self.case, results, |words| {
                        Ok(self.rerun(|job| job.scalars = words)?.1)
                    })?);
                }
                if let Some(Some(leeway)) = &leeway {
                    ruling = leeway.excuse(ruling, &rule_on(&leeway.mend(index, result, recorded)?));
                }
            }
            worst = worst.or_worse(ruling);
        }
        Ok(worst)
    }

    /// The tensor that a rule consults: after the task if it writes it, else before.
    fn other(&self, slot: Slot, results: &Results) -> Result<Option<Array>> {
        let Some(tensor) = self.case.tensors.get(slot.index()) else { return Ok(None) };
        let input = || Some(tensor.array(self.bytes(self.job.tensors[slot.index()].input, tensor)?.to_vec()));
        results[slot.index()].clone().map(Ok).or_else(input).transpose()
    }
}
