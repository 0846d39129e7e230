//! A capture with the flow of each run, built when a pass first asks for it.

use std::sync::{Arc, OnceLock};

use argtape_model::{Capture, Progress, Run};

use crate::{Flow, Result};

/// What the passes over one capture share.
#[derive(Debug)]
pub struct Index {
    capture: Capture,
    flows: Vec<OnceLock<Arc<Flow>>>,
}

impl Index {
    /// Reads nothing yet.
    pub fn new(capture: &Capture) -> Self {
        Self { capture: capture.clone(), flows: capture.runs().iter().map(|_| OnceLock::new()).collect() }
    }

    /// The capture.
    pub fn capture(&self) -> &Capture {
        &self.capture
    }

    /// The flow of `run`, which is one of the capture's.
    pub fn flow(&self, run: &Run, progress: &Progress) -> Result<Arc<Flow>> {
        let place = |run: &Run| (run.rank(), run.dispatch());
        let position = self.capture.runs().binary_search_by_key(&place(run), place);
        let Ok(kept) = position.map(|position| &self.flows[position]) else {
            return Flow::of(run, progress).map(Arc::new);
        };
        if let Some(flow) = kept.get() {
            return Ok(flow.clone());
        }
        let flow = Arc::new(Flow::of(run, progress)?);
        Ok(kept.get_or_init(|| flow).clone())
    }
}
