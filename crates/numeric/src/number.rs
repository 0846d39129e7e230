//! One exact value of any dtype.

use std::fmt;

use argtape_abi::{DType, Scalar};

const FP4: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

/// One value, kept as its bits. Two are equal when their dtypes and bits are.
///
/// It prints the shortest text that reads back to the same value. Types that numpy lacks print as
/// the `float32` that they equal. In JSON an integer is exact, a float is the double that it equals,
/// and the rest are `"NaN"`, `"Inf"` and `"-Inf"`: `Number::from(x)` makes any `f64` fit for JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Number {
    dtype: DType,
    bits: u64,
}

fn value_bits(dtype: DType) -> u32 {
    (8 * dtype.size() / dtype.values_per_element()) as u32
}

/// The least and the greatest value of an integer or boolean type.
pub(crate) fn integer_range(dtype: DType) -> (i128, i128) {
    let bits = value_bits(dtype);
    match dtype {
        DType::Bool => (0, 1),
        _ if dtype.is_signed_integer() => (-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
        _ => (0, (1 << bits) - 1),
    }
}

const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The code of a finite magnitude in a small float format, rounded once, ties to even. It may be
/// past the format's last code.
fn narrow(magnitude: f64, mantissa_bits: i32, bias: i32) -> u64 {
    let exponent = ((magnitude.to_bits() >> 52) as i32 - 1023).max(1 - bias);
    let steps = (magnitude * power_of_two(mantissa_bits - exponent)).round_ties_even() as u64;
    (((exponent + bias - 1) as u64) << mantissa_bits) + steps
}

pub(crate) const fn e4m3(bits: u8) -> f32 {
    let exponent = (bits >> 3 & 15) as i32;
    let mantissa = (bits & 7) as f64;
    let magnitude = match exponent {
        _ if bits & 0x7f == 0x7f => f64::NAN,
        0 => mantissa * power_of_two(-9),
        _ => (8.0 + mantissa) * power_of_two(exponent - 10),
    };
    // A cast need not keep a NaN's sign, so it is set afterwards.
    (magnitude as f32).copysign(if bits < 0x80 { 1.0 } else { -1.0 })
}

pub(crate) const fn e8m0(bits: u8) -> f32 {
    if bits == 0xff { f32::NAN } else { power_of_two(bits as i32 - 127) as f32 }
}

pub(crate) const fn e2m1(bits: u8) -> f32 {
    let magnitude = FP4[(bits & 7) as usize];
    if bits & 8 == 0 { magnitude } else { -magnitude }
}

impl Number {
    /// The value in the low bits of `bits`; `None` for [`DType::Unknown`].
    pub fn from_bits(dtype: DType, bits: u64) -> Option<Self> {
        (dtype != DType::Unknown).then(|| Self::masked(dtype, bits))
    }

    pub(crate) fn masked(dtype: DType, bits: u64) -> Self {
        Self { dtype, bits: bits & u64::MAX >> (64 - value_bits(dtype)) }
    }

    /// A scalar's value; `None` for [`DType::Unknown`].
    pub fn from_scalar(scalar: Scalar) -> Option<Self> {
        Self::from_bits(scalar.dtype(), scalar.bits())
    }

    /// Value `index` of `bytes`; `None` past the end, or for [`DType::Unknown`].
    pub fn at(dtype: DType, bytes: &[u8], index: usize) -> Option<Self> {
        if dtype == DType::Fp4E2M1 {
            return Self::from_bits(dtype, u64::from(bytes.get(index / 2)? >> (index % 2 * 4)));
        }
        let mut word = [0; 8];
        let size = dtype.size();
        word[..size].copy_from_slice(bytes.get(index.checked_mul(size)?..)?.get(..size)?);
        Self::from_bits(dtype, u64::from_le_bytes(word))
    }

    /// Every value of `bytes`.
    pub fn all(dtype: DType, bytes: &[u8]) -> impl Iterator<Item = Self> + '_ {
        (0..).map_while(move |index| Self::at(dtype, bytes, index))
    }

    /// The value of `dtype` nearest to `value`, ties to even; `None` for [`DType::Unknown`].
    ///
    /// Past its range a float becomes infinite. FP8 has no infinity and gives NaN, and FP4, which has
    /// neither, saturates. An integer is cut toward zero and saturates, and NaN gives 0.
    pub fn from_f64(dtype: DType, value: f64) -> Option<Self> {
        let sign = u64::from(value.is_sign_negative()) << (value_bits(dtype) - 1);
        let small = |mantissa_bits, bias, overflow: u64, nan: u64| {
            if value.is_nan() {
                return nan;
            }
            sign | narrow(value.abs().min(1e60), mantissa_bits, bias).min(overflow)
        };
        let bits = match dtype {
            DType::Float64 => value.to_bits(),
            DType::Float32 => (value as f32).to_bits().into(),
            DType::Float16 => small(10, 15, 0x7c00, 0x7e00),
            DType::Bfloat16 => small(7, 127, 0x7f80, 0x7fc0),
            DType::Fp8E4M3Fn => small(3, 7, 0x7f, 0x7f),
            DType::Fp4E2M1 => small(1, 1, 7, 0),
            DType::Fp8E8M0 if value >= 0.0 => {
                ((value.abs().to_bits() + (1 << 51)) >> 52).saturating_sub(1023 - 127).min(0xff)
            }
            DType::Fp8E8M0 => 0xff,
            DType::Bool => u64::from(value != 0.0),
            _ => return Self::from_integer(dtype, value as i128),
        };
        Self::from_bits(dtype, bits)
    }

    pub(crate) fn from_integer(dtype: DType, value: i128) -> Option<Self> {
        if dtype.is_float() || dtype == DType::Bool {
            return Self::from_f64(dtype, value as f64);
        }
        let (least, greatest) = integer_range(dtype);
        Self::from_bits(dtype, value.clamp(least, greatest) as u64)
    }

    /// The nearest value of another dtype, as in [`Number::from_f64`]. Integers stay exact.
    pub fn cast(self, dtype: DType) -> Option<Self> {
        match self.to_integer() {
            _ if dtype == self.dtype => Some(self),
            Some(integer) => Self::from_integer(dtype, integer),
            None => Self::from_f64(dtype, self.to_f64()),
        }
    }

    /// The value's type.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The value's bits, at the low end.
    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The value of an integer or a boolean; `None` for a float.
    pub fn to_integer(self) -> Option<i128> {
        let unused = 64 - value_bits(self.dtype);
        match self.dtype {
            dtype if dtype.is_float() => None,
            dtype if dtype.is_signed_integer() => {
                Some(((self.bits << unused).cast_signed() >> unused).into())
            }
            DType::Bool => Some((self.bits != 0).into()),
            _ => Some(self.bits.into()),
        }
    }

    /// The value; exact, except for integers past 2^53.
    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::Float64 => f64::from_bits(self.bits),
            DType::Float32 => f32::from_bits(self.bits as u32).into(),
            DType::Float16 => half::f16::from_bits(self.bits as u16).to_f64(),
            DType::Bfloat16 => half::bf16::from_bits(self.bits as u16).to_f64(),
            DType::Fp8E4M3Fn => e4m3(self.bits as u8).into(),
            DType::Fp8E8M0 => e8m0(self.bits as u8).into(),
            DType::Fp4E2M1 => e2m1(self.bits as u8).into(),
            _ => self.to_integer().unwrap_or(0) as f64,
        }
    }

    /// The double that the printed text spells: 0.1 for the `float32` nearest to 0.1.
    pub fn to_shortest_f64(self) -> f64 {
        let value = self.to_f64();
        let reread = |text: String| text.parse().unwrap_or(value);
        match self.dtype {
            _ if !value.is_finite() || !self.dtype.is_float() => value,
            DType::Float64 => value,
            // A whole number keeps its digits: 65504, not 65500.
            DType::Float16 if value.fract() == 0.0 => value,
            DType::Float16 => (0..5)
                .map(|decimals| reread(format!("{value:.decimals$e}")))
                .find(|&short| Self::from_f64(self.dtype, short) == Some(self))
                .unwrap_or(value),
            _ => reread(format!("{:e}", value as f32)),
        }
    }

    /// A number that grows by one from each value of the dtype to the next. Both zeros have 0.
    pub(crate) fn ordinal(self) -> i128 {
        let sign = 1 << (value_bits(self.dtype) - 1);
        match self.to_integer() {
            Some(integer) => integer,
            None if self.dtype == DType::Fp8E8M0 || self.bits < sign => self.bits.into(),
            None => -i128::from(self.bits - sign),
        }
    }
}

