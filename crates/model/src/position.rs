//! Where an argument stood in an operator's call.

use std::fmt;
use std::sync::Arc;

/// A slot's place in a call such as `cat([a, b], dim=1)`. With the positions of all its slots, a call can be
/// made again. A list that holds a tensor has a slot for each item; any other list is one [`Literal`](crate::Literal).
///
/// ```
/// use argtape_model::{Parameter, Position};
///
/// assert_eq!(Position::new(Parameter::Positional(0), [1]).to_string(), "args[0][1]");
/// assert_eq!(Position::new(Parameter::Keyword("dim".into()), []).to_string(), "dim");
/// ```
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Position {
    /// The parameter that got it.
    pub parameter: Parameter,
    /// Its index in each list around it, outermost first.
    pub items: Box<[u32]>,
}

/// A parameter of an operator, or a result.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Parameter {
    /// Passed by position, from 0.
    Positional(u32),
    /// Passed by keyword.
    Keyword(Arc<str>),
    /// A weight of the module that was called, by its name there.
    Weight(Arc<str>),
    /// Returned, from 0.
    Result(u32),
}

impl Position {
    /// A position from its parts.
    pub fn new(parameter: Parameter, items: impl Into<Box<[u32]>>) -> Self {
        Self { parameter, items: items.into() }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.parameter {
            Parameter::Positional(index) => write!(f, "args[{index}]")?,
            Parameter::Keyword(name) | Parameter::Weight(name) => f.write_str(name)?,
            Parameter::Result(index) => write!(f, "result[{index}]")?,
        }
        self.items.iter().try_for_each(|index| write!(f, "[{index}]"))
    }
}
