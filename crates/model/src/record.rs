//! One slot of one task at one stage.

use argtape_abi::{DType, DeviceAddr, MAX_SLOTS, Role, Scalar, Slot, Stage, TaskId};

use crate::{Literal, Payload, View};

/// One argument of one task, as it was before dispatch or after completion.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Record {
    /// The task.
    pub task: TaskId,
    /// The argument's position.
    pub slot: Slot,
    /// When it was recorded.
    pub stage: Stage,
    /// What the task does with it.
    pub role: Role,
    /// The argument.
    pub value: Value,
    /// Taken while the task was still running: an output so far, not a result.
    pub partial: bool,
    /// The source is not sure of the slot: the same variable was passed twice.
    pub ambiguous: bool,
    /// 0, unless the source repeats this task, stage and slot, as simpler does for every block.
    /// Repeats count up from 0 in no known order of time, and their payloads can differ.
    pub copy: u32,
}

impl Record {
    /// A record with no flag set.
    pub fn new(task: TaskId, slot: Slot, stage: Stage, role: Role, value: impl Into<Value>) -> Self {
        Self { task, slot, stage, role, value: value.into(), partial: false, ambiguous: false, copy: 0 }
    }

    /// The tensor, if this is one.
    pub fn tensor(&self) -> Option<&Tensor> {
        match &self.value {
            Value::Tensor(tensor) => Some(tensor),
            Value::Scalar(..) | Value::Other(_) => None,
        }
    }

    /// The tensor's buffer, if this is a tensor and the source tells.
    #[inline]
    pub fn buffer(&self) -> Option<&Buffer> {
        self.tensor()?.buffer.as_ref()
    }

    /// The tensor's payload, if this is a tensor.
    #[inline]
    pub fn payload(&self) -> Option<&Payload> {
        self.tensor().map(|tensor| &tensor.payload)
    }

    /// What names it in its run, together with its copies.
    #[inline]
    pub fn key(&self) -> (TaskId, Slot, Stage) {
        (self.task, self.slot, self.stage)
    }

    /// The scalar, if this is one.
    pub fn scalar(&self) -> Option<Scalar> {
        match self.value {
            Value::Scalar(scalar, _) => Some(scalar),
            Value::Tensor(_) | Value::Other(_) => None,
        }
    }

    /// The value, if it is neither a tensor nor a scalar.
    pub fn literal(&self) -> Option<&Literal> {
        match &self.value {
            Value::Other(literal) => Some(literal),
            Value::Tensor(_) | Value::Scalar(..) => None,
        }
    }

    /// Whether a kernel could be handed this argument.
    pub fn fits_device(&self) -> bool {
        let is_expressible = match &self.value {
            Value::Tensor(tensor) => tensor.view.on_device().is_some(),
            Value::Scalar(..) => true,
            Value::Other(_) => false,
        };
        is_expressible && self.slot.index() < MAX_SLOTS
    }

    /// The type of the scalar, or of the tensor's elements. Any other value's is unknown.
    pub fn dtype(&self) -> DType {
        match &self.value {
            Value::Tensor(tensor) => tensor.view.dtype(),
            Value::Scalar(scalar, _) => scalar.dtype(),
            Value::Other(_) => DType::Unknown,
        }
    }
}

/// What an argument is. A kernel takes only the first two kinds.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// A tensor.
    Tensor(Tensor),
    /// A scalar, and how far its bits can be trusted.
    Scalar(Scalar, Precision),
    /// Anything else that an operator takes: `None`, a list of numbers, a string, a dtype.
    Other(Literal),
}

impl From<Literal> for Value {
    fn from(literal: Literal) -> Self {
        Self::Other(literal)
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<Scalar> for Value {
    fn from(scalar: Scalar) -> Self {
        Self::Scalar(scalar, Precision::Exact)
    }
}

/// How a scalar's bits relate to those that the kernel got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// They are the same.
    Exact,
    /// They were read back from a float printed to six digits. Any float that prints the same could
    /// be the true one, as could a double whose low half does, and a NaN's bits are unknown.
    SixDigits,
}

/// A tensor argument.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Tensor {
    /// Where the elements lie in the buffer.
    pub view: View,
    /// The buffer, when the source tells.
    pub buffer: Option<Buffer>,
    /// The bytes. An empty view's payload is [`Payload::Full`] in every capture.
    pub payload: Payload,
}

impl Tensor {
    /// A tensor in an unknown buffer.
    pub fn new(view: impl Into<View>, payload: Payload) -> Self {
        Self { view: view.into(), buffer: None, payload }
    }
}

/// One life of a range of device memory. An address is reused, each time with a new generation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[non_exhaustive]
pub struct Buffer {
    /// The base, from which a view's start offset counts.
    pub addr: DeviceAddr,
    /// Tells the lives of one address apart.
    pub generation: u32,
    /// The size, when the source tells.
    pub bytes: Option<u64>,
}

impl Buffer {
    /// A buffer from its parts.
    pub fn new(addr: DeviceAddr, generation: u32, bytes: Option<u64>) -> Self {
        Self { addr, generation, bytes }
    }

    /// What two records of one buffer have in common.
    pub fn identity(&self) -> (DeviceAddr, u32) {
        (self.addr, self.generation)
    }
}
