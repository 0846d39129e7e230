//! What has been seen of two tensors so far.

use super::distribution::Distribution;
use super::norms::Rows;
use super::span::Pair;
use crate::Deviation;

/// What a [`Comparator`](crate::Comparator) has seen of some pieces. Start with the default.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    pub(super) seen: u64,
    /// Values under the rule's own test.
    pub(super) judged: u64,
    pub(super) different: u64,
    pub(super) wrong: u64,
    /// Of the wrong values, those outside the rule's own test. No allowed share covers them.
    pub(super) wrong_outside: u64,
    /// Of the wrong values, those with a NaN or an infinity on either side.
    pub(super) non_finite: u64,
    /// The largest score that the test gave a wrong value.
    pub(super) worst_score: f32,
    /// The first `keep` wrong values, in order.
    pub(super) first: Vec<Pair>,
    pub(super) keep: usize,
    /// The largest absolute, relative and ULP error, each with a key that orders them.
    pub(super) peaks: [Option<(u64, Pair)>; 3],
    pub(super) deviation: Deviation,
    /// Every pair, under the rule for a top-k.
    pub(super) indices: Vec<Pair>,
    pub(super) rows: Rows,
    pub(super) distribution: Option<Box<Distribution>>,
}

impl Tally {
    /// The tally of both sets of pieces. The order does not matter.
    #[must_use]
    pub fn merge(mut self, other: Self) -> Self {
        self.seen += other.seen;
        self.judged += other.judged;
        self.different += other.different;
        self.wrong += other.wrong;
        self.wrong_outside += other.wrong_outside;
        self.non_finite += other.non_finite;
        self.worst_score = self.worst_score.max(other.worst_score);
        self.deviation = self.deviation.max(other.deviation);
        self.keep = self.keep.max(other.keep);
        for pair in other.first {
            self.list(pair);
        }
        for (measure, peak) in other.peaks.into_iter().enumerate() {
            if peak.is_some_and(|(key, pair)| self.beats(measure, key, pair.index)) {
                self.peaks[measure] = peak;
            }
        }
        self.rows.merge(other.rows);
        self.indices.extend(other.indices);
        if let Some(distribution) = other.distribution {
            self.distribution.get_or_insert_default().merge(&distribution);
        }
        self
    }

    /// Whether a wrong value at `index` is among the first.
    pub(super) fn would_list(&self, index: u64) -> bool {
        self.first.len() < self.keep || self.first.last().is_some_and(|last| index < last.index)
    }

    pub(super) fn list(&mut self, pair: Pair) {
        self.first.insert(self.first.partition_point(|listed| listed.index < pair.index), pair);
        self.first.truncate(self.keep);
    }

    /// Whether an error of this size at `index` is the new peak. Of two as large, the earlier is.
    pub(super) fn beats(&self, measure: usize, key: u64, index: u64) -> bool {
        self.peaks[measure].map_or(key > 0, |(peak, pair)| key > peak || (key == peak && index < pair.index))
    }
}
