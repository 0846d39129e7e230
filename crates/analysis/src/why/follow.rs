//! Follows a read to its writers, and a write to what its task read.

use argtape_abi::{Stage, TaskId};
use argtape_flow::payloads::Pieces;
use argtape_flow::{AccessIx, Held, locate};
use argtape_model::Deps;
use argtape_numeric::Number;

use super::answer::{Producer, RunInput};
use super::element::{self, value};
use super::step::{At, Step};
use super::tracer::Tracer;
use super::windows;
use crate::{Error, Evidence, Result, Site};

impl Tracer<'_> {
    pub(super) fn follow(&mut self, step: &Step) -> Result<()> {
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
        let view = flow.view(write.1);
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
