//! Picks the windows of a tensor by which it is looked up.
//!
//! A window's key is its values, each cut to a few bits. Rounding changes a key only where a value lies near the edge
//! of its bin, so of several windows the one whose values lie furthest from the edges is taken.

use super::values::Values;

/// The values in a window.
pub(super) const WIDTH: usize = 6;
/// The bits of the mantissa that a key keeps. Values that vary little need more to be told apart.
pub(super) const PRECISIONS: [u32; 3] = [2, 5, 9];
/// The bits that each value takes in a key.
pub(super) const CODE_BITS: u32 = 10;
/// The windows from which one is picked.
const TRIES: usize = 8;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Window {
    /// The place of its first value in the tensor.
    pub start: usize,
    /// The stride between its values.
    pub stride: usize,
    pub values: [f32; WIDTH],
    /// An index into [`PRECISIONS`].
    pub precision: usize,
}

/// A value's size in units of which a bin has `1 << dropped`. The bins are offset, since round numbers are common.
#[inline]
fn size_of(value: f32, dropped: u32) -> u32 {
    value.abs().to_bits() + (1 << dropped) / 3
}

#[inline]
pub(super) fn code(value: f32, precision: u32) -> u64 {
    let dropped = 23 - precision;
    let bin = size_of(value, dropped) >> dropped;
    u64::from((bin << 1 | u32::from(value < 0.0)) & ((1 << CODE_BITS) - 1))
}

impl Window {
    fn at(tensor: &Values, start: usize, stride: usize) -> Option<Self> {
        let values: [f32; WIDTH] = std::array::from_fn(|at| tensor.values[start + at * stride]);
        let is_new = |at: &usize| values[*at] != 0.0 && !values[..*at].contains(&values[*at]);
        if values.iter().any(|value| !value.is_finite()) || (0..WIDTH).filter(is_new).count() < 4 {
            return None;
        }
        let mut window = Self { start, stride, values, precision: 0 };
        let variation = window.range() / window.largest();
        window.precision = match variation {
            ..0.03 => 2,
            0.03..0.3 => 1,
            _ => 0,
        };
        Some(window)
    }

    fn largest(&self) -> f32 {
        self.values.iter().fold(0.0, |largest, value| value.abs().max(largest))
    }

    /// From its smallest value to its largest.
    pub(super) fn range(&self) -> f32 {
        let low = self.values.into_iter().fold(f32::INFINITY, f32::min);
        self.values.into_iter().fold(low, f32::max) - low
    }

    pub(super) fn key(&self) -> u64 {
        self.values.iter().fold(0, |key, &value| key << CODE_BITS | code(value, PRECISIONS[self.precision]))
    }

    /// How much noise its key can take, relative to its largest value.
    fn margin(&self) -> f32 {
        let dropped = 23 - PRECISIONS[self.precision];
        let margin = |&value: &f32| {
            let inside = size_of(value, dropped) & ((1 << dropped) - 1);
            inside.min((1 << dropped) - inside) as f32 * f32::EPSILON * value.abs()
        };
        self.values.iter().filter(|&&value| value != 0.0).map(margin).fold(f32::INFINITY, f32::min)
            / self.largest()
    }
}

/// About `count` windows along the rows, and some along each other axis, around the values at `places`.
pub(crate) fn windows(tensor: &Values, places: &[usize], count: usize) -> Vec<Window> {
    let mut axes = Vec::new();
    let mut stride = 1;
    for &len in tensor.dims.iter().rev() {
        match (stride, len >= WIDTH) {
            (1, true) => axes.push((len, 1, count)),
            (1, false) if tensor.len() >= WIDTH => axes.push((tensor.len(), 1, count)),
            (_, true) => axes.push((len, stride, count.div_ceil(3))),
            _ => {}
        }
        stride *= len;
    }

    let mut windows: Vec<Window> = Vec::new();
    for (len, stride, count) in axes {
        let around = |at: usize| {
            let coordinate = at / stride % len;
            Window::at(tensor, at - (coordinate - coordinate.min(len - WIDTH)) * stride, stride)
        };
        let best = |tries: &mut dyn Iterator<Item = usize>| {
            tries
                .filter_map(around)
                .map(|window| (window.margin(), window))
                .max_by(|a, b| a.0.total_cmp(&b.0))
        };
        let mut found = Vec::new();
        for (number, stretch) in places.chunks(places.len().div_ceil(count).max(1)).enumerate() {
            let tries = stretch.iter().copied().step_by(stretch.len().div_ceil(TRIES));
            // Padding comes last, so every other window starts a row.
            let row = tensor.dims[tensor.dims.len() - 1];
            let first_in_row =
                |at: usize| if tensor.is_distinctive_at(at - at % row) { at - at % row } else { at };
            let starts_a_row = number % 2 == 0 && tensor.dims.len() > 1;
            found.extend(best(&mut tries.map(|at| if starts_a_row { first_in_row(at) } else { at })));
        }
        if let Some(&first) = places.first() {
            found.extend(best(&mut (0..TRIES.min(len - first / stride % len)).map(|at| first + at * stride)));
        }
        windows.extend(found.into_iter().map(|(_, window)| window));
    }
    windows.sort_by_key(|window| (window.stride, window.start));
    windows.dedup_by_key(|window| (window.stride, window.start));
    windows
}
