//! A second look, with the run's flow, at tasks that did not pass on their own records. Those may be older than what
//! the kernel read, or hold the work of other tasks.

mod readers;
mod siblings;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use argtape_abi::{Role, Slot, SlotSet, Stage, TaskId};
use argtape_flow::{AccessIx, Flow, GroupIx, TaskIx};
use argtape_model::Kernels;
use argtape_render::reason::replay::{Ground, Unwritten, Variation};

use crate::case::Case;
use crate::elements::same;
use crate::group::{GroupReplay, SharedSlot};
use crate::rerun::{Rerun, Settled, indirect_unawaited_writer, unawaited_writer};
use crate::ruling::{Ruling, Verdict};
use crate::run_context::RunContext;
use crate::runner::Runner;
use crate::{Result, TaskReport};

/// For how many tasks of one kernel the readers of unwritten elements are followed in vain.
const MAX_FOLLOWED: u32 = 64;
/// The flow of more tasks than this takes too long for a look at a few of them.
const LONG_RUN: u64 = 20_000;

/// Revises the reports on tasks of one run.
pub(crate) fn review(
    context: &RunContext<'_>,
    runner: &mut dyn Runner,
    reports: &mut [TaskReport],
) -> Result<()> {
    excuse_idle_tasks(reports);
    let mut doubtful = Vec::new();
    for (nth, report) in reports.iter().enumerate() {
        if needs_the_flow(context, report)? {
            doubtful.push(nth);
        }
    }
    if doubtful.is_empty() {
        return Ok(());
    }
    let flow = context.flow()?;
    let rerun = Rerun { context, flow, runner };
    let mut review = Review { rerun, groups: HashMap::new(), followed: HashMap::new() };
    let mut overrun = Vec::new();
    let mut faulty: HashSet<Kernels> = HashSet::new();
    for nth in doubtful {
        let report = &mut reports[nth];
        let Some(task) = flow.order.position(report.task) else { continue };
        let is_to_come = |member: &AccessIx| flow.access(*member).task >= task;
        review.groups.retain(|&group, _| flow.groups()[group].members.iter().rev().any(is_to_come));
        let revised = match flow.order.task(task).deps {
            Some(_) => review.revise(task, report.ruling())?,
            None => review.look_for_siblings(task, report.ruling())?,
        };
        let ruling = review.follow_unwritten(task, revised)?;
        // Each search looks at every write, and one task that no neighbour explains settles its kernel.
        if ruling.verdict.is_bad() && !faulty.contains(&report.func) {
            match review.look_for_overrun(task, &ruling) {
                Some(doubt) => overrun.push((nth, doubt)),
                None => _ = faulty.insert(report.func),
            }
        }
        report.set(ruling);
    }
    // A kernel that is wrong elsewhere too needs no neighbour to explain it.
    let is_doubted = |nth: usize| overrun.binary_search_by_key(&nth, |it| it.0).is_ok();
    let bad = reports.iter().enumerate().filter(|&(nth, it)| it.verdict.is_bad() && !is_doubted(nth));
    faulty.extend(bad.map(|(_, it)| it.func));
    for (nth, doubt) in overrun {
        let report = &mut reports[nth];
        if !faulty.contains(&report.func) {
            report.set(doubt.over(report.ruling()));
        }
    }
    Ok(())
}

/// A task may have nothing to do, as an expert with no tokens has. Its kernel is then seen at work in other tasks.
pub(crate) fn excuse_idle_tasks(reports: &mut [TaskReport]) {
    let working: HashSet<Kernels> =
        reports.iter().filter(|it| it.verdict.is_good()).map(|it| it.func).collect();
    for report in reports {
        if report.grounds.first() == Some(&Ground::WritesNothing) && working.contains(&report.func) {
            report.set(Ruling::new(Verdict::Exact, None, Ground::WritesNothing));
        }
    }
}

