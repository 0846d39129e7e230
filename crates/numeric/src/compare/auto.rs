//! The rule `auto`: tells rounding from a fault, one region at a time.
//!
//! Rounding is small against the values nearby, spread over the region, and has no direction. So a region is
//! tested for three things: a value that stands out, more noise than rounding makes, and a common factor or offset.

use std::ops::Range;

use super::span::Span;
use super::tally::Tally;
use crate::Deviation;
use crate::element::{Element, Real, for_element};
use crate::rounding::{Allowance, Grid};
use crate::vector::{Level, vectorised};

/// The values of one region. Regions start at multiples of this, so that the pieces do not matter.
const REGION: u64 = 1024;
/// The most and the fewest values whose size is taken together.
const BLOCK: Range<usize> = 16..64;
/// How many times the region's own noise one value may be off by.
const OUTLIER: f64 = 8.0;
/// No noise excuses more than this.
const MAX_ERROR: f64 = 0.5;

/// Sums run in this many lanes, so that every instruction set gives the same result.
const LANES: usize = 8;

/// Judges `span`, whose rows have `row` values.
pub(super) fn add(level: Level, allowance: &Allowance, row: u64, mut span: Span<'_>, tally: &mut Tally) {
    let mut region = Region::default();
    while span.len() > 0 {
        let part = span.part(0, REGION - span.start % REGION);
        span = span.part(part.len(), span.len());
        if part.actual == part.expected {
            continue;
        }
        region.resize(part.len() as usize);
        for_element!(part.dtype, region.load(level, part));
        vectorised!(level, region.measure(allowance, row, part.start));
        let deviation = vectorised!(level, region.judge(allowance));
        tally.deviation = tally.deviation.max(deviation).max(region.under_the_floor(allowance));
        let [wrong, non_finite] = vectorised!(level, region.count_wrong());
        tally.wrong += wrong;
        tally.non_finite += non_finite;
        if wrong > 0 {
            for (at, _) in (0..).zip(&region.wrong).filter(|&(_, &wrong)| wrong) {
                if !tally.would_list(part.start + at) {
                    break;
                }
                tally.list(part.part(at, 1).first_pair());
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
#[inline(always)]
fn usual_size(values: &[f64]) -> f64 {
    let magnitude = |value: f64| if value.is_finite() { value.abs() } else { 0.0 };
    // The bits of magnitudes are in their order.
    let mut largest = 0;
    for &value in values {
        largest = largest.max(magnitude(value).to_bits() as i64);
    }
    let largest = f64::from_bits(largest as u64);
    let inverse = 1.0 / largest;
    let mut count = 0u64;
    let mut terms = [0.0; BLOCK.end];
    for (term, &value) in terms.iter_mut().zip(values) {
        let value = magnitude(value);
        let counts = (value > 0.0) & (value < largest);
        *term = if counts { (value * inverse) * (value * inverse) } else { 0.0 };
        count += u64::from(counts);
    }
    if count == 0 || !inverse.is_finite() { 0.0 } else { (sum(&terms) / count as f64).sqrt() * largest }
}

#[inline(always)]
fn sum(terms: &[f64; BLOCK.end]) -> f64 {
    let mut lanes = [0.0; LANES];
    for row in terms.as_chunks::<LANES>().0 {
        for lane in 0..LANES {
            lanes[lane] += row[lane];
        }
    }
    let [a, b, c, d, e, f, g, h] = lanes;
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}

/// The loops over a region have no branches, so that they are vectorised.
impl Region {
    fn resize(&mut self, len: usize) {
        for values in [&mut self.actual, &mut self.expected, &mut self.sizes, &mut self.errors] {
            values.resize(len, 0.0);
        }
        self.wrong.resize(len, false);
    }

    fn load<T: Element>(&mut self, level: Level, span: Span<'_>) {
        for (values, bytes) in [(&mut self.actual[..], span.actual), (&mut self.expected[..], span.expected)]
        {
            vectorised!(level, {
                for (wide, value) in values.iter_mut().zip(T::all(bytes)) {
                    *wide = value.real().to_f64();
                }
            });
        }
    }

    /// Fills in the sizes and the errors. `start` is the index of the first value.
    #[inline(always)]
    fn measure(&mut self, allowance: &Allowance, row: u64, start: u64) {
        let len = self.expected.len();
        let mut from = 0;
        while from < len {
            // Rows can differ in size by orders of magnitude, so a block stays inside its row.
            let left_in_row =
                if row < BLOCK.start as u64 { REGION } else { row - (start + from as u64) % row };
            let left = (len - from).min(left_in_row as usize);
            let end = from + left.div_ceil(left.div_ceil(BLOCK.end));
            let low = from.min(end.saturating_sub(BLOCK.start));
            let usual = usual_size(&self.expected[low..end.max(low + BLOCK.start).min(len)]);
            for (size, value) in self.sizes[from..end].iter_mut().zip(&self.expected[from..end]) {
                *size = if value.abs() > usual { value.abs() } else { usual };
            }
            from = end;
        }

        let floor = allowance.floor;
        let values = self.actual.iter().zip(&self.expected).zip(&self.sizes);
        for (error, ((&actual, &expected), &size)) in self.errors.iter_mut().zip(values) {
            let apart = actual - expected;
            let is_same =
                (actual == expected) | (apart.abs() <= floor) | (actual.is_nan() & expected.is_nan());
            let relative = apart / if size > 0.0 { size } else { actual.abs() };
            let relative = if apart.is_finite() { relative } else { f64::INFINITY };
            *error = if is_same { 0.0 } else { relative };
        }
    }

    /// How many values are wrong, and how many of those are not finite on some side.
    #[inline(always)]
    fn count_wrong(&self) -> [u64; 2] {
        let mut all = 0;
        let mut non_finite = 0;
        for ((&wrong, actual), expected) in self.wrong.iter().zip(&self.actual).zip(&self.expected) {
            all += u64::from(wrong);
            non_finite += u64::from(wrong & !(actual.is_finite() & expected.is_finite()));
        }
        [all, non_finite]
    }

    /// How far apart the values are that count as equal for the noise of their terms. Their readers inherit that.
    fn under_the_floor(&self, allowance: &Allowance) -> Deviation {
        if allowance.floor == 0.0 {
            return Deviation::NONE;
        }
        let mut squares = 0.0;
        let mut peak = 0f64;
        for ((actual, expected), &size) in self.actual.iter().zip(&self.expected).zip(&self.sizes) {
            let apart = (actual - expected).abs();
            if apart <= allowance.floor && size > 0.0 {
                let error = (apart / size).min(MAX_ERROR);
                squares += error * error;
                peak = peak.max(error);
            }
        }
        Deviation { rms: (squares / self.sizes.len() as f64).sqrt() as f32, peak: peak as f32 }
    }

    /// Takes the values for wrong that are off by more than `limit`, and by more than one step of their type.
    /// Returns how many there are.
    #[inline(always)]
    fn mark(&mut self, grid: Grid, limit: f64) -> usize {
        let mut count = 0;
        let values = self.errors.iter().zip(&self.actual).zip(&self.expected);
        for (wrong, ((error, &actual), &expected)) in self.wrong.iter_mut().zip(values) {
            let exceeds =
                (error.abs() > limit) & (error.is_infinite() | !grid.are_neighbours(actual, expected));
            *wrong = exceeds;
            count += usize::from(exceeds);
        }
        count
    }

    /// The noise that most of the region has: the median error, as a standard deviation. It is `most` at most.
    #[inline(always)]
    fn own_noise(&self, most: f64) -> f64 {
        let is_used = |error: f64, value: f64| (error != 0.0) | (value != 0.0);
        // Where a fault has hit most values, or few differ, counting is quicker than finding the median.
        let mut count = 0;
        let mut quiet = 0;
        let mut equal = 0;
        for (&error, &value) in self.errors.iter().zip(&self.expected) {
            let is_used = is_used(error, value);
            count += usize::from(is_used);
            quiet += usize::from(is_used & (1.5 * error.abs() < most));
            equal += usize::from(is_used & (error == 0.0));
        }
        let middle = count.saturating_sub(1) / 2;
        if count == 0 || equal > middle {
            return 0.0;
        }
        if quiet <= middle {
            return most;
        }
        let used = self.errors.iter().zip(&self.expected).filter(|&(&error, &value)| is_used(error, value));
        let mut errors: Vec<f64> = used.map(|(error, _)| error.abs()).collect();
        1.5 * *errors.select_nth_unstable_by(middle, f64::total_cmp).1
    }

    /// Fills in which values are wrong. Returns how far the others are apart.
    #[inline(always)]
    fn judge(&mut self, allowance: &Allowance) -> Deviation {
        let len = self.errors.len();
        // A few values do not show how large the terms of their sums were.
        let cancelling = if len < BLOCK.start / 2 { 16.0 * allowance.wide_sums } else { 0.0 };
        let limit = (allowance.single + cancelling).min(MAX_ERROR);
        let mut faults = self.mark(allowance.grid, limit);
        if faults > 0 {
            faults =
                self.mark(allowance.grid, (limit + OUTLIER * self.own_noise(allowance.noise)).min(MAX_ERROR));
        }
        if faults == len {
            return Deviation::NONE;
        }

        let sums = self.sum_up(allowance.grid);
        let too_noisy = sums.rms() > (allowance.noise + cancelling) * (1.0 + 3.0 / sums.count.sqrt());
        let too_biased = sums.bias() > allowance.bias + cancelling;
        let mut different = 0;
        for &error in &self.errors {
            different += usize::from(error != 0.0);
        }
        // Where a fault explains most differences, it explains the small ones too.
        if too_noisy || too_biased || 2 * faults > different {
            let least = (allowance.wide_sums + cancelling).min(sums.rms() / 8.0);
            for (wrong, error) in self.wrong.iter_mut().zip(&self.errors) {
                *wrong |= error.abs() > least;
            }
        }
        Deviation { rms: sums.whole_rms() as f32, peak: sums.peak as f32 }
    }

    #[inline(always)]
    fn sum_up(&self, grid: Grid) -> Sums {
        const STEP: usize = BLOCK.end;
        let mut terms = [[0.0; STEP]; 5];
        let mut count = 0u64;
        let mut peak = 0;
        for from in (0..self.errors.len()).step_by(STEP) {
            let len = STEP.min(self.errors.len() - from);
            let actual = &self.actual[from..][..len];
            let expected = &self.expected[from..][..len];
            let sizes = &self.sizes[from..][..len];
            let all_errors = &self.errors[from..][..len];
            let wrong = &self.wrong[from..][..len];
            let [errors, squares, all_squares, products, value_squares] = &mut terms;
            for at in 0..len {
                let error = if wrong[at] { 0.0 } else { all_errors[at] };
                let value = expected[at] / sizes[at];
                let value = if value.is_finite() & !wrong[at] { value } else { 0.0 };
                count += u64::from(!wrong[at]);
                peak = peak.max(error.abs().to_bits() as i64);
                value_squares[at] += value * value;
                all_squares[at] += error * error;
                // One step of a subnormal is large beside its value, and is rounding all the same.
                let is_coarse = (error.abs() > grid.step) & grid.are_neighbours(actual[at], expected[at]);
                let error = if is_coarse { 0.0 } else { error };
                errors[at] += error;
                squares[at] += error * error;
                products[at] += error * value;
            }
        }
        let [errors, squares, all_squares, products, value_squares] = terms.each_ref().map(sum);
        let peak = f64::from_bits(peak as u64);
        Sums { count: count as f64, errors, squares, all_squares, products, value_squares, peak }
    }
}

/// Sums over the values that do not stand out, each relative to its size.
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
