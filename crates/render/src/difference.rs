//! What the difference between two tensors looks like.

mod bands;
mod detect;
mod factors;
mod heat;
mod pattern;

use std::fmt;

use argtape_abi::DType;
use argtape_numeric::{Comparison, Mismatch, Number};
use serde::Serialize;

pub use self::detect::{Window, window_of};
pub use self::heat::Heat;
pub use self::pattern::{Pattern, Side};

/// A run can have a difference for every task, so the grid of each is small.
const HEAT_SIDE: u64 = 32;

/// A comparison of a tensor in A with one in B, and the patterns in what differs.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The counts and the largest errors. A is `actual` and B `expected`.
    #[serde(flatten)]
    pub comparison: Comparison,
    /// Every pattern that fits; often none.
    pub patterns: Vec<Pattern>,
    /// The patterns were seen in a part of a large tensor, and may not hold for the rest.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sampled: bool,
    /// Where the errors lie, in the part that was searched for patterns.
    #[serde(skip)]
    pub heat: Option<Box<Heat>>,
}

impl Difference {
    /// Looks for patterns in the tensors that `comparison` judged. `before` is what A's memory held
    /// before its task ran.
    pub fn of(
        comparison: Comparison,
        dtype: DType,
        shape: &[u64],
        a: &[u8],
        b: &[u8],
        before: Option<&[u8]>,
    ) -> Self {
        let range = window_of(&comparison, dtype, shape);
        let cut = |bytes: &'_ [u8]| bytes.get(range.start as usize..range.end as usize).map(<[u8]>::to_vec);
        let window = cut(a).zip(cut(b)).map(|(a, b)| Window {
            start: range.start,
            after: [a, b],
            before: [before.and_then(cut), None],
        });
        Self::in_window(comparison, dtype, shape, window)
    }

    /// As [`Difference::of`], given only the stretch that [`window_of`] picks.
    pub fn in_window(comparison: Comparison, dtype: DType, shape: &[u64], window: Option<Window>) -> Self {
        let Some(window) = window else { return comparison.into() };
        let mut heat = Heat::new(dtype, shape, HEAT_SIDE);
        heat.add(window.start, &window.after[0], Some(&window.after[1]));
        let (patterns, sampled) = detect::patterns(&comparison, dtype, shape, &window);
        Self { sampled: sampled && !patterns.is_empty(), comparison, patterns, heat: Some(Box::new(heat)) }
    }

    /// The patterns in words, if there are any, with these names for A and B.
    pub fn pattern_text_with(&self, names: [&str; 2]) -> Option<String> {
        let named = |pattern: &Pattern| fmt::from_fn(|f| pattern.describe(f, names)).to_string();
        let patterns: Vec<String> = self.patterns.iter().map(named).collect();
        let scope = if self.sampled { " (in the part that was examined)" } else { "" };
        (!patterns.is_empty()).then(|| format!("{}{scope}", patterns.join("; ")))
    }

    /// As it prints, with other names for A and B.
    pub fn text_with(&self, names: [&str; 2]) -> String {
        fmt::from_fn(|f| self.describe(f, names)).to_string()
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>, names @ [a, b]: [&str; 2]) -> fmt::Result {
        let Comparison { elements, wrong, different, allowed, max_abs, max_rel, max_ulp, .. } =
            &self.comparison;
        match &self.comparison.reason {
            Some(reason) => f.write_str(reason)?,
            None if *wrong == 0 => write!(f, "{different} of {elements} elements differ, within tolerance")?,
            None if *allowed > 0 => write!(f, "{wrong} of {elements} elements differ ({allowed} allowed)")?,
            None => write!(f, "{wrong} of {elements} elements differ")?,
        }
        if let Some(Mismatch { position, actual, expected, .. }) = &self.comparison.first {
            write!(f, "; first at {position:?}: {actual} in {a}, {expected} in {b}")?;
        }
        let mut peaks = Vec::new();
        if let Some(peak) = max_abs {
            peaks.push(format!("{:.3} absolute at {:?}", Number::from(peak.abs), peak.position));
        }
        if let Some(peak) = max_rel {
            peaks.push(format!("{:.3} relative at {:?}", Number::from(peak.rel), peak.position));
        }
        if let Some(Mismatch { ulp: Some(ulp), position, .. }) = max_ulp {
            peaks.push(format!("{ulp} ULP at {position:?}"));
        }
        if !peaks.is_empty() {
            write!(f, "\nlargest error: {}", peaks.join(", "))?;
        }
        if let Some(text) = self.pattern_text_with(names) {
            write!(f, "\npattern: {text}")?;
        }
        Ok(())
    }
}

impl From<Comparison> for Difference {
    fn from(comparison: Comparison) -> Self {
        Self { comparison, patterns: Vec::new(), sampled: false, heat: None }
    }
}

/// Up to three lines: the count and the first wrong element, the largest errors, the patterns.
impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe(f, ["A", "B"])
    }
}

#[cfg(test)]
mod tests {
    use argtape_numeric::{Array, Rule, compare};

    use super::*;

    fn value(row: u64, column: u64) -> f64 {
        1.0 + ((row * 16 + column) as f64).sin().abs()
    }

