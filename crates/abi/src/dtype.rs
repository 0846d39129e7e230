//! The one table of element types.

use core::fmt;
use core::str::FromStr;

use crate::ParseError;

macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident = $code:literal, $size:literal, $name:literal, [$($alias:literal),*];)*) => {
        /// The type of a tensor's elements, or of a scalar. Codes 0 to 14 are simpler's.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[$doc])* $variant = $code,)*
        }

        impl DType {
            /// Every dtype.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The dtype with this code, or [`DType::Unknown`].
            #[inline]
            pub const fn from_code(code: u8) -> Self {
                // The codes have gaps, so a `match` would be a jump, here and below.
                const DTYPES: [DType; 256] = {
                    let mut dtypes = [DType::Unknown; 256];
                    $(dtypes[$code] = DType::$variant;)*
                    dtypes
                };
                DTYPES[code as usize]
            }

            /// Bytes in one element.
            #[inline]
            pub const fn size(self) -> usize {
                const SIZES: [u8; 256] = {
                    let mut sizes = [1; 256];
                    $(sizes[$code] = $size;)*
                    sizes
                };
                SIZES[self as usize] as usize
            }

            /// The lower-case name.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            const fn aliases(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => &[$($alias),*],)*
                }
            }
        }
    };
}

dtypes! {
    /// IEEE single precision.
    Float32 = 0, 4, "float32", ["fp32", "f32", "float"];
    /// IEEE half precision.
    Float16 = 1, 2, "float16", ["fp16", "f16", "half"];
    /// Signed, 32 bits.
    Int32 = 2, 4, "int32", ["i32"];
    /// Signed, 16 bits.
    Int16 = 3, 2, "int16", ["i16"];
    /// Signed, 8 bits.
    Int8 = 4, 1, "int8", ["i8"];
    /// Unsigned, 8 bits.
    Uint8 = 5, 1, "uint8", ["u8"];
    /// The upper half of a `Float32`.
    Bfloat16 = 6, 2, "bfloat16", ["bf16"];
    /// Signed, 64 bits.
    Int64 = 7, 8, "int64", ["i64", "long"];
    /// Unsigned, 64 bits.
    Uint64 = 8, 8, "uint64", ["u64"];
    /// Unsigned, 16 bits.
    Uint16 = 9, 2, "uint16", ["u16"];
    /// Unsigned, 32 bits.
    Uint32 = 10, 4, "uint32", ["u32"];
    /// One byte; any but zero is true.
    Bool = 11, 1, "bool", [];
    /// Four exponent and three mantissa bits, with NaN but no infinity.
    Fp8E4M3Fn = 12, 1, "fp8e4m3fn", ["fp8e4m3", "float8e4m3fn"];
    /// A power of two, or NaN.
    Fp8E8M0 = 13, 1, "fp8e8m0", ["float8e8m0", "float8e8m0fnu"];
    /// A byte that packs two 4-bit floats, the first in its low half.
    Fp4E2M1 = 14, 1, "fp4e2m1", ["float4e2m1", "float4e2m1fnx2"];
    /// IEEE double precision. simpler has no code for it; goldens and scalars use it.
    Float64 = 128, 8, "float64", ["fp64", "f64", "double"];
    /// A type that this release does not know. Its values cannot be read.
    Unknown = 255, 1, "unknown", [];
}

impl DType {
    /// The code in descriptors and tapes.
    pub const fn code(self) -> u8 {
        self as u8
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        use DType::*;
        matches!(self, Float32 | Float16 | Bfloat16 | Float64 | Fp8E4M3Fn | Fp8E8M0 | Fp4E2M1)
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed_integer(self) -> bool {
        matches!(self, Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64)
    }

    /// Values in one element: 2 for the packed FP4 type, else 1.
    pub const fn values_per_element(self) -> usize {
        if matches!(self, Self::Fp4E2M1) { 2 } else { 1 }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Reads any letter case, the usual short forms (`fp32`, `bf16`) and torch's and numpy's names.
impl FromStr for DType {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let text = ["torch.", "numpy.", "np."].iter().find_map(|p| text.strip_prefix(p)).unwrap_or(text);
        let spells =
            |name: &str| text.bytes().filter(|&b| b != b'_').map(|b| b.to_ascii_lowercase()).eq(name.bytes());
        Self::ALL
            .iter()
            .copied()
            .filter(|&dtype| dtype != Self::Unknown)
            .find(|dtype| spells(dtype.name()) || dtype.aliases().iter().any(|alias| spells(alias)))
            .ok_or(ParseError(
                "a dtype: float32, float16, bfloat16, float64, int8 to int64, uint8 to uint64, \
                 bool, fp8e4m3fn, fp8e8m0 or fp4e2m1",
            ))
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for DType {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn simplers_codes_have_simplers_names_and_sizes() {
        let table = "FLOAT32:4 FLOAT16:2 INT32:4 INT16:2 INT8:1 UINT8:1 BFLOAT16:2 INT64:8 UINT64:8 \
                     UINT16:2 UINT32:4 BOOL:1 FP8E4M3FN:1 FP8E8M0:1 FP4E2M1:1";
        for (code, entry) in table.split_whitespace().enumerate() {
            let (name, size) = entry.split_once(':').unwrap();
            let dtype = DType::from_code(code as u8);
            assert_eq!((name.parse(), size.parse()), (Ok(dtype), Ok(dtype.size())));
        }
        assert_eq!(DType::from_code(15), DType::Unknown);
    }

    #[test]
    fn other_spellings_name_the_same_dtype() {
        assert_eq!("BF16".parse(), Ok(DType::Bfloat16));
        assert_eq!("torch.float8_e4m3fn".parse(), Ok(DType::Fp8E4M3Fn));
        assert!("unknown".parse::<DType>().is_err());
    }
}
