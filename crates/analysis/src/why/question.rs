//! What `why` is asked, and where in a capture that is.

use argtape_abi::{Slot, Stage, TaskId};
use argtape_model::text::list;
use argtape_model::{Capture, Filter};

use crate::{Error, Result};

/// The bytes to trace.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Question {
    /// The task.
    pub task: TaskId,
    /// Its slot.
    pub slot: Slot,
    /// By default, an output after the task and anything else before it.
    pub stage: Option<Stage>,
    /// One element: an index for each dimension, or one flat index. A negative one counts from the end.
    pub element: Option<Vec<i64>>,
    /// The rank, if several have the task.
    pub rank: Option<u32>,
    /// The dispatch, if several have the task.
    pub dispatch: Option<u32>,
    /// How many tasks back to go; by default to the run's inputs.
    pub depth: Option<u32>,
}

impl Question {
    /// About all of one slot.
    pub fn new(task: TaskId, slot: Slot) -> Self {
        Self { task, slot, ..Self::default() }
    }
}

/// The index of the one run that has the slot.
pub(super) fn pick_run(capture: &Capture, question: &Question) -> Result<usize> {
    let mut filter = Filter::task(question.task);
    filter.slots.push(question.slot);
    filter.ranks.extend(question.rank);
    filter.dispatches.extend(question.dispatch);
    filter.require_match(capture)?;
    let mut holders = Vec::new();
    for (at, run) in capture.runs().iter().enumerate().filter(|(_, run)| filter.allows_run(run)) {
        if run.records(question.task)?.iter().any(|record| record.slot == question.slot) {
            holders.push(at);
        }
    }
    if let [only] = *holders {
        return Ok(only);
    }
    let flags = list(holders.iter().map(|&at| capture.runs()[at].place().flags().trim().to_owned()), 4);
    Err(Error::Query(format!("{} runs have task {}; choose one: {flags}", holders.len(), question.task)))
}

pub(super) fn flat_index(shape: &[u32], index: &[i64]) -> Result<u64> {
    let lens: Vec<i64> = match index.len() {
        1 => vec![shape.iter().fold(1i64, |product, &len| product.saturating_mul(len.into()))],
        _ => shape.iter().map(|&len| len.into()).collect(),
    };
    let fits = |(at, &len): (&i64, &i64)| (-len..len).contains(at);
    if lens.len() != index.len() || !index.iter().zip(&lens).all(fits) {
        return Err(Error::Query(format!("there is no element {index:?} in a tensor of shape {shape:?}")));
    }
    let mut flat = 0u64;
    for (&at, &len) in index.iter().zip(&lens) {
        flat = flat.saturating_mul(len as u64).saturating_add(at.rem_euclid(len) as u64);
    }
    Ok(flat)
}
