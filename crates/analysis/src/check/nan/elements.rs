//! Which elements hold the NaNs, where knowing that a tensor has some is not enough.

use std::collections::{HashMap, HashSet};

use argtape_abi::Stage;
use argtape_flow::payloads::{Scratch, intact};
use argtape_flow::{AccessIx, Flow, Samples};
use argtape_model::PIECE_BYTES;
use argtape_numeric::decoded;

use crate::Result;
use crate::check::scan::{NAN, REPEATED};
use crate::check::subject::Subject;

/// The members of groups that can have written a NaN which is still there once their group has settled. Each comes
/// with the other members that can have written all its NaNs; none, if some can only be its own.
pub(super) type Shared = HashMap<AccessIx, Vec<AccessIx>>;

/// The flat index of the first NaN in an output that was not there before the task. Where the bytes are not at
/// hand, only an unchanged digest shows that there is none.
pub(super) fn first_new(subject: &Subject<'_>, write: AccessIx) -> Result<Option<Option<u64>>> {
    let flow = subject.flow;
    let [before, after] = [Stage::Before, Stage::After].map(|stage| subject.scan.image(write, stage));
    if after.digest().is_some() && before.digest() == after.digest() && !before.has(REPEATED) {
        return Ok(None);
    }
    let Some(new) = flow.stored(write, Stage::After)? else { return Ok(Some(None)) };
    let old = if before.has(NAN) { flow.stored(write, Stage::Before)? } else { None };
    let dtype = flow.view(write).dtype();
    let piece = |stored, index| -> Result<Vec<f64>> {
        Ok(intact(Scratch::read(subject.run, stored, index))?
            .map(|piece| decoded(dtype, &piece))
            .unwrap_or_default())
    };
    for index in 0..new.piece_count() {
        let old = old.as_ref().map(|old| piece(old, index)).transpose()?.unwrap_or_default();
        let is_new =
            |&(at, value): &(usize, f64)| value.is_nan() && !old.get(at).is_some_and(|old| old.is_nan());
        if let Some((at, _)) = piece(&new, index)?.into_iter().enumerate().find(is_new) {
            return Ok(Some(Some(index * (PIECE_BYTES / dtype.size()) as u64 + at as u64)));
        }
    }
    Ok(None)
}

/// Whether the NaNs in `read`, which no task made, can be behind those in `write`. `has_new` says whether that has
/// any which it did not hold before.
pub(super) fn spoils(subject: &Subject<'_>, read: AccessIx, write: AccessIx, has_new: bool) -> Result<bool> {
    let flow = subject.flow;
    if read == write {
        return accumulates(subject, write, has_new);
    }
    let past = flow.access(read).past;
    let is_partly_written = flow.sets.has_unwritten(past) && !flow.sets.list(past).is_empty();
    let (Some(input), Some(output)) =
        (flow.recorded(read, Stage::Before)?, flow.recorded(write, Stage::After)?)
    else {
        return Ok(true);
    };
    let [input, output] = [(read, input), (write, output)].map(|(access, bytes)| {
        decoded(flow.view(access).dtype(), &bytes).iter().map(|value| value.is_nan()).collect::<Vec<_>>()
    });
    let share = |nans: &[bool]| nans.iter().filter(|&&nan| nan).count() as f64 / nans.len().max(1) as f64;
    let row = flow.view(read).shape().last().map_or(1, |&len| len.max(1) as usize);
    let fills_rows = input.len() > row && input.chunks(row).all(|row| row.iter().all(|&nan| nan == row[0]));
    // A row of NaNs that is used spoils at least a row of what is made of it.
    let output_row = flow.view(write).shape().last().map_or(1, |&len| len as usize).min(row);
    let is_less_than_a_row = output.iter().filter(|&&nan| nan).count() < output_row;
    let is_unused = (fills_rows || is_partly_written) && is_less_than_a_row && share(&output) < share(&input);
    Ok(!is_unused)
}

