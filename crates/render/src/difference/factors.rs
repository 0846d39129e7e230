//! A factor that is constant within each block or each column, as a wrong scale gives.

use super::Pattern;

/// Fewer values than this can share a factor by chance.
const LEAST: usize = 4;

/// Two tensors of whole rows, and how far a product may be off, relative to its size.
pub(super) struct Rows<'a> {
    pub(super) a: &'a [f64],
    pub(super) b: &'a [f64],
    pub(super) columns: usize,
    pub(super) tolerance: f64,
}

/// What one block or column shows.
#[derive(PartialEq)]
enum Fit {
    /// No factor turns its one side into the other.
    No,
    /// Equal, or with too few different values to say anything.
    Trivial,
    Scaled,
}

impl Rows<'_> {
    pub(super) fn pattern(&self) -> Option<Pattern> {
        let len = self.a.len();
        let columns = self.columns;
        if columns == 0 || self.b.len() != len || !len.is_multiple_of(columns) {
            return None;
        }
        let of_rows = (1..usize::BITS)
            .map_while(|power| columns.checked_mul(1 << power))
            .take_while(|&size| size < len);
        let small = (1..=columns.isqrt()).filter(|&size| columns.is_multiple_of(size));
        let mut sizes: Vec<usize> = small.flat_map(|size| [size, columns / size]).chain(of_rows).collect();
        sizes.retain(|size| (LEAST..len).contains(size));
        sizes.sort_unstable();
        // Most sizes fail where the first difference is, so the equal values before it need no look for each.
        let first = (0..len).find(|&at| !self.is_near(self.a[at], self.b[at]))?;
        let by_blocks = |&size: &usize| {
            let starts = (first - first % size..len).step_by(size);
            self.all_fit(starts.map(|at| at..len.min(at + size)))
        };
        if let Some(size) = sizes.into_iter().rev().find(by_blocks) {
            return Some(Pattern::BlockFactor { size: size as u64 });
        }
        let by_columns = len / columns >= LEAST
            && columns > 1
            && self.all_fit((0..columns).map(|at| (at..len).step_by(columns)));
        by_columns.then_some(Pattern::ColumnFactor)
    }

    fn all_fit(&self, groups: impl Iterator<Item = impl Iterator<Item = usize> + Clone>) -> bool {
        let mut scaled = false;
        for group in groups {
            match self.fit(group) {
                Fit::No => return false,
                fit => scaled |= fit == Fit::Scaled,
            }
        }
        scaled
    }

    fn is_near(&self, x: f64, y: f64) -> bool {
        x == y || (x - y).abs() <= self.tolerance * x.abs().max(y.abs())
    }

    fn fit(&self, mut group: impl Iterator<Item = usize> + Clone) -> Fit {
        let a = self.a;
        let b = self.b;
        let is_near = |x, y| self.is_near(x, y);
        if group.clone().all(|at| is_near(a[at], b[at])) {
            return Fit::Trivial;
        }
        let Some(largest) = group.clone().max_by(|&x, &y| a[x].abs().total_cmp(&a[y].abs())) else {
            return Fit::No;
        };
        let factor = b[largest] / a[largest];
        if !factor.is_normal() || !group.clone().all(|at| is_near(a[at] * factor, b[at])) {
            return Fit::No;
        }
        let varies = group.any(|at| a[at] != 0.0 && !is_near(a[at].abs(), a[largest].abs()));
        if varies && (factor - 1.0).abs() > 4.0 * self.tolerance { Fit::Scaled } else { Fit::Trivial }
    }
}
