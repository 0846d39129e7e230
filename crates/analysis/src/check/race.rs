//! Tasks that touch the same bytes in no fixed order, and bytes that change between two tasks.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use argtape_abi::{Role, Stage};
use argtape_format::text::count;
use argtape_format::{Origin, Run};
use rayon::prelude::*;

use super::scan::REPEATED;
use super::{Detail, Finding, Findings, Kind, Subject};
use crate::lineage::{Comparison, Fold, Part, Set};
use crate::order::Marks;
use crate::payloads::Pieces;
use crate::{Evidence, Lineage, Result};

/// Steps of search for each task, edge and slot of a run. Real graphs need about one.
const STEPS: u64 = 128;

/// Looks for a write that no dependency orders with a task.
struct Search<'a> {
    lineage: &'a Lineage,
    /// Whether the writes come after the task.
    ahead: bool,
    /// For a set of writes, the marks that hold for all of them.
    marks: Fold<'a, Marks>,
    budget: u64,
    gave_up: bool,
}

impl<'a> Search<'a> {
    fn new(lineage: &'a Lineage, ahead: bool) -> Self {
        let marks = match ahead {
            true => Fold::new(&lineage.sets, Marks::default().map(|_| u32::MAX), |a, b| {
                std::array::from_fn(|path| a[path].min(b[path]))
            }),
            false => Fold::new(&lineage.sets, Marks::default(), |a, b| {
                std::array::from_fn(|path| a[path].max(b[path]))
            }),
        };
        let size = lineage.task_count() + lineage.order.edge_count() + lineage.accesses.len();
        Self { lineage, ahead, marks, budget: STEPS * size as u64 + (1 << 22), gave_up: false }
    }

    fn unordered(&mut self, task: u32, writes: Set) -> Option<u32> {
        let (lineage, ahead) = (self.lineage, self.ahead);
        match lineage.sets.part(writes) {
            Part::Unwritten => None,
            Part::Write(write) => {
                let other = lineage.access(write).task;
                let (earlier, later) = if ahead { (task, other) } else { (other, task) };
                let known = [earlier, later].iter().all(|&task| lineage.order.task(task).deps.is_some());
                let ordered = known.then(|| lineage.order.reaches(earlier, later, &mut self.budget))?;
                self.gave_up |= ordered.is_none();
                (ordered == Some(false)).then_some(write)
            }
            Part::Union(left, right) => {
                let all = self.marks.sum(writes, &|write| {
                    let (first_below, last_above) = lineage.order.marks(lineage.access(write).task);
                    if ahead { last_above } else { first_below }
                });
                let (first_below, last_above) = lineage.order.marks(task);
                let (earlier, later) = if ahead { (first_below, all) } else { (all, last_above) };
                if earlier.iter().zip(later).any(|(&first, last)| first <= last) {
                    return None;
                }
                self.gave_up |= self.budget == 0;
                self.budget = self.budget.checked_sub(1)?;
                self.unordered(task, left).or_else(|| self.unordered(task, right))
            }
        }
    }
}

