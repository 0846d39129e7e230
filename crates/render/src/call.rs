//! Where in the user's program an operator was called.

use std::fmt;

use argtape_model::{SourceLine, Task};
use serde::Serialize;

/// It flattens into the JSON keys `label`, `module` and `source`, and prints as ` in layers.1 at model.py:18`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Call {
    /// The source's own name for the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The module that ran it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// The line of the user's code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceLine>,
}

impl Call {
    /// `None` unless the task runs an operator.
    pub fn of(task: &Task) -> Option<Box<Self>> {
        task.operator()?;
        let label = task.label().map(str::to_owned);
        let module = task.module().map(str::to_owned);
        Some(Box::new(Self { label, module, source: task.source().cloned() }))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(module) = &self.module {
            write!(f, " in {module}")?;
        }
        if let Some(source) = &self.source {
            write!(f, " at {source}")?;
        }
        Ok(())
    }
}
