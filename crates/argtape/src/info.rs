//! What a capture holds and what it lacks.
//!
//! ```
//! # let _folder = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests/tapes.rs"));
//! let info = argtape::info::info(&argtape::open("good.tape")?, &argtape::Filter::default())?;
//! assert_eq!((info.totals.tasks, info.totals.replayable, info.totals.complete), (2, 2, true));
//! assert_eq!(info.runs[0].kernels[1].name, "sqrt (func 1)");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use argtape_analysis::info::{CriticalPath, Info, KernelUse, RunInfo, Totals};

use argtape_replay::AlsoReplayable;

use crate::replay::InputTensors;
use crate::{Capture, Filter, Result};

/// Sums up `capture`. A task whose weights lie in its folder's `data/in` counts as replayable.
pub fn info(capture: &Capture, filter: &Filter) -> Result<Info, argtape_model::Error> {
    match argtape_replay::also_replayable(capture, None) {
        Ok(also) => counting(capture, filter, also),
        // A replay would get no further with the folder's inputs.
        Err(_) => argtape_analysis::info::info(capture, filter),
    }
}

/// The same for a replay that is given `inputs`.
pub fn info_with(capture: &Capture, filter: &Filter, inputs: InputTensors) -> Result<Info> {
    let also = argtape_replay::also_replayable(capture, Some(inputs))?;
    Ok(counting(capture, filter, also)?)
}

fn counting(capture: &Capture, filter: &Filter, also: AlsoReplayable) -> Result<Info, argtape_model::Error> {
    let mut info = argtape_analysis::info::info_counting(capture, filter, &also.tasks)?;
    if let Some(first) = info.runs.first_mut() {
        first.notes.extend(also.notes);
    }
    Ok(info)
}
