//! Follows a read to its writers, and a write to what its task read.

use argtape_abi::{Stage, TaskId};
use argtape_flow::payloads::Pieces;
use argtape_flow::{AccessIx, Flow, Held, locate};
use argtape_model::Deps;
use argtape_numeric::Number;

use super::answer::{Producer, RunInput};
use super::element::{self, value};
use super::step::{At, Step};
use super::tracer::Tracer;
use super::windows;
use crate::accesses::site;
use crate::{Evidence, Result};

impl Tracer<'_> {
    pub(super) fn follow(&mut self, step: &Step) -> Result<()> {
        let (run, read) = step.read;
        if let Some(window) = windows::window_of(self.flow(run), read) {
            return self.follow_window(step, window);
        }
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
            None => flow.sets.walk(access.past, &mut |set| self.entered.insert((run, set)), &mut |write| {
                writes.push((write, None))
            }),
        }
        writes.sort_by_key(|&(write, _)| std::cmp::Reverse(flow.step_of(write)));
        let unwritten =
            if step.element.is_some() { writes.is_empty() } else { flow.sets.has_unwritten(access.past) };
        // A peer can write into a window after this rank's own tasks have.
        let replaced = self.runs.len() > 1 && !unwritten && {
            let found = flow.compare(read, &flow.writes(access.past), &mut Pieces::default())?;
            matches!(found, Held::Changed { .. })
        };
        let is_from_elsewhere = replaced && self.follow_across(step)?;
        let change = if is_from_elsewhere { None } else { self.change(step, origin.as_ref())? };
        if let Some(change) = change {
            self.report(run, change)?;
        }
        if let Some((change, origin)) = change.zip(origin.as_ref())
            && origin.is_changed == Some(true)
        {
            self.why.overwritten = Some(site(flow, change.write));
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
            self.why.inputs.push(run_input(flow, read));
        }
        Ok(())
    }

    /// Lists a write, and queues what its task read.
    pub(super) fn wrote(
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
        let access = flow.access(write.1);
        let unchanged = match element {
            Some(flat) => is_unchanged(flow, write.1, flat)?,
            None => false,
        };
        let site = site(flow, write.1);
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
            element: element.map(|flat| flow.view(write.1).unravel(flat)),
            unchanged,
            changed: false,
        };
        self.why.producers.push(producer);
        if by == Evidence::Content {
            self.why.by = by;
        }
        let depth = depth + 1;
        if unchanged {
            self.queue.push_back(Step { read: write, element, depth });
        } else if self.expanded.insert((write.0, access.task)) {
            let is_read =
                |&read: &AccessIx| flow.access(read).role.reads() || windows::window_of(flow, read).is_some();
            for read in flow.of_task(access.task).filter(is_read) {
                self.queue.push_back(Step { read: (write.0, read), element: None, depth });
            }
        }
        Ok(())
    }
}

fn run_input(flow: &Flow, read: AccessIx) -> RunInput {
    let hides_tensors = |&dep: &TaskId| flow.order.position(dep).is_none_or(|at| flow.hides_tensors(at));
    let mut unrecorded = flow.task_of(read).deps.as_ref().map(Deps::to_list).unwrap_or_default();
    unrecorded.retain(hides_tensors);
    RunInput::new(flow, read, flow.buffer_name(read).map(str::to_owned), unrecorded)
}

/// Whether `write` left its element `flat` as it was.
fn is_unchanged(flow: &Flow, write: AccessIx, flat: u64) -> Result<bool> {
    // A member of a group is listed for an element only if it can have changed it.
    if flow.group_of(write).is_some() {
        return Ok(false);
    }
    let bits = |access, stage, flat| value(flow, access, stage, flat).map(|value| value.map(Number::bits));
    let new = bits(write, Stage::After, flat)?;
    if new.is_none() || new != bits(write, Stage::Before, flat)? {
        return Ok(false);
    }
    if flow.run.records(flow.task_of(write).id)?.iter().all(|record| record.copy == 0) {
        return Ok(true);
    }
    // A copy of an in-out that was taken between blocks may hold the task's own write.
    let byte = flow.view(write).offset_of(flat);
    let holds_it = |&earlier: &AccessIx| Some((earlier, locate(flow.view(earlier), byte)?));
    let Some((earlier, at)) = flow.writes_before(write).iter().rev().find_map(holds_it) else {
        return Ok(false);
    };
    Ok(new == bits(earlier, Stage::After, at / flow.view(earlier).dtype().size() as u64)?)
}
