//! The memory that the device and the host share. Only the two collectors need this module.
//!
//! ```text
//! | Header | control block x rings | ring data x rings |
//! ```
//!
//! | Words | Writer | Reader | Ordering |
//! |---|---|---|---|
//! | [`Header`] | host, before the run | device, once | the launch |
//! | ring data | the ring's one thread | host | before `HEAD`; reused only after `TAIL` |
//! | `OFFERED_*`, `WAITED`, `HEAD_CHECK` | the ring's one thread | host | before `HEAD` |
//! | `HEAD` | the ring's one thread | host | release, acquire |
//! | `KEPT` | host | the ring's one thread | before `TAIL` |
//! | `TAIL`, `TAIL_CHECK` | host | the ring's one thread | release, acquire |
//!
//! Positions count bytes since the run began and never wrap. Neither side trusts a word that the
//! other wrote: positions come with a check word, and frames with a checksum.

mod checksum;
pub mod frame;
mod header;

pub use header::{Header, Layout, LayoutError, Settings};

/// Changes whenever anything in this module does. Both halves must have the same.
pub const ABI_VERSION: u32 = 3;

/// Offsets of the 64-bit words in a ring's control block. Each side has its own cache lines.
pub mod control {
    /// The position after the last published frame.
    pub const HEAD: u64 = 0;
    /// Records that were published, or given up on, up to `HEAD`.
    pub const OFFERED_RECORDS: u64 = 8;
    /// Events, counted in the same way.
    pub const OFFERED_EVENTS: u64 = 16;
    /// Nanoseconds spent waiting for the host.
    pub const WAITED: u64 = 24;
    /// [`head_check`] of the four words above.
    pub const HEAD_CHECK: u64 = 32;
    /// The position up to which the host has read.
    pub const TAIL: u64 = 128;
    /// The complement of `TAIL`.
    pub const TAIL_CHECK: u64 = 136;
    /// The number of the last [`Buffer`](super::frame::Buffer) of this ring that the host has kept whole.
    pub const KEPT: u64 = 144;
    /// The size of the block.
    pub const BYTES: u64 = 256;

    /// Tells one consistent publication from a torn or overwritten one, zeros included.
    #[inline]
    pub const fn head_check([head, records, events, waited]: [u64; 4]) -> u64 {
        let sum = head.wrapping_mul(0x9e37_79b9_7f4a_7c15)
            ^ records.wrapping_mul(0xc2b2_ae3d_27d4_eb4f)
            ^ events.wrapping_mul(0x1656_67b1_9e37_79f9)
            ^ waited.wrapping_mul(0x85eb_ca77_c2b2_ae63);
        sum ^ 0x6172_6774_6170_6521
    }
}
