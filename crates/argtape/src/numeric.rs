//! Values, statistics and comparison rules.
//!
//! ```
//! use argtape::DType;
//! use argtape::numeric::{Array, Rule, Stats, compare};
//!
//! let expected = Array::from_f64(DType::Bfloat16, &[3], [1.0, 2.0, 4.0])?;
//! let actual = Array::from_f64(DType::Bfloat16, &[3], [1.0, 2.0, f64::NAN])?;
//! assert_eq!(Stats::of(actual.dtype(), actual.bytes()).nan(), 1);
//!
//! let comparison = compare(&Rule::default(), &actual, &expected, None)?;
//! assert_eq!((comparison.passed, comparison.first.unwrap().position), (false, vec![2]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::path::Path;

use argtape_model::text;
pub use argtape_numeric::{
    Array, Comparator, Comparison, Deviation, Error, Mismatch, Number, Rounding, Rule, Rules, Stats, Tally,
    compare, parse_scalar,
};

/// The largest rules file, in bytes.
const MAX_RULES_BYTES: u64 = 1 << 20;

/// Reads a TOML file of comparison rules.
pub fn load_rules(path: impl AsRef<Path>) -> crate::Result<Rules> {
    let path = path.as_ref();
    let rules = Rules::from_toml(&text::read(path, MAX_RULES_BYTES)?);
    Ok(rules.map_err(|why| argtape_model::Error::invalid(path, why))?)
}
