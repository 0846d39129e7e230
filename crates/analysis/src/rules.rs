//! The user's comparison rules, held against a capture's kernels and operators.

use argtape_abi::Slot;
use argtape_model::{Capture, Filter, KernelRef, Task};
use argtape_numeric::{Rule, Rules};

use crate::Result;

/// Fails, saying what exists, if a rule names a kernel or an operator that `capture` does not run.
pub fn require_known_rules(rules: &Rules, capture: &Capture) -> Result<()> {
    if capture.runs().iter().all(|run| run.summary().counts.operators.is_empty()) {
        return Ok(rules.require_known(capture.kernels())?);
    }
    let mut filter = Filter::default();
    filter.funcs.extend(rules.kernels().map(|name| KernelRef::Name(name.into())));
    Ok(filter.require_match(capture)?)
}

/// The rule for a slot of an operator's call, which a rule names as a [`Filter`] does.
pub fn rule_for_operator(rules: &Rules, task: &Task, slot: Slot) -> Rule {
    rules.rule_where(|name| KernelRef::Name(name.into()).names_call(task), slot)
}
