//! A run under replay, with its flow. That is built when a task first needs it: a task that passes on its own
//! records never does.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use argtape_abi::{Slot, TaskId};
use argtape_flow::{AccessIx, Contents, Flow, Index, Uses};
use argtape_model::{Progress, Run};

use crate::Result;

pub(crate) struct Subject<'a> {
    pub run: &'a Run,
    index: &'a Index,
    progress: &'a Progress,
    flow: OnceLock<Arc<Flow>>,
    /// Held while the flow is built, so that workers do not each build their own.
    building: Mutex<()>,
    uses: OnceLock<Uses>,
}

impl<'a> Subject<'a> {
    /// One for each run of the index's capture.
    pub fn all(index: &'a Index, progress: &'a Progress) -> Vec<Self> {
        let subject = |run| Self {
            run,
            index,
            progress,
            flow: OnceLock::new(),
            building: Mutex::new(()),
            uses: OnceLock::new(),
        };
        index.capture().runs().iter().map(subject).collect()
    }

    pub fn flow(&self) -> Result<&Flow> {
        if let Some(flow) = self.flow.get() {
            return Ok(flow);
        }
        let _turn = self.building.lock().unwrap_or_else(PoisonError::into_inner);
        let flow = self.index.flow(self.run, self.progress)?;
        Ok(self.flow.get_or_init(|| flow))
    }

    fn uses(&self, flow: &Flow) -> &Uses {
        self.uses.get_or_init(|| Uses::of(flow))
    }

    /// What other tasks' records show of a slot's memory before its task ran.
    pub fn shown_before(&self, task: TaskId, slot: Slot) -> Result<Option<Contents>> {
        let flow = self.flow()?;
        let shown = flow.find(task, slot).map(|access| self.uses(flow).shown_before(flow, access));
        Ok(shown.transpose()?)
    }

    /// The later slots that read what `write` left.
    pub fn readers(&self, write: AccessIx) -> Result<Vec<AccessIx>> {
        let flow = self.flow()?;
        Ok(self.uses(flow).readers(flow, write))
    }
}
