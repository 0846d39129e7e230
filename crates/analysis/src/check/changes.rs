//! Inputs that are not what their last writers left, and who can have changed them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use argtape_abi::Stage;
use argtape_flow::payloads::Pieces;
use argtape_flow::{AccessIx, Flow, Mirror, Part, Set};
use argtape_render::reason::Gap;
use rayon::prelude::*;

use super::findings::Findings;
use super::scan::REPEATED;
use super::subject::Subject;
use crate::strays::{self, Change, Doubts};
use crate::{Kind, Result};

/// A buffer is mirrored from this many reads of several writers on.
const MIN_MIRRORED_READS: usize = 16;
/// The most bytes of a mirror, and of a view that is held against one.
const MAX_MIRRORED_BYTES: u64 = 64 << 20;

/// A buffer whose reads are cheaper to hold against one copy of it than against each of their writers.
struct Mirrored {
    accesses: Vec<AccessIx>,
    span: Range<u64>,
}

fn has_several_writers(flow: &Flow, read: AccessIx) -> bool {
    matches!(flow.sets.part(flow.access(read).past), Part::Union(..))
}

/// By the buffer's number.
fn mirrored(flow: &Flow, reads: &[AccessIx]) -> BTreeMap<Option<u32>, Mirrored> {
    let mut wide: BTreeMap<Option<u32>, Vec<AccessIx>> = BTreeMap::new();
    for &read in reads.iter().filter(|&&read| has_several_writers(flow, read)) {
        wide.entry(flow.access(read).buffer).or_default().push(read);
    }
    wide.retain(|_, reads| reads.len() >= MIN_MIRRORED_READS);
    let mut all = wide.clone();
    for write in flow.in_order().filter(|&access| flow.access(access).role.writes()) {
        if let Some(accesses) = all.get_mut(&flow.access(write).buffer) {
            accesses.push(write);
        }
    }
    let worthwhile = |(buffer, mut accesses): (Option<u32>, Vec<AccessIx>)| {
        let bytes = |&access: &AccessIx| flow.view(access).bytes();
        let spans = accesses.iter().map(|&access| flow.view(access).span());
        let span = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
        if accesses.iter().map(bytes).chain([span.end - span.start]).any(|it| it > MAX_MIRRORED_BYTES) {
            return None;
        }
        let (reads, writes) = accesses.split_at(wide[&buffer].len());
        if reads.iter().map(bytes).sum::<u64>() < writes.iter().map(bytes).sum() {
            return None;
        }
        accesses.sort_unstable_by_key(|&access| (flow.step_of(access), access));
        accesses.dedup();
        Some((buffer, Mirrored { accesses, span }))
    };
    all.into_iter().filter_map(worthwhile).collect()
}

impl Mirrored {
    fn changes(&self, subject: &Subject<'_>) -> Result<Vec<Change>> {
        let flow = subject.flow;
        let mut mirror = Mirror::new(flow, self.span.clone());
        let mut changes = Vec::new();
        for own in self.accesses.chunk_by(|&a, &b| flow.access(a).task == flow.access(b).task) {
            subject.progress.advance(0)?;
            for &read in own.iter().filter(|&&read| has_several_writers(flow, read)) {
                let Some((.., digest)) = read_key(subject, read) else { continue };
                let found = mirror.change(read, digest)?;
                changes.extend(found.map(|(write, at)| Change { read, write, at: Some(at) }));
            }
            for &write in own.iter().filter(|&&write| flow.access(write).role.writes()) {
                mirror.write(write)?;
            }
        }
        Ok(changes)
    }
}

/// For a read that can be held against its writers, what it shares with every read that would give the same answer.
fn read_key(subject: &Subject<'_>, read: AccessIx) -> Option<(Set, u32, u64)> {
    let flow = subject.flow;
    let access = flow.access(read);
    let image = subject.scan.image(read, Stage::Before);
    if !strays::mirrors_writers(flow, read, image.has(REPEATED)) || subject.is_window(read) {
        return None;
    }
    Some((access.past, access.view, image.digest()?))
}

/// Whether a read can be held against its writers, and has not simply the digest of the only one.
fn is_open(subject: &Subject<'_>, read: AccessIx) -> bool {
    let flow = subject.flow;
    let Some((past, view, digest)) = read_key(subject, read) else { return false };
    let Part::Write(write) = flow.sets.part(past) else { return true };
    flow.access(write).view != view || subject.scan.image(write, Stage::After).digest() != Some(digest)
}

/// The changes, in the order of their readers.
pub(super) fn find(subject: &Subject<'_>, findings: &mut Findings<'_>) -> Result<Vec<Change>> {
    if !subject.run.meta().facts.only_tasks_write {
        return Ok(Vec::new());
    }
    let skipped = AtomicU64::new(0);
    let mut reads: Vec<AccessIx> = subject.flow.in_order().filter(|&read| is_open(subject, read)).collect();
    let mirrored = mirrored(subject.flow, &reads);
    reads.retain(|&read| {
        !(has_several_writers(subject.flow, read) && mirrored.contains_key(&subject.flow.access(read).buffer))
    });
    reads.sort_by_cached_key(|&read| read_key(subject, read));
    let one = |pieces: &mut Pieces, alike: &[AccessIx]| -> Result<Vec<Change>> {
        subject.progress.advance(0)?;
        let digest = |access, stage| Ok(subject.scan.image(access, stage).digest());
        let skip = || _ = skipped.fetch_add(alike.len() as u64, Relaxed);
        let found = Change::find(subject.flow, alike[0], digest, pieces, skip)?;
        Ok(found.iter().flat_map(|&found| alike.iter().map(move |&read| Change { read, ..found })).collect())
    };
    let alike = reads.par_chunk_by(|&a, &b| read_key(subject, a) == read_key(subject, b));
    let found = alike.map_init(Pieces::default, one).filter(|found| !found.as_ref().is_ok_and(Vec::is_empty));
    let mut changes = found.collect::<Result<Vec<_>>>()?.concat();
    let found = mirrored.par_iter().map(|(_, buffer)| buffer.changes(subject));
    changes.extend(found.collect::<Result<Vec<_>>>()?.concat());
    changes.sort_by_key(|change| (subject.flow.step_of(change.read), change.read));
    if let skipped @ 1.. = skipped.into_inner() {
        findings.note(Kind::Unchecked, Gap::InputsScattered(skipped));
    }
    Ok(changes)
}

pub(super) fn report(subject: &Subject<'_>, findings: &mut Findings<'_>, changes: &[Change]) {
    let flow = subject.flow;
    let doubts = Doubts::of(flow, subject.capture.runs());
    for (number, &change) in changes.iter().enumerate() {
        let doubt = doubts.about(flow, change);
        let is_fault = strays::is_fault(doubt);
        if findings.add(is_fault, change.finding(flow, doubt)) && is_fault && number < strays::MAX_SEARCHES {
            findings.suspects.extend(change.suspects(flow));
        }
    }
}
