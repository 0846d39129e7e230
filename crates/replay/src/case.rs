//! One task's arguments, as its records give them.

mod inputs;
mod overrides;

use argtape_abi::{DType, Level, MAX_SCALARS, MAX_TENSORS, Role, Scalar, Slot, SlotSet, Stage, View};
use argtape_format::{
    self as format, Buffer, Coverage, Precision, Record, Run, Task, TaskState, Value, text,
};
use argtape_numeric::{Array, Rule};

pub(crate) use self::inputs::read_into;
use crate::history::History;
use crate::report::Ruling;
use crate::{Error, Options, Result};
use argtape_flow::Identity;

const MAX_BLOCKS: u32 = 1 << 24;

/// Why a task goes no further: a ruling on it, or an error that ends the replay.
pub(crate) enum Stop {
    Ruled(Ruling),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Stop {
    pub fn lacking(slot: Option<Slot>, reason: impl Into<String>) -> Self {
        Self::Ruled(Ruling::lacking(slot, reason))
    }

    pub fn ruling(self) -> Result<Ruling> {
        match self {
            Self::Ruled(ruling) => Ok(ruling),
            Self::Failed(error) => Err(error),
        }
    }
}

/// A tensor argument.
#[derive(Debug)]
pub(crate) struct Operand {
    pub slot: Slot,
    pub role: Role,
    pub view: View,
    pub buffer: Option<Buffer>,
    /// One, or one for each block in a dump.
    pub before: Vec<Record>,
    pub after: Option<Record>,
    /// The bytes that the user gave.
    pub given: Option<Array>,
}

impl Operand {
    /// An output of which only the view is known.
    pub fn described(slot: Slot, view: View) -> Self {
        Self { slot, role: Role::Output, view, buffer: None, before: Vec::new(), after: None, given: None }
    }

    pub fn identity(&self) -> Option<Identity> {
        self.buffer.map(|buffer| buffer.identity())
    }

    pub fn shape(&self) -> Vec<u64> {
        self.view.shape().iter().map(|&len| len.into()).collect()
    }

    pub fn array(&self, bytes: Vec<u8>) -> Result<Array> {
        Ok(Array::new(self.view.dtype(), &self.shape(), bytes)?)
    }

    /// `[3, 5]`.
    pub fn position(&self, element: u64) -> String {
        format!("{:?}", &self.view.unravel(element)[..self.view.shape().len()])
    }
}

pub(crate) struct Case<'a> {
    pub run: &'a Run,
    pub task: &'a Task,
    pub history: &'a History<'a>,
    pub options: &'a Options,
    pub tensors: Vec<Operand>,
    pub scalars: Vec<(Scalar, Precision)>,
    pub blocks: u32,
    /// Outputs of a task that never completed, which have no record: their shapes are guesses.
    pub guessed: SlotSet,
    /// Inputs that run as zeros.
    pub zeroed: SlotSet,
    /// Why the inputs may not be those that the kernel had.
    pub doubt: Option<(Slot, String)>,
}

fn slot_at(index: usize) -> Slot {
    Slot::new(index as u64).unwrap_or_default()
}

pub(crate) fn slots_text(slots: SlotSet) -> String {
    format!("slot{} {}", if slots.iter().count() == 1 { "" } else { "s" }, text::list(slots.iter(), 48))
}

impl<'a> Case<'a> {
    /// `overridden` says whether the options' overrides apply to this task.
    pub fn new(
        history: &'a History<'a>,
        task: &'a Task,
        options: &'a Options,
        overridden: bool,
    ) -> Result<Self, Stop> {
        let run = history.run;
        let records = run.records(task.id)?;

        if task.communicates {
            return Err(Stop::lacking(
                None,
                "its kernel makes communication calls, and replay runs no other rank",
            ));
        }
        if records.is_empty() && task.state == TaskState::Submitted {
            return Err(Stop::lacking(None, "it was never dispatched, so the capture lacks its arguments"));
        }
        let blocks = task.blocks.or(records.iter().map(|record| record.copy + 1).max()).unwrap_or(1).max(1);
        if blocks > MAX_BLOCKS {
            return Err(Stop::lacking(
                None,
                format!("it has {blocks} blocks, and replay runs at most {MAX_BLOCKS}"),
            ));
        }
        let mut missing = Coverage::of(&records).missing_arguments(task);
        let last_tensor = records
            .iter()
            .filter(|record| record.tensor().is_some())
            .map(|record| record.slot.index() + 1)
            .max();
        let first_scalar =
            records.iter().find(|record| record.scalar().is_some()).map(|record| record.slot.index());
        let tensor_count = task.tensors.map(usize::from).or(first_scalar).max(last_tensor).unwrap_or(0);
        let (empty, scalars) = (SlotSet::EMPTY, Vec::new());
        let mut case = Self {
            run,
            task,
            history,
            options,
            tensors: Vec::new(),
            scalars,
            blocks,
            guessed: empty,
            zeroed: empty,
            doubt: None,
        };
        let mut scalars = Vec::new();
        for record in records {
            match record.value {
                Value::Scalar(scalar, precision) if record.copy == 0 => {
                    scalars.push((record.slot, (scalar, precision)))
                }
                Value::Scalar(..) => {}
                Value::Tensor(_) => case.add_tensor(record),
            }
        }
        case.probe_unrecorded_inouts();
        if task.state.is_unfinished() {
            case.guess_outputs(missing.without(SlotSet::ALL.without(SlotSet::first(tensor_count))));
            missing = missing.without(case.guessed);
        }
        if overridden {
            missing = missing.without(case.apply_overrides(tensor_count, missing, &mut scalars)?);
        }
        if !missing.is_empty() {
            let reason =
                format!("the capture lacks the argument in {}: it has no record", slots_text(missing));
            return Err(Stop::lacking(missing.iter().next(), reason));
        }
        case.tensors.sort_by_key(|tensor| tensor.slot);
        scalars.sort_by_key(|&(slot, _)| slot);
        scalars.dedup_by_key(|&mut (slot, _)| slot);
        let slots =
            case.tensors.iter().map(|tensor| tensor.slot).chain(scalars.iter().map(|&(slot, _)| slot));
        let in_order = slots.enumerate().all(|(index, slot)| index == slot.index());
        if !in_order || case.tensors.len() > MAX_TENSORS || scalars.len() > MAX_SCALARS {
            return Err(Stop::lacking(
                None,
                "its records are not at most 32 tensors followed by at most 16 scalars",
            ));
        }
        if let Some(unknown) = case.tensors.iter().find(|tensor| tensor.view.dtype() == DType::Unknown) {
            return Err(Stop::lacking(
                Some(unknown.slot),
                format!("slot {} has an unknown dtype", unknown.slot),
            ));
        }
        case.scalars = scalars.into_iter().map(|(_, scalar)| scalar).collect();
        Ok(case)
    }