impl From<f64> for Number {
    fn from(value: f64) -> Self {
        Self { dtype: DType::Float64, bits: value.to_bits() }
    }
}

impl From<Number> for Scalar {
    fn from(number: Number) -> Self {
        Self::from_bits(number.dtype, number.bits)
    }
}

fn non_finite(value: f64) -> Option<&'static str> {
    match value {
        f64::INFINITY => Some("Inf"),
        f64::NEG_INFINITY => Some("-Inf"),
        _ => value.is_nan().then_some("NaN"),
    }
}

/// A precision, as in `{:.3}`, rounds a float to that many significant digits.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match (self.to_integer(), non_finite(self.to_f64()), f.precision()) {
            (Some(integer), ..) if self.dtype == DType::Bool => (integer != 0).to_string(),
            (Some(integer), ..) => integer.to_string(),
            (_, Some(word), _) => word.to_owned(),
            (.., Some(digits)) => {
                let rounded = format!("{:.*e}", digits.saturating_sub(1), self.to_f64());
                rounded.parse::<f64>().map_or(rounded, |value| format!("{value:?}"))
            }
            _ => format!("{:?}", self.to_shortest_f64()),
        };
        match (f.width().unwrap_or(0), f.align()) {
            (width, Some(fmt::Alignment::Left)) => write!(f, "{text:<width$}"),
            (width, _) => write!(f, "{text:>width$}"),
        }
    }
}

impl serde::Serialize for Number {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.to_integer(), non_finite(self.to_f64())) {
            (Some(integer), _) if integer < 0 => serializer.serialize_i64(integer as i64),
            (Some(integer), _) => serializer.serialize_u64(integer as u64),
            (_, Some(word)) => serializer.serialize_str(word),
            _ => serializer.serialize_f64(self.to_f64()),
        }
    }
}
