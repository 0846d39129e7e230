//! Numbers as people write them, checked against a dtype.

use argtape_abi::{DType, Scalar};

use crate::number::integer_range;
use crate::{Error, Number, Result};

/// Reads `-7`, `0x1f`, `1_000`, `1e-3`, `nan`, `-inf` or `true` as a scalar of `dtype`.
///
/// A float is rounded to the nearest value. A fraction for an integer type, and any value outside
/// the type's range, is an error.
pub fn parse_scalar(dtype: DType, text: &str) -> Result<Scalar> {
    let clean = cleaned(text);
    let shown = text.trim().escape_debug();
    let wrong = |why: String| Error::Value(format!("{shown} {why}"));
    let unknown = || Error::Value("the dtype is unknown, so no value can be given".into());
    let integer = parse_integer(&clean);
    let float = clean.parse::<f64>().ok().or(integer.map(|integer| integer as f64));
    let float = float.ok_or_else(|| Error::Value(format!("\"{shown}\" is not a number")))?;

    if !dtype.is_float() {
        // Past 2^53 a double no longer tells which integer was written.
        let whole = float.fract() == 0.0 && float.abs() <= (1u64 << 53) as f64;
        let (least, greatest) = integer_range(dtype);
        let integer = integer.or(whole.then_some(float as i128));
        let number = Number::from_integer(dtype, integer.unwrap_or(0)).ok_or_else(unknown)?;
        return match integer {
            Some(integer) if (least..=greatest).contains(&integer) => Ok(number.into()),
            _ => Err(wrong(format!(
                "does not fit {dtype}, which holds whole numbers from {least} to {greatest}"
            ))),
        };
    }
    // Straight from the text where possible, since a detour through a double rounds twice.
    let value = match clean.parse::<f32>() {
        Ok(direct) if dtype == DType::Float32 => direct.into(),
        _ => float,
    };
    let number = Number::from_f64(dtype, value).ok_or_else(unknown)?;
    let kept = number.to_f64();
    let fits = match dtype {
        _ if float.is_nan() => kept.is_nan(),
        _ if clean.contains("inf") => kept == float,
        DType::Fp4E2M1 => float.abs() < 7.0,
        DType::Fp8E8M0 => float > 0.0 && kept.is_finite(),
        _ => kept.is_finite(),
    };
    if fits { Ok(number.into()) } else { Err(wrong(format!("is outside the range of {dtype}"))) }
}

fn parse_integer(text: &str) -> Option<i128> {
    match text {
        "true" => return Some(1),
        "false" => return Some(0),
        _ => {}
    }
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix)));
    let (digits, radix) = prefixed.unwrap_or((digits, 10));
    if digits.starts_with(['-', '+']) {
        return None;
    }
    Some(sign * i128::from_str_radix(digits, radix).ok()?)
}

/// The dtype that a value's spelling suggests: `bool`, `int64` (`uint64` past its range) or `float32`.
pub fn natural_dtype(text: &str) -> DType {
    let clean = cleaned(text);
    match parse_integer(&clean) {
        _ if clean == "true" || clean == "false" => DType::Bool,
        Some(integer) if integer > i64::MAX.into() => DType::Uint64,
        Some(_) => DType::Int64,
        None => DType::Float32,
    }
}

fn cleaned(text: &str) -> String {
    text.trim().replace('_', "").to_ascii_lowercase()
}
