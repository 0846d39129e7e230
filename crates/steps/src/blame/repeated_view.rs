//! Tells a wrong offset from a wrong kernel, whatever the kernel computes.
//!
//! A kernel that is right in tasks with the same scalars and shapes has no reason to be wrong throughout in another.
//! If those tasks each have a view of their own, and this one has some other task's, that view is the fault.

use argtape_abi::Slot;
use argtape_flow::{AccessIx, Flow, TaskIx};
use argtape_render::reason::{Aspect, Step};
use rustc_hash::FxHashSet;

use super::arguments::aspects;
use super::trace::Trace;
use crate::Result;
use crate::outputs::is_unwritten;

/// The most siblings that are looked at.
const MOST_SIBLINGS: usize = 1 << 10;

/// All that a kernel can tell its tasks apart by, but for floats and where they lie.
fn outline(flow: &Flow, task: TaskIx) -> Result<Vec<(Slot, Aspect)>> {
    let is_float = |slot| flow.at(task, slot).is_some_and(|it| flow.view(it).dtype().is_float());
    let mut outline = aspects(flow, task)?;
    outline.retain(|(slot, aspect)| !(matches!(aspect, Aspect::Offset(_)) && is_float(*slot)));
    Ok(outline)
}

/// The slot that has another task's view, and the reason.
pub(super) fn find(trace: &Trace<'_>, output: usize) -> Result<Option<(Option<Slot>, Step)>> {
    let outputs = trace.outputs;
    let flow = outputs.flow(output);
    let run = outputs.list[output].run;
    let task = outputs.access(output).task;
    let own = outline(flow, task)?;
    let mut others = Vec::new();
    let mut twins = Vec::new();
    for &sibling in outputs.siblings_of(output).iter().take(MOST_SIBLINGS) {
        let other = outputs.access(sibling).task;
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

    let is_at_start = |access| flow.view(access).numel() == 0 || flow.view(access).offset_of(0) == 0;
    let place = |access| (flow.access(access).buffer, flow.access(access).view);
    let mut repeated = Vec::new();
    for access in flow.of_task(task) {
        let slot = flow.access(access).slot;
        let healthy: Vec<AccessIx> = twins.iter().filter_map(|&twin| flow.at(twin, slot)).collect();
        if !is_at_start(access) && healthy.iter().all(|&it| is_at_start(it)) {
            // The kernel may ignore this slot's offset.
            return Ok(None);
        }
        let is_given = !flow.access(access).role.writes()
            && flow.access(access).buffer.is_some()
            && is_unwritten(flow, access);
        let places: FxHashSet<_> = healthy.iter().map(|&it| place(it)).collect();
        if is_given && places.len() == twins.len() {
            let mut views = twins.iter().chain(&others).filter_map(|&other| flow.at(other, slot));
            let same = views.find(|&it| place(it) == place(access));
            repeated.extend(same.map(|same| (slot, flow.task_of(same).id)));
        }
    }
    let [(slot, other)] = repeated[..] else { return Ok(None) };
    Ok(Some((Some(slot), Step::RepeatedView { slot, other })))
}
