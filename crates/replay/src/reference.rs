//! What a reference is given of a task, and what it gives back.

use argtape_abi::{Scalar, View};
use argtape_model::{Meta, Run, Task};
use argtape_numeric::{Array, Number};

/// One argument of a task, as it was before dispatch.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Argument {
    /// An input, gathered in row-major order.
    Input(Array),
    /// An in-out, likewise.
    Inout(Array),
    /// A pure output, of which only the dtype and shape matter.
    Output(View),
    /// A scalar.
    Scalar(Scalar),
}

/// What a [`Reference`] gets of one task.
#[derive(Debug)]
#[non_exhaustive]
pub struct Inputs<'a> {
    /// The task's run.
    pub run: &'a Run,
    /// The task.
    pub task: &'a Task,
    /// In slot order.
    pub arguments: Vec<Argument>,
}

impl Inputs<'_> {
    /// The input or in-out in `slot`.
    pub fn tensor(&self, slot: usize) -> Option<&Array> {
        match self.arguments.get(slot)? {
            Argument::Input(array) | Argument::Inout(array) => Some(array),
            _ => None,
        }
    }

    /// The value of the scalar in `slot`.
    pub fn scalar(&self, slot: usize) -> Option<Number> {
        match self.arguments.get(slot)? {
            Argument::Scalar(scalar) => Number::from_scalar(*scalar),
            _ => None,
        }
    }
}

/// What some or all of a task's outputs should hold, by slot; or why the reference failed.
pub type Outputs = Result<Vec<(usize, Array)>, String>;

/// Computes what tasks should have produced. A closure from [`Inputs`] to [`Outputs`] is one.
pub trait Reference {
    /// Whether there is a reference for the task. Others are skipped and counted.
    fn covers(&self, _task: &Task, _meta: &Meta) -> bool {
        true
    }

    /// The right outputs. Each has its slot's shape, give or take dimensions of length 1, or either
    /// side is flat; its dtype may be another, and a wider float is rounded to the slot's. Where a dump
    /// rounded a scalar, a task that does not match is computed again with values that print the same.
    fn compute(&mut self, inputs: &Inputs<'_>) -> Outputs;
}

impl<F: FnMut(&Inputs<'_>) -> Outputs> Reference for F {
    fn compute(&mut self, inputs: &Inputs<'_>) -> Outputs {
        self(inputs)
    }
}
