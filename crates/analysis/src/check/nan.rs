//! Where NaNs are born, and whether they last.

use std::collections::HashSet;

use argtape_abi::{Role, Stage};
use argtape_format::text::count;
use argtape_format::{PIECE_BYTES, Run};
use argtape_numeric::{decode, position, value_shape};

use super::scan::{INF, NAN, NEGATIVE_INF, REPEATED, SEEN};
use super::{Detail, Finding, Findings, Kind, Subject};
use crate::Result;
use crate::lineage::{Fold, Set};
use crate::payloads::{Scratch, intact};

// Where the NaNs in some bytes come from, as bits.
const MADE: u8 = 1;
const GIVEN: u8 = 2;
/// In-out bytes with no producer: often uninitialised, and never read.
const JUNK: u8 = 4;
/// The bytes were not captured.
const UNSEEN: u8 = 8;

/// Where an infinity was born. A positive one goes before a negative one, which is often a mask.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct InfBirth {
    negative: bool,
    step: u32,
}

fn likelier(a: Option<InfBirth>, b: Option<InfBirth>) -> Option<InfBirth> {
    a.into_iter().chain(b).min()
}

struct Birth {
    write: u32,
    inf: Option<InfBirth>,
    /// What its task's inputs hold.
    inputs: u8,
}

/// `nan-origin`.
pub(super) fn origins(subject: &Subject<'_>, findings: &mut Findings<'_>) -> Result<()> {
    let Subject { lineage, scan, .. } = subject;
    let floats =
        || (0..lineage.accesses.len() as u32).filter(|&access| lineage.view(access).dtype().is_float());
    let unseen = floats()
        .filter(|&write| lineage.access(write).role.writes() && !scan.image(write, Stage::After).has(SEEN));
    if let unseen @ 1.. = unseen.count() {
        let outputs = count(unseen as u64, "output");
        findings.note(
            Kind::Unchecked,
            format!("{outputs} not checked for NaN: the capture has no whole copy and no fingerprint"),
        );
    }
    if lineage.accesses.is_empty() && lineage.task_count() > 0 {
        findings.note(Kind::Unchecked, "no tensor is recorded, so NaNs and races were not checked");
    }
    let unusual =
        |access| [Stage::Before, Stage::After].iter().any(|&stage| scan.image(access, stage).has(NAN | INF));
    if !floats().any(unusual) {
        return Ok(());
    }
    let (births, sources) = forward(subject, findings)?;
    let ends = backward(subject, &sources);
    for birth in births {
        let end = lineage
            .of_task(lineage.access(birth.write).task)
            .filter_map(|write| Some((ends[write as usize]?, write)))
            .min_by_key(|&(end, write)| (!scan.image(end, Stage::After).has(SEEN), write));
        let (fault, finding) = describe(subject, &birth, end.map(|end| end.0))?;
        findings.add(fault, finding);
    }
    Ok(())
}