/// Two tasks touch the same bytes, one writes, and no dependency orders them. Returns the slots that
/// it reported.
fn unordered(subject: &Subject<'_>, findings: &mut Findings<'_>, changed: &HashSet<u32>) -> HashSet<u32> {
    let lineage = subject.lineage;
    let (mut behind, mut ahead) = (Search::new(lineage, false), Search::new(lineage, true));
    let simpler = subject.run.meta().origin == Origin::Simpler;
    let (mut unplaced, mut overwrites, mut raced) = (0, Vec::new(), HashSet::new());
    let mut reported = HashSet::new();
    for own in lineage.in_order().filter(|&own| lineage.view(own).numel() > 0) {
        let access = lineage.access(own);
        if access.buffer.is_none() || lineage.task_of(own).deps.is_none() {
            // An output that no task is known to touch again has no address in a dump, and no race.
            unplaced += u64::from(access.role.reads() || lineage.task_of(own).deps.is_none());
            continue;
        }
        // Signals order the use of a window by calls, and the calls have checks of their own.
        let by_calls = |&other: &u32| {
            is_window(lineage, own) && [own, other].iter().all(|&access| lineage.task_of(access).communicates)
        };
        let earlier =
            (access.by == Evidence::Address).then(|| behind.unordered(access.task, access.past)).flatten();
        let later =
            (access.role == Role::Input).then(|| ahead.unordered(access.task, access.future)).flatten();
        let (earlier, later) = (earlier.filter(|it| !by_calls(it)), later.filter(|it| !by_calls(it)));
        for (first, second) in
            earlier.map(|write| (write, own)).into_iter().chain(later.map(|write| (own, write)))
        {
            let harm = match () {
                () if changed.contains(&own) => {
                    "; the bytes show harm: the reader did not get what was written for it"
                }
                () if first == own && read_the_overwrite(subject, own, second) => {
                    "; the bytes show harm: the reader got the new values"
                }
                () => "",
            };
            if simpler && first == own && harm.is_empty() {
                overwrites.push((first, second));
            } else if reported.insert((lineage.access(first).task, lineage.access(second).task)) {
                // A lost event may have been the one with the dependency.
                findings.add(
                    subject.run.summary().lost.events == 0 || !harm.is_empty(),
                    conflict(subject, first, second, harm),
                );
                raced.insert(own);
            }
        }
    }
    if let Some(&(first, second)) = overwrites.first() {
        let cases = count(overwrites.len() as u64, "such case");
        let why =
            format!("; simpler leaves out write-after-read edges, and the bytes show no harm ({cases})");
        findings.add(false, conflict(subject, first, second, &why));
    }
    if unplaced > 0 {
        let lacks = if simpler { " (a dump has them only with deps.json)" } else { "" };
        let slots = count(unplaced, "slot");
        findings.note(
            Kind::Unchecked,
            format!("{slots} not checked for races: addresses or dependencies are unknown{lacks}"),
        );
    }
    if lineage.untracked_buffers > 0 {
        let buffers = count(lineage.untracked_buffers, "buffer");
        findings.note(
            Kind::Unchecked,
            format!("{buffers} not checked for races: the views are too scattered to follow"),
        );
    }
    if behind.gave_up || ahead.gave_up {
        findings.note(
            Kind::Unchecked,
            "some pairs of tasks not checked for races: the search for their order took too long",
        );
    }
    raced
}

/// Other ranks change a window's bytes between any two tasks.
fn is_window(lineage: &Lineage, access: u32) -> bool {
    lineage.buffer_of(access).is_some_and(|buffer| lineage.run.meta().window_of(buffer).is_some())
}

fn conflict(subject: &Subject<'_>, first: u32, second: u32, more: &str) -> Finding {
    let lineage = subject.lineage;
    let does = |access: u32| if lineage.access(access).role.writes() { "writes" } else { "reads" };
    let (task, other) = (lineage.task_of(second), lineage.task_of(first));
    let (slot, other_slot) = (lineage.access(second).slot, lineage.access(first).slot);
    let message = format!(
        "{}, {} through slot {slot} bytes that {}, {} through slot {other_slot}, and no dependency orders them{more}",
        subject.name(task),
        does(second),
        subject.name(other),
        does(first),
    );
    Finding::new(Kind::Race, message)
        .at(task, Some(slot), None)
        .with(Detail::Race { other_task: other.id, other_slot })
}

/// Whether a read with no earlier writer holds just what a later write left.
fn read_the_overwrite(subject: &Subject<'_>, read: u32, write: u32) -> bool {
    let digest = |access, stage| subject.scan.image(access, stage).digest();
    let new = digest(write, Stage::After);
    subject.lineage.access(read).past == Set::UNWRITTEN
        && subject.lineage.view(read) == subject.lineage.view(write)
        && new.is_some()
        && digest(read, Stage::Before) == new
        && digest(write, Stage::Before) != new
}

/// A write whose bytes a read should hold and does not, and where in its payload if that is known.
type Change = (u32, Option<u64>);

/// For a read that can be held against its writers, what it shares with every read that would give
/// the same answer.
fn reading(subject: &Subject<'_>, read: u32) -> Option<(Set, u32, u64)> {
    let lineage = subject.lineage;
    let (access, image) = (lineage.access(read), subject.scan.image(read, Stage::Before));
    let rewrites = |own| lineage.access(own).role.writes() && lineage.access(own).buffer == access.buffer;
    // Copies taken between a task's blocks hold some of its own writes.
    let mixed = image.has(REPEATED) && lineage.of_task(access.task).any(rewrites);
    let comparable = access.role.reads() && access.by == Evidence::Address && access.past != Set::UNWRITTEN;
    Some((
        access.past,
        access.view,
        image.digest().filter(|_| comparable && !mixed && !is_window(lineage, read))?,
    ))
}

