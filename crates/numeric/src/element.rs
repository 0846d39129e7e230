//! Each dtype as a Rust type whose operations have no branches, for the loops that vectorise.

use std::borrow::Cow;
use std::ops::{Add, Div, Mul, Sub};

use argtape_abi::DType;

use crate::number::{Number, e2m1, e4m3, e8m0};

/// `f32` or `f64`.
pub(crate) trait Real:
    Copy + PartialOrd + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// An unsigned integer of the same width. Magnitudes order as their bits do, and integer maxima
    /// vectorise where float maxima do not.
    type Bits: Copy + Ord + Default + Into<u64>;
    const ZERO: Self;
    fn from_f64(value: f64) -> Self;
    fn to_f64(self) -> f64;
    fn to_f32(self) -> f32;
    fn abs(self) -> Self;
    fn bits(self) -> Self::Bits;
}

/// Defines methods that are always inlined, as [`Level::run`](crate::vector::Level::run) needs.
macro_rules! inlined {
    ($(fn $name:ident($($arguments:tt)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($($arguments)*) -> $result $body
    )*};
}

macro_rules! real {
    ($($float:ident $bits:ident)*) => {$(
        impl Real for $float {
            type Bits = $bits;
            const ZERO: Self = 0.0;
            inlined! {
                fn from_f64(value: f64) -> Self { value as Self }
                fn to_f64(self) -> f64 { self as f64 }
                fn to_f32(self) -> f32 { self as f32 }
                fn abs(self) -> Self { $float::abs(self) }
                fn bits(self) -> $bits { self.to_bits() }
            }
        }
    )*};
}
real!(f32 u32 f64 u64);

/// One value. Two are equal when their bits are.
pub(crate) trait Element: Copy + PartialEq {
    /// Wide enough to hold every value, 64-bit integers aside.
    type Real: Real;
    /// An integer that orders as the values do, with NaNs and infinities at its two ends.
    type Key: Copy + Ord + Default + Into<i128>;
    const SIZE: usize;
    const KEYS: (Self::Key, Self::Key);
    fn all(bytes: &[u8]) -> impl Iterator<Item = Self>;
    fn real(self) -> Self::Real;
    fn key(self) -> Self::Key;
    fn from_key(key: Self::Key) -> Self;
    fn bits(self) -> u64;
    fn is_finite(self) -> bool;
    fn is_nan(self) -> bool;
    /// How many values of the dtype lie from one to the other.
    fn steps(self, other: Self) -> <Self::Real as Real>::Bits;
    /// The absolute difference.
    #[inline(always)]
    fn distance(self, other: Self) -> Self::Real {
        (self.real() - other.real()).abs()
    }
}

macro_rules! integers {
    ($($int:ident $real:ident)*) => {$(
        impl Element for $int {
            type Real = $real;
            type Key = Self;
            const SIZE: usize = size_of::<Self>();
            const KEYS: (Self, Self) = (Self::MIN, Self::MAX);
            inlined! {
                fn all(bytes: &[u8]) -> impl Iterator<Item = Self> {
                    bytes.as_chunks().0.iter().map(|&bytes| Self::from_le_bytes(bytes))
                }
                fn real(self) -> $real { self as $real }
                fn key(self) -> Self { self }
                fn from_key(key: Self) -> Self { key }
                fn bits(self) -> u64 { self as u64 }
                fn is_finite(self) -> bool { true }
                fn is_nan(self) -> bool { false }
                fn steps(self, other: Self) -> <$real as Real>::Bits { self.abs_diff(other).into() }
                fn distance(self, other: Self) -> $real { self.abs_diff(other) as $real }
            }
        }
    )*};
}
integers!(i8 f32 u8 f32 i16 f32 u16 f32 i32 f64 u32 f64 i64 f64 u64 f64);

/// Floats in sign and magnitude, with the sign in the top bit. Magnitudes up to `$finite` are finite,
/// and those past `$number` are NaN.
macro_rules! floats {
    ($($name:ident($int:ident) $real:ident $finite:literal $number:literal $decode:expr;)*) => {$(
        #[derive(Clone, Copy, PartialEq)]
        pub(crate) struct $name($int);

        impl Element for $name {
            type Real = $real;
            type Key = $int;
            const SIZE: usize = size_of::<Self>();
            const KEYS: ($int, $int) = ($int::MIN, $int::MAX);
            inlined! {
                fn all(bytes: &[u8]) -> impl Iterator<Item = Self> { $int::all(bytes).map(Self) }
                fn real(self) -> $real { $decode(self.0.cast_unsigned()) }
                fn key(self) -> $int { self.0 ^ (self.0 >> ($int::BITS - 1) & $int::MAX) }
                fn from_key(key: $int) -> Self { Self(Self(key).key()) }
                fn bits(self) -> u64 { self.0.cast_unsigned().into() }
                fn is_finite(self) -> bool { self.0 & $int::MAX <= $finite }
                fn is_nan(self) -> bool { self.0 & $int::MAX > $number }
                fn steps(self, other: Self) -> <$real as Real>::Bits {
                    let ordinal = |value: Self| value.key() - (value.0 >> ($int::BITS - 1));
                    ordinal(self).abs_diff(ordinal(other)).into()
                }
            }
        }
    )*};
}
floats! {
    F64(i64) f64 0x7fef_ffff_ffff_ffff 0x7ff0_0000_0000_0000 f64::from_bits;
    F32(i32) f32 0x7f7f_ffff 0x7f80_0000 f32::from_bits;
    F16(i16) f32 0x7bff 0x7c00 widen_half;
    Bf16(i16) f32 0x7f7f 0x7f80 |bits| f32::from_bits(u32::from(bits) << 16);
    E4M3(i8) f32 0x7e 0x7e |bits| E4M3_VALUES[usize::from(bits)];
    E2M1(i8) f32 7 7 |bits: u8| e2m1(bits & 7 | bits >> 4);
}

static E4M3_VALUES: [f32; 256] = {
    let mut values = [0.0; 256];
    let mut bits = 0;
    while bits < 256 {
        values[bits] = e4m3(bits as u8);
        bits += 1;
    }
    values
};

/// Only shifts, adds and selects: a call of `half` would stop the loop from vectorising.
#[inline(always)]
fn widen_half(bits: u16) -> f32 {
    let magnitude = u32::from(bits & 0x7fff) << 13;
    let subnormal = f32::from_bits(magnitude + (113 << 23)) - f32::from_bits(113 << 23);
    let rebias = if magnitude >= 0x1f << 23 { 224 << 23 } else { 112 << 23 };
    let widened = if magnitude < 1 << 23 { subnormal.to_bits() } else { magnitude + rebias };
    f32::from_bits(widened | u32::from(bits & 0x8000) << 16)
}

/// Bytes that order as unsigned integers once `$load` has read them.
macro_rules! unsigned_bytes {
    ($($name:ident $load:expr, $decode:expr;)*) => {$(
        #[derive(Clone, Copy, PartialEq)]
        pub(crate) struct $name(u8);

        impl Element for $name {
            type Real = f32;
            type Key = u8;
            const SIZE: usize = 1;
            const KEYS: (u8, u8) = (0, u8::MAX);
            inlined! {
                fn all(bytes: &[u8]) -> impl Iterator<Item = Self> { bytes.iter().copied().map($load).map(Self) }
                fn real(self) -> f32 { $decode(self.0) }
                fn key(self) -> u8 { self.0 }
                fn from_key(key: u8) -> Self { Self(key) }
                fn bits(self) -> u64 { self.0.into() }
                fn is_finite(self) -> bool { !self.is_nan() }
                fn is_nan(self) -> bool { self.0 == u8::MAX }
                fn steps(self, other: Self) -> u32 { self.0.abs_diff(other.0).into() }
            }
        }
    )*};
}
unsigned_bytes! {
    E8M0 std::convert::identity, e8m0;
    Bool |byte: u8| byte.min(1), f32::from;
}

/// `bytes` with one value an element. An FP4 value gets a byte, with its sign in the top bit.
pub(crate) fn unpacked(dtype: DType, bytes: &[u8]) -> Cow<'_, [u8]> {
    if dtype != DType::Fp4E2M1 {
        return bytes.into();
    }
    bytes.iter().flat_map(|byte| [byte & 7 | (byte & 8) << 4, byte >> 4 & 7 | byte & 0x80]).collect()
}

