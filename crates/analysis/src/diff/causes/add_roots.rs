//! Adds the tasks at which two runs part, and those that only may be at fault.

use std::collections::HashSet;

use argtape_abi::{Role, Slot, Stage, TaskId};
use argtape_flow::{AccessIx, TaskIx};
use argtape_model::Digest;
use argtape_render::reason::{self, Parting, Remark};

use super::inputs::{Inputs, Outside};
use super::roots::{Class, Root};
use super::sweep::{MAX_LISTED, Sweep};
use crate::diff::divergence::MAX_DESCRIBED;
use crate::diff::slots::{SlotPair, TaskPair};
use crate::diff::state::State;
use crate::diff::{Divergence, Mark, SlotDifference};
use crate::{Finding, Result};

impl Sweep<'_> {
    pub(super) fn finding(&self, task: TaskIx, slot: Option<Slot>, why: Parting) -> Finding {
        Finding::new(why.kind(), why).at(self.site(task), slot, None)
    }

    pub(super) fn suspect(&mut self, task: TaskIx, slot: Option<Slot>, why: Parting) {
        self.suspect_finding(self.finding(task, slot, why));
    }

    pub(super) fn suspect_finding(&mut self, finding: Finding) {
        if self.suspected.len() < MAX_LISTED && finding.task.is_some_and(|task| self.suspected.insert(task)) {
            self.diff.suspects.push(finding);
        }
    }

    /// Says what a task did that is no fault of its own.
    pub(super) fn note_task(&mut self, task: TaskIx, slot: Slot, what: Parting) {
        if self.diff.amplifiers.len() < MAX_LISTED {
            self.diff.amplifiers.push(self.finding(task, Some(slot), what));
        }
    }

    pub(super) fn follow(&mut self, task: TaskIx) {
        if self.marks[task] < Mark::Follows {
            self.mark(task, Mark::Follows);
            self.diff.follows.push(self.site(task));
        }
    }

    pub(super) fn mark_writes(&mut self, task: TaskIx, flags: u8) {
        for (side, task) in [Some(task), self.pairing.partners[0][task]].into_iter().enumerate() {
            for write in task.into_iter().flat_map(|task| self.flows[side].writes_of(task)) {
                self.written.set(side, write, self.written.flags(side, write) | flags);
            }
        }
    }

    /// A task is a root once, for the first reason that is found.
    pub(super) fn add_root(
        &mut self,
        task: TaskIx,
        (slot, stage): (Slot, Stage),
        why: Parting,
        slots: Vec<SlotDifference>,
    ) -> bool {
        if self.marks[task] == Mark::Root {
            return false;
        }
        let site = self.site(task);
        if self.marks[task] == Mark::Follows {
            self.diff.follows.retain(|other| *other != site);
        }
        self.mark(task, Mark::Root);
        let class = match &why {
            Parting::RunInputs(_) | Parting::FirstContents(_) => Class::RunInputs,
            Parting::View(_, views) if views[0].strides() == views[1].strides() => Class::Offset,
            _ => Class::Program,
        };
        self.roots.roots.push(Root {
            task,
            class,
            below_another: self.below[task],
            received: Box::default(),
        });
        let mut found = Divergence::new(site, slot, stage, why.kind(), why);
        found.task_in_b = self.pairing.partners[0][task].map(|partner| self.flows[1].order.task(partner).id);
        found.slots = slots;
        self.roots.found.push(found);
        true
    }

    fn describe(
        &mut self,
        pair: &TaskPair<'_>,
        slots: &[&SlotPair],
        stage: Stage,
    ) -> Result<Vec<SlotDifference>> {
        let described = slots.iter().filter(|_| self.roots.is_describing()).collect::<Vec<_>>();
        described.into_iter().map(|slot| pair.describe(slot, stage, &mut self.pattern_bytes)).collect()
    }

    /// Adds to the latest root what else could explain it, and what may have come to it from another rank.
    pub(super) fn annotate(&mut self, remarks: &[Remark], received: Vec<[Digest; 2]>) {
        let is_describing = self.roots.roots.len() <= MAX_DESCRIBED;
        if let Some((root, found)) = self.roots.roots.last_mut().zip(self.roots.found.last_mut()) {
            root.received = received.into();
            found.possible_reasons =
                remarks.iter().filter(|_| is_describing).map(Remark::to_string).collect();
        }
    }

    fn received(&self, pair: &TaskPair<'_>) -> Result<Vec<[Digest; 2]>> {
        let flow = self.flows[0];
        let mut received = Vec::new();
        for read in flow.reads_of(pair.tasks()[0]).filter(|_| self.several) {
            received.extend(pair.digests(flow.access(read).slot, Stage::Before)?.filter(|[a, b]| a != b));
        }
        Ok(received)
    }

    pub(super) fn add_cause(
        &mut self,
        pair: &TaskPair<'_>,
        wrong: &[&SlotPair],
        why: Parting,
        remarks: &[Remark],
    ) -> Result<bool> {
        let slots = self.describe(pair, wrong, Stage::After)?;
        let is_new = self.add_root(pair.tasks()[0], (wrong[0].slot, Stage::After), why, slots);
        if is_new {
            self.annotate(remarks, self.received(pair)?);
        }
        Ok(is_new)
    }

    /// Makes a cause of an earlier task's output, which had passed.
    pub(super) fn add_earlier_cause(&mut self, write: AccessIx, why: Parting) -> Result<()> {
        let access = self.flows[0].access(write);
        let Some(pair) = self.pair_of(access.task)?.filter(|_| self.marks[access.task] != Mark::Root) else {
            return Ok(());
        };
        let slots = pair.compare()?;
        let own: Vec<&SlotPair> = slots.iter().filter(|slot| slot.slot == access.slot).collect();
        if !own.is_empty() && self.add_cause(&pair, &own, why, &[])? {
            self.wrong[access.task].insert(access.slot);
        }
        Ok(())
    }

    /// `reasons` is not empty. The first is given, and every slot among them is described.
    pub(super) fn add_input_root(
        &mut self,
        pair: &TaskPair<'_>,
        slots: &[SlotPair],
        mut reasons: Vec<(Slot, Parting)>,
    ) -> Result<()> {
        // An offset is the weakest of the host's choices, since it can depend on the data.
        reasons.sort_by_key(|(_, why)| matches!(why, Parting::View(..)));
        let differing =
            |slot: &&SlotPair| slot.before.differs() && reasons.iter().any(|(own, _)| *own == slot.slot);
        let described =
            self.describe(pair, &slots.iter().filter(differing).collect::<Vec<_>>(), Stage::Before)?;
        let (slot, why) = reasons.swap_remove(0);
        if self.add_root(pair.tasks()[0], (slot, Stage::Before), why, described) {
            self.annotate(&[], self.received(pair)?);
        }
        Ok(())
    }

    pub(super) fn add_outside_root(
        &mut self,
        pair: &TaskPair<'_>,
        slots: &[SlotPair],
        outside: Outside,
    ) -> Result<()> {
        let own = slots.iter().find(|slot| slot.slot == outside.slot);
        // A few elements right behind an earlier task's output are more likely its overrun than the host's doing.
        if let Some(State::Values(comparison)) = own.map(|slot| &slot.before)
            && let Some((first, reads)) = comparison.first.as_ref().zip(pair.accesses(outside.slot))
            && argtape_flow::is_few_enough_for_an_overrun(comparison.wrong, comparison.elements)
            && !outside.is_partly_written
        {
            let at = first.index * first.actual.dtype().size() as u64;
            if (0..2).any(|side| self.suspect_neighbours(side, reads[side], at, None, 0)) {
                self.follow(pair.tasks()[0]);
                return Ok(());
            }
        }
        let may_be_hidden =
            self.flows.iter().any(|flow| flow.has_blind_spots() || flow.run.meta().facts.is_subset);
        let why = match outside.role {
            Role::Input => Parting::RunInputs(may_be_hidden || outside.is_partly_written),
            _ => Parting::FirstContents(outside.slot),
        };
        let at = self.roots.roots.len();
        self.add_input_root(pair, slots, vec![(outside.slot, why)])?;
        if self.roots.roots.len() > at {
            self.roots.outside.push((at, outside));
        }
        Ok(())
    }

    /// Where every reader of the run's inputs also has another offset, one must still say that those differ.
    pub(super) fn add_run_inputs_beside(
        &mut self,
        pair: &TaskPair<'_>,
        slots: &[SlotPair],
        inputs: &Inputs,
    ) -> Result<()> {
        let is_given = |it: &&Outside| it.role == Role::Input && it.is_seen && !it.is_partly_written;
        let has_offsets_only = inputs.chosen.iter().all(|(_, why)| matches!(why, Parting::View(..)));
        let task = pair.tasks()[0];
        if let Some(&given) = inputs.outside.iter().find(is_given)
            && has_offsets_only
            && self.roots.outside.is_empty()
            && self.marks[task] != Mark::Root
        {
            self.add_outside_root(pair, slots, given)?;
            self.mark(task, self.marks[task].min(Mark::Follows));
        }
        Ok(())
    }

    pub(super) fn add_moved_root(&mut self, write: AccessIx) -> Result<()> {
        let Some(why) = self.moved.remove(&write) else { return Ok(()) };
        let access = self.flows[0].access(write);
        let swapped = match self.pair_of(access.task)? {
            Some(pair) => self.host.swapped(&pair, access.slot, Stage::After)?,
            None => None,
        };
        self.add_root(access.task, (access.slot, Stage::Before), swapped.unwrap_or(why), Vec::new());
        Ok(())
    }

    /// Decides what only the whole run can show.
    pub(super) fn settle_doubts(&mut self) -> Result<()> {
        if !self.moved.is_empty() {
            // A result has no reader that could have moved along with it.
            let mut results = self.flows[0].results();
            let [a, b] = self.flows;
            let in_a = |write| a.at(self.pairing.partners[1][b.access(write).task]?, b.access(write).slot);
            results.extend(b.results().into_iter().filter_map(in_a));
            for write in results {
                self.add_moved_root(write)?;
            }
        }
        self.blame_despite_unused_bytes()?;

        // A race that is one run's missing dependency is named once, at the task that lacks it.
        let order = &self.flows[0].order;
        let is_root =
            |other: &TaskId| order.position(*other).is_some_and(|other| self.marks[other] == Mark::Root);
        let victims: HashSet<TaskIx> =
            self.roots.races.iter().filter(|(_, other)| is_root(other)).map(|it| it.0).collect();
        self.roots.retain(|root, _| !victims.contains(&root.task));
        for &victim in order.sequence().iter().filter(|task| victims.contains(task)) {
            self.mark(victim, Mark::Fine);
            self.follow(victim);
        }

        let place = self.flows[0].run.place();
        let is_root = |task| order.position(task).is_some_and(|task| self.marks[task] == Mark::Root);
        self.diff.suspects.retain(|suspect| suspect.place != place || !suspect.task.is_some_and(is_root));
        if !self.roots.roots.is_sorted_by_key(|root| order.step(root.task)) {
            self.roots.roots.sort_by_key(|root| order.step(root.task));
            self.roots
                .found
                .sort_by_key(|found| order.position(found.site.task).map(|task| order.step(task)));
        }
        Ok(())
    }

    /// Junk in a cache's unused rows must not hide a fault. It is taken for junk on two of three signs: tasks wrote
    /// the other rows, it made no difference to another task of the kernel, and the kernel was built otherwise.
    fn blame_despite_unused_bytes(&mut self) -> Result<()> {
        let outside = std::mem::take(&mut self.roots.outside);
        let is_unused = |&(at, outside): &(usize, Outside)| {
            let task = self.roots.roots[at].task;
            let kernels = self.flows[0].order.task(task).kernels;
            let signs = [
                outside.is_partly_written,
                self.unused.contains(&(kernels, outside.slot)),
                self.is_rebuilt(task) == Some(true),
            ];
            !self.wrong[task].is_empty() && signs.into_iter().filter(|&sign| sign).count() >= 2
        };
        if !outside.iter().all(is_unused) {
            return Ok(());
        }
        for (at, outside) in outside {
            let task = self.roots.roots[at].task;
            let Some(pair) = self.pair_of(task)? else { continue };
            let slots = pair.compare()?;
            let wrong: Vec<&SlotPair> =
                slots.iter().filter(|slot| self.wrong[task].contains(&slot.slot)).collect();
            let why = Parting::Outputs(reason::Inputs::Unused(outside.slot));
            let mut found = Divergence::new(self.site(task), wrong[0].slot, Stage::After, why.kind(), why);
            found.task_in_b = self.roots.found[at].task_in_b;
            found.slots = self.describe(&pair, &wrong, Stage::After)?;
            found.possible_reasons.push(Remark::SlotDiffered(outside.slot).to_string());
            self.roots.found[at] = found;
            self.roots.roots[at].class = Class::Program;
        }
        Ok(())
    }
}
