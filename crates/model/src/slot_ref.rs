//! An argument as a user names it.

use std::fmt;
use std::str::FromStr;

use argtape_abi::{ParseError, Slot};

use crate::text;

/// An argument: by its slot, or by its own name or its buffer's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SlotRef {
    /// By slot.
    Number(Slot),
    /// By name.
    Name(String),
}

impl FromStr for SlotRef {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        if text.starts_with(|first: char| first.is_alphabetic() || first == '_') {
            return Ok(Self::Name(text.into()));
        }
        text.parse().map(Self::Number)
    }
}

impl fmt::Display for SlotRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(slot) => slot.fmt(f),
            Self::Name(name) => text::printable(name).fmt(f),
        }
    }
}
