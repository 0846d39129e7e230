//! The tasks that can have written bytes which are not their own.

use argtape_abi::Stage;
use argtape_flow::{AccessIx, Flow, Neighbour, TaskIx};
use argtape_render::Argument;
use argtape_render::reason::Race;

use crate::{Finding, Kind, Site};

/// Each search looks at every write of the run, so only this many changes are searched for.
pub(crate) const MAX_SEARCHES: usize = 100;

/// An access as results name it.
pub(crate) fn argument(flow: &Flow, access: AccessIx) -> Argument {
    Argument { site: Site::new(&flow.run, flow.task_of(access)), slot: flow.access(access).slot }
}

/// Who can have changed byte `at` of `victim`'s payload after `since` wrote it, likeliest first. Where only
/// fingerprints show the change, an overrun is taken to have hit the first byte.
pub(crate) fn suspects(
    flow: &Flow,
    victim: AccessIx,
    at: Option<u64>,
    since: Option<TaskIx>,
) -> Vec<Finding> {
    flow.neighbours(victim, at.unwrap_or(0), since).into_iter().map(|it| suspect(flow, victim, it)).collect()
}

pub(crate) fn suspect(
    flow: &Flow,
    victim: AccessIx,
    Neighbour { write, gap, is_past_end }: Neighbour,
) -> Finding {
    let Argument { site, slot } = argument(flow, write);
    let reason = Race::LiesNextTo { slot, gap, is_past_end, victim: argument(flow, victim) };
    Finding::new(Kind::Race, reason).at(site, Some(slot), Some(Stage::After))
}
