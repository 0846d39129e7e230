//! The names of tasks, kernels, slots and addresses.

use core::fmt;
use core::str::FromStr;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::parse::{ParseError, hex_or_decimal};

/// The most tensors that a task takes.
pub const MAX_TENSORS: usize = 32;
/// The most scalars that a task takes.
pub const MAX_SCALARS: usize = 16;
/// The most arguments that a task takes.
pub const MAX_SLOTS: usize = MAX_TENSORS + MAX_SCALARS;
/// Func ids are below this.
pub const MAX_FUNCS: usize = 2048;

/// A task's id within one run on one chip. Prints in hex, as `0x30000000c`, and serializes [in full](Self::in_full).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct TaskId(pub u64);

impl TaskId {
    /// `0x` and 16 hex digits, as JSON and the names of files have it.
    pub fn in_full(self) -> impl fmt::Display {
        fmt::from_fn(move |f| write!(f, "{:#018x}", self.0))
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Debug for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TaskId({:#x})", self.0)
    }
}

impl FromStr for TaskId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        hex_or_decimal(text).map(Self).ok_or(ParseError("a task id, in decimal or as 0x and hex digits"))
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for TaskId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.in_full())
    }
}

/// Defines a number with an upper limit, checked wherever one is made.
macro_rules! bounded {
    ($(#[$doc:meta])* $name:ident($int:ty) < $limit:expr, $expected:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize), serde(transparent))]
        pub struct $name($int);

        impl $name {
            /// Returns `None` when `number` is out of range.
            pub const fn new(number: u64) -> Option<Self> {
                if number < $limit as u64 { Some(Self(number as $int)) } else { None }
            }

            /// The number.
            pub const fn get(self) -> $int {
                self.0
            }

            /// The number, for indexing.
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                hex_or_decimal(text).and_then(Self::new).ok_or(ParseError($expected))
            }
        }
    };
}

bounded! {
    /// A kernel's number, 0 to 2047.
    FuncId(u16) < MAX_FUNCS, "a func id from 0 to 2047"
}

bounded! {
    /// An argument's position. A kernel has slots 0 to 47, tensors first; an operator may have many more.
    Slot(u16) < 1 << 16, "a slot from 0 to 65535"
}

impl Slot {
    /// Returns `None` unless a kernel can have this slot.
    pub const fn on_device(number: u64) -> Option<Self> {
        if number < MAX_SLOTS as u64 { Self::new(number) } else { None }
    }

    /// Reads a slot that a kernel can have.
    pub fn parse_on_device(text: &str) -> Result<Self, ParseError> {
        hex_or_decimal(text).and_then(Self::on_device).ok_or(ParseError("a slot from 0 to 47"))
    }

    /// The slot's bit in a [`SlotSet`]; none if no kernel has it.
    const fn bit(self) -> u64 {
        if self.index() < MAX_SLOTS { 1 << self.0 } else { 0 }
    }
}

/// A set of a kernel's slots. It never holds one past 47.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct SlotSet(u64);

impl SlotSet {
    /// No slot.
    pub const EMPTY: Self = Self(0);
    /// Every slot.
    pub const ALL: Self = Self((1 << MAX_SLOTS) - 1);

    /// The set in which bit `n` stands for slot `n`. Bits past the last slot are dropped.
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits & Self::ALL.0)
    }

    /// Slots `0..count`.
    pub const fn first(count: usize) -> Self {
        if count < MAX_SLOTS { Self((1 << count) - 1) } else { Self::ALL }
    }

    /// The set as bits.
    pub const fn bits(self) -> u64 {
        self.0
    }

    /// Adds a slot.
    pub const fn insert(&mut self, slot: Slot) {
        self.0 |= slot.bit();
    }

    /// Whether the set holds `slot`.
    pub const fn contains(self, slot: Slot) -> bool {
        self.0 & slot.bit() != 0
    }

    /// Whether the set holds nothing.
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The slots in either set.
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The slots in both sets.
    pub const fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// The slots in this set and not in `other`.
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// The slots, in ascending order.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Slot> {
        let mut rest = self.0;
        core::iter::from_fn(move || {
            let lowest = Slot::on_device(rest.trailing_zeros().into())?;
            rest &= rest - 1;
            Some(lowest)
        })
    }
}

