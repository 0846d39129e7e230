//! Who can have written bytes that are not its own: the tasks whose outputs lie next to them.

use crate::flow::Flow;
use crate::settled::ended_before;
use crate::views::locate;
use crate::{AccessIx, TaskIx};

/// How far from its output a task is taken to stray, at least. A larger output may stray by its own size.
const REACH: u64 = 4096;
/// How far a gap between the rows of a view is measured.
const GAP: u64 = 512;
const MOST: usize = 5;
/// The most wrong elements of an output that are taken for an overrun into it.
const MAX_OVERRUN: u64 = 64;

/// Whether `wrong` of a tensor's `elements` are so few that a neighbour's overrun can explain them.
pub fn is_few_enough_for_an_overrun(wrong: u64, elements: u64) -> bool {
    wrong <= MAX_OVERRUN.min(elements / 2)
}

/// A write that lies next to some byte.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Neighbour {
    /// The write.
    pub write: AccessIx,
    /// The bytes between its view and that byte.
    pub gap: u64,
    /// Whether the byte comes after the view, as an overrun does.
    pub is_past_end: bool,
}

impl Flow {
    /// The writes next to byte `at` of `victim`'s payload, nearest first, whose tasks can have run after `since`
    /// began and before the victim's record was taken: from before its task, or if `since` is that task, after it.
    pub fn neighbours(&self, victim: AccessIx, at: u64, since: Option<TaskIx>) -> Vec<Neighbour> {
        let own = self.access(victim).task;
        let view = self.view(victim);
        let Some(buffer) = self.buffer_of(victim) else { return Vec::new() };
        let size = view.dtype().size() as u64;
        let address = buffer.addr.0.saturating_add(view.offset_of(at / size) + at % size);

        let mut budget = self.search_budget();
        let mut is_before = |earlier: TaskIx, later: TaskIx| {
            ended_before(self.order.task(earlier), self.order.task(later))
                || self.order.waits_for(later, earlier, &mut budget) == Some(true)
        };
        let writes =
            AccessIx::range(0..self.access_count()).filter(|&write| self.access(write).role.writes());
        let mut found: Vec<Neighbour> =
            writes.filter_map(|write| self.lies_next_to(write, address)).collect();
        found.sort_by_key(|it| {
            (!it.is_past_end, it.gap, self.step_of(it.write).abs_diff(self.order.step(own)))
        });
        let in_between = found.into_iter().filter(|neighbour| {
            let task = self.access(neighbour.write).task;
            task != own
                && !is_before(own, task)
                && since.is_none_or(|since| task != since && !is_before(task, since))
        });
        let mut nearest: Vec<Neighbour> = in_between.take(8 * MOST).collect();
        nearest.sort_by_key(|it| (it.gap, !it.is_past_end));
        nearest.truncate(MOST);
        nearest
    }

    /// The writes next to the byte at `address`, whenever they ran, nearest first.
    pub fn writes_next_to(&self, address: u64) -> Vec<Neighbour> {
        let writes = self.in_order().filter(|&write| self.access(write).role.writes());
        let mut found: Vec<Neighbour> =
            writes.filter_map(|write| self.lies_next_to(write, address)).collect();
        found.sort_by_key(|it| (it.gap, !it.is_past_end));
        found.truncate(MOST);
        found
    }

    /// The first wrong byte of an output, if what is wrong lies where a neighbour's overrun would: at its start, or at
    /// the starts of its rows. `listed` are the first of the `wrong` elements.
    pub fn overrun_start(
        &self,
        write: AccessIx,
        listed: impl Iterator<Item = u64>,
        wrong: u64,
    ) -> Option<u64> {
        let view = self.view(write);
        let row = view.shape().last().map_or(1, |&len| u64::from(len).max(1));
        let listed: Vec<u64> = listed.collect();
        let first = *listed.first().filter(|&&first| first < view.numel())?;
        // In a contiguous tensor only the first row has a neighbour before it.
        let is_a_head = |at: u64| at == 0 || at.is_multiple_of(row) && !view.is_contiguous();
        let are_heads =
            is_a_head(first) && listed.windows(2).all(|it| it[1] == it[0] + 1 || is_a_head(it[1]));
        (are_heads && is_few_enough_for_an_overrun(wrong, view.numel()))
            .then(|| first * view.dtype().size() as u64)
    }

    fn lies_next_to(&self, write: AccessIx, address: u64) -> Option<Neighbour> {
        let view = self.view(write);
        let byte = i128::from(address) - i128::from(self.buffer_of(write)?.addr.0);
        let start = i128::from(view.span().start);
        let end = i128::from(view.span().end);
        let (gap, is_past_end) = if byte >= end {
            (byte - end, true)
        } else if byte < start {
            (start - byte - 1, false)
        } else {
            let holds = |byte: i128| u64::try_from(byte).is_ok_and(|byte| locate(view, byte).is_some());
            let back = (0..=i128::from(GAP)).find(|back| holds(byte - back)).filter(|&back| back > 0)?;
            (back - 1, true)
        };
        let gap = u64::try_from(gap).ok().filter(|&gap| gap <= REACH.max(view.bytes()))?;
        Some(Neighbour { write, gap, is_past_end })
    }
}
