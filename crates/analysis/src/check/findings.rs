//! Collects the findings of one run: those that the filter selects, up to a limit.

use std::collections::BTreeMap;

use argtape_model::{Filter, KernelRef, Run};
use argtape_render::reason::Gap;
use argtape_render::{Call, Grouping, Reason};

use crate::{Finding, Kind};

/// The most findings, and the most notes, of one kind that are listed for one run.
const MAX_LISTED: u64 = 1000;

/// Where the passes of one run put what they find.
pub(super) struct Findings<'a> {
    pub faults: Grouping,
    pub notes: Grouping,
    pub suspects: Vec<Finding>,
    run: &'a Run,
    filter: &'a Filter,
    /// How many there are of each kind, as notes (`false`) and as faults.
    counts: BTreeMap<(Kind, bool), u64>,
}

impl<'a> Findings<'a> {
    pub fn new(run: &'a Run, filter: &'a Filter) -> Self {
        Self {
            faults: Grouping::default(),
            notes: Grouping::default(),
            suspects: Vec::new(),
            run,
            filter,
            counts: BTreeMap::new(),
        }
    }

    fn is_selected(&self, finding: &Finding) -> bool {
        let Filter { tasks, funcs, slots, .. } = self.filter;
        let Some(site) = finding.site() else { return true };
        let runs = |func: &KernelRef| {
            let is_call =
                |call: &Call| func.names_operator(site.name()) || func.is_label(call.label.as_deref());
            site.func.funcs().any(|own| func.names(own, self.run.meta()))
                || site.call.as_deref().is_some_and(is_call)
        };
        (tasks.is_empty() || tasks.contains(&site.task))
            && (funcs.is_empty() || funcs.iter().any(runs))
            && finding.slot.is_none_or(|slot| slots.is_empty() || slots.contains(&slot))
    }

    /// Adds a fault or a note. Returns whether the filter lets it pass.
    pub fn add(&mut self, is_fault: bool, finding: Finding) -> bool {
        if !self.is_selected(&finding) {
            return false;
        }
        let seen = self.counts.entry((finding.kind, is_fault)).or_default();
        let list = if is_fault { &mut self.faults } else { &mut self.notes };
        if *seen >= MAX_LISTED || list.add(finding.in_run(self.run.place())) {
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
