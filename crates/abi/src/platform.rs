//! The kinds of chip.

use core::fmt;
use core::str::FromStr;

use crate::parse::{ParseError, one_of};

/// A kind of chip. It reads from `a2a3` or `a5`, also with `sim` after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum Platform {
    /// 24 clusters, 4 AICPU threads, and device memory that is mapped into the host.
    #[default]
    A2a3,
    /// 36 clusters, 5 AICPU threads, and device memory that the host reaches only by copies.
    A5,
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::A2a3 => "a2a3",
            Self::A5 => "a5",
        })
    }
}

impl FromStr for Platform {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let names = [("a2a3", Self::A2a3), ("a2a3sim", Self::A2a3), ("a5", Self::A5), ("a5sim", Self::A5)];
        one_of(text, &names).ok_or(ParseError("a2a3 or a5"))
    }
}
