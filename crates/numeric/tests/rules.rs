//! Each rule against worked examples of its formula, and the ways to write one.

use argtape_abi::{DType, FuncId, Slot};
use argtape_numeric::{Array, Comparator, Comparison, Rule, Rules, Tally, compare};

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

fn array(dtype: DType, shape: &[u64], values: &[f64]) -> Array {
    Array::from_f64(dtype, shape, values.iter().copied()).unwrap()
}

/// Compares in one go, and checks that single elements, last to first, give the same verdict.
fn judge(rule: &str, actual: &Array, expected: &Array, other: Option<&Array>) -> Comparison {
    let rule = rule.parse().unwrap();
    let size = actual.dtype().size();
    let whole = compare(&rule, actual, expected, other).unwrap();
    let comparator = Comparator::new(&rule, actual.dtype(), actual.shape(), other).unwrap();
    let pieces = actual.bytes().chunks(size).zip(expected.bytes().chunks(size)).enumerate().rev();
    let pieced = comparator.finish(pieces.fold(Tally::default(), |all, (index, (actual, expected))| {
        let mut tally = Tally::default();
        comparator.update(&mut tally, (index * size) as u64, actual, expected);
        all.merge(tally)
    }));
    assert_eq!(serde_json::json!(pieced), serde_json::json!(whole));
    whole
}

fn shaped(rule: &str, shape: &[u64], actual: &[f64], expected: &[f64]) -> Comparison {
    judge(rule, &array(DType::Float32, shape, actual), &array(DType::Float32, shape, expected), None)
}

fn floats(rule: &str, actual: &[f64], expected: &[f64]) -> Comparison {
    shaped(rule, &[actual.len() as u64], actual, expected)
}

fn metric(comparison: &Comparison, name: &str) -> f64 {
    comparison.metrics.iter().find(|(known, _)| known == name).unwrap().1
}

#[test]
fn allclose_scales_its_tolerance_by_the_expected_value_alone() {
    let passes = |rule, actual, expected| floats(rule, &[actual], &[expected]).passed;
    assert!(
        passes("allclose", 100.001, 100.0)
            && !passes("allclose", 100.002, 100.0)
            && !passes("allclose", 2e-5, 0.0)
    );
    assert!(
        passes("allclose(rtol=0.5, atol=0)", 1.0, 2.0) && !passes("allclose(rtol=0.5, atol=0)", 2.0, 1.0)
    );
    assert!(passes("allclose", -0.0, 0.0) && !passes("exact", -0.0, 0.0));
}

#[test]
fn integers_compare_exactly_unless_the_rule_says_otherwise() {
    let [actual, expected] =
        [1, 0].map(|low| Array::new(DType::Int64, &[], ((1i64 << 60) + low).to_le_bytes().into()).unwrap());
    let found = judge("allclose(atol=5)", &actual, &expected, None);
    assert_eq!((found.passed, found.max_abs.unwrap().abs), (false, 1.0));
    assert!(judge("allclose(atol=5, integers=true)", &actual, &expected, None).passed);
    assert!(judge("ratio_allclose(atol=0, rtol=0)", &actual, &expected, None).passed);
}

#[test]
fn each_rule_treats_nan_and_infinity_in_its_own_way() {
    // NaN on both sides, only expected, only actual; then the same infinity and opposite ones.
    let pairs = [(NAN, NAN), (1.0, NAN), (NAN, 1.0), (INF, INF), (-INF, INF)];
    for (rule, passes) in [
        ("allclose", [true, false, false, true, false]),
        ("allclose(nan=fail)", [false, false, false, true, false]),
        ("allclose(nan=ignore_expected)", [true, true, false, true, false]),
        ("ratio_allclose(max_error_ratio=1)", [false; 5]),
        ("ratio_reldiff(pct_thd=1)", [false; 5]),
        ("cosine", [false; 5]),
        ("error_distribution", [true; 5]),
        ("error_distribution(always_pass=false)", [false, true, false, false, false]),
        ("ignore", [true; 5]),
    ] {
        assert_eq!(pairs.map(|(a, e)| floats(rule, &[a], &[e]).passed), passes, "{rule}");
    }
    assert!(
        !floats("allclose", &[-NAN], &[NAN]).passed && floats("allclose(nan=equal)", &[-NAN], &[NAN]).passed
    );
}

