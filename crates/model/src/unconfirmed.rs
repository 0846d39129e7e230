//! Buffers that the recorder took once, and whose records may not show what tasks read.

use std::ops::Range;

use crate::{Buffer, Tensor};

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

    /// Whether `tensor` lies in this buffer, where it may have changed.
    pub(crate) fn affects(&self, tensor: &Tensor) -> bool {
        let span = tensor.view.span();
        tensor.buffer.is_some_and(|buffer| buffer.identity() == self.buffer.identity())
            && self.changed.as_ref().is_none_or(|bytes| bytes.start < span.end && span.start < bytes.end)
    }
}
