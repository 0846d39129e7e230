//! Runs an execution in a plain loop, with no simulator, and notes what each task did.

use std::ops::Range;

use argtape::{DType, Role};

use super::execution::{Event, Execution};
use super::kernel::Kernel;
use super::memory::{Call, Write};
use super::model::{Rest, View};
use super::values::{Change, tolerance};

/// What an execution did.
pub(crate) struct Evaluation {
    /// One for each task.
    pub steps: Vec<Step>,
    /// The device's memory at the end.
    pub memory: Vec<u8>,
    /// Some task was dispatched with an input that was not what its writer had left.
    pub input_was_overwritten: bool,
}

/// What one task did.
#[derive(Clone, Default)]
pub(crate) struct Step {
    writes: Vec<Write>,
    dtypes: Vec<DType>,
    /// How much it changed its outputs.
    pub effect: Change,
    /// It wrote past the end of a buffer.
    pub left_its_buffer: bool,
    /// How much the outputs change with the other kernel on the same inputs. `None` if that writes the same.
    pub with_other_kernel: Option<Change>,
}

impl Step {
    /// How far what it wrote is from what `expected` did. Another place is a large change, and a relative
    /// error up to `noise` is slight.
    pub fn against(&self, expected: &Self, noise: f64) -> Change {
        let places = |step: &Self| Vec::from_iter(step.writes.iter().map(|w| (w.slot, w.row, w.column)));
        if places(self) != places(expected) {
            return Change::Large;
        }
        let values = |step: &Self, slot| {
            Vec::from_iter(step.writes.iter().filter(|w| w.slot == slot).map(|w| w.value))
        };
        let of_slot = |(slot, &dtype)| {
            Change::between(&values(self, slot), &values(expected, slot), tolerance(dtype).max(noise))
        };
        self.dtypes.iter().enumerate().map(of_slot).max().unwrap_or_default()
    }

    pub fn is_not_finite(&self) -> bool {
        self.writes.iter().any(|write| !write.value.is_finite())
    }

    fn bytes(&self, call: &Call) -> Vec<Range<usize>> {
        self.writes.iter().map(|write| call.tensors[write.slot].bytes_of(write.row, write.column)).collect()
    }
}

impl Execution {
    /// Each task whose kernel is another in `other_kernels` is also tried with that one.
    pub(crate) fn evaluate(&self, other_kernels: &[Kernel]) -> Evaluation {
        let mut memory = self.memory.clone();
        let mut steps = vec![Step::default(); self.graph.tasks.len()];
        // For each byte, what its last writer's record shows.
        let mut recorded: Vec<Option<u8>> = vec![None; memory.len()];
        let mut input_was_overwritten = false;
        for &event in &self.events {
            match event {
                Event::Submit(_) => {}
                Event::Dispatch(task) => {
                    let changed = |byte: usize| recorded[byte].is_some_and(|left| left != memory[byte]);
                    input_was_overwritten |=
                        self.bytes_of(task, |role| role == Role::Input).into_iter().any(changed);
                }
                Event::Run(task) => steps[task] = self.step(task, &mut memory, other_kernels),
                Event::Complete(task) => {
                    for byte in self.bytes_of(task, |role| role.writes()) {
                        recorded[byte] = Some(memory[byte]);
                    }
                }
            }
        }
        Evaluation { steps, memory, input_was_overwritten }
    }

    /// The values of a view, row by row.
    pub(crate) fn values(&self, memory: &Vec<u8>, view: View) -> Vec<f64> {
        self.place(view).read(memory).concat()
    }

    /// Where a buffer lies in an evaluation's memory.
    pub(crate) fn span(&self, buffer: usize) -> Range<usize> {
        self.addresses[buffer]..self.addresses[buffer] + self.graph.buffers[buffer].bytes()
    }

    /// The bytes of the parts of a task's tensors with such a role.
    fn bytes_of(&self, task: usize, has_role: impl Fn(Role) -> bool) -> Vec<usize> {
        let mut bytes = Vec::new();
        for argument in self.graph.tasks[task].tensors.iter().filter(|argument| has_role(argument.role)) {
            let size = self.graph.dtype(argument.view).size();
            for element in argument.part.elements() {
                let start = self.addresses[argument.view.buffer] + element * size;
                bytes.extend(start..start + size);
            }
        }
        bytes
    }

    fn step(&self, task: usize, memory: &mut Vec<u8>, other_kernels: &[Kernel]) -> Step {
        let func = self.graph.tasks[task].func;
        let kernel = &self.graph.kernels[func];
        let mut before = memory.clone();
        let mut step = self.run(task, kernel, memory);
        step.effect = self.change_of_outputs(task, &before, memory);
        if let Some(other) = other_kernels.get(func).filter(|other| *other != kernel) {
            let other_step = self.run(task, other, &mut before);
            if other_step.against(&step, 0.0) != Change::None {
                step.with_other_kernel = Some(self.change_of_outputs(task, &before, memory));
            }
            step.left_its_buffer |= other_step.left_its_buffer;
        }
        step
    }

    fn run(&self, task: usize, kernel: &Kernel, memory: &mut Vec<u8>) -> Step {
        let call = self.call(task);
        let writes = (0..call.blocks).flat_map(|block| kernel.run(memory, &call, block)).collect();
        let dtypes = call.tensors.iter().map(|place| place.dtype).collect();
        let mut step = Step { writes, dtypes, ..Step::default() };
        let buffer_end =
            |write: &Write| self.span(self.graph.tasks[task].tensors[write.slot].view.buffer).end;
        step.left_its_buffer =
            step.bytes(&call).iter().zip(&step.writes).any(|(bytes, w)| bytes.end > buffer_end(w));
        step
    }

    fn change_of_outputs(&self, task: usize, a: &Vec<u8>, b: &Vec<u8>) -> Change {
        let outputs = self.graph.tasks[task].tensors.iter().filter(|argument| argument.role.writes());
        let change = |view: View| {
            let mut from = self.values(a, view);
            let mut to = self.values(b, view);
            // Junk in a cache's unused rows would set the scale, so there only the values that differ count.
            if self.graph.buffers[view.buffer].rest == Rest::Junk {
                (from, to) = from.into_iter().zip(to).filter(|(a, b)| a.to_bits() != b.to_bits()).unzip();
            }
            Change::between(&from, &to, tolerance(self.graph.dtype(view)))
        };
        outputs.map(|argument| change(argument.part)).max().unwrap_or_default()
    }
}