#[test]
fn a_budget_rounds_half_to_even() {
    let allclose = [(100, 0), (101, 1), (200, 1), (300, 2), (500, 2), (700, 4), (1000, 5)];
    let reldiff = [(10, 0), (20, 1), (30, 2), (50, 2)];
    for (rule, budgets) in [("ratio_allclose", &allclose[..]), ("ratio_reldiff", &reldiff)] {
        for &(len, allowed) in budgets {
            let passes = |bad: usize| {
                let actual: Vec<f64> = (0..len).map(|at| if at < bad { 1e30 } else { 1.0 }).collect();
                floats(rule, &actual, &vec![1.0; len]).passed
            };
            assert!(passes(allowed) && !passes(allowed + 1), "{rule} of {len}");
        }
    }
}

#[test]
fn ratio_reldiff_is_symmetric_and_absolute_near_zero() {
    let table = [
        (0.009, 0.0, 0.0),
        (0.02, 0.0, 1.0),
        (101.0, 100.0, 0.0),
        (102.0, 100.0, 0.019608),
        (0.52, 0.5, 0.038462),
        (1.0, -1.0, 2.0),
    ];
    for (a, e, worst) in table {
        for found in [floats("ratio_reldiff", &[a], &[e]), floats("ratio_reldiff", &[e], &[a])] {
            assert_eq!(found.passed, worst == 0.0, "{a} {e}");
            assert!((metric(&found, "max_reldiff") - worst).abs() < 1e-6, "{a} {e}");
        }
    }
    let capped = "ratio_reldiff(pct_thd=1, max_diff_hd=1)";
    assert!(floats(capped, &[0.02], &[0.0]).passed && !floats(capped, &[1.0], &[-1.0]).passed);
}

#[test]
fn valid_rows_shrinks_the_budget_and_frees_the_tail() {
    let mut actual = [0.0; 400];
    let expected = [0.0; 400];
    actual[7] = 1.0;
    let passes = |options, actual: &[f64]| {
        shaped(&format!("ratio_allclose({options})"), &[4, 100], actual, &expected).passed
    };
    assert!(passes("", &actual) && !passes("valid_rows=1", &actual) && passes("valid_rows=0", &actual));
    assert!(passes("valid_rows=7, valid_axis=1", &actual) && !passes("valid_rows=8, valid_axis=1", &actual));
    assert!(!passes("valid_rows=5", &expected) && !passes("valid_rows=-1", &expected));
    (actual[7], actual[399]) = (0.0, NAN);
    assert!(passes("valid_rows=3", &actual) && !passes("valid_rows=3, zero_tail=true", &actual));
}

#[test]
fn a_topk_index_may_repeat_in_its_row_only_as_often_as_expected() {
    let wrong = |options, indices: [f64; 6]| -> Vec<u64> {
        let expected = [7.0, 5.0, 3.0, 7.0, -1.0, -1.0];
        let [actual, expected] = [indices, expected].map(|values| array(DType::Int32, &[2, 3], &values));
        let scores = array(DType::Float32, &[2, 3], &[0.5; 6]);
        let found =
            judge(&format!("topk_pair_compare(scores=1, {options})"), &actual, &expected, Some(&scores));
        assert_eq!(found.passed, found.mismatches.is_empty());
        found.mismatches.iter().map(|mismatch| mismatch.index).collect()
    };
    assert!(wrong("", [5.0, 7.0, 3.0, 5.0, -1.0, -1.0]).is_empty());
    assert_eq!(wrong("", [1.0, 1.0, 1.0, -1.0, -1.0, -1.0]), [1, 2, 5]);
    assert_eq!(wrong("dim=0", [5.0, 5.0, 3.0, 5.0, 0.0, 0.0]), [3]);
}

#[test]
fn topk_indices_may_differ_where_the_scores_are_in_order() {
    let wrong = |options, shape: &[u64], indices: &[f64], scores: &[f64]| -> Vec<u64> {
        let [actual, expected] = [indices, &[7.0, 5.0, 3.0]].map(|values| array(DType::Int32, shape, values));
        let scores = array(DType::Float32, shape, scores);
        let found =
            judge(&format!("topk_pair_compare(scores=1, {options})"), &actual, &expected, Some(&scores));
        found.mismatches.iter().map(|mismatch| mismatch.index).collect()
    };
    assert!(wrong("", &[3], &[7.0, 3.0, 5.0], &[0.9, 0.5, 0.5]).is_empty());
    assert_eq!(wrong("", &[3], &[7.0, 3.0, 5.0], &[0.9, 0.4, 0.5]), [1, 2]);
    assert!(wrong("", &[3], &[1.0, 2.0, 4.0], &[0.9, 0.5, 0.4]).is_empty());
    assert!(wrong("", &[3, 1], &[1.0; 3], &[0.1, 0.5, 0.9]).is_empty());
    assert_eq!(wrong("dim=0, descending=false", &[3, 1], &[1.0; 3], &[0.1, 0.5, 0.4]), [1, 2]);
    let unfed = Comparator::new(&"topk(scores=4)".parse().unwrap(), DType::Int32, &[3], None);
    assert!(unfed.unwrap_err().to_string().contains("needs the values of slot 4"));
}

