//! Values, statistics and comparison rules for every dtype that argtape records.
//!
//! - [`Number`] is one exact value, and [`Array`] a tensor in memory.
//! - [`Stats`] sums up a tensor, a piece at a time.
//! - A [`Comparator`] judges a tensor against another under a [`Rule`], a piece at a time.
//!   [`Rules`] says which rule holds for which kernel and slot, and [`Rounding`] what the rule `auto` lets pass.
//! - A [`Meter`] measures how far two tensors of any two dtypes are apart, and gives no verdict.
//!
//! Bytes are little-endian and row-major, and need no alignment. An index counts values: a packed
//! FP4 element holds two. Vector instructions are chosen at run time.
//!
//! ```
//! use argtape_abi::DType;
//! use argtape_numeric::{Array, Rule, compare};
//!
//! let expected = Array::from_f64(DType::Float32, &[2], [100.0, 100.0])?;
//! let actual = Array::from_f64(DType::Float32, &[2], [100.001, 100.002])?;
//! let comparison = compare(&Rule::allclose(1e-5, 1e-5)?, &actual, &expected, None)?;
//! assert_eq!(comparison.wrong, 1);
//! assert_eq!(comparison.first.unwrap().to_string(), "[1] is 100.002, expected 100.0");
//! # Ok::<(), argtape_numeric::Error>(())
//! ```

mod array;
mod compare;
mod distance;
mod element;
mod number;
mod parse;
mod rounding;
mod rules;
mod stats;
mod vector;

pub use array::{Array, convert, decode, decoded, position, value_shape};
pub use compare::{Comparator, Comparison, Mismatch, Tally, compare};
pub use distance::{Distance, Meter, Spread};
pub use number::Number;
pub use parse::{natural_dtype, parse_scalar};
pub use rounding::{Deviation, Rounding, coarser};
pub use rules::{Rule, Rules};
pub use stats::Stats;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A comparison rule or a value is not valid.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A value does not fit its dtype, or is no number.
    #[error("{0}")]
    Value(String),
    /// Bytes, shapes or dtypes do not go together.
    #[error("{0}")]
    Shape(String),
    /// A rule is wrongly written, or cannot judge this tensor.
    #[error("{0}")]
    Rule(String),
}
