//! List records and look at their values.

pub use argtape_analysis::inspect::{
    Histogram, Inspected, Kind, Listed, ShowOptions, Shown, Slice, list, show,
};
