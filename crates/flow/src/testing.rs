//! Small programs, run on the spot, for the tests of this crate and of the passes.

#![allow(missing_docs, reason = "each name says what it does")]

use std::collections::HashMap;

use argtape_abi::{DType, DeviceAddr, FuncId, Role, Scalar, Slot, Stage, TaskId, View};
use argtape_model::{
    Buffer, Capture, Digest, Facts, Fingerprint, Kernels, MemorySource, Payload, Progress, Record, Run, Task,
    TaskState, Tensor,
};
use argtape_numeric::{Array, Number, Stats};

use crate::Flow;

/// A role, a buffer's number and a view of it. All views of one buffer have one dtype.
pub type Arg = (Role, u64, View);

pub fn view(offset: u64, shape: &[u32], strides: &[u32]) -> View {
    View::new(DType::Float32, shape, strides, offset).unwrap()
}

/// The first eight elements of a buffer.
pub fn input(buffer: u64) -> Arg {
    (Role::Input, buffer, view(0, &[8], &[1]))
}

pub fn output(buffer: u64) -> Arg {
    (Role::Output, buffer, view(0, &[8], &[1]))
}

pub fn inout(buffer: u64) -> Arg {
    (Role::Inout, buffer, view(0, &[8], &[1]))
}

/// The same elements, of another type.
pub fn typed(dtype: DType, (role, buffer, view): Arg) -> Arg {
    (role, buffer, View::new(dtype, view.shape(), view.strides(), view.start_offset()).unwrap())
}

fn element_of(view: &View, flat: u64) -> u64 {
    view.offset_of(flat) / view.dtype().size() as u64
}

/// What a capture keeps of a payload.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Keep {
    #[default]
    Bytes,
    Fingerprint,
    Nothing,
    Damage,
}

/// Runs tasks on memory of its own, and records them. Buffers start with values that depend on their
/// number alone.
#[derive(Default)]
pub struct Program {
    /// Added to every id and address.
    pub base: u64,
    pub hide_addresses: bool,
    pub keep: Keep,
    pub facts: Facts,
    pub scalar: Option<Scalar>,
    /// The next task's dependencies; by default every earlier task that shares a buffer with it.
    pub after: Option<Vec<u64>>,
    pub generation: u32,
    /// The bytes of those buffers whose size is recorded.
    pub sizes: HashMap<u64, u64>,
    memory: HashMap<(u64, u64), f32>,
    users: HashMap<u64, Vec<u64>>,
    source: Option<MemorySource>,
    tasks: u64,
}

impl Program {
    pub fn keeping(keep: Keep) -> Self {
        Self { keep, ..Self::default() }
    }

    pub fn without_addresses() -> Self {
        Self { hide_addresses: true, ..Self::default() }
    }

    pub fn poke(&mut self, buffer: u64, element: u64, value: f32) -> &mut Self {
        self.memory.insert((buffer, element), value);
        self
    }

    pub fn after(&mut self, deps: &[u64]) -> &mut Self {
        self.after = Some(deps.to_vec());
        self
    }

    pub fn peek(&self, &(_, buffer, view): &Arg) -> Vec<f32> {
        let element =
            |at: u64| self.memory.get(&(buffer, at)).copied().unwrap_or(((buffer * 71 + at) as f32).sin());
        let rounded = |value: f32| Number::from_f64(view.dtype(), value.into()).unwrap().to_f64() as f32;
        (0..view.numel()).map(|flat| rounded(element(element_of(&view, flat)))).collect()
    }

    /// A task whose outputs mix all its inputs, element by element.
    pub fn task(&mut self, args: &[Arg]) -> &mut Self {
        self.task_with(args, |_| {})
    }

