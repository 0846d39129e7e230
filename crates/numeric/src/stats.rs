//! Statistics of a tensor, a piece at a time.

use argtape_abi::DType;

use crate::Number;
use crate::element::{Element, Real, for_element, number_of_unpacked, unpacked};
use crate::vector::{Level, vectorised};

/// Small enough to stay in the first-level cache between passes, and for its values to be counted in
/// 16 bits.
const BLOCK_BYTES: usize = 16 << 10;
/// Doubles are summed at this scale beside their own, for when their plain sum overflows.
const SMALL: f64 = 1.0 / (1u128 << 64) as f64;

/// The range and mean of a tensor's finite values, and how many are not finite.
///
/// Feed it whole elements, in pieces of any size and in any order. [`DType::Unknown`] has no values.
#[derive(Debug, Clone, PartialEq)]
pub struct Stats {
    dtype: DType,
    count: u64,
    nan: u64,
    positive_inf: u64,
    negative_inf: u64,
    /// The keys and values of the least and the greatest.
    range: Option<[(i128, Number); 2]>,
    /// The sum, and the sum times [`SMALL`]; `None` when no mean is wanted.
    sums: Option<[f64; 2]>,
}

impl Stats {
    /// Statistics of nothing yet.
    pub fn new(dtype: DType) -> Self {
        Self { sums: Some([0.0; 2]), ..Self::without_mean(dtype) }
    }

    /// As [`Stats::new`], but faster, and [`Stats::mean`] is `None`.
    pub fn without_mean(dtype: DType) -> Self {
        Self { dtype, count: 0, nan: 0, positive_inf: 0, negative_inf: 0, range: None, sums: None }
    }

    /// The statistics of `bytes`.
    pub fn of(dtype: DType, bytes: &[u8]) -> Self {
        let mut stats = Self::new(dtype);
        stats.update(bytes);
        stats
    }

    /// Adds a piece. Bytes past its last whole element are left out.
    pub fn update(&mut self, bytes: &[u8]) {
        self.update_at(Level::best(), bytes);
    }

    pub(crate) fn update_at(&mut self, level: Level, bytes: &[u8]) {
        if self.dtype != DType::Unknown {
            for block in bytes.chunks(BLOCK_BYTES) {
                for_element!(self.dtype, self.add_block(level, &unpacked(self.dtype, block)));
            }
        }
    }

    fn add_block<T: Element>(&mut self, level: Level, block: &[u8]) {
        self.count += (block.len() / T::SIZE) as u64;
        let mut keys = vectorised!(level, key_range::<T>(block, |_| true));
        // NaNs and infinities have the outermost keys, so most blocks need no second look.
        if [keys.0, keys.1].iter().any(|&key| !T::from_key(key).is_finite()) {
            let counts;
            (keys, counts) = vectorised!(
                level,
                (key_range::<T>(block, |value| value.is_finite()), count_non_finite::<T>(block))
            );
            self.nan += u64::from(counts[0]);
            self.positive_inf += u64::from(counts[1]);
            self.negative_inf += u64::from(counts[2]);
        }
        if keys.0 > keys.1 {
            return;
        }
        self.widen(
            [keys.0, keys.1].map(|key| (key.into(), number_of_unpacked(self.dtype, T::from_key(key).bits()))),
        );
        if let Some([total, small]) = &mut self.sums {
            let sum_at = |scale| vectorised!(level, sum::<T>(block, scale));
            let plain = sum_at(1.0);
            *total += plain;
            *small += if plain.is_finite() { plain * SMALL } else { sum_at(SMALL) };
        }
    }

    fn widen(&mut self, [low, high]: [(i128, Number); 2]) {
        let [least, greatest] = self.range.get_or_insert([low, high]);
        if low.0 < least.0 {
            *least = low;
        }
        if high.0 > greatest.0 {
            *greatest = high;
        }
    }

