//! Where a golden lies in a run.

use argtape_abi::{DType, Slot, Stage, TaskId};
use argtape_flow::{AccessIx, Flow};
use argtape_model::View;
use argtape_numeric::Array;

use crate::{Golden, Result};

/// The records that together hold what one golden describes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GoldenMatch {
    /// The stage of those records.
    pub stage: Stage,
    /// The slots, earliest first. Where two overlap, the later one counts. Of a group's members with one view, the
    /// last stands for all.
    pub parts: Vec<GoldenPart>,
    /// The buffer's number, if the golden stands for a whole buffer.
    pub(crate) buffer: Option<u32>,
    /// The buffer has the golden's name.
    pub(crate) is_named: bool,
    /// Neither the user, a name nor the values bear the place out.
    pub(crate) is_guess: bool,
    /// How many other places fit its shape, and were ruled out by their values.
    pub(crate) rivals: usize,
}

/// One slot's share of a golden.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GoldenPart {
    /// The task.
    pub task: TaskId,
    /// Its slot.
    pub slot: Slot,
    /// The same in the run's flow.
    pub access: AccessIx,
    /// Where the slot's elements lie in the golden, taken as a buffer of the slot's dtype.
    pub view: View,
}

impl GoldenPart {
    fn new(flow: &Flow, access: AccessIx, view: View) -> Self {
        Self { task: flow.task_of(access).id, slot: flow.access(access).slot, access, view }
    }

    /// The golden's flat index of each of the slot's elements, in the slot's order.
    pub(crate) fn elements(&self) -> impl Iterator<Item = usize> + use<> {
        let size = self.view.dtype().size() as u64;
        self.view.runs().flat_map(move |run| (run.start / size) as usize..(run.end / size) as usize)
    }
}

impl GoldenMatch {
    fn new(stage: Stage, parts: Vec<GoldenPart>, buffer: Option<u32>) -> Self {
        Self { stage, parts, buffer, is_named: false, is_guess: false, rivals: 0 }
    }

    /// The golden is one slot.
    pub(crate) fn of_slot(flow: &Flow, access: AccessIx, stage: Stage) -> Self {
        let own = flow.view(access);
        let view = View::contiguous(own.dtype(), own.shape()).unwrap_or_else(|_| own.clone());
        Self::new(stage, vec![GoldenPart::new(flow, access, view)], None)
    }

    /// The golden is the buffer in which these slots lie.
    pub(crate) fn of_tiles(flow: &Flow, accesses: &[AccessIx], stage: Stage) -> Self {
        let parts =
            accesses.iter().map(|&access| GoldenPart::new(flow, access, flow.view(access).clone())).collect();
        let buffer = accesses.first().and_then(|&access| flow.access(access).buffer);
        Self::new(stage, parts, buffer)
    }

    pub(crate) fn accesses(&self) -> impl Iterator<Item = AccessIx> {
        self.parts.iter().map(|part| part.access)
    }

    /// What tells one place from another.
    pub(crate) fn end(&self) -> Option<(TaskId, Slot, Stage)> {
        self.parts.last().map(|part| (part.task, part.slot, self.stage))
    }

    /// Whether the parts have as many elements as the golden, or the golden has their buffer's name.
    pub(crate) fn could_fill(&self, golden: &Golden) -> bool {
        self.is_named || self.parts.iter().map(|part| part.view.numel()).sum::<u64>() >= golden.elements()
    }

    pub(crate) fn dtype(&self) -> Option<DType> {
        self.parts.first().map(|part| part.view.dtype())
    }
}

/// numpy lacks most narrow floats, so people save their bits as integers.
pub(crate) fn holds_bits_of(golden: DType, own: DType) -> bool {
    own.is_float() && own.size() < 4 && !golden.is_float() && golden.size() == own.size()
}

/// The golden's values, as they are meant for a slot of dtype `own`.
pub(crate) fn values_for(golden: &Golden, own: DType) -> Result<Array> {
    let values = golden.read()?;
    if holds_bits_of(values.dtype(), own) {
        return Ok(Array::new(own, &golden.shape, values.into_bytes())?);
    }
    Ok(values)
}
