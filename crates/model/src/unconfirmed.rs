//! Buffers that the recorder took once, and whose records may not show what tasks read.

use std::ops::Range;

use crate::Buffer;

/// A buffer that was declared read-only and copied once, and that is not known to have stayed as it was.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unconfirmed {
    /// The buffer.
    pub buffer: Buffer,
    /// From the first byte to the last that differed when it was checked again; `None` if it never was.
    pub changed: Option<Range<u64>>,
}

impl Unconfirmed {
    /// One from its parts.
    pub fn new(buffer: Buffer, changed: Option<Range<u64>>) -> Self {
        Self { buffer, changed }
    }
}
