//! The steps that a random model is made of, each of a few tasks.

use argtape::DType;
use fastrand::Rng;

use super::builder::{Builder, pick, pieces};
use super::kind::Kind;
use crate::graph::{Function, Graph, Op, Rest, Scalar, View};

pub(super) const FLOATS: [DType; 4] = [DType::Float32, DType::Bfloat16, DType::Float16, DType::Float64];
/// How the name of a kernel starts whose outputs are tiny.
pub(super) const TINY: &str = "tiny";
/// How the name of a kernel starts whose errors the next one amplifies.
pub(super) const SHIFT: &str = "shift";

/// Reads an activation, and returns the one that it makes.
type Stage = fn(&mut Builder<'_>, View) -> View;

/// The common stages are listed twice.
const STAGES: &[Stage] = &[
    activation,
    activation,
    affine,
    binary,
    binary,
    in_place,
    matmul,
    matmul,
    softmax,
    norm,
    cast,
    quantise,
    quantise,
    lookup,
    mask,
    attention,
    attention,
    own_columns,
    own_columns,
    split_k,
    split_k,
    tiny,
    cancellation,
];

/// A healthy graph in which a fault of this kind has a place. Its last buffer is its result.
pub(super) fn generate(rng: &mut Rng, dtype: DType, kind: Kind) -> Graph {
    let mut stages = Vec::from_iter((0..rng.usize(3..=6)).map(|_| pick(rng, STAGES)));
    let place = rng.usize(..stages.len());
    match kind {
        Kind::TinyValues => stages[place] = tiny,
        Kind::AmplifiedError => stages[place] = cancellation,
        _ => {}
    }
    let mut builder = Builder::new(rng, dtype);
    for stage in stages {
        let x = builder.source();
        let y = stage(&mut builder, x);
        builder.finish_stage(y);
    }
    store_result(&mut builder);
    builder.graph.add_dependencies();
    builder.graph
}

fn store_result(b: &mut Builder<'_>) {
    let parts = b.unread();
    let out = b.graph.allocate("out", b.dtype, [b.rows, b.width * parts.len()], Vec::new(), Rest::Zeros);
    let func = b.kernel("store", Op::Map(Function::Cast));
    for (part, columns) in parts.into_iter().zip(pieces(out.shape[1], b.width)) {
        for [x, y] in b.tiles([part, out.columns(columns)]) {
            b.graph.submit(func, &[x.input(), y.output()], &[]);
        }
    }
}

fn elementwise(b: &mut Builder<'_>, name: &str, op: Op, x: View, dtype: DType, scalars: &[f32]) -> View {
    let func = b.kernel(name, op);
    let y = b.room(dtype);
    let scalars = Vec::from_iter(scalars.iter().copied().map(Scalar::Float));
    for [x, y] in b.tiles([x, y]) {
        b.graph.submit(func, &[x.input(), y.output()], &scalars);
    }
    y
}

/// Tasks that each take some rows of every view.
fn by_rows(b: &mut Builder<'_>, name: &str, op: Op, inputs: &[View], outputs: &[View], scalars: &[Scalar]) {
    let func = b.kernel(name, op);
    for rows in b.row_tiles() {
        let inputs = inputs.iter().map(|view| view.rows(rows.clone()).input());
        let outputs = outputs.iter().map(|view| view.rows(rows.clone()).output());
        b.graph.submit(func, &Vec::from_iter(inputs.chain(outputs)), scalars);
    }
}

fn activation(b: &mut Builder<'_>, x: View) -> View {
    let (name, function) =
        pick(b.rng, &[("silu", Function::Silu), ("tanh", Function::Tanh), ("relu", Function::Relu)]);
    elementwise(b, name, Op::Map(function), x, b.dtype, &[])
}

fn affine(b: &mut Builder<'_>, x: View) -> View {
    let scalars = [0.5 + b.rng.f32(), b.rng.f32() - 0.5];
    elementwise(b, "affine", Op::Affine, x, b.dtype, &scalars)
}

fn cast(b: &mut Builder<'_>, x: View) -> View {
    let dtype = pick(b.rng, &FLOATS);
    elementwise(b, "cast", Op::Map(Function::Cast), x, dtype, &[])
}

fn binary(b: &mut Builder<'_>, x: View) -> View {
    let (name, op) = pick(b.rng, &[("add", Op::Add), ("multiply", Op::Multiply)]);
    let func = b.kernel(name, op);
    let other = b.second_source(x);
    let y = b.room(b.dtype);
    for [x, other, y] in b.tiles([x, other, y]) {
        b.graph.submit(func, &[x.input(), other.input(), y.output()], &[]);
    }
    y
}

fn in_place(b: &mut Builder<'_>, y: View) -> View {
    if b.rng.bool() {
        let func = b.kernel("rescale", Op::Rescale);
        let factor = Scalar::Float(pick(b.rng, &[0.5, 0.7, 1.5]));
        for [y] in b.tiles([y]) {
            b.graph.submit(func, &[y.inout()], &[factor]);
        }
    } else {
        let func = b.kernel("residual", Op::Accumulate);
        let x = b.second_source(y);
        for [x, y] in b.tiles([x, y]) {
            b.graph.submit(func, &[x.input(), y.inout()], &[]);
        }
    }
    y
}

fn matmul(b: &mut Builder<'_>, x: View) -> View {
    let func = b.kernel("matmul", Op::Matmul);
    let weights = b.weights();
    let y = b.room(b.dtype);
    for columns in b.column_tiles() {
        b.graph.submit(
            func,
            &[x.input(), weights.columns(columns.clone()).input(), y.columns(columns).output()],
            &[],
        );
    }
    y
}

fn softmax(b: &mut Builder<'_>, x: View) -> View {
    let y = b.room(b.dtype);
    let scale = Scalar::Float(pick(b.rng, &[0.5, 2.0, 4.0]));
    by_rows(b, "softmax", Op::Softmax, &[x], &[y], &[scale]);
    y
}

fn norm(b: &mut Builder<'_>, x: View) -> View {
    let func = b.kernel("rms_norm", Op::RmsNorm);
    let gamma = b.random("gamma", [1, b.width], 0.5..1.5);
    let y = b.room(b.dtype);
    let blocks = b.rng.usize(1..=3).min(b.rows);
    b.graph.submit(func, &[x.input(), gamma.input(), y.output()], &[Scalar::Float(1e-5)]).blocks = blocks;
    y
}

fn quantise(b: &mut Builder<'_>, x: View) -> View {
    let dtype = pick(b.rng, &[DType::Int8, DType::Uint8, DType::Int16, DType::Fp8E4M3Fn, DType::Fp4E2M1]);
    let codes = b.buffer("codes", dtype, [b.rows, b.width / dtype.values_per_element()]);
    let scales =
        b.buffer("scales", if dtype.is_float() { DType::Fp8E8M0 } else { DType::Float32 }, [b.rows, 1]);
    let y = b.room(b.dtype);
    by_rows(b, "quantise", Op::Quantise, &[x], &[codes, scales], &[]);
    by_rows(b, "dequantise", Op::Dequantise, &[codes, scales], &[y], &[]);
    y
}

fn lookup(b: &mut Builder<'_>, x: View) -> View {
    let dtype = pick(b.rng, &[DType::Int32, DType::Int64, DType::Uint16, DType::Uint32, DType::Uint64]);
    let indices = b.buffer("indices", dtype, [b.rows, 1]);
    by_rows(b, "argmax", Op::Argmax, &[x], &[indices], &[]);
    let func = b.kernel("gather", Op::Gather);
    let table = b.random("table", [b.width, b.width], -1.5..1.5);
    let y = b.room(b.dtype);
    b.graph.submit(func, &[indices.input(), table.input(), y.output()], &[]);
    y
}

fn mask(b: &mut Builder<'_>, x: View) -> View {
    let mask = elementwise(b, "mask", Op::Mask, x, DType::Bool, &[0.01]);
    let y = b.room(b.dtype);
    by_rows(b, "select", Op::Select, &[mask, x], &[y], &[]);
    y
}

/// Each row goes into a cache whose unused rows hold junk, and then attends to the cache so far.
fn attention(b: &mut Builder<'_>, x: View) -> View {
    let append = b.kernel("append", Op::Append);
    let attend = b.kernel("attend", Op::Attend);
    let filled = b.rng.usize(1..6);
    let capacity = filled + b.rows + b.rng.usize(1..6);
    let values = b.values(filled * b.width, -1.5..1.5);
    let cache = b.allocate("cache", b.dtype, [capacity, b.width], values, Rest::Junk);
    let y = b.room(b.dtype);
    for row in 0..b.rows {
        let token = x.rows(row..row + 1).input();
        let position = Scalar::Index { value: filled + row, most: capacity - 1 };
        b.graph.submit(append, &[token, cache.inout()], &[position]);
        let length = Scalar::Index { value: filled + row + 1, most: capacity };
        b.graph.submit(attend, &[token, cache.input(), y.rows(row..row + 1).output()], &[length]);
    }
    y
}

/// Unordered tasks share a whole in-out, and a scalar tells each its columns.
fn own_columns(b: &mut Builder<'_>, x: View) -> View {
    let func = b.kernel("project", Op::MatmulColumns);
    let weights = b.weights();
    let y = b.buffer("shared", b.dtype, [b.rows, b.width]);
    for columns in b.column_tiles() {
        let tensors = [x.input(), weights.input(), y.inout().only_columns(columns.clone())];
        b.graph.submit(func, &tensors, &Scalar::range(columns, b.width));
    }
    if b.rng.bool() { gate(b, y, x) } else { y }
}

/// A seed task clears an accumulator, and unordered tasks add their parts of a product to it.
fn split_k(b: &mut Builder<'_>, x: View) -> View {
    let seed = b.kernel("seed", Op::Fill);
    let func = b.kernel("split_k", Op::SplitK);
    let weights = b.weights();
    let dtype = if b.dtype != DType::Float64 && b.rng.bool() { DType::Float32 } else { b.dtype };
    let sum = b.allocate("sum", dtype, [b.rows, b.width], Vec::new(), Rest::Stale);
    b.graph.submit(seed, &[sum.output()], &[Scalar::Float(0.0)]);
    let depths = b.column_tiles();
    for columns in pieces(b.width, b.width / b.rng.usize(1..=2)) {
        for depth in &depths {
            let tensors = [x.input(), weights.input(), sum.inout().only_columns(columns.clone())];
            let scalars = [Scalar::range(columns.clone(), b.width), Scalar::range(depth.clone(), b.width)];
            b.graph.submit(func, &tensors, scalars.as_flattened());
        }
    }
    if b.rng.bool() { gate(b, sum, x) } else { sum }
}

/// Readers of a whole tensor, which wait only for the writers of their own columns.
fn gate(b: &mut Builder<'_>, gate: View, up: View) -> View {
    let func = b.kernel("gate", Op::GateColumns);
    let y = b.buffer("gated", b.dtype, [b.rows, b.width]);
    for columns in b.column_tiles() {
        let tensors =
            [gate.input().only_columns(columns.clone()), up.input(), y.inout().only_columns(columns.clone())];
        b.graph.submit(func, &tensors, &Scalar::range(columns, b.width));
    }
    y
}

/// Values of a few millionths, as gradients have. Mostly they are scaled up again.
fn tiny(b: &mut Builder<'_>, x: View) -> View {
    let dtype = if b.dtype == DType::Float16 { DType::Float32 } else { b.dtype };
    let small = elementwise(b, TINY, Op::Affine, x, dtype, &[3e-6, 0.0]);
    if dtype == b.dtype && b.one_in(3) {
        return small;
    }
    elementwise(b, "unscale", Op::Affine, small, b.dtype, &[3e5, 0.0])
}

/// A large mean is added and taken away again, which makes a small relative error a large one.
fn cancellation(b: &mut Builder<'_>, x: View) -> View {
    let mean = pick(b.rng, &[64.0, 256.0, 1024.0]);
    let shifted = elementwise(b, SHIFT, Op::Affine, x, DType::Float32, &[1.0, mean]);
    let y = b.room(DType::Float32);
    by_rows(b, "center", Op::Center, &[shifted], &[y], &[]);
    y
}
