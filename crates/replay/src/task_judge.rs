//! What is needed to judge one task: its job, which can be run again with a change, and its baseline.

mod barrier;
mod crash;
mod fills;
mod outcome;
mod rotation;

use argtape_abi::{Slot, Stage};
use argtape_kernel::worker::{Job, Outcome, Trial, Worker};
use argtape_model::{Record, Run};
use argtape_numeric::{Array, Deviation};
use argtape_render::reason::replay::Lack;
use rangemap::RangeSet;

use crate::Result;
use crate::case::Case;
use crate::computation::{Computation, Results, Tensors, can_nudge};
use crate::elements::{patch, same};
use crate::expected::Expected;
use crate::operand::Operand;
use crate::payloads::find_record;

/// A larger input, such as a weight matrix, is not copied to measure cancellation.
const MAX_NUDGED_BYTES: usize = 16 << 20;

/// Copies into a payload the bytes that replayed tasks have left in a tensor, and notes which.
pub(crate) type Overlay<'a> = &'a dyn Fn(&Operand, &mut [u8], &mut RangeSet<usize>);

/// The overlay of a task that runs from its own records.
pub(crate) const NO_OVERLAY: Overlay<'static> = &|_, _, _| {};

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
    /// For a task that runs from its own records, and is judged by them.
    pub fn new(case: &'a Case<'a>, job: &'a Job, worker: &'a mut Worker) -> Self {
        let deviations = vec![None; case.tensors.len()];
        Self {
            case,
            job,
            worker,
            baseline: &Baseline::Recorded,
            overlay: NO_OVERLAY,
            sources: None,
            deviations,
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
        let outcome = self.worker.run_one(&job)?;
        let results =
            if outcome == Outcome::Returned { self.results(&job)? } else { vec![None; job.tensors.len()] };
        self.worker.shared.release(used);
        Ok((outcome, results))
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
        let copy = |tensor: &Operand| {
            let Some(bytes) = self.worker.shared.result(&job.tensors[tensor.slot.index()]) else {
                return Ok(None);
            };
            let array = tensor.array(bytes.to_vec());
            self.worker.shared.evict_pages();
            array.map(Some)
        };
        self.case.tensors.iter().map(copy).collect()
    }

    /// With the `result` given, a record that has its hash is not read.
    pub fn expected(&self, output: &Operand, result: Option<&[u8]>) -> Result<Expected> {
        let (run, records) = match self.baseline {
            Baseline::Recorded => return Expected::of(self.case.run, output.after.as_ref(), output, result),
            Baseline::None(lack) => return Ok(Expected::Nothing(lack.clone())),
            Baseline::Other(run, records) => (run, records),
        };
        let at = |stage| find_record(records, output.slot, stage);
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
        if let Some(result) = &results[slot.index()] {
            return Ok(Some(result.clone()));
        }
        self.input(tensor).map(|bytes| tensor.array(bytes.to_vec())).transpose()
    }
}

impl Computation for TaskJudge<'_> {
    fn float_inputs(&self) -> Result<Tensors> {
        let mut inputs = Vec::new();
        for tensor in self.case.tensors.iter().filter(|tensor| can_nudge(tensor.view.dtype())) {
            if let Some(bytes) = self.input(tensor).filter(|bytes| bytes.len() <= MAX_NUDGED_BYTES) {
                inputs.push((tensor.slot.index(), tensor.array(bytes.to_vec())?));
            }
        }
        Ok(inputs)
    }

    fn with_inputs(&mut self, inputs: Tensors) -> Result<Results> {
        let used = self.worker.shared.used();
        let mut tensors = self.job.tensors.clone();
        for (slot, array) in inputs {
            let len = array.bytes().len() as u64;
            let Ok(at) = self.worker.shared.allocate(len) else { continue };
            self.worker.shared.get_mut(at, len).copy_from_slice(array.bytes());
            tensors[slot].input = Some(at);
        }
        let (_, results) = self.rerun(|job| job.tensors = tensors)?;
        self.worker.shared.release(used);
        Ok(results)
    }

    fn with_scalars(&mut self, words: Vec<u64>) -> Result<Results> {
        Ok(self.rerun(|job| job.scalars = words)?.1)
    }
}
