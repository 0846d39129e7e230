//! Tasks that share a slot with no order among them. A member's records hold its siblings' work, so each is judged
//! by what it wrote or added itself, which replay shows exactly.

mod cells;
mod ends;
mod isolation;
mod parts;
mod study;

pub(crate) use self::ends::{Start, settled_nearest};
pub(crate) use self::parts::Parts;
pub(crate) use self::study::Study;
