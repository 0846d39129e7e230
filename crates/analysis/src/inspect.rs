//! Lists records, and looks at their values.

mod histogram;
mod listing;
mod printing;
mod showing;
mod slice;
#[cfg(test)]
mod tests;
mod values;

pub use histogram::Histogram;
pub use listing::{Kind, Listed, list};
pub use showing::{Inspected, ShowOptions, Shown, show};
pub use slice::Slice;
