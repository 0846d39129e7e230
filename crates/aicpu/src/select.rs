//! Applying a selector to tasks, in the order in which they are submitted.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use argtape_abi::{FuncId, Lanes, MAX_FUNCS, Selector, SlotSet, TaskId};

/// Kernels' counts are packed, so that they fit the storage that C programs have set aside.
const COUNTS_PER_WORD: usize = 3;
const COUNT_BITS: usize = 21;
const MAX_COUNT: u64 = (1 << COUNT_BITS) - 1;
const WORDS: usize = MAX_FUNCS.div_ceil(COUNTS_PER_WORD);

/// How many tasks have passed the criteria that count.
pub(crate) struct Counters {
    all: AtomicU64,
    by_func: [AtomicU64; WORDS],
}

impl Counters {
    pub const fn new() -> Self {
        Self { all: AtomicU64::new(0), by_func: [const { AtomicU64::new(0) }; WORDS] }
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
                let vector1 = if vector1 == vector0 { None } else { vector1 };
                let funcs = [cube, vector0, vector1].into_iter().flatten();
                funcs.filter(wanted).filter(|&func| self.count(func) < first.get()).count() > 0
            });
        if !passes {
            SlotSet::EMPTY
        } else if selector.slots.is_empty() {
            SlotSet::ALL
        } else {
            selector.slots
        }
    }

    /// Counts a task of `func`, and returns how many came before it, up to [`MAX_COUNT`].
    fn count(&self, func: FuncId) -> u64 {
        let Some(word) = self.by_func.get(func.index() / COUNTS_PER_WORD) else { return 0 };
        let shift = func.index() % COUNTS_PER_WORD * COUNT_BITS;
        let own = |counts: u64| counts >> shift & MAX_COUNT;
        let bumped = |counts: u64| (own(counts) < MAX_COUNT).then(|| counts + (1 << shift));
        word.fetch_update(Relaxed, Relaxed, bumped).map_or(MAX_COUNT, own)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kernel_has_its_own_count_and_a_full_one_spills_into_no_other() {
        let counters = Counters::new();
        let funcs = || (0..MAX_FUNCS as u64).filter_map(FuncId::new);
        counters.by_func[0].store(MAX_COUNT, Relaxed);
        for round in 0..3 {
            let counts: Vec<u64> = funcs().map(|func| counters.count(func)).collect();
            assert_eq!(counts, [vec![MAX_COUNT], vec![round; 2047]].concat());
        }
    }
}
