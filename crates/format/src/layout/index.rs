//! The index: which batches may hold entries of a task.
//!
//! It lists ranges of task ids for each batch, not the batches of each task, so its size follows
//! the number of batches and the writer needs no table of tasks.

use argtape_abi::TaskId;
use serde::{Deserialize, Serialize};

pub(crate) const BATCHES_PER_PAGE: usize = 256;
const MAX_RANGES: usize = 16;

/// Sorted, inclusive ranges that cover a set of task ids, and perhaps more.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct IdRanges(Vec<(u64, u64)>);

impl IdRanges {
    /// Covers `parts`, bridging all but the widest gaps between them.
    pub fn covering(mut parts: Vec<(u64, u64)>) -> Self {
        parts.sort_unstable();
        let merge = |parts: &mut Vec<(u64, u64)>, bridged: u64| {
            parts.dedup_by(|next, kept| {
                let joins = next.0.saturating_sub(kept.1) <= bridged;
                if joins {
                    kept.1 = kept.1.max(next.1);
                }
                joins
            });
        };
        merge(&mut parts, 1);
        if parts.len() > MAX_RANGES {
            let mut gaps: Vec<u64> = parts.windows(2).map(|pair| pair[1].0 - pair[0].1).collect();
            let (_, &mut widest_bridged, _) = gaps.select_nth_unstable(parts.len() - MAX_RANGES - 1);
            merge(&mut parts, widest_bridged);
        }
        parts.shrink_to_fit();
        Self(parts)
    }

    pub fn may_hold(&self, task: TaskId) -> bool {
        self.0.iter().any(|&(first, last)| (first..=last).contains(&task.0))
    }
}

/// A batch chunk or an index page, and the tasks that it may tell of. A page lists batches, and the summary
/// lists pages.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ChunkRef {
    pub offset: u64,
    pub tasks: IdRanges,
}

impl ChunkRef {
    pub fn to_page(offset: u64, batches: &[ChunkRef]) -> Self {
        let parts = batches.iter().flat_map(|batch| batch.tasks.0.iter().copied());
        Self { offset, tasks: IdRanges::covering(parts.collect()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scattered_ids_are_all_covered_by_few_ranges_that_keep_the_wide_gaps() {
        let ids: Vec<u64> = (0..4).flat_map(|ring| (0..100).map(move |i| (ring << 32) + i * i)).collect();
        let ranges = IdRanges::covering(ids.iter().map(|&id| (id, id)).collect());
        assert!(ranges.0.len() <= MAX_RANGES);
        assert!(ids.iter().all(|&id| ranges.may_hold(TaskId(id))));
        assert!(!ranges.may_hold(TaskId(1 << 31)));
    }
}
