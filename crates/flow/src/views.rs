//! Which bytes of its buffer a view touches.

use std::ops::Range;

use argtape_model::View;
use rangemap::RangeSet;
use smallvec::SmallVec;

/// The most runs of one view that are held in memory at once.
pub(crate) const MAX_HELD_RUNS: u64 = if cfg!(test) { 1 << 12 } else { 1 << 21 };

/// Whether the stretches from the first to the last byte of two views have a byte in common.
pub(crate) fn spans_overlap(one: &View, other: &View) -> bool {
    one.span().start < other.span().end && other.span().start < one.span().end
}

/// Whether two views of one buffer have a byte in common.
pub fn overlap(one: &View, other: &View) -> bool {
    if !spans_overlap(one, other) {
        return false;
    }
    let bytes: RangeSet<u64> = one.footprint().runs().collect();
    other.footprint().runs().any(|run| bytes.overlaps(&run))
}

/// How many runs of bytes the footprints of these views have together.
pub(crate) fn run_count<'a>(views: impl IntoIterator<Item = &'a View>) -> u64 {
    let count = |view: View| view.runs().next().map_or(0, |run| view.bytes() / (run.end - run.start));
    views.into_iter().map(View::footprint).map(count).fold(0, u64::saturating_add)
}

/// The bytes that a view touches, each once and in ascending order.
pub(crate) fn ascending_runs(view: &View) -> Option<Box<dyn Iterator<Item = Range<u64>>>> {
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
    if run_count([view]) > MAX_HELD_RUNS {
        return None;
    }
    Some(Box::new(footprint.runs().collect::<RangeSet<u64>>().into_iter()))
}

/// Where in a view's payload the buffer's byte `byte` is: the inverse of [`View::offset_of`].
pub fn locate(view: &View, byte: u64) -> Option<u64> {
    if !view.span().contains(&byte) {
        return None;
    }
    let size = view.dtype().size() as u64;
    let mut dims = SmallVec::<[Dim; argtape_abi::MAX_DIMS]>::new();
    let mut weight = 1;
    for (&len, &stride) in view.shape().iter().zip(view.strides()).rev() {
        dims.push(Dim { stride: stride.into(), last: u64::from(len) - 1, weight });
        weight *= u64::from(len);
    }
    dims.sort_unstable_by_key(|dim| std::cmp::Reverse(dim.stride));
    Some(flat_index(&dims, byte / size - view.start_offset())? * size + byte % size)
}

#[derive(Clone, Copy)]
struct Dim {
    stride: u64,
    last: u64,
    /// What one step adds to the flat index.
    weight: u64,
}

/// `dims` descend by stride. Unless the view overlaps itself, each has one index to try.
fn flat_index(dims: &[Dim], offset: u64) -> Option<u64> {
    let Some((dim, inner)) = dims.split_first().filter(|(dim, _)| dim.stride > 0) else {
        return (offset == 0).then_some(0);
    };
    let reach: u64 = inner.iter().map(|dim| dim.stride * dim.last).sum();
    (offset.saturating_sub(reach).div_ceil(dim.stride)..=dim.last.min(offset / dim.stride))
        .find_map(|at| Some(at * dim.weight + flat_index(inner, offset - at * dim.stride)?))
}
