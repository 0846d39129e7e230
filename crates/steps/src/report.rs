//! What the pass returns.

use argtape_abi::{Slot, TaskId};
use argtape_flow::AccessIx;
use argtape_model::Place;
use argtape_numeric::Array;
use argtape_render::reason::StepName;
use argtape_render::{Difference, Finding};
use serde::Serialize;

/// What the steps say of a capture.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// There is a cause.
    Found,
    /// The run is wrong, and the evidence gives no single task.
    Suspects,
    /// The run's results are among the steps, and nothing before them is wrong.
    Clean,
    /// Nothing is seen to be wrong, but a result was not captured or has no step. A note says which.
    Unchecked,
    /// The steps have nothing in common with the run, so no task is blamed. A note says so.
    OtherInputs,
}

/// The answer of [`compare`](crate::compare).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report {
    /// The answer in a word.
    pub outcome: Outcome,
    /// The tasks that are at fault by themselves, earliest first. Those of one kernel with one fault are one cause.
    pub causes: Vec<Cause>,
    /// Tasks that may be at fault, likeliest first, one task each.
    pub suspects: Vec<Finding>,
    /// What could not be judged, and what would decide.
    pub notes: Vec<Finding>,
    /// Every output and in-out of every task, in the order of the tasks.
    pub writes: Vec<Write>,
    /// How much was matched.
    pub counts: Counts,
}

/// A fault, and what shows it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Cause {
    /// Its kind is `Kernel` or `Argument`.
    pub finding: Finding,
    /// Its first task's output beside the step, unless no one step can be told to be the right one.
    pub tensors: Option<Tensors>,
}

/// An output and the same elements of a step, as `float32` in the output's shape. What was not compared is 0 in both.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Tensors {
    /// The output's slot.
    pub slot: Slot,
    /// The step.
    pub step: StepName,
    /// What the run wrote.
    pub actual: Array,
    /// What the reference computed.
    pub expected: Array,
    /// How they differ.
    pub difference: Difference,
}

/// One output or in-out of one task. The members of a group all have the state of the group's settled bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Write {
    /// The run, if the capture has several.
    pub place: Place,
    /// The write in that run's flow.
    pub access: AccessIx,
    /// The task.
    pub task: TaskId,
    /// The slot.
    pub slot: Slot,
    /// What was found.
    pub state: WriteState,
    /// The step that it matches or differs from, as a position in [`Steps::list`](crate::Steps::list).
    pub step: Option<usize>,
    /// All that was made from it matches, so it is right even if it has no step.
    pub cleared: bool,
}

/// What was found for one write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum WriteState {
    /// It is a step, or a part of one, up to rounding.
    Matches,
    /// The reference computes it, and has other values.
    Differs,
    /// No step is seen to stand for it.
    NoStep,
    /// It holds only zeros or a constant, or the task left it as it was, or a rule ignores it.
    ProvesNothing,
    /// Its bytes are not in the capture.
    NotCaptured,
}

/// The outputs that the filter allows, by their [`WriteState`]. A group's settled bytes are one output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// The reference's steps.
    pub steps: u64,
    /// See [`WriteState::Matches`].
    pub matched: u64,
    /// See [`WriteState::Differs`].
    pub differing: u64,
    /// See [`WriteState::NoStep`].
    pub without_step: u64,
    /// See [`WriteState::ProvesNothing`].
    pub proving_nothing: u64,
    /// See [`WriteState::NotCaptured`].
    pub not_captured: u64,
}

impl Counts {
    pub(crate) fn add(&mut self, state: WriteState) {
        let count = match state {
            WriteState::Matches => &mut self.matched,
            WriteState::Differs => &mut self.differing,
            WriteState::NoStep => &mut self.without_step,
            WriteState::ProvesNothing => &mut self.proving_nothing,
            WriteState::NotCaptured => &mut self.not_captured,
        };
        *count += 1;
    }
}
