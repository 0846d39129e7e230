//! Applying a selector to tasks, in the order in which they are submitted.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use argtape_abi::{FuncId, Lanes, MAX_FUNCS, Selector, SlotSet, TaskId};

/// How many tasks have passed the criteria that count.
pub(crate) struct Counters {
    all: AtomicU64,
    by_func: [AtomicU32; MAX_FUNCS],
}

impl Counters {
    pub const fn new() -> Self {
        Self { all: AtomicU64::new(0), by_func: [const { AtomicU32::new(0) }; MAX_FUNCS] }
    }

    /// The slots of this task that the selector's criteria pick. Call it once a task.
    pub fn select(&self, selector: &Selector, task: TaskId, lanes: Lanes) -> SlotSet {
        let wanted = |func: &FuncId| selector.funcs.is_empty() || selector.funcs.contains(*func);
        let passes = selector.has_criteria()
            && lanes.funcs().any(|func| wanted(&func))
            && selector.tasks.as_ref().is_none_or(|tasks| tasks.contains(&task))
            && selector.every.is_none_or(|every| self.all.fetch_add(1, Relaxed) % every == 0)
            && selector.first.is_none_or(|first| {
                // One kernel on both vector lanes is still one task of that kernel.
                let [cube, vector0, vector1] = lanes.0;
                let funcs = [cube, vector0, vector1.filter(|_| vector1 != vector0)].into_iter().flatten();
                funcs.filter(wanted).filter(|&func| self.count(func) < first.get()).count() > 0
            });
        match passes {
            false => SlotSet::EMPTY,
            true if selector.slots.is_empty() => SlotSet::ALL,
            true => selector.slots,
        }
    }

    /// Counts a task of `func`, and returns how many came before it.
    fn count(&self, func: FuncId) -> u64 {
        let bump = |count: &AtomicU32| {
            count.fetch_update(Relaxed, Relaxed, |n| n.checked_add(1)).unwrap_or(u32::MAX)
        };
        self.by_func.get(func.index()).map_or(0, bump).into()
    }
}
