//! Buffers, views and tasks.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use argtape::{DType, Role};

use super::kernel::Kernel;

/// A program: its tasks are submitted in order, and a kernel's index is its func id.
#[derive(Debug, Clone, Default)]
pub struct Graph {
    /// Allocated in order, before the first task.
    pub buffers: Vec<Buffer>,
    /// The kernels.
    pub kernels: Vec<Kernel>,
    /// The tasks. A task's index is its id.
    pub tasks: Vec<Task>,
}

/// A matrix in device memory.
#[derive(Debug, Clone)]
pub struct Buffer {
    /// Its name in a tape.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Rows and columns.
    pub shape: [usize; 2],
    /// Its first values.
    pub values: Vec<f64>,
    /// What follows them.
    pub rest: Rest,
}

/// What the host leaves in the part of a buffer that it does not fill.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rest {
    /// Zeros.
    Zeros,
    /// Ordinary values, other ones in each run.
    Stale,
    /// Any bits, NaNs among them, other ones in each run.
    Junk,
}

/// A strided part of a buffer, in elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct View {
    /// The buffer's index.
    pub buffer: usize,
    /// The first element.
    pub offset: usize,
    /// Rows and columns.
    pub shape: [usize; 2],
    /// The step to the next row, and to the next column.
    pub strides: [usize; 2],
}

/// A tensor that a task is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Argument {
    /// Its direction.
    pub role: Role,
    /// What the task may touch.
    pub view: View,
    /// The part of the view that its dependencies are given for.
    pub part: View,
}

/// A scalar that a task is given.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scalar {
    /// A factor, an offset or a threshold.
    Float(f32),
    /// A position or a length.
    Index {
        /// The number.
        value: usize,
        /// The largest that the kernel can take without a bad access.
        most: usize,
    },
}

/// One submission.
#[derive(Debug, Clone, PartialEq)]
pub struct Task {
    /// Its kernel.
    pub func: usize,
    /// The first slots.
    pub tensors: Vec<Argument>,
    /// The slots after them.
    pub scalars: Vec<Scalar>,
    /// Its SPMD blocks.
    pub blocks: usize,
    /// The tasks that it waits for.
    pub after: BTreeSet<usize>,
}

impl Graph {
    /// Adds a buffer, and returns the whole of it.
    pub fn allocate(
        &mut self,
        name: &str,
        dtype: DType,
        shape: [usize; 2],
        values: Vec<f64>,
        rest: Rest,
    ) -> View {
        self.buffers.push(Buffer { name: name.into(), dtype, shape, values, rest });
        self.whole(self.buffers.len() - 1)
    }

    /// All of a buffer.
    pub fn whole(&self, buffer: usize) -> View {
        let shape = self.buffers[buffer].shape;
        View { buffer, offset: 0, shape, strides: [shape[1], 1] }
    }

    /// Adds a task of one block, with no dependencies yet.
    pub fn submit(&mut self, func: usize, tensors: &[Argument], scalars: &[Scalar]) -> &mut Task {
        let after = BTreeSet::new();
        self.tasks.push(Task { func, tensors: tensors.into(), scalars: scalars.into(), blocks: 1, after });
        self.tasks.last_mut().expect("the new task")
    }

    pub(crate) fn dtype(&self, view: View) -> DType {
        self.buffers[view.buffer].dtype
    }
}

impl Buffer {
    pub(crate) fn elements(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    pub(super) fn bytes(&self) -> usize {
        self.elements() * self.dtype.size()
    }
}

impl View {
    /// Some of its rows.
    pub fn rows(self, rows: Range<usize>) -> Self {
        Self {
            offset: self.offset + rows.start * self.strides[0],
            shape: [rows.len(), self.shape[1]],
            ..self
        }
    }

    /// Some of its columns.
    pub fn columns(self, columns: Range<usize>) -> Self {
        self.transposed().rows(columns).transposed()
    }

    /// Its columns as rows.
    pub fn transposed(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]], ..self }
    }

    /// As an input.
    pub fn input(self) -> Argument {
        Argument { role: Role::Input, view: self, part: self }
    }

    /// As an output.
    pub fn output(self) -> Argument {
        Argument { role: Role::Output, view: self, part: self }
    }

    /// As an in-out.
    pub fn inout(self) -> Argument {
        Argument { role: Role::Inout, view: self, part: self }
    }

    /// The index of each element in the buffer.
    pub(crate) fn elements(self) -> impl Iterator<Item = usize> {
        let starts = (0..self.shape[0]).map(move |row| self.offset + row * self.strides[0]);
        starts.flat_map(move |start| (0..self.shape[1]).map(move |column| start + column * self.strides[1]))
    }
}

impl Argument {
    /// The same view, for a task that touches only these columns of it.
    pub fn only_columns(self, columns: Range<usize>) -> Self {
        Self { part: self.view.columns(columns), ..self }
    }
}

impl Scalar {
    /// The start and the length of a range within `0..end`.
    pub fn range(range: Range<usize>, end: usize) -> [Self; 2] {
        [Self::Index { value: range.start, most: end - 1 }, Self::Index { value: range.len(), most: end }]
    }

    pub(super) fn bits(self) -> u32 {
        match self {
            Self::Float(value) => value.to_bits(),
            Self::Index { value, .. } => value as u32,
        }
    }
}

/// One line a buffer, then one a task.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Buffer { name, dtype, shape, values, rest } in &self.buffers {
            writeln!(f, "{name}: {dtype} {shape:?}, {} values, then {rest:?}", values.len())?;
        }
        for (id, task) in self.tasks.iter().enumerate() {
            write!(f, "{id:#x} {}:", self.kernels[task.func].name)?;
            for Argument { role, view, .. } in &task.tensors {
                let name = &self.buffers[view.buffer].name;
                write!(f, " {role} {name}")?;
                if *view != self.whole(view.buffer) {
                    write!(f, "+{} {:?} by {:?}", view.offset, view.shape, view.strides)?;
                }
                write!(f, ",")?;
            }
            for scalar in &task.scalars {
                match scalar {
                    Scalar::Float(value) => write!(f, " {value:?},")?,
                    Scalar::Index { value, .. } => write!(f, " {value},")?,
                }
            }
            if task.blocks > 1 {
                write!(f, " {} blocks,", task.blocks)?;
            }
            writeln!(f, " after {:x?}", task.after)?;
        }
        Ok(())
    }
}
