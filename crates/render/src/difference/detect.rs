//! Tests each pattern against the values.

use std::ops::Range;

use argtape_abi::DType;
use argtape_numeric::{Comparison, Number, decoded, value_shape};

use super::bands::Hits;
use super::factors::Rows;
use super::{Pattern, Side};

/// The most elements of one tensor that are searched for a pattern.
const MAX_ELEMENTS: u64 = 1 << 21;

/// The same stretch of both tensors.
pub struct Window {
    /// In bytes.
    pub start: u64,
    /// The bytes of A and of B.
    pub after: [Vec<u8>; 2],
    /// What each held before its task.
    pub before: [Option<Vec<u8>>; 2],
}

/// The bytes to search: all of a small tensor, else those from the row of the first wrong element.
pub fn window_of(comparison: &Comparison, dtype: DType, shape: &[u64]) -> Range<u64> {
    let elements = shape.iter().fold(1u64, |product, &len| product.saturating_mul(len));
    let first = comparison.first.as_ref().map_or(0, |first| first.index) / dtype.values_per_element() as u64;
    let row = shape.last().copied().filter(|len| (1..MAX_ELEMENTS / 2).contains(len)).unwrap_or(1);
    let start = (first - first % row).min(elements.saturating_sub(MAX_ELEMENTS));
    start * dtype.size() as u64..elements.min(start + MAX_ELEMENTS) * dtype.size() as u64
}

/// The patterns that fit, and whether some wrong elements lie outside the window.
pub(super) fn patterns(
    comparison: &Comparison,
    dtype: DType,
    shape: &[u64],
    window: &Window,
) -> (Vec<Pattern>, bool) {
    let values_of = |bytes: &Vec<u8>| decoded(dtype, bytes);
    let [a, b] = window.after.each_ref().map(values_of);
    let mut wrong: Vec<u32> =
        (0..a.len().min(b.len()) as u32).filter(|&at| !same(a[at as usize], b[at as usize])).collect();
    let sampled = (a.len() as u64) < comparison.elements && (wrong.len() as u64) < comparison.different;
    if !sampled && (1..wrong.len() as u64).contains(&comparison.wrong) {
        // The rest is noise within the tolerance, and would hide where the wrong ones lie.
        let error = |&at: &u32| ((a[at as usize] - b[at as usize]) / (1.0 + b[at as usize].abs())).abs();
        wrong.select_nth_unstable_by(comparison.wrong as usize, |x, y| error(y).total_cmp(&error(x)));
        wrong.truncate(comparison.wrong as usize);
        wrong.sort_unstable();
    }
    if wrong.is_empty() {
        return (Vec::new(), false);
    }
    let start = window.start / dtype.size() as u64 * dtype.values_per_element() as u64;
    let values = Values { dtype, shape: value_shape(dtype, shape), start, a, b, wrong };
    let overflow = values.overflow();
    let rounding = if overflow.is_none() { values.rounding() } else { None };
    if let Some(whole) = rounding.or_else(|| values.transposed()).or_else(|| values.shifted()) {
        return (vec![whole], sampled);
    }
    let unwritten = [Side::A, Side::B].into_iter().find(|&side| {
        let before = window.before[side as usize].as_ref().map(values_of);
        before.is_some_and(|before| {
            values.all_wrong(|at| before.get(at).is_some_and(|&old| same(old, values.side(side)[at])))
        })
    });
    let relation =
        unwritten.map(|side| Pattern::Unwritten { side }).or(overflow).or_else(|| values.relation());
    // Where the window cuts through the wrong elements, only their columns say anything.
    let is_of_columns = |place: &Pattern| match *place {
        Pattern::Bands { dim, .. } => dim + 1 == values.shape.len(),
        _ => matches!(place, Pattern::TailColumns { .. }),
    };
    let place = values.place(sampled).filter(|place| !sampled || is_of_columns(place));
    (place.into_iter().chain(relation).collect(), sampled)
}

fn same(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits()
}

struct Values {
    dtype: DType,
    shape: Vec<u64>,
    /// The flat index of `a[0]`.
    start: u64,
    a: Vec<f64>,
    b: Vec<f64>,
    /// Ascending, and not empty.
    wrong: Vec<u32>,
}

impl Values {
    fn side(&self, side: Side) -> &[f64] {
        if side == Side::A { &self.a } else { &self.b }
    }

    fn all_wrong(&self, test: impl Fn(usize) -> bool) -> bool {
        self.wrong.iter().all(|&at| test(at as usize))
    }

