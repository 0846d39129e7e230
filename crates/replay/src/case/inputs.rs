//! The bytes that a task's tensors held before it ran.

use argtape_flow::covers;
use argtape_render::reason::replay::{Ground, Lack};

use super::Case;
use crate::Result;
use crate::payloads::{merge_copies, read_into};
use crate::ruling::Ruling;

impl Case<'_> {
    /// Fills `payload` with the tensor's bytes before the task, or says why it cannot.
    pub fn read_input(&mut self, index: usize, payload: &mut [u8]) -> Result<Result<(), Lack>> {
        let tensor = &self.tensors[index];
        if let Some(given) = &tensor.given {
            payload.copy_from_slice(given.bytes());
            return Ok(Ok(()));
        }
        let read = read_into(self.run, tensor.before.first(), payload)?;
        if read.is_ok()
            && tensor.role.writes()
            && !merge_copies(self.run, &tensor.before, tensor.after.as_ref(), payload)?
            && !self.read_from_earlier_tasks(index, payload)?
        {
            let ground = Ground::UnsettledCopies { slot: tensor.slot, copies: tensor.before.len() };
            self.doubt = Some(Ruling::lacking(Some(tensor.slot), ground));
        }
        Ok(read)
    }

    /// Puts in what earlier tasks show of the tensor. Returns whether that is all of it.
    fn read_from_earlier_tasks(&self, index: usize, payload: &mut [u8]) -> Result<bool> {
        let tensor = &self.tensors[index];
        if tensor.buffer.is_none() {
            return Ok(false);
        }
        let Some(shown) = self.subject.shown_before(self.task.id, tensor.slot)? else { return Ok(false) };
        for known in shown.known.iter() {
            payload[known.clone()].copy_from_slice(&shown.bytes[known.clone()]);
        }
        Ok(covers(&shown.known, 0..payload.len()))
    }
}