/// The number that one element of [`unpacked`] bytes stands for.
pub(crate) fn number_of_unpacked(dtype: DType, bits: u64) -> Number {
    Number::masked(dtype, if dtype == DType::Fp4E2M1 { bits & 7 | bits >> 4 } else { bits })
}

/// Calls a generic function with the [`Element`] of a dtype. An unknown dtype is plain bytes.
macro_rules! for_element {
    ($dtype:expr, $($function:ident).+ ($($argument:expr),*)) => {{
        use argtape_abi::DType;
        use $crate::element::{Bf16, Bool, E2M1, E4M3, E8M0, F16, F32, F64};
        match $dtype {
            DType::Float64 => $($function).+::<F64>($($argument),*),
            DType::Float32 => $($function).+::<F32>($($argument),*),
            DType::Float16 => $($function).+::<F16>($($argument),*),
            DType::Bfloat16 => $($function).+::<Bf16>($($argument),*),
            DType::Fp8E4M3Fn => $($function).+::<E4M3>($($argument),*),
            DType::Fp8E8M0 => $($function).+::<E8M0>($($argument),*),
            DType::Fp4E2M1 => $($function).+::<E2M1>($($argument),*),
            DType::Bool => $($function).+::<Bool>($($argument),*),
            DType::Int8 => $($function).+::<i8>($($argument),*),
            DType::Int16 => $($function).+::<i16>($($argument),*),
            DType::Int32 => $($function).+::<i32>($($argument),*),
            DType::Int64 => $($function).+::<i64>($($argument),*),
            DType::Uint16 => $($function).+::<u16>($($argument),*),
            DType::Uint32 => $($function).+::<u32>($($argument),*),
            DType::Uint64 => $($function).+::<u64>($($argument),*),
            _ => $($function).+::<u8>($($argument),*),
        }
    }};
}
pub(crate) use for_element;
