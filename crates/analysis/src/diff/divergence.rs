//! The entries of a diff.

use std::borrow::Cow;
use std::fmt;

use argtape_abi::{DType, Slot, Stage, TaskId};
use argtape_flow::{Flow, TaskIx};
use argtape_model::text;
use argtape_numeric::{Comparison, Number};
use argtape_render::Reason;
use argtape_render::reason::Parting;
use serde::Serialize;

use crate::{Difference, Finding, Kind, Side, Site};

/// The most tasks whose slots are described.
pub(super) const MAX_DESCRIBED: usize = 1000;

/// The runs' names, by their index in a pair.
pub(super) const SIDES: [Side; 2] = [Side::A, Side::B];

pub(super) fn site_of(flow: &Flow, task: TaskIx) -> Site {
    Site::new(&flow.run, &flow.order.peek(task))
}

/// The first few tasks' ids.
pub(super) fn ids(sites: &[Site]) -> String {
    text::list(sites.iter().map(|site| format!("{}{}", site.place, site.task)), 4)
}

pub(super) fn finding(site: Site, slot: Option<Slot>, why: Parting) -> Finding {
    Finding::new(why.kind(), why).at(site, slot, None)
}

/// A task at which two runs part.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Divergence {
    /// The task.
    #[serde(flatten)]
    pub site: Site,
    /// The lowest slot that is at fault.
    pub slot: Slot,
    /// That argument's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arg: Option<String>,
    /// `After` for an output, `Before` for an input.
    pub stage: Stage,
    /// The same task in B.
    pub task_in_b: Option<TaskId>,
    /// What is at fault: `kernel`, `argument`, `race` or `unfinished`.
    pub kind: Kind,
    /// Why, as a value.
    #[serde(skip)]
    pub reason: Box<Reason>,
    /// The same in words.
    pub message: Cow<'static, str>,
    /// What differs in each slot. Past the first thousand tasks, this is empty.
    pub slots: Vec<SlotDifference>,
    /// What else than its kernel could explain a cause. Past the first thousand tasks, this is empty.
    pub possible_reasons: Vec<String>,
}

/// One argument that differs.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SlotDifference {
    /// The slot.
    pub slot: Slot,
    /// The stage.
    pub stage: Stage,
    /// Its type in A.
    pub dtype: DType,
    /// Its shape in A; empty for a scalar.
    pub shape: Vec<u64>,
    /// The difference in words, in one or more lines.
    pub message: String,
    /// The difference in numbers, when both sides have the bytes.
    #[serde(flatten)]
    pub difference: Option<Difference>,
}

/// The largest absolute error that goes into a task, and that comes out.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Growth {
    /// The task.
    #[serde(flatten)]
    pub site: Site,
    /// The output with the largest error.
    pub slot: Slot,
    /// In its inputs.
    pub input_error: Number,
    /// In that output.
    pub output_error: Number,
}

/// An output that passed its rule with some values outside the tolerance.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Outliers {
    /// The task.
    #[serde(flatten)]
    pub site: Site,
    /// The output.
    pub slot: Slot,
    /// Its values.
    pub elements: u64,
    /// Those that are outside the tolerance.
    pub wrong: u64,
    /// How many may be.
    pub allowed: u64,
}

impl Outliers {
    pub(super) fn new(
        site: Site,
        slot: Slot,
        &Comparison { elements, wrong, allowed, .. }: &Comparison,
    ) -> Self {
        Self { site, slot, elements, wrong, allowed }
    }
}

impl Divergence {
    pub(super) fn new(site: Site, slot: Slot, stage: Stage, kind: Kind, reason: impl Into<Reason>) -> Self {
        let reason = Box::new(reason.into());
        let message = reason.to_string().into();
        Self {
            arg: site.arg(slot),
            site,
            slot,
            stage,
            task_in_b: None,
            kind,
            reason,
            message,
            slots: Vec::new(),
            possible_reasons: Vec::new(),
        }
    }

    /// The same as a finding, with its slots as the evidence.
    pub fn finding(&self) -> Finding {
        let finding = Finding::new(self.kind, (*self.reason).clone());
        let finding = finding.at(self.site.clone(), Some(self.slot), Some(self.stage));
        let slots = self.slots.iter().filter(|slot| !slot.message.is_empty());
        let slots = slots.map(|slot| self.site.naming_slots(&slot.to_string()));
        let reasons = self.possible_reasons.iter().map(|reason| format!("possible reason: {reason}"));
        slots.chain(reasons).fold(finding, Finding::because)
    }
}

impl fmt::Display for SlotDifference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = if self.shape.is_empty() { String::new() } else { format!(" {:?}", self.shape) };
        write!(f, "slot {}, {}{shape}: {}", self.slot, self.dtype, self.message.replace('\n', "\n  "))
    }
}

impl fmt::Display for Divergence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let finding = self.finding();
        write!(f, "{}{}", finding.place, finding.message)?;
        finding.evidence.iter().try_for_each(|line| write!(f, "\n{line}"))
    }
}

impl fmt::Display for Growth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { site, slot, input_error, output_error } = self;
        write!(f, "{site}, {}: from {input_error:.3} to {output_error:.3}", site.slot(*slot))
    }
}

impl fmt::Display for Outliers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { site, slot, elements, wrong, allowed } = self;
        let slot = site.slot(*slot);
        write!(f, "{site}, {slot}: {wrong} of {elements} elements are outliers ({allowed} allowed)")
    }
}
