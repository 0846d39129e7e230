//! Tells a wrong offset from a wrong kernel, whatever the kernel computes.
//!
//! A kernel that is right in tasks with the same scalars and shapes has no reason to be wrong throughout in another.
//! If those tasks each have a view of their own, and this one has some other task's, that view is the fault.

use argtape_abi::{Slot, TaskId};
use argtape_flow::{AccessIx, Flow, Part, TaskIx};
use argtape_render::reason::Aspect;
use rustc_hash::FxHashSet;

use super::arguments::aspects;
use super::trace::Trace;
use crate::Result;

/// The most siblings that are looked at.
const MOST_SIBLINGS: usize = 1 << 10;

#[derive(Debug, Clone, Copy)]
pub(super) struct RepeatedView {
    pub slot: Slot,
    /// The task that has the same view.
    pub other: TaskId,
}

/// All that a kernel can tell its tasks apart by, but for floats and where they lie.
fn outline(flow: &Flow, task: TaskIx) -> Result<Vec<(Slot, Aspect)>> {
    let is_float =
        |slot| flow.of_task(task).any(|it| flow.access(it).slot == slot && flow.view(it).dtype().is_float());
    let mut outline = aspects(flow, task)?;
    outline.retain(|(slot, aspect)| !(matches!(aspect, Aspect::Offset(_)) && is_float(*slot)));
    Ok(outline)
}

pub(super) fn of(trace: &Trace<'_>, output: usize) -> Result<Option<RepeatedView>> {
    let outputs = trace.outputs;
    let flow = outputs.flow(output);
    let run = outputs.list[output].run;
    let task = outputs.task(output);
    let own = outline(flow, task)?;
    let mut others = Vec::new();
    let mut twins = Vec::new();
    for &sibling in outputs.siblings_of(output).iter().take(MOST_SIBLINGS) {
        let other = outputs.task(sibling);
        if outputs.list[sibling].run != run || other == task {
            continue;
        }
        others.push(other);
        let found = &trace.found[sibling];
        if found.state.is_match() && found.is_distinctive() && outline(flow, other)? == own {
            twins.push(other);
        }
    }
    if twins.len() < 2 {
        return Ok(None);
    }

    let in_slot =
        |task, like: AccessIx| flow.of_task(task).find(|&it| flow.access(it).slot == flow.access(like).slot);
    let is_at_start = |access| flow.view(access).numel() == 0 || flow.view(access).offset_of(0) == 0;
    let place = |access| (flow.access(access).buffer, flow.access(access).view);
    let mut repeated = Vec::new();
    for access in flow.of_task(task) {
        let healthy: Vec<AccessIx> = twins.iter().filter_map(|&twin| in_slot(twin, access)).collect();
        if !is_at_start(access) && healthy.iter().all(|&it| is_at_start(it)) {
            // The kernel may ignore this slot's offset.
            return Ok(None);
        }
        let is_given = !flow.access(access).role.writes()
            && flow.access(access).buffer.is_some()
            && matches!(flow.sets.part(flow.access(access).past), Part::Unwritten);
        let places: FxHashSet<_> = healthy.iter().map(|&it| place(it)).collect();
        if is_given && places.len() == twins.len() {
            let mut views = twins.iter().chain(&others).filter_map(|&other| in_slot(other, access));
            let same = views.find(|&it| place(it) == place(access));
            let slot = flow.access(access).slot;
            repeated.extend(same.map(|same| RepeatedView { slot, other: flow.task_of(same).id }));
        }
    }
    Ok(repeated.first().copied().filter(|_| repeated.len() == 1))
}
