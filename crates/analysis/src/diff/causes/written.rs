//! What is known of the bytes that each write left, and so of each read.

use std::collections::HashMap;

use argtape_abi::Slot;
use argtape_flow::{AccessIx, Flow, Fold, Pairing, TaskIx};
use argtape_model::Run;
use argtape_numeric::Deviation;

/// They differ through a cause or through the runs' inputs.
pub(super) const WRONG: u8 = 1;
/// They differ in junk that was passed on.
pub(super) const JUNK: u8 = 2;
/// They could not be compared.
pub(super) const UNSEEN: u8 = 4;
/// The other run did not have the task.
pub(super) const UNPAIRED: u8 = 8;
/// They lie elsewhere in the other run.
pub(super) const MOVED: u8 = 16;
/// They were ignored, or differ within a rule of the user's.
pub(super) const WAIVED: u8 = 32;
/// They differ because rounding changed a choice.
pub(super) const CHOSEN: u8 = 64;
/// Not of a write: some bytes have none.
pub(super) const UNWRITTEN: u8 = 128;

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
    flags: [Vec<u8>; 2],
    folds: [Fold<'a, u8>; 2],
    /// For A's writes that differ by rounding.
    rounded: HashMap<AccessIx, Rounded>,
    /// Made when the first does.
    rounded_fold: Option<Fold<'a, Rounded>>,
}

/// Why `other` may lack tasks of `own` that its run had all the same, and which capture is to blame for that.
pub(super) fn why_absent<'a>(own: &'a Flow, other: &'a Flow) -> Option<(&'a Run, &'static str)> {
    let facts = other.run.meta().facts;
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
            let alone = if why_absent(flow, flows[1 - side]).is_some() { UNSEEN } else { UNPAIRED };
            let flags =
                |access| if pairing.partners[side][flow.access(access).task].is_some() { 0 } else { alone };
            AccessIx::range(0..flow.access_count()).map(flags).collect()
        });
        let folds = flows.map(|flow| Fold::new(&flow.sets, UNWRITTEN, |a, b| a | b));
        Self { flows, flags, folds, rounded: HashMap::new(), rounded_fold: None }
    }

    pub fn flags(&self, side: usize, write: AccessIx) -> u8 {
        self.flags[side][write]
    }

    pub fn set(&mut self, side: usize, write: AccessIx, flags: u8) {
        self.flags[side][write] = flags;
    }

    /// Notes that one of A's writes differs by rounding. With no `birth` before it, that begins here.
    pub fn round(&mut self, write: AccessIx, deviation: Deviation, birth: Option<Birth>) {
        if deviation != Deviation::NONE {
            let birth = birth.or(Some(Birth { is_odd: false, size: deviation.peak, write }));
            self.rounded.insert(write, Rounded { deviation, birth });
        }
    }

    /// What the writers of a slot left there, in either run.
    pub fn upstream(&mut self, tasks: [TaskIx; 2], slot: Slot) -> (u8, Rounded) {
        let pasts = [0, 1]
            .map(|side| self.flows[side].at(tasks[side], slot).map(|at| self.flows[side].access(at).past));
        let mut flags = 0;
        for (side, past) in pasts.into_iter().enumerate() {
            flags |= past.map_or(0, |past| self.folds[side].sum(past, &|write| self.flags[side][write]));
        }
        let Some(past) = pasts[0].filter(|_| !self.rounded.is_empty()) else {
            return (flags, Rounded::default());
        };
        let fold = self
            .rounded_fold
            .get_or_insert_with(|| Fold::new(&self.flows[0].sets, Rounded::default(), Rounded::max));
        (flags, fold.sum(past, &|write| self.rounded.get(&write).copied().unwrap_or_default()))
    }

    /// The writers of a slot in one run that have any of `flags`, earliest first.
    pub fn writers(&self, side: usize, task: TaskIx, slot: Slot, flags: u8) -> Vec<AccessIx> {
        let flow = self.flows[side];
        let mut writes =
            flow.at(task, slot).map(|read| flow.writes(flow.access(read).past)).unwrap_or_default();
        writes.retain(|&write| self.flags[side][write] & flags != 0);
        writes
    }
}
