//! One read whose writers are still to be found.

use argtape_flow::AccessIx;

/// A run of the capture, and an access in it.
pub(super) type At = (usize, AccessIx);

pub(super) struct Step {
    pub read: At,
    /// The flat index of the one element that is followed.
    pub element: Option<u64>,
    pub depth: u32,
}