    fn add_tensor(&mut self, record: Record) {
        let (Record { slot, role, .. }, Some(&format::Tensor { view, buffer, .. })) =
            (&record, record.tensor())
        else {
            return;
        };
        let index = self.tensors.iter().position(|tensor| tensor.slot == *slot).unwrap_or_else(|| {
            self.tensors.push(Operand { role: *role, buffer, ..Operand::described(*slot, view) });
            self.tensors.len() - 1
        });
        match record.stage {
            Stage::Before => self.tensors[index].before.push(record),
            Stage::After if !record.partial => self.tensors[index].after = Some(record),
            Stage::After => {}
        }
    }

    /// Under a stale signature an in-out is recorded only after its task. It runs as an output, and the
    /// fills show whether its first contents matter.
    fn probe_unrecorded_inouts(&mut self) {
        let summary = self.run.summary();
        let partial = summary.meta.config.as_ref().is_some_and(|config| config.level == Level::Partial);
        if summary.meta.origin != format::Origin::Simpler || partial || summary.lost.records > 0 {
            return;
        }
        for tensor in &mut self.tensors {
            if tensor.role == Role::Inout && tensor.before.is_empty() {
                tensor.role = Role::Output;
            }
        }
    }

    /// A run that died leaves no record of its last outputs. To repeat the crash they need only
    /// exist, so each is shaped as in another task of the kernel, else as the largest input.
    fn guess_outputs(&mut self, slots: SlotSet) {
        if slots.is_empty() {
            return;
        }
        let tasks = self.run.tasks().unwrap_or_default();
        let alike =
            tasks.iter().rev().find(|it| it.kernels == self.task.kernels && it.state == TaskState::Completed);
        let model = alike.and_then(|task| self.run.records(task.id).ok()).unwrap_or_default();
        let largest = self.tensors.iter().map(|tensor| tensor.view).max_by_key(View::bytes);
        for slot in slots.iter() {
            let record = model.iter().find(|record| record.slot == slot);
            let view = record.and_then(Record::tensor).map(|tensor| tensor.view).or(largest);
            let view = view.or(View::contiguous(DType::Float32, &[1024]).ok());
            if let Some(view) = view.filter(|_| record.is_none_or(|record| record.role == Role::Output)) {
                self.tensors.push(Operand::described(slot, view));
                self.guessed.insert(slot);
            }
        }
    }

    /// Whether the task may have arguments past those that were recorded.
    pub fn may_lack_arguments(&self) -> bool {
        let all_scalars = self
            .run
            .meta()
            .config
            .as_ref()
            .is_some_and(|config| matches!(config.level, Level::Full | Level::Hybrid(_)));
        self.task.tensors.is_none() || self.task.scalars.is_none() && !all_scalars
    }

    pub fn scalar_slot(&self, index: usize) -> Slot {
        slot_at(self.tensors.len() + index)
    }

    /// The rule for an output; `None` if it is not to be compared.
    pub fn rule(&self, output: &Operand) -> Option<Rule> {
        let (meta, filter) = (self.run.meta(), &self.options.filter);
        let rule = self
            .options
            .rules
            .rule_for(self.task.funcs().map(|func| (func, meta.kernel_name(func))), output.slot);
        let picked = (filter.slots.is_empty() || filter.slots.contains(&output.slot))
            && (filter.roles.is_empty() || filter.roles.contains(&output.role));
        Some(rule).filter(|rule| picked && output.role.writes() && !rule.is_ignore())
    }
}
