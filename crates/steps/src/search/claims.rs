//! The elements of the steps that are accounted for.

use rustc_hash::FxHashMap;

use super::patch::Patch;

/// The elements of a patch that are looked at to tell whether it is claimed.
const SAMPLE: usize = 16;

/// One bit for each element, for the steps that have any claim.
#[derive(Debug, Default)]
pub(crate) struct Claims(FxHashMap<usize, Vec<u64>>);

impl Claims {
    pub fn add(&mut self, patch: &Patch) {
        let bits = self.0.entry(patch.step).or_default();
        let words = bits.len().max(patch.their_last() / 64 + 1);
        bits.resize(words, 0);
        let (inner, rows) = patch.rows();
        for (_, start) in rows {
            for at in (0..inner.len).map(|at| start + at * inner.theirs) {
                bits[at / 64] |= 1 << (at % 64);
            }
        }
    }

    /// Whether any element of the step is claimed.
    pub fn touches(&self, step: usize) -> bool {
        self.0.contains_key(&step)
    }

    /// Whether nearly all of the patch is claimed.
    pub fn has(&self, patch: &Patch) -> bool {
        let Some(bits) = self.0.get(&patch.step) else { return false };
        let is_claimed = |at: usize| bits.get(at / 64).is_some_and(|word| word >> (at % 64) & 1 == 1);
        let free = (0..SAMPLE)
            .filter(|&pick| !is_claimed(patch.their_element(pick * (patch.len() - 1) / (SAMPLE - 1))));
        free.count() <= SAMPLE / 8
    }
}
