//! What a capture holds and what it lacks.
//!
//! ```
//! # let _folder = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests/tapes.rs"));
//! let info = argtape::info::info(&argtape::open("good.tape")?, &argtape::Filter::default())?;
//! assert_eq!((info.totals.tasks, info.totals.replayable, info.totals.complete), (2, 2, true));
//! assert_eq!(info.runs[0].kernels[1].name, "sqrt (func 1)");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use argtape_analysis::info::{CriticalPath, Info, KernelUse, RunInfo, Totals, info};
