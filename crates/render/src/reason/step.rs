//! Outputs that are held against the steps of a reference.

use std::fmt;

use argtape_abi::{Slot, TaskId};
use argtape_model::SourceLine;
use argtape_model::text::{count, printable};

use crate::Argument;

/// What a reference calls one of its steps. It prints as `` `weights` at golden.py:18``.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct StepName {
    /// The variable, or the tensor's name in its file.
    pub variable: Option<String>,
    /// The operator that computed it.
    pub operator: Option<String>,
    /// The line that computed it.
    pub source: Option<SourceLine>,
}

impl StepName {
    /// A step that has only a name.
    pub fn variable(name: &str) -> Self {
        Self { variable: Some(name.into()), ..Self::default() }
    }
}

impl fmt::Display for StepName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.variable, &self.operator) {
            (Some(variable), _) => write!(f, "`{}`", printable(variable))?,
            (None, Some(operator)) => write!(f, "the result of {}", printable(operator))?,
            (None, None) => f.write_str("a step")?,
        }
        match &self.source {
            Some(source) => write!(f, " at {}", printable(&source.to_string())),
            None => Ok(()),
        }
    }
}

/// What the host chooses of one argument.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Aspect {
    /// A scalar's value.
    Scalar(u64),
    /// A view's shape.
    Shape(Vec<u32>),
    /// A view's strides.
    Strides(Vec<u32>),
    /// Where a view starts in its buffer, in elements.
    Offset(u64),
}

impl Aspect {
    fn value(&self) -> String {
        match self {
            Self::Scalar(bits) if *bits >> 24 == 0 => bits.to_string(),
            Self::Scalar(bits) => format!("{bits:#x}"),
            Self::Offset(offset) => offset.to_string(),
            Self::Shape(lens) | Self::Strides(lens) => format!("{lens:?}"),
        }
    }
}

/// An argument that sets a task apart from its kernel's other tasks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Oddity {
    /// The argument.
    pub slot: Slot,
    /// What the task has there.
    pub own: Aspect,
    /// What the others call for, where that is one thing.
    pub usual: Option<Aspect>,
}

impl fmt::Display for Oddity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.own {
            Aspect::Scalar(_) => "is",
            Aspect::Shape(_) => "has the shape",
            Aspect::Strides(_) => "has the strides",
            Aspect::Offset(_) => "starts at",
        };
        write!(f, "slot {} {verb} {}", self.slot, self.own.value())?;
        match &self.usual {
            Some(usual) => write!(f, ", where the kernel's other tasks call for {}", usual.value()),
            None => f.write_str(", unlike in the kernel's other tasks"),
        }
    }
}

/// Why a task is a cause or a suspect, or what the steps leave open.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Step {
    /// Its inputs are right, and an output is not.
    Differs {
        /// The output.
        slot: Slot,
        /// What it should be; `None` if no one step can be told to be that.
        step: Option<StepName>,
    },
    /// It was handed an argument that is unlike its siblings'.
    OddArgument(Oddity),
    /// It applied a scalar to an input correctly, and another value would have given the step.
    WrongScalar {
        /// The scalar.
        slot: Slot,
        /// Its value.
        own: f32,
        /// The value that gives the step.
        right: f32,
    },
    /// It computed correctly on what it was handed, so an input that no step confirms is the wrong one.
    WrongInput(Option<Slot>),
    /// It did what its step's operator does, but not to that operator's operand.
    WrongOperand {
        /// The input.
        slot: Slot,
        /// What the reference has in its place.
        right: StepName,
    },
    /// It was handed another task's view, where its healthy siblings each have their own.
    RepeatedView {
        /// The input.
        slot: Slot,
        /// That task.
        other: TaskId,
    },
    /// Its output has the values that belong elsewhere in the buffer.
    Misplaced {
        /// The output.
        slot: Slot,
        /// The step that the buffer holds.
        step: StepName,
    },
    /// It added to an in-out that no task had cleared.
    NotCleared(Slot),
    /// It comes after the last match and leads to this mismatch.
    LeadsTo(Argument),
    /// Its output is wrong, but its inputs are not known to be right.
    Mismatch {
        /// The output.
        slot: Slot,
        /// What it should be.
        step: Option<StepName>,
    },
    /// It is one of the tasks that wrote the wrong elements of a shared output.
    SharesWrongElements {
        /// The output.
        slot: Slot,
        /// What it should be.
        step: Option<StepName>,
        /// The number of such tasks.
        tasks: u64,
    },
    /// The steps have nothing in common with the run.
    OtherInputs,
    /// A result is in no step.
    ResultWithoutStep(Slot),
    /// A result's bytes are not in the capture.
    ResultNotCaptured(Slot),
    /// The capture lacks tasks or records, so it may lack results.
    PartOfRun,
    /// No result tells anything.
    NoResult,
}

