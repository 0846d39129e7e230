//! A view as rectangles of a buffer that is laid out in rows, so that a tile of a matrix is one and not one a row.

use std::ops::Range;

use argtape_abi::View;

/// A view in more pieces than this counts as its whole span. That can only add dependencies.
const MAX_PIECES: u64 = 1 << 14;
/// Until a strided view gives the rows a length, the buffer is one row.
pub(super) const ONE_ROW: u64 = u64::MAX;

/// Axis 0 counts rows, and axis 1 the bytes of a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Rect {
    pub start: [u64; 2],
    pub end: [u64; 2],
}

impl Rect {
    /// The part that lies in `other`, if any does.
    pub fn within(self, other: Self) -> Option<Self> {
        let start = [0, 1].map(|axis| self.start[axis].max(other.start[axis]));
        let end = [0, 1].map(|axis| self.end[axis].min(other.end[axis]));
        (start[0] < end[0] && start[1] < end[1]).then_some(Self { start, end })
    }

    /// Whether the two have the same extent along `axis`.
    pub fn spans(self, other: Self, axis: usize) -> bool {
        self.start[axis] == other.start[axis] && self.end[axis] == other.end[axis]
    }

    /// The parts before and from `at` on.
    pub fn cut(self, axis: usize, at: u64) -> [Self; 2] {
        let mut parts = [self; 2];
        parts[0].end[axis] = at;
        parts[1].start[axis] = at;
        parts
    }
}

/// A view's bytes as the runs of `first`, each `times` times over, one row apart.
pub(super) struct Shape {
    first: View,
    times: u64,
    pub pitch: u64,
}

fn run_count(view: &View) -> u64 {
    view.runs().next().map_or(0, |run| view.bytes() / (run.end - run.start))
}

impl Shape {
    /// The shape with the fewest runs, of those that suit rows of `pitch` bytes.
    pub fn of(view: &View, pitch: u64) -> Self {
        let whole = Self { first: view.footprint(), times: 1, pitch };
        if run_count(&whole.first) <= 1 {
            return whole;
        }
        let view = whole.first;
        let stacked = (0..view.shape().len()).filter_map(|dim| {
            let (mut shape, strides) = view.padded();
            let step = u64::from(strides[dim]) * view.dtype().size() as u64;
            let times = std::mem::replace(&mut shape[dim], 1).into();
            let first = View::new(view.dtype(), &shape, &strides, view.start_offset()).ok()?;
            (step > 0 && (pitch == step || pitch == ONE_ROW)).then_some(Self { first, times, pitch: step })
        });
        stacked.fold(
            whole,
            |best, next| if run_count(&next.first) < run_count(&best.first) { next } else { best },
        )
    }

    /// Whether its rectangles hold the view's bytes and no others.
    pub fn is_exact(&self) -> bool {
        run_count(&self.first) <= MAX_PIECES
    }

    pub fn rects(&self) -> impl Iterator<Item = Rect> {
        let (run_bytes, span) =
            if self.is_exact() { (self.first.bytes(), None) } else { (0, Some(self.first.span())) };
        self.first.runs_of(0, run_bytes).chain(span).flat_map(|run| rects(run, self.times, self.pitch))
    }
}

/// The end of a row, whole rows and the start of a row.
pub(super) fn rects(run: Range<u64>, times: u64, pitch: u64) -> impl Iterator<Item = Rect> {
    let mut at = run.start;
    std::iter::from_fn(move || {
        let left = run.end.checked_sub(at).filter(|&left| left > 0)?;
        let row = at / pitch;
        let column = at % pitch;
        let (rows, width) =
            if column == 0 && left >= pitch { (left / pitch, pitch) } else { (1, left.min(pitch - column)) };
        at += rows * width;
        Some(Rect { start: [row, column], end: [row + rows + times - 1, column + width] })
    })
}
