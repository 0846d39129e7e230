//! Tasks that share a slot with no order among them. A member's records hold its siblings' work, so each is judged
//! by what it wrote or added itself, which replay shows exactly.

mod cells;
mod ends;
mod footprints;
mod isolation;
mod member;
mod replay;
mod shared_slot;

pub(crate) use self::ends::{Start, members_with_view_of, settled_nearest};
pub(crate) use self::footprints::Footprints;
pub(crate) use self::replay::GroupReplay;
pub(crate) use self::shared_slot::SharedSlot;
