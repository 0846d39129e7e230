//! One run, as the passes of a check see it.

use argtape_flow::{AccessIx, Flow};
use argtape_model::{Capture, Progress, Run};
use argtape_render::Argument;

use super::scan::Scan;

/// What every pass may look at.
pub(super) struct Subject<'a> {
    pub capture: &'a Capture,
    pub run: &'a Run,
    pub flow: &'a Flow,
    pub scan: &'a Scan,
    /// Other ranks may write into this one's memory, and no record shows it.
    pub has_peers: bool,
    pub progress: &'a Progress,
}

impl Subject<'_> {
    pub fn argument(&self, access: AccessIx) -> Argument {
        crate::strays::argument(self.flow, access)
    }

    /// Other ranks change a window's bytes between any two tasks.
    pub fn is_window(&self, access: AccessIx) -> bool {
        self.flow.buffer_of(access).is_some_and(|buffer| self.run.meta().window_of(buffer).is_some())
    }
}
