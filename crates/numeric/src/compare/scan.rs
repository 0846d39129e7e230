//! The loop over both tensors.
//!
//! A vector pass gives each block's counts and largest errors, but no places. Only the few blocks that
//! hold a first wrong value or a peak are then searched.

use argtape_abi::DType;

use super::norms::reldiff;
use super::span::{Pair, Span};
use super::tally::Tally;
use crate::element::{Element, Real, for_element};
use crate::rules::NanPolicy;
use crate::vector::{Level, vectorised};

const BLOCK: u64 = 2048;

/// What is asked of two finite values.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Test {
    Nothing,
    /// The actual value is zero, whatever the expected one is.
    Zero,
    Bits,
    Close {
        rtol: f64,
        atol: f64,
    },
    CloseAsFloat32 {
        rtol: f64,
        atol: f64,
    },
    Reldiff {
        diff_thd: f64,
    },
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Check {
    pub(super) test: Test,
    pub(super) nan: NanPolicy,
    /// Whether the same infinity on both sides passes.
    pub(super) same_inf: bool,
}

impl Check {
    pub(super) const NOTHING: Self = Self { test: Test::Nothing, nan: NanPolicy::SameBits, same_inf: true };

    fn passes_equal_bits(&self, dtype: DType) -> bool {
        self.test != Test::Zero && (!dtype.is_float() || (self.same_inf && self.nan != NanPolicy::Fail))
    }
}

/// What a block holds.
#[derive(Default)]
struct Found {
    different: u32,
    wrong: u32,
    non_finite: u32,
    score: f32,
    /// Keys of the largest absolute, relative and ULP error between finite values.
    peaks: [u64; 3],
}

/// `test` tells whether a pair is wrong, and its score. With `by_policy`, it decides finite pairs only.
/// `FINITE` takes every pair to be one.
#[inline(always)]
fn scan<T: Element, const FINITE: bool>(
    span: Span<'_>,
    check: &Check,
    by_policy: bool,
    test: impl Fn(T, T) -> (bool, f32),
) -> Found {
    let same_nan = check.nan != NanPolicy::Fail;
    let any_nan = check.nan == NanPolicy::Equal;
    let expected_nan = check.nan == NanPolicy::IgnoreExpected;
    let none = <T::Real as Real>::Bits::default();
    let mut different = 0u32;
    let mut wrong = 0u32;
    let mut non_finite = 0u32;
    let mut worst = 0u32;
    let mut absolute = none;
    let mut relative = none;
    let mut steps = none;
    for (actual, expected) in T::all(span.actual).zip(T::all(span.expected)) {
        let e = expected.real();
        let same = actual == expected;
        let finite = FINITE | (actual.is_finite() & expected.is_finite());
        let excused = (same & !expected.is_nan() & check.same_inf)
            | (expected.is_nan() & (expected_nan | (same & same_nan) | (actual.is_nan() & any_nan)));
        let (fails, score) = test(actual, expected);
        let fails = if by_policy { (finite & fails) | (!finite & !excused) } else { fails };
        different += u32::from(!same);
        wrong += u32::from(fails);
        non_finite += u32::from(fails & !finite);
        worst = worst.max(if fails & finite { score.to_bits() } else { 0 });

        let distance = actual.distance(expected);
        let ratio = (distance / e.abs()).bits();
        let apart = actual.steps(expected);
        absolute = absolute.max(if finite { distance.bits() } else { none });
        relative = relative.max(if finite & (e != T::Real::ZERO) { ratio } else { none });
        steps = steps.max(if finite { apart } else { none });
    }
    let peaks = [absolute.into(), relative.into(), steps.into()];
    Found { different, wrong, non_finite, score: f32::from_bits(worst), peaks }
}

fn scan_block<T: Element>(level: Level, check: &Check, span: Span<'_>) -> Found {
    let single = |value: T| value.real().to_f32();
    macro_rules! run {
        ($by_policy:literal, $test:expr) => {
            vectorised!(level, scan::<T, false>(span, check, $by_policy, $test))
        };
    }
    match check.test {
        Test::Nothing | Test::Zero => {
            let zero = check.test == Test::Zero;
            run!(false, |a, _| (zero & (a.real() != T::Real::ZERO), 0.0))
        }
        Test::Bits => run!(false, |a, e| (a != e, 0.0)),
        Test::Close { rtol, atol } => {
            let rtol = T::Real::from_f64(rtol);
            let atol = T::Real::from_f64(atol);
            let test = |a: T, e: T| (a.distance(e) > atol + rtol * e.real().abs(), 0.0);
            // Most blocks are finite, and quicker to scan as such. In any other, some distance is not.
            let found = vectorised!(level, scan::<T, true>(span, check, true, test));
            if found.peaks[0] < T::Real::from_f64(f64::INFINITY).bits().into() {
                return found;
            }
            run!(true, test)
        }
        Test::CloseAsFloat32 { rtol, atol } => {
            let rtol = rtol as f32;
            let atol = atol as f32;
            run!(true, |a, e| {
                let close = (single(a) - single(e)).abs() <= atol + rtol * single(e).abs();
                (!close, 0.0)
            })
        }
        Test::Reldiff { diff_thd } => run!(true, |a, e| {
            let score = reldiff(single(a), single(e), diff_thd);
            ((score > diff_thd as f32) | score.is_nan(), score)
        }),
    }
}

