//! How far two tensors of any two dtypes are apart, in one quick pass.

use argtape_abi::DType;

use crate::element::{Element, Real, for_element};
use crate::vector::{Level, vectorised};

/// The fewest and the most values that are taken as one row.
const MIN_ROW: usize = 16;
const MAX_ROW: usize = 4096;
const LANES: usize = 16;
/// At or below this, a value is a mask's fill, which differs from dtype to dtype.
const MASKED: f32 = -1e30;
/// The same beside `float16`, whose least value is -65504.
const MASKED_HALF: f32 = -6e4;

/// Differences relative to the size of the values: over the whole tensor, in its worst row, and in its worst value.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct Spread {
    /// The sum of the differences over the sum of the magnitudes.
    pub whole: f64,
    /// The same in the worst row.
    pub row: f64,
    /// The worst difference, against its value and the mean of its row.
    pub peak: f64,
}

impl Spread {
    /// The same in each measure.
    pub fn even(size: f64) -> Self {
        Self { whole: size, row: size, peak: size }
    }

    /// The larger of the two, in each measure.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self {
            whole: self.whole.max(other.whole),
            row: self.row.max(other.row),
            peak: self.peak.max(other.peak),
        }
    }
}

/// What a [`Meter`] found.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct Distance {
    /// The relative differences.
    pub spread: Spread,
    /// The values that were measured.
    pub values: u64,
    /// Their mean magnitude.
    pub size: f64,
    /// The largest absolute difference.
    pub largest: f64,
    /// Pairs with a NaN or an infinity that the other side has not. Of integers, all pairs that differ.
    pub unlike: u64,
    /// Each row holds one value, as after a broadcast. A row's difference is then that of a single value.
    pub has_flat_rows: bool,
    /// The flat indices of the worst row, and of the row with the worst value.
    pub worst: [std::ops::Range<u64>; 2],
}

#[derive(Clone, Copy, Default)]
struct Row {
    apart: f32,
    size: f32,
    /// The worst value's relative difference, times `size`.
    peak: f32,
}

/// Measures two tensors that are given in step, a stretch at a time. Values are taken as `f32`.
///
/// ```
/// use argtape_abi::DType;
/// use argtape_numeric::Meter;
///
/// let mut meter = Meter::new([DType::Bfloat16, DType::Float32], 1);
/// meter.update([&[0x40, 0x40], &1f32.to_le_bytes()]);
/// assert_eq!(meter.finish().spread.whole, 1.0);
/// ```
pub struct Meter {
    dtypes: [DType; 2],
    row_len: usize,
    /// The row in hand.
    values: [Vec<f32>; 2],
    rows: Vec<Row>,
    found: Distance,
    level: Level,
}

impl Meter {
    /// For dtypes with one value an element, in rows of `row_len` values.
    pub fn new(dtypes: [DType; 2], row_len: u64) -> Self {
        let row_len = row_len.clamp(1, MAX_ROW as u64) as usize;
        let row_len = MIN_ROW.next_multiple_of(row_len);
        let found = Distance { has_flat_rows: true, ..Distance::default() };
        Self { dtypes, row_len, values: Default::default(), rows: Vec::new(), found, level: Level::best() }
    }

    /// Adds as many values as both sides have, and returns their number.
    pub fn update(&mut self, bytes: [&[u8]; 2]) -> usize {
        #[inline(always)]
        fn widen<T: Element>(bytes: &[u8], values: &mut [f32]) {
            for (wide, value) in values.iter_mut().zip(T::all(bytes)) {
                *wide = value.real().to_f32();
            }
        }
        let sizes = self.dtypes.map(DType::size);
        let count = (bytes[0].len() / sizes[0]).min(bytes[1].len() / sizes[1]);
        let mut done = 0;
        while done < count {
            let held = self.found.values as usize % self.row_len;
            let len = (self.row_len - held).min(count - done);
            for side in 0..2 {
                self.values[side].resize(self.row_len, 0.0);
                let part = &bytes[side][done * sizes[side]..];
                let values = &mut self.values[side][held..held + len];
                let dtype = self.dtypes[side];
                vectorised!(self.level, for_element!(dtype, widen(part, values)));
            }
            done += len;
            self.found.values += len as u64;
            if held + len == self.row_len {
                self.end_row(self.row_len);
            }
        }
        count
    }

    fn end_row(&mut self, len: usize) {
        let [a, b] = self.values.each_mut().map(|values| &mut values[..len]);
        if !self.dtypes.iter().any(|dtype| dtype.is_float()) {
            self.found.unlike += a.iter().zip(&*b).filter(|(a, b)| a != b).count() as u64;
        }
        self.found.has_flat_rows =
            self.found.has_flat_rows && [&*a, &*b].iter().all(|row| row.iter().all(|value| *value == row[0]));
        let masked = if self.dtypes.contains(&DType::Float16) { MASKED_HALF } else { MASKED };
        let (mut apart, mut size) = vectorised!(self.level, sums(a, b));
        if size.is_nan() || size >= -masked / 2.0 {
            self.found.unlike += clear_special_values(a, b, masked);
            (apart, size) = sums(a, b);
        }
        let mut row = Row { apart, size, ..Row::default() };
        if apart > 0.0 {
            let (peak, largest) = vectorised!(self.level, peaks(a, b, size / len as f32));
            row.peak = peak * size;
            self.found.largest = self.found.largest.max(largest.into());
        }
        self.rows.push(row);
    }

