//! Judges one pair of tasks, and keeps what later tasks need to know of it.

use argtape_abi::{Slot, Stage};
use argtape_flow::TaskIx;

use super::inputs::Inputs;
use super::pair::TaskPair;
use super::rounding;
use super::slots::SlotPair;
use super::sweep::{MAX_LISTED, Sweep};
use super::written::Flags;
use crate::Result;
use crate::diff::divergence::site_of;
use crate::diff::state::State;
use crate::diff::{Mark, Outliers};

impl Sweep<'_> {
    pub(super) fn judge(&mut self, pair: &TaskPair<'_>, mut slots: Vec<SlotPair>) -> Result<()> {
        let task = pair.task();
        let inputs = self.inputs(pair, &mut slots)?;
        if !inputs.is_wrong {
            self.allow_for_rounding(pair, &mut slots, &inputs)?;
        }
        self.has_equal_inputs[task] = inputs.are_equal();
        self.count(task, &slots);
        self.measure(task, &slots, inputs.error);
        self.note_writes(pair, &slots, &inputs);

        for slot in slots.iter().filter(|slot| slot.after.differs()) {
            self.wrong[task].insert(slot.slot);
        }
        let has_unknown = slots.iter().any(|slot| slot.after.is_unknown());
        let mark = match self.errors[task] {
            _ if has_unknown => Mark::Unchecked,
            Some(_) => Mark::Close,
            None => Mark::Fine,
        };
        self.mark(task, mark);
        self.join_groups(pair, &slots, &inputs)?;
        self.blame(pair, &slots, inputs)?;
        self.seen_wrong_output |= !self.wrong[task].is_empty();
        if self.several {
            for &slot in &self.wrong[task] {
                self.sent.extend(pair.digests(slot, Stage::After)?);
            }
        }
        Ok(())
    }

    /// Keeps what later tasks need to know of this one's outputs.
    fn note_writes(&mut self, pair: &TaskPair<'_>, slots: &[SlotPair], inputs: &Inputs) {
        let is_faulty = inputs.are_faulty() || slots.iter().any(|slot| slot.after.differs());
        for slot in slots.iter().filter(|slot| slot.role.writes()) {
            let mut flags = match &slot.after {
                State::Absent | State::Same | State::Elsewhere => Flags::empty(),
                state if state.differs() => Flags::WRONG,
                // What is left of an earlier fault is no rounding, however small.
                State::Values(comparison) if inputs.are_faulty() && !comparison.is_exact() => Flags::WRONG,
                State::Values(comparison) if comparison.rule.is_auto() => Flags::empty(),
                State::Values(_) => Flags::WAIVED,
                _ if is_faulty => Flags::WRONG,
                State::Ignored => Flags::WAIVED,
                _ => Flags::UNSEEN,
            };
            if slot.carried {
                flags |= inputs.passed_on(slot.slot);
            }
            if let Some(accesses) = pair.accesses(slot.slot) {
                if let Some(deviation) = slot.after.rounding() {
                    let birth = rounding::birth(pair, slot, accesses[0], deviation, inputs);
                    self.written.round(accesses[0], deviation, birth);
                } else if slot.carried {
                    self.written.round(accesses[0], inputs.deviation, inputs.birth);
                }
                let is_asked = !matches!(slot.after, State::Ignored | State::Unasked);
                if is_asked
                    && let Some(place) = self.host.view(accesses).or_else(|| self.host.buffer(accesses))
                {
                    self.moved.insert(accesses[0], place);
                    flags |= Flags::MOVED;
                }
            }
            for (side, in_run) in pair.in_runs.iter().enumerate() {
                let Some(write) = in_run.access(slot.slot) else { continue };
                self.written.replace(side, write, Flags::all(), flags);
                if side == 0 && slot.after.is_unknown() {
                    self.unjudged.push(write);
                }
            }
        }
    }

    fn count(&mut self, task: TaskIx, slots: &[SlotPair]) {
        self.diff.compared.tasks += 1;
        for slot in slots {
            self.count_state(&slot.before, slot.scalar);
            self.count_state(&slot.after, slot.scalar);
            if let State::Values(comparison) = &slot.after
                && comparison.passed
                && comparison.wrong > 0
                && self.diff.outliers.len() < MAX_LISTED
            {
                self.diff.outliers.push(Outliers::new(self.site(task), slot.slot, comparison));
            }
        }
    }

    pub(super) fn count_state(&mut self, state: &State, scalar: bool) {
        match state {
            State::Absent | State::Ignored | State::Unasked | State::Elsewhere => {}
            State::Unknown(why) => self.diff.skip(why),
            State::Damaged => self.diff.skip_damaged(),
            _ if scalar => self.diff.compared.scalars += 1,
            _ => {
                self.diff.compared.tensors += 1;
                if state.rounding().is_some() {
                    self.diff.compared.rounding += 1;
                }
            }
        }
    }

    fn measure(&mut self, task: TaskIx, slots: &[SlotPair], input: f64) {
        let errors =
            slots.iter().map(|slot| (slot.slot, slot.after.error())).filter(|&(_, error)| error > 0.0);
        if let Some((slot, output)) = errors.rev().max_by(|a, b| a.1.total_cmp(&b.1)) {
            self.note_error(task, slot, [input, output]);
        }
    }

    pub(super) fn note_error(&mut self, task: TaskIx, slot: Slot, [input, output]: [f64; 2]) {
        self.errors[task] = Some((slot, output));
        self.diff.note_growth(|| site_of(self.flows[0], task), slot, [input, output]);
    }
}
