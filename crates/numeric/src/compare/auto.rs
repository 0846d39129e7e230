//! The rule `auto`: tells rounding from a fault, one region at a time.
//!
//! Rounding is small against the values nearby, spread over the region, and has no direction. So a region is
//! tested for three things: a value that stands out, more noise than rounding makes, and a common factor or offset.

use std::ops::Range;

use super::Span;
use super::tally::Tally;
use crate::Deviation;
use crate::element::{Element, Real, for_element};
use crate::rounding::Allowance;

/// The values of one region. Regions start at multiples of this, so that the pieces do not matter.
const REGION: u64 = 1024;
/// The most and the fewest values whose size is taken together.
const BLOCK: Range<usize> = 16..64;
/// How many times the region's own noise one value may be off by.
const OUTLIER: f64 = 8.0;
/// No noise excuses more than this.
const MOST: f64 = 0.5;

/// Judges `span`, whose rows have `row` values.
pub(super) fn add(allowance: &Allowance, row: u64, mut span: Span<'_>, tally: &mut Tally) {
    let mut region = Region::default();
    while span.len() > 0 {
        let part = span.part(0, REGION - span.start % REGION);
        span = span.part(part.len(), span.len());
        if part.actual == part.expected {
            continue;
        }
        for_element!(part.dtype, region.load(part));
        region.measure(allowance, row, part.start);
        tally.deviation = tally.deviation.max(region.judge(allowance)).max(region.under_the_floor(allowance));
        for (at, _) in region.wrong.iter().enumerate().filter(|&(_, &wrong)| wrong) {
            tally.wrong += 1;
            tally.non_finite += u64::from(!region.actual[at].is_finite() || !region.expected[at].is_finite());
            if tally.would_list(part.start + at as u64) {
                tally.list(part.part(at as u64, 1).first_pair());
            }
        }
    }
}

#[derive(Default)]
struct Region {
    actual: Vec<f64>,
    expected: Vec<f64>,
    /// The size that each difference is held against.
    sizes: Vec<f64>,
    /// Each difference over its size. It is infinite where only one side is finite.
    errors: Vec<f64>,
    wrong: Vec<bool>,
}

/// The root mean square of the values, without zeros and without the largest. That leaves out padding, a mask's
/// fill and a lone huge value, none of which says how large the noise may be.
fn usual_size(values: &[f64]) -> f64 {
    let magnitudes = || values.iter().map(|value| if value.is_finite() { value.abs() } else { 0.0 });
    let largest = magnitudes().fold(0.0, |most, value| if value > most { value } else { most });
    let inverse = 1.0 / largest;
    let (mut squares, mut count) = (0.0, 0u32);
    for value in magnitudes() {
        let counts = value > 0.0 && value < largest;
        squares += if counts { (value * inverse).powi(2) } else { 0.0 };
        count += u32::from(counts);
    }
    if count == 0 || !inverse.is_finite() { 0.0 } else { (squares / f64::from(count)).sqrt() * largest }
}

impl Region {
    fn load<T: Element>(&mut self, span: Span<'_>) {
        for (values, bytes) in [(&mut self.actual, span.actual), (&mut self.expected, span.expected)] {
            values.clear();
            values.extend(T::all(bytes).map(|value| value.real().to_f64()));
        }
    }

    /// Fills in the sizes and the errors. `start` is the index of the first value.
    fn measure(&mut self, allowance: &Allowance, row: u64, start: u64) {
        let len = self.expected.len();
        self.sizes.clear();
        while self.sizes.len() < len {
            let from = self.sizes.len();
            // Rows can differ in size by orders of magnitude, so a block stays inside its row.
            let left_in_row =
                if row < BLOCK.start as u64 { REGION } else { row - (start + from as u64) % row };
            let left = (len - from).min(left_in_row as usize);
            let end = from + left.div_ceil(left.div_ceil(BLOCK.end));
            let low = from.min(end.saturating_sub(BLOCK.start));
            let usual = usual_size(&self.expected[low..end.max(low + BLOCK.start).min(len)]);
            self.sizes.extend(self.expected[from..end].iter().map(|value| value.abs().max(usual)));
        }

        let error = |((&actual, &expected), &size): ((&f64, &f64), &f64)| {
            let apart = actual - expected;
            if actual == expected || apart.abs() <= allowance.floor || (actual.is_nan() && expected.is_nan())
            {
                0.0
            } else if apart.is_finite() {
                apart / if size > 0.0 { size } else { actual.abs() }
            } else {
                f64::INFINITY
            }
        };
        self.errors.clear();
        self.errors.extend(self.actual.iter().zip(&self.expected).zip(&self.sizes).map(error));
    }

    /// How far apart the values are that count as equal for the noise of their terms. Their readers inherit that.
    fn under_the_floor(&self, allowance: &Allowance) -> Deviation {
        if allowance.floor == 0.0 {
            return Deviation::NONE;
        }
        let (mut squares, mut peak) = (0.0, 0f64);
        for ((actual, expected), &size) in self.actual.iter().zip(&self.expected).zip(&self.sizes) {
            let apart = (actual - expected).abs();
            if apart <= allowance.floor && size > 0.0 {
                let error = (apart / size).min(MOST);
                (squares, peak) = (squares + error * error, peak.max(error));
            }
        }
        Deviation { rms: (squares / self.sizes.len() as f64).sqrt() as f32, peak: peak as f32 }
    }

