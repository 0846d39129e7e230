//! Where the writer has put bytes, before it knows their offset in the file.

use std::ops::Range;

/// How a piece lies in the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Form {
    /// As its bytes.
    Plain,
    /// As a recipe that lists stretches of the file.
    Patched,
    /// As a recipe that takes a view of other pieces.
    Gathered,
}

/// A batch's number, and an offset among that batch's pieces: of the bytes, or of their recipe's trailer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Location {
    pub batch: u32,
    pub offset: u32,
    pub form: Form,
}

/// Bytes of one batch's pieces. The batch's number is in the upper 32 bits, so no two batches' stretches adjoin.
pub(super) type Stretch = Range<u64>;

impl Location {
    pub fn of(stretch: &Stretch) -> Self {
        Self { batch: (stretch.start >> 32) as u32, offset: stretch.start as u32, form: Form::Plain }
    }

    pub fn stretch(self, len: usize) -> Stretch {
        let start = u64::from(self.batch) << 32 | u64::from(self.offset);
        start..start + len as u64
    }
}
