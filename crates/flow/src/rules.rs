//! The user's comparison rules, held against a capture. A rule names kernels and arguments as a [`Filter`] does.

use argtape_abi::Slot;
use argtape_model::{Buffer, Capture, Error, Filter, KernelRef, Result, Run, Task};
use argtape_numeric::{Rule, Rules};

use crate::AccessIx;
use crate::flow::Flow;

/// Fails, saying what exists, if a rule names a kernel, an operator or an argument that `capture` does not have.
pub fn require_known_rules(rules: &Rules, capture: &Capture) -> Result<()> {
    for (kernel, argument) in rules.names() {
        let mut filter = Filter::default();
        filter.funcs.extend(kernel.map(kernel_ref));
        filter.args.extend(argument.map(String::from));
        filter.require_match(capture).map_err(|error| match error {
            Error::NoMatch(why) => Error::NoMatch(format!("a comparison rule applies to nothing: {why}")),
            other => other,
        })?;
    }
    Ok(())
}

/// The rule for a slot of `task`, whose tensor lies in `buffer`.
pub fn rule_for(rules: &Rules, run: &Run, task: &Task, slot: Slot, buffer: Option<&Buffer>) -> Rule {
    let is_named = |name: &str| run.is_named(task, slot, buffer, name);
    rules.rule_where(|kernel| kernel_ref(kernel).matches(task, run.meta()), slot, is_named)
}

impl Flow {
    /// The rule for an access's slot.
    pub fn rule_of(&self, rules: &Rules, access: AccessIx) -> Rule {
        rule_for(rules, &self.run, self.task_of(access), self.access(access).slot, self.buffer_of(access))
    }
}

fn kernel_ref(text: &str) -> KernelRef {
    let Ok(kernel) = text.parse();
    kernel
}
