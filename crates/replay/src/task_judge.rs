//! What is needed to judge one task: its job, which can be run again with a change, and its baseline.

use argtape_abi::{Slot, Stage};
use argtape_kernel::worker::{Job, Outcome, Trial, Worker};
use argtape_model::{Record, Run};
use argtape_numeric::{Array, Deviation};
use argtape_render::reason::replay::Lack;
use rangemap::RangeSet;

use crate::Result;
use crate::case::Case;
use crate::elements::{patch, same};
use crate::expected::Expected;
use crate::operand::Operand;

/// Copies into a payload the bytes that replayed tasks have left in a tensor, and notes which.
pub(crate) type Overlay<'a> = &'a dyn Fn(&Operand, &mut [u8], &mut RangeSet<usize>);

/// The overlay of a task that runs from its own records.
pub(crate) const NO_OVERLAY: Overlay<'static> = &|_, _, _| {};

/// What a task left in each tensor that it writes, by slot.
pub(crate) type Results = Vec<Option<Array>>;

/// What a task's outputs are judged by.
pub(crate) enum Baseline<'a> {
    Recorded,
    /// The records of another run's task.
    Other(&'a Run, Vec<Record>),
    /// Nothing, for this reason.
    None(Lack),
}

/// How one element of an output came about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Inputs,
    Unwritten,
    Fill,
}

pub(crate) struct TaskJudge<'a> {
    pub case: &'a Case<'a>,
    pub job: &'a Job,
    pub worker: &'a mut Worker,
    pub baseline: &'a Baseline<'a>,
    pub overlay: Overlay<'a>,
    /// How each output's elements came about, once the results in shared memory are known to be usable. The list
    /// of an output is empty if all of it comes from the inputs.
    pub sources: Option<Vec<Vec<Source>>>,
    /// By slot: how far an output that passed is from the expected one.
    pub deviations: Vec<Option<Deviation>>,
}

impl<'a> TaskJudge<'a> {
    pub fn new(
        case: &'a Case<'a>,
        job: &'a Job,
        worker: &'a mut Worker,
        baseline: &'a Baseline<'a>,
        overlay: Overlay<'a>,
    ) -> Self {
        Self {
            case,
            job,
            worker,
            baseline,
            overlay,
            sources: None,
            deviations: vec![None; case.tensors.len()],
        }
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

    /// What the first trial makes of an output, with other bytes in some inputs.
    pub fn rerun_on(&mut self, output: &Operand, inputs: Vec<(usize, Vec<u8>)>) -> Result<Option<Array>> {
        let used = self.worker.shared.used();
        let mut places = Vec::new();
        for (index, bytes) in inputs {
            let Ok(at) = self.worker.shared.allocate(bytes.len() as u64) else { continue };
            self.worker.shared.get_mut(at, bytes.len() as u64).copy_from_slice(&bytes);
            places.push((index, at));
        }
        let (_, mut results) = self.rerun(|job| {
            for (index, at) in places {
                job.tensors[index].input = Some(at);
            }
        })?;
        self.worker.shared.release(used);
        Ok(results.swap_remove(output.slot.index()))
    }

    /// What the first trial was given in a tensor.
    pub fn input(&self, tensor: &Operand) -> Option<&[u8]> {
        self.worker.shared.input(&self.job.tensors[tensor.slot.index()])
    }

    /// What the first trial left in it.
    pub fn result(&self, tensor: &Operand) -> Option<&[u8]> {
        self.worker.shared.result(&self.job.tensors[tensor.slot.index()])
    }

    pub fn results(&self, job: &Job) -> Result<Results> {
        let result = |tensor: &Operand| {
            Some(tensor.array(self.worker.shared.result(&job.tensors[tensor.slot.index()])?.to_vec()))
        };
        let copy = |tensor| result(tensor).inspect(|_| self.worker.shared.evict_pages()).transpose();
        self.case.tensors.iter().map(copy).collect()
    }

    /// With the `result` given, a record that has its hash is not read.
    pub fn expected(&self, output: &Operand, result: Option<&[u8]>) -> Result<Expected> {
        let (run, records) = match self.baseline {
            Baseline::Recorded => return Expected::of(self.case.run, output.after.as_ref(), output, result),
            Baseline::None(lack) => return Ok(Expected::Nothing(lack.clone())),
            Baseline::Other(run, records) => (run, records),
        };
        let at = |stage| records.iter().find(|it| (it.slot, it.stage) == (output.slot, stage) && !it.partial);
        let expected = Expected::of(run, at(Stage::After), output, result)?;
        let (Some(after), Some(fed), Some(made)) =
            (expected.bytes(), self.input(output), self.result(output))
        else {
            return Ok(expected);
        };
        let Expected::Values(before) = Expected::of(run, at(Stage::Before), output, None)? else {
            return Ok(expected);
        };
        // What both runs left as it was is not this task's work, and may be uninitialised.
        let size = output.view.dtype().size();
        let mut bytes = after.to_vec();
        patch(&mut bytes, made, size, |at| {
            same(fed, made, size, at) && same(before.bytes(), after, size, at)
        });
        Ok(Expected::Values(output.array(bytes)?))
    }

    /// The tensor that a rule consults: after the task if it writes it, else before.
    pub fn other(&self, slot: Slot, results: &Results) -> Result<Option<Array>> {
        let Some(tensor) = self.case.tensors.get(slot.index()) else { return Ok(None) };
        let input = || Some(tensor.array(self.input(tensor)?.to_vec()));
        results[slot.index()].clone().map(Ok).or_else(input).transpose()
    }
}
