//! Wrong elements that lie in several stretches along one dimension.

use std::ops::Range;

use rangemap::RangeSet;

use super::Pattern;

/// For each dimension, the coordinates at which some element is wrong, ascending.
pub(super) struct Hits(Vec<Vec<u64>>);

impl Hits {
    /// `wrong` holds ascending flat indices into a tensor of this shape.
    pub(super) fn of(shape: &[u64], wrong: impl Iterator<Item = u64>) -> Self {
        let mut hits = vec![RangeSet::new(); shape.len()];
        let columns = shape.last().copied().unwrap_or(1);
        let mut wrong = wrong.peekable();
        while let Some(start) = wrong.next() {
            // A stretch within one row costs no more than one element.
            let row_end = start - start % columns + columns;
            let mut len = 1;
            while start + len < row_end && wrong.next_if_eq(&(start + len)).is_some() {
                len += 1;
            }
            let mut flat = start;
            for (along, &size) in hits.iter_mut().zip(shape).rev() {
                along.insert(flat % size..flat % size + len);
                flat /= size;
                len = 1;
            }
        }
        Self(hits.into_iter().map(|along| along.into_iter().flatten().collect()).collect())
    }

    /// The smallest block that holds them all.
    pub(super) fn bounds(&self) -> Option<Vec<Range<u64>>> {
        self.0.iter().map(|along| Some(*along.first()?..along.last()? + 1)).collect()
    }

    /// Whether the wrong elements fall apart. A small gap is one that the values leave by chance.
    pub(super) fn are_split(&self) -> bool {
        let least_gap = if self.0.len() == 1 { 8 } else { 2 };
        self.0.iter().any(|along| {
            let (Some(first), Some(last)) = (along.first(), along.last()) else { return false };
            let widest = along.windows(2).map(|pair| pair[1] - pair[0] - 1).max().unwrap_or(0);
            widest >= least_gap && along.len() as u64 * 8 < (last - first + 1) * 7
        })
    }

    /// The bands that the `count` wrong elements fill, along the last dimension that has any.
    pub(super) fn bands(&self, shape: &[u64], count: u64) -> Option<Pattern> {
        let cells = self.0.iter().fold(1u64, |cells, along| cells.saturating_mul(along.len() as u64));
        if count < 4 || count * 2 < cells {
            return None;
        }
        (0..shape.len()).rev().find_map(|dim| {
            let along = &self.0[dim];
            let len = shape[dim];
            let (period, range) =
                periods(along, len).into_iter().find_map(|it| Some((it, band(along, len, it)?)))?;
            // Two lone rows or columns are any two.
            let lone = along.len() <= 2 && count <= 4;
            (!lone).then_some(Pattern::Bands { dim, period, range })
        })
    }
}

/// The periods worth trying, ascending: from the first stretch to the next few, and the powers of two.
fn periods(along: &[u64], len: u64) -> Vec<u64> {
    let starts = along.windows(2).filter(|pair| pair[1] > pair[0] + 1).map(|pair| pair[1] - along[0]);
    let mut periods: Vec<u64> = starts.take(16).chain((1..32).map(|power| 1 << power)).collect();
    periods.retain(|&period| period * 2 <= len);
    periods.sort_unstable();
    periods.dedup();
    periods
}

/// The part of each period that is wrong, if every period has it.
fn band(along: &[u64], len: u64, period: u64) -> Option<Range<u64>> {
    let start = along.iter().map(|at| at % period).min()?;
    let end = along.iter().map(|at| at % period).max()? + 1;
    let periods = (len - start).div_ceil(period);
    let hit = along.chunk_by(|a, b| a / period == b / period).count() as u64;
    let cells = len / period * (end - start) + (len % period).clamp(start, end) - start;
    let fits = end - start < period && periods >= 2 && hit == periods && along.len() as u64 * 10 >= cells * 9;
    fits.then_some(start..end)
}
