//! The bytes that a task's tensors held before it ran.

use argtape_flow::covers;
use argtape_model::{Digest, PIECE_BYTES, PayloadState};
use argtape_render::reason::replay::{Ground, Lack, Unsupplied};

use super::Case;
use crate::Result;
use crate::elements::copy_known;
use crate::payloads::{merge_copies, read_into};
use crate::ruling::Ruling;
use crate::supply::Supply;

impl Case<'_> {
    /// Fills `payload` with the tensor's bytes before the task, or says why it cannot.
    pub fn read_input(&mut self, index: usize, payload: &mut [u8]) -> Result<Result<(), Lack>> {
        let tensor = &self.tensors[index];
        if let Some(given) = &tensor.given {
            payload.copy_from_slice(given.bytes());
            return Ok(Ok(()));
        }
        let read = read_into(self.run, tensor.before.first(), payload)?;
        if let Err(Lack::Payload(state, _)) = read
            && state != PayloadState::Damaged
            && let Some(supply) = self.context.supply()?
        {
            return Ok(self
                .read_supplied(&supply, index, payload)?
                .map_err(|why| Lack::Unsupplied(state, why)));
        }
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

    fn read_supplied(
        &mut self,
        supply: &Supply,
        index: usize,
        payload: &mut [u8],
    ) -> Result<Result<(), Unsupplied>> {
        let tensor = &self.tensors[index];
        let doubt = match supply.fill(self.task.id, tensor.slot, payload)? {
            Ok(doubt) => doubt,
            Err(why) => return Ok(Err(why)),
        };
        match tensor.before.first().and_then(|record| record.tensor()?.payload.digest()) {
            Some(digest) if digest != Digest::of_pieces(payload.chunks(PIECE_BYTES).map(Digest::of)) => {
                return Ok(Err(Unsupplied::OtherHash));
            }
            Some(_) => {}
            None => {
                if let Some(ground) = doubt {
                    self.doubt = Some(Ruling::lacking(Some(tensor.slot), ground));
                }
            }
        }
        Ok(Ok(()))
    }

    /// Puts in what earlier tasks show of the tensor. Returns whether that is all of it.
    fn read_from_earlier_tasks(&self, index: usize, payload: &mut [u8]) -> Result<bool> {
        let tensor = &self.tensors[index];
        if tensor.buffer.is_none() {
            return Ok(false);
        }
        let Some(shown) = self.context.shown_before(self.task.id, tensor.slot)? else { return Ok(false) };
        copy_known(&shown, payload);
        Ok(covers(&shown.known, 0..payload.len()))
    }
}
