//! What `why` finds.

use argtape_abi::{Slot, Stage, TaskId};
use argtape_flow::{AccessIx, Flow};
use argtape_numeric::Number;
use argtape_render::Argument;
use serde::Serialize;

use crate::accesses::argument;
use crate::{Evidence, Finding, Site};

/// The result of [`why`](crate::why()).
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Why {
    /// The task that was asked about.
    #[serde(flatten)]
    pub site: Site,
    /// Its slot.
    pub slot: Slot,
    /// That argument's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arg: Option<String>,
    /// The stage.
    pub stage: Stage,
    /// The element's coordinates, if one was asked about.
    pub element: Option<Vec<u32>>,
    /// Its value, if the capture has it.
    pub value: Option<Number>,
    /// `Content` if any step of the trace rests on equal bytes alone.
    pub by: Evidence,
    /// The writes that lead to the bytes, each once, nearest first.
    pub producers: Vec<Producer>,
    /// The reads at which the trace ends, since some of their bytes have no recorded writer.
    pub inputs: Vec<RunInput>,
    /// The reads on the way that do not hold what their writers left, nearest first.
    pub changes: Vec<Finding>,
    /// The tasks that can have made those changes, likeliest first.
    pub suspects: Vec<Finding>,
    /// What limits the trace.
    pub notes: Vec<String>,
    /// The element's last recorded writer, if its value is no longer what that task left.
    #[serde(skip)]
    pub(super) overwritten: Option<Site>,
    /// The capture omits slices and other views, so what has no writer need not be an input of the run.
    #[serde(skip)]
    pub(super) lacks_views: bool,
}

/// A write that the traced bytes depend on.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Producer {
    /// The task.
    #[serde(flatten)]
    pub site: Site,
    /// The slot through which it wrote.
    pub slot: Slot,
    /// That argument's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arg: Option<String>,
    /// 1 if it wrote the very bytes, 2 if it wrote an input of such a task, and so on.
    pub depth: u32,
    /// How it was found.
    pub by: Evidence,
    /// The task that read what it wrote.
    pub read_by: Option<TaskId>,
    /// That task's slot.
    pub read_as: Option<Slot>,
    /// That task's rank, if a window led from this one to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_on_rank: Option<u32>,
    /// The call that moved the bytes through a window: `put`, `store`, `get` or `load`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<String>,
    /// The traced element's coordinates in this slot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub element: Option<Vec<u32>>,
    /// The task left the traced element as it was.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unchanged: bool,
    /// Some of what it wrote had changed by the time it was read.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub changed: bool,
}

/// A read with bytes that no recorded task wrote.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RunInput {
    /// The task.
    #[serde(flatten)]
    pub site: Site,
    /// The slot.
    pub slot: Slot,
    /// That argument's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arg: Option<String>,
    /// The buffer's name, if it has one.
    pub buffer: Option<String>,
    /// Tasks that the reader waited for and whose tensors are not all recorded. One may be the writer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unrecorded: Vec<TaskId>,
}

impl RunInput {
    pub(super) fn new(flow: &Flow, read: AccessIx, buffer: Option<String>, unrecorded: Vec<TaskId>) -> Self {
        let Argument { site, slot } = argument(flow, read);
        Self { arg: site.arg(slot), site, slot, buffer, unrecorded }
    }
}
