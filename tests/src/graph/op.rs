//! What each kernel computes, rightly and with one likely mistake.

use std::ops::Range;

use argtape::DType;

use super::memory::{Call, Memory, Write};
use super::values::round;

/// A computation. Each lists its tensors, then its scalars.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    /// `y; value`.
    Fill,
    /// `x, y`.
    Map(Function),
    /// `x, y; factor, offset`.
    Affine,
    /// `a, b, y`.
    Add,
    /// `a, b, y`.
    Multiply,
    /// `x, y`: adds to the in-out `y`.
    Accumulate,
    /// `y; factor`: scales the in-out `y`.
    Rescale,
    /// `x, weights, y`.
    Matmul,
    /// `x, y; scale`.
    Softmax,
    /// `x, gamma, y; epsilon`. Blocks share the rows out.
    RmsNorm,
    /// `x, y`: takes each row's mean away.
    Center,
    /// `x, q, scales`: one scale a row.
    Quantise,
    /// `q, scales, y`.
    Dequantise,
    /// `x, indices`.
    Argmax,
    /// `indices, table, y`.
    Gather,
    /// `x, mask; threshold`.
    Mask,
    /// `mask, x, y`: zero where the mask is false.
    Select,
    /// `x, cache; row`: writes one row of a whole cache.
    Append,
    /// `query, cache, y; length`: attention over the cache's first rows.
    Attend,
    /// `x, weights, y; first column, columns`: writes some columns of a whole `y`.
    MatmulColumns,
    /// `x, weights, y; first column, columns, first k, depth`: adds a part of the sum atomically.
    SplitK,
    /// `gate, up, y; first column, columns`: reads and writes some columns of whole tensors.
    GateColumns,
}

/// A function of one value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Function {
    /// The value itself, in the output's dtype.
    Cast,
    /// `x * sigmoid(x)`.
    Silu,
    /// The hyperbolic tangent.
    Tanh,
    /// Zero for a negative value.
    Relu,
}

/// The order of a sum's terms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// First to last.
    Forward,
    /// Last to first.
    Backward,
    /// Each half by itself, as a tree.
    Pairwise,
}

/// How a kernel sums.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Summing {
    /// The order of the terms.
    pub order: Order,
    /// What each partial sum is rounded to.
    pub dtype: DType,
}

impl Summing {
    fn sum(self, terms: &[f64]) -> f64 {
        let add = |sum: f64, term: &f64| round(self.dtype, sum + term);
        match self.order {
            Order::Backward => terms.iter().rev().fold(0.0, add),
            Order::Pairwise if terms.len() > 2 => {
                let (left, right) = terms.split_at(terms.len() / 2);
                add(self.sum(left), &self.sum(right))
            }
            Order::Forward | Order::Pairwise => terms.iter().fold(0.0, add),
        }
    }

    fn over(self, range: Range<usize>, term: impl Fn(usize) -> f64) -> f64 {
        self.sum(&Vec::from_iter(range.map(term)))
    }

    fn softmax(self, scores: &[f64], scale: f64) -> Vec<f64> {
        let top = scores.iter().copied().fold(f64::MIN, f64::max);
        let powers = Vec::from_iter(scores.iter().map(|score| ((score - top) * scale).exp()));
        let total = self.sum(&powers);
        powers.iter().map(|power| power / total).collect()
    }
}

impl Function {
    fn of(self, x: f64, wrong: bool) -> f64 {
        match (self, wrong) {
            (Self::Cast, false) => x,
            (Self::Cast, true) => x.trunc(),
            (Self::Silu, false) => x / (1.0 + (-x).exp()),
            (Self::Silu, true) => x / (1.0 + x.exp()),
            (Self::Tanh, false) => x.tanh(),
            (Self::Tanh, true) => x.clamp(-1.0, 1.0),
            (Self::Relu, false) => x.max(0.0),
            (Self::Relu, true) => x.abs(),
        }
    }
}

fn tile(
    slot: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    value: &dyn Fn(usize, usize) -> f64,
) -> Vec<Write> {
    let places = rows.flat_map(|row| columns.clone().map(move |column| (row, column)));
    places.map(|(row, column)| Write { slot, row, column, value: value(row, column) }).collect()
}

/// The largest magnitude that a quantiser uses of a dtype, and the code that stands for zero.
fn quantised_range(dtype: DType) -> (f64, f64) {
    match dtype {
        DType::Fp4E2M1 => (6.0, 0.0),
        DType::Fp8E4M3Fn => (448.0, 0.0),
        DType::Uint8 => (127.0, 128.0),
        DType::Int16 => (32767.0, 0.0),
        _ => (127.0, 0.0),
    }
}

impl Op {
    /// Whether it adds to its output, and does not store.
    pub(super) fn adds(self) -> bool {
        matches!(self, Self::Accumulate | Self::SplitK)
    }

