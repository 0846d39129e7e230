//! Traces bytes back through the tasks that wrote them.

mod across;
mod answer;
mod changed;
mod element;
mod question;
#[cfg(test)]
mod tests;
mod text;
mod windows;

use argtape_flow::{AccessIx, Flow, TaskIx};
use std::collections::{HashMap, HashSet, VecDeque};

use argtape_abi::{Role, Stage, TaskId};
use argtape_model::{Capture, Deps, Digest, Progress, Run};
use argtape_numeric::Number;

pub use self::answer::{Producer, RunInput, Why};
use self::element::value;
pub use self::question::Question;
use self::question::{flat_index, pick_run};
use crate::{Error, Evidence, Result, Site};
use argtape_flow::payloads::Pieces;
use argtape_flow::{Held, Set, locate};

/// A run of the capture, and an access in it.
type At = (usize, AccessIx);

struct Step {
    read: At,
    /// The flat index of the one element that is followed.
    element: Option<u64>,
    depth: u32,
}

struct Tracer<'a> {
    runs: &'a [Run],
    progress: &'a Progress,
    flows: Vec<Option<Flow>>,
    /// Every run's writes by digest, once bytes have to be looked for in another run.
    elsewhere: Option<HashMap<Digest, Vec<At>>>,
    /// By dispatch, once a window is reached.
    windows: HashMap<u32, windows::Windows>,
    queue: VecDeque<Step>,
    /// Where each write is among the producers.
    listed: HashMap<At, usize>,
    changes: changed::Search,
    expanded: HashSet<(usize, TaskIx)>,
    entered: HashSet<(usize, Set)>,
    why: Why,
}

