//! Indices that a top-k gives more than once. No order of tied scores explains that.

use std::collections::HashMap;

use super::span::Pair;

/// The places at which an index has come more often in its row than the expected side has it, which
/// may be several times for padding. `pairs` are all the judged values; `axis` is the rows' dimension.
pub(super) fn repeats(mut pairs: Vec<Pair>, shape: &[u64], axis: usize) -> Vec<Pair> {
    let step = shape[axis + 1..].iter().product::<u64>();
    let row = |pair: &Pair| (pair.index / step / shape[axis], pair.index % step);
    pairs.sort_unstable_by_key(|pair| (row(pair), pair.index));
    let mut repeats = Vec::new();
    let mut counts = HashMap::<u64, (u64, u64)>::new();
    for own in pairs.chunk_by(|a, b| row(a) == row(b)) {
        counts.clear();
        for pair in own {
            counts.entry(pair.expected.bits()).or_default().1 += 1;
        }
        for pair in own {
            let (seen, expected) = counts.entry(pair.actual.bits()).or_default();
            *seen += 1;
            if *seen > (*expected).max(1) {
                repeats.push(*pair);
            }
        }
    }
    repeats
}
