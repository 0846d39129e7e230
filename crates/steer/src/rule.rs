//! One rule of a steering file.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use argtape_abi::{FuncId, Slot, TaskId};

use crate::{Point, Request, Site};

#[derive(Debug)]
pub(crate) struct Rule {
    /// Its keys, as the file has them.
    pub text: String,
    pub at: Point,
    pub task: Option<TaskId>,
    pub func: Option<FuncId>,
    pub slot: Option<Slot>,
    pub buffer: Option<String>,
    pub min_bytes: u64,
    /// Counts from 1, among the decisions that match the other keys.
    pub nth: Option<u64>,
    pub bytes: Option<u64>,
    pub align: Option<u64>,
    pub offset: Option<u64>,
    pub alias: Option<Slot>,
    pub fail: bool,
    pub seen: Seen,
}

/// What a rule has met so far.
#[derive(Debug, Default)]
pub(crate) struct Seen {
    pub requests: AtomicU64,
    pub outcomes: AtomicU64,
    pub fired: AtomicBool,
}

impl Rule {
    pub fn changes_request(&self) -> bool {
        self.bytes.or(self.align).or(self.offset).is_some() || self.alias.is_some()
    }

    fn matches(&self, site: &Site<'_>) -> bool {
        self.at == site.point
            && self.task.is_none_or(|task| site.task == Some(task))
            && self.func.is_none_or(|func| site.lanes.funcs().any(|runs| runs == func))
            && self.slot.is_none_or(|slot| site.slot == Some(slot))
            && self.buffer.as_deref().is_none_or(|name| site.buffer == Some(name))
    }

    pub fn fires(&self, site: &Site<'_>, request: &Request, seen: &AtomicU64) -> bool {
        let fires = self.matches(site)
            && request.bytes >= self.min_bytes
            && self.nth.is_none_or(|nth| seen.fetch_add(1, Relaxed) + 1 == nth);
        if fires {
            self.seen.fired.store(true, Relaxed);
        }
        fires
    }
}