/// The births, and for each write where its NaNs come from.
fn forward(subject: &Subject<'_>, findings: &mut Findings<'_>) -> Result<(Vec<Birth>, Vec<u8>)> {
    let Subject { lineage, scan, .. } = subject;
    let (mut sources, mut infs) = (vec![0u8; lineage.accesses.len()], vec![None; lineage.accesses.len()]);
    let (mut source_of, mut inf_of) =
        (Fold::new(&lineage.sets, 0, |a, b| a | b), Fold::new(&lineage.sets, None, likelier));
    let (mut births, mut given, mut first_inf) = (Vec::new(), None, None);
    for &task in lineage.order.sequence() {
        let scalars = scan.scalars[task as usize];
        let (mut inputs, mut input_infs, mut inf) =
            (if scalars & NAN != 0 { GIVEN } else { 0 }, scalars, None);
        let mut held = [0; argtape_abi::MAX_SLOTS];
        let accesses = || lineage.of_task(task).filter(|&access| lineage.view(access).dtype().is_float());
        for read in accesses() {
            let (access, image) = (lineage.access(read), scan.image(read, Stage::Before));
            let upstream = source_of.sum(access.past, &|write| sources[write as usize]);
            let unproduced = lineage.sets.has_unwritten(access.past);
            let own = match upstream & !UNSEEN {
                known if !image.has(SEEN) => {
                    known | (upstream & UNSEEN) | if unproduced { UNSEEN } else { 0 }
                }
                _ if !image.has(NAN) => 0,
                // A later block's copy can hold what an earlier block of this task wrote.
                0 if image.has(REPEATED) && access.role == Role::Inout => 0,
                0 if access.role.writes() && upstream == 0 => JUNK,
                0 => GIVEN,
                known => known,
            };
            held[access.slot.index()] = own;
            if access.role.reads() {
                inputs |= own;
                if own == GIVEN && upstream & GIVEN == 0 {
                    given.get_or_insert((read, upstream & UNSEEN != 0));
                }
                if image.has(INF | NEGATIVE_INF) || !image.has(SEEN) {
                    inf = likelier(inf, inf_of.sum(access.past, &|write| infs[write as usize]));
                }
                let junk = access.role == Role::Inout && access.past == Set::UNWRITTEN;
                input_infs |=
                    [INF, NEGATIVE_INF].into_iter().filter(|&bit| image.has(bit) && !junk).sum::<u8>();
            }
        }
        let mut born = false;
        for write in accesses().filter(|&write| lineage.access(write).role.writes()) {
            let (image, old) = (scan.image(write, Stage::After), held[lineage.access(write).slot.index()]);
            let passed_on = inputs & (MADE | GIVEN);
            sources[write as usize] = match () {
                () if !image.has(SEEN) => passed_on | UNSEEN,
                () if !image.has(NAN) => 0,
                () if old & !UNSEEN != 0
                    && scan.image(write, Stage::Before).has(NAN)
                    && first_new(subject, write)?.is_none() =>
                {
                    old
                }
                () if passed_on != 0 => passed_on,
                () => {
                    births.extend((!std::mem::replace(&mut born, true)).then_some(Birth {
                        write,
                        inf,
                        inputs,
                    }));
                    MADE
                }
            };
            if image.has(NAN) && sources[write as usize] & MADE != 0 {
                findings.carriers[task as usize].get_or_insert(lineage.access(write).slot);
            }
            let unchanged =
                image.digest().is_some() && image.digest() == scan.image(write, Stage::Before).digest();
            let new = |bit: u8, from: u8| image.has(bit) && input_infs & from == 0 && !unchanged;
            let step = lineage.order.step(task);
            infs[write as usize] = match () {
                () if new(INF, INF) && inf.is_none_or(|inf: InfBirth| inf.negative) => {
                    first_inf.get_or_insert(write);
                    Some(InfBirth { negative: false, step })
                }
                () if new(NEGATIVE_INF, INF | NEGATIVE_INF) && inf.is_none() => {
                    Some(InfBirth { negative: true, step })
                }
                () => inf.filter(|_| image.has(INF | NEGATIVE_INF) || !image.has(SEEN)),
            };
        }
    }
    let mut note = |access: u32, stage, what: &str| {
        let (task, slot) = (lineage.task_of(access), lineage.access(access).slot);
        let message = format!("{}, slot {slot}, {what}", subject.name(task));
        findings.add(false, Finding::new(Kind::Info, message).at(task, Some(slot), Some(stage)));
    };
    match given {
        Some((read, true)) => {
            note(read, Stage::Before, "reads a NaN from a task whose output was not captured")
        }
        Some((read, false)) => {
            note(read, Stage::Before, "reads a NaN that no task made: it came with the run's inputs")
        }
        None => {}
    }
    if let Some(write) = first_inf.filter(|_| births.is_empty()) {
        note(write, Stage::After, "is the first output with an Inf; no NaN comes of it");
    }
    Ok((births, sources))
}

/// For each write that may hold a NaN which a task made, an unread output that it reaches. One that
/// is seen to hold a NaN goes before one that was not captured.
fn backward(subject: &Subject<'_>, sources: &[u8]) -> Vec<Option<u32>> {
    let Subject { lineage, scan, .. } = subject;
    let may_hold =
        |access: u32, stage| scan.image(access, stage).has(NAN) || !scan.image(access, stage).has(SEEN);
    // An in-out over other bytes of an output does not use up that output's NaNs.
    let mut consumed = lineage.read_by(|role| role == Role::Input);
    let mut seen = HashSet::new();
    for read in lineage
        .in_order()
        .filter(|&read| lineage.access(read).role == Role::Inout && may_hold(read, Stage::Before))
    {
        lineage.sets.walk(lineage.access(read).past, &mut |set| seen.insert(set), &mut |write| {
            consumed[write as usize] = true
        });
    }
    let (left, mut ends) = (lineage.left_at_end(), vec![None; sources.len()]);
    for captured in [true, false] {
        seen.clear();
        for &task in lineage.order.sequence().iter().rev() {
            let mut end = None;
            for write in lineage.of_task(task).filter(|&write| sources[write as usize] & MADE != 0) {
                let at = write as usize;
                let is_end =
                    left[at] && !consumed[at] && scan.image(write, Stage::After).has(SEEN) == captured;
                ends[at] = ends[at].or(is_end.then_some(write));
                end = end.or(ends[at]);
            }
            let Some(end) = end else { continue };
            for read in lineage
                .of_task(task)
                .filter(|&read| lineage.access(read).role.reads() && may_hold(read, Stage::Before))
            {
                lineage.sets.walk(lineage.access(read).past, &mut |set| seen.insert(set), &mut |write| {
                    if sources[write as usize] & MADE != 0 {
                        ends[write as usize].get_or_insert(end);
                    }
                });
            }
        }
    }
    ends
}