/// Adds `span` to `tally`; its errors too, if they are `measured`.
pub(super) fn add(level: Level, check: &Check, measured: bool, span: Span<'_>, tally: &mut Tally) {
    let look = |span: Span<'_>| for_element!(span.dtype, scan_block(level, check, span));
    let mut peaks = [(0, span); 3];
    for block in span.parts(BLOCK) {
        if check.passes_equal_bits(span.dtype) && block.actual == block.expected {
            continue;
        }
        let found = look(block);
        tally.different += u64::from(found.different);
        tally.wrong += u64::from(found.wrong);
        tally.non_finite += u64::from(found.non_finite);
        tally.worst_score = tally.worst_score.max(found.score);
        for (peak, key) in peaks.iter_mut().zip(found.peaks).filter(|(peak, key)| *key > peak.0) {
            *peak = (key, block);
        }
        let mut rest = block;
        for _ in 0..found.wrong {
            if !tally.would_list(rest.start) {
                break;
            }
            let pair = locate(rest, |part| look(part).wrong > 0);
            tally.list(pair);
            rest = rest.part(pair.index + 1 - rest.start, BLOCK);
        }
    }
    for (measure, (key, block)) in peaks.into_iter().enumerate() {
        if measured && tally.beats(measure, key, block.start) {
            tally.peaks[measure] = Some((key, locate(block, |part| look(part).peaks[measure] == key)));
        }
    }
}

/// The first pair of `span` for which `holds`, which tells whether a part has such a pair.
fn locate(mut span: Span<'_>, holds: impl Fn(Span<'_>) -> bool) -> Pair {
    let first = span.part(0, 1);
    if holds(first) {
        span = first;
    }
    while span.len() > 1 {
        let half = span.len().next_power_of_two() / 2;
        span = if holds(span.part(0, half)) { span.part(0, half) } else { span.part(half, half) };
    }
    span.first_pair()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::vector::samples;
    use crate::{Comparator, Number, Rule};

    /// The default rule with both tolerances 0.01, in the precision that the dtype is judged in.
    fn wrong(a: Number, e: Number) -> bool {
        let x = a.to_f64();
        let y = e.to_f64();
        let close = match a.dtype() {
            DType::Float64 => (x - y).abs() <= 0.01 + 0.01 * y.abs(),
            _ => (x as f32 - y as f32).abs() <= 0.01 + 0.01 * (y as f32).abs(),
        };
        match a.to_integer() {
            Some(integer) => Some(integer) != e.to_integer(),
            None => a != e && !(close && x.is_finite() && y.is_finite()),
        }
    }

    proptest! {
        #![proptest_config(samples::config())]

        #[test]
        fn every_instruction_set_agrees_with_a_plain_loop(
            (dtype, expected) in samples::tensor(),
            flips in proptest::collection::vec((any::<usize>(), any::<u8>()), 0..60),
            cut in 0..3000usize,
        ) {
            let mut actual = expected.clone();
            if !expected.is_empty() {
                for (at, bits) in flips {
                    actual[at % expected.len()] ^= bits;
                }
            }
            let pairs: Vec<_> = Number::all(dtype, &actual).zip(Number::all(dtype, &expected)).collect();
            let bad: Vec<u64> = (0..).zip(&pairs).filter(|(_, (a, e))| wrong(*a, *e)).map(|(at, _)| at).collect();
            let finite = || pairs.iter().filter(|(a, e)| a.to_f64().is_finite() && e.to_f64().is_finite());
            let ulps = finite().map(|(a, e)| a.ordinal().abs_diff(e.ordinal()) as u64).max().filter(|&most| most > 0);
            let largest = finite().map(|(a, e)| (a.to_f64() - e.to_f64()).abs()).fold(0.0, f64::max);

            let shape = [(expected.len() / dtype.size()) as u64];
            let mut comparator = Comparator::new(&Rule::allclose(0.01, 0.01).unwrap(), dtype, &shape, None).unwrap();
            let cut = (cut * dtype.size()).min(expected.len());
            for level in Level::available() {
                comparator.level = level;
                let mut head = Tally::default();
                let mut tail = Tally::default();
                comparator.update(&mut head, 0, &actual[..cut], &expected[..cut]);
                comparator.update(&mut tail, cut as u64, &actual[cut..], &expected[cut..]);
                let found = comparator.finish(tail.merge(head));
                prop_assert_eq!((found.passed, found.wrong), (bad.is_empty(), bad.len() as u64));
                let listed: Vec<u64> = found.mismatches.iter().map(|mismatch| mismatch.index).collect();
                prop_assert_eq!(&listed, &bad[..bad.len().min(10)]);
                for mismatch in &found.mismatches {
                    prop_assert_eq!((mismatch.actual, mismatch.expected), pairs[mismatch.index as usize]);
                }
                prop_assert_eq!(found.max_ulp.and_then(|peak| peak.ulp), ulps);
                if dtype.is_float() && largest < 1e38 {
                    let peak = found.max_abs.map_or(0.0, |peak| peak.abs);
                    prop_assert!((peak - largest).abs() <= largest * 1e-6);
                }
            }
        }
    }
}
