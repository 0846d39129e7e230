//! Every wrong element of a tensor, where a comparison lists the first few.

use rayon::prelude::*;

use super::{Comparator, Tally};

/// The elements that are judged at a time. It is a multiple of the regions of `auto`.
const PIECE: usize = 1 << 12;

impl Comparator {
    /// For each element, whether it fails the rule's own test. A rule on whole rows or tensors fails none.
    pub fn wrong_elements(&self, actual: &[u8], expected: &[u8]) -> Vec<bool> {
        let size = self.dtype.size();
        let packed = self.dtype.values_per_element();
        let mut listing = self.clone();
        listing.rule.max_show = PIECE * packed;
        let mut wrong = vec![false; actual.len().min(expected.len()) / size];
        let pieces = actual.par_chunks(PIECE * size).zip(expected.par_chunks(PIECE * size));
        wrong.par_chunks_mut(PIECE).zip(pieces).enumerate().for_each(
            |(index, (wrong, (actual, expected)))| {
                let mut tally = Tally::default();
                listing.update(&mut tally, (index * PIECE * size) as u64, actual, expected);
                for pair in tally.first {
                    wrong[pair.index as usize / packed - index * PIECE] = true;
                }
            },
        );
        wrong
    }
}
