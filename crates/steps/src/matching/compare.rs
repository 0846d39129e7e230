//! An output beside the steps' values for it.

use argtape_abi::DType;
use argtape_numeric::{Comparator, Comparison, Deviation, Rule, coarser, convert};

use super::found::{Distance, Measures};
use crate::reference::widen;
use crate::search::{Mark, Values, resolution};

/// A step's value that is this many times the output's usual size is the fill of a mask.
const MASK_FILL: f32 = 1e4;
/// The relative difference below which two values count as the same, beyond what their dtypes explain.
const EXACT: f32 = 2.5e-4;
/// The relative difference beyond which no rounding is thought of.
const FAR: f32 = 0.1;

/// Both are 0 where nothing is compared.
#[derive(Debug, Clone)]
pub(crate) struct Pair {
    pub actual: Vec<f32>,
    pub expected: Vec<f32>,
    /// The coarser of the dtypes that the two sides' values have been rounded to.
    pub dtype: DType,
    pub measures: Measures,
    is_integer: bool,
}

/// A tensor that was widened still shows the dtype that it had.
fn dtype_shown(dtype: DType, values: &[f32]) -> DType {
    let fractions = || values.iter().filter(|value| value.is_finite() && value.fract() != 0.0);
    let ends_in_zeros = |bits: u32| fractions().all(|value| value.to_bits().trailing_zeros() >= bits);
    if !dtype.is_float() || fractions().nth(3).is_none() {
        dtype
    } else if ends_in_zeros(16) {
        coarser(dtype, DType::Bfloat16)
    } else if ends_in_zeros(13) {
        coarser(dtype, DType::Float16)
    } else {
        coarser(dtype, DType::Float32)
    }
}

fn bytes_of(values: &[f32]) -> Vec<u8> {
    values.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>().into_flattened()
}

impl Pair {
    /// `steps` has a value for each element that lies in one. `is_read` leaves out padding that no task looks at.
    pub fn new(
        values: &Values,
        steps: &[Option<f32>],
        step_dtype: DType,
        whole: bool,
        is_read: Option<&[bool]>,
    ) -> Self {
        let mut actual = vec![0.0; values.len()];
        let mut expected = vec![0.0; values.len()];
        let mut measures = Measures::default();
        let coarsest = values.resolution_with(step_dtype);
        for at in (0..values.len()).filter(|&at| is_read.is_none_or(|is_read| is_read[at])) {
            let own = values.values[at];
            let Some(theirs) = steps[at] else {
                measures.uncovered += usize::from(values.is_distinctive_at(at));
                continue;
            };
            let is_masked = theirs < -MASK_FILL * values.size.max(1.0) && own.is_finite();
            if is_masked || theirs.is_nan() && !own.is_nan() {
                continue;
            }
            let is_near = (own - theirs).abs() <= FAR * theirs.abs().max(values.size) + coarsest * own.abs();
            let is_far = !is_near && own.to_bits() != theirs.to_bits();
            let is_unchanged = values.marks[at] == Mark::Unchanged;
            measures.stale += usize::from(is_far && is_unchanged);
            measures.far += usize::from(is_far && !is_unchanged);
            if whole || !is_unchanged {
                actual[at] = own;
                expected[at] = theirs;
            }
        }
        let dtype = coarser(dtype_shown(values.dtype, &actual), dtype_shown(step_dtype, &expected));
        let mut pair = Self { actual, expected, dtype, measures, is_integer: !values.dtype.is_float() };
        pair.measure(values);
        if pair.is_integer && values.dtype.size() <= 2 {
            pair.excuse_flips();
        }
        pair
    }

    fn measure(&mut self, values: &Values) {
        let half_step = resolution(self.dtype) / 2.0;
        let [mut count, mut squares, mut errors, mut excess, mut products] = [0f64; 5];
        let [mut distinctive, mut exact] = [0usize; 2];
        let mut peak = 0f32;
        for (at, (&own, &theirs)) in self.actual.iter().zip(&self.expected).enumerate() {
            if own == theirs && (own == 0.0 || own.is_infinite()) || own.is_nan() && theirs.is_nan() {
                continue;
            }
            let apart = (own - theirs).abs();
            if !apart.is_finite() {
                peak = f32::INFINITY;
                continue;
            }
            let beyond = (apart - half_step * theirs.abs()).max(0.0);
            let size = theirs.abs().max(values.size);
            count += 1.0;
            squares += f64::from(theirs) * f64::from(theirs);
            errors += f64::from(apart) * f64::from(apart);
            excess += f64::from(beyond) * f64::from(beyond);
            products += (f64::from(own) - f64::from(theirs)) * f64::from(theirs);
            peak = peak.max(apart / size);
            distinctive += usize::from(values.is_distinctive_at(at));
            exact += usize::from(values.is_distinctive_at(at) && beyond <= EXACT * size);
        }
        let distance = |sum: f64| Distance {
            absolute: (sum / count.max(1.0)).sqrt() as f32,
            relative: (sum / squares.max(f64::MIN_POSITIVE)).sqrt() as f32,
        };
        let measures = &mut self.measures;
        measures.distance = distance(errors);
        measures.excess = distance(excess);
        measures.deviation = Deviation { rms: measures.distance.relative, peak };
        measures.exact_share = exact as f32 / distinctive.max(1) as f32;
        let explained = products * products / squares;
        if distinctive >= 8 && explained > 0.9 * errors {
            measures.factor = Some(1.0 + (products / squares) as f32);
        }
    }

    /// A quantiser turns the least rounding into a whole step, in a few values and in both directions.
    fn excuse_flips(&mut self) {
        let flips = || self.actual.iter().zip(&self.expected).map(|(own, theirs)| own - theirs.round());
        let up = flips().filter(|&apart| apart == 1.0).count();
        let down = flips().filter(|&apart| apart == -1.0).count();
        let is_even = up.abs_diff(down) <= 4 * (up + down).isqrt() + self.actual.len() / 100;
        let allowed = if is_even && 4 * (up + down) <= self.actual.len() { 1.0 } else { 0.0 };
        for (own, theirs) in self.actual.iter().zip(&mut self.expected) {
            if (own - theirs.round()).abs() <= allowed {
                *theirs = *own;
            }
        }
    }

    /// Whether the two sides are so near that no rule on rounding need be asked.
    pub fn is_exact(&self) -> bool {
        let Measures { deviation, excess, .. } = self.measures;
        !self.is_integer
            && deviation.peak <= resolution(self.dtype) / 2.0 + EXACT
            && excess.relative <= EXACT / 8.0
    }

    /// The bytes of both sides, as `float32`.
    pub fn bytes(&self) -> [Vec<u8>; 2] {
        [&self.actual, &self.expected].map(|values| bytes_of(values))
    }

    /// The verdict of `rule`, for an output of this dtype and shape; `None` if the rule needs another tensor.
    pub fn compare(&self, rule: &Rule, dtype: DType, shape: &[u64]) -> Option<Comparison> {
        let [actual, mut expected] = self.bytes();
        if !rule.is_auto() {
            expected = bytes_of(&widen(dtype, &convert(DType::Float32, &expected, dtype).ok()?));
        }
        let rule =
            if self.is_integer && rule.is_auto() { Rule::allclose(0.0, 0.5).ok()? } else { rule.clone() };
        Some(Comparator::new(&rule, DType::Float32, shape, None).ok()?.compare(&actual, &expected))
    }
}
