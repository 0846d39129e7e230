//! Adds the tasks at which two runs part.

use argtape_abi::{Role, Slot, Stage};
use argtape_flow::{AccessIx, TaskIx, is_few_enough_for_an_overrun};
use argtape_model::Digest;
use argtape_render::reason::{Parting, Remark};

use super::inputs::{Inputs, Outside};
use super::pair::TaskPair;
use super::slots::SlotPair;
use super::sweep::Sweep;
use crate::Result;
use crate::diff::divergence::MAX_DESCRIBED;
use crate::diff::roots::{Class, Root};
use crate::diff::state::State;
use crate::diff::{Divergence, Mark, SlotDifference};

impl Sweep<'_> {
    pub(super) fn is_describing(&self) -> bool {
        self.roots.len() < MAX_DESCRIBED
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
        let mut found = Divergence::new(site, slot, stage, why.kind(), why);
        found.task_in_b = self.pairing.partners[0][task].map(|partner| self.flows[1].order.id(partner));
        found.slots = slots;
        self.roots.push(Root { class, below_another: self.below[task], ..Root::new(task, found) });
        true
    }

    pub(super) fn describe(
        &mut self,
        pair: &TaskPair<'_>,
        slots: &[&SlotPair],
        stage: Stage,
    ) -> Result<Vec<SlotDifference>> {
        if !self.is_describing() {
            return Ok(Vec::new());
        }
        slots.iter().map(|slot| pair.describe(slot, stage, &mut self.pattern_bytes)).collect()
    }

    /// Adds to the latest root what else could explain it, and what may have come to it from another rank.
    pub(super) fn annotate(&mut self, remarks: &[Remark], received: Vec<[Digest; 2]>) {
        let is_describing = self.roots.len() <= MAX_DESCRIBED;
        let Some(root) = self.roots.last_mut() else { return };
        root.received = received.into();
        if is_describing {
            root.divergence.possible_reasons = remarks.iter().map(Remark::to_string).collect();
        }
    }

    fn received(&self, pair: &TaskPair<'_>) -> Result<Vec<[Digest; 2]>> {
        if !self.several {
            return Ok(Vec::new());
        }
        let flow = self.flows[0];
        let mut received = Vec::new();
        for read in flow.reads_of(pair.task()) {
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
        let is_new = self.add_root(pair.task(), (wrong[0].slot, Stage::After), why, slots);
        if is_new {
            self.annotate(remarks, self.received(pair)?);
        }
        Ok(is_new)
    }

    /// Makes a cause of an earlier task's output, which had passed.
    pub(super) fn add_earlier_cause(&mut self, write: AccessIx, why: Parting) -> Result<()> {
        let access = self.flows[0].access(write);
        if self.marks[access.task] == Mark::Root {
            return Ok(());
        }
        let Some(pair) = self.pair_of(access.task)? else { return Ok(()) };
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
        if self.add_root(pair.task(), (slot, Stage::Before), why, described) {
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
            && is_few_enough_for_an_overrun(comparison.wrong, comparison.elements)
            && !outside.is_partly_written
        {
            let at = first.index * first.actual.dtype().size() as u64;
            if (0..2).any(|side| self.suspect_neighbours(side, reads[side], at, None, 0)) {
                self.follow(pair.task());
                return Ok(());
            }
        }
        let may_be_hidden = self.flows.iter().any(|flow| flow.has_blind_spots() || flow.facts().is_subset);
        let why = match outside.role {
            Role::Input => Parting::RunInputs(may_be_hidden || outside.is_partly_written),
            _ => Parting::FirstContents(outside.slot),
        };
        let at = self.roots.len();
        self.add_input_root(pair, slots, vec![(outside.slot, why)])?;
        if self.roots.len() > at {
            self.outside_roots.push((at, outside));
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
        let has_offsets_only = inputs.chosen.iter().all(|(_, why)| matches!(why, Parting::View(..)));
        let task = pair.task();
        if let Some(given) = inputs.given().find(|given| !given.is_partly_written)
            && has_offsets_only
            && self.outside_roots.is_empty()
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
}
