//! Bytes on a trace that changed between their writer and their reader.

use argtape_abi::Stage;
use argtape_flow::payloads::short;
use argtape_flow::{AccessIx, Conflict, Flow, Part, Unordered};
use argtape_render::reason::{Harm, Race, Use};

use super::element::Origin;
use super::step::Step;
use super::tracer::Tracer;
use crate::accesses::{race_at, site, use_of};
use crate::strays::{self, Change, Doubts};
use crate::{Finding, Result};

/// Past the slot that was asked about, a trace compares reads until they add up to this many bytes.
const MAX_BYTES: u64 = 1 << 31;
/// What each writer of a read counts for. Every step of a growing cache has all earlier ones as its writers.
const BYTES_A_WRITER: u64 = 1 << 14;

impl Tracer<'_> {
    /// How the step's bytes differ from what their writers left. A step of one element comes with its `origin`.
    pub(super) fn change(&mut self, step: &Step, origin: Option<&Origin>) -> Result<Option<Change>> {
        let (run, read) = step.read;
        let flow = self.flow(run);
        let is_repeated = flow.copies(read, Stage::Before)?.any(|record| record.copy > 0);
        if !strays::mirrors_writers(flow, read, is_repeated) {
            return Ok(None);
        }
        let Some((flat, origin)) = step.element.zip(origin) else { return self.change_of_whole(step) };
        let Some(&(write, _)) = origin.writers.last() else { return Ok(None) };
        match origin.is_changed {
            Some(true) => Ok(Some(Change { read, write, at: Some(start_of_change(flow, read, flat)?) })),
            Some(false) => Ok(None),
            // Fingerprints show that something changed, and not whether this element did.
            None => Ok(self.change_of_whole(step)?.filter(|change| change.at.is_none())),
        }
    }

    fn change_of_whole(&mut self, step: &Step) -> Result<Option<Change>> {
        let (run, read) = step.read;
        if self.changes.bytes > MAX_BYTES || self.why.changes.len() >= strays::MAX_SEARCHES {
            self.note("the farthest reads were not held against their writers; argtape check does that");
            return Ok(None);
        }
        let flow = self.flow(run);
        let search = &mut self.changes;
        let digest = |access, stage| Ok(flow.digest(access, stage)?.map(short));
        let access = flow.access(read);
        let Some(own) = flow.digest(read, Stage::Before)? else { return Ok(None) };
        search.bytes += flow.view(read).bytes();
        if !search.compared.insert((run, access.past, access.view, short(own))) {
            return Ok(None);
        }
        if !matches!(flow.sets.part(access.past), Part::Write(_)) {
            search.bytes += BYTES_A_WRITER * flow.sets.list(access.past).len() as u64;
        }
        Change::find(flow, read, digest, search.pieces.entry(run).or_default(), || {})
    }

    /// Lists a change, and who can have made it.
    pub(super) fn report(&mut self, run: usize, change: Change) -> Result<()> {
        let flow = self.flow(run);
        let unordered = match self.changes.unordered.get(&run) {
            Some(known) => known,
            None => self.changes.unordered.entry(run).or_insert(flow.races()?.unordered),
        };
        // A missing dependency explains the change, and no task has to have strayed.
        let races = |pair: &&Unordered| {
            pair.conflict != Conflict::InGroup && [pair.earlier, pair.later].contains(&change.read)
        };
        if let Some(pair) = unordered.iter().find(races) {
            let other = if pair.earlier == change.read { pair.later } else { pair.earlier };
            if flow.access(other).role.writes() {
                self.why.changes.push(race(flow, change.read, other));
                return Ok(());
            }
        }
        let doubt = Doubts::of(flow, self.runs).about(flow, change);
        self.why.changes.push(change.finding(flow, doubt));
        if strays::is_fault(doubt) {
            for suspect in change.suspects(flow) {
                if self.why.suspects.iter().all(|known| known.site() != suspect.site()) {
                    self.why.suspects.push(suspect);
                }
            }
        }
        Ok(())
    }
}

fn race(flow: &Flow, read: AccessIx, write: AccessIx) -> Finding {
    let own = Use { slot: flow.access(read).slot, writes: false };
    let harm = Some(Harm::OtherBytes);
    let race = Race::Unordered { own, other: site(flow, write), theirs: use_of(flow, write), harm };
    race_at(flow, read, Some(Stage::Before), write, race)
}

/// The first byte of the stretch of changed elements that holds element `flat`. An overrun begins next to its task.
fn start_of_change(flow: &Flow, read: AccessIx, flat: u64) -> Result<u64> {
    let size = flow.view(read).dtype().size();
    let Some(found) = flow.recorded(read, Stage::Before)? else { return Ok(flat * size as u64) };
    let left = flow.left_before(read)?;
    let changed_byte = |element: usize| {
        (element * size..(element + 1) * size)
            .find(|byte| left.known.contains(byte) && found.get(*byte) != left.bytes.get(*byte))
    };
    let start = (0..=flat as usize).rev().map_while(changed_byte).last();
    Ok(start.map_or(flat * size as u64, |byte| byte as u64))
}
