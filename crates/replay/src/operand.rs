//! One tensor argument of a task, with its records.

use argtape_abi::{Role, Slot, View};
use argtape_flow::Identity;
use argtape_model::{Buffer, Record};
use argtape_numeric::Array;

use crate::Result;

#[derive(Debug)]
pub(crate) struct Operand {
    pub slot: Slot,
    pub role: Role,
    pub view: View,
    pub buffer: Option<Buffer>,
    /// One, or one for each block in a dump.
    pub before: Vec<Record>,
    pub after: Option<Record>,
    /// Bytes in place of the recorded ones: the user's, or those that the flow shows.
    pub given: Option<Array>,
}

impl Operand {
    /// An output of which only the view is known.
    pub fn described(slot: Slot, view: View) -> Self {
        Self { slot, role: Role::Output, view, buffer: None, before: Vec::new(), after: None, given: None }
    }

    pub fn identity(&self) -> Option<Identity> {
        self.buffer.map(|buffer| buffer.identity())
    }

    pub fn shape(&self) -> Vec<u64> {
        self.view.shape().iter().map(|&len| len.into()).collect()
    }

    pub fn array(&self, bytes: Vec<u8>) -> Result<Array> {
        Ok(Array::new(self.view.dtype(), &self.shape(), bytes)?)
    }

    pub fn position(&self, element: u64) -> Vec<u32> {
        self.view.unravel(element)[..self.view.shape().len()].to_vec()
    }
}
