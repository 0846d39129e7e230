//! Measures of error: the relative difference of a pair, and cosine and relative L2 error row by row.

use std::collections::BTreeMap;

use super::span::{Pair, Span};

/// The relative difference of `ratio_reldiff`, which is absolute below the threshold.
#[inline(always)]
pub(super) fn reldiff(actual: f32, expected: f32, diff_thd: f64) -> f32 {
    let floor = (1.0 / 16384.0 / diff_thd) as f32;
    let distance = (actual - expected).abs();
    let relative = distance / (actual.abs().max(expected.abs()).max(floor) + 1e-9);
    if distance < diff_thd as f32 { distance } else { relative }
}

/// Sums over pairs of values.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Norms {
    dot: f64,
    actual: f64,
    expected: f64,
    error: f64,
}

impl Norms {
    pub(super) fn add(&mut self, a: f64, e: f64) {
        self.merge(Self { dot: a * e, actual: a * a, expected: e * e, error: (a - e) * (a - e) });
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.dot += other.dot;
        self.actual += other.actual;
        self.expected += other.expected;
        self.error += other.error;
    }

    pub(super) fn cosine(&self) -> f64 {
        match (self.actual * self.expected).sqrt() {
            0.0 => 0.0,
            norms => (self.dot / norms).clamp(-1.0, 1.0),
        }
    }

    pub(super) fn rel_l2(&self) -> f64 {
        self.error.sqrt() / self.expected.sqrt().max(1e-12)
    }
}

/// Part of a row, or all of it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Row {
    pub(super) norms: Norms,
    len: u64,
    /// The pair that is furthest apart, and by how much.
    pub(super) worst: (f64, Pair),
}

/// Rows are judged as they become whole, so only those that a piece's edge cuts are kept.
#[derive(Debug, Clone, Default)]
pub(super) struct Rows {
    open: BTreeMap<u64, Row>,
    row_len: u64,
    /// The least cosine and the largest relative error that pass.
    min_cosine: f64,
    max_rel_l2: f64,
    pub(super) judged: u64,
    pub(super) failed: u64,
    pub(super) failed_values: u64,
    pub(super) first_failed: Option<(u64, Row)>,
    /// The least cosine and the largest relative error of any row.
    pub(super) extremes: Option<(f64, f64)>,
}

impl Rows {
    pub(super) fn add(&mut self, mut span: Span<'_>, row_len: u64, min_cosine: f64, max_rel_l2: f64) {
        self.row_len = row_len;
        self.min_cosine = min_cosine;
        self.max_rel_l2 = max_rel_l2;
        while span.len() > 0 {
            let part = span.part(0, row_len - span.start % row_len);
            let mut norms = Norms::default();
            let mut worst = (0.0, 0);
            let mut at = 0;
            part.for_each(&mut |a, e| {
                norms.add(a, e);
                let apart = if (a - e).is_nan() { f64::INFINITY } else { (a - e).abs() };
                if apart > worst.0 {
                    worst = (apart, at);
                }
                at += 1;
            });
            let worst = (worst.0, part.part(worst.1, 1).first_pair());
            self.extend(span.start / row_len, Row { norms, len: part.len(), worst });
            span = span.part(part.len(), span.len());
        }
    }

    fn extend(&mut self, index: u64, mut row: Row) {
        if let Some(known) = self.open.remove(&index) {
            row.norms.merge(known.norms);
            row.len += known.len;
            if (known.worst.0, row.worst.1.index) > (row.worst.0, known.worst.1.index) {
                row.worst = known.worst;
            }
        }
        if row.len < self.row_len {
            self.open.insert(index, row);
        } else {
            self.judge(index, row);
        }
    }

    fn judge(&mut self, index: u64, row: Row) {
        let cosine = row.norms.cosine();
        let rel_l2 = row.norms.rel_l2();
        self.judged += 1;
        self.note_extremes(cosine, rel_l2);
        if !(cosine >= self.min_cosine && rel_l2 <= self.max_rel_l2 && rel_l2.is_finite()) {
            self.failed += 1;
            self.failed_values += row.len;
            self.note_failed(index, row);
        }
    }

    fn note_extremes(&mut self, cosine: f64, rel_l2: f64) {
        let (least, largest) = self.extremes.unwrap_or((cosine, rel_l2));
        self.extremes = Some((least.min(cosine), largest.max(rel_l2)));
    }

    fn note_failed(&mut self, index: u64, row: Row) {
        if self.first_failed.is_none_or(|(first, _)| index < first) {
            self.first_failed = Some((index, row));
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        if other.row_len > 0 {
            self.row_len = other.row_len;
            self.min_cosine = other.min_cosine;
            self.max_rel_l2 = other.max_rel_l2;
        }
        self.judged += other.judged;
        self.failed += other.failed;
        self.failed_values += other.failed_values;
        if let Some((cosine, rel_l2)) = other.extremes {
            self.note_extremes(cosine, rel_l2);
        }
        if let Some((index, row)) = other.first_failed {
            self.note_failed(index, row);
        }
        for (index, row) in other.open {
            self.extend(index, row);
        }
    }

    /// Judges the rows that `valid_rows` cut short.
    pub(super) fn close(&mut self) {
        for (index, row) in std::mem::take(&mut self.open) {
            self.judge(index, row);
        }
    }
}
