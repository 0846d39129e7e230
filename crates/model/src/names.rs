//! What the recorded program calls a task and its arguments.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use argtape_abi::Slot;

use crate::Position;

/// A task's names. Tasks that have the same names share one value, and values share their strings.
///
/// ```
/// use argtape_abi::{Slot, TaskId};
/// use argtape_model::{Meta, Names, SourceLine, Task};
///
/// let mut names = Names::default();
/// names.operator = Some("aten.exp.default".into());
/// names.source = Some(SourceLine::new("golden.py", 18));
/// names.arguments.insert(Slot::default(), "weights".into());
/// let mut task = Task::new(TaskId(7));
/// task.names = Some(names.into());
///
/// assert_eq!(Meta::default().describe_task(&task), "aten.exp.default");
/// assert_eq!(task.argument_name(Slot::default()), Some("weights"));
/// assert_eq!(task.source().unwrap().to_string(), "golden.py:18");
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub struct Names {
    /// What it runs, where that has a name and no func id: `aten.mm.default`, `Functional.softmax`,
    /// `Functional.softmax.backward`. The call of a whole module is `Module.` and its class.
    pub operator: Option<Arc<str>>,
    /// The source's own name for this task: `Functional.softmax.1.forward`.
    pub label: Option<Arc<str>>,
    /// The module that ran it, by its path in the model: `layers.1.attn`.
    pub module: Option<Arc<str>>,
    /// The line of the user's code that ran it.
    pub source: Option<SourceLine>,
    /// The arguments that have names. An output's name is the variable that received it.
    pub arguments: BTreeMap<Slot, Arc<str>>,
    /// Where each slot stood in an operator's call. Empty for a kernel.
    pub positions: BTreeMap<Slot, Position>,
}

/// A line of the user's code. It prints as `file:line`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize)]
#[non_exhaustive]
pub struct SourceLine {
    /// The file, as the recorded program knew it.
    #[serde(serialize_with = "as_text")]
    pub file: Arc<str>,
    /// The line, from 1.
    pub line: u32,
}

impl SourceLine {
    /// A source line from its parts.
    pub fn new(file: impl Into<Arc<str>>, line: u32) -> Self {
        Self { file: file.into(), line }
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

fn as_text<S: serde::Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(text)
}
