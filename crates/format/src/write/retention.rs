//! The flight recorder: which tasks keep their payloads, and which bytes they still use.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::hash_map::Entry;
use std::num::NonZeroU64;

use argtape_abi::TaskId;
use rangemap::RangeMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::location::{Location, Stretch};

/// Whoever keeps pieces in the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Owner {
    Task(TaskId),
    /// The buffer that was taken once under this number.
    Original(u64),
}

struct Piece {
    users: u64,
    /// All that reading it needs.
    stretches: SmallVec<[Stretch; 1]>,
}

pub(super) struct Retention {
    keep: NonZeroU64,
    /// By completion number: rings reach the host in no common order.
    finished: BinaryHeap<Reverse<(u64, TaskId)>>,
    held: FxHashMap<Owner, Vec<Location>>,
    pieces: FxHashMap<Location, Piece>,
    /// How many of those pieces' stretches cover each byte. A byte that leaves it never comes back.
    covers: RangeMap<u64, u64>,
}

impl Retention {
    pub fn new(keep: NonZeroU64) -> Self {
        Self {
            keep,
            finished: BinaryHeap::new(),
            held: FxHashMap::default(),
            pieces: FxHashMap::default(),
            covers: RangeMap::new(),
        }
    }

    /// What a piece is made of; nothing if it has been given up.
    pub fn stretches(&self, location: Location) -> &[Stretch] {
        self.pieces.get(&location).map_or(&[], |piece| &piece.stretches)
    }

    pub fn keeps(&self, stretch: &Stretch) -> bool {
        self.covers.gaps(stretch).next().is_none()
    }

    /// Notes a new piece, which [`Retention::hold`] must be told of next.
    pub fn add(&mut self, location: Location, stretches: &[Stretch]) {
        for stretch in stretches {
            let covered = self.counts(stretch);
            self.covers.insert(stretch.clone(), 1);
            for (part, count) in covered {
                self.covers.insert(part, count + 1);
            }
        }
        self.pieces.insert(location, Piece { users: 0, stretches: stretches.into() });
    }

    fn counts(&self, stretch: &Stretch) -> Vec<(Stretch, u64)> {
        let within = |(part, &count): (&Stretch, &u64)| {
            (part.start.max(stretch.start)..part.end.min(stretch.end), count)
        };
        self.covers.overlapping(stretch).map(within).collect()
    }

    pub fn hold(&mut self, owner: Owner, location: Location) {
        if let Some(piece) = self.pieces.get_mut(&location) {
            piece.users += 1;
            self.held.entry(owner).or_default().push(location);
        }
    }

    /// Notes that all of `task` is recorded, and returns the task that thereby loses its payloads.
    pub fn finish(&mut self, task: TaskId, completed: u64) -> Option<TaskId> {
        self.finished.push(Reverse((completed, task)));
        if self.finished.len() as u64 <= self.keep.get() {
            return None;
        }
        self.finished.pop().map(|Reverse((_, oldest))| oldest)
    }

    /// Drops `owner`'s claims, and returns the bytes that nobody uses now; `None` if it had no piece.
    pub fn release(&mut self, owner: Owner) -> Option<Vec<Stretch>> {
        let mut unused = Vec::new();
        for location in self.held.remove(&owner)? {
            let Entry::Occupied(mut piece) = self.pieces.entry(location) else { continue };
            piece.get_mut().users -= 1;
            if piece.get().users == 0 {
                let stretches = piece.remove().stretches;
                stretches.iter().for_each(|stretch| self.uncover(stretch, &mut unused));
            }
        }
        Some(unused)
    }

    fn uncover(&mut self, stretch: &Stretch, unused: &mut Vec<Stretch>) {
        for (part, count) in self.counts(stretch) {
            if count > 1 {
                self.covers.insert(part, count - 1);
            } else {
                self.covers.remove(part.clone());
                unused.push(part);
            }
        }
    }
}
