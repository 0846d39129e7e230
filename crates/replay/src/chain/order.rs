//! Another order that the dependencies allow, and the pairs of tasks whose order it reverses.

use argtape_flow::{AccessIx, Flow, NextWrites, TaskIx};
use argtape_model::Digest;

use crate::{Error, Result};

/// The tasks in the order that `seed` picks: not the submitted one, if there is another.
pub(crate) fn shuffled(flow: &Flow, seed: u64) -> Result<Vec<TaskIx>> {
    if flow.order.tasks().any(|task| task.deps.is_none()) {
        let path = flow.run.path().display();
        return Err(Error::Usage(format!(
            "--shuffle needs the dependencies, and {path} has none (a dump keeps them in deps.json)"
        )));
    }
    let tasks = || TaskIx::range(0..flow.task_count());
    let waits: Vec<usize> = tasks().map(|task| flow.order.deps(task).len()).collect();
    let mut followers = vec![Vec::new(); waits.len()];
    for task in tasks() {
        for &earlier in flow.order.deps(task).iter() {
            followers[earlier].push(task);
        }
    }
    let attempt = |attempt: u64| {
        let mut waits = waits.clone();
        let mut ready: Vec<TaskIx> = tasks().filter(|&task| waits[task] == 0).collect();
        let mut order = Vec::new();
        while !ready.is_empty() {
            let draw = Digest::of([seed, attempt, order.len() as u64].map(u64::to_le_bytes).as_flattened()).0;
            let next = ready.swap_remove((draw % ready.len() as u128) as usize);
            for &follower in &followers[next] {
                waits[follower] -= 1;
                if waits[follower] == 0 {
                    ready.push(follower);
                }
            }
            order.push(next);
        }
        order
    };
    Ok((0..32).map(attempt).find(|order| order != flow.order.sequence()).unwrap_or_else(|| attempt(0)))
}

/// The writers that an order puts on the wrong side of a task. The members of its own group have no side.
pub(crate) struct Reordering<'a> {
    flow: &'a Flow,
    next: NextWrites,
    /// By task: its place in the order.
    places: Vec<usize>,
}

impl<'a> Reordering<'a> {
    /// `order` has every task.
    pub fn of(flow: &'a Flow, order: &[TaskIx]) -> Self {
        let mut places = vec![0; order.len()];
        for (place, &task) in order.iter().enumerate() {
            places[task] = place;
        }
        Self { flow, next: NextWrites::of(flow), places }
    }

    pub fn runs_before(&self, one: AccessIx, other: AccessIx) -> bool {
        self.places[self.flow.access(one).task] < self.places[self.flow.access(other).task]
    }

    fn are_siblings(&self, one: AccessIx, other: AccessIx) -> bool {
        self.flow.group_of(one).is_some() && self.flow.group_of(one) == self.flow.group_of(other)
    }

    /// The writers of the slot's bytes that were submitted before its task and run after it, earliest first.
    pub fn overtaken(&self, access: AccessIx) -> Vec<AccessIx> {
        let mut writes = self.flow.writes(self.flow.access(access).past);
        let buffer = self.flow.access(access).buffer;
        writes.retain(|&write| self.flow.access(write).buffer == buffer && self.runs_before(access, write));
        writes
    }

    /// Those that were submitted after it and run before it.
    pub fn overtakers(&self, access: AccessIx) -> Vec<AccessIx> {
        let mut writes = self.next.after(access);
        writes.retain(|&write| self.runs_before(write, access) && !self.are_siblings(write, access));
        writes
    }
}
