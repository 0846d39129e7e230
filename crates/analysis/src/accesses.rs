//! A run's accesses as results name them, and findings about them.

use argtape_abi::Stage;
use argtape_flow::{AccessIx, Flow};
use argtape_render::reason::{Race, Use};
use argtape_render::{Argument, Reason};

use crate::{Detail, Finding, Kind, Site};

pub(crate) fn site(flow: &Flow, access: AccessIx) -> Site {
    Site::new(&flow.run, flow.task_of(access))
}

pub(crate) fn argument(flow: &Flow, access: AccessIx) -> Argument {
    Argument { site: site(flow, access), slot: flow.access(access).slot }
}

pub(crate) fn use_of(flow: &Flow, access: AccessIx) -> Use {
    Use { slot: flow.access(access).slot, writes: flow.access(access).role.writes() }
}

/// A finding about the task and the slot of `access`. `stage` is that of the record which shows it.
pub(crate) fn finding_at(
    flow: &Flow,
    access: AccessIx,
    stage: Option<Stage>,
    kind: Kind,
    reason: impl Into<Reason>,
) -> Finding {
    Finding::new(kind, reason).at(site(flow, access), Some(flow.access(access).slot), stage)
}

/// A race of `own` with `other`, as a finding at `own`.
pub(crate) fn race_at(
    flow: &Flow,
    own: AccessIx,
    stage: Option<Stage>,
    other: AccessIx,
    race: Race,
) -> Finding {
    let detail = Detail::Race { other_task: flow.task_of(other).id, other_slot: flow.access(other).slot };
    finding_at(flow, own, stage, Kind::Race, race).with(detail)
}
