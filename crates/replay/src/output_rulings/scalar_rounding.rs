//! Whether a scalar that a dump printed to six digits could explain a difference.
//!
//! The task is computed again at both ends of the floats that print alike. A wrong element is
//! explained if it is no further off than those ends move it, or if it depends on bits of which the
//! dump has nothing: the high half of a double, or a NaN's payload.

use argtape_abi::{DType, Slot};
use argtape_model::Precision;
use argtape_numeric::{Array, Number, decoded};
use argtape_render::reason::replay::Ground;

use crate::Result;
use crate::case::Case;
use crate::computation::{Computation, Results};
use crate::elements::patch;
use crate::ruling::{Ruling, Verdict};

/// What the scalars' rounding can do to each output.
pub(crate) struct ScalarRounding {
    /// By tensor and value.
    reach: Vec<Vec<f64>>,
    /// The scalars that matter, as printed.
    culprits: Vec<(Slot, f32)>,
}

/// The least and the greatest float that print as `value` does.
fn ends(value: f32) -> [f32; 2] {
    let printed = format!("{value:.5e}");
    [f32::next_down, f32::next_up].map(|step| {
        let alike = std::iter::successors(Some(value), |&at| Some(step(at)));
        alike.take(1000).take_while(|at| format!("{at:.5e}") == printed).last().unwrap_or(value)
    })
}

/// Other words that a scalar may have had, each with whether its effect bounds that of the true word.
fn other_words(word: u64) -> Vec<(u64, bool)> {
    let value = f32::from_bits(word as u32);
    // A double near 1 with this low half; and the ends, or another NaN.
    let mut words = vec![(word | 0x3ff1_2345 << 32, false)];
    if value.is_nan() {
        words.push((word ^ 0x8000_0001, false));
    } else {
        words.extend(ends(value).map(|end| (u64::from(end.to_bits()), true)));
    }
    words.retain(|&(other, _)| other != word);
    words
}

/// Adds to `reach` how far each value has `moved` from `base`.
fn widen(reach: &mut Vec<f64>, base: &Array, moved: &Array, is_bound: bool) {
    reach.resize(base.values().count(), 0.0);
    let pairs = reach.iter_mut().zip(base.values().zip(moved.values()));
    for (reach, (base, moved)) in pairs.filter(|(_, (base, moved))| base != moved) {
        let step = match base.to_integer().zip(moved.to_integer()) {
            Some((base, moved)) => base.abs_diff(moved) as f64,
            None => (base.to_f64() - moved.to_f64()).abs(),
        };
        *reach += if is_bound && !step.is_nan() { step } else { f64::INFINITY };
    }
}

impl ScalarRounding {
    /// `computed` are the results for the recorded scalars.
    pub fn of(case: &Case<'_>, computed: &Results, computation: &mut dyn Computation) -> Result<Self> {
        let words: Vec<u64> = case.scalars.iter().map(|(scalar, _)| scalar.bits()).collect();
        let mut reach = vec![Vec::new(); computed.len()];
        let mut culprits = Vec::new();
        for index in (0..words.len()).filter(|&index| case.scalars[index].1 == Precision::SixDigits) {
            let mut matters = false;
            for (other, is_bound) in other_words(words[index]) {
                let mut words = words.clone();
                words[index] = other;
                for (reach, pair) in
                    reach.iter_mut().zip(computed.iter().zip(computation.with_scalars(words)?))
                {
                    if let (Some(base), Some(moved)) = pair
                        && *base != moved
                    {
                        matters = true;
                        widen(reach, base, &moved, is_bound);
                    }
                }
            }
            if matters {
                culprits.push((case.scalar_slot(index), f32::from_bits(words[index] as u32)));
            }
        }
        Ok(Self { reach, culprits })
    }

    /// Whether any rounded scalar changes a result.
    pub fn matters(&self) -> bool {
        !self.culprits.is_empty()
    }

    /// `computed`, with each element that rounding explains replaced by the `recorded` one.
    pub fn mend(&self, tensor: usize, computed: &Array, recorded: &Array) -> Result<Array> {
        let dtype = computed.dtype();
        let reach = &self.reach[tensor];
        let mut bytes = computed.bytes().to_vec();
        if dtype != DType::Fp4E2M1 {
            let ours = decoded(dtype, computed.bytes());
            let theirs = decoded(recorded.dtype(), recorded.bytes());
            // Twice the reach, since results are rounded too.
            let explained = |at: usize| {
                reach
                    .get(at)
                    .is_some_and(|&reach| reach.is_infinite() || (ours[at] - theirs[at]).abs() <= 2.0 * reach)
            };
            patch(&mut bytes, recorded.cast(dtype)?.bytes(), dtype.size(), explained);
        }
        Ok(Array::new(dtype, computed.shape(), bytes)?)
    }

    /// `ruling` in the light of that on the mended output.
    pub fn excuse(&self, ruling: Ruling, mended: &Ruling) -> Ruling {
        match (ruling.verdict, mended.verdict) {
            (Verdict::Close, Verdict::Exact) => ruling.and(self.explanation()),
            (Verdict::Differs, Verdict::Exact | Verdict::Close) => {
                Ruling::lacking(ruling.slot, self.explanation()).over(ruling)
            }
            _ => ruling,
        }
    }

    fn explanation(&self) -> Ground {
        let printed = |&(slot, value): &(Slot, f32)| {
            Some((slot, Number::from_bits(DType::Float32, value.to_bits().into())?))
        };
        Ground::RoundedScalars(self.culprits.iter().filter_map(printed).collect())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_third_lies_between_the_ends_of_its_printed_form() {
        let [low, high] = super::ends(0.333333);
        assert!(low < 0.333333 && 1.0 / 3.0 < high && high - low < 1.1e-6);
        assert_eq!(super::ends(0.0), [0.0, 0.0]);
    }
}