    /// Adds the statistics of other pieces of the same dtype.
    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.nan += other.nan;
        self.positive_inf += other.positive_inf;
        self.negative_inf += other.negative_inf;
        self.sums =
            self.sums.zip(other.sums).map(|(ours, theirs)| [ours[0] + theirs[0], ours[1] + theirs[1]]);
        if let Some(range) = other.range {
            self.widen(range);
        }
    }

    /// The number of values, finite or not.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The number of finite values.
    pub fn finite(&self) -> u64 {
        self.count - self.nan - self.inf()
    }

    /// The least finite value.
    pub fn min(&self) -> Option<Number> {
        self.range.map(|[least, _]| least.1)
    }

    /// The greatest finite value.
    pub fn max(&self) -> Option<Number> {
        self.range.map(|[_, greatest]| greatest.1)
    }

    /// The least and the greatest finite value, as doubles.
    pub fn range(&self) -> Option<(f64, f64)> {
        self.range.map(|[least, greatest]| (least.1.to_f64(), greatest.1.to_f64()))
    }

    /// The mean of the finite values, summed in double precision.
    pub fn mean(&self) -> Option<f64> {
        let ([total, small], (least, greatest)) = self.sums.zip(self.range())?;
        let count = self.finite() as f64;
        Some(if total.is_finite() { total / count } else { small / count / SMALL }.clamp(least, greatest))
    }

    /// The number of NaNs.
    pub fn nan(&self) -> u64 {
        self.nan
    }

    /// The number of infinities, of either sign.
    pub fn inf(&self) -> u64 {
        self.positive_inf + self.negative_inf
    }

    /// The number of values that are +Inf.
    pub fn positive_inf(&self) -> u64 {
        self.positive_inf
    }

    /// The number of values that are -Inf.
    pub fn negative_inf(&self) -> u64 {
        self.negative_inf
    }
}

/// The least and the greatest key of the chosen values; in the wrong order if there is none.
#[inline(always)]
fn key_range<T: Element>(block: &[u8], chosen: impl Fn(T) -> bool) -> (T::Key, T::Key) {
    let (mut greatest, mut least) = T::KEYS;
    for value in T::all(block) {
        least = least.min(if chosen(value) { value.key() } else { T::KEYS.1 });
        greatest = greatest.max(if chosen(value) { value.key() } else { T::KEYS.0 });
    }
    (least, greatest)
}

#[inline(always)]
fn count_non_finite<T: Element>(block: &[u8]) -> [u16; 3] {
    let mut nan = 0u16;
    let mut positive = 0u16;
    let mut negative = 0u16;
    for value in T::all(block) {
        let infinite = !value.is_finite() & !value.is_nan();
        let below_zero = value.key() < T::Key::default();
        nan += u16::from(value.is_nan());
        positive += u16::from(infinite & !below_zero);
        negative += u16::from(infinite & below_zero);
    }
    [nan, positive, negative]
}

/// Sums in a fixed number of lanes, so that every instruction set gives the same result.
#[inline(always)]
fn sum<T: Element>(block: &[u8], scale: f64) -> f64 {
    const LANES: usize = 32;
    #[inline(always)]
    fn add<T: Element>(lanes: &mut [f64; LANES], row: &[u8], scale: f64) {
        for (lane, value) in lanes.iter_mut().zip(T::all(row)) {
            *lane += if value.is_finite() { value.real() } else { T::Real::ZERO }.to_f64() * scale;
        }
    }
    let mut lanes = [0.0; LANES];
    let mut rows = block.chunks_exact(LANES * T::SIZE);
    for row in &mut rows {
        add::<T>(&mut lanes, row, scale);
    }
    add::<T>(&mut lanes, rows.remainder(), scale);
    lanes.iter().sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::vector::samples;

    proptest! {
        #![proptest_config(samples::config())]

        #[test]
        fn every_instruction_set_agrees_with_a_plain_loop((dtype, bytes) in samples::tensor(), cut in 0..3000usize) {
            let values: Vec<Number> = Number::all(dtype, &bytes).collect();
            let finite: Vec<Number> = values.iter().copied().filter(|v| v.to_f64().is_finite()).collect();
            let count = |wanted: fn(f64) -> bool| values.iter().filter(|v| wanted(v.to_f64())).count() as u64;
            let mean: f64 = finite.iter().map(|v| v.to_f64() / finite.len() as f64).sum();
            let scale = finite.iter().map(|v| v.to_f64().abs()).fold(0.0, f64::max);
            for level in Level::available() {
                let (head, tail) = bytes.split_at((cut * dtype.size()).min(bytes.len()));
                let mut stats = Stats::new(dtype);
                let mut rest = Stats::new(dtype);
                stats.update_at(level, tail);
                rest.update_at(level, head);
                stats.merge(&rest);
                prop_assert_eq!(stats.count(), values.len() as u64);
                prop_assert_eq!(stats.nan(), count(f64::is_nan));
                prop_assert_eq!(stats.positive_inf(), count(|v| v == f64::INFINITY));
                prop_assert_eq!(stats.negative_inf(), count(|v| v == f64::NEG_INFINITY));
                prop_assert_eq!(stats.min().map(Number::ordinal), finite.iter().map(|v| v.ordinal()).min());
                prop_assert_eq!(stats.max().map(Number::ordinal), finite.iter().map(|v| v.ordinal()).max());
                prop_assert_eq!(stats.mean().is_some(), !finite.is_empty());
                prop_assert!((stats.mean().unwrap_or(0.0) - mean).abs() <= scale * 1e-11);
            }
        }
    }
}
