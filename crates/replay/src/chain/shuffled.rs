//! Holds a shuffled chain against the same chain in the submitted order, and names the missing dependency.
//!
//! The recorded run may have had either order, so a result that is wrong in either walk is wrong.

use std::collections::HashMap;

use argtape_abi::{Slot, Stage};
use argtape_flow::{AccessIx, Flow, Seen, Store, TaskIx};
use argtape_model::Digest;
use argtape_render::reason::replay::{Ground, Overtaking};

use super::order::Reordering;
use crate::elements::copy_known;
use crate::group::{Footprints, Start, members_with_view_of};
use crate::ruling::{Ruling, Verdict};
use crate::{Result, TaskReport};

/// Indexes into a pair of [`Trace::digests`].
pub(super) const BEFORE: usize = 0;
pub(super) const AFTER: usize = 1;

/// What one walk of a chain saw.
#[derive(Default)]
pub(super) struct Trace {
    /// By access, but for shared slots: the hashes of what it was fed, and of what it then held.
    pub digests: Vec<[Option<Digest>; 2]>,
    /// The rulings that were bad, apart from those on shared slots.
    pub wrong_tasks: HashMap<TaskIx, Ruling>,
    /// The rulings on shared slots that were bad, or made a suspect.
    pub wrong_members: HashMap<AccessIx, Ruling>,
}

pub(super) struct Shuffled<'a> {
    pub flow: &'a Flow,
    pub seed: u64,
    pub reordering: Reordering<'a>,
    /// The trace of the walk in the submitted order.
    pub submitted: Trace,
}

impl Shuffled<'_> {
    /// What the producers that a slot has overtaken are yet to write over. Its record holds their work.
    pub fn unwritten(&self, access: AccessIx) -> Result<Store> {
        let flow = self.flow;
        let mut store = Store::default();
        let mut groups = Vec::new();
        for write in self.reordering.overtaken(access).into_iter().rev() {
            let view = flow.view(write);
            // Where the capture does not show what was there, it is poison.
            let mut bytes = vec![0xff; view.bytes() as usize];
            match flow.group_of(write) {
                None => bytes = flow.recorded(write, Stage::Before)?.unwrap_or(bytes),
                Some(group) if groups.contains(&(group, view)) => continue,
                Some(group) => {
                    groups.push((group, view));
                    copy_known(&Start::of(flow, &members_with_view_of(flow, write))?.contents, &mut bytes);
                }
            }
            store.write(view, &bytes, 0..bytes.len());
        }
        Ok(store)
    }

    /// Whether any slot of the task has another hash than in the submitted order. `side` is [`BEFORE`] or [`AFTER`].
    pub fn is_changed(&self, trace: &Trace, task: TaskIx, side: usize) -> bool {
        self.flow
            .of_task(task)
            .any(|access| trace.digests[access][side] != self.submitted.digests[access][side])
    }

    /// An input that the order changed, with a writer of it that is on the wrong side. A task that waits for only
    /// some of a group always has such inputs, so those count only if `may_be_beside`.
    pub fn reordered_read(&self, trace: &Trace, task: TaskIx, may_be_beside: bool) -> Option<[AccessIx; 2]> {
        let flow = self.flow;
        let is_beside = |read: AccessIx| flow.access(read).seen != Seen::AsRecorded;
        let is_changed =
            |&read: &AccessIx| trace.digests[read][BEFORE] != self.submitted.digests[read][BEFORE];
        let mut reads: Vec<AccessIx> = flow.reads_of(task).filter(is_changed).collect();
        reads.sort_by_key(|&read| is_beside(read));
        reads.into_iter().find_map(|read| {
            let mut reordered =
                self.reordering.overtaken(read).into_iter().chain(self.reordering.overtakers(read));
            let counts = |&write: &AccessIx| may_be_beside || flow.group_of(write).is_none();
            Some([read, reordered.find(counts)?])
        })
    }

    /// A sibling that was submitted after `member`, ran before it, and changes elements that it changes too.
    /// `None` if the order changed a member's inputs, which may then be the cause.
    pub fn reordered_sibling(
        &self,
        trace: &Trace,
        footprints: &Footprints<'_>,
        member: AccessIx,
    ) -> Option<AccessIx> {
        let is_reordered = |&other: &AccessIx| {
            self.flow.step_of(other) > self.flow.step_of(member) && self.reordering.runs_before(other, member)
        };
        let members = || footprints.members.iter().copied();
        let sibling = members().filter(is_reordered).find(|&other| footprints.meet(member, other))?;
        let has_other_inputs = members().any(|it| self.is_changed(trace, self.flow.access(it).task, BEFORE));
        if has_other_inputs { None } else { Some(sibling) }
    }

    /// Puts it on the report that nothing orders its slot `own` with the write `other`.
    pub fn blame(&self, report: &mut TaskReport, [own, other]: [AccessIx; 2], overwrites: bool) {
        let flow = self.flow;
        let ran_first = flow.step_of(other) < flow.step_of(own);
        let other_task = flow.task_of(other);
        let overtaking = Overtaking {
            task: report.task,
            slot: flow.access(own).slot,
            overwrites,
            ran_first,
            other: other_task.id,
            other_kernel: flow.run.meta().describe(other_task.kernels),
            other_slot: flow.access(other).slot,
            seed: self.seed,
            may_be_unlisted: !ran_first && !overwrites && !flow.run.meta().facts.lists_write_after_read,
        };
        let ground = Ground::MissingDependency(Box::new(overtaking));
        let earlier = report.ruling();
        let ruling = if earlier.verdict.is_bad() {
            let ruling = Ruling::new(earlier.verdict, earlier.slot, ground);
            Ruling { difference: earlier.difference.clone(), ..ruling.over(earlier) }
        } else {
            Ruling::new(Verdict::Differs, self.harmed_slot(own, overwrites), ground)
        };
        report.set(ruling);
        report.unordered_with = Some(other_task.id);
    }

    fn harmed_slot(&self, own: AccessIx, overwrites: bool) -> Option<Slot> {
        let harmed =
            if overwrites { Some(own) } else { self.flow.writes_of(self.flow.access(own).task).next() };
        harmed.map(|access| self.flow.access(access).slot)
    }
}

/// Gives a report the ruling from the submitted order, where only that order was wrong.
pub(super) fn apply_submitted_ruling(report: &mut TaskReport, submitted: Option<&Ruling>) {
    if !report.verdict.is_bad()
        && let Some(ruling) = submitted
    {
        report.worsen(ruling.clone().and(Ground::OnlyInSubmittedOrder));
    }
}
