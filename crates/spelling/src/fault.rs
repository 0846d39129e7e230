//! What is wrong with a file, and where.

use std::fmt::{self, Display};

use serde::de::{Expected, Unexpected};

use crate::words::shortened;

/// A mistake in a file. It prints with its line.
#[derive(Debug)]
pub struct Fault {
    /// From 1; `None` if it concerns the whole file.
    pub line: Option<usize>,
    /// What is wrong.
    pub message: String,
}

impl Fault {
    pub(crate) fn new(line: Option<usize>, message: impl Display) -> Self {
        Self { line, message: message.to_string() }
    }

    /// A value that cannot be read, and why.
    pub(crate) fn of_value(text: &str, why: impl Display) -> Self {
        Self::new(None, format_args!("{:?}: {why}", shortened(text)))
    }

    /// Says which part of the file it is in.
    #[must_use]
    pub fn within(self, part: impl Display) -> Self {
        Self::new(self.line, format_args!("{part}: {}", self.message))
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

impl serde::de::Error for Fault {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(None, message)
    }

    fn invalid_value(value: Unexpected<'_>, _: &dyn Expected) -> Self {
        match value {
            Unexpected::Unsigned(0) => Self::custom("expected a number above 0"),
            _ => Self::custom("the number is too large"),
        }
    }

    fn missing_field(key: &'static str) -> Self {
        Self::custom(format_args!("the key {key:?} is missing"))
    }

    fn duplicate_field(key: &'static str) -> Self {
        Self::custom(format_args!("the key {key:?} is given twice"))
    }
}
