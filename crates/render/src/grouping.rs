//! Makes one finding of many tasks with one fault.

use std::collections::HashMap;

use argtape_abi::Slot;
use argtape_model::{Kernels, Place};

use crate::reason::Fault;
use crate::{Finding, Kind};

/// Findings in the order added. Those of one kernel and slot with the same fault are kept as the first, with a count.
#[derive(Debug, Default)]
pub struct Grouping {
    findings: Vec<Finding>,
    known: HashMap<Key, usize>,
}

/// Operators have no func ids, and are told apart by name.
type Key = (Kind, Place, Kernels, Option<String>, Option<Slot>, Fault);

impl Grouping {
    /// Adds a finding. Returns whether it is a new one.
    pub fn add(&mut self, finding: Finding) -> bool {
        if let Some(fault) = finding.reason.fault().filter(|_| finding.task.is_some()) {
            let key =
                (finding.kind, finding.place, finding.func, finding.kernel.clone(), finding.slot, fault);
            let at = *self.known.entry(key).or_insert(self.findings.len());
            if let Some(first) = self.findings.get_mut(at) {
                first.absorb(&finding);
                return false;
            }
        }
        self.findings.push(finding);
        true
    }

    /// The findings.
    pub fn finish(mut self) -> Vec<Finding> {
        self.findings.iter_mut().filter(|finding| finding.count > 1).for_each(Finding::reword);
        self.findings
    }

    /// Groups all of `findings`.
    pub fn of(findings: impl IntoIterator<Item = Finding>) -> Vec<Finding> {
        let mut grouping = Self::default();
        for finding in findings {
            grouping.add(finding);
        }
        grouping.finish()
    }
}
