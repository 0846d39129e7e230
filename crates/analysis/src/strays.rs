//! Bytes that change between their writer and their reader, and the tasks that can have changed them.

use argtape_abi::Stage;
use argtape_flow::payloads::Pieces;
use argtape_flow::{AccessIx, Evidence, Flow, Held, Neighbour, Part, Seen, Set};
use argtape_model::Run;
use argtape_render::reason::{Doubt, Race};

use crate::accesses::{argument, finding_at, race_at};
use crate::{Finding, Kind, Result};

/// Each search looks at every write of the run, so only this many changes are searched for.
pub(crate) const MAX_SEARCHES: usize = 100;

/// A read that should hold the bytes of a write, and does not.
#[derive(Clone, Copy)]
pub(crate) struct Change {
    pub read: AccessIx,
    pub write: AccessIx,
    /// The first byte of the read's payload that differs, if the bytes were kept.
    pub at: Option<u64>,
}

/// Whether a read's record must show what its writers left. `is_repeated` says that it was copied for each block.
pub(crate) fn mirrors_writers(flow: &Flow, read: AccessIx, is_repeated: bool) -> bool {
    let access = flow.access(read);
    // Copies taken between a task's blocks hold some of its own writes.
    let holds_own_writes =
        is_repeated && flow.writes_of(access.task).any(|own| flow.access(own).buffer == access.buffer);
    let has_writers = access.role.reads() && access.by == Evidence::Address && access.past != Set::UNWRITTEN;
    has_writers && !holds_own_writes && access.seen == Seen::AsRecorded
}

impl Change {
    /// Holds a read that [`mirrors_writers`] against them. `skip` is called if it is past what can be compared.
    pub fn find(
        flow: &Flow,
        read: AccessIx,
        digest: impl Fn(AccessIx, Stage) -> Result<Option<u64>>,
        pieces: &mut Pieces,
        skip: impl FnOnce(),
    ) -> Result<Option<Self>> {
        let access = flow.access(read);
        let mut by_digest = None;
        if let Part::Write(write) = flow.sets.part(access.past)
            && flow.access(write).view == access.view
            && flow.group_of(write).is_none()
            && let Some(theirs) = digest(write, Stage::After)?
            && let Some(ours) = digest(read, Stage::Before)?
        {
            if ours == theirs {
                return Ok(None);
            }
            by_digest = Some(Self { read, write, at: None });
        }
        if flow.stored(read, Stage::Before)?.is_none() {
            return Ok(by_digest);
        }
        Ok(match flow.compare(read, &flow.writes(access.past), pieces)? {
            Held::Changed { write, at } => Some(Self { read, write, at: Some(at) }),
            Held::Same { .. } => by_digest,
            Held::Skipped => {
                if by_digest.is_none() {
                    skip();
                }
                by_digest
            }
        })
    }

    /// As a finding at the reader.
    pub fn finding(self, flow: &Flow, doubt: Option<Doubt>) -> Finding {
        let view = flow.view(self.read);
        let position = self.at.map(|at| view.unravel(at / view.dtype().size() as u64));
        let writer = argument(flow, self.write);
        let race = Race::Changed { slot: flow.access(self.read).slot, writer, position, doubt };
        race_at(flow, self.read, Some(Stage::Before), self.write, race)
    }

    /// Who can have made it, likeliest first. Where only fingerprints show the change, an overrun is taken to have
    /// hit the first byte.
    pub fn suspects(self, flow: &Flow) -> Vec<Finding> {
        let since = Some(flow.access(self.write).task);
        let neighbours = flow.neighbours(self.read, self.at.unwrap_or(0), since);
        neighbours.into_iter().map(|neighbour| suspect(flow, self.read, neighbour)).collect()
    }
}

/// What else than a stray write can change bytes in one run.
pub(crate) struct Doubts {
    /// Other ranks may write into its memory, which no record shows.
    has_peers: bool,
    lacks_tasks: bool,
    has_checksums: bool,
    /// The steps of the tasks that have a tensor with no record, ascending.
    hiding: Vec<u32>,
}

impl Doubts {
    /// `runs` are all those of the capture.
    pub fn of(flow: &Flow, runs: &[Run]) -> Self {
        let facts = flow.facts();
        let hiding = flow.order.sequence().iter().filter(|&&task| flow.hides_tensors(task));
        Self {
            has_peers: flow.run.meta().ranks > Some(1)
                || runs.iter().any(|run| run.rank() != flow.run.rank()),
            lacks_tasks: flow.has_losses()
                || facts.is_subset
                || flow.records_marks_only() && !facts.lists_every_task,
            has_checksums: flow.run.summary().checksums,
            hiding: hiding.map(|&task| flow.order.step(task)).collect(),
        }
    }

    pub fn about(&self, flow: &Flow, Change { read, write, .. }: Change) -> Option<Doubt> {
        let next_hiding = self.hiding.get(self.hiding.partition_point(|&step| step <= flow.step_of(write)));
        if self.has_peers {
            Some(Doubt::Peer)
        } else if self.lacks_tasks || next_hiding.is_some_and(|&step| step < flow.step_of(read)) {
            Some(Doubt::Unrecorded)
        } else {
            (!self.has_checksums).then_some(Doubt::File)
        }
    }
}

/// Whether a change with this doubt is a fault: no write that the program may make explains it.
pub(crate) fn is_fault(doubt: Option<Doubt>) -> bool {
    matches!(doubt, None | Some(Doubt::File))
}

/// The finding that a neighbour of the bytes that changed in `victim` may have written them.
pub(crate) fn suspect(flow: &Flow, victim: AccessIx, neighbour: Neighbour) -> Finding {
    let Neighbour { write, gap, is_past_end } = neighbour;
    let slot = flow.access(write).slot;
    let reason = Race::LiesNextTo { slot, gap, is_past_end, victim: argument(flow, victim) };
    finding_at(flow, write, Some(Stage::After), Kind::Race, reason)
}
