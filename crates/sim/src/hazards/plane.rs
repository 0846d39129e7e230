//! A value for each byte of a buffer, kept so that a tile of a matrix is one entry and not one a row.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use argtape_abi::View;
use rangemap::RangeMap;

/// A view in more pieces than this counts as its whole span. That can only add dependencies.
const MAX_PIECES: u64 = 1 << 14;
/// Until a strided view gives the rows a length, the buffer is one row.
const ONE_ROW: u64 = u64::MAX;

#[derive(Clone)]
struct Rect {
    rows: Range<u64>,
    columns: Range<u64>,
}

/// Rows that are alike. Its parts share their columns until one changes.
#[derive(Clone)]
struct Band<V> {
    end: u64,
    columns: Arc<RangeMap<u64, V>>,
}

pub(super) struct Plane<V> {
    /// The bytes in a row.
    pitch: u64,
    /// By their first row. They do not overlap, and rows in none have no values.
    bands: BTreeMap<u64, Band<V>>,
}

impl<V> Default for Plane<V> {
    fn default() -> Self {
        Self { pitch: ONE_ROW, bands: BTreeMap::new() }
    }
}

/// A view's bytes as the runs of `first`, each `times` times over, one row apart.
pub(super) struct Shape {
    first: View,
    times: u64,
    pitch: u64,
}

fn run_count(view: &View) -> u64 {
    view.runs().next().map_or(0, |run| view.bytes() / (run.end - run.start))
}

impl Shape {
    /// The shape with the fewest runs, of those that suit rows of `pitch` bytes.
    fn of(view: &View, pitch: u64) -> Self {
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

    fn rects(&self) -> impl Iterator<Item = Rect> {
        let exact = self.is_exact();
        let runs = self.first.runs_of(0, if exact { self.first.bytes() } else { 0 });
        runs.chain((!exact).then(|| self.first.span())).flat_map(|run| rects(run, self.times, self.pitch))
    }
}

/// The end of a row, whole rows and the start of a row.
fn rects(run: Range<u64>, times: u64, pitch: u64) -> impl Iterator<Item = Rect> {
    let mut at = run.start;
    std::iter::from_fn(move || {
        let (left, row, column) = (run.end.checked_sub(at).filter(|&left| left > 0)?, at / pitch, at % pitch);
        let (rows, width) =
            if column == 0 && left >= pitch { (left / pitch, pitch) } else { (1, left.min(pitch - column)) };
        at += rows * width;
        Some(Rect { rows: row..row + rows + times - 1, columns: column..column + width })
    })
}

impl<V: Copy + Eq> Plane<V> {
    pub fn is_empty(&self) -> bool {
        self.bands.is_empty()
    }

    /// How `view` lies in this plane. The first strided view sets the length of the rows.
    pub fn shape(&mut self, view: &View) -> Shape {
        let shape = Shape::of(view, self.pitch);
        if shape.pitch != self.pitch {
            let row = std::mem::replace(self, Self { pitch: shape.pitch, bands: BTreeMap::new() });
            for (run, &value) in row.bands.values().flat_map(|band| band.columns.iter()) {
                rects(run.clone(), 1, shape.pitch).for_each(|rect| self.fill(rect, value));
            }
        }
        shape
    }

    /// Calls `visit` with the values of the shape's bytes. Returns whether every byte has one.
    pub fn visit(&self, shape: &Shape, mut visit: impl FnMut(V)) -> bool {
        let mut covered = true;
        for Rect { rows, columns } in shape.rects() {
            let mut unseen = rows.end;
            for (&start, band) in
                self.bands.range(..rows.end).rev().take_while(|(_, band)| band.end > rows.start)
            {
                let mut width = 0;
                for (part, &value) in band.columns.overlapping(&columns) {
                    width += part.end.min(columns.end) - part.start.max(columns.start);
                    visit(value);
                }
                covered &= band.end >= unseen && width == columns.end - columns.start;
                unseen = start;
            }
            covered &= unseen <= rows.start;
        }
        covered
    }

    pub fn set(&mut self, shape: &Shape, value: V) {
        shape.rects().for_each(|rect| self.fill(rect, value));
    }

    pub fn clear(&mut self, shape: &Shape) {
        for Rect { rows, columns } in shape.rects() {
            self.cut(&rows);
            let emptied = self.bands.extract_if(rows, |_, band| {
                if band.columns.overlaps(&columns) {
                    Arc::make_mut(&mut band.columns).remove(columns.clone());
                }
                band.columns.is_empty()
            });
            emptied.for_each(drop);
        }
    }

    /// Gives each of the shape's bytes the value that `change` makes of its old one.
    pub fn update(&mut self, shape: &Shape, mut change: impl FnMut(Option<V>) -> V) {
        let mut parts = Vec::new();
        for Rect { rows, columns } in shape.rects() {
            for row in self.own(rows) {
                let within = |part: &Range<u64>| part.start.max(columns.start)..part.end.min(columns.end);
                parts.extend(row.gaps(&columns).map(|gap| (gap, None)));
                parts.extend(row.overlapping(&columns).map(|(part, &value)| (within(part), Some(value))));
                parts.drain(..).for_each(|(part, value)| row.insert(part, change(value)));
            }
        }
    }

    fn fill(&mut self, Rect { rows, columns }: Rect, value: V) {
        if columns == (0..self.pitch) {
            // Whole rows become one band again.
            self.cut(&rows);
            self.bands.extract_if(rows.clone(), |_, _| true).for_each(drop);
        }
        self.own(rows).for_each(|row| row.insert(columns.clone(), value));
    }

    /// The columns of bands that cover exactly `rows`.
    fn own(&mut self, rows: Range<u64>) -> impl Iterator<Item = &mut RangeMap<u64, V>> {
        self.cut(&rows);
        let mut at = rows.start;
        while at < rows.end {
            at = match self.bands.range(at..rows.end).next() {
                Some((&start, band)) if start == at => band.end,
                next => {
                    let end = next.map_or(rows.end, |(&start, _)| start);
                    self.bands.insert(at, Band { end, columns: Arc::new(RangeMap::new()) });
                    end
                }
            };
        }
        self.bands.range_mut(rows).map(|(_, band)| Arc::make_mut(&mut band.columns))
    }

    /// Splits the bands that reach across either end of `rows`.
    fn cut(&mut self, rows: &Range<u64>) {
        for at in [rows.start, rows.end] {
            if let Some((_, band)) = self.bands.range_mut(..at).next_back().filter(|(_, band)| band.end > at)
            {
                let rest = band.clone();
                band.end = at;
                self.bands.insert(at, rest);
            }
        }
    }
}