#[test]
fn a_pools_listed_rows_are_close_and_the_others_equal() {
    let reason = |by_rank: bool, actual: &[f64], mapping: &[f64]| {
        let (shape, lists): (&[u64], &[u64]) =
            if by_rank { (&[2, 1, 2], &[2, 1]) } else { (&[2, 2, 1], &[2]) };
        let [actual, expected] = [actual, &[1.0; 4]].map(|values| array(DType::Float32, shape, values));
        let rule = format!("mapped_pool_ratio_allclose(mapping=0, atol=0.1, leading_rank_axis={by_rank})");
        let found = judge(&rule, &actual, &expected, Some(&array(DType::Int64, lists, mapping)));
        if found.passed { "passes".into() } else { found.to_string() }
    };
    let near = [1.0, 1.0, 1.05, 1.0];
    assert_eq!(reason(false, &near, &[2.0, -1.0]), "passes");
    assert_eq!(reason(true, &near, &[0.0, 0.0]), "passes");
    assert!(reason(true, &near, &[0.0, 1.0]).contains("does not list"));
    assert!(reason(false, &[1.0, 1.0, 2.0, 1.0], &[2.0, -1.0]).contains("1 of 4 elements wrong"));
    assert!(reason(false, &near, &[2.0, 2.0]).contains("row 2 twice"));
    assert!(
        reason(false, &near, &[2.0, 4.0]).contains("is 4")
            && reason(false, &near, &[2.0, -2.0]).contains("is -2")
    );
}

#[test]
fn the_cosine_gate_judges_each_row_and_sees_a_wrong_scale() {
    for (actual, rel_l2, cosine) in [([1.0, 2.0, 2.0], 0.267261, 0.979958), ([2.0, 4.0, 6.0], 1.0, 1.0)] {
        for (rule, passed) in [("cosine", false), ("error_distribution", true)] {
            let found = floats(rule, &actual, &[1.0, 2.0, 3.0]);
            assert!(
                (metric(&found, "rel_l2") - rel_l2).abs() < 1e-6
                    && (metric(&found, "cosine") - cosine).abs() < 1e-6
            );
            assert_eq!(found.passed, passed);
        }
    }
    let rows = |rule| shaped(rule, &[2, 2], &[3.0, 4.125, 0.0, 0.0], &[3.0, 4.0, 0.0, 0.0]);
    assert!(rows("cosine").to_string().starts_with("1 of 2 rows fail, first row 1"));
    assert!(rows("cosine(rows=[0])").passed && rows("rel_l2").passed);
}

#[test]
fn the_error_distribution_gives_shares_and_percentiles() {
    let actual: Vec<f64> = (1..=100).map(|error| 1000.0 + f64::from(error)).collect();
    let found = floats("error_distribution", &actual, &[1000.0; 100]);
    let metrics = ["abs_p50", "abs_p99", "abs_p100", "expected_p50", "share_over_0.05"]
        .map(|name| metric(&found, name));
    assert_eq!(metrics, [50.0, 99.0, 100.0, 1000.0, 0.48]);
}

#[test]
fn the_largest_errors_are_placed_and_a_missing_piece_never_passes() {
    let found = shaped("allclose", &[2, 2], &[1e-3, 1001.0, 1.0, NAN], &[2e-3, 1000.0, 0.0, 1.0]);
    let places = [&found.max_abs, &found.max_rel, &found.max_ulp].map(|peak| peak.clone().unwrap().position);
    assert_eq!(places, [[0, 1], [0, 0], [1, 0]]);
    assert_eq!((found.wrong, found.non_finite, found.max_ulp.unwrap().ulp), (4, 1, Some(0x3f80_0000)));
    let comparator = Comparator::new(&Rule::default(), DType::Uint8, &[3], None).unwrap();
    assert_eq!(comparator.compare(&[1, 2], &[1, 2, 3]).to_string(), "2 of 3 elements were compared");
}

#[test]
fn different_dtypes_are_compared_by_value() {
    let narrow = array(DType::Bfloat16, &[2], &[1.5, 1.001]);
    let wide = array(DType::Float64, &[2], &[1.5, 1.001]);
    assert_eq!(
        compare(&Rule::allclose(1e-5, 1e-5).unwrap(), &narrow, &wide, None).unwrap().first.unwrap().index,
        1
    );
}

