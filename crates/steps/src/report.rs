//! What the pass returns.

use argtape_abi::{Slot, TaskId};
use argtape_model::Place;
use argtape_render::reason::StepName;
use argtape_render::{Difference, Finding};

/// What the steps say of a capture.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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

/// An output beside the same elements of a step.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Tensors {
    /// The output's slot.
    pub slot: Slot,
    /// The step.
    pub step: StepName,
    /// How they differ.
    pub difference: Difference,
}

/// One output or in-out of one task. The members of a group all have the state of the group's settled bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Write {
    /// The run, if the capture has several.
    pub place: Place,
    /// The task.
    pub task: TaskId,
    /// What was found.
    pub state: WriteState,
    /// The step that it matches or differs from, counted in the order of their source.
    pub step: Option<usize>,
    /// All that was made from it matches, so it is right even if it has no step.
    pub cleared: bool,
}

/// What was found for one write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteState {
    /// It is a step, or a part of one, up to rounding.
    Matches,
    /// The reference computes it, and has other values.
    Differs,
    /// No step stands for it, or it is a constant, unchanged, ignored by a rule or not captured.
    Unknown,
}

/// How much was matched. A group's settled bytes are one output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// The steps that the reference computed.
    pub steps: u64,
    /// The outputs that are [`WriteState::Matches`].
    pub matched: u64,
    /// Those that are [`WriteState::Differs`].
    pub differing: u64,
}