    /// The same, after which `change` has its way with each argument's new values.
    pub fn task_with(&mut self, args: &[Arg], change: impl Fn(&mut [Vec<f32>])) -> &mut Self {
        let id = TaskId(self.base + self.tasks);
        let mut values: Vec<Vec<f32>> = args.iter().map(|arg| self.peek(arg)).collect();
        let mut records = self.records(id, args, Stage::Before);
        let inputs: Vec<_> = args
            .iter()
            .zip(&values)
            .filter(|(arg, _)| arg.0.reads())
            .map(|(_, values)| values.clone())
            .collect();
        for (slot, own) in values.iter_mut().enumerate().filter(|(slot, _)| args[*slot].0.writes()) {
            for (at, value) in own.iter_mut().enumerate() {
                *value =
                    inputs.iter().fold(slot as f32, |sum, input| sum * 0.5 + input[at % input.len()]) + 0.25;
            }
        }
        change(&mut values);
        for ((_, buffer, view), values) in args.iter().zip(values).filter(|(arg, _)| arg.0.writes()) {
            self.memory
                .extend((0..).zip(values).map(|(flat, value)| ((*buffer, element_of(view, flat)), value)));
        }
        records.extend(self.records(id, args, Stage::After));
        let slot = Slot::new(args.len() as u64).unwrap();
        records.extend(self.scalar.map(|scalar| Record::new(id, slot, Stage::Before, Role::Input, scalar)));

        let mut task = Task::new(id);
        task.kernels = Kernels::Listed([FuncId::new(args.len() as u64), None, None]);
        task.state = TaskState::Completed;
        let sharing = || args.iter().flat_map(|arg| self.users.get(&arg.1)).flatten().copied().collect();
        let deps: Vec<u64> = self.after.take().unwrap_or_else(sharing);
        task.deps =
            (!self.hide_addresses).then(|| deps.into_iter().map(|dep| TaskId(self.base + dep)).collect());
        for arg in args.iter() {
            self.users.entry(arg.1).or_default().push(self.tasks);
        }
        self.source().push(task, records);
        self.tasks += 1;
        self
    }

    fn source(&mut self) -> &mut MemorySource {
        self.source.get_or_insert_with(|| MemorySource::new("program"))
    }

    fn records(&mut self, id: TaskId, args: &[Arg], stage: Stage) -> Vec<Record> {
        let seen = |role: Role| if stage == Stage::Before { role.reads() } else { role.writes() };
        let record = |(slot, arg): (u64, &Arg)| {
            let dtype = arg.2.dtype();
            let values = self.peek(arg).into_iter().map(f64::from);
            let bytes = Array::from_f64(dtype, &[arg.2.numel()], values).unwrap().into_bytes();
            let stats = Stats::of(dtype, &bytes);
            let payload = match self.keep {
                Keep::Bytes => self.source().store(&bytes),
                Keep::Fingerprint => Payload::Fingerprint(Fingerprint::new(
                    Digest::of(&bytes),
                    stats.range(),
                    stats.nan(),
                    stats.inf(),
                )),
                Keep::Nothing => Payload::None,
                Keep::Damage => Payload::Full(argtape_model::Stored::at(1 << 40, bytes.len() as u64)),
            };
            let mut tensor = Tensor::new(arg.2, payload);
            tensor.buffer = (!self.hide_addresses).then(|| {
                Buffer::new(
                    DeviceAddr((self.base + arg.1) << 20),
                    self.generation,
                    self.sizes.get(&arg.1).copied(),
                )
            });
            Record::new(id, Slot::new(slot).unwrap(), stage, arg.0, tensor)
        };
        (0..).zip(args).filter(|(_, arg)| seen(arg.0)).map(record).collect()
    }

    pub fn run(&mut self) -> Run {
        self.source().meta_mut().facts = self.facts;
        Run::new(self.source.take().unwrap())
    }

    pub fn flow(&mut self) -> Flow {
        Flow::of(&self.run(), &Progress::default()).unwrap()
    }

    pub fn capture(&mut self) -> Capture {
        self.run().into()
    }
}
