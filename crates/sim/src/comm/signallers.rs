//! Who waits for whom. A wait names no peer, so that is read from the signals that were sent.

use std::collections::{BTreeMap, BTreeSet};

use super::memory::Spot;

/// How many signals each cell has had: by window and offset, then by receiver and sender.
#[derive(Default)]
pub(super) struct Signallers(BTreeMap<(u16, u64), BTreeMap<(u16, u16), u64>>);

impl Signallers {
    pub fn add(&mut self, sender: u16, at: Spot) {
        *self.0.entry((at.window, at.offset())).or_default().entry((at.rank, sender)).or_default() += 1;
    }

    /// A bit for each rank that seems to owe `at` a signal.
    ///
    /// Ranks tend to run one program, so the candidates lie as far from the waiter as any sender did
    /// from its receiver. Of those, the ones that have sent least are behind, above all those that
    /// never signalled in this window.
    pub fn owing(&self, at: Spot, ranks: u16) -> u64 {
        let cell = self.0.get(&(at.window, at.offset()));
        let in_window =
            || self.0.range((at.window, 0)..=(at.window, u64::MAX)).flat_map(|(_, cell)| cell.keys());
        let pairs: BTreeSet<(u16, u16)> = match cell {
            Some(cell) => cell.keys().copied().collect(),
            None => in_window().copied().collect(),
        };
        let gathers = pairs.len() > 1 && pairs.iter().all(|&(receiver, _)| receiver == at.rank);
        let mut candidates: BTreeSet<u16> = if pairs.is_empty() || gathers {
            (0..ranks).filter(|&rank| rank != at.rank || ranks == 1).collect()
        } else {
            pairs.iter().map(|&(receiver, sender)| (at.rank + ranks + sender - receiver) % ranks).collect()
        };
        let sent = |rank: u16| cell.and_then(|cell| cell.get(&(at.rank, rank))).copied().unwrap_or(0);
        let senders: BTreeSet<u16> = in_window().map(|&(_, sender)| sender).collect();
        if !candidates.is_subset(&senders) {
            candidates.retain(|rank| !senders.contains(rank));
        }
        let least = candidates.iter().map(|&rank| sent(rank)).min();
        candidates.retain(|&rank| Some(sent(rank)) == least);
        candidates.into_iter().fold(0, |bits, rank| bits | 1 << rank)
    }
}
