//! Reading, rounding, parsing and printing single values.

use argtape_abi::DType::{self, *};
use argtape_numeric::{Array, Number, Stats, decode, natural_dtype, parse_scalar};
use serde_json::json;

fn bits(dtype: DType, value: f64) -> u64 {
    Number::from_f64(dtype, value).unwrap().bits()
}

#[test]
fn small_floats_have_the_values_of_their_specifications() {
    let values =
        |dtype, bytes: &[u8]| Number::all(dtype, bytes).map(|n| n.to_string()).collect::<Vec<_>>().join(" ");
    assert_eq!(
        values(Fp8E4M3Fn, &[0x01, 0x08, 0x38, 0x7e, 0x7f, 0xfe]),
        "0.001953125 0.015625 1.0 448.0 NaN -448.0"
    );
    assert_eq!(values(Fp8E8M0, &[126, 127, 137, 255]), "0.5 1.0 1024.0 NaN");
    assert_eq!(values(Fp4E2M1, &[0x10, 0x32, 0x54, 0x76, 0xf8]), "0.0 0.5 1.0 1.5 2.0 3.0 4.0 6.0 -0.0 -6.0");
    assert_eq!(values(Float16, &[0x66, 0x2e, 0xff, 0x7b, 1, 0, 0, 0xfc]), "0.1 65504.0 6e-8 -Inf");
    assert_eq!(values(Bfloat16, &[0x49, 0x40]), "3.140625");
    assert_eq!(values(Unknown, &[1]), "");
}

#[test]
fn every_small_float_reads_back_from_its_text_and_decodes_alike_in_bulk() {
    for (dtype, codes) in
        [(Float16, 1 << 16), (Bfloat16, 1 << 16), (Fp8E4M3Fn, 256), (Fp8E8M0, 256), (Fp4E2M1, 16)]
    {
        for code in 0..codes {
            let number = Number::from_bits(dtype, code).unwrap();
            let mut bulk = Vec::new();
            decode(dtype, &code.to_le_bytes()[..dtype.size()], &mut bulk);
            if number.to_f64().is_nan() {
                assert!(bulk[0].is_nan());
            } else {
                assert_eq!(bulk[0].to_bits(), number.to_f64().to_bits());
                assert_eq!(
                    parse_scalar(dtype, &number.to_string()).unwrap().bits(),
                    code,
                    "{dtype} {number}"
                );
            }
        }
    }
}

#[test]
fn narrowing_rounds_once_with_ties_to_even() {
    let tie = 1.0 + 2f64.powi(-11);
    assert_eq!(
        [tie, tie + 1e-15, 65519.9, 65520.0].map(|v| bits(Float16, v)),
        [0x3c00, 0x3c01, 0x7bff, 0x7c00]
    );
    assert_eq!([1.00390625, 1.01171875, -1e300].map(|v| bits(Bfloat16, v)), [0x3f80, 0x3f82, 0xff80]);
    assert_eq!([464.0, 465.0].map(|v| bits(Fp8E4M3Fn, v)), [0x7e, 0x7f]);
    assert_eq!([0.25, 2.5, 5.0, 99.0].map(|v| bits(Fp4E2M1, v)), [0, 4, 6, 7]);
}

#[test]
fn scalars_are_read_as_people_write_them_and_checked_against_their_range() {
    let read = |dtype, text| parse_scalar(dtype, text).map(|scalar| scalar.bits());
    assert_eq!(read(Int32, " -7"), Ok(0xffff_fff9));
    assert_eq!(read(Uint64, "18_446_744_073_709_551_615"), Ok(u64::MAX));
    assert_eq!([read(Int16, "0X1f"), read(Int16, "1e3"), read(Bool, "True")], [Ok(31), Ok(1000), Ok(1)]);
    assert_eq!([read(Float32, "-Inf"), read(Float32, "2")], [Ok(0xff80_0000), Ok(0x4000_0000)]);
    let refused = [(Int8, "128"), (Uint8, "-1"), (Int32, "0.5"), (Bool, "2"), (Int64, "nan"), (Int8, "--1")];
    let floats = [
        (Float16, "7e4"),
        (Float64, "1e999"),
        (Fp8E4M3Fn, "inf"),
        (Fp8E8M0, "0"),
        (Float32, ""),
        (Unknown, "1"),
    ];
    for (dtype, text) in refused.into_iter().chain(floats) {
        assert!(read(dtype, text).is_err(), "{dtype} {text}");
    }
    let wide = "9007199254740993";
    assert_eq!(parse_scalar(natural_dtype(wide), wide).unwrap().bits(), (1 << 53) + 1);
}

#[test]
fn json_keeps_wide_integers_and_spells_what_is_not_finite() {
    let stats = Stats::of(Int64, &[i64::MIN + 1, (1 << 53) + 1].map(i64::to_le_bytes).concat());
    assert_eq!(json!([stats.min(), stats.max()]), json!([i64::MIN + 1, 9_007_199_254_740_993u64]));
    let floats = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.5].map(Number::from);
    assert_eq!(json!(floats), json!(["NaN", "Inf", "-Inf", 0.5]));
}

#[test]
fn the_mean_of_the_largest_doubles_does_not_overflow() {
    let array = Array::from_f64(Float64, &[4], [f64::MAX, f64::MAX, 0.0, 0.0]).unwrap();
    assert_eq!(array.stats().mean(), Some(f64::MAX / 2.0));
}

#[test]
fn an_array_must_fill_its_shape() {
    assert!(Array::new(Int16, &[2], vec![0; 3]).is_err());
    assert!(Array::new(Int16, &[u64::MAX, 2, 0], Vec::new()).is_err());
}
