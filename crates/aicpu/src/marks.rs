//! The table of marks: what was decided for a task at submission, kept until it completes.
//!
//! Open addressing without tombstones. A look-up tries as many entries as any insertion had to, so
//! freeing one never hides another. The runtime's own hand-over of a task orders its insertion
//! before its look-ups.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use argtape_abi::{SlotSet, TaskId};

const FREE: u64 = 0;
const CLAIMED: u64 = 1 << 61;
const SELECTIVE: u64 = 1 << 62;
const LIVE: u64 = 1 << 63;

/// One entry of the table of marks. All zeros is a free entry.
#[derive(Debug, Default)]
#[repr(C)]
pub struct MarkEntry {
    task: AtomicU64,
    /// `FREE`, `CLAIMED`, or `LIVE` with a plan. Its release publishes the other words.
    state: AtomicU64,
    inputs: AtomicU64,
}

impl MarkEntry {
    /// A free entry.
    pub const fn new() -> Self {
        Self { task: AtomicU64::new(0), state: AtomicU64::new(FREE), inputs: AtomicU64::new(0) }
    }
}

/// What to record of one task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Plan {
    /// The slots whose payloads are kept.
    pub kept: SlotSet,
    /// More tensors whose payloads are kept, before dispatch only.
    pub inputs: SlotSet,
    /// The other slots get no record at all.
    pub selective: bool,
}

#[derive(Default)]
pub(crate) struct Marks {
    /// The most entries that any insertion tried.
    probes: AtomicUsize,
}

/// All entries, in the order in which `key` tries them.
pub(crate) fn probe<T>(table: &[T], key: u64) -> impl Iterator<Item = &T> {
    let hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let home = ((u128::from(hash) * table.len() as u128) >> 64) as usize;
    let (before, after) = table.split_at_checked(home).unwrap_or((table, &[]));
    after.iter().chain(before)
}

impl Marks {
    /// False when the table is full.
    pub fn insert(&self, table: &[MarkEntry], task: TaskId, plan: Plan) -> bool {
        let claim = |entry: &MarkEntry| entry.state.compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok();
        let Some((tried, entry)) = probe(table, task.0).enumerate().find(|(_, entry)| claim(entry)) else {
            return false;
        };
        self.probes.fetch_max(tried + 1, Relaxed);
        entry.task.store(task.0, Relaxed);
        entry.inputs.store(plan.inputs.bits(), Relaxed);
        entry.state.store(LIVE | plan.kept.bits() | if plan.selective { SELECTIVE } else { 0 }, Release);
        true
    }

    /// The task's plan. With `finished`, its entry is also freed.
    #[inline]
    pub fn find(&self, table: &[MarkEntry], task: TaskId, finished: bool) -> Option<Plan> {
        let probes = self.probes.load(Relaxed);
        if probes == 0 {
            return None;
        }
        probe(table, task.0).take(probes).find_map(|entry| {
            let state = entry.state.load(Acquire);
            if state & LIVE == 0 || entry.task.load(Relaxed) != task.0 {
                return None;
            }
            let inputs = SlotSet::from_bits(entry.inputs.load(Relaxed));
            if finished {
                entry.state.store(FREE, Release);
            }
            Some(Plan { kept: SlotSet::from_bits(state), inputs, selective: state & SELECTIVE != 0 })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(task: u64) -> Plan {
        Plan {
            kept: SlotSet::from_bits(task),
            inputs: SlotSet::from_bits(task / 3),
            selective: task.is_multiple_of(2),
        }
    }

    #[test]
    fn a_million_marked_tasks_pass_through_a_small_table_beside_one_that_never_ends() {
        let table = [const { MarkEntry::new() }; 16];
        let marks = Marks::default();
        for task in 0..1_000_000 {
            assert!(marks.insert(&table, TaskId(task), plan(task)));
            if task > 8 {
                assert_eq!(marks.find(&table, TaskId(task - 8), true), Some(plan(task - 8)));
            }
        }
        assert_eq!(marks.find(&table, TaskId(0), false), Some(plan(0)));
        assert_eq!(marks.find(&table, TaskId(1), false), None);
    }

    #[test]
    fn a_full_table_refuses_and_keeps_what_it_has() {
        let table = [const { MarkEntry::new() }; 4];
        let marks = Marks::default();
        assert_eq!((0..5).filter(|&task| marks.insert(&table, TaskId(task), plan(task))).count(), 4);
        assert!((0..4).all(|task| marks.find(&table, TaskId(task), false) == Some(plan(task))));
        assert!(!marks.insert(&[], TaskId(0), plan(0)));
    }
}
