//! Says which calls only one run makes.

use std::collections::BTreeMap;

use argtape_flow::Flow;
use argtape_model::Filter;
use argtape_render::reason::Parting;

use super::alignment::Call;
use crate::diff::Diff;
use crate::diff::divergence::SIDES;

/// Such calls are no difference while later calls agree.
pub(super) fn list(diff: &mut Diff, flows: [&Flow; 2], calls: &[Vec<Call<'_>>; 2], filter: &Filter) {
    for (side, calls) in calls.iter().enumerate() {
        if calls.len() < flows[side].task_count() {
            let has_no_module = calls.iter().all(|call| !call.task.is_module());
            diff.notes.push(Parting::LoneLevel(SIDES[side], has_no_module).to_string());
        }
        let other = flows[1 - side].run.summary();
        let is_other_cut = other.is_cut() || other.is_stopped() || other.meta.facts.is_subset;
        let last_paired = calls.iter().rposition(|call| call.partner.is_some() && call.kind.matters());
        let only_here = if side == 0 { &mut diff.only_in_a } else { &mut diff.only_in_b };
        let mut operators: BTreeMap<&str, u64> = BTreeMap::new();
        for (step, call) in calls.iter().enumerate() {
            if !call.is_lone() || !filter.allows_task(call.task, call.flow.run.meta()) {
                continue;
            }
            if Some(step) > last_paired && !is_other_cut {
                only_here.push(call.site());
            } else {
                *operators.entry(call.task.operator().unwrap_or_default()).or_default() += 1;
            }
        }
        if !operators.is_empty() {
            let operators = operators.into_iter().map(|(name, calls)| (name.into(), calls)).collect();
            diff.notes.push(Parting::LoneCalls(SIDES[side], operators).to_string());
        }
    }
}
