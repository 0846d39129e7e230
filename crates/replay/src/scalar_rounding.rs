//! Whether a scalar that a dump printed to six digits could explain a difference.
//!
//! The task is computed again at both ends of the floats that print alike. A wrong element is
//! explained if it is no further off than those ends move it, or if it depends on bits of which the
//! dump has nothing: the high half of a double, or a NaN's payload.

use argtape_abi::{DType, Slot};
use argtape_model::Precision;
use argtape_numeric::{Array, Number, decode};
use argtape_render::reason::replay::Ground;

use crate::Result;
use crate::case::Case;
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

fn values(array: &Array) -> Vec<f64> {
    let mut values = Vec::new();
    decode(array.dtype(), array.bytes(), &mut values);
    values
}

impl ScalarRounding {
    /// `compute` gives the outputs, by tensor, for these scalar words; `computed` are those for the
    /// recorded ones. `None` if no rounded scalar matters.
    pub fn of(
        case: &Case<'_>,
        computed: &[Option<Array>],
        mut compute: impl FnMut(Vec<u64>) -> Result<Vec<Option<Array>>>,
    ) -> Result<Option<Self>> {
        let words: Vec<u64> = case.scalars.iter().map(|(scalar, _)| scalar.bits()).collect();
        let mut scalar_rounding = Self { reach: vec![Vec::new(); computed.len()], culprits: Vec::new() };
        for (index, _) in
            case.scalars.iter().enumerate().filter(|(_, (_, precision))| *precision == Precision::SixDigits)
        {
            let word = words[index];
            let value = f32::from_bits(words[index] as u32);
            // A double near 1 with this low half; and the ends, or another NaN.
            let mut tries = vec![(word | 0x3ff1_2345 << 32, false)];
            if value.is_nan() {
                tries.push((word ^ 0x8000_0001, false))
            } else {
                tries.extend(ends(value).map(|end| (u64::from(end.to_bits()), true)))
            }
            let mut matters = false;
            for (tried, bounded) in tries.into_iter().filter(|&(tried, _)| tried != word) {
                let mut words = words.clone();
                words[index] = tried;
                for ((reach, base), moved) in
                    scalar_rounding.reach.iter_mut().zip(computed).zip(compute(words)?)
                {
                    let Some((base, moved)) =
                        base.as_ref().zip(moved.as_ref()).filter(|(base, moved)| base != moved)
                    else {
                        continue;
                    };
                    matters = true;
                    reach.resize(base.values().count(), 0.0);
                    for (reach, (base, moved)) in reach.iter_mut().zip(base.values().zip(moved.values())) {
                        let step = match base.to_integer().zip(moved.to_integer()) {
                            Some((base, moved)) => base.abs_diff(moved) as f64,
                            None => (base.to_f64() - moved.to_f64()).abs(),
                        };
                        *reach += if base == moved {
                            0.0
                        } else if bounded && !step.is_nan() {
                            step
                        } else {
                            f64::INFINITY
                        };
                    }
                }
            }
            if matters {
                scalar_rounding.culprits.push((case.scalar_slot(index), value));
            }
        }
        Ok(Some(scalar_rounding).filter(|scalar_rounding| !scalar_rounding.culprits.is_empty()))
    }

    /// `computed`, with each element that rounding explains replaced by the `recorded` one.
    pub fn mend(&self, tensor: usize, computed: &Array, recorded: &Array) -> Result<Array> {
        let dtype = computed.dtype();
        let reach = &self.reach[tensor];
        let mut bytes = computed.bytes().to_vec();
        if dtype != DType::Fp4E2M1 {
            let ours = values(computed);
            let theirs = values(recorded);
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
