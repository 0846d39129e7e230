//! Cuts a buffer into atoms: sets of bytes that each view holds wholly or not at all.
//!
//! Atoms are numbered by their lowest byte, so a view is a few ranges of atoms. A tile of a wide
//! matrix is one range however many rows it has, and overlap stays exact.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use argtape_model::{Digest, View};
use rustc_hash::FxHashSet;

/// The most runs of one view that are held in memory at once.
pub(crate) const MAX_HELD_RUNS: u64 = if cfg!(test) { 1 << 12 } else { 1 << 21 };

/// The atoms of some views of one buffer.
pub(crate) struct Atoms {
    pub(crate) count: u32,
    /// For each view, its atoms.
    pub(crate) of_view: Vec<Vec<Range<u32>>>,
}

impl Atoms {
    /// `views` differ and are not empty. Each run of bytes walked costs one of `budget`; `None` when
    /// that is not enough.
    pub(crate) fn of(views: &[View], budget: &mut u64) -> Option<Self> {
        let mut atoms = Self { count: 0, of_view: vec![Vec::new(); views.len()] };
        let mut by_start: Vec<usize> = (0..views.len()).collect();
        by_start.sort_unstable_by_key(|&view| views[view].span().start);
        let mut rest = by_start.as_slice();
        while let Some(&first) = rest.first() {
            let mut end = views[first].span().end;
            let overlaps = |view: &&usize| {
                let span = views[**view].span();
                (span.start < end).then(|| end = end.max(span.end)).is_some()
            };
            let (cluster, others) = rest.split_at(rest.iter().take_while(overlaps).count());
            if let [only] = *cluster {
                atoms.of_view[only].push(atoms.count..atoms.count + 1);
                atoms.count += 1;
            } else {
                atoms.sweep(views, cluster, budget)?;
            }
            rest = others;
        }
        Some(atoms)
    }

    /// Walks the edges of all runs upward. The views that hold a byte are known by the XOR of their
    /// hashes, and each new value is a new atom.
    fn sweep(&mut self, views: &[View], cluster: &[usize], budget: &mut u64) -> Option<()> {
        let runs =
            cluster.iter().fold(0u64, |sum, &view| sum.saturating_add(run_count(&views[view].footprint())));
        *budget = budget.checked_sub(runs)?;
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
            self.count += u32::from(last_here && holders != 0 && seen.insert(holders));
        }
        Some(())
    }
}

struct Walk {
    runs: Box<dyn Iterator<Item = Range<u64>>>,
    end: u64,
    /// Inside a run: the number of atoms when it began.
    entered: Option<u32>,
    hash: u128,
}

pub(crate) fn run_count(view: &View) -> u64 {
    view.runs().next().map_or(0, |run| view.bytes() / (run.end - run.start))
}

/// The bytes that a view touches, each once and in ascending order.
fn ascending_runs(view: &View) -> Option<Box<dyn Iterator<Item = Range<u64>>>> {
    let footprint = view.footprint();
    let mut reach = 1;
    let nested = footprint.shape().iter().zip(footprint.strides()).rev().all(|(&len, &stride)| {
        let clears_inner = len == 1 || u64::from(stride) >= reach;
        reach += u64::from(len - 1) * u64::from(stride);
        clears_inner
    });
    if nested {
        return Some(Box::new(footprint.runs()));
    }
    let runs = (run_count(&footprint) <= MAX_HELD_RUNS).then(|| footprint.runs())?;
    Some(Box::new(runs.collect::<rangemap::RangeSet<u64>>().into_iter()))
}
