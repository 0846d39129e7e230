//! Traces an input that differs to its writers, to tell whether the difference starts with it.

use argtape_flow::TaskIx;
use std::borrow::Cow;

use argtape_abi::{Role, Slot};
use argtape_numeric::Number;

use super::{EARLY, JUNK, MAX_DESCRIBED, Sweep, UNPAIRED, UNSEEN, UNWRITTEN, WAIVED, WRONG};
use crate::Result;
use crate::diff::slots::{SlotPair, State};
use argtape_flow::payloads::Pieces;
use argtape_flow::{Held, Set};

/// What one input means for its task.
pub(super) enum Input {
    Fine,
    /// It differs, or may, because an earlier task's output does.
    Inherited,
    /// It may differ, and that is no fault by itself.
    Excused(String),
    /// It differs by leave of its producer's rule. That counts only if the task's outputs differ.
    Waived(Cow<'static, str>),
    /// The difference starts here.
    Root(Cow<'static, str>),
}

impl Sweep<'_> {
    /// What is known of the bytes in a slot before its task, from their writers in either run.
    pub(super) fn upstream(&mut self, tasks: [TaskIx; 2], slot: Slot) -> u8 {
        let side = |side: usize| {
            let past =
                self.runs[side].at(tasks[side], slot).map(|access| self.runs[side].access(access).past);
            past.map_or(0, |past| self.folds[side].sum(past, &|write| self.flags[side][write]))
        };
        (0..2).map(side).fold(0, |a, b| a | b)
    }

    /// The first writer of a slot that has any of `flags`, in words.
    fn writer(&self, tasks: [TaskIx; 2], slot: Slot, flags: u8) -> String {
        let on = |side: usize| {
            let run = self.runs[side];
            let writes = run.writes(run.access(run.at(tasks[side], slot)?).past);
            let write =
                writes.into_iter().find(|&write| flags == 0 || self.flags[side][write] & flags != 0)?;
            Some(format!("task {} of {}", run.task_of(write).id, ["A", "B"][side]))
        };
        let described = self.roots.roots.len() < MAX_DESCRIBED;
        described.then(|| on(0).or_else(|| on(1))).flatten().unwrap_or_else(|| "an earlier task".into())
    }

    /// Whether, in either run, the slot does not hold what its last writers left.
    fn was_changed(&self, tasks: [TaskIx; 2], slot: Slot) -> Result<bool> {
        for (run, task) in self.runs.into_iter().zip(tasks) {
            let Some(read) = run.at(task, slot).filter(|&read| run.access(read).past != Set::UNWRITTEN)
            else {
                continue;
            };
            let found = run.compare(read, &run.writes(run.access(read).past), &mut Pieces::default())?;
            if matches!(found, Held::Changed { .. }) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn input(&self, tasks: [TaskIx; 2], pair: &SlotPair, upstream: u8) -> Result<Input> {
        let (slot, has) = (pair.slot, |flags: u8| upstream & flags != 0);
        let unplaced =
            self.runs.iter().zip(tasks).any(|(run, task)| {
                run.at(task, slot).is_some_and(|access| run.access(access).buffer.is_none())
            });
        // With no address and no equal output, the bytes may still come from any earlier task.
        let untraceable = has(UNWRITTEN)
            && unplaced
            && match self.runs[0].order.task(tasks[0]).deps {
                Some(_) => self.below[tasks[0]],
                None => self.seen_wrong_output,
            };
        Ok(match &pair.before {
            State::Absent if has(WRONG) => Input::Excused(format!(
                "slot {slot} already differed, and the kernel may read or keep its old bytes"
            )),
            State::Absent | State::Same => Input::Fine,
            State::Ignored | State::Unknown(_) | State::Damaged if has(WRONG) => Input::Inherited,
            State::Unknown(_) | State::Damaged if untraceable => Input::Inherited,
            State::Ignored => Input::Excused(format!("slot {slot} was ignored")),
            State::Unknown(_) | State::Damaged if upstream == 0 && !pair.scalar => Input::Fine,
            State::Unknown(_) | State::Damaged => {
                Input::Excused(format!("slot {slot} could not be compared before the task"))
            }
            state if !state.differs() => {
                let error = Number::from(state.error());
                Input::Excused(format!("slot {slot} differs within tolerance, by up to {error:.3}"))
            }
            _ if pair.scalar => Input::Root("the runs' own scalars differ".into()),
            _ if has(WRONG) => Input::Inherited,
            _ if has(UNPAIRED) => {
                let writer = self.writer(tasks, slot, UNPAIRED);
                Input::Root(format!("its input was written by {writer}, which the other run does not have").into())
            }
            _ if has(WAIVED) => {
                let writer = self.writer(tasks, slot, WAIVED);
                Input::Waived(format!(
                    "its input differs; it comes from {writer}, where it was ignored or passed its rule"
                ).into())
            }
            _ if has(EARLY) || (pair.repeated && pair.role == Role::Inout) => {
                Input::Excused(format!("slot {slot} differs, but was recorded while it was being written"))
            }
            _ if has(JUNK) => Input::Excused(format!(
                "slot {slot} differs in bytes that earlier tasks passed on unchanged (uninitialised, perhaps)"
            )),
            _ if has(UNSEEN) => {
                let writer = self.writer(tasks, slot, UNSEEN);
                Input::Root(format!(
                    "its input differs; the cause is at or before {writer}, whose output was not compared"
                ).into())
            }
            _ if !has(UNWRITTEN) || self.was_changed(tasks, slot)? => Input::Root(format!(
                "its input differs, although {} left equal bytes: a race, or a writer that was not recorded",
                self.writer(tasks, slot, 0)
            ).into()),
            _ if pair.role == Role::Inout => Input::Excused(format!(
                "in-out slot {slot} differed before the task, in bytes with no recorded producer (uninitialised, perhaps)"
            )),
            _ if untraceable => Input::Inherited,
            _ if self.runs.iter().any(|run| run.has_blind_spots() || run.run.meta().facts.is_subset) => {
                Input::Root("its input differs, and has no recorded producer".into())
            }
            _ => Input::Root("the runs' own inputs differ".into()),
        })
    }
}
