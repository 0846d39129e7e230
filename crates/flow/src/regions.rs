//! Cuts a buffer into regions: sets of bytes that each view holds wholly or not at all.
//!
//! Regions are numbered by their lowest byte, so a view is a few ranges of regions. A tile of a wide
//! matrix is one range however many rows it has, and overlap stays exact.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use argtape_model::{Digest, View};
use rustc_hash::FxHashSet;

use crate::views::{ascending_runs, run_count};

/// The regions of some views of one buffer.
pub(crate) struct Regions {
    pub(crate) count: u32,
    /// For each view, its regions.
    pub(crate) of_view: Vec<Vec<Range<u32>>>,
}

impl Regions {
    /// `views` differ and are not empty. Each run of bytes walked costs one of `budget`; `None` when
    /// that is not enough.
    pub(crate) fn of(views: &[View], budget: &mut u64) -> Option<Self> {
        let mut regions = Self { count: 0, of_view: vec![Vec::new(); views.len()] };
        let mut by_start: Vec<usize> = (0..views.len()).collect();
        by_start.sort_unstable_by_key(|&view| views[view].span().start);
        let mut rest = by_start.as_slice();
        while let Some(&first) = rest.first() {
            let mut end = views[first].span().end;
            let mut len = 0;
            while let Some(span) =
                rest.get(len).map(|&view| views[view].span()).filter(|span| span.start < end)
            {
                end = end.max(span.end);
                len += 1;
            }
            let (cluster, others) = rest.split_at(len);
            if let [only] = *cluster {
                regions.of_view[only].push(regions.count..regions.count + 1);
                regions.count += 1;
            } else {
                regions.sweep(views, cluster, budget)?;
            }
            rest = others;
        }
        Some(regions)
    }

    /// Walks the edges of all runs upward. The views that hold a byte are known by the XOR of their
    /// hashes, and each new value is a new region.
    fn sweep(&mut self, views: &[View], cluster: &[usize], budget: &mut u64) -> Option<()> {
        *budget = budget.checked_sub(run_count(cluster.iter().map(|&view| &views[view])))?;
        let mut walks = Vec::new();
        let mut edges = BinaryHeap::new();
        for (at, &view) in cluster.iter().enumerate() {
            let mut runs = ascending_runs(&views[view])?;
            let run = runs.next()?;
            edges.push(Reverse((run.start, at)));
            walks.push(Walk { runs, end: run.end, entered: None, hash: Digest::of(&at.to_le_bytes()).0 });
        }
        let mut holders = 0;
        let mut seen = FxHashSet::default();
        while let Some(Reverse((byte, at))) = edges.pop() {
            let walk = &mut walks[at];
            holders ^= walk.hash;
            if let Some(first) = walk.entered.take() {
                let ranges = &mut self.of_view[cluster[at]];
                match ranges.last_mut() {
                    _ if first == self.count => {}
                    Some(last) if last.end == first => last.end = self.count,
                    _ => ranges.push(first..self.count),
                }
                if let Some(run) = walk.runs.next() {
                    walk.end = run.end;
                    edges.push(Reverse((run.start, at)));
                }
            } else {
                walk.entered = Some(self.count);
                edges.push(Reverse((walk.end, at)));
            }
            let last_here = edges.peek().is_none_or(|next| next.0.0 > byte);
            if last_here && holders != 0 && seen.insert(holders) {
                self.count += 1;
            }
        }
        Some(())
    }
}

struct Walk {
    runs: Box<dyn Iterator<Item = Range<u64>>>,
    end: u64,
    /// Inside a run: the number of regions when it began.
    entered: Option<u32>,
    hash: u128,
}