/// Whether the ruling rests on the values in the task's records, and not on what its kernel is seen to do.
pub(crate) fn rests_on_records(first: Option<&Ground>) -> bool {
    matches!(
        first,
        Some(
            Ground::Compared { .. }
                | Ground::BreaksFingerprint { .. }
                | Ground::Unwritten { .. }
                | Ground::UnsettledCopies { .. }
                | Ground::RoundedScalars(_)
                | Ground::NotDeterministic { when: Variation::Repeated, .. }
        )
    )
}

fn needs_the_flow(context: &RunContext<'_>, report: &TaskReport) -> Result<bool> {
    let RunContext { run, options, .. } = *context;
    let is_about_values = !report.verdict.is_good() && rests_on_records(report.grounds.first());
    if !report.zero_filled.is_empty() || !(is_about_values || report.verdict.is_bad()) {
        return Ok(false);
    }
    let Some(task) = run.task(report.task)? else { return Ok(false) };
    // An input that was recorded too early can also send a kernel astray.
    if context.follows_early_dispatch(&task)? {
        return Ok(true);
    }
    if !is_about_values {
        return Ok(false);
    }
    let is_inout =
        run.records(task.id)?.iter().any(|it| Some(it.slot) == report.slot && it.role == Role::Inout);
    if task.deps.is_none() {
        return Ok(is_inout);
    }
    // What a task wrote all over a pure output is its own. Only a race could excuse it, and that is for `check`.
    let is_own = !is_inout && matches!(report.grounds.0[..], [Ground::Compared { .. }]);
    Ok(!(is_own && !options.filter.tasks.is_empty() && run.summary().counts.tasks > LONG_RUN))
}

fn raced_write(slot: Slot, writer: TaskId) -> Ruling {
    Ruling::unchecked(slot, Ground::RacedOutput { slot, writer })
}

/// Takes the task's slots that a group shares out of those that are judged by their records.
fn take_shared_slots(flow: &Flow, task: TaskIx, case: &mut Case<'_>) -> Vec<SharedSlot> {
    let mut slots = Vec::new();
    for write in flow.writes_of(task) {
        let slot = flow.access(write).slot;
        let output = case.tensor(slot);
        if let Some(group) = flow.group_of(write)
            && case.is_asked(output)
            && output.given.is_none()
        {
            slots.push(SharedSlot::new(case, output, group, write));
            case.shared.insert(slot);
        }
    }
    slots
}

fn indirect_race(flow: &Flow, task: TaskIx) -> Option<Ruling> {
    flow.reads_of(task).find_map(|read| {
        let slot = flow.access(read).slot;
        let writer = flow.task_of(indirect_unawaited_writer(flow, read)?).id;
        Some(Ruling::lacking(Some(slot), Ground::RacedInput { slot, writer }))
    })
}

/// Whether a ruling is bad already, and about this slot or a lower one.
fn is_bad_at_or_before(ruling: &Ruling, shared: &SharedSlot) -> bool {
    ruling.verdict.is_bad() && ruling.slot.is_none_or(|slot| slot <= shared.output.slot)
}

struct Review<'a, 'r> {
    rerun: Rerun<'a, 'r>,
    /// The groups that have members still to come.
    groups: HashMap<GroupIx, Option<GroupReplay<'a>>>,
    followed: HashMap<(Kernels, Slot), u32>,
}