/// The flat index of the first NaN in an output that was not there before the task. Where the bytes
/// are not at hand, only an unchanged digest shows that there is none.
fn first_new(subject: &Subject<'_>, write: u32) -> Result<Option<Option<u64>>> {
    let [before, after] = [Stage::Before, Stage::After].map(|stage| subject.scan.image(write, stage));
    if after.digest().is_some() && before.digest() == after.digest() && !before.has(REPEATED) {
        return Ok(None);
    }
    let whole = |stage| {
        Ok::<_, crate::Error>(
            subject.lineage.record(write, stage)?.and_then(|record| Run::whole(&record).ok().cloned()),
        )
    };
    let Some(new) = whole(Stage::After)? else { return Ok(Some(None)) };
    let (old, dtype) =
        (whole(Stage::Before)?.filter(|_| before.has(NAN)), subject.lineage.view(write).dtype());
    let values = |stored, index| {
        let mut values = Vec::new();
        intact(Scratch::read(subject.run, stored, index))?.inspect(|piece| decode(dtype, piece, &mut values));
        Ok::<_, crate::Error>(values)
    };
    for index in 0..new.piece_count() {
        let old = old.as_ref().map(|old| values(old, index)).transpose()?.unwrap_or_default();
        let is_new =
            |&(at, value): &(usize, f64)| value.is_nan() && !old.get(at).is_some_and(|old| old.is_nan());
        if let Some((at, _)) = values(&new, index)?.into_iter().enumerate().find(is_new) {
            return Ok(Some(Some(index * (PIECE_BYTES / dtype.size()) as u64 + at as u64)));
        }
    }
    Ok(None)
}

fn describe(subject: &Subject<'_>, birth: &Birth, end: Option<u32>) -> Result<(bool, Finding)> {
    let lineage = subject.lineage;
    let (task, slot, view) =
        (lineage.task_of(birth.write), lineage.access(birth.write).slot, lineage.view(birth.write));
    let shape: Vec<u64> = view.shape().iter().map(|&len| len.into()).collect();
    let position =
        first_new(subject, birth.write)?.flatten().map(|at| position(&value_shape(view.dtype(), &shape), at));
    let mut message = format!("{}, made a NaN in slot {slot}", subject.name(task));
    message.extend(position.iter().map(|position| format!(" at {position:?}")));
    let inf = birth.inf.map(|inf| lineage.order.task(lineage.order.sequence()[inf.step as usize]));
    message.extend(inf.map(|inf| format!(", from an Inf born in {}", subject.name(inf))));
    let certain = end.filter(|&end| subject.scan.image(end, Stage::After).has(SEEN));
    message += &match end.map(|end| (lineage.task_of(end).id, lineage.access(end).slot)) {
        Some((id, _)) if certain.is_some() && id == task.id => "; no later task reads it".into(),
        Some((id, slot)) if certain.is_some() => {
            format!("; it reaches slot {slot} of task {id}, which no later task reads")
        }
        Some((id, slot)) => {
            format!("; whether it reaches slot {slot} of task {id} is unknown, since that was not captured")
        }
        None => "; it dies before any result".into(),
    };
    if birth.inputs & UNSEEN != 0 || lineage.hides_tensors[lineage.access(birth.write).task as usize] {
        message += ". Not all its inputs were captured, so the NaN may be older";
    } else if birth.inputs & JUNK != 0 {
        message += ". It was also given a NaN in in-out bytes that no task wrote";
    }
    let detail = Detail::Nan {
        inf_task: inf.map(|inf| inf.id),
        position,
        reaches: certain.map(|end| lineage.task_of(end).id),
    };
    Ok((
        certain.is_some(),
        Finding::new(Kind::NanOrigin, message).at(task, Some(slot), Some(Stage::After)).with(detail),
    ))
}
