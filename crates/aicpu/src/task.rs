//! How the collector reads a runtime's own task.

use argtape_abi::{Lanes, Role, Scalar, SlotSet, TaskId, TensorDescriptor};

/// A task, wherever the runtime keeps it. Tensors take the first slots and scalars the next.
pub trait Task {
    /// Unique within the run.
    fn id(&self) -> TaskId;

    /// Its kernels.
    fn lanes(&self) -> Lanes;

    /// Its number of SPMD blocks.
    fn blocks(&self) -> u32;

    /// How many tensors and how many scalars it takes.
    fn counts(&self) -> (usize, usize);

    /// Tensor `index`. `None` counts as a lost record.
    fn tensor(&self, index: usize) -> Option<TensorArg<'_>>;

    /// Scalar `index`, counted from the first scalar. `None` counts as a lost record.
    fn scalar(&self, index: usize) -> Option<Scalar>;
}

/// One tensor argument.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct TensorArg<'a> {
    /// What the kernel gets. A `buffer_bytes` of 0 means that the size is unknown.
    pub descriptor: &'a TensorDescriptor,
    /// What the task does with it.
    pub role: Role,
    /// Tells apart the buffers that have had this address.
    pub generation: u32,
}

impl<'a> TensorArg<'a> {
    /// An argument from its parts.
    pub const fn new(descriptor: &'a TensorDescriptor, role: Role, generation: u32) -> Self {
        Self { descriptor, role, generation }
    }
}

/// What only the orchestration knows of a task.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Submission<'a> {
    /// Every task that it depends on, finished or not; `None` if the runtime cannot tell.
    pub deps: Option<&'a [TaskId]>,
    /// The numbers of the [joins](crate::Collector::join) whose tasks it depends on too.
    pub joins: &'a [u64],
    /// The arguments that the program marked.
    pub marks: SlotSet,
    /// The tensors that it reads and that no earlier task wholly produced.
    pub run_inputs: SlotSet,
    /// Its consumers may be dispatched, and so recorded, before it completes.
    pub early_dispatch: bool,
}