impl Review<'_, '_> {
    fn revise(&mut self, task: TaskIx, first: Ruling) -> Result<Ruling> {
        let flow = self.rerun.flow;
        let Some(Settled { mut case, is_changed }) = self.rerun.settled(task)? else { return Ok(first) };
        let shared_slots = take_shared_slots(flow, task, &mut case);
        let shared = case.shared;
        let doubt = case.doubt.clone().or_else(|| indirect_race(flow, task));
        let has_other_outputs = case.judged().next().is_some();
        let race = self.rerun.await_writers(task, &mut case)?;

        let is_about_values = rests_on_records(first.grounds.first());
        let mut ruling = if !is_changed && race.is_none() && (shared.is_empty() || !is_about_values) {
            first
        } else if is_about_values && !has_other_outputs {
            Ruling::EXACT
        } else {
            let awaited = self.rerun.runner.judge(case)?;
            self.weigh_race(task, shared, awaited, race.as_ref())?
        };
        ruling = self.weigh_overwriting(task, ruling)?;
        for shared in shared_slots.iter().take_while(|shared| !is_bad_at_or_before(&ruling, shared)) {
            if let Some(other) = self.rival_of(shared)? {
                let slot = shared.output.slot;
                return Ok(Ruling::differs(slot, Ground::DoesNotCommute { slot, other }));
            }
        }
        for shared in &shared_slots {
            if is_bad_at_or_before(&ruling, shared) {
                break;
            }
            let own = self.judge_member(shared)?;
            let own = self.weigh_raced_member(task, shared.access, own, race.as_ref())?;
            ruling = if own.verdict.is_bad() { own } else { ruling.or_worse(own) };
        }
        Ok(match doubt {
            Some(doubt) if ruling.verdict.is_bad() => doubt.over(ruling),
            _ => ruling,
        })
    }

    /// See [`GroupReplay::rival_of`]. This replays the group, if no member has asked before.
    fn rival_of(&mut self, shared: &SharedSlot) -> Result<Option<TaskId>> {
        if let Entry::Vacant(entry) = self.groups.entry(shared.group) {
            entry.insert(GroupReplay::of(self.rerun.flow, shared.group, &mut self.rerun)?);
        }
        Ok(self.groups[&shared.group].as_ref().and_then(|replay| replay.rival_of(shared.access)))
    }

    fn judge_member(&mut self, shared: &SharedSlot) -> Result<Ruling> {
        let slot = shared.output.slot;
        let Some(Some(replay)) = self.groups.get_mut(&shared.group) else {
            return Ok(Ruling::not_settled(slot));
        };
        let own = replay.judge(shared, &mut self.rerun)?;
        Ok(match replay.racing_writer {
            Some(writer) if !own.verdict.is_good() => raced_write(slot, writer),
            _ => own,
        })
    }

    /// A recorded result is not the task's if it is what a writer left that the task does not wait for.
    fn weigh_overwriting(&self, task: TaskIx, ruling: Ruling) -> Result<Ruling> {
        let flow = self.rerun.flow;
        let (Verdict::Differs, Some((slot, _))) = (ruling.verdict, ruling.comparison()) else {
            return Ok(ruling);
        };
        let Some(write) = flow.at(task, slot).filter(|&write| flow.group_of(write).is_none()) else {
            return Ok(ruling);
        };
        let Some((writer, difference)) = unawaited_writer(flow, write).zip(ruling.difference.as_ref()) else {
            return Ok(ruling);
        };
        let Some(recorded) = flow.recorded(write, Stage::After)? else { return Ok(ruling) };
        let dtype = flow.view(write).dtype();
        let left = flow.left_before(write)?;
        let mut wrong =
            difference.comparison.mismatches.iter().map(|it| it.index as usize / dtype.values_per_element());
        let is_theirs = |at: usize| {
            left.known.contains(&(at * dtype.size())) && same(&left.bytes, &recorded, dtype.size(), at)
        };
        Ok(if wrong.all(is_theirs) { raced_write(slot, flow.task_of(writer).id) } else { ruling })
    }

    /// A few wrong elements right behind the output of a task that ran beside this one may be that task's.
    fn look_for_overrun(&self, task: TaskIx, ruling: &Ruling) -> Option<Ruling> {
        let flow = self.rerun.flow;
        let (slot, comparison) = ruling.comparison()?;
        let write = flow.at(task, slot)?;
        let at =
            flow.overrun_start(write, comparison.mismatches.iter().map(|it| it.index), comparison.wrong)?;
        let ran_beside = |other: TaskIx| {
            let [own, other] = [task, other].map(|task| flow.order.task(task));
            other.completed.is_some() && own.dispatched.is_some()
        };
        let writers =
            flow.neighbours(write, at, Some(task)).into_iter().filter(|it| it.gap == 0 && it.is_past_end);
        let writer = writers.map(|it| flow.access(it.write).task).find(|&other| ran_beside(other))?;
        Some(Ruling::unchecked(slot, Ground::MayBeOverrun { slot, writer: flow.order.task(writer).id }))
    }

