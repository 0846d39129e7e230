//! Inputs that are not what their last writers left, and who can have changed them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use argtape_abi::Stage;
use argtape_flow::payloads::Pieces;
use argtape_flow::{AccessIx, Evidence, Held, Part, Seen, Set};
use argtape_render::reason::{Doubt, Gap, Race};
use rayon::prelude::*;

use super::scan::REPEATED;
use super::{Findings, Subject};
use crate::{Detail, Finding, Kind, Result, strays};

/// A read that should hold the bytes of a write, and does not.
#[derive(Clone, Copy)]
pub(super) struct Change {
    pub read: AccessIx,
    write: AccessIx,
    /// The first byte of the read's payload that differs, if the bytes were kept.
    at: Option<u64>,
}

/// For a read that can be held against its writers, what it shares with every read that would give the same answer.
fn likeness(subject: &Subject<'_>, read: AccessIx) -> Option<(Set, u32, u64)> {
    let flow = subject.flow;
    let (access, image) = (flow.access(read), subject.scan.image(read, Stage::Before));
    // Copies taken between a task's blocks hold some of its own writes.
    let holds_own_writes = image.has(REPEATED)
        && flow.writes_of(access.task).any(|own| flow.access(own).buffer == access.buffer);
    let has_writers = access.role.reads() && access.by == Evidence::Address && access.past != Set::UNWRITTEN;
    if !has_writers || holds_own_writes || access.seen != Seen::AsRecorded || subject.is_window(read) {
        return None;
    }
    Some((access.past, access.view, image.digest()?))
}

/// `read` has a [`likeness`]. `skip` is called if it is past what can be compared.
fn change(
    subject: &Subject<'_>,
    read: AccessIx,
    pieces: &mut Pieces,
    skip: impl FnOnce(),
) -> Result<Option<Change>> {
    let Subject { flow, scan, .. } = subject;
    let access = flow.access(read);
    let mut by_digest = None;
    if let Part::Write(write) = flow.sets.part(access.past)
        && flow.access(write).view == access.view
        && flow.group_of(write).is_none()
        && let Some(theirs) = scan.image(write, Stage::After).digest()
    {
        if scan.image(read, Stage::Before).digest() == Some(theirs) {
            return Ok(None);
        }
        by_digest = Some(Change { read, write, at: None });
    }
    if flow.stored(read, Stage::Before)?.is_none() {
        return Ok(by_digest);
    }
    Ok(match flow.compare(read, &flow.writes(access.past), pieces)? {
        Held::Changed { write, at } => Some(Change { read, write, at: Some(at) }),
        Held::Same { .. } => by_digest,
        Held::Skipped => {
            if by_digest.is_none() {
                skip();
            }
            by_digest
        }
    })
}

/// The changes, in the order of their readers.
pub(super) fn find(subject: &Subject<'_>, findings: &mut Findings<'_>) -> Result<Vec<Change>> {
    let skipped = AtomicU64::new(0);
    let mut reads: Vec<AccessIx> =
        subject.flow.in_order().filter(|&read| likeness(subject, read).is_some()).collect();
    reads.sort_by_cached_key(|&read| likeness(subject, read));
    let one = |pieces: &mut Pieces, alike: &[AccessIx]| -> Result<Vec<Change>> {
        subject.progress.advance(0)?;
        let found = change(subject, alike[0], pieces, || _ = skipped.fetch_add(alike.len() as u64, Relaxed))?;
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
    let hiding = flow.order.sequence().iter().filter(|&&task| flow.hides_tensors(task));
    let hiding: Vec<u32> = hiding.map(|&task| flow.order.step(task)).collect();
    let lacks_tasks =
        flow.has_losses() || flow.records_marks_only() && !subject.run.meta().facts.lists_every_task;
    let lacks_tasks = lacks_tasks || subject.run.meta().facts.is_subset;
    for (number, &Change { read, write, at }) in changes.iter().enumerate() {
        let next_hiding = hiding.get(hiding.partition_point(|&step| step <= flow.step_of(write)));
        let doubt = if subject.has_peers {
            Some(Doubt::Peer)
        } else if lacks_tasks || next_hiding.is_some_and(|&step| step < flow.step_of(read)) {
            Some(Doubt::Unrecorded)
        } else {
            (!subject.run.summary().checksums).then_some(Doubt::File)
        };
        let is_fault = matches!(doubt, None | Some(Doubt::File));

        let (view, own, writer) = (flow.view(read), subject.argument(read), subject.argument(write));
        let position =
            at.map(|at| view.unravel(at / view.dtype().size() as u64)[..view.shape().len()].to_vec());
        let detail = Detail::Race { other_task: writer.site.task, other_slot: writer.slot };
        let race = Race::Changed { slot: own.slot, writer, position, doubt };
        let finding = Finding::new(Kind::Race, race).at(own.site, Some(own.slot), Some(Stage::Before));
        if findings.add(is_fault, finding.with(detail)) && is_fault && number < strays::MAX_SEARCHES {
            findings.suspects.extend(strays::suspects(flow, read, at, Some(flow.access(write).task)));
        }
    }
}
