//! Paged attention as plain loops in double precision, as a test's golden function would have it.

use std::collections::BTreeMap;

use super::workload::{BLOCK, HEADS, SEQUENCES, WIDTH, Workload};

/// The result, and what the variables held on the way to it.
#[derive(Default)]
pub(super) struct Reference {
    pub out: Vec<f64>,
    /// By variable: its values for each block of keys and each head.
    pub steps: BTreeMap<&'static str, Vec<f64>>,
}

impl Reference {
    pub fn compute(workload: &Workload, queries: &[f64], keys: &[f64], values: &[f64]) -> Self {
        let mut reference = Self { out: vec![0.0; SEQUENCES * HEADS * WIDTH], ..Self::default() };
        let mut tops = [f64::NEG_INFINITY; SEQUENCES * HEADS];
        let mut totals = [0.0; SEQUENCES * HEADS];
        for (sequence, block) in workload.blocks() {
            let start = workload.start(sequence, block);
            let valid = workload.valid(sequence, block);
            for row in sequence * HEADS..(sequence + 1) * HEADS {
                let query = &queries[row * WIDTH..][..WIDTH];
                let score = |key: &[f64]| query.iter().zip(key).map(|(q, k)| q * k).sum::<f64>();
                let scores: Vec<f64> = keys[start..].chunks(WIDTH).take(BLOCK).map(score).collect();
                let scaled = || scores[..valid].iter().map(|score| score / (WIDTH as f64).sqrt());
                let block_top = scaled().fold(f64::NEG_INFINITY, f64::max);
                let mut weights: Vec<f64> = scaled().map(|score| (score - block_top).exp()).collect();
                weights.resize(BLOCK, 0.0);
                let block_total: f64 = weights.iter().sum();
                let weigh =
                    |i: usize| (0..BLOCK).map(|key| weights[key] * values[start + key * WIDTH + i]).sum();
                let weighted: Vec<f64> = (0..WIDTH).map(weigh).collect();

                let top = tops[row].max(block_top);
                let kept = totals[row] * (tops[row] - top).exp();
                let added = (block_top - top).exp();
                let total = kept + added * block_total;
                let mean = &mut reference.out[row * WIDTH..][..WIDTH];
                for (mean, weighted) in mean.iter_mut().zip(&weighted) {
                    *mean = (kept * *mean + added * weighted) / total;
                }
                tops[row] = top;
                totals[row] = total;

                let variables: [(_, &[f64]); 8] = [
                    ("scores", &scores),
                    ("block_top", &[block_top]),
                    ("weights", &weights),
                    ("block_total", &[block_total]),
                    ("weighted", &weighted),
                    ("top", &[top]),
                    ("total", &[total]),
                    ("mean", mean),
                ];
                for (name, values) in variables {
                    reference.steps.entry(name).or_default().extend(values);
                }
            }
        }
        reference
    }
}
