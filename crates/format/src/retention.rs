//! The flight recorder: which tasks keep their payloads, and which pieces they still use.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::num::NonZeroU64;

use argtape_abi::TaskId;
use rustc_hash::FxHashMap;

use crate::sharing::Home;
use argtape_model::Digest;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Piece {
    pub home: Home,
    pub len: usize,
    pub digest: Digest,
}

pub(crate) struct Retention {
    keep: NonZeroU64,
    /// By completion number: rings reach the host in no common order.
    finished: BinaryHeap<Reverse<(u64, TaskId)>>,
    pieces: FxHashMap<TaskId, Vec<Piece>>,
    users: FxHashMap<Home, u64>,
}

impl Retention {
    pub fn new(keep: NonZeroU64) -> Self {
        Self { keep, finished: BinaryHeap::new(), pieces: FxHashMap::default(), users: FxHashMap::default() }
    }

    pub fn hold(&mut self, task: TaskId, piece: Piece) {
        self.pieces.entry(task).or_default().push(piece);
        *self.users.entry(piece.home).or_default() += 1;
    }

    /// Notes that all of `task` is recorded, and returns the task that thereby loses its payloads.
    pub fn finish(&mut self, task: TaskId, completed: u64) -> Option<TaskId> {
        self.finished.push(Reverse((completed, task)));
        if self.finished.len() as u64 <= self.keep.get() {
            return None;
        }
        self.finished.pop().map(|Reverse((_, oldest))| oldest)
    }

    /// Drops `task`'s claims, and returns the pieces that nobody uses now; `None` if it had no piece.
    pub fn release(&mut self, task: TaskId) -> Option<Vec<Piece>> {
        let mut pieces = self.pieces.remove(&task)?;
        pieces.retain(|piece| {
            let users = self.users.entry(piece.home).or_insert(1);
            *users -= 1;
            *users == 0 && self.users.remove(&piece.home).is_some()
        });
        Some(pieces)
    }
}
