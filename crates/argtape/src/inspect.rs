//! List records and look at their values.
//!
//! ```
//! # let _folder = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests/tapes.rs"));
//! use argtape::inspect::{ShowOptions, list, show};
//! use argtape::{Filter, Progress, Stage, TaskId};
//!
//! let capture = argtape::open("bug.tape")?;
//! let mut filter = Filter::task(TaskId(1));
//! filter.stages.push(Stage::After);
//! let mut shapes = Vec::new();
//! list(&capture, &filter, |record| {
//!     shapes.push(record.shape);
//!     Ok::<_, argtape::Error>(())
//! })?;
//! assert_eq!(shapes, [[2]]);
//!
//! let shown = show(&capture, &filter, &ShowOptions::default(), &Progress::default())?;
//! assert_eq!((shown.records[0].nan, shown.records[0].mean), (Some(1), Some(2.0)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use argtape_analysis::inspect::{
    Histogram, Inspected, Kind, Listed, ShowOptions, Shown, Slice, list, show,
};
