//! The options of a diff.

use argtape_model::Filter;
use argtape_numeric::Rules;

use crate::Mapping;

/// How two runs are compared.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DiffOptions {
    /// When two tensors count as equal.
    pub rules: Rules,
    /// What to compare, by A's ids.
    pub filter: Filter,
    /// Take two 64-bit scalars as equal if both could be addresses.
    pub ignore_pointers: bool,
    /// The slots that goldens stand for.
    pub mappings: Vec<Mapping>,
}
