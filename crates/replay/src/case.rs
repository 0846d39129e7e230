//! One task's arguments, as its records give them.

mod inputs;
mod overrides;

use argtape_abi::{DType, Level, MAX_SCALARS, MAX_TENSORS, Role, Scalar, Slot, SlotSet, Stage, View};
use argtape_model::{Coverage, Precision, Record, Run, Task, TaskState, Value};
use argtape_numeric::{Deviation, Rounding, Rule};
use argtape_render::reason::replay::Ground;

use crate::operand::Operand;
use crate::ruling::{Ruling, Verdict};
use crate::run_context::RunContext;
use crate::{Error, Options, Result};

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
    pub fn lacking(slot: Option<Slot>, ground: Ground) -> Self {
        Self::Ruled(Ruling::lacking(slot, ground))
    }

    pub fn ruling(self) -> Result<Ruling> {
        match self {
            Self::Ruled(ruling) => Ok(ruling),
            Self::Failed(error) => Err(error),
        }
    }
}

/// `None` in place of a ruling.
pub(crate) fn unless_ruled<T>(result: Result<T, Stop>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Stop::Ruled(_)) => Ok(None),
        Err(Stop::Failed(error)) => Err(error),
    }
}

pub(crate) struct Case<'a> {
    pub run: &'a Run,
    pub task: &'a Task,
    pub context: &'a RunContext<'a>,
    pub options: &'a Options,
    pub tensors: Vec<Operand>,
    pub scalars: Vec<(Scalar, Precision)>,
    pub blocks: u32,
    /// Outputs of a task that never completed, which have no record: their shapes are guesses.
    pub guessed: SlotSet,
    /// In a chain, the inputs in which earlier tasks may have left bytes.
    pub fed: SlotSet,
    /// Inputs that run as zeros.
    pub zeroed: SlotSet,
    /// In-outs that were recorded only after the task, and run as outputs.
    pub unrecorded_inouts: SlotSet,
    /// Outputs that are shared with a group, and are not judged with the others.
    pub shared: SlotSet,
    /// The ruling in place of `differs`, where the inputs may not be those that the kernel had.
    pub doubt: Option<Ruling>,
    /// In a chain, how far each input is from the expected one already; else empty.
    pub incoming: Vec<Deviation>,
    /// Shapes were guessed with no task to go by.
    pub is_wild_guess: bool,
}

/// Tensors come first, so any record of a scalar also tells how many they are.
fn tensor_count(task: &Task, records: &[Record]) -> usize {
    let tensors = records.iter().filter(|record| record.tensor().is_some());
    let past_last = tensors.map(|record| record.slot.index() + 1).max();
    let first_scalar =
        records.iter().find(|record| record.scalar().is_some()).map(|record| record.slot.index());
    task.tensors.map(usize::from).or(first_scalar).max(past_last).unwrap_or(0)
}

impl<'a> Case<'a> {
    pub fn new(context: &'a RunContext<'a>, task: &'a Task) -> Result<Self, Stop> {
        let RunContext { run, options, .. } = *context;
        let records = run.records(task.id)?;

        if task.communicates {
            return Err(Stop::lacking(None, Ground::Communicates));
        }
        if records.is_empty() && task.state == TaskState::Submitted {
            return Err(Stop::lacking(None, Ground::NeverDispatched));
        }
        if let Some(record) = records.iter().find(|record| !record.fits_device()) {
            return Err(Stop::lacking(Some(record.slot), Ground::BeyondDevice(record.slot)));
        }
        let blocks = task.blocks.or(records.iter().map(|record| record.copy + 1).max()).unwrap_or(1).max(1);
        if blocks > MAX_BLOCKS {
            return Err(Stop::lacking(None, Ground::TooManyBlocks { blocks, most: MAX_BLOCKS }));
        }
        let mut missing = Coverage::of(&records).missing_arguments(task);
        let tensor_count = tensor_count(task, &records);
        let mut case = Self {
            run,
            task,
            context,
            options,
            tensors: Vec::new(),
            scalars: Vec::new(),
            blocks,
            guessed: SlotSet::EMPTY,
            fed: SlotSet::EMPTY,
            zeroed: SlotSet::EMPTY,
            unrecorded_inouts: SlotSet::EMPTY,
            shared: SlotSet::EMPTY,
            doubt: None,
            incoming: Vec::new(),
            is_wild_guess: false,
        };
        if task.blocks.is_none() && blocks > 1 && run.summary().lost.records > 0 {
            case.doubt = Some(Ruling::lacking(None, Ground::UnknownBlocks));
        }
        let mut scalars = Vec::new();
        for record in records {
            match record.value {
                Value::Scalar(scalar, precision) if record.copy == 0 => {
                    scalars.push((record.slot, (scalar, precision)))
                }
                Value::Scalar(..) | Value::Other(_) => {}
                Value::Tensor(_) => case.add_tensor(record),
            }
        }
        case.probe_unrecorded_inouts();
        if task.state.is_unfinished() {
            case.guess_outputs(missing.without(SlotSet::ALL.without(SlotSet::first(tensor_count))));
            missing = missing.without(case.guessed);
        }
        if !options.overrides.is_empty() && options.filter.allows_task(task, run.meta()) {
            missing = missing.without(case.apply_overrides(tensor_count, missing, &mut scalars)?);
        }
        if !missing.is_empty() {
            return Err(Stop::lacking(missing.iter().next(), Ground::NoRecord(missing)));
        }
        case.put_in_order(scalars)?;
        Ok(case)
    }

