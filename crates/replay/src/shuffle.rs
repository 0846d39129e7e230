//! Another order that the dependencies allow, and the pairs of tasks that it turns round.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use argtape_abi::{Slot, View};
use argtape_format::{Digest, Run, TaskTable};

use crate::history::located;
use crate::{Error, Result};
use argtape_flow::{Identity, overlap};

/// Positions in the table, in the order that `seed` picks: not the submitted one, if there is another.
pub(crate) fn order(run: &Run, tasks: &TaskTable, seed: u64) -> Result<Vec<usize>> {
    let path = run.path().display();
    if tasks.iter().any(|task| task.deps.is_none()) {
        return Err(Error::Usage(format!(
            "--shuffle needs the dependencies, and {path} has none (a dump keeps them in deps.json)"
        )));
    }
    let (mut waits, mut followers) = (vec![0; tasks.len()], vec![Vec::new(); tasks.len()]);
    for (position, task) in tasks.iter().enumerate() {
        for earlier in task.deps().iter().filter_map(|&id| tasks.position(id)) {
            waits[position] += 1;
            followers[earlier].push(position);
        }
    }
    let attempt = |attempt: u64| {
        let mut waits = waits.clone();
        let mut ready: Vec<usize> = (0..tasks.len()).filter(|&position| waits[position] == 0).collect();
        let mut order = Vec::new();
        while !ready.is_empty() {
            let draw = Digest::of([seed, attempt, order.len() as u64].map(u64::to_le_bytes).as_flattened()).0;
            let next = ready.swap_remove((draw % ready.len() as u128) as usize);
            for &follower in &followers[next] {
                waits[follower] -= 1;
                ready.extend((waits[follower] == 0).then_some(follower));
            }
            order.push(next);
        }
        order
    };
    let order = (0..32).map(attempt).find(|order| !order.is_sorted()).unwrap_or_else(|| attempt(0));
    if order.len() < tasks.len() {
        return Err(Error::Usage(format!("the dependencies in {path} form a cycle")));
    }
    Ok(order)
}

/// One task's use of some bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Use {
    pub position: usize,
    pub slot: Slot,
    pub view: View,
}

/// The users of one view, by position and slot.
#[derive(Debug, Default)]
struct Users {
    waiting: BTreeSet<(usize, Slot)>,
    done: BTreeSet<(usize, Slot)>,
}

#[derive(Debug, Default)]
struct Views {
    /// By the start of their span.
    all: BTreeMap<u64, HashMap<View, Users>>,
    longest: u64,
}

/// Who writes which bytes, and whether they have run.
#[derive(Debug, Default)]
pub(crate) struct Writers(HashMap<Identity, Views>);

impl Writers {
    pub fn of(run: &Run, tasks: &TaskTable) -> Result<Self> {
        let mut writers = Self::default();
        for (position, task) in tasks.iter().enumerate() {
            for record in run.records(task.id)?.iter().filter(|record| record.role.writes()) {
                if let Some((buffer, view)) = located(record) {
                    writers.users(buffer, view).waiting.insert((position, record.slot));
                }
            }
        }
        Ok(writers)
    }

    fn users(&mut self, buffer: Identity, view: &View) -> &mut Users {
        let (views, span) = (self.0.entry(buffer).or_default(), view.span());
        views.longest = views.longest.max(span.end - span.start);
        views.all.entry(span.start).or_default().entry(*view).or_default()
    }

    pub fn has_run(&mut self, buffer: Identity, write: Use) {
        let users = self.users(buffer, &write.view);
        users.waiting.remove(&(write.position, write.slot));
        users.done.insert((write.position, write.slot));
    }

    /// The writers of bytes in `view` that the order has put on the wrong side of the task at
    /// `position`: those submitted before it that are still waiting, and those after it that have run.
    pub fn turned(&self, buffer: Identity, view: &View, position: usize) -> Vec<Use> {
        let Some(views) = self.0.get(&buffer) else { return Vec::new() };
        let near = views.all.range(view.span().start.saturating_sub(views.longest)..view.span().end);
        let mut turned = Vec::new();
        for (theirs, users) in near.flat_map(|(_, views)| views) {
            let earlier = users.waiting.first().filter(|&&(theirs, _)| theirs < position);
            let later = users.done.last().filter(|&&(theirs, _)| theirs > position);
            if earlier.or(later).is_some() && overlap(view, theirs) {
                turned.extend(earlier.into_iter().chain(later).map(|&(position, slot)| Use {
                    position,
                    slot,
                    view: *theirs,
                }));
            }
        }
        turned.sort_by_key(|it| (it.position, it.slot));
        turned
    }
}
