//! One run, as the passes of a check see it.

use argtape_flow::{AccessIx, Flow};
use argtape_model::{Capture, Progress, Run};

use super::scan::Scan;

/// What every pass may look at.
pub(super) struct Subject<'a> {
    pub capture: &'a Capture,
    pub run: &'a Run,
    pub flow: &'a Flow,
    pub scan: &'a Scan,
    pub progress: &'a Progress,
}

impl Subject<'_> {
    /// Other ranks change a window's bytes between any two tasks.
    pub fn is_window(&self, access: AccessIx) -> bool {
        self.flow.buffer_of(access).is_some_and(|buffer| self.run.meta().window_of(buffer).is_some())
    }
}
