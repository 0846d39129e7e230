//! Communication between ranks: where a peer's window lies, and the event that each call leaves.

use core::fmt;
use core::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{DType, DeviceAddr};

/// The size of a line of a core's data cache.
pub const LINE_BYTES: u64 = 64;
/// The most ranks that share windows.
pub const MAX_RANKS: u32 = 64;
/// The most windows of one run.
pub const MAX_WINDOWS: usize = 1024;

/// What to add to a pointer into the window at `own` to reach the same element of the one at `peer`.
///
/// ```
/// use argtape_abi::{DType, DeviceAddr, comm::peer_offset};
///
/// assert_eq!(peer_offset(DType::Float32, DeviceAddr(0x10000), DeviceAddr(0x30000)), Ok(32768));
/// ```
pub fn peer_offset(dtype: DType, own: DeviceAddr, peer: DeviceAddr) -> Result<i64, OffsetError> {
    // A bool takes a byte in a dump, but a bit in the compiler that makes these offsets.
    if dtype.values_per_element() > 1 || matches!(dtype, DType::Bool | DType::Unknown) {
        return Err(OffsetError::SubByte(dtype));
    }
    let bytes = peer.0.wrapping_sub(own.0).cast_signed();
    let size = dtype.size() as i64;
    match bytes.checked_rem(size) {
        Some(0) => Ok(bytes.checked_div(size).unwrap_or(0)),
        _ => Err(OffsetError::Fraction(dtype, bytes)),
    }
}

/// Why a peer's window has no offset in elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OffsetError {
    /// A value of this dtype is not a whole number of bytes.
    #[error("{0} is a sub-byte dtype, so a peer has no offset in its elements; use uint8")]
    SubByte(DType),
    /// The windows lie this many bytes apart, which is no multiple of the dtype's size.
    #[error("the windows lie {1} bytes apart, which is no whole number of {0} elements")]
    Fraction(DType, i64),
}

/// What a `wait` asks of its signal. The codes are the instruction set's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// Equal to the expected value.
    Equal = 0,
    /// Anything else.
    NotEqual = 1,
    /// Above it.
    Above = 2,
    /// At least it.
    AtLeast = 3,
    /// Below it.
    Below = 4,
    /// At most it.
    AtMost = 5,
}

impl Until {
    /// The comparison with this discriminant.
    pub fn from_code(code: u8) -> Option<Self> {
        use Until::*;
        [Equal, NotEqual, Above, AtLeast, Below, AtMost].get(usize::from(code)).copied()
    }

    /// Whether a signal that holds `value` ends the wait.
    pub const fn holds(self, value: i32, expected: i32) -> bool {
        match self {
            Self::Equal => value == expected,
            Self::NotEqual => value != expected,
            Self::Above => value > expected,
            Self::AtLeast => value >= expected,
            Self::Below => value < expected,
            Self::AtMost => value <= expected,
        }
    }
}

impl fmt::Display for Until {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["==", "!=", ">", ">=", "<", "<="].get(*self as usize).unwrap_or(&"?"))
    }
}

/// How a `notify` or a `put` changes what it reaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update {
    /// Adds to it, atomically.
    Add = 0,
    /// Replaces it.
    Set = 1,
}

/// What an [`Event`] tells of. A reader keeps a code that it does not know.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Op(pub u8);

impl Op {
    /// One element was read through the core's cache.
    pub const LOAD: Self = Self(1);
    /// One element was written into the core's cache.
    pub const STORE: Self = Self(2);
    /// A transfer into a window began.
    pub const PUT: Self = Self(3);
    /// Elements were copied out of a window.
    pub const GET: Self = Self(4);
    /// A signal was sent.
    pub const NOTIFY: Self = Self(5);
    /// A wait for a signal ended.
    pub const WAIT: Self = Self(6);
    /// The core's transfers and write-backs reached memory.
    pub const FENCE: Self = Self(7);
    /// The line that holds the range's first byte was written back and dropped.
    pub const INVALIDATE_LINE: Self = Self(8);
    /// Every line of the core's cache was.
    pub const INVALIDATE_ALL: Self = Self(9);
    /// A wait had not ended when the run stopped.
    pub const UNANSWERED: Self = Self(10);
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match *self {
            Self::LOAD => "load",
            Self::STORE => "store",
            Self::PUT => "put",
            Self::GET => "get",
            Self::NOTIFY => "notify",
            Self::WAIT | Self::UNANSWERED => "wait",
            Self::FENCE => "fence",
            Self::INVALIDATE_LINE | Self::INVALIDATE_ALL => "cacheinvalid",
            _ => "unknown call",
        })
    }
}

/// One communication call of one kernel. A field that means nothing to its [`Op`] is 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
#[non_exhaustive]
pub struct Event {
    /// Its place among the calls of all ranks, from 0 and with no gaps.
    pub seq: u64,
    /// The first byte that it names, counted from the window's start.
    pub offset: u64,
    /// How many bytes it names.
    pub bytes: u64,
    /// The bits loaded, stored or signalled; for a put or a get, the low half of its bytes' digest. For
    /// a wait, the expected value in the low half, and what the signal held in the high half.
    pub value: u64,
    /// For a load or a store, the `seq` of the call that fetched its line. For a put or a get, the
    /// local address. For an unanswered wait, a bit for each rank whose signal it seems to wait for.
    pub origin: u64,
    /// The block that made the call.
    pub block: u32,
    /// How many barriers that block had passed.
    pub barriers: u32,
    /// The window, counted in the order in which the program made them.
    pub window: u16,
    /// The rank whose copy of the window it reaches.
    pub peer: u16,
    /// The call.
    pub op: Op,
    /// An [`Update`] code for a put or a notify; an [`Until`] code for a wait.
    pub mode: u8,
    /// The [`Lane`](crate::Lane) code of the kernel that made the call.
    pub lane: u8,
    /// 1 if the call was seen to go wrong: a load gave other bytes than memory held, a fence's
    /// write-back undid newer bytes (the range names the first), or a wait can never end.
    pub harmed: u8,
}

const _: () = assert!(size_of::<Event>() == 56);

impl Event {
    /// The bytes of the window that it names.
    pub const fn range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peers_offset_counts_elements_and_has_a_sign() {
        let low = DeviceAddr(0x10000);
        let high = DeviceAddr(0x30000);
        let cases =
            [(DType::Int8, 131072), (DType::Float16, 65536), (DType::Float32, 32768), (DType::Int64, 16384)];
        for (dtype, elements) in cases {
            assert_eq!(peer_offset(dtype, low, high), Ok(elements));
            assert_eq!(peer_offset(dtype, high, low), Ok(-elements));
            assert_eq!(peer_offset(dtype, low, low), Ok(0));
        }
    }

    #[test]
    fn sub_byte_dtypes_and_fractions_of_an_element_are_refused() {
        for dtype in [DType::Bool, DType::Fp4E2M1] {
            assert_eq!(peer_offset(dtype, DeviceAddr(0), DeviceAddr(64)), Err(OffsetError::SubByte(dtype)));
        }
        let refused = peer_offset(DType::Float32, DeviceAddr(66), DeviceAddr(0));
        assert_eq!(refused, Err(OffsetError::Fraction(DType::Float32, -66)));
    }
}
