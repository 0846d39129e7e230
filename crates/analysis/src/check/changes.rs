//! Inputs that are not what their last writers left, and who can have changed them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use argtape_abi::Stage;
use argtape_flow::payloads::Pieces;
use argtape_flow::{AccessIx, Set};
use argtape_render::reason::Gap;
use rayon::prelude::*;

use super::scan::REPEATED;
use super::{Findings, Subject};
use crate::strays::{self, Change, Doubts};
use crate::{Kind, Result};

/// For a read that can be held against its writers, what it shares with every read that would give the same answer.
fn likeness(subject: &Subject<'_>, read: AccessIx) -> Option<(Set, u32, u64)> {
    let flow = subject.flow;
    let (access, image) = (flow.access(read), subject.scan.image(read, Stage::Before));
    if !strays::mirrors_writers(flow, read, image.has(REPEATED)) || subject.is_window(read) {
        return None;
    }
    Some((access.past, access.view, image.digest()?))
}

/// The changes, in the order of their readers.
pub(super) fn find(subject: &Subject<'_>, findings: &mut Findings<'_>) -> Result<Vec<Change>> {
    if !subject.run.meta().facts.only_tasks_write {
        return Ok(Vec::new());
    }
    let skipped = AtomicU64::new(0);
    let mut reads: Vec<AccessIx> =
        subject.flow.in_order().filter(|&read| likeness(subject, read).is_some()).collect();
    reads.sort_by_cached_key(|&read| likeness(subject, read));
    let one = |pieces: &mut Pieces, alike: &[AccessIx]| -> Result<Vec<Change>> {
        subject.progress.advance(0)?;
        let digest = |access, stage| Ok(subject.scan.image(access, stage).digest());
        let skip = || _ = skipped.fetch_add(alike.len() as u64, Relaxed);
        let found = Change::find(subject.flow, alike[0], digest, pieces, skip)?;
        Ok(found.iter().flat_map(|&found| alike.iter().map(move |&read| Change { read, ..found })).collect())
    };
    let alike = reads.par_chunk_by(|&a, &b| likeness(subject, a) == likeness(subject, b));
    let found = alike.map_init(Pieces::default, one).filter(|found| !found.as_ref().is_ok_and(Vec::is_empty));
    let mut changes = found.collect::<Result<Vec<_>>>()?.concat();
    changes.sort_by_key(|change| (subject.flow.step_of(change.read), change.read));
    if let skipped @ 1.. = skipped.into_inner() {
        findings.note(Kind::Unchecked, Gap::InputsScattered(skipped));
    }
    Ok(changes)
}

pub(super) fn report(subject: &Subject<'_>, findings: &mut Findings<'_>, changes: &[Change]) {
    let flow = subject.flow;
    let doubts = Doubts::of(flow, subject.has_peers);
    for (number, &change) in changes.iter().enumerate() {
        let doubt = doubts.about(flow, change);
        let is_fault = strays::is_fault(doubt);
        if findings.add(is_fault, change.finding(flow, doubt)) && is_fault && number < strays::MAX_SEARCHES {
            findings.suspects.extend(change.suspects(flow));
        }
    }
}
