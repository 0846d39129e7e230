//! Traces bytes back through the tasks that wrote them.

mod across;
mod answer;
mod changed;
mod element;
mod follow;
mod follow_windows;
mod history;
mod question;
mod step;
#[cfg(test)]
mod tests;
mod text;
mod tracer;
mod windows;

use std::cell::OnceCell;

use argtape_abi::{Role, Stage};
use argtape_flow::{Access, AccessIx, Flow};
use argtape_model::{Capture, Progress};

pub use self::answer::{Producer, RunInput, Why};
use self::element::value;
pub use self::question::Question;
use self::question::{flat_index, pick_run};
use self::step::Step;
use self::tracer::Tracer;
use crate::accesses::site;
use crate::{Error, Evidence, Result};

/// Finds the tasks that wrote some bytes, then those that wrote their inputs, back to the inputs
/// of the run. Bytes that no task of a run wrote are looked for in the capture's other runs.
pub fn why(capture: &Capture, question: &Question, progress: &Progress) -> Result<Why> {
    let Question { task, slot, .. } = *question;
    let run = pick_run(capture, question)?;
    let flow = Flow::of(&capture.runs()[run], progress)?;
    let flows: Vec<OnceCell<Flow>> = capture.runs().iter().map(|_| OnceCell::new()).collect();
    let flow = flows[run].get_or_init(|| flow);
    let access = flow.find(task, slot).ok_or_else(|| {
        Error::Query(format!(
            "slot {slot} of task {task} is a scalar: the program passes it, and no task writes it"
        ))
    })?;
    let role = flow.access(access).role;
    let stage = question.stage.unwrap_or(if role == Role::Output { Stage::After } else { Stage::Before });
    let element =
        question.element.as_ref().map(|index| flat_index(flow.view(access).shape(), index)).transpose()?;
    let mut tracer = Tracer::new(capture.runs(), &flows, untraced(flow, access, stage, element)?, progress);
    tracer.why.notes.extend(crate::diff::missing_ranks(capture));

    let is_shared = flow.group_of(access).is_some();
    if is_shared {
        tracer.note(
            "tasks that run beside this one share the slot, so its records also hold their work so far",
        );
    }
    // A member of a group need not have written the element that its record shows.
    let is_own_work = stage == Stage::After && role.writes() && !(is_shared && element.is_some());
    if is_own_work && windows::window_of(flow, access).is_none() {
        let write = written_inside(flow, access)?.unwrap_or(access);
        tracer.wrote((run, write), None, tracer.why.by, element, 1)?;
    } else {
        tracer.queue.push_back(Step { read: (run, access), element, depth: 1 });
    }
    while let Some(step) = tracer.queue.pop_front() {
        if question.depth.is_some_and(|most| step.depth > most) {
            tracer.note("the trace stops at the depth that was asked for");
            break;
        }
        progress.advance(0)?;
        tracer.follow(&step)?;
    }
    if flows
        .iter()
        .filter_map(OnceCell::get)
        .any(|flow| flow.has_blind_spots() || flow.untracked_buffers() > 0)
    {
        tracer.note("not every argument was recorded or could be followed, so writers may be missing");
    }
    Ok(tracer.why)
}

/// The answer about `access`, or about one `element` of it, before any writer is found.
fn untraced(flow: &Flow, access: AccessIx, stage: Stage, element: Option<u64>) -> Result<Why> {
    let Access { slot, role, buffer, .. } = flow.access(access);
    let is_exact = buffer.is_some() || role == Role::Output && flow.task_of(access).deps.is_some();
    let site = site(flow, access);
    Ok(Why {
        arg: site.arg(slot),
        site,
        slot,
        stage,
        element: element.map(|flat| flow.view(access).unravel(flat)),
        value: element.map(|flat| value(flow, access, stage, flat)).transpose()?.flatten(),
        by: if is_exact { Evidence::Address } else { Evidence::Content },
        producers: Vec::new(),
        inputs: Vec::new(),
        changes: Vec::new(),
        suspects: Vec::new(),
        overwritten: None,
        lacks_views: !flow.facts().shows_every_move,
        notes: Vec::new(),
    })
}

/// If `result` is a module's, the output of the call inside it that it hands on.
fn written_inside(flow: &Flow, result: AccessIx) -> Result<Option<AccessIx>> {
    if !flow.task_of(result).is_module() {
        return Ok(None);
    }
    let key = |access| match flow.record(access, Stage::After)? {
        Some(record) => argtape_flow::payloads::intact(flow.run.content_key(&record)),
        None => Ok(None),
    };
    let Some(wanted) = key(result)? else { return Ok(None) };
    for write in flow.in_order().rev().filter(|&other| flow.step_of(other) < flow.step_of(result)) {
        let fits = flow.view(write).numel() == flow.view(result).numel() && !flow.task_of(write).is_module();
        if fits && key(write)? == Some(wanted) {
            return Ok(Some(write));
        }
    }
    Ok(None)
}
