//! Traces each input that differs to its writers, to tell whether the difference starts with it.

use argtape_abi::{Role, Slot, Stage};
use argtape_flow::payloads::Pieces;
use argtape_flow::{Held, Set};
use argtape_numeric::{Comparison, Deviation};
use argtape_render::reason::{ArgumentDifference, Parting, Remark};

use super::inputs::{Inputs, Outside, Stray};
use super::pair::TaskPair;
use super::slots::SlotPair;
use super::sweep::Sweep;
use super::task_in_run::TaskInRun;
use super::written::{Flags, Rounded};
use crate::Result;
use crate::diff::state::State;

impl Sweep<'_> {
    pub(super) fn inputs(&mut self, pair: &TaskPair<'_>, slots: &mut [SlotPair]) -> Result<Inputs> {
        let tasks = pair.tasks();
        let mut inputs = Inputs::default();
        let first_slot = slots.first().map(|slot| slot.slot).unwrap_or_default();
        if pair.is_asked_for() {
            inputs.chosen.extend(self.host.kernel(pair).map(|kernel| (first_slot, kernel)));
            inputs.chosen.extend(self.host.dependency(tasks));
            inputs.if_it_matters.extend(self.host.blocks(pair).map(|blocks| (first_slot, blocks)));
        }
        if pair.in_runs.iter().any(|in_run| in_run.flow.hides_tensors(in_run.at)) {
            let is_blind = self.flows.iter().any(|flow| flow.has_blind_spots());
            inputs.is_wrong = is_blind && self.below[tasks[0]];
            inputs.hides_inputs = self.has_open_deps(tasks[0]) || self.flows.iter().any(|it| it.has_losses());
            inputs.remarks.push(Remark::ArgumentsHidden);
        }
        for slot in slots.iter_mut() {
            if slot.scalar {
                add_scalar(slot, &mut inputs);
            } else {
                self.add_tensor(pair, slot, &mut inputs)?;
            }
        }
        Ok(inputs)
    }

    fn add_tensor(&mut self, pair: &TaskPair<'_>, slot: &mut SlotPair, inputs: &mut Inputs) -> Result<()> {
        let (upstream, mut rounded) = self.written.upstream(pair.tasks(), slot.slot);
        let has = |flags: Flags| upstream.intersects(flags);
        if slot.role.writes() {
            inputs.kept.push((slot.slot, upstream));
        }
        if slot.before.fails_auto() && rounded.birth.is_some() && !has(Flags::WRONG) {
            slot.before = pair.before(slot.slot, &pair.rule(slot.slot), rounded.deviation)?;
        }
        let may_follow = has(Flags::UNWRITTEN) && self.may_follow_unseen(pair, slot.slot);

        match &slot.before {
            State::Absent if has(Flags::WRONG) => inputs.remarks.push(Remark::OldBytesWrong(slot.slot)),
            State::Absent => {}
            // A record that was taken early can be equal by being old.
            State::Same if pair.is_as_recorded(slot.slot) => {}
            State::Values(comparison) if comparison.passed => {
                inputs.error = inputs.error.max(slot.before.error());
                inputs.is_wrong |= has(Flags::WRONG);
                rounded.deviation = slot.before.rounding().unwrap_or_else(|| within_tolerance(comparison));
                self.add_rounding(pair, slot.slot, rounded, inputs);
            }
            state if state.differs() => {
                if has(Flags::WRONG | Flags::WAIVED) {
                    inputs.error = inputs.error.max(state.error());
                }
                let is_stepped = rounded.birth.is_some() && !pair.in_runs[0].is_float(slot.slot);
                if self.add_choice(pair, slot, upstream, inputs)? {
                    return Ok(());
                }
                if has(Flags::WRONG | Flags::UNPAIRED) || may_follow && slot.role == Role::Input {
                    inputs.is_wrong = true;
                } else if has(Flags::CHOSEN) {
                    inputs.follows_a_choice = true;
                } else if is_stepped {
                    self.add_rounding(pair, slot.slot, rounded, inputs);
                } else {
                    // Its writers' outputs passed, so only a change since then makes it more than rounding.
                    let is_rounded = rounded.birth.is_some() && state.fails_auto() && upstream.is_empty();
                    if !is_rounded || self.stray(pair, slot.slot, false)?.is_some() {
                        self.add_unexplained(pair, slot, upstream, inputs)?;
                    }
                    self.add_rounding(pair, slot.slot, rounded, inputs);
                }
            }
            // There are no records to compare, or none to trust, so the writers speak for it.
            state => {
                let is_asked = !matches!(state, State::Ignored | State::Unasked);
                if is_asked && self.add_choice(pair, slot, upstream, inputs)? {
                    return Ok(());
                }
                inputs.is_wrong |= has(Flags::WRONG | Flags::UNPAIRED)
                    || may_follow && !matches!(state, State::Ignored | State::Same);
                inputs.follows_a_choice |= has(Flags::CHOSEN);
                self.add_rounding(pair, slot.slot, rounded, inputs);
                self.add_uncompared(pair, slot, upstream, inputs);
            }
        }
        Ok(())
    }

    /// With no address and no equal output, an input's bytes may still come from any earlier task that differs.
    fn may_follow_unseen(&self, pair: &TaskPair<'_>, slot: Slot) -> bool {
        let is_unplaced = |in_run: &TaskInRun<'_>| {
            in_run.access(slot).is_some_and(|read| in_run.flow.buffer_of(read).is_none())
        };
        let follows = if pair.in_runs[0].task.deps.is_some() {
            self.below[pair.task()]
        } else {
            self.seen_wrong_output
        };
        follows && pair.in_runs.iter().any(is_unplaced)
    }

    /// Whether the host's own choice explains an input that differs or may: its view, its producer or its buffer.
    fn add_choice(
        &mut self,
        pair: &TaskPair<'_>,
        slot: &SlotPair,
        upstream: Flags,
        inputs: &mut Inputs,
    ) -> Result<bool> {
        let Some(reads) = pair.accesses(slot.slot) else {
            if let State::Other(unlike @ ArgumentDifference::Kinds) = &slot.before {
                inputs.chosen.push((slot.slot, Parting::Scalar(slot.slot, unlike.clone())));
            }
            return Ok(slot.before.differs());
        };
        let view = self.host.view(reads);
        if upstream.intersects(Flags::UNPAIRED) || self.moved.contains_key(&reads[0]) {
            return Ok(false);
        }
        if upstream.intersects(Flags::MOVED) {
            // A reader that has moved along with its writer gets what was meant for it.
            let has_moved = view.is_some() || self.host.buffer(reads).is_some();
            if has_moved && self.host.producers(reads).is_none() {
                return Ok(false);
            }
            inputs.is_wrong = true;
            self.blame_moved_writers(pair, slot.slot)?;
            return Ok(true);
        }
        let is_from_outside = !has_writers(pair, slot.slot);
        let choice = match view.or_else(|| self.host.producers(reads)) {
            None if is_from_outside => self.host.buffer(reads),
            choice => choice,
        };
        let is_known = choice.is_some() || slot.before.differs() && !upstream.intersects(Flags::WRONG);
        let swapped = if is_known { self.host.swapped(pair, slot.slot, Stage::Before)? } else { None };
        let Some(choice) = swapped.or(choice) else {
            return Ok(false);
        };
        let list = if slot.before.differs() { &mut inputs.chosen } else { &mut inputs.if_it_matters };
        list.push((slot.slot, choice));
        inputs.is_wrong |= upstream.intersects(Flags::WRONG);
        Ok(true)
    }

    /// What is left open about an input whose own records were not compared.
    fn add_uncompared(&self, pair: &TaskPair<'_>, slot: &SlotPair, upstream: Flags, inputs: &mut Inputs) {
        let has = |flags: Flags| upstream.intersects(flags);
        let SlotPair { slot, role, before: ref state, .. } = *slot;
        match state {
            State::Ignored => inputs.remarks.push(Remark::SlotIgnored(slot)),
            _ if has(Flags::UNSEEN) => inputs.unseen.push((slot, false)),
            _ if has(Flags::WAIVED) => inputs.if_it_matters.push((slot, self.waived(pair, slot))),
            State::Elsewhere if has(Flags::UNWRITTEN | Flags::JUNK) => inputs.outside.push(Outside {
                slot,
                role,
                is_partly_written: has_writers(pair, slot),
                is_seen: false,
            }),
            State::Damaged if has(Flags::UNWRITTEN) => inputs.unseen.push((slot, false)),
            State::Unknown(_) | State::Unasked if has(Flags::UNWRITTEN) => {
                inputs.remarks.push(Remark::SlotUnseen(slot));
            }
            _ => {}
        }
    }

    /// An input that differs, though no writer is seen to have left other bytes.
    fn add_unexplained(
        &mut self,
        pair: &TaskPair<'_>,
        slot: &SlotPair,
        upstream: Flags,
        inputs: &mut Inputs,
    ) -> Result<()> {
        let has = |flags: Flags| upstream.intersects(flags);
        let flow = self.flows[0];
        let read = flow.at(pair.task(), slot.slot);
        // Other ranks write into a window, and in a dump into any buffer.
        let is_window = read.and_then(|read| flow.run.meta().window_of(flow.buffer_of(read)?)).is_some();
        let is_reachable = is_window || self.several && flow.run.meta().windows.is_empty();
        let hides_writer = || flow.order.deps(pair.task()).iter().any(|&dep| flow.hides_tensors(dep));
        let is_partly_written = has_writers(pair, slot.slot);
        if has(Flags::WAIVED) {
            inputs.if_it_matters.push((slot.slot, self.waived(pair, slot.slot)));
        } else if has(Flags::UNSEEN) || !is_partly_written && slot.role == Role::Input && hides_writer() {
            let may_be_rounding = slot.before.has_other_fingerprint() && !flow.groups().is_empty();
            inputs.unseen.push((slot.slot, !may_be_rounding));
        } else if let Some(stray) = self.stray(pair, slot.slot, !has(Flags::UNWRITTEN | Flags::JUNK))?
            && !is_reachable
        {
            inputs.strays.push(stray);
        } else {
            inputs.outside.push(Outside {
                slot: slot.slot,
                role: slot.role,
                is_partly_written,
                is_seen: true,
            });
        }
        Ok(())
    }

    /// Where a slot does not hold what its writers left. With `is_certain`, it does not in one run or the other.
    fn stray(&self, pair: &TaskPair<'_>, slot: Slot, is_certain: bool) -> Result<Option<Stray>> {
        let Some(reads) = pair.accesses(slot) else { return Ok(None) };
        for (side, (flow, read)) in self.flows.into_iter().zip(reads).enumerate() {
            let writes = flow.writes_before(read);
            if let Held::Changed { write, at } = flow.compare(read, &writes, &mut Pieces::default())? {
                return Ok(Some(Stray { slot, side, read, change: Some((write, at)) }));
            }
        }
        Ok(is_certain.then_some(Stray { slot, side: 0, read: reads[0], change: None }))
    }

    fn waived(&self, pair: &TaskPair<'_>, slot: Slot) -> Parting {
        if !self.is_describing() {
            return Parting::Waived(None);
        }
        let writers = self.written.writers(0, pair.task(), slot, Flags::WAIVED);
        Parting::Waived(writers.first().map(|&write| self.site(self.flows[0].access(write).task)))
    }

    fn add_rounding(&self, pair: &TaskPair<'_>, slot: Slot, mut rounded: Rounded, inputs: &mut Inputs) {
        if rounded.deviation == Deviation::NONE {
            return;
        }
        let flow = self.flows[0];
        let task = pair.task();
        let largest = flow.writes_of(task).map(|write| flow.view(write).numel()).max().unwrap_or(0);
        if flow.at(task, slot).is_some_and(|read| 8 * flow.view(read).numel() <= largest) {
            rounded.deviation = rounded.deviation.broadcast();
        }
        inputs.round(slot, rounded);
    }
}