fn rule_of(rules: &Rules, func: u64, slot: u64) -> String {
    let name = (func == 1).then_some("ns::Softmax");
    rules.rule_for([(FuncId::new(func).unwrap(), name)], Slot::new(slot).unwrap()).to_string()
}

#[test]
fn a_rule_has_several_spellings_and_reads_back_from_its_own() {
    let printed = "ratio_allclose(rtol=0.0078125, atol=0.0001)";
    let others = [
        "Ratio-Allclose:atol=1e-4,rtol=1/128",
        " ratio_allclose atol = 1e-4 rtol=1/128",
        "ratio_allclose,rtol=1/128,atol=1e-4",
    ];
    for text in others.into_iter().chain([printed]) {
        for target in ["", "1=", "1:2=", "*:2=", "ns::softmax=", "ns::softmax:2 = "] {
            let mut rules = Rules::default();
            rules.add(&format!("{target}{text}")).unwrap();
            assert_eq!(rule_of(&rules, 1, 2), printed, "{target}{text}");
            assert_eq!(rule_of(&rules, 0, 0) == printed, target.is_empty(), "{target}{text}");
        }
    }
}

#[test]
fn the_most_specific_rule_of_a_file_holds() {
    let text = "\u{feff}rtol = 1e-3\r\nignore = ['2:0']\r\n\
                [[rule]]\nfunc = 1\nslot = 2\ncompare = 'ratio_reldiff(pct_thd=0)'\ndiff_thd = 3e-3\n\
                [[rule]]\nkernel = 'ns::softmax'\ncompare = 'exact'\n[[rule]]\nslot = 2\natol = 1";
    let rules = Rules::from_toml(text).unwrap();
    assert_eq!(
        [(1, 2), (1, 0), (0, 2), (2, 0), (0, 0)].map(|(func, slot)| rule_of(&rules, func, slot)),
        [
            "ratio_reldiff(pct_thd=0, diff_thd=3e-3)",
            "exact",
            "allclose(rtol=0.001, atol=1.0)",
            "ignore",
            "allclose(rtol=0.001, atol=1e-5)"
        ]
    );
}

#[test]
fn a_kernel_that_has_a_rules_name_takes_an_arguments_name_too() {
    let mut rules = Rules::default();
    rules.add("topk:indices=exact").unwrap();
    rules.add("allclose:nan=equal").unwrap();
    assert!(rules.names().eq([(Some("topk"), Some("indices")), (None, None)]));
}

#[test]
fn a_mistake_is_named_with_the_nearest_word() {
    for (text, says) in [
        ("ratio_alclose", "did you mean \"ratio_allclose\"?"),
        ("ratio_alclose:atol=1", "did you mean \"ratio_allclose\"?"),
        ("allclose(atoll=1)", "did you mean \"atol\"?"),
        ("allclose(atol=1, atol=2)", "twice"),
        ("allclose(rtol=-1)", "zero or more"),
        ("allclose(rtol=nan)", "zero or more"),
        ("allclose(rtol=1", "is not a rule"),
        ("ratio_allclose(max_error_ratio=2)", "from 0 to 1"),
        ("ratio_reldiff(diff_thd=0)", "above 0"),
        ("topk_pair_compare", "needs scores=SLOT"),
        ("1:65536=exact", "a slot from 0 to 65535"),
    ] {
        let error = Rules::default().add(text).unwrap_err().to_string();
        assert!(error.contains(says), "{text}: {error}");
    }
    for (text, says) in [
        ("\nrtoll = 1", "line 2: unknown key \"rtoll\"; did you mean \"rtol\"?"),
        ("\n\n[[rule]]\nslto = 1", "line 3: allclose has no parameter \"slto\"; did you mean \"slot\"?"),
        ("atol = 1\natol = ", "line 2: "),
        ("atol = [1, 2]", "line 1: atol: expected one value"),
    ] {
        let error = Rules::from_toml(text).unwrap_err().to_string();
        assert!(error.starts_with(says), "{text}: {error}");
    }
}

#[test]
fn an_ignored_slot_stays_ignored_under_a_kernels_rule_and_a_bare_number_ignores_nothing() {
    let mut rules = Rules::default();
    rules.ignore("*:4").unwrap();
    rules.add("1=exact").unwrap();
    assert_eq!([4, 3].map(|slot| rule_of(&rules, 1, slot)), ["ignore", "exact"]);
    assert!(rules.ignore("1").is_err() && rules.ignore("ns::softmax").is_err());
}
