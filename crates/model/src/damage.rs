//! What is found broken in a capture.

use argtape_abi::{Slot, Stage, TaskId};

use crate::Record;

/// A part of a capture that cannot be trusted.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The record whose payload is affected, when it is one alone.
    pub record: Option<(TaskId, Slot, Stage)>,
    /// What is wrong, and what it costs.
    pub message: String,
}

impl Damage {
    /// Damage to the file as a whole, or to an unknown part of the run.
    pub fn new(message: impl Into<String>) -> Self {
        Self { record: None, message: message.into() }
    }

    /// Damage to one record's payload.
    pub fn to_record(record: &Record, message: impl Into<String>) -> Self {
        Self { record: Some(record.key()), message: message.into() }
    }
}
