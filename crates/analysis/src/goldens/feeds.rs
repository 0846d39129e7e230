//! Which parts of the goldens each task feeds.

use std::collections::HashMap;

use argtape_flow::{AccessIx, DepSpread, Flow, Set, TaskIx};

/// The wrong and the right parts that a task feeds, a bit each. Past 64 parts, neighbours share a bit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Feeds {
    pub wrong: u64,
    pub right: u64,
    /// The number of one golden that it feeds wrong parts of.
    pub golden: u32,
}

impl Feeds {
    /// The bit of part `number` of `parts`.
    pub fn bit(number: usize, parts: usize) -> u64 {
        1 << (number * 64 / parts.max(64))
    }

    /// Whether it feeds right parts and no wrong one.
    pub fn is_harmless(self) -> bool {
        self.wrong == 0 && self.right != 0
    }

    /// Returns whether that changed anything.
    pub fn add(&mut self, other: Self) -> bool {
        let before = *self;
        if self.wrong == 0 {
            self.golden = other.golden;
        }
        self.wrong |= other.wrong;
        self.right |= other.right;
        (self.wrong, self.right) != (before.wrong, before.right)
    }
}

/// Carries `feeds`, which is by task, back to all producers. No wrong part is traced into a write that `is_right`.
pub(crate) fn trace_back(flow: &Flow, feeds: &mut [Feeds], is_right: impl Fn(AccessIx) -> bool) {
    let mut unions: HashMap<Set, Feeds> = HashMap::new();
    let mut joins = DepSpread::<Feeds>::new(&flow.order);
    let has_blind_spots = flow.has_blind_spots();
    for &task in flow.order.sequence().iter().rev() {
        let own = feeds[task];
        if own.wrong | own.right == 0 {
            continue;
        }
        for read in flow.reads_of(task) {
            let mut enter = |set| unions.entry(set).or_default().add(own);
            flow.sets.walk(flow.access(read).past, &mut enter, &mut |write| {
                let wrong = if is_right(write) { 0 } else { own.wrong };
                feeds[flow.access(write).task].add(Feeds { wrong, ..own });
            });
        }
        if has_blind_spots || may_have_unseen_producers(flow, task) {
            let wrong = Feeds { right: 0, ..own };
            for dep in joins.deps(task, |passed| passed.add(wrong)) {
                feeds[dep].add(wrong);
            }
        }
    }
}

/// Whether some of the task's inputs could come from a task that the flow does not name.
pub(crate) fn may_have_unseen_producers(flow: &Flow, task: TaskIx) -> bool {
    let is_unplaced = |read| {
        let access = flow.access(read);
        access.buffer.is_none() && access.past == Set::UNWRITTEN && flow.view(read).numel() > 0
    };
    flow.hides_tensors(task) || flow.reads_of(task).any(is_unplaced)
}