/// Finds the tasks that wrote some bytes, then those that wrote their inputs, back to the inputs
/// of the run. Bytes that no task of a run wrote are looked for in the capture's other runs.
pub fn why(capture: &Capture, question: &Question, progress: &Progress) -> Result<Why> {
    let Question { task, slot, .. } = *question;
    let at = pick_run(capture, question)?;
    let flow = Flow::of(&capture.runs()[at], progress)?;
    let access = flow.find(task, slot).ok_or_else(|| {
        Error::Query(format!(
            "slot {slot} of task {task} is a scalar: the program passes it, and no task writes it"
        ))
    })?;
    let role = flow.access(access).role;
    let stage = question.stage.unwrap_or(if role == Role::Output { Stage::After } else { Stage::Before });
    let view = flow.view(access);
    let element = question.element.as_ref().map(|index| flat_index(view.shape(), index)).transpose()?;
    let site = Site::new(&flow.run, flow.task_of(access));
    let why = Why {
        arg: site.arg(slot),
        site,
        slot,
        stage,
        element: element.map(|flat| view.unravel(flat)),
        value: element.map(|flat| value(&flow, access, stage, flat)).transpose()?.flatten(),
        by: if flow.access(access).buffer.is_some()
            || role == Role::Output && flow.task_of(access).deps.is_some()
        {
            Evidence::Address
        } else {
            Evidence::Content
        },
        producers: Vec::new(),
        inputs: Vec::new(),
        changes: Vec::new(),
        suspects: Vec::new(),
        overwritten: None,
        lacks_views: !flow.run.meta().facts.shows_every_move,
        notes: crate::diff::missing_ranks(capture).into_iter().collect(),
    };
    let mut flows: Vec<_> = capture.runs().iter().map(|_| None).collect();
    flows[at] = Some(flow);
    let (queue, listed, expanded, entered) = Default::default();
    let mut tracer = Tracer {
        runs: capture.runs(),
        progress,
        flows,
        elsewhere: None,
        windows: HashMap::new(),
        queue,
        listed,
        changes: changed::Search::default(),
        expanded,
        entered,
        why,
    };
    let is_shared = tracer.flow(at).group_of(access).is_some();
    if is_shared {
        tracer.note(
            "tasks that run beside this one share the slot, so its records also hold their work so far",
        );
    }
    // A member of a group need not have written the element that its record shows.
    let is_own_work = stage == Stage::After && role.writes() && !(is_shared && element.is_some());
    if is_own_work && windows::window_of(tracer.flow(at), access).is_none() {
        let write = written_inside(tracer.flow(at), access)?.unwrap_or(access);
        tracer.wrote((at, write), None, tracer.why.by, element, 1)?;
    } else {
        tracer.queue.push_back(Step { read: (at, access), element, depth: 1 });
    }
    while let Some(step) = tracer.queue.pop_front() {
        if question.depth.is_some_and(|most| step.depth > most) {
            tracer.why.notes.push("the trace stops at the depth that was asked for".into());
            break;
        }
        progress.advance(0)?;
        tracer.follow(&step)?;
    }
    if tracer.flows.iter().flatten().any(|run| run.has_blind_spots() || run.untracked_buffers() > 0) {
        tracer
            .why
            .notes
            .push("not every argument was recorded or could be followed, so writers may be missing".into());
    }
    Ok(tracer.why)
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

impl Tracer<'_> {
    fn flow(&self, run: usize) -> &Flow {
        self.flows[run].as_ref().expect("a run is followed before any of its accesses is named")
    }

    fn note(&mut self, note: &str) {
        if !self.why.notes.iter().any(|known| known == note) {
            self.why.notes.push(note.into());
        }
    }

    fn follow(&mut self, step: &Step) -> Result<()> {
        let (run, read) = step.read;
        if let Some(window) = windows::window_of(self.flow(run), read) {
            return self.follow_window(step, window);
        }
        let mut entered = std::mem::take(&mut self.entered);
        let flow = self.flow(run);
        let access = flow.access(read);
        let mut writes: Vec<(AccessIx, Option<u64>)> = Vec::new();
        let mut origin = None;
        match step.element {
            Some(flat) => {
                // Only the question itself is at depth 1.
                let stage =
                    if step.depth == 1 && access.role.writes() { self.why.stage } else { Stage::Before };
                let found = origin.insert(element::Origin::of(flow, read, stage, flat)?);
                writes.extend(found.writers.iter().map(|&(write, flat)| (write, Some(flat))));
            }
            None => flow.sets.walk(access.past, &mut |set| entered.insert((run, set)), &mut |write| {
                writes.push((write, None))
            }),
        }
        writes.sort_by_key(|&(write, _)| std::cmp::Reverse(flow.order.step(flow.access(write).task)));
        let unwritten =
            if step.element.is_some() { writes.is_empty() } else { flow.sets.has_unwritten(access.past) };
        // A peer can write into a window after this rank's own tasks have.
        let replaced = self.runs.len() > 1 && !unwritten && {
            let found = flow.compare(read, &flow.writes(access.past), &mut Pieces::default())?;
            matches!(found, Held::Changed { .. })
        };
        self.entered = entered;
        let is_from_elsewhere = replaced && self.follow_across(step)?;
        let change = if is_from_elsewhere { None } else { self.change(step, origin.as_ref())? };
        if let Some(change) = change {
            self.report(run, change)?;
        }
        if let Some((change, origin)) = change.zip(origin.as_ref())
            && origin.is_changed == Some(true)
        {
            let flow = self.flow(run);
            self.why.overwritten = Some(Site::new(&flow.run, flow.task_of(change.write)));
            return Ok(());
        }
        if origin.is_some_and(|origin| origin.is_ambiguous) {
            self.note(
                "several tasks ran while the element changed, and the records do not show that each wrote it",
            );
        }
        for (write, element) in writes {
            self.wrote((run, write), Some(step.read), access.by, element, step.depth)?;
        }
        if let Some(&listed) = change.and_then(|change| self.listed.get(&(run, change.write))) {
            self.why.producers[listed].changed = true;
        }
        if unwritten && !self.follow_across(step)? {
            let flow = self.flow(run);
            let identity = flow.buffer_of(read).map(|buffer| buffer.identity());
            let named =
                flow.run.meta().buffers.iter().find(|named| Some(named.buffer.identity()) == identity);
            let site = Site::new(&flow.run, flow.task_of(read));
            let buffer = named.map(|named| named.name.clone());
            let hides_tensors =
                |&dep: &TaskId| flow.order.position(dep).is_none_or(|at| flow.hides_tensors(at));
            let deps = flow.task_of(read).deps.as_ref().map(Deps::to_list).unwrap_or_default();
            let unrecorded = deps.into_iter().filter(hides_tensors).collect();
            self.why.inputs.push(RunInput {
                arg: site.arg(access.slot),
                site,
                slot: access.slot,
                buffer,
                unrecorded,
            });
        }
        Ok(())
    }

    /// Lists a write, and queues what its task read.
    fn wrote(
        &mut self,
        write: At,
        reader: Option<At>,
        by: Evidence,
        element: Option<u64>,
        depth: u32,
    ) -> Result<()> {
        if self.listed.contains_key(&write) {
            return Ok(());
        }
        self.listed.insert(write, self.why.producers.len());
        let flow = self.flow(write.0);
        let (access, view) = (flow.access(write.1), flow.view(write.1));
        let values = |flat| {
            Ok::<_, Error>(value(flow, write.1, Stage::Before, flat)?.zip(value(
                flow,
                write.1,
                Stage::After,
                flat,
            )?))
        };
        // A copy of an in-out that was taken between blocks may hold the task's own write.
        let repeated = || {
            Ok::<_, Error>(flow.run.records(flow.task_of(write.1).id)?.iter().any(|record| record.copy > 0))
        };
        // A member of a group is listed for an element only if it can have changed it.
        let mut unchanged = flow.group_of(write.1).is_none()
            && element.map(values).transpose()?.flatten().is_some_and(|(old, new)| old.bits() == new.bits());
        if let Some(flat) = element.filter(|_| unchanged)
            && repeated()?
        {
            let left =
                |&earlier: &AccessIx| Some((earlier, locate(flow.view(earlier), view.offset_of(flat))?));
            let earlier = flow.writes(access.past).iter().rev().find_map(left);
            let old = earlier.map(|(earlier, at)| {
                value(flow, earlier, Stage::After, at / flow.view(earlier).dtype().size() as u64)
            });
            unchanged = old.transpose()?.flatten().map(Number::bits)
                == value(flow, write.1, Stage::After, flat)?.map(Number::bits);
        }
        let site = Site::new(&flow.run, flow.task_of(write.1));
        let producer = Producer {
            arg: site.arg(access.slot),
            site,
            slot: access.slot,
            depth,
            by,
            read_by: reader.map(|(run, read)| self.flow(run).task_of(read).id),
            read_as: reader.map(|(run, read)| self.flow(run).access(read).slot),
            read_on_rank: None,
            via: None,
            element: element.map(|flat| view.unravel(flat)),
            unchanged,
            changed: false,
        };
        let reads: Vec<AccessIx> = flow
            .of_task(access.task)
            .filter(|&read| flow.access(read).role.reads() || windows::window_of(flow, read).is_some())
            .collect();
        if unchanged {
            self.queue.push_back(Step { read: write, element, depth: depth + 1 });
        } else if self.expanded.insert((write.0, access.task)) {
            self.queue.extend(reads.into_iter().map(|read| Step {
                read: (write.0, read),
                element: None,
                depth: depth + 1,
            }));
        }
        self.why.by = if by == Evidence::Content { by } else { self.why.by };
        self.why.producers.push(producer);
        Ok(())
    }
}