    /// The result.
    pub fn finish(mut self) -> Distance {
        if let rest @ 1.. = self.found.values as usize % self.row_len {
            self.end_row(rest);
        }
        let Self { rows, mut found, row_len, .. } = self;
        let apart: f64 = rows.iter().map(|row| f64::from(row.apart)).sum();
        let size: f64 = rows.iter().map(|row| f64::from(row.size)).sum();
        if size == 0.0 {
            return found;
        }
        found.size = size / found.values as f64;
        found.spread.whole = apart / size;
        // A row that is far smaller than the others is often what is left of a cancellation.
        let least = size / rows.len() as f64 / 8.0;
        for (start, row) in (0..).step_by(row_len).zip(rows) {
            let range = start..found.values.min(start + row_len as u64);
            let whole_row = f64::from(row.apart) / f64::from(row.size).max(least);
            if whole_row > found.spread.row {
                found.spread.row = whole_row;
                found.worst[0] = range.clone();
            }
            let peak = f64::from(row.peak) / f64::from(row.size).max(least);
            if peak > found.spread.peak {
                found.spread.peak = peak;
                found.worst[1] = range;
            }
        }
        found
    }
}

/// Calls `add` with a lane and a pair of values, in loops that vectorise.
#[inline(always)]
fn in_lanes(a: &[f32], b: &[f32], mut add: impl FnMut(usize, f32, f32)) {
    let (a, a_rest) = a.as_chunks::<LANES>();
    let (b, b_rest) = b.as_chunks::<LANES>();
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            add(lane, a[lane], b[lane]);
        }
    }
    for (&a, &b) in a_rest.iter().zip(b_rest) {
        add(0, a, b);
    }
}

/// Of the differences, and of the mean magnitudes.
#[inline(always)]
fn sums(a: &[f32], b: &[f32]) -> (f32, f32) {
    let mut apart = [0f32; LANES];
    let mut size = [0f32; LANES];
    in_lanes(
        a,
        b,
        #[inline(always)]
        |lane, a, b| {
            apart[lane] += (a - b).abs();
            size[lane] += a.abs() + b.abs();
        },
    );
    (apart.iter().sum(), size.iter().sum::<f32>() / 2.0)
}

/// The largest relative and absolute difference. Magnitudes order as their bits do, which vectorises.
#[inline(always)]
fn peaks(a: &[f32], b: &[f32], usual: f32) -> (f32, f32) {
    let usual = usual.max(f32::MIN_POSITIVE);
    let mut relative = 0;
    let mut absolute = 0;
    for (a, b) in a.iter().zip(b) {
        let apart = (a - b).abs();
        relative = (apart / (usual + (a.abs() + b.abs()) / 2.0)).to_bits().max(relative);
        absolute = apart.to_bits().max(absolute);
    }
    (f32::from_bits(relative), f32::from_bits(absolute))
}

/// Zeroes the pairs with a NaN, an infinity or a mask's fill. Returns how many of them do not agree.
fn clear_special_values(a: &mut [f32], b: &mut [f32], masked: f32) -> u64 {
    let mut unlike = 0;
    for (a, b) in a.iter_mut().zip(b) {
        let are_masked = *a <= masked && *b <= masked;
        if are_masked || !(a.abs() < -MASKED && b.abs() < -MASKED) {
            let are_close = a == b || (*a - *b).abs() < a.abs().min(b.abs()) / 64.0;
            unlike += u64::from(!(are_masked || are_close || a.is_nan() && b.is_nan()));
            *a = 0.0;
            *b = 0.0;
        }
    }
    unlike
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Array;

    fn distance(dtypes: [DType; 2], values: [&[f64]; 2], row_len: u64) -> Distance {
        let array =
            |side: usize| Array::from_f64(dtypes[side], &[values[side].len() as u64], values[side].to_vec());
        let [a, b] = [0, 1].map(|side| array(side).unwrap());
        let mut meter = Meter::new(dtypes, row_len);
        let head = meter.update([&a.bytes()[..dtypes[0].size()], b.bytes()]);
        meter.update([&a.bytes()[head * dtypes[0].size()..], &b.bytes()[head * dtypes[1].size()..]]);
        meter.finish()
    }

    #[test]
    fn one_wrong_value_is_small_in_the_whole_and_large_at_its_peak() {
        let mut wrong = [1.0; 100];
        wrong[45] = -1.0;
        let found = distance([DType::Bfloat16, DType::Float32], [&wrong, &[1.0; 100]], 20);
        assert_eq!(found.spread, Spread { whole: 0.02, row: 0.1, peak: 1.0 });
        assert_eq!((found.largest, found.worst), (2.0, [40..60, 40..60]));
    }

    #[test]
    fn the_fills_of_masks_agree_whatever_their_dtype() {
        let half = [-65504.0, 2.0, f64::NAN, 0.0];
        let single = [f32::MIN.into(), 2.0, f64::NAN, f64::NEG_INFINITY];
        let found = distance([DType::Float16, DType::Float32], [&half, &single], 4);
        assert_eq!((found.spread, found.unlike), (Spread::default(), 1));
    }
}