    fn patterns(b: impl Fn(u64, u64) -> f64, before: Option<f64>) -> Vec<Pattern> {
        let matrix = |value: &dyn Fn(u64, u64) -> f64| {
            Array::from_f64(DType::Float32, &[16, 16], (0..256).map(|at| value(at / 16, at % 16))).unwrap()
        };
        let ours = matrix(&b);
        let theirs = matrix(&value);
        let before = before.map(|fill| matrix(&|_, _| fill));
        let comparison = compare(&Rule::exact(), &ours, &theirs, None).unwrap();
        let before = before.as_ref().map(Array::bytes);
        Difference::of(comparison, DType::Float32, &[16, 16], ours.bytes(), theirs.bytes(), before).patterns
    }

    fn wrong_where(wrong: impl Fn(u64, u64) -> bool) -> Vec<Pattern> {
        patterns(
            |row, column| if wrong(row, column) { (row + column + 5) as f64 } else { value(row, column) },
            None,
        )
    }

    #[test]
    fn the_place_of_the_wrong_elements_is_named() {
        assert_eq!(wrong_where(|row, _| row >= 13), [Pattern::TailRows { from: 13 }]);
        assert_eq!(wrong_where(|_, column| column == 15), [Pattern::TailColumns { from: 15 }]);
        assert_eq!(
            wrong_where(|row, column| row >= 14 || column >= 12),
            [Pattern::TailEdges { row: 14, column: 12 }]
        );
        assert_eq!(
            wrong_where(|row, column| row / 4 == 1 && column / 8 == 0),
            [Pattern::Tile { ranges: vec![4..8, 0..8] }]
        );
        assert_eq!(wrong_where(|row, column| (row * 7 + column) % 5 == 0), []);
    }

    #[test]
    fn the_relation_between_the_values_is_named() {
        assert_eq!(
            patterns(|row, column| value(row, column) * 4.0, None),
            [Pattern::Factor { factor: 0.25 }]
        );
        assert_eq!(patterns(|row, column| value(column, row), None), [Pattern::Transposed]);
        assert_eq!(patterns(|row, column| value(row, column + 3), None), [Pattern::Shifted { by: 3 }]);
        assert_eq!(patterns(|row, column| value(row, (column + 1) % 16), None), [Pattern::Shifted { by: 1 }]);
        assert_eq!(patterns(|row, column| value(row + 2, column), None), [Pattern::Shifted { by: 32 }]);
        assert_eq!(patterns(|row, column| value(row, column) + 2e-7, None), [Pattern::Rounding { to: None }]);
        let narrow = |row, column| {
            Number::from_f64(DType::Bfloat16, value(row, column) as f32 as f64).unwrap().to_f64()
        };
        assert_eq!(patterns(narrow, None), [Pattern::Rounding { to: Some(DType::Bfloat16) }]);
    }

    #[test]
    fn separate_stretches_are_bands_if_they_repeat_and_never_a_tile_or_a_tail() {
        let bands = |dim, period, range| [Pattern::Bands { dim, period, range }];
        assert_eq!(wrong_where(|_, column| column % 4 >= 1), bands(1, 4, 1..4));
        assert_eq!(wrong_where(|_, column| column % 5 == 2), bands(1, 5, 2..3));
        assert_eq!(wrong_where(|row, _| row % 8 >= 6), bands(0, 8, 6..8));
        assert_eq!(wrong_where(|_, column| matches!(column, 5..9 | 12..)), []);
    }

    #[test]
    fn a_factor_for_each_block_row_or_column_is_named() {
        let scaled = |block: &dyn Fn(u64, u64) -> u64| {
            patterns(|row, column| value(row, column) * (2 + block(row, column) % 7) as f64, None)
        };
        assert_eq!(scaled(&|row, column| row * 2 + column / 8), [Pattern::BlockFactor { size: 8 }]);
        assert_eq!(scaled(&|row, _| row), [Pattern::BlockFactor { size: 16 }]);
        assert_eq!(scaled(&|row, _| row / 4), [Pattern::BlockFactor { size: 64 }]);
        assert_eq!(scaled(&|_, column| column), [Pattern::ColumnFactor]);
        assert_eq!(scaled(&|row, column| row + column), []);
    }

    #[test]
    fn an_infinity_against_a_finite_value_is_an_overflow_and_never_rounding() {
        let [ours, theirs] = [f64::INFINITY, 70000.0]
            .map(|last| Array::from_f64(DType::Float32, &[3], [1.0, last, 2.0]).unwrap());
        let comparison = compare(&Rule::exact(), &ours, &theirs, None).unwrap();
        let found = Difference::of(comparison, DType::Float32, &[3], ours.bytes(), theirs.bytes(), None);
        assert_eq!(found.patterns, [Pattern::Overflow { side: Side::A, count: 1 }]);
    }

    #[test]
    fn rows_that_keep_their_old_values_were_left_unwritten() {
        let found = patterns(|row, column| if row >= 8 { 7.0 } else { value(row, column) }, Some(7.0));
        assert_eq!(found, [Pattern::TailRows { from: 8 }, Pattern::Unwritten { side: Side::A }]);
    }
}