    /// Whether value `at` is off by more than `limit`, and by more than one step of its type.
    #[inline]
    fn exceeds(&self, allowance: &Allowance, at: usize, limit: f64) -> bool {
        let error = self.errors[at].abs();
        error > limit
            && (error.is_infinite() || !allowance.grid.are_neighbours(self.actual[at], self.expected[at]))
    }

    /// The noise that most of the region has: the median error, as a standard deviation. It is `most` at most.
    fn own_noise(&self, most: f64) -> f64 {
        let used =
            self.errors.iter().zip(&self.expected).filter(|&(&error, &value)| error != 0.0 || value != 0.0);
        // Where a fault has hit most values, counting shows that, and is quicker than finding the median.
        let (mut count, mut quiet) = (0, 0);
        for (error, _) in used.clone() {
            count += 1;
            quiet += usize::from(1.5 * error.abs() < most);
        }
        if count > 0 && quiet <= (count - 1) / 2 {
            return most;
        }
        let mut errors: Vec<f64> = used.map(|(error, _)| error.abs()).collect();
        if errors.is_empty() {
            return 0.0;
        }
        let middle = (errors.len() - 1) / 2;
        1.5 * *errors.select_nth_unstable_by(middle, f64::total_cmp).1
    }

    /// Fills in which values are wrong. Returns how far the others are apart.
    fn judge(&mut self, allowance: &Allowance) -> Deviation {
        let len = self.errors.len();
        // A few values do not show how large the terms of their sums were.
        let cancelling = if len < BLOCK.start / 2 { 16.0 * allowance.wide_sums } else { 0.0 };
        let mut limit = (allowance.single + cancelling).min(MOST);
        if (0..len).any(|at| self.exceeds(allowance, at, limit)) {
            limit = (limit + OUTLIER * self.own_noise(allowance.noise)).min(MOST);
        }
        let mut wrong = std::mem::take(&mut self.wrong);
        wrong.clear();
        wrong.extend((0..len).map(|at| self.exceeds(allowance, at, limit)));

        let sums = self.sum_up(allowance, &wrong);
        let too_noisy = sums.rms() > (allowance.noise + cancelling) * (1.0 + 3.0 / sums.count.sqrt());
        let too_biased = sums.bias() > allowance.bias + cancelling;
        let faults = wrong.iter().filter(|&&wrong| wrong).count();
        let different = self.errors.iter().filter(|&&error| error != 0.0).count();
        // Where a fault explains most differences, it explains the small ones too.
        if too_noisy || too_biased || 2 * faults > different {
            let least = (allowance.wide_sums + cancelling).min(sums.rms() / 8.0);
            for (wrong, error) in wrong.iter_mut().zip(&self.errors) {
                *wrong |= error.abs() > least;
            }
        }
        self.wrong = wrong;
        Deviation { rms: sums.whole_rms() as f32, peak: sums.peak as f32 }
    }

    fn sum_up(&self, allowance: &Allowance, wrong: &[bool]) -> Sums {
        let mut sums = Sums::default();
        for (at, &error) in self.errors.iter().enumerate().filter(|&(at, _)| !wrong[at]) {
            let value = self.expected[at] / self.sizes[at];
            let value = if value.is_finite() { value } else { 0.0 };
            sums.count += 1.0;
            sums.value_squares += value * value;
            sums.all_squares += error * error;
            sums.peak = sums.peak.max(error.abs());
            // One step of a subnormal is large beside its value, and is rounding all the same.
            let is_coarse = error.abs() > allowance.grid.step
                && allowance.grid.are_neighbours(self.actual[at], self.expected[at]);
            if !is_coarse {
                sums.errors += error;
                sums.squares += error * error;
                sums.products += error * value;
            }
        }
        sums
    }
}

/// Sums over the values that do not stand out, each relative to its size.
#[derive(Default)]
struct Sums {
    count: f64,
    errors: f64,
    squares: f64,
    /// With the steps of subnormals.
    all_squares: f64,
    products: f64,
    value_squares: f64,
    peak: f64,
}

impl Sums {
    fn rms(&self) -> f64 {
        (self.squares / self.count.max(1.0)).sqrt()
    }

    fn whole_rms(&self) -> f64 {
        (self.all_squares / self.count.max(1.0)).sqrt()
    }

    /// The common factor or the common offset, less what chance could make of noise.
    fn bias(&self) -> f64 {
        let beyond_chance = |sum: f64, weight: f64| {
            if weight < 4.0 {
                return 0.0;
            }
            let left_over = ((self.squares - sum * sum / weight).max(0.0) / self.count).sqrt();
            (sum / weight).abs() - 4.0 * left_over / weight.sqrt()
        };
        beyond_chance(self.products, self.value_squares).max(beyond_chance(self.errors, self.count))
    }
}
