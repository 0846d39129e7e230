//! Who is to blame for bytes that changed between two tasks: one that races with them, or one that writes next to them.

use std::collections::HashMap;

use argtape_abi::Slot;
use argtape_flow::{AccessIx, Conflict, Flow, TaskIx};
use argtape_render::reason::{self, Parting};

use super::inputs::Stray;
use super::pair::TaskPair;
use super::slots::SlotPair;
use super::sweep::{MAX_LISTED, Race, Sweep};
use crate::diff::Mark;
use crate::diff::divergence::finding;
use crate::diff::state::State;
use crate::{Result, strays};

/// The races of a run, by the task whose input they can change.
fn races_by_task(flow: &Flow) -> Result<HashMap<TaskIx, Vec<Race>>> {
    let mut by_task: HashMap<TaskIx, Vec<Race>> = HashMap::new();
    for race in flow.races()?.unordered {
        let (own, other, is_ordinary) = match race.conflict {
            Conflict::AfterWrite => (race.later, race.earlier, false),
            Conflict::AfterRead => (race.earlier, race.later, !flow.facts().lists_write_after_read),
            Conflict::InGroup => continue,
        };
        let own = flow.access(own);
        by_task.entry(own.task).or_default().push(Race {
            slot: own.slot,
            other: flow.access(other).task,
            is_ordinary,
        });
    }
    Ok(by_task)
}

impl Sweep<'_> {
    /// A race of this task, or of one of its slots, in either run: the slot, and the other task as A has it.
    fn race_of(&mut self, pair: &TaskPair<'_>, slot: Option<Slot>) -> Result<Option<(Slot, TaskIx)>> {
        for (side, in_run) in pair.in_runs.iter().enumerate().filter(|(_, in_run)| !in_run.flow.has_losses())
        {
            let races = match &mut self.races[side] {
                Some(races) => races,
                none => none.insert(races_by_task(in_run.flow)?),
            };
            for race in races.get(&in_run.at).into_iter().flatten() {
                let other = if side == 0 { Some(race.other) } else { self.pairing.partners[1][race.other] };
                if let Some(other) = other
                    && slot.map_or(!race.is_ordinary, |slot| slot == race.slot)
                {
                    return Ok(Some((race.slot, other)));
                }
            }
        }
        Ok(None)
    }

    /// Makes a root of the task if it has a race. Returns whether it has.
    pub(super) fn blame_race(&mut self, pair: &TaskPair<'_>, slots: &[SlotPair]) -> Result<bool> {
        let Some((slot, other)) = self.race_of(pair, None)? else { return Ok(false) };
        self.add_input_root(pair, slots, vec![(slot, Parting::Race(self.site(other)))])?;
        Ok(true)
    }

    /// Bytes changed between their writer and this reader, which is not to blame for that.
    pub(super) fn blame_stray(
        &mut self,
        pair: &TaskPair<'_>,
        slots: &[SlotPair],
        stray: Stray,
    ) -> Result<()> {
        let Stray { slot, side, read, change } = stray;
        if let Some((slot, other)) = self.race_of(pair, Some(slot))? {
            // A missing dependency is named once, at the task that lacks it.
            if self.marks[other] != Mark::Root {
                self.race_victims.push((pair.task(), other));
                self.add_input_root(pair, slots, vec![(slot, Parting::Race(self.site(other)))])?;
            }
            return Ok(());
        }
        let flow = self.flows[side];
        let write = change.map(|(write, _)| write).or_else(|| flow.writes_before(read).pop());
        let since = write.map(|write| flow.access(write).task);
        let at = change.map_or(0, |(_, at)| at);
        if !self.suspect_neighbours(side, read, at, since, u64::MAX) && self.diff.findings.len() < MAX_LISTED
        {
            self.diff.findings.push(finding(self.site(pair.task()), Some(slot), Parting::Overwritten(slot)));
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
        let in_a = |access| if side == 0 { Some(access) } else { self.pairing.counterpart(1, access) };
        let mut suspects = Vec::new();
        let neighbours = self.flows[side].neighbours(victim, at, since);
        for mut neighbour in neighbours.into_iter().filter(|it| it.gap <= reach) {
            let Some((write, victim)) = in_a(neighbour.write).zip(in_a(victim)) else { continue };
            neighbour.write = write;
            let is_rebuilt = self.is_rebuilt(self.flows[0].access(write).task) == Some(true);
            suspects.push((!is_rebuilt, strays::suspect(self.flows[0], victim, neighbour)));
        }
        suspects.sort_by_key(|(is_the_same, _)| *is_the_same);
        let has_any = !suspects.is_empty();
        for (_, suspect) in suspects {
            self.suspect_finding(suspect);
        }
        has_any
    }

    /// Whether only the first few elements of an output or of its rows differ, and a task that ran beside this one ends right there.
    pub(super) fn may_be_overrun(&mut self, pair: &TaskPair<'_>, wrong: &[&SlotPair]) -> bool {
        let task = pair.task();
        let [SlotPair { slot, after: State::Values(comparison), .. }] = wrong else { return false };
        if self.is_rebuilt(task) == Some(true) {
            return false;
        }
        let Some(writes) = pair.accesses(*slot) else { return false };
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
}
