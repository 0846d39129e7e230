//! The patterns that a difference can have, and their words.

use std::fmt;
use std::ops::Range;

use argtape_abi::DType;
use argtape_model::text::list;
use argtape_numeric::Number;
use serde::Serialize;

/// One of two things that are compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Side {
    /// The first, which is judged.
    A,
    /// The second, which it is judged by.
    B,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A shape that the wrong elements take, or a relation between their values.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Pattern {
    /// Only the end of a vector.
    #[non_exhaustive]
    Tail {
        /// The first element.
        from: u64,
    },
    /// Only the last rows.
    #[non_exhaustive]
    TailRows {
        /// The first of them.
        from: u64,
    },
    /// Only the last columns.
    #[non_exhaustive]
    TailColumns {
        /// The first of them.
        from: u64,
    },
    /// Only the last rows and the last columns.
    #[non_exhaustive]
    TailEdges {
        /// The first of the rows.
        row: u64,
        /// The first of the columns.
        column: u64,
    },
    /// Only one block.
    #[non_exhaustive]
    Tile {
        /// Its range in each dimension.
        ranges: Vec<Range<u64>>,
    },
    /// The same part of every period along one dimension.
    #[non_exhaustive]
    Bands {
        /// The dimension.
        dim: usize,
        /// How far apart the bands are.
        period: u64,
        /// The part of each period.
        range: Range<u64>,
    },
    /// B is A times a factor that each block has for itself.
    #[non_exhaustive]
    BlockFactor {
        /// How many elements in a row a block has.
        size: u64,
    },
    /// B is A times a factor that each column has for itself.
    ColumnFactor,
    /// One side is infinite where the other is finite.
    #[non_exhaustive]
    Overflow {
        /// The infinite side.
        side: Side,
        /// In how many places.
        count: u64,
    },
    /// B is A times a constant.
    #[non_exhaustive]
    Factor {
        /// The constant.
        factor: f64,
    },
    /// B is A plus a constant.
    #[non_exhaustive]
    Offset {
        /// The constant.
        offset: f64,
    },
    /// B holds A's values at other places.
    #[non_exhaustive]
    Shifted {
        /// How many elements later.
        by: i64,
    },
    /// The last two dimensions are swapped.
    Transposed,
    /// One side still holds what was there before the task.
    #[non_exhaustive]
    Unwritten {
        /// That side.
        side: Side,
    },
    /// One side holds zeros, as memory that was never written often does.
    #[non_exhaustive]
    Zeros {
        /// That side.
        side: Side,
    },
    /// Only the last bits differ.
    #[non_exhaustive]
    Rounding {
        /// One side is the other, rounded to this type.
        #[serde(skip_serializing_if = "Option::is_none")]
        to: Option<DType>,
    },
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe(f, ["A", "B"])
    }
}

impl Pattern {
    pub(super) fn describe(&self, f: &mut fmt::Formatter<'_>, names @ [a, b]: [&str; 2]) -> fmt::Result {
        match self {
            Self::Tail { from } => write!(f, "the tail only, from element {from}"),
            Self::TailRows { from } => write!(f, "tail rows only, from row {from}"),
            Self::TailColumns { from } => write!(f, "tail columns only, from column {from}"),
            Self::TailEdges { row, column } => {
                write!(f, "tail rows and columns only, from row {row} and column {column}")
            }
            Self::Tile { ranges } => {
                let ranges = ranges.iter().map(|range| format!("{}:{}", range.start, range.end));
                write!(f, "one tile, [{}]", list(ranges, usize::MAX))
            }
            Self::Bands { dim, period, range: Range { start, end } } => {
                write!(f, "repeating bands: {start}:{end} of every {period} along dimension {dim}")
            }
            Self::BlockFactor { size } => write!(f, "a factor for each block of {size} elements"),
            Self::ColumnFactor => f.write_str("a factor for each column"),
            Self::Overflow { side, count } => {
                let (infinite, finite) = if *side == Side::A { (a, b) } else { (b, a) };
                write!(f, "an overflow: {count} infinite in {infinite}, and finite in {finite}")
            }
            Self::Factor { factor } => {
                write!(f, "a constant factor: {b} = {a} * {:.5}", Number::from(*factor))
            }
            Self::Offset { offset } => {
                write!(f, "a constant offset: {b} - {a} = {:.5}", Number::from(*offset))
            }
            Self::Shifted { by } => write!(f, "shifted: {b}[i] = {a}[i{:+}]", -by),
            Self::Transposed => f.write_str("transposed"),
            Self::Unwritten { side } => write!(f, "left unwritten in {}", names[*side as usize]),
            Self::Zeros { side } => write!(f, "zeros in {}, as if left unwritten", names[*side as usize]),
            Self::Rounding { to: Some(dtype) } => write!(f, "rounding only, to {dtype}"),
            Self::Rounding { to: None } => f.write_str("rounding only"),
        }
    }
}
