//! What an operator's run at high precision says of its recorded output.

use std::fmt;
use std::ops::Range;

use argtape_abi::Slot;
use argtape_model::text;

/// An output whose error is more than rounding explains. A ratio is the RMS error over that of rounding.
#[derive(Debug, Clone, PartialEq)]
pub struct Excess {
    /// The output.
    pub slot: Slot,
    /// The ratio over all of it.
    pub overall: f64,
    /// The part in which it is worst, if the error is not spread evenly.
    pub region: Option<Region>,
}

/// A block of an output.
#[derive(Debug, Clone, PartialEq)]
pub struct Region {
    /// Its range in each dimension.
    pub ranges: Vec<Range<u64>>,
    /// The ratio there.
    pub ratio: f64,
}

impl Excess {
    /// The ratio where it is worst.
    pub fn ratio(&self) -> f64 {
        self.region.as_ref().map_or(self.overall, |region| region.ratio)
    }
}

/// A ratio, with no more digits than it deserves.
pub fn ratio_text(ratio: f64) -> String {
    match ratio {
        ..10.0 => format!("{ratio:.1}"),
        10.0..1e6 => format!("{ratio:.0}"),
        _ => format!("{ratio:.1e}"),
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the error of slot {} is {} times that of rounding", self.slot, ratio_text(self.ratio()))?;
        let Some(region) = &self.region else { return Ok(()) };
        let range = |range: &Range<u64>| match range.end.saturating_sub(range.start) {
            1 => range.start.to_string(),
            _ => format!("{}:{}", range.start, range.end),
        };
        let ranges: Vec<String> = region.ranges.iter().map(range).collect();
        write!(f, " in [{}], and {} times overall", ranges.join(", "), ratio_text(self.overall))
    }
}

/// Why an operator was not judged.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Unjudged {
    /// It draws random numbers.
    Random,
    /// Its result is memory that nothing has written. That is not counted as a gap.
    Uninitialised,
    /// It is not among the operators that may be run.
    Unknown,
    /// Its result comes from other ranks.
    Collective,
    /// It has several right results, and the recorded one is not the judge's.
    NotUnique,
    /// The capture does not describe an argument well enough.
    Argument,
    /// The capture lacks the forward call of this backward one.
    NoForward,
    /// It would take more memory than the judge allows itself.
    TooLarge,
    /// Running it raised this.
    Raised(String),
    /// Running it gave other outputs, in number or shape, than were recorded.
    OtherOutputs,
}

impl fmt::Display for Unjudged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Random => "it draws random numbers",
            Self::Uninitialised => "its result is uninitialised memory",
            Self::Unknown => "it is not one of torch's own operators that compute; a reference can cover it",
            Self::Collective => "its result comes from other ranks",
            Self::NotUnique => "it has several right results",
            Self::Argument => "the capture does not describe one of its arguments",
            Self::NoForward => "the capture lacks its forward call",
            Self::TooLarge => "its tensors are too large to widen",
            Self::Raised(error) => return write!(f, "on the CPU it raises {}", text::printable(error)),
            Self::OtherOutputs => "on the CPU its outputs have other shapes",
        })
    }
}
