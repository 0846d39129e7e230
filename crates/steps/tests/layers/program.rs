//! Records small programs on matrices, with the reference's steps beside them.

use std::collections::HashMap;
use std::ops::Range;

use argtape_abi::{DType, DeviceAddr, FuncId, Role, Scalar, Slot, Stage, TaskId};
use argtape_flow::Index;
use argtape_model::{
    Buffer, Capture, Kernels, MemorySource, Progress, Record, Task, TaskState, Tensor, View,
};
use argtape_numeric::{Array, Rules};
use argtape_render::Finding;
use argtape_steps::{Report, Steps, compare};

/// The rows and the columns of every buffer.
pub const SIDE: usize = 32;
pub const ALL: Range<usize> = 0..SIDE;

/// A matrix of values that have nothing in common with those of another seed.
pub fn random(seed: u64) -> Vec<f32> {
    let value = |at: u64| {
        let mut bits = (seed << 32 | at).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        bits = (bits ^ bits >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        (bits >> 40) as f32 / 8e6 - (bits >> 16 & 0xff_ffff) as f32 / 8e6
    };
    (1..=(SIDE * SIDE) as u64).map(value).collect()
}

pub fn array(dtype: DType, shape: &[usize], values: &[f32]) -> Array {
    let shape: Vec<u64> = shape.iter().map(|&len| len as u64).collect();
    Array::from_f64(dtype, &shape, values.iter().map(|&value| value.into())).unwrap()
}

pub fn matrices(steps: &[(&str, &[f32])]) -> Steps {
    let step =
        |&(name, values): &(&str, &[f32])| (name.to_owned(), array(DType::Float32, &[SIDE; 2], values));
    Steps::from_arrays(steps.iter().map(step)).unwrap()
}

/// Rows of `left` times the matrix `right`.
pub fn product(left: &[f32], right: &[f32]) -> Vec<f32> {
    let element =
        |at: usize| (0..SIDE).map(|k| left[at / SIDE * SIDE + k] * right[k * SIDE + at % SIDE]).sum::<f32>();
    (0..left.len()).map(element).collect()
}

#[derive(Clone)]
pub struct Arg {
    pub role: Role,
    pub buffer: u64,
    pub dtype: DType,
    pub shape: Vec<u32>,
    pub strides: Vec<u32>,
    pub start: usize,
}

/// Some whole rows of a buffer.
pub fn rows(role: Role, buffer: u64, rows: Range<usize>) -> Arg {
    let shape = vec![rows.len() as u32, SIDE as u32];
    let strides = vec![SIDE as u32, 1];
    Arg { role, buffer, dtype: DType::Float32, shape, strides, start: rows.start * SIDE }
}

pub fn input(buffer: u64) -> Arg {
    rows(Role::Input, buffer, ALL)
}

pub fn output(buffer: u64) -> Arg {
    rows(Role::Output, buffer, ALL)
}

/// A whole buffer of this shape.
pub fn dense(role: Role, buffer: u64, shape: &[u32]) -> Arg {
    let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect();
    Arg { role, buffer, dtype: DType::Float32, shape: shape.to_vec(), strides, start: 0 }
}

impl Arg {
    fn view(&self) -> View {
        View::new(self.dtype, &self.shape, &self.strides, self.start as u64).unwrap()
    }

    fn places(&self) -> impl Iterator<Item = usize> + use<> {
        let view = self.view();
        (0..view.numel()).map(move |at| view.offset_of(at) as usize / view.dtype().size())
    }
}

pub struct Program {
    source: MemorySource,
    memory: HashMap<u64, Vec<f32>>,
    /// For each buffer, the tasks that wrote it and their kernels.
    writers: HashMap<u64, Vec<(TaskId, u64)>>,
    tasks: u64,
    /// Whether a task waits for those of its own kernel.
    pub in_turn: bool,
    pub scalars: Vec<u64>,
    pub scalar_dtype: DType,
}

impl Program {
    /// Buffer `n` starts as `given[n]`, and the rest as zeros.
    pub fn new(given: &[&[f32]]) -> Self {
        let memory = (0..).zip(given.iter().map(|values| values.to_vec())).collect();
        let source = MemorySource::new("program");
        Self {
            source,
            memory,
            writers: HashMap::new(),
            tasks: 0,
            in_turn: true,
            scalars: Vec::new(),
            scalar_dtype: DType::Int64,
        }
    }

    fn buffer(&mut self, arg: &Arg) -> &mut Vec<f32> {
        self.memory.entry(arg.buffer).or_insert_with(|| vec![0.0; SIDE * SIDE])
    }

    fn read(&mut self, arg: &Arg) -> Vec<f32> {
        let buffer = self.buffer(arg);
        arg.places().map(|at| buffer[at]).collect()
    }

    fn record(&mut self, task: TaskId, slot: usize, stage: Stage, arg: &Arg) -> Record {
        let values = self.read(arg);
        let payload = self.source.store(array(arg.dtype, &[values.len()], &values).bytes());
        let mut tensor = Tensor::new(arg.view(), payload);
        tensor.buffer = Some(Buffer::new(DeviceAddr((arg.buffer + 1) << 20), 0, None));
        Record::new(task, Slot::new(slot as u64).unwrap(), stage, arg.role, tensor)
    }

    /// Runs a task. `kernel` gets every argument's values, and gives those of the last.
    pub fn task(&mut self, func: u64, args: &[Arg], kernel: impl FnOnce(&[Vec<f32>]) -> Vec<f32>) -> TaskId {
        let id = TaskId(self.tasks);
        self.tasks += 1;
        let mut records = Vec::new();
        for (slot, arg) in args.iter().enumerate().filter(|(_, arg)| arg.role.reads()) {
            records.push(self.record(id, slot, Stage::Before, arg));
        }
        for (slot, &value) in (args.len() as u64..).zip(&self.scalars) {
            let scalar = Scalar::from_bits(self.scalar_dtype, value);
            records.push(Record::new(id, Slot::new(slot).unwrap(), Stage::Before, Role::Input, scalar));
        }
        let values: Vec<Vec<f32>> = args.iter().map(|arg| self.read(arg)).collect();
        let output = &args[args.len() - 1];
        let written = kernel(&values);
        let rounded = array(output.dtype, &[written.len()], &written);
        let buffer = self.buffer(output);
        for (at, value) in output.places().zip(rounded.values()) {
            buffer[at] = value.to_f64() as f32;
        }
        for (slot, arg) in args.iter().enumerate().filter(|(_, arg)| arg.role.writes()) {
            records.push(self.record(id, slot, Stage::After, arg));
        }

        let mut task = Task::new(id);
        task.kernels = Kernels::Listed([FuncId::new(func), None, None]);
        task.state = TaskState::Completed;
        let earlier = args.iter().flat_map(|arg| self.writers.get(&arg.buffer)).flatten();
        task.deps =
            Some(earlier.filter(|&&(_, other)| self.in_turn || other != func).map(|&(id, _)| id).collect());
        self.writers.entry(output.buffer).or_default().push((id, func));
        self.source.push(task, records);
        id
    }

    pub fn capture(self) -> Capture {
        self.source.into()
    }
}

pub fn against(capture: &Capture, steps: &Steps) -> Report {
    compare(&Index::new(capture), steps, &Rules::default(), &Progress::default()).unwrap()
}

/// The first cause of a run in which just `tasks` are to be blamed.
pub fn cause_of(program: Program, steps: &Steps, tasks: &[u64]) -> Finding {
    let report = against(&program.capture(), steps);
    assert_eq!(blamed(&report), tasks, "{report:?}");
    report.causes[0].finding.clone()
}

pub fn blamed(report: &Report) -> Vec<u64> {
    report.causes.iter().flat_map(|cause| cause.finding.all_tasks()).map(|task| task.0).collect()
}

pub fn suspected(report: &Report) -> Vec<u64> {
    report.suspects.iter().filter_map(|suspect| suspect.task).map(|task| task.0).collect()
}
