//! How one argument of a pair of tasks compares.

use argtape_numeric::{Comparison, Deviation};
use argtape_render::reason::{ArgumentDifference, Skip};

/// How one slot compares at one stage.
#[derive(Debug, Clone)]
pub(super) enum State {
    /// Nothing is recorded at this stage, and nothing should be.
    Absent,
    Same,
    /// The user asked for it to be left out, by a rule.
    Ignored,
    /// The filter leaves it out.
    Unasked,
    /// Its records do not show what the task saw or left, so others stand for them.
    Elsewhere,
    Unknown(Skip),
    Damaged,
    /// Some bits differ, or the rule fails.
    Values(Box<Comparison>),
    /// It differs, and there are no values to compare.
    Other(ArgumentDifference),
}

impl State {
    pub fn differs(&self) -> bool {
        match self {
            Self::Values(comparison) => !comparison.passed,
            other => matches!(other, Self::Other(_)),
        }
    }

    /// Whether it differs, and only fingerprints show that.
    pub fn has_other_fingerprint(&self) -> bool {
        matches!(self, Self::Other(ArgumentDifference::Fingerprints))
    }

    /// Whether it was asked for and could not be compared.
    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown(_) | Self::Damaged)
    }

    /// The comparison, if the rule `auto` made it.
    pub fn under_auto(&self) -> Option<&Comparison> {
        match self {
            Self::Values(comparison) if comparison.rule.is_auto() => Some(comparison),
            _ => None,
        }
    }

    /// Whether `auto` fails it, which more knowledge of the task may change.
    pub fn fails_auto(&self) -> bool {
        self.under_auto().is_some_and(|comparison| !comparison.passed)
    }

    /// How far apart it is, if that is only rounding.
    pub fn rounding(&self) -> Option<Deviation> {
        self.under_auto().filter(|comparison| comparison.passed).map(|comparison| comparison.deviation)
    }

    /// The largest absolute error; infinite where a NaN or an infinity is wrong.
    pub fn error(&self) -> f64 {
        match self {
            Self::Values(comparison) if comparison.non_finite > 0 => f64::INFINITY,
            Self::Values(comparison) => comparison.max_abs.as_ref().map_or(0.0, |peak| peak.abs),
            _ => 0.0,
        }
    }
}

impl From<Comparison> for State {
    fn from(comparison: Comparison) -> Self {
        if comparison.is_exact() { Self::Same } else { Self::Values(comparison.into()) }
    }
}
