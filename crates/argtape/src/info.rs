//! What a capture holds and what it lacks.

pub use argtape_analysis::info::{CriticalPath, Info, KernelUse, RunInfo, Totals, info};
