//! The feed-forward half of a transformer layer, submitted as a compiler would submit it.
//!
//! Every task gets whole tensors, and scalars that say which columns are its own. It waits only for the writers of
//! those columns.

use std::ops::Range;

use argtape::DType::{self, Bfloat16, Float32};
use argtape_tests::graph::{Graph, Kernel, Op, Order, Rest, Scalar, Summing, View};
use fastrand::Rng;

pub const ROWS: usize = 4;
pub const WIDTH: usize = 64;

pub const SEED: usize = 0;
pub const NORM: usize = 1;
/// Each task writes its own columns.
pub const GATE_PROJ: usize = 2;
/// Each task adds a part of the sum.
pub const UP_PROJ: usize = 3;
/// Reads its own columns of both projections.
pub const SILU: usize = 4;
/// Reads its own columns of the activation, and adds a part of the sum.
pub const DOWN_PROJ: usize = 5;
pub const RESIDUAL: usize = 6;

const KERNELS: [(&str, Op); 7] = [
    ("seed", Op::Fill),
    ("norm", Op::RmsNorm),
    ("gate_proj", Op::MatmulColumns),
    ("up_proj", Op::SplitK),
    ("silu", Op::GateColumns),
    ("down_proj", Op::SplitK),
    ("residual", Op::Add),
];

fn tiles(count: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).map(move |tile| tile * WIDTH / count..(tile + 1) * WIDTH / count)
}

fn random(graph: &mut Graph, name: &str, rows: usize, range: Range<f64>) -> View {
    let mut rng = Rng::with_seed(graph.buffers.len() as u64);
    let values = (0..rows * WIDTH).map(|_| range.start + rng.f64() * (range.end - range.start)).collect();
    graph.allocate(name, Bfloat16, [rows, WIDTH], values, Rest::Zeros)
}

fn uncleared(graph: &mut Graph, name: &str, dtype: DType) -> View {
    graph.allocate(name, dtype, [ROWS, WIDTH], Vec::new(), Rest::Stale)
}

fn split_k(graph: &mut Graph, func: usize, x: View, weights: View, sum: View) {
    for columns in tiles(2) {
        for depth in tiles(4) {
            let x = x.input().only_columns(depth.clone());
            let sum = sum.inout().only_columns(columns.clone());
            let scalars = [Scalar::range(columns.clone(), WIDTH), Scalar::range(depth, WIDTH)];
            graph.submit(func, &[x, weights.input(), sum], scalars.as_flattened());
        }
    }
}

/// The healthy layer.
pub fn layer() -> Graph {
    let summing = Summing { order: Order::Forward, dtype: Float32 };
    let kernels = KERNELS.map(|(name, op)| Kernel { name: name.into(), op, summing, flaw: None });
    let mut graph = Graph { kernels: kernels.into(), ..Graph::default() };
    let x = random(&mut graph, "x", ROWS, -2.0..2.0);
    let gamma = random(&mut graph, "gamma", 1, 0.5..1.5);
    let gate_weights = random(&mut graph, "gate_weights", WIDTH, -0.25..0.25);
    let up_weights = random(&mut graph, "up_weights", WIDTH, -0.25..0.25);
    let down_weights = random(&mut graph, "down_weights", WIDTH, -0.25..0.25);
    let normed = uncleared(&mut graph, "normed", Bfloat16);
    let gate = uncleared(&mut graph, "gate", Float32);
    let up = uncleared(&mut graph, "up", Float32);
    let activation = uncleared(&mut graph, "activation", Bfloat16);
    let down = uncleared(&mut graph, "down", Float32);
    let out = uncleared(&mut graph, "out", Bfloat16);

    for sum in [up, down] {
        graph.submit(SEED, &[sum.inout()], &[Scalar::Float(0.0)]);
    }
    graph.submit(NORM, &[x.input(), gamma.input(), normed.output()], &[Scalar::Float(1e-6)]).blocks = ROWS;
    for columns in tiles(4) {
        let tensors = [normed.input(), gate_weights.input(), gate.inout().only_columns(columns.clone())];
        graph.submit(GATE_PROJ, &tensors, &Scalar::range(columns, WIDTH));
    }
    split_k(&mut graph, UP_PROJ, normed, up_weights, up);
    for columns in tiles(4) {
        let tensors = [gate.input(), up.input(), activation.inout()];
        graph.submit(
            SILU,
            &tensors.map(|whole| whole.only_columns(columns.clone())),
            &Scalar::range(columns, WIDTH),
        );
    }
    split_k(&mut graph, DOWN_PROJ, activation, down_weights, down);
    graph.submit(RESIDUAL, &[x.input(), down.input(), out.output()], &[]);
    graph.add_dependencies();
    graph
}
