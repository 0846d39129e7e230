//! Decides what a task's differing outputs are put down to. A cause is earned; anything less is a suspect.

use argtape_abi::{Role, Slot, Stage};
use argtape_flow::{AccessIx, Conflict, TaskIx};
use argtape_numeric::Comparison;
use argtape_render::reason::{self, ArgumentDifference, Parting, Remark};

use super::inputs::{Inputs, Outside, Stray};
use super::sweep::{MAX_LISTED, Sweep};
use super::written::{CHOSEN, MOVED, UNSEEN, WRONG};
use crate::diff::Mark;
use crate::diff::effects;
use crate::diff::slots::{SlotPair, TaskPair};
use crate::diff::state::State;
use crate::diff::tensors::Both;
use crate::{Result, strays};

/// The most tasks behind an output that was not compared which become suspects.
const MAX_BEHIND: usize = 32;

/// What an output that differs by more than its inputs' rounding comes to.
pub(super) enum Outcome {
    /// The task is at fault.
    Cause,
    /// It is rounding after all. The output has these flags, and is this far apart.
    Rounding(u8, argtape_numeric::Deviation),
    /// Others were named for it.
    Explained,
}

impl Sweep<'_> {
    pub(super) fn blame(&mut self, pair: &TaskPair<'_>, slots: &[SlotPair], inputs: Inputs) -> Result<()> {
        let task = pair.tasks()[0];
        let wrong: Vec<&SlotPair> = slots.iter().filter(|slot| slot.after.differs()).collect();
        for &stray in &inputs.strays {
            self.blame_stray(pair, slots, stray)?;
        }
        for &(slot, _) in inputs.unseen.iter().filter(|&&(_, differs)| differs) {
            self.blame_unseen(pair, slot, true)?;
        }
        if !inputs.chosen.is_empty() {
            self.add_run_inputs_beside(pair, slots, &inputs)?;
            return self.add_input_root(pair, slots, inputs.chosen);
        }
        if wrong.is_empty() {
            return self.pass(pair, slots, &inputs);
        }

        let other = |slot: &&SlotPair| {
            if let State::Other(unlike) = &slot.after { Some((slot.slot, unlike.clone())) } else { None }
        };
        match wrong.iter().find_map(other) {
            Some((slot, ArgumentDifference::Shapes(views))) if !inputs.is_wrong => {
                return self.add_input_root(pair, slots, vec![(slot, Parting::View(slot, views))]);
            }
            Some((_, ArgumentDifference::Unfinished(side))) if !inputs.is_wrong => {
                return self.add_cause(pair, &wrong, Parting::Unfinished(side), &inputs.remarks).map(drop);
            }
            _ => {}
        }
        let is_explained =
            inputs.is_wrong || !inputs.strays.is_empty() || inputs.unseen.iter().any(|unseen| unseen.1);
        if is_explained {
            self.follow(task);
        } else if inputs.follows_a_choice {
            self.excuse(pair, &wrong, CHOSEN);
            self.diff.leave_unjudged(Remark::AfterChoice(1));
        } else if !inputs.if_it_matters.is_empty() {
            self.add_input_root(pair, slots, inputs.if_it_matters)?;
        } else if let Some(race) = self.race_of(pair, None)? {
            self.add_input_root(pair, slots, vec![race])?;
        } else if !inputs.are_sound() {
            self.doubt(pair, wrong[0].slot, &inputs)?;
        } else {
            self.blame_outputs(pair, slots, &wrong, inputs)?;
        }
        Ok(())
    }

    /// For a task whose outputs are not seen to differ.
    fn pass(&mut self, pair: &TaskPair<'_>, slots: &[SlotPair], inputs: &Inputs) -> Result<()> {
        let outputs = || slots.iter().filter(|slot| slot.role.writes());
        let is_shown = |slot: &SlotPair| !slot.after.is_unknown() && !matches!(slot.after, State::Unasked);
        let are_equal = outputs().next().is_some() && outputs().all(is_shown);
        let in_group = outputs().any(|slot| matches!(slot.after, State::Elsewhere));
        let mut seen = inputs.outside.iter().filter(|outside| outside.is_seen);
        if in_group || inputs.is_wrong {
            return Ok(());
        }
        if are_equal {
            for outside in seen {
                self.unused.insert((pair.halves[0].task.kernels, outside.slot));
                self.diff.remark(Remark::UnusedBytes(1));
            }
            let is_address = |it: &&(Slot, Parting)| matches!(it.1, Parting::Scalar(..));
            inputs
                .if_it_matters
                .iter()
                .filter(is_address)
                .for_each(|_| self.diff.remark(Remark::Addresses(1)));
        } else if let Some(&outside) =
            seen.find(|outside| outside.role == Role::Input && !outside.is_partly_written)
        {
            self.add_outside_root(pair, slots, outside)?;
            self.mark_writes(pair.tasks()[0], WRONG);
        }
        Ok(())
    }

    /// For outputs that differ, where nothing but rounding and bytes from no task can differ in the inputs.
    fn blame_outputs(
        &mut self,
        pair: &TaskPair<'_>,
        slots: &[SlotPair],
        wrong: &[&SlotPair],
        mut inputs: Inputs,
    ) -> Result<()> {
        let mut how = self.how_inputs_differ(&inputs);
        for outside in inputs.outside.clone() {
            let own = wrong.iter().find(|slot| slot.slot == outside.slot);
            let is_used = match (outside.role, own.map(|slot| &slot.after)) {
                (Role::Input, _) => self.differs_outside(pair, outside)?,
                (_, Some(State::Values(comparison))) => {
                    let both = pair.load_starts(outside.slot)?.zip(pair.load(outside.slot, Stage::After)?);
                    both.is_some_and(|(before, after)| uses_first_contents(&before, after, comparison))
                }
                (_, Some(_)) => outside.is_seen,
                // It was overwritten with equal bytes, or left alone, and may still have been read.
                (_, None) => false,
            };
            if is_used {
                return self.add_outside_root(pair, slots, outside);
            }
            if outside.is_seen {
                inputs.remarks.push(Remark::SlotDiffered(outside.slot));
                how = reason::Inputs::Unused(outside.slot);
            }
        }

        let mut causes = Vec::new();
        for &slot in wrong {
            let outcome = match slot.after.under_auto().filter(|_| !inputs.rounded.is_empty()) {
                Some(comparison) => match pair.load(slot.slot, Stage::After)? {
                    Some(output) => self.weigh_rounding(pair, slot.slot, (&output, comparison), &inputs)?,
                    None => Outcome::Cause,
                },
                None => Outcome::Cause,
            };
            match outcome {
                Outcome::Cause => causes.push(slot),
                Outcome::Explained => self.follow(pair.tasks()[0]),
                Outcome::Rounding(flags, deviation) => {
                    self.excuse(pair, &[slot], flags);
                    if let Some([write, _]) = pair.accesses(slot.slot) {
                        self.written.round(write, deviation, inputs.birth);
                    }
                }
            }
        }
        // What else the task made of a choice that rounding changed is no fault either.
        let has_chosen =
            self.flows[0].writes_of(pair.tasks()[0]).any(|it| self.written.flags(0, it) & CHOSEN != 0);
        if has_chosen && !causes.is_empty() {
            self.excuse(pair, &causes, CHOSEN);
            self.diff.leave_unjudged(Remark::AfterChoice(1));
        } else if !causes.is_empty() && !self.may_be_overrun(pair, &causes) {
            self.add_cause(pair, &causes, Parting::Outputs(how), &inputs.remarks)?;
        }
        Ok(())
    }

    pub(super) fn how_inputs_differ(&self, inputs: &Inputs) -> reason::Inputs {
        let is_unseen = |remark: &Remark| !matches!(remark, Remark::OldBytesWrong(_));
        if !inputs.rounded.is_empty() {
            reason::Inputs::Rounded(
                inputs.birth.map_or(inputs.deviation.peak, |birth| birth.size.min(inputs.deviation.peak)),
            )
        } else if inputs.remarks.iter().any(is_unseen) {
            reason::Inputs::SameWhereSeen
        } else {
            reason::Inputs::Same
        }
    }

    /// Whether the bytes of an input that no task wrote differ, where its records alone leave that open.
    pub(super) fn differs_outside(&self, pair: &TaskPair<'_>, outside: Outside) -> Result<bool> {
        if outside.is_seen {
            return Ok(true);
        }
        let Some(both) = self.as_the_kernel_saw(pair, outside.slot)? else { return Ok(false) };
        Ok(!outside.is_partly_written && both.compare(&pair.rule(outside.slot), None).differs())
    }

    pub(super) fn as_the_kernel_saw(&self, pair: &TaskPair<'_>, slot: Slot) -> Result<Option<Both>> {
        let Some(reads) = pair.accesses(slot) else { return Ok(None) };
        let bytes =
            [self.flows[0].before(reads[0])?.into_whole(), self.flows[1].before(reads[1])?.into_whole()];
        let [Some(a), Some(b)] = bytes else { return Ok(None) };
        Ok(Both::new([0, 1].map(|side| self.flows[side].view(reads[side])), [a, b]))
    }

    /// Whether the task's kernels were built otherwise in B, if the captures tell.
    pub(super) fn is_rebuilt(&self, task: TaskIx) -> Option<bool> {
        let mut differs = None;
        for func in self.flows[0].order.task(task).funcs() {
            let metas = self.flows.map(|flow| flow.run.meta());
            let [a, b] =
                metas.map(|meta| meta.kernels.get(&meta.same_kernel(metas[0], func))?.build.hash.as_ref());
            differs = Some(differs.unwrap_or(false) || a? != b?);
        }
        differs
    }

    /// A race of this task, or of one of its slots, in either run.
    pub(super) fn race_of(
        &mut self,
        pair: &TaskPair<'_>,
        slot: Option<Slot>,
    ) -> Result<Option<(Slot, Parting)>> {
        for (side, half) in pair.halves.iter().enumerate().filter(|(_, half)| !half.flow.has_losses()) {
            let flow = half.flow;
            if self.races[side].is_none() {
                self.races[side] = Some(super::roots::by_task(flow, flow.races()?));
            }
            let Some(races) = &self.races[side] else { continue };
            for race in races.get(&half.at).into_iter().flatten() {
                let (own, other) = match race.conflict {
                    Conflict::AfterRead => (race.earlier, race.later),
                    _ => (race.later, race.earlier),
                };
                let is_ordinary =
                    race.conflict == Conflict::AfterRead && !flow.run.meta().facts.lists_write_after_read;
                let other = flow.access(other).task;
                let other = if side == 0 { Some(other) } else { self.pairing.partners[1][other] };
                if let Some(other) = other
                    && slot.map_or(!is_ordinary, |slot| slot == flow.access(own).slot)
                {
                    return Ok(Some((flow.access(own).slot, Parting::Race(self.site(other)))));
                }
            }
        }
        Ok(None)
    }

    /// Bytes changed between their writer and this reader, which is not to blame for that.
    fn blame_stray(&mut self, pair: &TaskPair<'_>, slots: &[SlotPair], stray: Stray) -> Result<()> {
        if let Some(race) = self.race_of(pair, Some(stray.slot))? {
            let is_named = |root: &TaskIx| self.marks[*root] == Mark::Root;
            let Parting::Race(other) = &race.1 else { return Ok(()) };
            // A missing dependency is named once, at the task that lacks it.
            if !self.flows[0].order.position(other.task).iter().any(is_named) {
                self.roots.races.push((pair.tasks()[0], other.task));
                self.add_input_root(pair, slots, vec![race])?;
            }
            return Ok(());
        }
        let flow = self.flows[stray.side];
        let since = stray.change.map(|(write, _)| write).or(flow.writes(flow.access(stray.read).past).pop());
        let at = stray.change.map_or(0, |(_, at)| at);
        let found = self.suspect_neighbours(
            stray.side,
            stray.read,
            at,
            since.map(|write| flow.access(write).task),
            u64::MAX,
        );
        if !found {
            let finding = self.finding(pair.tasks()[0], Some(stray.slot), Parting::Overwritten(stray.slot));
            if self.diff.findings.len() < MAX_LISTED {
                self.diff.findings.push(finding);
            }
        }
        Ok(())
    }

    /// Lists the writers within `reach` of a byte as suspects. Returns whether there are any.
    pub(super) fn suspect_neighbours(
        &mut self,
        side: usize,
        victim: AccessIx,
        at: u64,
        since: Option<TaskIx>,
        reach: u64,
    ) -> bool {
        self.searches += 1;
        if self.searches > strays::MAX_SEARCHES {
            return false;
        }
        let flow = self.flows[side];
        let mut found = false;
        let in_a = |access: AccessIx| match side {
            0 => Some(access),
            _ => self.flows[0]
                .at(self.pairing.partners[1][flow.access(access).task]?, flow.access(access).slot),
        };
        let mut suspects = Vec::new();
        for mut neighbour in flow.neighbours(victim, at, since).into_iter().filter(|it| it.gap <= reach) {
            let Some((write, victim)) = in_a(neighbour.write).zip(in_a(victim)) else { continue };
            neighbour.write = write;
            let is_rebuilt = self.is_rebuilt(self.flows[0].access(write).task) == Some(true);
            suspects.push((!is_rebuilt, strays::suspect(self.flows[0], victim, neighbour)));
        }
        suspects.sort_by_key(|(is_the_same, _)| *is_the_same);
        for (_, suspect) in suspects {
            found = true;
            self.suspect_finding(suspect);
        }
        found
    }

    /// Whether only the first few elements of an output or of its rows differ, and a task that ran beside this one ends right there.
    fn may_be_overrun(&mut self, pair: &TaskPair<'_>, wrong: &[&SlotPair]) -> bool {
        let task = pair.tasks()[0];
        let [SlotPair { slot, after: State::Values(comparison), .. }] = wrong else { return false };
        let Some(writes) = pair.accesses(*slot).filter(|_| self.is_rebuilt(task) != Some(true)) else {
            return false;
        };
        let listed = comparison.mismatches.iter().map(|mismatch| mismatch.index);
        let Some(at) = self.flows[0].overrun_start(writes[0], listed, comparison.wrong) else { return false };
        let tasks = pair.tasks();
        let found = (0..2).any(|side| self.suspect_neighbours(side, writes[side], at, Some(tasks[side]), 0));
        if found {
            self.suspect(task, Some(*slot), Parting::Outputs(reason::Inputs::Same));
            self.follow(task);
        }
        found
    }

    /// For outputs that differ, where some input could not be compared.
    pub(super) fn doubt(&mut self, pair: &TaskPair<'_>, slot: Slot, inputs: &Inputs) -> Result<()> {
        let task = pair.tasks()[0];
        self.suspect(task, Some(slot), Parting::InputsUnknown);
        self.follow(task);
        for &(slot, _) in &inputs.unseen {
            self.blame_unseen(pair, slot, false)?;
        }
        Ok(())
    }

    /// Looks behind an input whose writers were not compared. With `differs`, the input is seen to.
    fn blame_unseen(&mut self, pair: &TaskPair<'_>, slot: Slot, differs: bool) -> Result<()> {
        let flow = self.flows[0];
        let task = pair.tasks()[0];
        if self.suspected.len() >= MAX_LISTED {
            return Ok(());
        }
        let writers = self.written.writers(0, task, slot, UNSEEN);
        let is_lossy = self.flows.iter().any(|flow| flow.has_losses());
        if let [only] = *writers
            && differs
            && !is_lossy
            && self.has_equal_inputs[flow.access(only).task]
            && let Some(read) =
                flow.at(task, slot).filter(|&read| !flow.sets.has_unwritten(flow.access(read).past))
        {
            return self.add_earlier_cause(only, Parting::SeenLater(strays::argument(flow, read)));
        }
        let mut behind: Vec<TaskIx> = writers.iter().rev().map(|&write| flow.access(write).task).collect();
        if behind.is_empty() {
            behind.extend(flow.order.deps(task).iter().filter(|&&dep| flow.hides_tensors(dep)));
        }
        let mut next = 0;
        while let Some(&earlier) = behind.get(next).filter(|_| next < MAX_BEHIND) {
            self.suspect(earlier, None, Parting::Uncompared(self.site(task)));
            let is_open = |dep: &&TaskIx| self.marks[**dep] == Mark::Unchecked || flow.hides_tensors(**dep);
            let open: Vec<TaskIx> = flow
                .order
                .deps(earlier)
                .iter()
                .filter(is_open)
                .filter(|dep| !behind.contains(dep))
                .copied()
                .collect();
            behind.extend(open);
            next += 1;
        }
        if differs && behind.is_empty() {
            self.suspect(task, Some(slot), Parting::RunInputs(true));
        }
        Ok(())
    }

    /// Makes roots of the writers of a slot that put their bytes elsewhere than in the other run.
    pub(super) fn blame_moved_writers(&mut self, pair: &TaskPair<'_>, slot: Slot) -> Result<()> {
        if self.moved.is_empty() {
            return Ok(());
        }
        let [a, b] = self.flows;
        let mut writes = self.written.writers(0, pair.tasks()[0], slot, MOVED);
        for write in self.written.writers(1, pair.tasks()[1], slot, MOVED) {
            writes.extend(
                self.pairing.partners[1][b.access(write).task]
                    .and_then(|task| a.at(task, b.access(write).slot)),
            );
        }
        writes.into_iter().try_for_each(|write| self.add_moved_root(write))
    }

    /// Takes outputs that differ for no fault of any task's.
    fn excuse(&mut self, pair: &TaskPair<'_>, slots: &[&SlotPair], flags: u8) {
        let task = pair.tasks()[0];
        for slot in slots {
            self.wrong[task].remove(&slot.slot);
            for (side, write) in pair.accesses(slot.slot).into_iter().flatten().enumerate() {
                self.written.set(side, write, self.written.flags(side, write) & !WRONG | flags);
            }
        }
    }
}

/// Whether an in-out's first contents explain how `after` fails `comparison`.
pub(super) fn uses_first_contents(before: &Both, mut after: Both, comparison: &Comparison) -> bool {
    after.mask(before);
    before.arrays[0] != before.arrays[1]
        && effects::uses_first_contents(before, &after, &after.wrong(comparison))
}