fn mismatch(slot: &Slot, step: &Option<StepName>) -> String {
    match step {
        Some(step) => format!("slot {slot} differs from {step}"),
        None => format!("slot {slot} matches no step"),
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Differs { slot, step } => {
                write!(f, "has the right inputs, but {}", mismatch(slot, step))
            }
            Self::OddArgument(oddity) => write!(f, "was handed a wrong argument: {oddity}"),
            Self::WrongScalar { slot, own, right } => {
                // The right one is worked out from rounded values.
                let right: f32 = format!("{right:.4e}").parse().unwrap_or(*right);
                write!(
                    f,
                    "was handed a wrong scalar: slot {slot} is {own:?}, and {right:?} would give the step"
                )
            }
            Self::WrongInput(Some(slot)) => write!(f, "was handed the wrong values in slot {slot}"),
            Self::WrongInput(None) => f.write_str("was handed the wrong values in one of its inputs"),
            Self::WrongOperand { slot, right } => {
                write!(f, "was handed the wrong values in slot {slot}, where the reference has {right}")
            }
            Self::RepeatedView { slot, other } => write!(
                f,
                "was handed a wrong view: slot {slot} is that of task {other}, though the kernel's healthy tasks \
                 each have their own"
            ),
            Self::Misplaced { slot, step } => {
                write!(f, "was handed a wrong view: slot {slot} gets values of {step} that belong elsewhere")
            }
            Self::NotCleared(slot) => write!(f, "adds to old contents of slot {slot} that no task cleared"),
            Self::LeadsTo(Argument { site, slot }) => {
                let site = site.in_its_run();
                write!(f, "comes after the last match, and leads to the wrong slot {slot} of {site}")
            }
            Self::Mismatch { slot, step } => {
                write!(f, "has a wrong output, though its inputs may be wrong too: {}", mismatch(slot, step))
            }
            Self::SharesWrongElements { slot, step, tasks } => {
                write!(f, "is one of {} that wrote where {}", count(*tasks, "task"), mismatch(slot, step))
            }
            Self::OtherInputs => f.write_str(
                "the steps do not match what the run computed, so they seem to come from other inputs; \
                 compute them from the inputs of this very run",
            ),
            Self::ResultWithoutStep(slot) => {
                write!(
                    f,
                    "has a result in slot {slot} that is in no step; add the reference's results to the steps"
                )
            }
            Self::ResultNotCaptured(slot) => {
                write!(f, "has a result in slot {slot} whose bytes were not captured")
            }
            Self::PartOfRun => f.write_str("the capture lacks a part of the run, so it may lack results"),
            Self::NoResult => f.write_str("no result of the run was found among the steps"),
        }
    }
}

/// One line of the evidence for a [`Step`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Support {
    /// The output that shows the fault, and its step.
    Output(Slot, Option<StepName>),
    /// Where in the step the output starts.
    Place(Vec<u64>),
    /// An input matches a step.
    Input(Slot, StepName),
    /// This many of the kernel's other tasks match in that slot.
    Siblings(u64),
    /// A step of the output's shape that nothing matches, and the number of such tiles.
    LeftOver(StepName, u64),
    /// The output is the matrix product of these two inputs.
    Product(Slot, Slot),
    /// What sets the task apart.
    Odd(Oddity),
}

impl fmt::Display for Support {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Output(slot, step) => f.write_str(&mismatch(slot, step)),
            Self::Place(position) => write!(f, "the output lies at {position:?} in that step"),
            Self::Input(slot, step) => write!(f, "slot {slot} matches {step}"),
            Self::Siblings(tasks) => {
                write!(f, "that slot matches a step in {} of the kernel", count(*tasks, "other task"))
            }
            Self::LeftOver(step, 1) => write!(f, "{step} has that shape, and no task's output matches it"),
            Self::LeftOver(step, tiles) => {
                write!(
                    f,
                    "at least {tiles} parts of steps have that shape and match no task's output, the first in {step}"
                )
            }
            Self::Product(left, right) => {
                write!(f, "the output is the matrix product of slots {left} and {right}")
            }
            Self::Odd(oddity) => oddity.fmt(f),
        }
    }
}
