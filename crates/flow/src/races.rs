//! Tasks whose views overlap and that no dependency orders, and which of those the graph itself shows to be wrong.

use std::collections::{BTreeMap, HashMap, HashSet};

use argtape_abi::{Role, Slot};
use argtape_model::Kernels;

use crate::accesses::{Evidence, Seen};
use crate::flow::Flow;
use crate::groups::{self, Waiting, Waits};
use crate::labels::Marks;
use crate::sets::{Fold, Part, Set, Sets};
use crate::tally::Tally;
use crate::{AccessIx, GroupIx, Result, TaskIx, sweep};

/// The most pairs of a reader and a member that are searched for a share that is only partly waited for.
const MAX_PAIRS: usize = 1 << 22;

/// What it means that nothing orders two accesses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Conflict {
    /// The later task reads or overwrites what the earlier one writes.
    AfterWrite,
    /// The later task overwrites what the earlier one reads.
    AfterRead,
    /// Both are members of a group, or one reads it after some of its members. That alone is no fault.
    InGroup,
}

/// Two accesses to the same bytes, of which one writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Unordered {
    /// The one that was submitted first.
    pub earlier: AccessIx,
    /// The other.
    pub later: AccessIx,
    /// What it means.
    pub conflict: Conflict,
}

/// What [`Flow::races`] found.
#[derive(Debug, Default)]
pub struct Races {
    /// In the order of the tasks. An access comes with one earlier and one later partner at most.
    pub unordered: Vec<Unordered>,
    /// Slots whose addresses or dependencies are unknown.
    pub unplaced: u64,
    /// The order of some pairs could not be told.
    pub gave_up: bool,
}

/// Looks for a write that no dependency orders with a task.
struct Search<'a> {
    flow: &'a Flow,
    sets: &'a Sets,
    /// Whether the writes come after the task.
    ahead: bool,
    /// For a set of writes, the marks that hold for all of them.
    marks: Fold<'a, Marks>,
    budget: u64,
    gave_up: bool,
}

impl<'a> Search<'a> {
    fn new(flow: &'a Flow, sets: &'a Sets, ahead: bool) -> Self {
        let marks = if ahead {
            Fold::new(sets, [u32::MAX; _], |a: Marks, b| std::array::from_fn(|at| a[at].min(b[at])))
        } else {
            Fold::new(sets, Marks::default(), |a, b| std::array::from_fn(|at| a[at].max(b[at])))
        };
        Self { flow, sets, ahead, marks, budget: flow.search_budget(), gave_up: false }
    }

    /// Whether a landmark lies between `task` and all of `writes`.
    fn is_marked(&mut self, task: TaskIx, writes: Set) -> bool {
        let flow = self.flow;
        let ahead = self.ahead;
        let all = self.marks.sum(writes, &|write| {
            let (first_below, last_above) = flow.order.marks(flow.access(write).task);
            if ahead { last_above } else { first_below }
        });
        let (first_below, last_above) = flow.order.marks(task);
        let (earlier, later) = if ahead { (first_below, all) } else { (all, last_above) };
        earlier.iter().zip(later).any(|(&first, last)| first <= last)
    }

    /// The accesses whose `writes` are all ordered with them by joins, which a search would open again for each.
    fn joined(&mut self, writes: impl Fn(AccessIx) -> Set) -> HashSet<AccessIx> {
        let flow = self.flow;
        if !flow.order.has_joins() {
            return HashSet::new();
        }
        let is_open = |&own: &AccessIx| {
            writes(own).union_index().is_some() && !self.is_marked(flow.access(own).task, writes(own))
        };
        let mut open: Vec<AccessIx> = flow.in_order().filter(is_open).collect();
        // Views that start at the same place have most of their writers in common.
        open.sort_by_key(|&own| (flow.access(own).buffer, flow.view(own).start_offset()));
        let graph = if self.ahead { flow.order.followers() } else { &flow.order.graph };
        let mut tally = Tally::new(flow, graph, self.sets);
        open.into_iter().filter(|&own| tally.reaches_all(flow.access(own).task, writes(own))).collect()
    }

