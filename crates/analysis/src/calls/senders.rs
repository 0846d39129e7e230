//! Writes that came too late in one run and not in another. The difference shows at the reader, who is innocent.

use std::collections::HashSet;
use std::mem::discriminant;

use argtape_abi::TaskId;

use super::{Calls, Fault, Hazard, hazards};
use crate::Finding;

/// A task that lacks a fence or a `cacheinvalid` after a write to a window.
pub(crate) struct LateSender {
    /// Its rank.
    pub(crate) rank: u32,
    pub(crate) task: TaskId,
    /// The window's number.
    pub(crate) window: usize,
    /// The rank that gets old bytes, where that is known.
    reader_rank: Option<u32>,
    /// Its task, unless it reads through a plain pointer.
    reader: Option<TaskId>,
    /// What `check` says of it.
    pub(crate) finding: Finding,
}

impl LateSender {
    /// Whether it can have given old bytes to this task, which takes its window.
    pub(crate) fn reaches(&self, rank: u32, task: TaskId) -> bool {
        self.reader_rank.is_none_or(|reader| reader == rank)
            && self.reader.is_none_or(|reader| reader == task)
    }
}

/// The late senders that only one of two runs of a program has, earliest first.
pub(crate) fn late_senders(runs: [&Calls<'_>; 2]) -> Vec<LateSender> {
    let is_late =
        |hazard: &Hazard| matches!(hazard.fault, Fault::Overtaken { .. } | Fault::Unpublished { .. });
    let key = |calls: &Calls<'_>, hazard: &Hazard| {
        let write = &calls.list[hazard.fault.parties().0];
        (calls.run(write).rank(), calls.task(write).id, hazard.copy, discriminant(&hazard.fault))
    };
    let found = runs.map(|calls| hazards(calls).into_iter().filter(is_late).collect::<Vec<_>>());
    let mut senders = Vec::new();
    for (own, other) in [(0, 1), (1, 0)] {
        let calls = runs[own];
        let shared: HashSet<_> = found[other].iter().map(|hazard| key(runs[other], hazard)).collect();
        for hazard in found[own].iter().filter(|hazard| !shared.contains(&key(calls, hazard))) {
            let (rank, task, (_, window), _) = key(calls, hazard);
            senders.push(LateSender {
                rank,
                task,
                window: window.into(),
                reader_rank: calls.other_rank(hazard),
                reader: hazard.fault.parties().1.map(|read| calls.task(&calls.list[read]).id),
                finding: calls.finding(hazard),
            });
        }
    }
    senders
}
