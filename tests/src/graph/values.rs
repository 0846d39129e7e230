//! Values in each dtype, and how far two lists of them are apart.

use argtape::DType;
use argtape::kernel::{bf16, f16};
use argtape::numeric::Number;

pub(super) fn encode(dtype: DType, value: f64) -> u64 {
    match dtype {
        DType::Float64 => value.to_bits(),
        DType::Float32 => (value as f32).to_bits().into(),
        DType::Float16 => f16::from_f64(value).to_bits().into(),
        DType::Bfloat16 => bf16::from_f64(value).to_bits().into(),
        _ => Number::from_f64(dtype, value).expect("a known dtype").bits(),
    }
}

pub(super) fn decode(dtype: DType, bits: u64) -> f64 {
    match dtype {
        DType::Float64 => f64::from_bits(bits),
        DType::Float32 => f32::from_bits(bits as u32).into(),
        DType::Float16 => f16::from_bits(bits as u16).into(),
        DType::Bfloat16 => bf16::from_bits(bits as u16).into(),
        _ => Number::from_bits(dtype, bits).expect("a known dtype").to_f64(),
    }
}

pub(super) fn round(dtype: DType, value: f64) -> f64 {
    decode(dtype, encode(dtype, value))
}

/// A relative error that rounding in this dtype does not explain, with a wide margin.
pub(crate) fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::Float64 => 1e-9,
        DType::Float32 => 1e-4,
        DType::Float16 => 1.0 / 128.0,
        DType::Bfloat16 => 1.0 / 16.0,
        DType::Fp8E4M3Fn | DType::Fp8E8M0 | DType::Fp4E2M1 => 0.25,
        _ => 0.05,
    }
}

/// How much some values changed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Change {
    #[default]
    None,
    /// So little that it may be taken for rounding.
    Slight,
    /// More than rounding explains.
    Large,
}

impl Change {
    /// Each error is measured against its value or against the values' RMS, whichever is larger.
    pub(crate) fn between(actual: &[f64], expected: &[f64], tolerance: f64) -> Self {
        let squares: f64 = expected.iter().filter(|value| value.is_finite()).map(|value| value * value).sum();
        let rms = (squares / expected.len() as f64).sqrt();
        let of_pair = |(&actual, &expected): (&f64, &f64)| {
            if actual == expected || actual.is_nan() && expected.is_nan() {
                Self::None
            } else if expected.is_finite() && (actual - expected).abs() <= tolerance * rms.max(expected.abs())
            {
                Self::Slight
            } else {
                Self::Large
            }
        };
        actual.iter().zip(expected).map(of_pair).max().unwrap_or_default()
    }
}