    /// Looking back, it leaves out the members of groups, which have a rule of their own.
    fn unordered(&mut self, task: TaskIx, writes: Set) -> Option<AccessIx> {
        let flow = self.flow;
        let ahead = self.ahead;
        match self.sets.part(writes) {
            Part::Unwritten => None,
            Part::Write(write) if !ahead && flow.group_of(write).is_some() => None,
            Part::Union(..) if self.sets.group(writes).is_some() => None,
            Part::Write(write) => {
                let other = flow.access(write).task;
                let (earlier, later) = if ahead { (task, other) } else { (other, task) };
                let waits = flow.order.waits_for(later, earlier, &mut self.budget);
                self.gave_up |= waits.is_none();
                (waits == Some(false)).then_some(write)
            }
            Part::Union(left, right) => {
                if self.is_marked(task, writes) {
                    return None;
                }
                self.gave_up |= self.budget == 0;
                self.budget = self.budget.checked_sub(1)?;
                self.unordered(task, left).or_else(|| self.unordered(task, right))
            }
        }
    }
}

impl Flow {
    /// The accesses that share bytes with a write and are not ordered with it. No payload is read.
    pub fn races(&self) -> Result<Races> {
        let future = sweep::backward(self);
        let mut behind = Search::new(self, &self.sets, false);
        let mut ahead = Search::new(self, &future.sets, true);
        let joined_behind = behind.joined(|own| self.access(own).past);
        let joined_ahead = ahead.joined(|own| future.found[own]);
        let mut waiting = Waiting::new(self);
        let mut races = Races::default();
        let mut readers: BTreeMap<GroupIx, Vec<AccessIx>> = BTreeMap::new();
        for own in self.in_order().filter(|&own| self.view(own).numel() > 0) {
            let access = self.access(own);
            let lacks_deps = !self.order.is_known(access.task) && self.task_of(own).deps.is_none();
            if access.buffer.is_none() || lacks_deps {
                // An output that no task is known to touch again has no address in a dump, and no race.
                if access.role.reads() || lacks_deps {
                    races.unplaced += 1;
                }
                continue;
            }
            if access.by == Evidence::Address {
                let is_joined = joined_behind.contains(&own);
                let mut found = if is_joined { None } else { behind.unordered(access.task, access.past) };
                for group in groups::among(self, access.past) {
                    match waiting.of(access.task, group) {
                        Waits::ForAll => {}
                        Waits::ForSome if access.role.reads() => readers.entry(group).or_default().push(own),
                        _ if found.is_none() => found = self.member_beside(access.task, group),
                        _ => {}
                    }
                }
                if let Some(write) = found {
                    races.add([write, own], Conflict::AfterWrite);
                }
            }
            if access.role == Role::Input
                && !joined_ahead.contains(&own)
                && let Some(write) = ahead.unordered(access.task, future.found[own])
            {
                let group = self.group_of(write);
                if group.is_none_or(|group| waiting.of(access.task, group) == Waits::ForNone) {
                    races.add([own, write], Conflict::AfterRead);
                }
            }
        }
        for (group, readers) in readers {
            self.add_readers(&mut races, group, &readers)?;
        }
        for group in GroupIx::range(0..self.groups.len()) {
            self.add_members(&mut races, group);
        }
        races.unordered.sort_by_key(|pair| self.step_of(pair.later));
        races.gave_up = behind.gave_up || ahead.gave_up;
        Ok(races)
    }

    /// The latest member that nothing orders with `task`.
    fn member_beside(&self, task: TaskIx, group: GroupIx) -> Option<AccessIx> {
        let mut budget = self.search_budget();
        let mut members = self.groups[group].members.iter().rev().copied();
        members.find(|&member| self.order.are_unordered(task, self.access(member).task, &mut budget))
    }

