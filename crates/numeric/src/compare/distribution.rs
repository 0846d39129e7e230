//! How errors are distributed, in bounded memory.

use std::collections::BTreeMap;

use super::norms::{Norms, reldiff};
use super::span::{Pair, Span};

const THRESHOLDS: [f64; 6] = [1e-3, 3e-3, 5e-3, 1e-2, 3e-2, 5e-2];
const PERCENTILES: [f64; 6] = [50.0, 90.0, 99.0, 99.9, 99.99, 100.0];

/// Counts magnitudes by exponent and first seven mantissa bits, so a percentile is within 1%.
#[derive(Debug, Clone, Default)]
struct Magnitudes {
    /// For each exponent, each bin's count and largest value.
    bins: BTreeMap<u32, [(u64, f32); 128]>,
}

impl Magnitudes {
    fn add(&mut self, count: u64, value: f32) {
        let bins = self.bins.entry(value.to_bits() >> 23).or_insert_with(|| [(0, 0.0); 128]);
        let bin = &mut bins[(value.to_bits() >> 16 & 127) as usize];
        *bin = (bin.0 + count, bin.1.max(value));
    }

    fn filled(&self) -> impl Iterator<Item = (u64, f32)> {
        self.bins.values().flatten().copied().filter(|&(count, _)| count > 0)
    }

    /// By nearest rank.
    fn percentile(&self, percent: f64, total: u64) -> Option<f32> {
        let rank = (percent / 100.0 * total as f64).ceil() as u64;
        let mut below = 0;
        self.filled().find_map(|(count, value)| {
            below += count;
            (below >= rank.min(total)).then_some(value)
        })
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Distribution {
    finite: u64,
    norms: Norms,
    over: [u64; 6],
    /// Of the absolute error, the expected value and the relative error.
    magnitudes: [Magnitudes; 3],
    /// Actual values that are not finite, and the first.
    pub(super) non_finite: u64,
    pub(super) first_non_finite: Option<Pair>,
}

impl Distribution {
    pub(super) fn add(&mut self, span: Span<'_>) {
        let mut at = 0;
        span.for_each(&mut |a, e| {
            if !a.is_finite() {
                self.non_finite += 1;
                self.note_non_finite(span.part(at, 1).first_pair());
            } else if e.is_finite() {
                self.add_finite(a, e);
            }
            at += 1;
        });
    }

    fn add_finite(&mut self, actual: f64, expected: f64) {
        self.finite += 1;
        self.norms.add(actual, expected);
        for (over, threshold) in self.over.iter_mut().zip(THRESHOLDS) {
            *over += u64::from(reldiff(actual as f32, expected as f32, threshold) > threshold as f32);
        }
        let apart = (actual - expected).abs();
        let values = [apart, expected.abs(), apart / actual.abs().max(expected.abs()).max(1e-6)];
        for (magnitudes, value) in self.magnitudes.iter_mut().zip(values) {
            magnitudes.add(1, value as f32);
        }
    }

    fn note_non_finite(&mut self, pair: Pair) {
        if self.first_non_finite.is_none_or(|first| pair.index < first.index) {
            self.first_non_finite = Some(pair);
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.finite += other.finite;
        self.non_finite += other.non_finite;
        if let Some(pair) = other.first_non_finite {
            self.note_non_finite(pair);
        }
        self.norms.merge(other.norms);
        for (ours, theirs) in self.over.iter_mut().zip(other.over) {
            *ours += theirs;
        }
        for (ours, theirs) in self.magnitudes.iter_mut().zip(&other.magnitudes) {
            for (count, value) in theirs.filled() {
                ours.add(count, value);
            }
        }
    }

    pub(super) fn metrics(&self) -> Vec<(String, f64)> {
        let mut metrics = vec![
            ("rel_l2".into(), self.norms.rel_l2()),
            ("cosine".into(), self.norms.cosine()),
            ("non_finite".into(), self.non_finite as f64),
        ];
        for (threshold, over) in THRESHOLDS.into_iter().zip(self.over) {
            metrics.push((format!("share_over_{threshold}"), over as f64 / self.finite.max(1) as f64));
        }
        for (name, magnitudes) in ["abs", "expected", "rel"].into_iter().zip(&self.magnitudes) {
            metrics.extend(PERCENTILES.into_iter().filter_map(|percent| {
                Some((format!("{name}_p{percent}"), magnitudes.percentile(percent, self.finite)?.into()))
            }));
        }
        metrics
    }
}
