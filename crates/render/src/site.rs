//! A task, and one of its arguments, as results name them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use argtape_abi::{Slot, TaskId};
use argtape_model::{Kernels, Place, Run, Task};
use serde::Serialize;

use crate::Call;
use crate::json::without_ids;

/// A task of some run. It flattens into the JSON keys `rank`, `dispatch`, `task`, `func` and `kernel`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Site {
    /// The run, if the capture has several.
    #[serde(flatten)]
    pub place: Place,
    /// The task.
    pub task: TaskId,
    /// Its kernels.
    pub func: Kernels,
    /// For an operator, where the program called it.
    #[serde(flatten)]
    pub call: Option<Box<Call>>,
    /// The same in words: `silu (func 33)`. JSON has the [name](Site::name) alone.
    #[serde(serialize_with = "crate::json::name_alone")]
    pub kernel: String,
    #[serde(skip)]
    arguments: Option<Arc<BTreeMap<Slot, String>>>,
}

impl Site {
    /// The site of one of `run`'s tasks.
    pub fn new(run: &Run, task: &Task) -> Self {
        let names = run.argument_names(task);
        let arguments = if names.is_empty() { None } else { Some(Arc::new(names)) };
        Self { arguments, ..Self::without_arguments(run, task) }
    }

    /// The same without its arguments' names, which cost a reading of its records.
    pub fn without_arguments(run: &Run, task: &Task) -> Self {
        let kernel = run.meta().describe_task(task);
        Self {
            place: run.place(),
            task: task.id,
            func: task.kernels,
            call: Call::of(task),
            kernel,
            arguments: None,
        }
    }

    /// The name of the argument in `slot`, as JSON's `arg` has it.
    pub fn arg(&self, slot: impl Into<Option<Slot>>) -> Option<String> {
        self.arguments.as_ref()?.get(&slot.into()?).cloned()
    }

    /// It prints as ``slot 2 `weights` ``, or as `slot 2` where the argument has no name.
    pub fn slot(&self, slot: Slot) -> impl fmt::Display {
        fmt::from_fn(move |f| match self.arg(slot) {
            Some(name) => write!(f, "slot {slot} `{name}`"),
            None => write!(f, "slot {slot}"),
        })
    }

    /// A sentence about this task, with each argument's name after the first mention of its slot. A `slot 2 of`
    /// something, and any slot after another task has come up, may be that one's, and is left as it is.
    pub fn naming_slots(&self, sentence: &str) -> String {
        let (own, rest) = sentence.split_at(sentence.find("task 0x").unwrap_or(sentence.len()));
        let mut unmentioned = self.arguments.as_deref().cloned().unwrap_or_default();
        let mut parts = own.split("slot ");
        let mut named = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (number, after) = part.split_at(part.bytes().take_while(u8::is_ascii_digit).count());
            named += "slot ";
            named += number;
            if !after.starts_with(" of ")
                && let Ok(slot) = number.parse::<Slot>()
                && let Some(name) = unmentioned.remove(&slot)
                && !after.starts_with(&format!(" ({name})"))
            {
                named += &format!(" `{name}`");
            }
            named += after;
        }
        named + rest
    }

    /// The kernel's or the operator's name: `silu`, or `func 33` where it has none.
    pub fn name(&self) -> &str {
        without_ids(&self.kernel)
    }

    /// It prints without its run: `task 0x…, silu (func 33)`.
    pub fn in_its_run(&self) -> impl fmt::Display {
        let label = self.call.as_ref().and_then(|call| call.label.as_ref());
        fmt::from_fn(move |f| write!(f, "task {}, {}", self.task, label.unwrap_or(&self.kernel)))
    }

    /// What follows its name to say where the program called it; nothing for a kernel.
    pub fn source_location(&self) -> impl fmt::Display {
        fmt::from_fn(|f| match &self.call {
            Some(call) => write!(f, "{call}"),
            None => Ok(()),
        })
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((rank, dispatch)) = self.place.rank.zip(self.place.dispatch) {
            write!(f, "rank {rank} dispatch {dispatch} ")?;
        }
        self.in_its_run().fmt(f)
    }
}

/// One slot of a task.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Argument {
    /// The task.
    pub site: Site,
    /// The slot.
    pub slot: Slot,
}

#[cfg(test)]
mod tests {
    use argtape_model::{Capture, MemorySource, Names};

    use super::*;

    #[test]
    fn only_a_tasks_own_slots_get_its_arguments_names() {
        let mut names = Names::default();
        names.arguments.insert(Slot::new(1).unwrap(), "y".into());
        let mut task = Task::new(TaskId(0));
        task.names = Some(names.into());
        let site = Site::new(&Capture::from(MemorySource::new("run")).runs()[0], &task);
        for (sentence, named) in [
            ("slot 12 and slot 1: slot 1", "slot 12 and slot 1 `y`: slot 1"),
            ("slot 1 is slot 1 of task 0x2", "slot 1 `y` is slot 1 of task 0x2"),
            ("differs where task 0x2 reads it in slot 1", "differs where task 0x2 reads it in slot 1"),
        ] {
            assert_eq!(site.naming_slots(sentence), named);
        }
    }
}