    /// One pair for each two kernels that run side by side.
    fn add_members(&self, races: &mut Races, group: GroupIx) {
        let mut budget = self.search_budget();
        let mut latest: BTreeMap<Kernels, AccessIx> = BTreeMap::new();
        let mut listed = HashSet::new();
        for &member in &self.groups[group].members {
            let task = self.access(member).task;
            let kernels = self.task_of(member).kernels;
            for (&theirs, &other) in &latest {
                let pair = (theirs.min(kernels), theirs.max(kernels));
                if !listed.contains(&pair)
                    && self.order.are_unordered(self.access(other).task, task, &mut budget)
                {
                    listed.insert(pair);
                    races.add([other, member], Conflict::InGroup);
                }
            }
            latest.insert(kernels, member);
        }
    }

    /// `readers` wait for some of the group.
    fn add_readers(&self, races: &mut Races, group: GroupIx, readers: &[AccessIx]) -> Result<()> {
        let mut kernels = HashSet::new();
        for &reader in readers {
            if kernels.insert(self.task_of(reader).kernels)
                && let Some(member) = self.member_beside(self.access(reader).task, group)
            {
                races.add([member, reader], Conflict::InGroup);
            }
        }
        let mut by_kernel: BTreeMap<Kernels, Vec<AccessIx>> = BTreeMap::new();
        for &member in &self.groups[group].members {
            by_kernel.entry(self.task_of(member).kernels).or_default().push(member);
        }
        let readers: Vec<AccessIx> =
            readers.iter().copied().filter(|&reader| self.access(reader).seen != Seen::Shared).collect();
        for members in by_kernel.values().filter(|members| members.len() * readers.len() <= MAX_PAIRS) {
            for pair in self.shares_partly_waited_for(members, &readers)? {
                races.add(pair, Conflict::AfterWrite);
            }
        }
        Ok(())
    }

    /// Members with the same value in one scalar are often one share: the terms of the same columns, say. Where most
    /// readers wait for whole shares, one that waits for part of a share lacks a dependency.
    fn shares_partly_waited_for(
        &self,
        members: &[AccessIx],
        readers: &[AccessIx],
    ) -> Result<Vec<[AccessIx; 2]>> {
        let mut shares: BTreeMap<Slot, HashMap<u64, Vec<usize>>> = BTreeMap::new();
        for (at, &member) in members.iter().enumerate() {
            for (slot, value) in self.integers(self.access(member).task)? {
                shares.entry(slot).or_default().entry(value).or_default().push(at);
            }
        }
        shares.retain(|_, shares| (2..members.len()).contains(&shares.len()));
        if shares.is_empty() {
            return Ok(Vec::new());
        }
        let mut budget = self.search_budget();
        let mut waited = Vec::new();
        for &reader in readers {
            let task = self.access(reader).task;
            let waits =
                |&member: &AccessIx| self.order.waits_for(task, self.access(member).task, &mut budget);
            let waits: Vec<bool> = members.iter().map(waits).map(|waits| waits != Some(false)).collect();
            if waits.contains(&true) && waits.contains(&false) {
                waited.push((reader, waits));
            }
        }
        let lacking = |shares: &HashMap<u64, Vec<usize>>| {
            let lacks = |(reader, waits): &(AccessIx, Vec<bool>)| {
                let begun = shares.values().filter(|share| share.iter().any(|&at| waits[at]));
                Some([members[*begun.flatten().filter(|&&at| !waits[at]).min()?], *reader])
            };
            waited.iter().filter_map(lacks).collect::<Vec<_>>()
        };
        let fewest = shares.values().map(lacking).min_by_key(Vec::len).unwrap_or_default();
        Ok(if 3 * fewest.len() <= waited.len() { fewest } else { Vec::new() })
    }
}

impl Races {
    fn add(&mut self, [earlier, later]: [AccessIx; 2], conflict: Conflict) {
        self.unordered.push(Unordered { earlier, later, conflict });
    }
}