    /// The gap between 1 and the next value.
    fn epsilon(&self) -> f64 {
        match self.dtype {
            DType::Float64 => f64::EPSILON,
            DType::Float32 => f32::EPSILON.into(),
            DType::Float16 => 1.0 / 1024.0,
            DType::Bfloat16 => 1.0 / 128.0,
            _ => 0.0,
        }
    }

    fn near(&self, x: f64, y: f64) -> bool {
        same(x, y) || (x - y).abs() < 2.5 * self.epsilon() * x.abs().max(y.abs()) || x == y
    }

    fn overflow(&self) -> Option<Pattern> {
        [(Side::A, Side::B), (Side::B, Side::A)].into_iter().find_map(|(side, other)| {
            let ours = self.side(side);
            let theirs = self.side(other);
            // -Inf in place of 0 is a mask that hides something else.
            let is_overflow =
                |x: f64, y: f64| x.is_infinite() && y.is_finite() && (x, y) != (f64::NEG_INFINITY, 0.0);
            let overflows = |&&at: &&u32| is_overflow(ours[at as usize], theirs[at as usize]);
            let count = self.wrong.iter().filter(overflows).count() as u64;
            (count > 0).then_some(Pattern::Overflow { side, count })
        })
    }

    fn rounding(&self) -> Option<Pattern> {
        if !self.dtype.is_float() {
            return None;
        }
        // Sums in another order differ by a few steps of their largest terms, not of the result.
        let finite = |value: &f64| if value.is_finite() { value.abs().to_bits() } else { 0 };
        let largest = f64::from_bits(self.b.iter().map(finite).max().unwrap_or(0));
        let noise = if self.dtype.size() >= 4 { 4.0 * self.epsilon() * largest } else { 0.0 };
        let small =
            |at: usize| (self.a[at] - self.b[at]).abs() <= noise.min(1e-2 * self.b[at].abs().max(1e-3));
        if self.all_wrong(|at| self.near(self.a[at], self.b[at]) || small(at)) {
            return Some(Pattern::Rounding { to: None });
        }
        let narrower = [DType::Bfloat16, DType::Float16, DType::Float32].into_iter();
        let to = narrower.filter(|to| to.size() < self.dtype.size()).find(|&to| {
            let rounds = |from: f64, rounded: f64| {
                Number::from_f64(to, from).is_some_and(|value| value.to_f64() == rounded)
            };
            self.all_wrong(|at| rounds(self.a[at], self.b[at]))
                || self.all_wrong(|at| rounds(self.b[at], self.a[at]))
        });
        to.map(|to| Pattern::Rounding { to: Some(to) })
    }

    fn transposed(&self) -> Option<Pattern> {
        let (rows, columns) = match *self.shape {
            [len] if len.isqrt().pow(2) == len => (len.isqrt() as usize, len.isqrt() as usize),
            [.., rows, columns] => (rows as usize, columns as usize),
            _ => return None,
        };
        let size = rows * columns;
        let swaps = |x: &[f64], y: &[f64]| {
            (0..x.len())
                .all(|at| self.near(x[at], y[at - at % size + at % columns * rows + at % size / columns]))
        };
        let whole = self.start == 0 && self.a.len().is_multiple_of(size);
        (whole && (swaps(&self.a, &self.b) || swaps(&self.b, &self.a))).then_some(Pattern::Transposed)
    }

    fn shifted(&self) -> Option<Pattern> {
        let len = self.a.len();
        let columns = *self.shape.last()? as usize;
        if self.wrong.len() * 2 < len || len < 8 {
            return None;
        }
        // A shift of the whole, or of each row by itself.
        let follows = |x: &[f64], y: &[f64], by: usize| {
            let aligned = by * 2 <= columns && columns < len && self.start.is_multiple_of(columns as u64);
            let holds = |row: usize| {
                (0..len - by).filter(|at| at % row + by < row).all(|at| self.near(x[at], y[at + by]))
            };
            (holds(len) || (aligned && holds(columns)))
                && x[..len - by].iter().any(|&value| !same(value, x[0]))
        };
        let distances =
            (1..=64).chain((1..=16).map(|rows| rows * columns)).chain((7..16).map(|power| 1 << power));
        distances.filter(|by| by * 2 <= len).find_map(|by| {
            if follows(&self.a, &self.b, by) {
                return Some(Pattern::Shifted { by: by as i64 });
            }
            follows(&self.b, &self.a, by).then_some(Pattern::Shifted { by: -(by as i64) })
        })
    }

