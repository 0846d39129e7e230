//! Finds the line of a kernel behind a ruling, by running the task again while its memory is watched.

mod naming;
mod pto;

use std::collections::HashSet;
use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

use argtape_abi::Slot;
use argtape_kernel::worker::{CAN_STEP, Fill, Job, Outcome, Spot, Trial, Watch};
use argtape_model::Kernels;
use argtape_numeric::Comparison;
use argtape_render::reason::replay::{Dependence, Ground};
use argtape_render::{Act, KernelLine};

use crate::Result;
use crate::computation::Results;
use crate::ruling::Ruling;
use crate::task_judge::TaskJudge;
use crate::task_report::TaskReport;

/// How many of a replay's faults get a line.
const MAX_FAULTS: usize = 4;
/// How often a task is run for a store that slips by on another thread.
const MAX_TRIES: usize = 8;
/// How many different reads are tried, and for how long.
const MAX_READS: usize = 64;
const MAX_READ_SEARCH: Duration = Duration::from_secs(15);

type Found = Result<Option<Box<KernelLine>>>;

/// One value of an output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Element {
    /// The output.
    pub slot: Slot,
    /// In row-major order.
    pub index: u64,
    /// The number of values among which `index` counts. No line is given unless the output has as many.
    pub of: u64,
}

impl Element {
    /// The first that a comparison of the whole output finds wrong.
    pub fn first_wrong(slot: Slot, comparison: &Comparison) -> Option<Self> {
        Some(Self { slot, index: comparison.first.as_ref()?.index, of: comparison.elements })
    }
}

/// What a line is wanted for.
#[derive(Debug, Clone, Copy)]
pub(crate) enum LineQuery {
    /// A crash, or a write outside the outputs.
    Fault,
    Store(Element),
    /// The read of these bytes that reaches this output.
    Read(Slot, Dependence),
}

impl LineQuery {
    pub fn of(ruling: &Ruling) -> Option<Self> {
        if !ruling.verdict.is_bad() {
            return None;
        }
        match ruling.grounds.first()? {
            Ground::BadAccess { .. }
            | Ground::Died(_)
            | Ground::WritesInput { .. }
            | Ground::WritesOutside(_) => Some(Self::Fault),
            Ground::Depends { elements, on, .. } => Some(Self::Read(elements.slot, *on)),
            Ground::Compared { slot, comparison, .. } => {
                Element::first_wrong(*slot, comparison).map(Self::Store)
            }
            _ => None,
        }
    }
}

/// Picks the tasks that get a line, which costs a build and some runs: the first with each fault.
#[derive(Default)]
pub(crate) struct LineBudget(HashSet<(Kernels, Option<Slot>, Option<Discriminant<Ground>>)>);

impl LineBudget {
    pub fn wants(&mut self, task: &TaskReport) -> bool {
        self.0.len() < MAX_FAULTS
            && self.0.insert((task.func, task.slot, task.grounds.first().map(discriminant)))
    }
}

impl TaskJudge<'_> {
    pub fn line(&mut self, query: LineQuery) -> Found {
        if self.job.kernels.iter().flatten().any(|kernel| kernel.path().is_none()) {
            return Ok(None);
        }
        if !CAN_STEP && !matches!(query, LineQuery::Fault) {
            return Ok(None);
        }
        // A fault that comes from undefined behaviour may show only in the build that was judged.
        for job in [self.job.for_lines().as_ref(), Some(self.job)].into_iter().flatten() {
            let line = match query {
                LineQuery::Fault => self.line_of_fault(job)?,
                _ if !job.has_lines() => None,
                LineQuery::Store(element) => self.line_of_element(job, element)?,
                LineQuery::Read(output, on) => self.line_of_read(job, output, on)?,
            };
            if line.is_some() {
                return Ok(line);
            }
        }
        Ok(None)
    }

    fn watch(&mut self, job: &Job, trial: Trial, watch: Watch) -> Result<(Outcome, Results)> {
        self.rerun(|again| *again = Job { trials: vec![trial], watch: Some(watch), ..job.clone() })
    }

    fn caught(&self, job: &Job, act: Act) -> Option<Box<KernelLine>> {
        let (kernel, frames) = self.worker.stack(job)?;
        Some(Box::new(naming::line(&kernel, frames, act)))
    }

    fn line_of_fault(&mut self, job: &Job) -> Found {
        let mut trials = job.trials.clone();
        // Of the orders that --repeat asks for, the first two differ most.
        trials.retain(|trial| trial.order < 2);
        for trial in trials {
            match self.watch(job, trial, Watch::Crash)?.0 {
                Outcome::Signal { .. } => return Ok(self.caught(job, Act::Crash)),
                Outcome::Strayed { spot, .. } if CAN_STEP && job.has_lines() => {
                    return self.line_of_store(job, trial, Watch::Store { spot, bytes: 1 }, Act::StrayWrite);
                }
                Outcome::Returned => {}
                _ => break,
            }
        }
        Ok(None)
    }

    fn line_of_element(&mut self, job: &Job, element: Element) -> Found {
        let Some(tensor) = job.tensors.get(element.slot.index()) else { return Ok(None) };
        let view = &tensor.view;
        let packed = view.dtype().values_per_element() as u64;
        if element.of != view.numel() * packed || element.index >= element.of {
            return Ok(None);
        }
        let offset = tensor.first + (view.offset_of(element.index / packed) - view.span().start);
        let spot = Spot { region: tensor.region, offset: offset as i64 };
        let watch = Watch::Store { spot, bytes: view.dtype().size() as u64 };
        self.line_of_store(job, Trial::default(), watch, Act::Store)
    }

    fn line_of_store(&mut self, job: &Job, trial: Trial, watch: Watch, act: Act) -> Found {
        for _ in 0..MAX_TRIES {
            let outcome = self.watch(job, trial, watch)?.0;
            // A kernel that did not get to its end may not have made its last store.
            if !matches!(outcome, Outcome::Returned | Outcome::Strayed { .. }) {
                break;
            }
            if !self.worker.missed_a_store() {
                return Ok(self.caught(job, act));
            }
        }
        Ok(None)
    }

    /// A kernel may also read such bytes and mask them. The read that counts is one that changes the output.
    fn line_of_read(&mut self, job: &Job, output: Slot, on: Dependence) -> Found {
        let watch = |nth: usize| match on {
            // One byte that a kernel has written too often equals the poison.
            Dependence::Output(slot) if job.tensors[slot.index()].view.dtype().size() > 1 => {
                Some(Watch::ReadOfOutput { slot: slot.index(), nth })
            }
            Dependence::OutsideBuffer(slot) | Dependence::OutsideView(slot) => {
                Some(Watch::ReadOutside { region: job.tensors[slot.index()].region, nth })
            }
            _ => None,
        };
        let trial = Trial { fill: Fill::OTHER, ..Trial::default() };
        let (Outcome::Returned, plain) = self.watch(job, trial, Watch::Crash)? else { return Ok(None) };
        let started = Instant::now();
        for watch in (0..MAX_READS).map_while(watch) {
            if started.elapsed() >= MAX_READ_SEARCH {
                break;
            }
            let (outcome, results) = self.watch(job, trial, watch)?;
            match (outcome, self.caught(job, Act::Read)) {
                (Outcome::Returned, Some(_)) if results[output.index()] == plain[output.index()] => {}
                (Outcome::Returned, line) => return Ok(line),
                _ => break,
            }
        }
        Ok(None)
    }
}
