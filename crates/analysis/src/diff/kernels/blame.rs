//! Decides what a task's differing outputs are put down to. A cause is earned; anything less is a suspect.

use argtape_abi::{Role, Slot, Stage};
use argtape_numeric::Deviation;
use argtape_render::reason::{self, ArgumentDifference, Parting, Remark};

use super::effects::uses_first_contents;
use super::inputs::{Inputs, Outside};
use super::pair::TaskPair;
use super::slots::SlotPair;
use super::sweep::Sweep;
use super::written::Flags;
use crate::Result;
use crate::diff::state::State;

/// What an output that differs by more than its inputs' rounding comes to.
pub(super) enum Outcome {
    /// The task is at fault.
    Cause,
    /// It is rounding after all. The output has these flags, and is this far apart.
    Rounding(Flags, Deviation),
    /// Others were named for it.
    Explained,
}

impl Sweep<'_> {
    pub(super) fn blame(&mut self, pair: &TaskPair<'_>, slots: &[SlotPair], inputs: Inputs) -> Result<()> {
        let task = pair.task();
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
        if inputs.explain_outputs() {
            self.follow(task);
        } else if inputs.follows_a_choice {
            self.excuse(pair, &wrong, Flags::CHOSEN);
            self.diff.leave_unjudged(Remark::AfterChoice(1));
        } else if !inputs.if_it_matters.is_empty() {
            self.add_input_root(pair, slots, inputs.if_it_matters)?;
        } else if self.blame_race(pair, slots)? {
            return Ok(());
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

        if in_group || inputs.is_wrong {
            return Ok(());
        }
        if are_equal {
            for outside in inputs.outside.iter().filter(|outside| outside.is_seen) {
                self.unused.insert((pair.in_runs[0].task.kernels, outside.slot));
                self.diff.remark(Remark::UnusedBytes(1));
            }
            for _ in inputs.if_it_matters.iter().filter(|(_, why)| matches!(why, Parting::Scalar(..))) {
                self.diff.remark(Remark::Addresses(1));
            }
        } else if let Some(given) = inputs.given().find(|given| !given.is_partly_written) {
            self.add_outside_root(pair, slots, given)?;
            for (side, in_run) in pair.in_runs.iter().enumerate() {
                for write in in_run.flow.writes_of(in_run.at) {
                    self.written.replace(side, write, Flags::empty(), Flags::WRONG);
                }
            }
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
        for &outside in &inputs.outside {
            if is_used(pair, outside, wrong)? {
                return self.add_outside_root(pair, slots, outside);
            }
            if outside.is_seen {
                inputs.remarks.push(Remark::SlotDiffered(outside.slot));
                how = reason::Inputs::Unused(outside.slot);
            }
        }

        let mut causes = Vec::new();
        for &slot in wrong {
            let mut outcome = Outcome::Cause;
            if let Some(comparison) = slot.after.under_auto()
                && !inputs.rounded.is_empty()
                && let Some(output) = pair.load(slot.slot, Stage::After)?
            {
                outcome = self.weigh_rounding(pair, slot.slot, (&output, comparison), &inputs)?;
            }
            match outcome {
                Outcome::Cause => causes.push(slot),
                Outcome::Explained => self.follow(pair.task()),
                Outcome::Rounding(flags, deviation) => {
                    self.excuse(pair, &[slot], flags);
                    if let Some([write, _]) = pair.accesses(slot.slot) {
                        self.written.round(write, deviation, inputs.birth);
                    }
                }
            }
        }
        // What else the task made of a choice that rounding changed is no fault either.
        let has_chosen = self.flows[0].writes_of(pair.task()).any(|it| self.written.has(it, Flags::CHOSEN));
        if has_chosen && !causes.is_empty() {
            self.excuse(pair, &causes, Flags::CHOSEN);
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

    /// Makes roots of the writers of a slot that put their bytes elsewhere than in the other run.
    pub(super) fn blame_moved_writers(&mut self, pair: &TaskPair<'_>, slot: Slot) -> Result<()> {
        if self.moved.is_empty() {
            return Ok(());
        }
        let [mut writes, theirs] =
            [0, 1].map(|side| self.written.writers(side, pair.in_runs[side].at, slot, Flags::MOVED));
        writes.extend(theirs.into_iter().filter_map(|write| self.pairing.counterpart(1, write)));
        writes.into_iter().try_for_each(|write| self.add_moved_root(write))
    }

    /// Takes outputs that differ for no fault of any task's.
    fn excuse(&mut self, pair: &TaskPair<'_>, slots: &[&SlotPair], flags: Flags) {
        let task = pair.task();
        for slot in slots {
            self.wrong[task].remove(&slot.slot);
            for (side, write) in pair.accesses(slot.slot).into_iter().flatten().enumerate() {
                self.written.replace(side, write, Flags::WRONG, flags);
            }
        }
    }
}

/// Whether bytes from no task differ, and explain the outputs that are `wrong`.
fn is_used(pair: &TaskPair<'_>, outside: Outside, wrong: &[&SlotPair]) -> Result<bool> {
    let slot = outside.slot;
    let after = wrong.iter().find(|own| own.slot == slot).map(|own| &own.after);
    Ok(match (outside.role, after) {
        // Its records alone leave it open.
        (Role::Input, _) if !outside.is_seen => pair
            .load_as_seen(slot)?
            .is_some_and(|both| !outside.is_partly_written && both.compare(&pair.rule(slot), None).differs()),
        (Role::Input, _) => true,
        (_, Some(State::Values(comparison))) => {
            let both = pair.load_stored(slot, pair.starts(slot)?)?.zip(pair.load(slot, Stage::After)?);
            both.is_some_and(|(before, after)| uses_first_contents(&before, after, comparison))
        }
        (_, Some(_)) => outside.is_seen,
        // It was overwritten with equal bytes, or left alone, and may still have been read.
        (_, None) => false,
    })
}
