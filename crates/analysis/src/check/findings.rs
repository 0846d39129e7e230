//! Collects the findings of one run: those that the filter selects, up to a limit.

use std::collections::BTreeMap;

use argtape_flow::Flow;
use argtape_model::Filter;
use argtape_render::reason::Gap;
use argtape_render::{Grouping, Reason};

use crate::{Finding, Kind};

/// The most findings, and the most notes, of one kind that are listed for one run.
const MAX_LISTED: u64 = 1000;

/// Where the passes of one run put what they find.
pub(super) struct Findings<'a> {
    pub faults: Grouping,
    pub notes: Grouping,
    pub suspects: Vec<Finding>,
    flow: &'a Flow,
    filter: &'a Filter,
    /// How many there are of each kind, as notes (`false`) and as faults.
    counts: BTreeMap<(Kind, bool), u64>,
}

impl<'a> Findings<'a> {
    pub fn new(flow: &'a Flow, filter: &'a Filter) -> Self {
        Self {
            faults: Grouping::default(),
            notes: Grouping::default(),
            suspects: Vec::new(),
            flow,
            filter,
            counts: BTreeMap::new(),
        }
    }

    fn is_selected(&self, finding: &Finding) -> bool {
        let Flow { run, order, .. } = self.flow;
        let Some(at) = finding.task.and_then(|task| order.position(task)) else { return true };
        let task = order.task(at);
        let allows_slot = |slot| {
            let buffer = self.flow.at(at, slot).and_then(|access| self.flow.buffer_of(access));
            self.filter.allows_slot(run, task, slot, buffer)
        };
        self.filter.allows_task(task, run.meta()) && finding.slot.is_none_or(allows_slot)
    }

    /// Adds a fault or a note. Returns whether the filter lets it pass.
    pub fn add(&mut self, is_fault: bool, finding: Finding) -> bool {
        if !self.is_selected(&finding) {
            return false;
        }
        let seen = self.counts.entry((finding.kind, is_fault)).or_default();
        let list = if is_fault { &mut self.faults } else { &mut self.notes };
        if *seen >= MAX_LISTED || list.add(finding.in_run(self.flow.run.place())) {
            *seen += 1;
        }
        true
    }

    pub fn fault(&mut self, finding: Finding) {
        self.add(true, finding);
    }

    pub fn note(&mut self, kind: Kind, reason: impl Into<Reason>) {
        self.add(false, Finding::new(kind, reason));
    }

    /// Notes how many of each kind were past the limit.
    pub fn note_unlisted(&mut self) {
        for ((kind, _), seen) in self.counts.clone().into_iter().filter(|&(_, seen)| seen > MAX_LISTED) {
            self.note(Kind::Info, Gap::NotListed(kind, seen - MAX_LISTED));
        }
    }
}