    /// With no dependencies there are no groups, though tasks may share a slot all the same.
    fn look_for_siblings(&self, task: TaskIx, first: Ruling) -> Result<Ruling> {
        let flow = self.rerun.flow;
        let Some((slot, comparison)) = first.comparison() else { return Ok(first) };
        let Some(write) = flow.at(task, slot) else { return Ok(first) };
        let packed = flow.view(write).dtype().values_per_element() as u64;
        let wrong: Vec<u64> = comparison.mismatches.iter().map(|it| it.index / packed).collect();
        let Some(with) = siblings::ran_beside(flow, write, &wrong)? else { return Ok(first) };
        Ok(Ruling::unchecked(slot, Ground::SeemsShared { slot, with }).over(first))
    }

    /// A task that does not wait for a writer saw its bytes at any stage. Its kernel is wrong only if the stage
    /// does not matter.
    fn weigh_race(
        &mut self,
        task: TaskIx,
        shared: SlotSet,
        awaited: Ruling,
        race: Option<&Ruling>,
    ) -> Result<Ruling> {
        if awaited.verdict.is_good() {
            return Ok(awaited);
        }
        let Some(race) = race else { return Ok(awaited) };
        let Some(Settled { mut case, .. }) = self.rerun.settled(task)? else { return Ok(awaited) };
        case.shared = shared;
        let recorded = self.rerun.runner.judge(case)?;
        if recorded.verdict.is_bad() && recorded.grounds != awaited.grounds {
            return Ok(race.clone().over(recorded));
        }
        Ok(recorded)
    }

    /// The same for the ruling on a shared slot.
    fn weigh_raced_member(
        &mut self,
        task: TaskIx,
        write: AccessIx,
        own: Ruling,
        race: Option<&Ruling>,
    ) -> Result<Ruling> {
        if !own.verdict.is_bad() {
            return Ok(own);
        }
        let Some(race) = race else { return Ok(own) };
        let index = self.rerun.flow.access(write).slot.index();
        let recorded = self.rerun.outputs(task, |_| Ok(()))?;
        let Some(Settled { mut case, .. }) = self.rerun.settled(task)? else { return Ok(own) };
        self.rerun.await_writers(task, &mut case)?;
        let awaited = self.rerun.runner.outputs(case)?;
        let matters =
            recorded.zip(awaited).is_none_or(|(recorded, awaited)| recorded[index] != awaited[index]);
        Ok(if matters { race.clone().over(own) } else { own })
    }

    /// Unwritten elements of which nothing is known are a fault if a later result depends on them.
    fn follow_unwritten(&mut self, task: TaskIx, ruling: Ruling) -> Result<Ruling> {
        let flow = self.rerun.flow;
        let Some(Ground::Unwritten { elements, evidence: Unwritten::Unknown(_) }) = ruling.grounds.first()
        else {
            return Ok(ruling);
        };
        let in_vain = self.followed.entry((flow.order.task(task).kernels, elements.slot)).or_default();
        if *in_vain >= MAX_FOLLOWED {
            return Ok(ruling);
        }
        let Some(write) = flow.at(task, elements.slot) else { return Ok(ruling) };
        let Some(user) = readers::dependent_task(&mut self.rerun, write)? else {
            *in_vain += 1;
            return Ok(ruling);
        };
        let ground = Ground::Unwritten { elements: elements.clone(), evidence: Unwritten::UsedBy(user) };
        Ok(Ruling::differs(elements.slot, ground))
    }
}
