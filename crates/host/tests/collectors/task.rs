//! A stand-in for a runtime's task. The tests of the host's C API use it too.

use argtape_abi::{DType, DeviceAddr, FuncId, Lanes, Role, Scalar, TaskId, TensorDescriptor, View};
use argtape_aicpu::{Collector, Platform, Submission, Task, TensorArg};

/// A task of func 0 with one tensor of bytes, and perhaps one scalar.
pub struct Step {
    pub id: u64,
    pub tensor: TensorDescriptor,
    pub role: Role,
    pub scalar: Option<Scalar>,
}

impl Step {
    pub fn new(id: u64, bytes: *const [u8], role: Role) -> Self {
        let view = View::contiguous(DType::Uint8, &[bytes.len() as u32]).unwrap();
        let tensor = TensorDescriptor::new(DeviceAddr(bytes.cast::<u8>() as u64), view.bytes(), &view);
        Self { id, tensor, role, scalar: None }
    }

    /// Calls the three hooks around `kernel`.
    ///
    /// # Safety
    ///
    /// The tensor's bytes are readable.
    pub unsafe fn play(&self, collector: &mut Collector<'_, impl Platform>, kernel: impl FnOnce()) {
        collector.submit(self, &Submission::default());
        // SAFETY: passed on from the caller.
        unsafe {
            collector.before_dispatch(self);
            kernel();
            collector.after_completion(self);
        }
    }
}

impl Task for Step {
    fn id(&self) -> TaskId {
        TaskId(self.id)
    }

    fn lanes(&self) -> Lanes {
        Lanes([None, FuncId::new(0), None])
    }

    fn blocks(&self) -> u32 {
        1
    }

    fn counts(&self) -> (usize, usize) {
        (1, self.scalar.is_some().into())
    }

    fn tensor(&self, _index: usize) -> Option<TensorArg<'_>> {
        Some(TensorArg::new(&self.tensor, self.role, 0))
    }

    fn scalar(&self, _index: usize) -> Option<Scalar> {
        self.scalar
    }
}
