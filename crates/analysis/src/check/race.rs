//! Tasks that touch the same bytes in no fixed order. A race is a finding where there is evidence of one.

use std::collections::HashSet;

use argtape_abi::Stage;
use argtape_flow::{AccessIx, Conflict, Flow, Footprints, Races, Set, Unordered, spread};
use argtape_model::Task;
use argtape_render::reason::{Gap, Harm, Race};

use super::changes;
use super::findings::Findings;
use super::subject::Subject;
use crate::accesses::{argument, race_at, site, use_of};
use crate::strays::Change;
use crate::{Kind, Result};

/// `race`, of both sorts. A slot is reported once.
pub(super) fn races(subject: &Subject<'_>, findings: &mut Findings<'_>) -> Result<()> {
    // A framework's calls run one after the other, and only copies of their tensors were kept.
    if !subject.run.meta().facts.shows_every_move {
        return Ok(());
    }
    let mut changes = changes::find(subject, findings)?;
    let raced = unordered(subject, findings, &changes)?;
    changes.retain(|change| !raced.contains(&change.read));
    changes::report(subject, findings, &changes);
    Ok(())
}

/// Returns the slots that its findings explain.
fn unordered(
    subject: &Subject<'_>,
    findings: &mut Findings<'_>,
    changes: &[Change],
) -> Result<HashSet<AccessIx>> {
    let flow = subject.flow;
    let races = flow.races()?;
    let changed: HashSet<AccessIx> = changes.iter().map(|change| change.read).collect();
    let mut raced = HashSet::new();
    let mut reported = HashSet::new();
    let mut shared = Vec::new();
    let mut found = Vec::new();
    for &pair @ Unordered { earlier, later, conflict } in &races.unordered {
        // Signals order the use of a window by calls, and the calls have checks of their own.
        if subject.is_window(later)
            && [earlier, later].iter().all(|&access| flow.task_of(access).communicates)
        {
            continue;
        }
        let harm = match conflict {
            Conflict::AfterWrite => changed.contains(&later).then_some(Harm::OtherBytes),
            Conflict::AfterRead if changed.contains(&earlier) => Some(Harm::OtherBytes),
            Conflict::AfterRead => overwritten_too_soon(subject, pair),
            Conflict::InGroup => breaks_a_chain(flow, pair)?.then_some(Harm::SameElements),
        };
        let is_shown = match conflict {
            Conflict::InGroup => false,
            Conflict::AfterRead => subject.run.meta().facts.lists_write_after_read,
            Conflict::AfterWrite => true,
        };
        if !is_shown && harm.is_none() {
            shared.push(pair);
            continue;
        }
        // Two tasks are reported once, and that explains every slot in which they meet.
        raced.extend([earlier, later]);
        if reported.insert((flow.access(earlier).task, flow.access(later).task)) {
            found.push((pair, harm));
        }
    }
    // A race that the bytes bear out is the likeliest to be the fault.
    found.sort_by_key(|&(_, harm)| harm.is_none());
    for (Unordered { earlier, later, .. }, harm) in found {
        let own = use_of(flow, later);
        let theirs = use_of(flow, earlier);
        let race = Race::Unordered { own, other: site(flow, earlier), theirs, harm };
        // A lost event may have been the one with the dependency.
        findings.add(harm.is_some() || !flow.has_losses(), race_at(flow, later, None, earlier, race));
    }
    for Unordered { earlier, later, conflict } in shared {
        let own = use_of(flow, later);
        let other = argument(flow, earlier);
        let race = match conflict {
            Conflict::InGroup => Race::InGroup { own, other },
            _ => {
                let came_after = began_before_end(flow.task_of(later), flow.task_of(earlier)) == Some(false);
                Race::Overwrites { slot: own.slot, reader: other, came_after }
            }
        };
        findings.add(false, race_at(flow, later, None, earlier, race));
    }

    note_gaps(flow, &races, findings);
    Ok(raced)
}

fn note_gaps(flow: &Flow, races: &Races, findings: &mut Findings<'_>) {
    if races.unplaced > 0 {
        findings.note(Kind::Unchecked, Gap::Unplaced(races.unplaced));
    }
    if flow.untracked_buffers() > 0 {
        findings.note(Kind::Unchecked, Gap::BuffersScattered(flow.untracked_buffers()));
    }
    if races.gave_up {
        findings.note(Kind::Unchecked, Gap::OrderUnknown);
    }
}

/// Whether the kernels' times show `one` to begin before `other` ends.
fn began_before_end(one: &Task, other: &Task) -> Option<bool> {
    let began = one.timing.as_ref()?.spans.iter().map(|span| span.start).min()?;
    Some(began < other.timing.as_ref()?.spans.iter().map(|span| span.end).max()?)
}

/// What shows that the later task of a pair wrote before the earlier one had read.
fn overwritten_too_soon(subject: &Subject<'_>, pair: Unordered) -> Option<Harm> {
    let flow = subject.flow;
    let Unordered { earlier: read, later: write, .. } = pair;
    let digest = |access, stage| subject.scan.image(access, stage).digest();
    let old = digest(write, Stage::Before);
    let new = digest(write, Stage::After);
    if new.is_some() && old == new {
        return None;
    }
    let is_same_place = flow.view(read) == flow.view(write);
    let got_new = is_same_place && new.is_some() && digest(read, Stage::Before) == new;
    if got_new {
        // With an earlier writer, the same bytes were written twice.
        return (flow.access(read).past == Set::UNWRITTEN).then_some(Harm::NewValues);
    }
    // A reader of a whole cache may well run beside the writer of a row that it does not use.
    let replaces_its_input =
        flow.access(read).past != Set::UNWRITTEN && !flow.sets.has_unwritten(flow.access(write).past);
    let ran_together = began_before_end(flow.task_of(write), flow.task_of(read)) == Some(true);
    (ran_together && (is_same_place || replaces_its_input)).then_some(Harm::RanTogether)
}

/// Whether two members of a group are really links of a chain. Tasks that add atomically never wait for each other,
/// and tasks with parts of their own do not all change one element.
fn breaks_a_chain(flow: &Flow, pair: Unordered) -> Result<bool> {
    let Some(group) = flow.group_of(pair.later).filter(|&group| flow.group_of(pair.earlier) == Some(group))
    else {
        return Ok(false);
    };
    let kernels = flow.task_of(pair.later).kernels;
    if flow.task_of(pair.earlier).kernels != kernels
        || !flow.is_chained(kernels, flow.access(pair.later).slot)
    {
        return Ok(false);
    }
    let mut members = flow.groups()[group].members.clone();
    members.retain(|&member| flow.task_of(member).kernels == kernels);
    let view = flow.view(pair.later);
    let elements: Vec<u64> = spread(view.numel(), 1024).collect();
    let footprints = Footprints::of(&[(flow, &members, view)], &elements)?;
    let is_common = |element| {
        let changed =
            (0..members.len()).filter(|&member| footprints.samples[0].at(member, element).is_seen());
        4 * changed.count() > 3 * members.len()
    };
    Ok(!footprints.has_bands() && (0..footprints.elements.len()).any(is_common))
}