    /// A kernel takes its tensors and then its scalars, with no slot left out.
    fn put_in_order(&mut self, mut scalars: Vec<(Slot, (Scalar, Precision))>) -> Result<(), Stop> {
        self.tensors.sort_by_key(|tensor| tensor.slot);
        scalars.sort_by_key(|&(slot, _)| slot);
        scalars.dedup_by_key(|&mut (slot, _)| slot);
        let slots =
            self.tensors.iter().map(|tensor| tensor.slot).chain(scalars.iter().map(|&(slot, _)| slot));
        let in_order = slots.enumerate().all(|(index, slot)| index == slot.index());
        if !in_order || self.tensors.len() > MAX_TENSORS || scalars.len() > MAX_SCALARS {
            return Err(Stop::lacking(None, Ground::OddArguments));
        }
        if let Some(unknown) = self.tensors.iter().find(|tensor| tensor.view.dtype() == DType::Unknown) {
            return Err(Stop::lacking(Some(unknown.slot), Ground::UnknownDtype(unknown.slot)));
        }
        self.scalars = scalars.into_iter().map(|(_, scalar)| scalar).collect();
        Ok(())
    }

    fn add_tensor(&mut self, record: Record) {
        let Record { slot, role, .. } = &record;
        let Some(tensor) = record.tensor() else { return };
        let Some(view) = tensor.view.on_device() else { return };
        let buffer = tensor.buffer;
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
        if summary.meta.facts.roles_are_reliable || partial || summary.lost.records > 0 {
            return;
        }
        for tensor in &mut self.tensors {
            if tensor.role == Role::Inout && tensor.before.is_empty() {
                tensor.role = Role::Output;
                self.unrecorded_inouts.insert(tensor.slot);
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
        let is_as_in_model = |tensor: &Operand| {
            let theirs = model.iter().find(|record| record.slot == tensor.slot).and_then(Record::tensor);
            theirs.is_some_and(|theirs| theirs.view.shape() == tensor.view.shape())
        };
        self.is_wild_guess = model.is_empty() || !self.tensors.iter().all(is_as_in_model);
        for slot in slots.iter() {
            let record = model.iter().find(|record| record.slot == slot);
            let view = record.and_then(Record::tensor).and_then(|tensor| tensor.view.on_device()).or(largest);
            let view = view.or(View::contiguous(DType::Float32, &[1024]).ok());
            if let Some(view) = view
                && record.is_none_or(|record| record.role == Role::Output)
            {
                self.tensors.push(Operand::described(slot, view));
                self.guessed.insert(slot);
            }
        }
    }

    /// Whether the task may have arguments past those that were recorded.
    pub fn may_lack_arguments(&self) -> bool {
        let config = self.run.meta().config.as_ref();
        let all_scalars = config.is_some_and(|config| matches!(config.level, Level::Full | Level::Hybrid(_)));
        self.task.tensors.is_none() || self.task.scalars.is_none() && !all_scalars
    }

    pub fn scalar_slot(&self, index: usize) -> Slot {
        Slot::new((self.tensors.len() + index) as u64).unwrap_or_default()
    }

    pub fn tensor(&self, slot: Slot) -> &Operand {
        &self.tensors[slot.index()]
    }

    /// The size of all its tensors.
    pub fn bytes(&self) -> u64 {
        self.tensors.iter().map(|tensor| tensor.view.bytes()).sum()
    }

    /// The rule that the options give an output.
    pub fn users_rule(&self, output: &Operand) -> Rule {
        argtape_flow::rule_for(&self.options.rules, self.run, self.task, output.slot, output.buffer.as_ref())
    }

    /// Whether the options ask for this tensor to be compared.
    pub fn is_asked(&self, output: &Operand) -> bool {
        let filter = &self.options.filter;
        output.role.writes()
            && filter.allows_slot(self.run, self.task, output.slot, output.buffer.as_ref())
            && (filter.roles.is_empty() || filter.roles.contains(&output.role))
            && !self.users_rule(output).is_ignore()
    }

    /// The outputs that are compared with their own records.
    pub fn judged(&self) -> impl Iterator<Item = &Operand> {
        self.tensors.iter().filter(|output| self.is_asked(output) && !self.shared.contains(output.slot))
    }

    /// Whether the user lets the kernel leave part of this output unwritten.
    pub fn may_leave(&self, output: &Operand) -> bool {
        self.options
            .partial
            .iter()
            .any(|target| target.names(self.run, self.task, output.slot, output.buffer.as_ref()))
    }

    /// What rounding can do to an output, with the error that came in.
    pub fn rounding(&self, output: &Operand) -> Rounding {
        let inputs = self.tensors.iter().filter(|tensor| tensor.role.reads());
        let mut rounding =
            Rounding::of_kernel(output.view.shape(), inputs.clone().map(|input| input.view.shape()));
        for input in inputs {
            let deviation = self.incoming.get(input.slot.index()).copied().unwrap_or_default();
            let is_broadcast = input.view.numel() < output.view.numel();
            rounding = rounding.after(if is_broadcast { deviation.broadcast() } else { deviation });
        }
        rounding
    }

    /// Weighs a difference by what else than the kernel could be behind it.
    pub fn qualified(&self, ruling: Ruling) -> Ruling {
        if ruling.verdict != Verdict::Differs {
            return ruling;
        }
        if let Some(doubt) = &self.doubt {
            return doubt.clone().over(ruling);
        }
        let unplaced = self.tensors.len() > 1 && self.tensors.iter().all(|tensor| tensor.buffer.is_none());
        if unplaced && !self.run.meta().facts.roles_are_reliable && self.task.deps.is_none() {
            return ruling.and(Ground::NoAddresses);
        }
        ruling
    }
}
