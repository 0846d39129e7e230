//! Which of the buffers that were taken once are not known to be unchanged, as entries tell of them.

use std::collections::BTreeMap;

use argtape_model::{Buffer, Unconfirmed};

use super::entry::OnceStatus;

#[derive(Default)]
pub(crate) struct UnconfirmedParts(BTreeMap<u64, Unconfirmed>);

impl UnconfirmedParts {
    pub fn apply(&mut self, number: u64, buffer: Buffer, status: OnceStatus) {
        match status {
            OnceStatus::InUse => self.0.insert(number, Unconfirmed::new(buffer, None)),
            OnceStatus::Unchanged => self.0.remove(&number),
            OnceStatus::Changed(start, end) => {
                self.0.insert(number, Unconfirmed::new(buffer, Some(start..end)))
            }
        };
    }

    pub fn list(&self) -> Vec<Unconfirmed> {
        self.0.values().cloned().collect()
    }
}