impl FromIterator<Slot> for SlotSet {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        Self(slots.into_iter().fold(0, |bits, slot| bits | slot.bit()))
    }
}

/// An address in the device's memory. The host never follows one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct DeviceAddr(pub u64);

impl fmt::Display for DeviceAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for DeviceAddr {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The kind of core that a kernel is built for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum CoreKind {
    /// A cube core.
    Aic,
    /// A vector core.
    Aiv,
}

/// One of the three cores of a cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    /// The cube core.
    Aic,
    /// The first vector core.
    Aiv0,
    /// The second vector core.
    Aiv1,
}

impl Lane {
    /// The lanes, in the order in which kernels are listed.
    pub const ALL: [Self; 3] = [Self::Aic, Self::Aiv0, Self::Aiv1];

    /// The kind of core.
    pub const fn kind(self) -> CoreKind {
        match self {
            Self::Aic => CoreKind::Aic,
            Self::Aiv0 | Self::Aiv1 => CoreKind::Aiv,
        }
    }

    /// What a kernel reads as its AIV lane: 1 on the second vector core, else 0.
    pub const fn sub_block(self) -> u32 {
        matches!(self, Self::Aiv1) as u32
    }
}

/// The kernel that each core of a cluster runs for one task, in the order of [`Lane::ALL`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct Lanes(pub [Option<FuncId>; 3]);

impl Lanes {
    /// The busy lanes and their kernels.
    pub fn iter(self) -> impl Iterator<Item = (Lane, FuncId)> {
        Lane::ALL.into_iter().zip(self.0).filter_map(|(lane, func)| Some((lane, func?)))
    }

    /// The kernels of the busy lanes; one that runs on two lanes comes twice.
    pub fn funcs(self) -> impl Iterator<Item = FuncId> {
        self.0.into_iter().flatten()
    }

    /// The form used in shared memory and in tapes: `0xffff` for an idle lane.
    #[inline]
    pub fn to_codes(self) -> [u16; 3] {
        let code = |func: Option<FuncId>| func.map_or(u16::MAX, FuncId::get);
        [code(self.0[0]), code(self.0[1]), code(self.0[2])]
    }

    /// The inverse of [`Lanes::to_codes`]. Any code that is no func id is an idle lane.
    pub fn from_codes(codes: [u16; 3]) -> Self {
        Self(codes.map(|code| FuncId::new(code.into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn task_ids_are_read_in_hex_or_decimal_and_printed_in_full() {
        assert_eq!("0X2A".parse(), Ok(TaskId(42)));
        assert_eq!(" 42".parse(), Ok(TaskId(42)));
        assert!("-1".parse::<TaskId>().is_err());
        assert_eq!(TaskId(0x2_0000_0019).to_string(), "0x200000019");
        assert_eq!(TaskId(0x2_0000_0019).in_full().to_string(), "0x0000000200000019");
    }

    #[test]
    fn func_ids_and_slots_stop_at_their_limits() {
        assert!("2047".parse::<FuncId>().is_ok() && "2048".parse::<FuncId>().is_err());
        assert!("65535".parse::<Slot>().is_ok() && "65536".parse::<Slot>().is_err());
        assert!(Slot::on_device(47).is_some() && Slot::on_device(48).is_none());
    }

    #[test]
    fn a_slot_set_lists_its_slots_in_order() {
        let slots: Vec<u16> = SlotSet::from_bits(1 << 47 | 0b101 | 1 << 60).iter().map(Slot::get).collect();
        assert_eq!(slots, [0, 2, 47]);
    }
}
