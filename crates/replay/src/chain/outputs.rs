//! Putting a task's outputs, or the recorded ones in their place, into the chain's memory.

use std::collections::HashSet;
use std::collections::hash_map::Entry;

use argtape_abi::Stage;
use argtape_flow::{AccessIx, GroupIx, TaskIx};
use argtape_numeric::Rounding;
use rangemap::RangeSet;

use super::Chain;
use super::shuffled::apply_submitted_ruling;
use crate::elements::different;
use crate::group::SharedSlot;
use crate::task_judge::{Source, TaskJudge};
use crate::{Result, TaskReport};

impl Chain<'_> {
    /// Stores what the kernel wrote in a slot.
    pub(super) fn commit(
        &mut self,
        finished: &TaskJudge<'_>,
        write: AccessIx,
        sources: &[Source],
        report: &mut TaskReport,
    ) {
        let flow = self.flow;
        let case = finished.case;
        let output = case.tensor(flow.access(write).slot);
        let Some(payload) = finished.result(output) else { return };
        if let Some(group) = flow.group_of(write)
            && let Some(open_group) = self.groups.get_mut(&group)
        {
            if case.is_asked(output) && case.zeroed.is_empty() {
                open_group.asked.push(SharedSlot::new(case, output, group, write));
            }
            if open_group.gap.is_some() {
                return;
            }
            if let Some(footprints) = &mut open_group.footprints {
                let changed = match finished.input(output) {
                    Some(fed) => {
                        let changed = different(fed, payload, output.view.dtype().size());
                        footprints.measure(&changed, fed, payload);
                        changed
                    }
                    None => (0..output.view.numel() as usize)
                        .filter(|&at| sources.get(at) != Some(&Source::Unwritten))
                        .collect(),
                };
                footprints.add(write, &changed);
                let so_far = footprints.rounding(Rounding::default()).incoming;
                self.carried[write].deviation = self.carried[write].deviation.max(so_far);
            }
        }
        if output.buffer.is_none() {
            self.unplaced += 1;
        }

        let overtakers = self.shuffled.as_ref().map(|it| it.reordering.overtakers(write)).unwrap_or_default();
        let before: Vec<_> = overtakers.iter().map(|&other| self.memory.contents(other).bytes).collect();
        self.memory.write(write, payload, sources);
        let harmed = overtakers
            .into_iter()
            .zip(before)
            .find(|(other, was)| self.memory.contents(*other).bytes != *was);
        if let Some(((other, _), shuffled)) = harmed.zip(self.shuffled.as_ref())
            && report.unordered_with.is_none()
        {
            shuffled.blame(report, [write, other], true);
        }
        if flow.group_of(write).is_none() {
            self.judge.offer(write, || {
                let mut bytes = payload.to_vec();
                self.memory.read(write, &mut bytes, &mut RangeSet::new());
                bytes
            });
        }
    }

    /// Lets the recorded outputs stand in for a task that gave none.
    pub(super) fn stand_in(&mut self, task: TaskIx) -> Result<()> {
        let flow = self.flow;
        self.gaps.insert(task);
        for write in flow.writes_of(task) {
            let Some(open_group) = flow.group_of(write).and_then(|group| self.groups.get_mut(&group)) else {
                self.memory.replace(write, flow.recorded(write, Stage::After)?.as_deref());
                continue;
            };
            // One member's work cannot be taken out of the records, so the settled state stands in for them all.
            if open_group.gap.is_none() {
                open_group.gap = Some(flow.order.task(task).id);
                let mut views = HashSet::new();
                let members = flow.group_of(write).map_or(&[][..], |group| &flow.groups()[group].members);
                for &member in members.iter().filter(|&&member| views.insert(flow.access(member).view)) {
                    self.memory.replace(member, flow.settled(member)?.as_deref());
                }
            }
        }
        Ok(())
    }

    /// Counts one member of the group as done, and judges them all if it was the last.
    pub(super) fn count_member(&mut self, group: GroupIx) -> Result<()> {
        let Entry::Occupied(mut entry) = self.groups.entry(group) else { return Ok(()) };
        entry.get_mut().waiting -= 1;
        if entry.get().waiting > 0 {
            return Ok(());
        }
        let open_group = entry.remove();
        let had_diverged = self.has_diverged;
        for (member, ruling) in open_group.conclude(&self.memory, |member| self.judge.settling(member))? {
            if ruling.verdict.is_good() {
                self.carried[member].deviation = ruling.deviation;
            }
            let is_wrong = ruling.is_wrong();
            if is_wrong && self.shuffled.is_none() && self.session.options.shuffle.is_some() {
                self.trace.wrong_members.insert(member, ruling.clone());
            }
            let Some(report) = self.reports.get_mut(&self.flow.access(member).task) else { continue };
            report.worsen(ruling);
            let Some(shuffled) = &self.shuffled else { continue };
            let submitted = shuffled.submitted.wrong_members.get(&member);
            if submitted.is_some() == is_wrong {
                continue;
            }
            self.has_diverged = true;
            if report.unordered_with.is_none() {
                let is_bad =
                    report.verdict.is_bad() || submitted.is_some_and(|ruling| ruling.verdict.is_bad());
                let read = shuffled.reordered_read(
                    &self.trace,
                    self.flow.access(member).task,
                    !had_diverged && is_bad,
                );
                if let Some(pair) = read {
                    shuffled.blame(report, pair, false);
                } else if !had_diverged
                    && let Some(footprints) = &open_group.footprints
                    && let Some(sibling) = shuffled.reordered_sibling(&self.trace, footprints, member)
                {
                    shuffled.blame(report, [member, sibling], true);
                }
            }
            apply_submitted_ruling(report, submitted);
        }
        if open_group.gap.is_some() {
            return Ok(());
        }
        for &member in &self.flow.groups()[group].members {
            self.judge.offer(member, || self.memory.contents(member).bytes);
        }
        if let Some(footprints) = open_group.footprints {
            self.judge.offer_group(group, footprints);
        }
        Ok(())
    }
}
