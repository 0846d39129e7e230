//! An argument that is neither a tensor nor a number.

use std::fmt;
use std::sync::Arc;

/// A plain value, spelt as Python prints it: `None`, `[2, 16, -1]`, `'mean'`, `torch.float32`,
/// `slice(0, 5, None)`. Tuples are spelt as lists. It is text to show, compare and parse, and never to evaluate.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Literal(Arc<str>);

impl Literal {
    /// A longer text is not kept, so that a record fits a tape's batch.
    pub const MAX_BYTES: usize = 32 << 10;
    const UNKNOWN: &str = "?";

    /// The value that `text` spells. A text that is too long, or has control characters, gives an unknown one.
    pub fn new(text: &str) -> Self {
        let is_plain = text.len() <= Self::MAX_BYTES && !text.contains(char::is_control);
        Self(if is_plain { text } else { Self::UNKNOWN }.into())
    }

    /// A value that the source could not describe. It prints as `?`.
    pub fn unknown() -> Self {
        Self(Self::UNKNOWN.into())
    }

    /// Whether the source described the value.
    pub fn is_known(&self) -> bool {
        self.text() != Self::UNKNOWN
    }

    /// The spelling.
    pub fn text(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
