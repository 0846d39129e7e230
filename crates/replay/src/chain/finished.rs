//! A task whose job has run, and whose payloads are still in the worker's memory.

use argtape_flow::{AccessIx, Flow, TaskIx};
use argtape_kernel::worker::Worker;

use crate::operand::Operand;
use crate::prepared::Prepared;

pub(super) struct Finished<'a> {
    pub task: TaskIx,
    pub prepared: &'a Prepared<'a>,
    pub worker: &'a Worker,
}

impl<'a> Finished<'a> {
    pub fn tensor(&self, flow: &Flow, access: AccessIx) -> &'a Operand {
        &self.prepared.case.tensors[flow.access(access).slot.index()]
    }

    pub fn input(&self, tensor: &Operand) -> Option<&'a [u8]> {
        self.worker.shared.input(&self.prepared.job.tensors[tensor.slot.index()])
    }

    pub fn result(&self, tensor: &Operand) -> Option<&'a [u8]> {
        self.worker.shared.result(&self.prepared.job.tensors[tensor.slot.index()])
    }
}