/// `read` has a [`reading`]. `skip` is called if it is past what can be compared.
fn change(
    subject: &Subject<'_>,
    read: u32,
    pieces: &mut Pieces,
    skip: impl FnOnce(),
) -> Result<Option<Change>> {
    let Subject { lineage, scan, .. } = subject;
    let (access, mut by_digest) = (lineage.access(read), None);
    if let Part::Write(write) = lineage.sets.part(access.past)
        && lineage.access(write).view == access.view
        && let Some(theirs) = scan.image(write, Stage::After).digest()
    {
        if scan.image(read, Stage::Before).digest() == Some(theirs) {
            return Ok(None);
        }
        by_digest = Some((write, None));
    }
    let has_bytes = lineage.record(read, Stage::Before)?.is_some_and(|record| Run::whole(&record).is_ok());
    let writes = if has_bytes || by_digest.is_some() { lineage.writes(access.past) } else { Vec::new() };
    if writes.iter().any(|&write| lineage.task_of(write).early_dispatch) {
        return Ok(None);
    }
    Ok(match lineage.compare(read, &writes, pieces)? {
        Comparison::Changed { write, at } => Some((write, Some(at))),
        Comparison::Same { .. } => by_digest,
        Comparison::Skipped => by_digest.or_else(|| {
            skip();
            None
        }),
    })
}

/// The reads that do not hold what their last writers left, in order.
fn changes(subject: &Subject<'_>, findings: &mut Findings<'_>) -> Result<Vec<(u32, Change)>> {
    let skipped = AtomicU64::new(0);
    let mut reads: Vec<u32> =
        subject.lineage.in_order().filter(|&read| reading(subject, read).is_some()).collect();
    reads.sort_by_cached_key(|&read| reading(subject, read));
    let one = |pieces: &mut Pieces, alike: &[u32]| -> Result<Vec<(u32, Change)>> {
        subject.progress.advance(0)?;
        let found = change(subject, alike[0], pieces, || _ = skipped.fetch_add(alike.len() as u64, Relaxed))?;
        Ok(found.iter().flat_map(|&found| alike.iter().map(move |&read| (read, found))).collect())
    };
    let alike = reads.par_chunk_by(|&a, &b| reading(subject, a) == reading(subject, b));
    let found = alike.map_init(Pieces::default, one).filter(|found| !found.as_ref().is_ok_and(Vec::is_empty));
    let mut changes = found.collect::<Result<Vec<_>>>()?.concat();
    changes.sort_by_key(|&(read, _)| (subject.lineage.order.step(subject.lineage.access(read).task), read));
    if let skipped @ 1.. = skipped.into_inner() {
        let inputs = count(skipped, "input");
        findings.note(
            Kind::Unchecked,
            format!(
                "{inputs} not compared with what was written there: the views are too scattered to follow"
            ),
        );
    }
    Ok(changes)
}

/// `race`, of both sorts. A slot is reported once.
pub(super) fn races(subject: &Subject<'_>, findings: &mut Findings<'_>) -> Result<()> {
    let mut changes = changes(subject, findings)?;
    let raced = unordered(subject, findings, &changes.iter().map(|&(read, _)| read).collect());
    changes.retain(|(read, _)| !raced.contains(read));
    changed(subject, findings, changes);
    Ok(())
}

/// A task's input is not what its last writer left.
fn changed(subject: &Subject<'_>, findings: &mut Findings<'_>, changes: Vec<(u32, Change)>) {
    let lineage = subject.lineage;
    let hiding: Vec<u32> = (0..)
        .zip(lineage.order.sequence())
        .filter(|(_, task)| lineage.hides_tensors[**task as usize])
        .map(|(step, _)| step)
        .collect();
    for (read, (write, at)) in changes {
        let (task, other, view) = (lineage.task_of(read), lineage.task_of(write), lineage.view(read));
        let (slot, other_slot) = (lineage.access(read).slot, lineage.access(write).slot);
        let [from, to] = [write, read].map(|access| lineage.order.step(lineage.access(access).task));
        let hidden_between =
            hiding.get(hiding.partition_point(|&step| step <= from)).is_some_and(|&step| step < to);
        let whole_tasks_hidden = lineage.has_blind_spots()
            && (subject.run.meta().origin == Origin::Simpler || subject.run.summary().lost.any());
        let sure = !hidden_between && !whole_tasks_hidden && !subject.has_peers;
        let index = at.map(|at| view.unravel(at / view.dtype().size() as u64));
        let place =
            index.map(|index| format!(", first at {:?}", &index[..view.shape().len()])).unwrap_or_default();
        let why = match () {
            () if subject.has_peers => "; another rank may have written there",
            () if !sure => "; an argument that was not recorded may have changed it",
            () if !subject.run.summary().checksums => {
                "; something wrote there in between, or the file has changed"
            }
            () => "; something wrote there in between",
        };
        let message = format!(
            "{}, reads in slot {slot} other bytes than {}, left in slot {other_slot}{place}{why}",
            subject.name(task),
            subject.name(other)
        );
        let finding = Finding::new(Kind::Race, message).at(task, Some(slot), Some(Stage::Before));
        findings.add(sure, finding.with(Detail::Race { other_task: other.id, other_slot }));
    }
}
