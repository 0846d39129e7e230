//! What the maths leaves open in a float output: its width, the side of a tie, and the bits of a NaN.

use argtape_numeric::{Array, decoded};
use argtape_render::reason::replay::Ground;

use crate::Result;
use crate::elements::patch;
use crate::ruling::{Ruling, Verdict};

/// How near a rounding tie, relative to its size, a wide value may fall on either side of it. Sums
/// taken in another order move a `float32` by less than this, which is also the default tolerance.
const NEAR_TIE: f64 = 1e-5;

/// What `judge` says of `answer`, once that is rounded as the kernel had to round `recorded`.
pub(crate) fn rule_on(
    answer: &Array,
    recorded: &Array,
    exact: bool,
    judge: impl Fn(&Array) -> Ruling,
) -> Result<Ruling> {
    let given = answer.dtype();
    let dtype = recorded.dtype();
    if !(given.is_float() && dtype.is_float()) {
        return Ok(judge(answer));
    }
    let rounded = answer.cast(dtype)?;
    let ruling = judge(&rounded);
    // Packed values share their bytes, and cannot be mended one by one.
    if ruling.verdict != Verdict::Differs || exact || dtype.values_per_element() > 1 {
        return Ok(ruling);
    }
    let [unrounded, ours, theirs] =
        [answer, &rounded, recorded].map(|array| decoded(array.dtype(), array.bytes()));
    // One step of a `float32` is within the tolerance anyway.
    let coarse = dtype.size() <= 2 && given.size() > dtype.size();
    let either_way = |at: usize| {
        let tie = (ours[at] + theirs[at]) / 2.0;
        let at_a_tie = coarse && tie.is_finite() && (unrounded[at] - tie).abs() <= NEAR_TIE * tie.abs();
        at_a_tie || ours[at].is_nan() && theirs[at].is_nan()
    };
    if !(0..ours.len()).any(either_way) {
        return Ok(ruling);
    }
    let mut bytes = rounded.into_bytes();
    patch(&mut bytes, recorded.bytes(), dtype.size(), either_way);
    let mended = judge(&Array::new(dtype, recorded.shape(), bytes)?);
    Ok(if mended.verdict == Verdict::Exact {
        Ruling::new(Verdict::Close, ruling.slot, Ground::OnlyTiesDiffer)
    } else {
        mended
    })
}

#[cfg(test)]
mod tests {
    use argtape_abi::DType;

    use super::*;

    /// The verdict on a recorded bfloat16, by equal bytes.
    fn verdict(answer: f64, recorded: f64, exact: bool) -> Verdict {
        let answer = Array::from_f64(DType::Float32, &[1], [answer]).unwrap();
        let recorded = Array::from_f64(DType::Bfloat16, &[1], [recorded]).unwrap();
        let judge = |answer: &Array| {
            if *answer == recorded {
                Ruling::EXACT
            } else {
                Ruling::new(Verdict::Differs, None, Ground::NoOutput)
            }
        };
        rule_on(&answer, &recorded, exact, judge).unwrap().verdict
    }

    #[test]
    fn only_a_value_at_a_tie_may_round_either_way() {
        let above_one = 1.0 + 1.0 / 128.0;
        let tie = 1.0 + 1.0 / 256.0;
        assert_eq!(verdict(tie + 1e-3, above_one, true), Verdict::Exact);
        assert_eq!(verdict(tie + 1e-3, 1.0, false), Verdict::Differs);
        assert_eq!(verdict(tie + 1e-6, 1.0, false), Verdict::Close);
        assert_eq!(verdict(tie + 1e-6, 1.0, true), Verdict::Differs);
        assert_eq!(verdict(1.0, f64::INFINITY, false), Verdict::Differs);
        assert_eq!(verdict(1.0, f64::NAN, false), Verdict::Differs);
    }
}
