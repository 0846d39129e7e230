//! What is known of the bytes that each write left, and so of each read.

use std::collections::HashMap;

use argtape_abi::Slot;
use argtape_flow::{AccessIx, Flow, Fold, Pairing, TaskIx};
use argtape_model::Run;
use argtape_numeric::Deviation;

bitflags::bitflags! {
    /// What is known of the bytes of a write, or of all the writes behind a read.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub(super) struct Flags: u8 {
        /// They differ through a cause or through the runs' inputs.
        const WRONG = 1 << 0;
        /// They differ in junk that was passed on.
        const JUNK = 1 << 1;
        /// They could not be compared.
        const UNSEEN = 1 << 2;
        /// The other run did not have the task.
        const UNPAIRED = 1 << 3;
        /// They lie elsewhere in the other run.
        const MOVED = 1 << 4;
        /// They were ignored, or differ within a rule of the user's.
        const WAIVED = 1 << 5;
        /// They differ because rounding changed a choice.
        const CHOSEN = 1 << 6;
        /// Not of a write: some bytes have none.
        const UNWRITTEN = 1 << 7;
    }
}

/// The write at which a small difference began, and its size there.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Birth {
    /// It is small, but more than another order of a sum gives.
    pub is_odd: bool,
    pub size: f32,
    pub write: AccessIx,
}

/// A difference of rounding.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Rounded {
    pub deviation: Deviation,
    /// Of those that it stems from, the odd one or the largest.
    pub birth: Option<Birth>,
}

impl Rounded {
    pub fn max(self, other: Self) -> Self {
        let birth = if other.birth > self.birth { other.birth } else { self.birth };
        Self { deviation: self.deviation.max(other.deviation), birth }
    }
}

pub(super) struct Written<'a> {
    flows: [&'a Flow; 2],
    /// For each run and access.
    flags: [Vec<Flags>; 2],
    folds: [Fold<'a, Flags>; 2],
    /// For A's writes that differ by rounding.
    rounded: HashMap<AccessIx, Rounded>,
    /// Made when the first does.
    rounded_fold: Option<Fold<'a, Rounded>>,
}

/// Why `other` may lack tasks of `own` that its run had all the same, and which capture is to blame for that.
pub(super) fn why_absent<'a>(own: &'a Flow, other: &'a Flow) -> Option<(&'a Run, &'static str)> {
    let facts = other.facts();
    if facts.is_subset {
        return Some((&other.run, "holds packed tasks only"));
    }
    if other.records_marks_only() && !facts.lists_every_task {
        return Some((&other.run, "holds marked tasks only"));
    }
    // What is left of a task of a cut capture may be too little to pair it by.
    let is_short =
        |flow: &&Flow| flow.has_losses() || !flow.run.summary().complete || flow.run.summary().is_stopped();
    [other, own].into_iter().find(is_short).map(|flow| (&flow.run, "is cut"))
}

impl<'a> Written<'a> {
    pub fn new(flows: [&'a Flow; 2], pairing: &Pairing<'_>) -> Self {
        let flags = [0, 1].map(|side| {
            let flow = flows[side];
            let alone =
                if why_absent(flow, flows[1 - side]).is_some() { Flags::UNSEEN } else { Flags::UNPAIRED };
            let flags = |access| {
                if pairing.partners[side][flow.access(access).task].is_some() {
                    Flags::empty()
                } else {
                    alone
                }
            };
            AccessIx::range(0..flow.access_count()).map(flags).collect()
        });
        let folds = flows.map(|flow| Fold::new(&flow.sets, Flags::UNWRITTEN, Flags::union));
        Self { flows, flags, folds, rounded: HashMap::new(), rounded_fold: None }
    }

    /// Whether one of A's writes has any of `flags`.
    pub fn has(&self, write: AccessIx, flags: Flags) -> bool {
        self.flags[0][write].intersects(flags)
    }

    /// Takes `old` from a write's flags, and then adds `new`.
    pub fn replace(&mut self, side: usize, write: AccessIx, old: Flags, new: Flags) {
        let flags = &mut self.flags[side][write];
        *flags = (*flags - old) | new;
    }

    /// Notes that one of A's writes differs by rounding. With no `birth` before it, that begins here.
    pub fn round(&mut self, write: AccessIx, deviation: Deviation, birth: Option<Birth>) {
        if deviation != Deviation::NONE {
            let birth = birth.or(Some(Birth { is_odd: false, size: deviation.peak, write }));
            self.rounded.insert(write, Rounded { deviation, birth });
        }
    }

    /// What the writers of a slot left there, in either run.
    pub fn upstream(&mut self, tasks: [TaskIx; 2], slot: Slot) -> (Flags, Rounded) {
        let pasts = [0, 1]
            .map(|side| self.flows[side].at(tasks[side], slot).map(|at| self.flows[side].access(at).past));
        let mut flags = Flags::empty();
        for (side, past) in pasts.into_iter().enumerate() {
            if let Some(past) = past {
                flags |= self.folds[side].sum(past, &|write| self.flags[side][write]);
            }
        }
        if self.rounded.is_empty() {
            return (flags, Rounded::default());
        }
        let Some(past) = pasts[0] else { return (flags, Rounded::default()) };
        let fold = self
            .rounded_fold
            .get_or_insert_with(|| Fold::new(&self.flows[0].sets, Rounded::default(), Rounded::max));
        (flags, fold.sum(past, &|write| self.rounded.get(&write).copied().unwrap_or_default()))
    }

    /// The writers of a slot in one run that have any of `flags`, earliest first.
    pub fn writers(&self, side: usize, task: TaskIx, slot: Slot, flags: Flags) -> Vec<AccessIx> {
        let flow = self.flows[side];
        let mut writes = flow.at(task, slot).map(|read| flow.writes_before(read)).unwrap_or_default();
        writes.retain(|&write| self.flags[side][write].intersects(flags));
        writes
    }
}
