//! A run under replay, with its flow. That is built when a task first needs it: a task that passes on its own
//! records never does.

use std::sync::{Arc, OnceLock};

use argtape_abi::{Slot, TaskId};
use argtape_flow::{AccessIx, Contents, Flow, Index, Uses};
use argtape_model::{Progress, Run, Task};
use parking_lot::Mutex;

use crate::early_dispatch::EarlyDispatch;
use crate::input_tensors::InputTensors;
use crate::kept::KeptInputs;
use crate::supply::Supply;
use crate::{Options, Report, Result};

pub(crate) struct RunContext<'a> {
    pub run: &'a Run,
    pub options: &'a Options,
    pub progress: &'a Progress,
    /// Shared by all runs, whose ranks may well have the same weights.
    pub kept: Arc<KeptInputs>,
    index: &'a Index,
    flow: OnceLock<Arc<Flow>>,
    /// Held while the flow is built, so that workers do not each build their own.
    building: Mutex<()>,
    uses: OnceLock<Uses>,
    early_dispatch: EarlyDispatch,
    inputs: Option<InputTensors>,
    /// Made when a task first lacks a payload.
    supply: Mutex<Option<Arc<Supply>>>,
}

impl<'a> RunContext<'a> {
    /// One for each run of the index's capture.
    pub fn all(
        index: &'a Index,
        options: &'a Options,
        progress: &'a Progress,
        report: &mut Report,
    ) -> Vec<Self> {
        let inputs = options.inputs.clone().or_else(|| {
            // The folder's inputs were not asked for, and most captures need none.
            InputTensors::beside(index.capture()).unwrap_or_else(|error| {
                report.notes.push(format!("{error}; going on without the folder's inputs"));
                None
            })
        });
        report.notes.extend(inputs.iter().flat_map(|inputs| inputs.warnings.clone()));
        let kept = Arc::<KeptInputs>::default();
        let context = |run| Self {
            run,
            options,
            kept: kept.clone(),
            index,
            progress,
            flow: OnceLock::new(),
            building: Mutex::new(()),
            uses: OnceLock::new(),
            early_dispatch: EarlyDispatch::default(),
            inputs: inputs.clone(),
            supply: Mutex::new(None),
        };
        index.capture().runs().iter().map(context).collect()
    }

    pub fn flow(&self) -> Result<&Flow> {
        if let Some(flow) = self.flow.get() {
            return Ok(flow);
        }
        let _turn = self.building.lock();
        let flow = self.index.flow(self.run, self.progress)?;
        Ok(self.flow.get_or_init(|| flow))
    }

    /// Whether the task's inputs may have been recorded while a producer ran.
    pub fn follows_early_dispatch(&self, task: &Task) -> Result<bool> {
        self.early_dispatch.reaches(self.run, task)
    }

    pub fn has_inputs(&self) -> bool {
        self.inputs.is_some()
    }

    /// Which of the given inputs stand for this run's buffers; `None` if none were given.
    pub fn supply(&self) -> Result<Option<Arc<Supply>>> {
        let Some(inputs) = &self.inputs else { return Ok(None) };
        let mut supply = self.supply.lock();
        if supply.is_none() {
            let runs = self.index.capture().runs();
            let earlier = runs
                .iter()
                .filter(|run| run.rank() == self.run.rank() && run.dispatch() < self.run.dispatch());
            let earlier: Vec<_> =
                earlier.map(|run| self.index.flow(run, self.progress)).collect::<Result<_, _>>()?;
            let ranks = runs.chunk_by(|a, b| a.rank() == b.rank()).count() as u64;
            let flow = self.index.flow(self.run, self.progress)?;
            *supply = Some(Supply::new(inputs, flow, &earlier, ranks)?.into());
        }
        Ok(supply.clone())
    }

    /// Says in `report` which inputs stood in for payloads.
    pub fn note_inputs(&self, report: &mut Report) {
        if let Some(supply) = &*self.supply.lock() {
            report.inputs.extend(supply.used());
            report.inputs_path = self.inputs.as_ref().map(|inputs| inputs.path.clone());
        }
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
