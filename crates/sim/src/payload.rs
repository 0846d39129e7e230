//! A task as schedulers and cores see it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use argtape_abi::{DType, Lanes, Role, Scalar, TaskId, TensorDescriptor};
use argtape_aicpu::TensorArg;
use argtape_kernel::{Kernel, Launch};

use crate::heap::Allocation;
use crate::{Arg, Tensor};

/// What a core needs to run a task.
pub(crate) struct TaskPayload {
    pub id: TaskId,
    pub lanes: Lanes,
    pub blocks: u32,
    pub tensors: Box<[TensorDescriptor]>,
    pub scalars: Box<[u64]>,
    /// Each tensor's role, and a hold on its memory: a core that is abandoned keeps it for good.
    buffers: Box<[(Arc<Allocation>, Role)]>,
    scalar_types: Box<[DType]>,
}

// Marks live in the platform's table, so that a task is no bigger for them.
const _: () = assert!(size_of::<TaskPayload>() == 88);

/// A payload, with what stands in for the chip's own machinery.
pub(crate) struct Job {
    pub payload: TaskPayload,
    pub kernels: [Option<Kernel>; 3],
    pub launch: Launch,
    /// A kernel has made a communication call.
    pub communicates: AtomicBool,
}

impl TaskPayload {
    pub fn new(id: TaskId, lanes: Lanes, arg: &Arg) -> Self {
        let hold = |(tensor, role): &(Tensor, Role)| (tensor.allocation.clone(), *role);
        Self {
            id,
            lanes,
            blocks: arg.blocks,
            tensors: arg.tensors.iter().map(|(tensor, _)| tensor.descriptor()).collect(),
            scalars: arg.scalars.iter().map(|scalar| scalar.bits()).collect(),
            buffers: arg.tensors.iter().map(hold).collect(),
            scalar_types: arg.scalars.iter().map(|scalar| scalar.dtype()).collect(),
        }
    }
}

impl argtape_aicpu::Task for TaskPayload {
    fn id(&self) -> TaskId {
        self.id
    }

    fn lanes(&self) -> Lanes {
        self.lanes
    }

    fn blocks(&self) -> u32 {
        self.blocks
    }

    fn counts(&self) -> (usize, usize) {
        (self.tensors.len(), self.scalars.len())
    }

    fn tensor(&self, index: usize) -> Option<TensorArg<'_>> {
        let descriptor = self.tensors.get(index)?;
        Some(TensorArg::new(descriptor, self.buffers.get(index)?.1, descriptor.version.cast_unsigned()))
    }

    fn scalar(&self, index: usize) -> Option<Scalar> {
        Some(Scalar::from_bits(*self.scalar_types.get(index)?, *self.scalars.get(index)?))
    }
}
