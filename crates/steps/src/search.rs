//! Finds a tensor among the steps, knowing nothing of tasks.
//!
//! A few windows of each tensor go into a table, and one pass over the steps finds where they occur. Each such seed is
//! grown into a [`Patch`]. A tensor that is too wrong or too small for that is held against the steps' [`Tiles`].

mod claims;
mod grow;
mod patch;
mod probes;
mod scan;
mod tiles;
mod values;

pub(crate) use self::claims::Claims;
pub(crate) use self::grow::{Placement, place};
pub(crate) use self::patch::{Fit, Patch, expected};
pub(crate) use self::probes::windows;
pub(crate) use self::scan::Probes;
pub(crate) use self::tiles::{Family, Nearest, Relation, Tile, Tiles};
pub(crate) use self::values::{Mark, Values, median, resolution};
