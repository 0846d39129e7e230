//! A task's arguments, as an orchestration builds them.

use argtape_abi::{MAX_SCALARS, MAX_TENSORS, Role, Scalar, Slot, SlotSet, TaskId};

use crate::{Error, Result, Tensor};

/// The most SPMD blocks that a task has.
pub(crate) const MAX_BLOCKS: u32 = 1 << 16;

/// The arguments of one task: tensors first, then scalars.
#[derive(Debug, Clone)]
#[must_use]
pub struct Arg {
    pub(crate) tensors: Vec<(Tensor, Role)>,
    pub(crate) scalars: Vec<Scalar>,
    pub(crate) blocks: u32,
    pub(crate) after: Option<Vec<TaskId>>,
    pub(crate) marks: SlotSet,
    tensor_after_scalar: bool,
}

/// An argument to mark: a tensor, or any slot. A scalar is marked by its slot, since two may be equal.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Mark<'a> {
    /// Every slot that holds this view.
    Tensor(&'a Tensor),
    /// This slot.
    Slot(usize),
}

impl<'a> From<&'a Tensor> for Mark<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<usize> for Mark<'_> {
    fn from(slot: usize) -> Self {
        Self::Slot(slot)
    }
}

impl Default for Arg {
    fn default() -> Self {
        Self::new()
    }
}

impl Arg {
    /// No arguments, and one block.
    pub fn new() -> Self {
        Self {
            tensors: Vec::new(),
            scalars: Vec::new(),
            blocks: 1,
            after: None,
            marks: SlotSet::EMPTY,
            tensor_after_scalar: false,
        }
    }

    /// Adds a tensor that the task reads.
    pub fn input(self, tensor: &Tensor) -> Self {
        self.tensor(tensor, Role::Input)
    }

    /// Adds a tensor that the task writes.
    pub fn output(self, tensor: &Tensor) -> Self {
        self.tensor(tensor, Role::Output)
    }

    /// Adds a tensor that the task reads and writes.
    pub fn inout(self, tensor: &Tensor) -> Self {
        self.tensor(tensor, Role::Inout)
    }

    /// Adds a tensor with this role.
    pub fn tensor(mut self, tensor: &Tensor, role: Role) -> Self {
        self.tensor_after_scalar |= !self.scalars.is_empty();
        self.tensors.push((tensor.clone(), role));
        self
    }

    /// Adds a scalar.
    pub fn scalar(mut self, value: impl Into<Scalar>) -> Self {
        self.scalars.push(value.into());
        self
    }

    /// Runs the task's kernels on this many SPMD blocks.
    pub fn blocks(self, blocks: u32) -> Self {
        Self { blocks, ..self }
    }

    /// Makes the task wait for these tasks and no others, whatever it overlaps.
    pub fn after(self, tasks: impl IntoIterator<Item = TaskId>) -> Self {
        Self { after: Some(tasks.into_iter().collect()), ..self }
    }

    /// Marks arguments for the dump; with none given, all of them, those added later too.
    ///
    /// Marks add up. They are harmless when nothing is being recorded. Marking what is not an
    /// argument is an error.
    pub fn dump<'a>(mut self, marks: impl IntoIterator<Item = Mark<'a>>) -> Result<Self> {
        let mut marks = marks.into_iter().peekable();
        if marks.peek().is_none() {
            self.marks = SlotSet::ALL;
        }
        for mark in marks {
            let is_marked = |&slot: &usize| match mark {
                Mark::Tensor(marked) => self.tensors.get(slot).is_some_and(|(tensor, _)| tensor == marked),
                Mark::Slot(marked) => slot == marked,
            };
            let slots = (0..self.tensors.len() + self.scalars.len()).filter(is_marked);
            let slots: SlotSet = slots.filter_map(|slot| Slot::on_device(slot as u64)).collect();
            if slots.is_empty() {
                return Err(Error::Invalid(format!(
                    "{mark:?} cannot be marked: it is not an argument of the task"
                )));
            }
            self.marks = self.marks.union(slots);
        }
        Ok(self)
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        if self.tensor_after_scalar {
            return Err(TENSOR_AFTER_SCALAR.into());
        }
        check_counts(self.tensors.len(), self.scalars.len(), self.blocks)
    }
}

pub(crate) const TENSOR_AFTER_SCALAR: &str =
    "a tensor comes after a scalar; tensors take the first slots, so list them first";

pub(crate) fn check_counts(tensors: usize, scalars: usize, blocks: u32) -> Result<(), String> {
    if tensors > MAX_TENSORS {
        Err(format!("too many arguments: {tensors} tensors, but a task takes at most {MAX_TENSORS}"))
    } else if scalars > MAX_SCALARS {
        Err(format!("too many arguments: {scalars} scalars, but a task takes at most {MAX_SCALARS}"))
    } else if !(1..=MAX_BLOCKS).contains(&blocks) {
        Err(format!("{blocks} blocks, but a task has 1 to {MAX_BLOCKS}"))
    } else {
        Ok(())
    }
}