fn has_writers(pair: &TaskPair<'_>, slot: Slot) -> bool {
    let past = |in_run: &TaskInRun<'_>| Some(in_run.flow.access(in_run.access(slot)?).past);
    pair.in_runs.iter().filter_map(past).any(|past| past != Set::UNWRITTEN)
}

fn add_scalar(slot: &SlotPair, inputs: &mut Inputs) {
    match &slot.before {
        State::Other(unlike @ ArgumentDifference::Addresses(_)) => {
            inputs.if_it_matters.push((slot.slot, Parting::Scalar(slot.slot, unlike.clone())));
        }
        State::Other(unlike) => inputs.chosen.push((slot.slot, Parting::Scalar(slot.slot, unlike.clone()))),
        State::Ignored => inputs.remarks.push(Remark::SlotIgnored(slot.slot)),
        State::Unknown(_) | State::Unasked => inputs.remarks.push(Remark::SlotUnseen(slot.slot)),
        _ => {}
    }
}

/// What a comparison under a rule of the user's leaves for `auto` to go by.
fn within_tolerance(comparison: &Comparison) -> Deviation {
    let relative = comparison.max_abs.as_ref().map_or(0.0, |peak| peak.rel.min(0.01)) as f32;
    Deviation { rms: relative / 4.0, peak: relative }
}
