//! What sets a task apart from its siblings, the other tasks of its kernel.

use std::fmt;

use argtape_abi::Slot;
use argtape_numeric::Number;

/// A number that the host chose for a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Property {
    /// The length of a tensor along one axis.
    Length {
        /// The tensor.
        slot: Slot,
        /// The axis.
        axis: usize,
        /// How many axes it has.
        rank: usize,
    },
    /// A scalar.
    Scalar(Slot),
    /// The value of an integer input that has one element.
    Element(Slot),
    /// The number of blocks.
    Blocks,
    /// A tensor's step along one axis.
    Stride {
        /// The tensor.
        slot: Slot,
        /// The axis.
        axis: usize,
    },
    /// Where a tensor starts in its buffer.
    Offset(Slot),
}

impl Property {
    /// The slot that it belongs to.
    pub fn slot(self) -> Option<Slot> {
        match self {
            Self::Length { slot, .. } | Self::Stride { slot, .. } => Some(slot),
            Self::Scalar(slot) | Self::Element(slot) | Self::Offset(slot) => Some(slot),
            Self::Blocks => None,
        }
    }

    /// What has it and what it measures: `slot 0` and `width`.
    fn words(self) -> (String, String) {
        let noun = match self {
            Self::Length { rank: 1, .. } => "length".into(),
            Self::Length { axis, rank, .. } if axis + 1 == rank => "width".into(),
            Self::Length { rank: 2, .. } => "height".into(),
            Self::Length { axis, .. } => format!("length along axis {axis}"),
            Self::Scalar(_) | Self::Element(_) => "value".into(),
            Self::Blocks => "block count".into(),
            Self::Stride { axis, .. } => format!("stride along axis {axis}"),
            Self::Offset(_) => "start offset".into(),
        };
        (self.slot().map_or("launch".into(), |slot| format!("slot {slot}")), noun)
    }
}

/// A test of a [`Property`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Test {
    /// It has this value.
    Is(Number),
    /// It has any other.
    IsNot(Number),
    /// It is odd.
    Odd,
    /// It is even.
    Even,
    /// This does not divide it.
    NoMultipleOf(u64),
    /// It is less than this.
    Below(Number),
    /// It is more than this.
    Above(Number),
}

/// What is true of the faulty tasks of a kernel, and of no other. It prints as what follows "those whose".
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Condition {
    /// What is tested.
    pub property: Property,
    /// How.
    pub test: Test,
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (owner, noun) = self.property.words();
        match self.test {
            Test::Is(value) => write!(f, "{owner} has a {noun} of {value}"),
            Test::IsNot(value) => write!(f, "{owner} has a {noun} other than {value}"),
            Test::Odd => write!(f, "{owner} has an odd {noun}"),
            Test::Even => write!(f, "{owner} has an even {noun}"),
            Test::NoMultipleOf(factor) => write!(f, "{owner} has a {noun} that is no multiple of {factor}"),
            Test::Below(value) => write!(f, "{owner} has a {noun} below {value}"),
            Test::Above(value) => write!(f, "{owner} has a {noun} above {value}"),
        }
    }
}

/// A measure of what a task wrote to a slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Statistic {
    /// The share of the values that are NaN or infinite.
    NonFinite,
    /// The share of an in-out's values that it changed.
    Changed,
    /// The share of the values that are zero.
    Zeros,
    /// The share of the values that are below zero.
    Negative,
    /// The root mean square.
    Size,
}

/// How one task stands out among its siblings.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Oddity {
    /// Few of them have this value.
    Rare {
        /// Of what.
        property: Property,
        /// The task's value.
        value: Number,
        /// The most common one.
        usual: Number,
    },
    /// Most have a value of their own, and this task has another's.
    Repeated(Property),
    /// Another task has all the same views and scalars.
    Twin,
    /// The slot comes from another kernel's output than most of theirs do, or from none.
    Producer(Slot),
    /// The others with this value in this scalar get their inputs from elsewhere.
    Misplaced(Slot, Number),
    /// What it wrote is unlike what they wrote.
    Output {
        /// Where.
        slot: Slot,
        /// In what.
        statistic: Statistic,
        /// The task's value.
        value: f64,
        /// The median.
        usual: f64,
    },
}

impl Oddity {
    /// The slot that it is about.
    pub fn slot(&self) -> Option<Slot> {
        match *self {
            Self::Rare { property, .. } | Self::Repeated(property) => property.slot(),
            Self::Producer(slot) | Self::Misplaced(slot, _) | Self::Output { slot, .. } => Some(slot),
            Self::Twin => None,
        }
    }
}

impl fmt::Display for Oddity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Rare { property, value, usual } => {
                let (owner, noun) = property.words();
                write!(f, "its {owner} has a {noun} of {value}, where {usual} is usual")
            }
            Self::Repeated(property) => {
                let (owner, noun) = property.words();
                write!(f, "its {owner} has the {noun} of another task's, where most have their own")
            }
            Self::Twin => {
                f.write_str("another task has the same views and scalars, where most have their own")
            }
            Self::Producer(slot) => write!(f, "its slot {slot} has another producer than is usual"),
            Self::Misplaced(slot, value) => {
                write!(f, "its slot {slot} is {value}, which is rare in a task with such producers")
            }
            Self::Output { slot, statistic: Statistic::Size, value, usual } => {
                let [value, usual] = [value, usual].map(Number::from);
                write!(
                    f,
                    "the values in its slot {slot} have a size of {value:.3}, where {usual:.3} is usual"
                )
            }
            Self::Output { slot, statistic, value, usual } => {
                let what = match statistic {
                    Statistic::NonFinite => "NaN or Inf",
                    Statistic::Changed => "changed",
                    Statistic::Zeros => "zero",
                    _ => "negative",
                };
                let [value, usual] = [value, usual].map(|share| (1e4 * share).ceil() / 100.0);
                write!(f, "{value}% of its slot {slot} is {what}, where {usual}% is usual")
            }
        }
    }
}