/// Whether an in-out keeps its NaNs because the task adds to them, and not because it leaves those elements alone.
fn accumulates(subject: &Subject<'_>, inout: AccessIx, has_new: bool) -> Result<bool> {
    let flow = subject.flow;
    let (Some(before), Some(after)) =
        (flow.recorded(inout, Stage::Before)?, flow.recorded(inout, Stage::After)?)
    else {
        return Ok(false);
    };
    let [before, after] = [before, after].map(|bytes| decoded(flow.view(inout).dtype(), &bytes));
    let pairs = || before.iter().zip(&after);
    let overwrites_a_nan = pairs().any(|(old, new)| old.is_nan() && !new.is_nan());
    let mut numbers = pairs().filter(|(old, _)| !old.is_nan()).peekable();
    let adds = if numbers.peek().is_some() {
        // A task that changes nearly every other element does not pick its way around the NaNs, unless they are whole
        // rows that are not its own.
        let (all, changed) =
            numbers.fold((0, 0), |(all, changed), (old, new)| (all + 1, changed + usize::from(old != new)));
        let kept: Vec<bool> = before.iter().map(|old| old.is_nan()).collect();
        let is_a_tail = kept.is_sorted() && kept.iter().filter(|&&nan| nan).count() > 1;
        10 * changed >= 9 * all && !is_a_tail
    } else {
        // Nothing shows but NaNs, so it is judged by whether the task has anything else to show for its work.
        changes_nothing_else(subject, inout)
    };
    Ok(adds && !overwrites_a_nan && !has_new)
}

fn changes_nothing_else(subject: &Subject<'_>, inout: AccessIx) -> bool {
    let mut others = subject.flow.writes_of(subject.flow.access(inout).task).filter(|&other| other != inout);
    others.all(|other| subject.scan.image(other, Stage::After).has(NAN))
}

pub(super) fn writers_of_nans(subject: &Subject<'_>) -> Result<Shared> {
    let flow = subject.flow;
    let mut shared = Shared::default();
    for group in flow.groups() {
        let mut members = group.members.clone();
        members.retain(|&member| subject.scan.image(member, Stage::After).has(NAN));
        members.sort_by_key(|&member| flow.access(member).view);
        for alike in members.chunk_by(|&a, &b| flow.access(a).view == flow.access(b).view) {
            add_writers(flow, alike, &mut shared)?;
        }
    }
    Ok(shared)
}

/// `members` have one view, and a NaN in their records.
fn add_writers(flow: &Flow, members: &[AccessIx], shared: &mut Shared) -> Result<()> {
    let Some(settled) = flow.settled(members[0])? else {
        shared.extend(members.iter().map(|&member| (member, members.to_vec())));
        return Ok(());
    };
    let settled = decoded(flow.view(members[0]).dtype(), &settled);
    let nans: Vec<u64> = (0..).zip(settled).filter(|(_, value)| value.is_nan()).map(|(at, _)| at).collect();
    let mut known = HashSet::new();
    for (element, mut writers) in flow.writers_of(members[0], &nans)? {
        if !known.insert(writers.clone()) {
            continue;
        }
        // Only those that found a number there and left a NaN can have made it.
        let samples = Samples::take(flow, &writers, flow.view(members[0]), &[element])?;
        let made_it = |&number: &usize| {
            let change = samples.at(number, 0);
            change.after.is_none_or(f64::is_nan) && !change.before.is_some_and(f64::is_nan)
        };
        let makers: Vec<AccessIx> =
            (0..writers.len()).filter(made_it).map(|number| writers[number]).collect();
        if makers.is_empty() {
            writers.truncate(1);
        } else {
            writers = makers;
        }
        for &writer in &writers {
            let others: Vec<AccessIx> = writers.iter().copied().filter(|&other| other != writer).collect();
            let known = shared.entry(writer).or_insert_with(|| others.clone());
            known.retain(|other| others.contains(other));
        }
    }
    Ok(())
}