    fn relation(&self) -> Option<Pattern> {
        if self.wrong.len() < 3 {
            return None;
        }
        if let Some(side) =
            [Side::A, Side::B].into_iter().find(|&side| self.all_wrong(|at| self.side(side)[at] == 0.0))
        {
            return Some(Pattern::Zeros { side });
        }
        let a = &self.a;
        let b = &self.b;
        // Magnitudes order as their bits do.
        let size = |&at: &usize| a[at].abs().to_bits();
        let wrong = || self.wrong.iter().map(|&at| at as usize);
        let smallest = wrong().min_by_key(size)?;
        let largest = wrong().max_by_key(size)?;
        let factor = b[largest] / a[largest];
        let offset = b[smallest] - a[smallest];
        if factor.is_normal() && self.all_wrong(|at| self.near(a[at] * factor, b[at])) {
            return Some(Pattern::Factor { factor });
        }
        let adds =
            |at: usize| (b[at] - a[at] - offset).abs() <= 2.0 * self.epsilon() * (a[at].abs() + offset.abs());
        if offset.is_normal() && self.all_wrong(adds) {
            return Some(Pattern::Offset { offset });
        }
        let columns = *self.shape.last()?;
        if !self.start.is_multiple_of(columns) {
            return None;
        }
        // A window may end inside a row. A scale is often applied before a sum, which adds its own noise.
        let len = a.len().min(b.len()) / columns as usize * columns as usize;
        let tolerance = (2.5 * self.epsilon()).max(1e-5);
        Rows { a: &a[..len], b: &b[..len], columns: columns as usize, tolerance }.pattern()
    }

    /// The flat index of the first wrong element of each row.
    fn firsts_of_rows(&self, columns: u64) -> impl Iterator<Item = u64> + Clone {
        let mut rest = &self.wrong[..];
        std::iter::from_fn(move || {
            let first = *rest.first()?;
            let flat = self.start + u64::from(first);
            let left = columns - flat % columns;
            let near = &rest[..rest.len().min(left as usize)];
            rest = &rest[near.partition_point(|&at| u64::from(at - first) < left)..];
            Some(flat)
        })
    }

    fn place(&self, sampled: bool) -> Option<Pattern> {
        let shape = &self.shape;
        let count = self.wrong.len() as u64;
        let hits = Hits::of(shape, self.wrong.iter().map(|&at| self.start + u64::from(at)));
        if let Some(bands) = hits.bands(shape, count) {
            return Some(bands);
        }
        if hits.are_split() {
            return None;
        }
        let ranges = hits.bounds()?;
        let volume: u64 = ranges.iter().map(|range| range.end - range.start).product();
        let dense = count * 2 >= volume;
        let whole = |dim: usize| ranges[dim] == (0..shape[dim]);
        let tail = |dim: usize| {
            let others = (0..shape.len()).all(|other| other == dim || whole(other) || sampled);
            let Range { start, end } = ranges[dim];
            (dense && others && end == shape[dim] && start > 0).then_some(start)
        };
        let last = shape.len().checked_sub(1)?;
        if let Some(from) = tail(last) {
            return Some(if last == 0 { Pattern::Tail { from } } else { Pattern::TailColumns { from } });
        }
        if let Some(from) = last.checked_sub(1).and_then(tail) {
            return Some(Pattern::TailRows { from });
        }
        if dense && count > 1 && volume * 2 <= shape.iter().product() {
            return Some(Pattern::Tile { ranges });
        }
        self.edges()
    }

    fn edges(&self) -> Option<Pattern> {
        let [.., rows, columns] = *self.shape else { return None };
        let cell = |flat: u64| (flat / columns % rows, flat % columns);
        let cells = self.firsts_of_rows(columns).map(cell);
        let column =
            cells.clone().filter(|cell| cell.0 == 0).map(|cell| cell.1).min().filter(|&first| first > 0)?;
        let row = cells.clone().filter(|cell| cell.1 < column).map(|cell| cell.0).min()?;
        let matrices = self.shape.iter().product::<u64>() / (rows * columns);
        let dense = self.wrong.len() as u64 * 10 >= 9 * matrices * (rows * columns - row * column);
        (dense && row * 2 >= rows && column * 2 >= columns).then_some(Pattern::TailEdges { row, column })
    }
}
