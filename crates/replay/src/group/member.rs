//! One member of a group, with its records and what its kernel makes of them.

use argtape_numeric::Rule;

use super::ends::OwnRecords;
use super::shared_slot::SharedSlot;
use crate::Result;
use crate::elements::{same, value};
use crate::rerun::Rerun;
use crate::ruling::Ruling;

/// How many wrong elements of a member are traced through its siblings' records.
const PROBES: usize = 128;

/// One member under judgement.
pub(super) struct Member<'a> {
    pub shared: &'a SharedSlot,
    pub records: OwnRecords,
    /// What its kernel makes of `records.before`.
    pub made: Vec<u8>,
}

impl Member<'_> {
    /// Whether its records show no change in an element.
    pub fn is_quiet(&self, at: usize) -> bool {
        same(&self.records.before, &self.records.after, self.shared.size(), at)
    }

    /// Holds some elements of the computed side against the recorded one.
    pub fn compare(
        &self,
        rerun: &Rerun<'_, '_>,
        rule: &Rule,
        sides: [&[u8]; 2],
        elements: &[usize],
    ) -> Result<Ruling> {
        if elements.is_empty() {
            return Ok(Ruling::EXACT);
        }
        let [computed, recorded] = self.shared.arrays(sides, elements)?;
        Ok(rerun.runner.compare(self.shared.output.slot, rule, &computed, &recorded))
    }

    /// Holds some elements against its own record.
    pub fn by_own_record(&self, rerun: &Rerun<'_, '_>, elements: &[usize]) -> Result<Ruling> {
        let rule = self.shared.users_rule.clone().given(self.shared.rounding);
        self.compare(rerun, &rule, [&self.made, &self.records.after], elements)
    }
}

/// The elements that are furthest off both in the member's own record and in the total, ascending.
pub(super) fn worst(member: &Member<'_>, elements: &[usize], sides: Option<[&[u8]; 2]>) -> Vec<usize> {
    let dtype = member.shared.output.view.dtype();
    let apart = |[ours, theirs]: [&[u8]; 2], at: usize| {
        let apart = (value(dtype, ours, at) - value(dtype, theirs, at)).abs();
        if apart.is_nan() && !same(ours, theirs, dtype.size(), at) { f64::INFINITY } else { apart.max(0.0) }
    };
    let error = |at: usize| {
        let own = apart([&member.made, &member.records.after], at);
        sides.map_or(own, |sides| own.min(apart(sides, at)))
    };
    let mut ranked: Vec<(f64, usize)> = elements.iter().map(|&at| (error(at), at)).collect();
    ranked.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    // What is far below the worst is rounding, and says nothing of who is behind the fault.
    let least = ranked.first().map_or(0.0, |&(most, _)| most / 16.0);
    let mut probes: Vec<usize> =
        ranked.into_iter().take(PROBES).filter(|&(error, _)| error >= least).map(|(_, at)| at).collect();
    probes.sort_unstable();
    probes
}