    /// What one block writes. With `wrong`, the formula has a mistake.
    pub(super) fn compute(
        self,
        memory: &dyn Memory,
        call: &Call,
        block: usize,
        summing: Summing,
        wrong: bool,
    ) -> Vec<Write> {
        let read = |slot: usize| call.tensors[slot].read(memory);
        let at = |slot: usize, row, column| call.tensors[slot].get(memory, row, column);
        let whole = |slot: usize, value: &dyn Fn(usize, usize) -> f64| {
            tile(slot, 0..call.tensors[slot].rows(), 0..call.tensors[slot].columns(), value)
        };
        let rows = call.tensors[0].rows();
        let width = call.tensors[0].columns();
        let off_by_one = usize::from(wrong);
        let sign = if wrong { -1.0 } else { 1.0 };
        let product = |columns: Range<usize>, depth: Range<usize>| {
            let x = read(0);
            let weights = read(1);
            let depth = depth.start..depth.end - off_by_one;
            tile(2, 0..rows, columns, &|r, c| summing.over(depth.clone(), |k| x[r][k] * weights[k][c]))
        };
        match self {
            Self::Fill => whole(0, &|_, _| call.float(0) + off_by_one as f64),
            Self::Map(function) => whole(1, &|r, c| function.of(at(0, r, c), wrong)),
            Self::Affine if wrong => whole(1, &|r, c| at(0, r, c) - call.float(1)),
            Self::Affine => whole(1, &|r, c| at(0, r, c) * call.float(0) + call.float(1)),
            Self::Add => whole(2, &|r, c| at(0, r, c) + sign * at(1, r, c)),
            Self::Multiply => whole(2, &|r, c| at(0, r, c) * at(1 - off_by_one, r, c)),
            Self::Accumulate => whole(1, &|r, c| sign * at(0, r, c)),
            Self::Rescale => whole(0, &|r, c| at(0, r, c) * call.float(0).powf(sign)),
            Self::Matmul => product(0..call.tensors[2].columns(), 0..width),
            Self::MatmulColumns => product(call.range(0, call.tensors[2].columns()), 0..width),
            Self::SplitK => product(call.range(0, call.tensors[2].columns()), call.range(2, width)),
            Self::GateColumns => tile(2, 0..rows, call.range(0, width), &|r, c| {
                Function::Silu.of(at(0, r, c), false) * at(1 - off_by_one, r, c)
            }),
            Self::Softmax => {
                let scale = if wrong { 1.0 } else { call.float(0) };
                let y = Vec::from_iter(read(0).iter().map(|row| summing.softmax(row, scale)));
                whole(1, &|r, c| y[r][c])
            }
            Self::RmsNorm => {
                let x = read(0);
                let count = if wrong { width.next_power_of_two() * 2 } else { width } as f64;
                let norm = |row: &Vec<f64>| {
                    (summing.over(0..width, |c| row[c] * row[c]) / count + call.float(0)).sqrt()
                };
                let norms = Vec::from_iter(x.iter().map(norm));
                let own = rows * block / call.blocks..rows * (block + 1) / call.blocks;
                tile(2, own, 0..width, &|r, c| x[r][c] / norms[r] * at(1, 0, c))
            }
            Self::Center => {
                let x = read(0);
                // Narrow sums would lose the small part of these large values.
                let summing = Summing { dtype: DType::Float32, ..summing };
                let means =
                    Vec::from_iter(x.iter().map(|row| summing.sum(row) / (width - off_by_one) as f64));
                whole(1, &|r, c| x[r][c] - means[r])
            }
            Self::Quantise => quantise(&read(0), call, wrong),
            Self::Dequantise => {
                let (_, zero) = quantised_range(call.tensors[0].dtype);
                whole(2, &|r, c| (at(0, r, c) - zero) * at(1, if wrong { 0 } else { r }, 0))
            }
            Self::Argmax => whole(1, &|r, _| {
                let better = |best, c| if sign * at(0, r, c) > sign * at(0, r, best) { c } else { best };
                (0..width).fold(0, better) as f64
            }),
            Self::Gather => whole(2, &|r, c| {
                at(1, (at(0, r, 0) as usize).wrapping_add(off_by_one) % call.tensors[1].rows(), c)
            }),
            Self::Mask => whole(1, &|r, c| f64::from(sign * at(0, r, c) > call.float(0))),
            Self::Select => whole(2, &|r, c| if (at(0, r, c) != 0.0) != wrong { at(1, r, c) } else { 0.0 }),
            Self::Append => {
                let row = call.integer(0);
                tile(1, row..row + 1, 0..width, &|_, c| at(0, 0, (c + off_by_one) % width))
            }
            Self::Attend => {
                let length = call.integer(0).saturating_sub(off_by_one);
                let score = |key| summing.over(0..width, |c| at(0, 0, c) * at(1, key, c));
                let weights =
                    summing.softmax(&Vec::from_iter((0..length).map(score)), (width as f64).powf(-0.5));
                whole(2, &|_, c| summing.over(0..length, |key| weights[key] * at(1, key, c)))
            }
        }
    }
}

fn quantise(x: &[Vec<f64>], call: &Call, wrong: bool) -> Vec<Write> {
    let dtype = call.tensors[1].dtype;
    let scale_dtype = call.tensors[2].dtype;
    let (limit, zero) = quantised_range(dtype);
    let scale_of = |row: &Vec<f64>| {
        let seen = if wrong { &row[..row.len() / 4] } else { row };
        let scale = seen.iter().fold(1e-20, |top: f64, value| top.max(value.abs())) / limit;
        round(scale_dtype, if scale_dtype == DType::Fp8E8M0 { scale.log2().ceil().exp2() } else { scale })
    };
    let scales = Vec::from_iter(x.iter().map(scale_of));
    let mut writes = tile(1, 0..x.len(), 0..x[0].len(), &|r, c| {
        let code = (x[r][c] / scales[r]).clamp(-limit, limit) + zero;
        if dtype.is_float() { code } else { code.round() }
    });
    writes.extend(tile(2, 0..x.len(), 0..1, &|r, _| scales[r]));
    writes
}
