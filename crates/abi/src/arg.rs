//! What an argument is to its task: its role, the stage at which it is seen, a scalar's bits.

use core::fmt;
use core::str::FromStr;

use crate::DType;
use crate::parse::{ParseError, one_of};

/// When an argument was recorded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
pub enum Stage {
    /// Before dispatch.
    Before = 0,
    /// After completion.
    After = 1,
}

impl Stage {
    /// The stage with this discriminant.
    pub const fn from_code(code: u8) -> Option<Self> {
        match code {
            0 => Some(Self::Before),
            1 => Some(Self::After),
            _ => None,
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Before => "before",
            Self::After => "after",
        })
    }
}

impl FromStr for Stage {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        use Stage::*;
        let names =
            [("before", Before), ("after", After), ("before_dispatch", Before), ("after_completion", After)];
        one_of(text, &names).ok_or(ParseError("before or after"))
    }
}

/// What a task does with an argument. Scalars are inputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
pub enum Role {
    /// Read.
    Input = 0,
    /// Written.
    Output = 1,
    /// Read and written.
    Inout = 2,
}

impl Role {
    /// The role with this discriminant.
    pub const fn from_code(code: u8) -> Option<Self> {
        match code {
            0 => Some(Self::Input),
            1 => Some(Self::Output),
            2 => Some(Self::Inout),
            _ => None,
        }
    }

    /// Whether the task reads the argument.
    pub const fn reads(self) -> bool {
        !matches!(self, Self::Output)
    }

    /// Whether the task writes the argument.
    pub const fn writes(self) -> bool {
        !matches!(self, Self::Input)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Input => "input",
            Self::Output => "output",
            Self::Inout => "inout",
        })
    }
}

impl FromStr for Role {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        use Role::*;
        let names = [("input", Input), ("output", Output), ("inout", Inout), ("in", Input), ("out", Output)];
        one_of(text, &names).ok_or(ParseError("input, output or inout"))
    }
}

/// A scalar argument, as the 64-bit word that the kernel gets.
///
/// The value's own bytes are at the low end and the rest is zero: there is no sign extension.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// A scalar whose word is exactly `bits`.
    pub const fn from_bits(dtype: DType, bits: u64) -> Self {
        Self { dtype, bits }
    }

    /// The value's type.
    pub const fn dtype(self) -> DType {
        self.dtype
    }

    /// The word that the kernel gets.
    pub const fn bits(self) -> u64 {
        self.bits
    }
}

macro_rules! scalar_from {
    ($($rust:ty => $dtype:ident, $bits:expr;)*) => {$(
        impl From<$rust> for Scalar {
            fn from(value: $rust) -> Self {
                Self::from_bits(DType::$dtype, u64::from($bits(value)))
            }
        }
    )*};
}

scalar_from! {
    f32 => Float32, f32::to_bits;
    f64 => Float64, f64::to_bits;
    i8 => Int8, i8::cast_unsigned;
    i16 => Int16, i16::cast_unsigned;
    i32 => Int32, i32::cast_unsigned;
    i64 => Int64, i64::cast_unsigned;
    u8 => Uint8, u8::from;
    u16 => Uint16, u16::from;
    u32 => Uint32, u32::from;
    u64 => Uint64, u64::from;
    bool => Bool, u8::from;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn negative_scalars_are_not_sign_extended() {
        assert_eq!(Scalar::from(-7i32).bits(), 0xffff_fff9);
        assert_eq!(Scalar::from(-5i8).bits(), 0xfb);
        assert_eq!(Scalar::from(1.0f32).bits(), 1_065_353_216);
    }
}
