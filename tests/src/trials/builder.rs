//! Grows a random graph: keeps its activations, finds room for new ones, and cuts work into tiles.

use std::ops::Range;

use argtape::DType;
use fastrand::Rng;

use crate::graph::{Graph, Kernel, Op, Order, Rest, Summing, View};

/// A graph in the making. Every activation has `rows` rows of `width` values.
pub(super) struct Builder<'a> {
    pub rng: &'a mut Rng,
    pub graph: Graph,
    pub rows: usize,
    pub width: usize,
    /// The type of most activations.
    pub dtype: DType,
    summing: Summing,
    /// Activations that a stage may read, and whether one has.
    live: Vec<(View, bool)>,
    /// Room that a new activation may take.
    free: Vec<View>,
}

/// One of `items`.
pub(super) fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())].clone()
}

/// `0..end` in pieces of `step`. The last may be shorter.
pub(super) fn pieces(end: usize, step: usize) -> Vec<Range<usize>> {
    (0..end).step_by(step).map(|start| start..end.min(start + step)).collect()
}

impl<'a> Builder<'a> {
    pub fn new(rng: &'a mut Rng, dtype: DType) -> Self {
        let sums_in_own_type = dtype == DType::Float64 || rng.usize(..3) == 0;
        let summing =
            Summing { order: Order::Forward, dtype: if sums_in_own_type { dtype } else { DType::Float32 } };
        let rows = pick(rng, &[2, 3, 4, 6, 8]);
        let width = pick(rng, &[16, 20, 24, 32, 36, 44, 64]);
        let mut builder =
            Self { rng, graph: Graph::default(), rows, width, dtype, summing, live: vec![], free: vec![] };
        let x = builder.random("x", [rows, width], -1.5..1.5);
        builder.live.push((x, false));
        if builder.rng.bool() {
            let workspace = builder.buffer("workspace", dtype, [3 * rows, width]);
            builder.free.extend(pieces(3 * rows, rows).into_iter().map(|part| workspace.rows(part)));
        }
        builder
    }

    pub fn one_in(&mut self, chances: usize) -> bool {
        self.rng.usize(..chances) == 0
    }

    /// The func id of a kernel for `op`: a new one, or now and then one that an earlier stage uses.
    pub fn kernel(&mut self, name: &str, op: Op) -> usize {
        let same = |kernel: &Kernel| kernel.op == op && kernel.name.starts_with(name);
        if let Some(func) = self.graph.kernels.iter().position(same).filter(|_| self.rng.bool()) {
            return func;
        }
        let func = self.graph.kernels.len();
        self.graph.kernels.push(Kernel {
            name: format!("{name}_{func}"),
            op,
            summing: self.summing,
            flaw: None,
        });
        func
    }

    pub fn allocate(
        &mut self,
        name: &str,
        dtype: DType,
        shape: [usize; 2],
        values: Vec<f64>,
        rest: Rest,
    ) -> View {
        let name = format!("{name}_{}", self.graph.buffers.len());
        self.graph.allocate(&name, dtype, shape, values, rest)
    }

    /// A buffer for tasks to write. Now and then the host does not clear it.
    pub fn buffer(&mut self, name: &str, dtype: DType, shape: [usize; 2]) -> View {
        let is_stale = dtype.is_float() && dtype.size() > 1 && self.one_in(3);
        self.allocate(name, dtype, shape, Vec::new(), if is_stale { Rest::Stale } else { Rest::Zeros })
    }

    pub fn values(&mut self, count: usize, range: Range<f64>) -> Vec<f64> {
        (0..count).map(|_| range.start + self.rng.f64() * (range.end - range.start)).collect()
    }

    /// An input of the run.
    pub fn random(&mut self, name: &str, shape: [usize; 2], range: Range<f64>) -> View {
        let values = self.values(shape[0] * shape[1], range);
        self.allocate(name, self.dtype, shape, values, Rest::Zeros)
    }

    /// A square matrix that keeps the size of what it multiplies. It may be stored transposed.
    pub fn weights(&mut self) -> View {
        let limit = (3.0 / self.width as f64).sqrt();
        let weights = self.random("weights", [self.width, self.width], -limit..limit);
        if self.one_in(3) { weights.transposed() } else { weights }
    }

    /// Room for an activation: that of a dead one, or a buffer that is dense, padded or transposed.
    pub fn room(&mut self, dtype: DType) -> View {
        let reusable = self.free.iter().position(|&view| self.graph.dtype(view) == dtype);
        if let Some(index) = reusable.filter(|_| self.rng.usize(..3) > 0) {
            return self.free.remove(index);
        }
        match self.rng.usize(..6) {
            0 => self.buffer("padded", dtype, [self.rows, self.width + 8]).columns(4..self.width + 4),
            1 => self.buffer("transposed", dtype, [self.width, self.rows]).transposed(),
            _ => self.buffer("dense", dtype, [self.rows, self.width]),
        }
    }

    /// An activation to read: mostly the latest.
    pub fn source(&mut self) -> View {
        let index = if self.one_in(4) { self.rng.usize(..self.live.len()) } else { self.live.len() - 1 };
        self.live[index].1 = true;
        self.live[index].0
    }

    /// An activation that is not `first`, or else a new input.
    pub fn second_source(&mut self, first: View) -> View {
        let Some(other) = self.live.iter_mut().find(|(view, _)| *view != first) else {
            return self.random("bias", [self.rows, self.width], -1.0..1.0);
        };
        other.1 = true;
        other.0
    }

    /// Ends a stage with its result. Activations that have been read may die.
    pub fn finish_stage(&mut self, result: View) {
        for (view, was_read) in std::mem::take(&mut self.live) {
            if view == result {
                continue;
            }
            if was_read && self.rng.bool() {
                self.free.push(view);
            } else {
                self.live.push((view, was_read));
            }
        }
        self.live.push((result, false));
    }

    /// The activations that no stage has read.
    pub fn unread(&self) -> Vec<View> {
        self.live.iter().filter(|(_, was_read)| !was_read).map(|&(view, _)| view).collect()
    }

    pub fn row_tiles(&mut self) -> Vec<Range<usize>> {
        pieces(self.rows, self.rows.div_ceil(self.rng.usize(1..=4)))
    }

    pub fn column_tiles(&mut self) -> Vec<Range<usize>> {
        pieces(self.width, self.width.div_ceil(self.rng.usize(2..=4)).next_multiple_of(4))
    }

    /// Cuts views of one shape alike, by rows or by columns.
    pub fn tiles<const N: usize>(&mut self, views: [View; N]) -> Vec<[View; N]> {
        if self.rng.bool() {
            self.row_tiles().iter().map(|rows| views.map(|view| view.rows(rows.clone()))).collect()
        } else {
            self.column_tiles()
                .iter()
                .map(|columns| views.map(|view| view.columns(columns.clone())))
                .collect()
        }
    }
}
