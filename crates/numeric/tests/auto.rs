//! The rule `auto` against sums that are really taken in two orders, and faults planted among them.

use argtape_abi::DType;
use argtape_numeric::{Array, Comparison, Deviation, Number, Rounding, Rule, compare};

const FLOATS: [DType; 4] = [DType::Float64, DType::Float32, DType::Float16, DType::Bfloat16];

/// Repeatable values in [-1, 1).
fn random(seed: u64) -> impl FnMut() -> f64 {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 11) as f64 / (1u64 << 52) as f64 - 1.0
    }
}

fn rounded(dtype: DType, value: f64) -> f64 {
    Number::from_f64(dtype, value).unwrap().to_f64()
}

/// `count` sums of `terms` products, taken in `accumulator` upward and downward, without the last `skipped` there.
fn two_orders(seed: u64, count: usize, terms: usize, accumulator: DType, skipped: usize) -> [Vec<f64>; 2] {
    let mut next = random(seed);
    let add = |sum: f64, term: &f64| rounded(accumulator, sum + term);
    let both = |_| {
        let terms: Vec<f64> = (0..terms).map(|_| next() * next()).collect();
        (terms.iter().rev().skip(skipped).fold(0.0, add), terms.iter().fold(0.0, add))
    };
    <(Vec<f64>, Vec<f64>)>::from_iter((0..count).map(both)).into()
}

fn judge(dtype: DType, [actual, expected]: &[Vec<f64>; 2], rounding: Rounding) -> Comparison {
    let array = |values: &[f64]| {
        let row = values.len().min(64) as u64;
        Array::from_f64(dtype, &[values.len() as u64 / row, row], values.iter().copied()).unwrap()
    };
    compare(&Rule::default().given(rounding), &array(actual), &array(expected), None).unwrap()
}

fn of_sums(terms: usize) -> Rounding {
    let mut rounding = Rounding::default();
    rounding.terms = terms as u64;
    rounding
}

#[test]
fn another_order_of_a_sum_is_rounding_in_every_float_type() {
    for dtype in FLOATS {
        let wide = if dtype == DType::Float64 { dtype } else { DType::Float32 };
        for (accumulator, count, terms) in
            [(wide, 512, 4), (wide, 128, 4096), (wide, 1, 1000), (dtype, 1024, 16), (dtype, 1024, 256)]
        {
            for seed in 0..3 {
                let found = judge(dtype, &two_orders(seed, count, terms, accumulator, 0), of_sums(terms));
                assert!(found.passed, "{dtype}, {terms} terms in {accumulator}: {found}");
            }
        }
    }
}

#[test]
fn a_term_that_is_left_out_is_a_fault_in_every_float_type() {
    for dtype in FLOATS {
        for terms in [16, 128, 1024] {
            let found = judge(dtype, &two_orders(1, 1024, terms, DType::Float32, 1), of_sums(terms));
            assert!(!found.passed, "{dtype}, {terms} terms");
        }
    }
}

#[test]
fn one_wrong_element_or_tile_is_not_averaged_away() {
    for dtype in FLOATS {
        let wide = if dtype == DType::Float64 { dtype } else { DType::Float32 };
        let healthy = two_orders(2, 8192, 32, wide, 0);
        let mut one = healthy.clone();
        one[0][5000] += 0.2;
        let found = judge(dtype, &one, of_sums(32));
        assert_eq!((found.wrong, found.first.unwrap().index), (1, 5000), "{dtype}");

        let mut tile = healthy;
        (0..16).for_each(|at| tile[0][640 + at / 4 * 64 + at % 4] *= 1.5);
        assert!((12..=16).contains(&judge(dtype, &tile, of_sums(32)).wrong), "{dtype}");
    }
}

#[test]
fn size_does_not_matter_not_even_beside_large_rows_or_a_mask() {
    for dtype in FLOATS {
        assert!(!judge(dtype, &[vec![-3e-6; 16], vec![3e-6; 16]], of_sums(1)).passed, "{dtype}");
    }
    let mut next = random(3);
    let value = |at: usize| if at / 64 == 1 { 3e-6 * next() } else { [next(), -1e30][at % 2] };
    let expected: Vec<f64> = (0..256).map(value).collect();
    for at in [0, 70] {
        let mut actual = expected.clone();
        actual[at] = -actual[at];
        assert_eq!(judge(DType::Float32, &[actual, expected.clone()], of_sums(64)).wrong, 1);
    }
}

#[test]
fn a_small_common_factor_is_a_fault_and_cutting_in_place_of_rounding_is_not() {
    let mut next = random(4);
    let exact: Vec<f64> = (0..1024).map(|_| next()).collect();
    let scaled = exact.iter().map(|value| value * 1.012).collect();
    let cut = exact.iter().map(|&value| f32::from_bits((value as f32).to_bits() & !0xffff).into()).collect();
    assert!(!judge(DType::Bfloat16, &[scaled, exact.clone()], of_sums(128)).passed);
    assert!(judge(DType::Bfloat16, &[cut, exact], of_sums(1)).passed);
}

#[test]
fn an_overflow_is_never_rounding_and_any_nan_is_a_nan() {
    let mut generous = of_sums(1 << 20);
    generous.incoming = Deviation::of_rounding_to(DType::Fp8E4M3Fn);
    let found = judge(DType::Float16, &[vec![f64::INFINITY], vec![65504.0]], generous);
    assert_eq!((found.passed, found.non_finite), (false, 1));
    assert!(judge(DType::Float32, &[vec![f64::NAN, -0.0], vec![-f64::NAN, 0.0]], of_sums(1)).passed);
}

#[test]
fn the_error_that_came_in_may_go_out() {
    let mut next = random(5);
    let exact: Vec<f64> = (0..1024).map(|_| next()).collect();
    let narrowed = [exact.iter().map(|&value| rounded(DType::Bfloat16, value)).collect(), exact];
    assert!(!judge(DType::Float32, &narrowed, of_sums(1)).passed);
    let found =
        judge(DType::Float32, &narrowed, of_sums(1).after(Deviation::of_rounding_to(DType::Bfloat16)));
    assert!(found.passed && (1e-3..2e-3).contains(&found.deviation.rms), "{:?}", found.deviation);
}

#[test]
fn different_dtypes_compare_by_value_at_the_coarser_precision() {
    let array = |dtype, last| Array::from_f64(dtype, &[3], [0.1, 0.7, last]).unwrap();
    let passes = |last| {
        compare(&Rule::default(), &array(DType::Float32, last), &array(DType::Bfloat16, 0.3), None)
            .unwrap()
            .passed
    };
    assert!(passes(0.3) && !passes(0.4));
}

#[test]
fn the_shapes_bound_the_length_of_a_sum() {
    let terms = |output: &[u32], inputs: &[&[u32]]| Rounding::of_kernel(output, inputs.iter().copied()).terms;
    assert_eq!(terms(&[4096], &[&[4096]]), 1);
    assert_eq!(terms(&[8], &[&[4096]]), 512);
    assert_eq!(terms(&[128 * 128], &[&[128 * 128], &[128 * 128]]), 128);
}
