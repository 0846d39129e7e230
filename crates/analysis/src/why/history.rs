//! Who had last written each byte of a window, at any moment.

use std::ops::Range;

/// A place in the order of all ranks: twice the number of calls so far, plus one during a call; then a
/// task's step, for tasks between the same two calls.
pub(super) type Moment = (u64, u32);

/// The writes to one copy of a window. It is cut wherever a write starts or ends.
pub(super) struct History<W> {
    cuts: Vec<u64>,
    /// For the bytes between two cuts, their writes by time.
    writes: Vec<Vec<(Moment, W)>>,
}

impl<W: Copy> History<W> {
    pub(super) fn new(mut all: Vec<(Moment, Range<u64>, W)>) -> Self {
        all.sort_by_key(|&(moment, ..)| moment);
        let mut cuts: Vec<u64> =
            all.iter().flat_map(|(_, bytes, _)| [bytes.start, bytes.end]).chain([0, u64::MAX]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        let mut history = Self { writes: vec![Vec::new(); cuts.len()], cuts };
        for (moment, bytes, write) in all {
            for part in history.parts(&bytes) {
                history.writes[part].push((moment, write));
            }
        }
        history
    }

    fn parts(&self, bytes: &Range<u64>) -> Range<usize> {
        let first = self.cuts.partition_point(|&cut| cut <= bytes.start) - 1;
        first..if bytes.is_empty() { first } else { self.cuts.partition_point(|&cut| cut < bytes.end) }
    }

    /// Each part of `bytes`, with the writes to it before `moment`, earliest first.
    pub(super) fn before(
        &self,
        bytes: Range<u64>,
        moment: Moment,
    ) -> impl Iterator<Item = (Range<u64>, &[(Moment, W)])> {
        self.parts(&bytes).map(move |part| {
            let writes = &self.writes[part];
            let own = self.cuts[part].max(bytes.start)..self.cuts[part + 1].min(bytes.end);
            (own, &writes[..writes.partition_point(|&(at, _)| at < moment)])
        })
    }
}
