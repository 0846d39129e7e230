//! Compares what the host chose for a pair of tasks: the kernel, blocks, dependencies, views and wiring.

use std::collections::{BTreeMap, HashMap};

use argtape_abi::{Slot, Stage};
use argtape_flow::{AccessIx, Flow, Pairing, Sources, TaskIx, Unshared};
use argtape_model::View;
use argtape_render::reason::{Endpoint, Parting};

use super::pair::TaskPair;
use crate::accesses::argument;
use crate::diff::divergence::{SIDES, site_of};
use crate::{Result, Site};

pub(super) struct Host<'a> {
    flows: [&'a Flow; 2],
    pairing: &'a Pairing<'a>,
    sources: Sources<'a>,
    unshared: Unshared<'a>,
    /// For each run and buffer, the other run's buffer that most paired slots have in its place.
    twins: [HashMap<u32, u32>; 2],
    budget: u64,
}

/// Whether two views pick the same elements of their buffers.
fn same_place([a, b]: [&View; 2]) -> bool {
    let mut steps = a.shape().iter().zip(a.strides().iter().zip(b.strides()));
    a.shape() == b.shape()
        && a.start_offset() == b.start_offset()
        && steps.all(|(&len, (a, b))| len < 2 || a == b)
}

impl<'a> Host<'a> {
    pub fn new(flows: [&'a Flow; 2], pairing: &'a Pairing<'a>) -> Self {
        let mut pairs: BTreeMap<[u32; 2], usize> = BTreeMap::new();
        for ours in flows[0].in_order() {
            let theirs = pairing.counterpart(0, ours).and_then(|theirs| flows[1].access(theirs).buffer);
            let ours = flows[0].access(ours);
            if let Some(both) = ours.buffer.zip(theirs) {
                // A write counts twice: where a buffer's one writer and one reader disagree, the reader has strayed.
                *pairs.entry(both.into()).or_default() += if ours.role.writes() { 2 } else { 1 };
            }
        }
        let twins = [0, 1].map(|side| {
            let mut best: HashMap<u32, (usize, u32)> = HashMap::new();
            for (pair, &count) in &pairs {
                let known = best.entry(pair[side]).or_default();
                *known = (*known).max((count, pair[1 - side]));
            }
            best.into_iter().map(|(buffer, (_, twin))| (buffer, twin)).collect()
        });
        let budget = flows[0].search_budget() + flows[1].search_budget();
        let unshared = Unshared::new(flows.map(|flow| &flow.order), &pairing.partners);
        Self { flows, pairing, sources: Sources::new(pairing), unshared, twins, budget }
    }

    pub fn kernel(&self, pair: &TaskPair<'_>) -> Option<Parting> {
        let [a, b] = pair.in_runs.each_ref().map(|in_run| in_run.task);
        let are_known = a.funcs().next().is_some() && b.funcs().next().is_some();
        // An old dump lists a mixed task's kernels only in part.
        let is_within = |side: usize| {
            let [one, other] = [side, 1 - side].map(|side| &pair.in_runs[side]);
            let same = |func| other.flow.run.meta().same_kernel(one.flow.run.meta(), func);
            one.task.funcs().all(|func| other.task.funcs().any(|its| its == same(func)))
        };
        let differs = are_known && !is_within(0) && !is_within(1);
        differs.then(|| Parting::Kernel(Site::new(&self.flows[1].run, b)))
    }

    pub fn blocks(&self, pair: &TaskPair<'_>) -> Option<Parting> {
        let [a, b] = pair.in_runs.each_ref().map(|in_run| in_run.task.blocks);
        a.zip(b).filter(|(a, b)| a != b).map(|blocks| Parting::Blocks(blocks.into()))
    }

    /// A dependency of one run that the other lacks, directly and through other tasks, though the two share bytes.
    pub fn dependency(&mut self, tasks: [TaskIx; 2]) -> Option<(Slot, Parting)> {
        if self.flows.iter().any(|flow| flow.has_losses()) {
            return None;
        }
        let deps = self.unshared.of(tasks);
        for (has, lacks) in [(1, 0), (0, 1)] {
            let order = &self.flows[lacks].order;
            let task = tasks[lacks];
            for &dep in deps[has].iter() {
                let Some(other) = self.pairing.partners[has][dep] else { continue };
                if !order.are_unordered(task, other, &mut self.budget) {
                    continue;
                }
                if let Some(slot) = self.conflict(self.flows[lacks], task, other) {
                    let on = site_of(self.flows[0], if lacks == 0 { other } else { dep });
                    return Some((slot, Parting::Dependency { on, lacking: SIDES[lacks] }));
                }
            }
        }
        None
    }

    /// A slot of `task` that shares bytes with one of `other`, where one of the two writes.
    fn conflict(&self, flow: &Flow, task: TaskIx, other: TaskIx) -> Option<Slot> {
        let lists_overwrites = self.flows.iter().all(|flow| flow.facts().lists_write_after_read);
        let clash = |own: AccessIx, theirs: AccessIx| {
            let ours = flow.access(own);
            let others = flow.access(theirs);
            let matters = others.role.writes() || ours.role.writes() && lists_overwrites;
            matters
                && ours.buffer.is_some()
                && ours.buffer == others.buffer
                && argtape_flow::overlap(flow.view(own), flow.view(theirs))
        };
        let own = flow.of_task(task).find(|&own| flow.of_task(other).any(|theirs| clash(own, theirs)))?;
        Some(flow.access(own).slot)
    }

    /// The slot's views, if they pick other elements.
    pub fn view(&self, accesses: [AccessIx; 2]) -> Option<Parting> {
        let views = [0, 1].map(|side| self.flows[side].view(accesses[side]));
        let slot = self.flows[0].access(accesses[0]).slot;
        (!same_place(views)).then(|| Parting::View(slot, views.map(View::clone).into()))
    }

    /// The slot's buffers, if they are not each other's: by their names, or by where else the runs use them.
    pub fn buffer(&self, accesses: [AccessIx; 2]) -> Option<Parting> {
        let [a, b] = [0, 1].map(|side| self.flows[side].access(accesses[side]).buffer);
        let (a, b) = a.zip(b)?;
        let are_twins = self.twins[0].get(&a) == Some(&b) && self.twins[1].get(&b) == Some(&a);
        let names = [0, 1].map(|side| self.flows[side].buffer_name(accesses[side]));
        let has_name =
            |flow: &Flow, name: &str| flow.run.meta().buffers.iter().any(|named| named.name == name);
        let differs = match names {
            [Some(a), Some(b)] if a == b => false,
            [Some(a), Some(b)] => has_name(self.flows[1], a) || has_name(self.flows[0], b),
            _ => !are_twins,
        };
        let whence = names.map(|name| name.map_or(Endpoint::Outside, |name| Endpoint::Named(name.into())));
        differs.then(|| Parting::Wiring(self.flows[0].access(accesses[0]).slot, whence.into()))
    }

    /// The slot's producers, if they are other tasks or slots.
    pub fn producers(&mut self, reads: [AccessIx; 2]) -> Option<Parting> {
        if self.flows.iter().any(|flow| flow.has_blind_spots() || flow.facts().is_subset)
            || !self.sources.differ(reads)
        {
            return None;
        }
        let writes = [0, 1].map(|side| self.flows[side].writes_before(reads[side]));
        let whence = [0, 1].map(|side| {
            let flow = self.flows[side];
            let is_own = |&&write: &&AccessIx| {
                self.pairing.counterpart(side, write).is_none_or(|it| !writes[1 - side].contains(&it))
            };
            match (writes[side].iter().rfind(is_own).or(writes[side].last()), flow.buffer_name(reads[side])) {
                (Some(&write), _) => Endpoint::Output(argument(flow, write)),
                (None, Some(name)) => Endpoint::Named(name.into()),
                (None, None) => Endpoint::Outside,
            }
        });
        Some(Parting::Wiring(self.flows[0].access(reads[0]).slot, whence.into()))
    }

    /// Another slot that has in B what `slot` has in A, and the other way round.
    pub fn swapped(&mut self, pair: &TaskPair<'_>, slot: Slot, stage: Stage) -> Result<Option<Parting>> {
        let Some(own) = pair.accesses(slot) else { return Ok(None) };
        let digests = pair.digests(slot, stage)?.filter(|[a, b]| a != b && stage == Stage::Before);
        let flow = self.flows[0];
        for other in flow.of_task(pair.task()).map(|access| flow.access(access).slot) {
            if other == slot {
                continue;
            }
            let Some(theirs) = pair.accesses(other) else { continue };
            let by_bytes = digests.is_some() && digests == pair.digests(other, stage)?.map(|[a, b]| [b, a]);
            let is_placed =
                own.iter().zip(self.flows).all(|(&access, flow)| flow.access(access).buffer.is_some());
            let mut fits = |crossed| {
                self.view(crossed).is_none()
                    && self.buffer(crossed).is_none()
                    && !self.sources.differ(crossed)
            };
            if by_bytes || is_placed && fits([own[0], theirs[1]]) && fits([theirs[0], own[1]]) {
                return Ok(Some(Parting::Swapped([slot.min(other), slot.max(other)])));
            }
        }
        Ok(None)
    }
}
