//! Finds the writes that share their bytes with no order among them, and who waits for those.

use std::collections::HashMap;
use std::sync::OnceLock;

use argtape_abi::{Role, Slot};
use argtape_model::Kernels;

use crate::accesses::Access;
use crate::flow::{Flow, Group};
use crate::sets::{Part, Set};
use crate::{AccessIx, GroupIx, Result, TaskIx};

/// A group while it grows.
struct GrowingGroup {
    members: Vec<AccessIx>,
    /// The member that the last one to join was not ordered with. The next is likely not to be either.
    unordered_member: AccessIx,
}

struct Finder<'a> {
    flow: &'a Flow,
    groups: Vec<GrowingGroup>,
    group_of: HashMap<AccessIx, usize>,
    budget: u64,
}

/// The groups of a flow in which every view was taken at its word.
pub(crate) fn find(flow: &Flow) -> Result<Vec<Group>> {
    let mut finder =
        Finder { flow, groups: Vec::new(), group_of: HashMap::new(), budget: flow.search_budget() };
    for write in flow.in_order().filter(|&access| flow.access(access).role.writes()) {
        finder.add(write)?;
    }
    let mut groups = Vec::new();
    for GrowingGroup { mut members, .. } in std::mem::take(&mut finder.groups) {
        members.sort_by_key(|&member| (flow.step_of(member), member));
        while finder.starts_with_a_seed(&members) {
            members.remove(0);
        }
        if members.len() > 1 {
            groups.push(Group { members, last: OnceLock::new() });
        }
    }
    Ok(groups)
}

impl Finder<'_> {
    fn unordered(&mut self, earlier: AccessIx, later: AccessIx) -> bool {
        let [earlier, later] = [earlier, later].map(|access| self.flow.access(access).task);
        earlier != later && self.flow.order.waits_for(later, earlier, &mut self.budget) == Some(false)
    }

    /// In-outs can be shared. So can an output, among tasks of one kernel that are told different places.
    fn can_share(&self, one: AccessIx, other: AccessIx) -> Result<bool> {
        let flow = self.flow;
        let [ours, theirs] = [one, other].map(|access| flow.access(access));
        if ours.role != theirs.role || ours.role == Role::Inout {
            return Ok(ours.role == theirs.role);
        }
        let alike = (ours.slot, ours.view) == (theirs.slot, theirs.view)
            && flow.task_of(one).kernels == flow.task_of(other).kernels;
        Ok(alike && flow.integers(ours.task)? != flow.integers(theirs.task)?)
    }

    fn add(&mut self, write: AccessIx) -> Result<()> {
        let flow = self.flow;
        let mut earlier = flow.sets.list(flow.access(write).past);
        while let Some(other) = earlier.pop() {
            let group = self.group_of.get(&other).copied();
            if group.is_some() && group == self.group_of.get(&write).copied() {
                continue;
            }
            let unordered_member = match group {
                Some(group) => self.unordered_member(group, write),
                None => self.unordered(other, write).then_some(other),
            };
            let Some(unordered_member) = unordered_member else { continue };
            if self.can_share(write, unordered_member)? {
                self.join(write, unordered_member);
                // It may be the end of a chain that runs beside this task.
                if group.is_none() {
                    earlier.extend(flow.sets.list(flow.access(other).past));
                }
            }
        }
        Ok(())
    }

    /// A member that `write` does not wait for.
    fn unordered_member(&mut self, group: usize, write: AccessIx) -> Option<AccessIx> {
        let members = std::mem::take(&mut self.groups[group].members);
        let likeliest = self.groups[group].unordered_member;
        let mut all = std::iter::once(likeliest).chain(members.iter().rev().copied());
        let found = all.find(|&member| self.unordered(member, write));
        self.groups[group].members = members;
        found
    }

    fn join(&mut self, write: AccessIx, unordered_member: AccessIx) {
        let [one, other] = [write, unordered_member].map(|access| {
            *self.group_of.entry(access).or_insert_with(|| {
                self.groups.push(GrowingGroup { members: vec![access], unordered_member });
                self.groups.len() - 1
            })
        });
        let size = |group: usize| self.groups[group].members.len();
        let (from, to) = if size(one) <= size(other) { (one, other) } else { (other, one) };
        let moved = std::mem::take(&mut self.groups[from].members);
        self.group_of.extend(moved.iter().map(|&member| (member, to)));
        self.groups[to].members.extend(moved);
        self.groups[to].unordered_member = unordered_member;
    }

    /// Whether the first prepares the bytes for the others: it runs a kernel of its own, and most wait for it. One
    /// that does not then lacks a dependency, and is not its sibling.
    fn starts_with_a_seed(&mut self, members: &[AccessIx]) -> bool {
        let [first, ref others @ ..] = *members else { return false };
        let kernels = self.flow.task_of(first).kernels;
        if others.is_empty() || others.iter().any(|&other| self.flow.task_of(other).kernels == kernels) {
            return false;
        }
        2 * others.iter().filter(|&&other| !self.unordered(first, other)).count() >= others.len()
    }
}

/// The groups that have members in `set`.
pub(crate) fn among(flow: &Flow, set: Set) -> Vec<GroupIx> {
    let mut groups = Vec::new();
    if flow.groups.is_empty() {
        return groups;
    }
    let mut pending = vec![set];
    while let Some(set) = pending.pop() {
        match flow.sets.part(set) {
            Part::Unwritten => {}
            Part::Write(write) => groups.extend(flow.group_of(write)),
            Part::Union(left, right) => match flow.sets.group(set) {
                Some(group) => groups.push(group),
                None if !flow.sets.has_members(set) => {}
                None => pending.extend([left, right]),
            },
        }
    }
    groups.sort_unstable();
    groups.dedup();
    groups
}

/// How many of a group's members a task waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "they read as `Waits::ForAll`")]
pub(crate) enum Waits {
    ForAll,
    ForSome,
    ForNone,
}

/// Answers that, once for all tasks with the same dependencies.
pub(crate) struct Waiting<'a> {
    flow: &'a Flow,
    known: HashMap<(GroupIx, &'a [TaskIx]), Waits>,
    budget: u64,
}

impl<'a> Waiting<'a> {
    pub fn new(flow: &'a Flow) -> Self {
        Self { flow, known: HashMap::new(), budget: flow.search_budget() }
    }

    /// Where the order is unknown, the task is taken to wait.
    pub fn of(&mut self, task: TaskIx, group: GroupIx) -> Waits {
        let flow = self.flow;
        let key = (group, flow.order.graph.of(task));
        if flow.order.is_known(task)
            && let Some(&known) = self.known.get(&key)
        {
            return known;
        }
        let members = &flow.groups[group].members;
        let is_member = |dep: &TaskIx| flow.of_task(*dep).any(|own| flow.group_of(own) == Some(group));
        let mut waits = |member: &AccessIx| {
            let other = flow.access(*member).task;
            other == task || flow.order.waits_for(task, other, &mut self.budget) != Some(false)
        };
        let found = if members.iter().rev().all(&mut waits) {
            Waits::ForAll
        } else if flow.order.graph.parts(task).0.iter().any(is_member) || members.iter().any(waits) {
            Waits::ForSome
        } else {
            Waits::ForNone
        };
        if flow.order.is_known(task) {
            self.known.insert(key, found);
        }
        found
    }
}

impl Flow {
    /// Whether some task of these kernels waits directly for another that writes the same view through `slot`.
    pub fn is_chained(&self, kernels: Kernels, slot: Slot) -> bool {
        let chained = self.chained.get_or_init(|| {
            let inouts = || {
                let inouts = self.in_order().filter(|&access| self.access(access).role == Role::Inout);
                inouts.filter(|&access| self.access(access).buffer.is_some())
            };
            let likeness = |access: AccessIx| {
                let Access { slot, buffer, view, .. } = self.access(access);
                (self.task_of(access).kernels, slot, buffer, view)
            };
            let mut alike: HashMap<_, Vec<TaskIx>> = inouts().map(|it| (likeness(it), Vec::new())).collect();
            for access in self.in_order() {
                if let Some(tasks) = alike.get_mut(&likeness(access)) {
                    tasks.push(self.access(access).task);
                }
            }
            let follows_its_like = |&write: &AccessIx| {
                let task = self.access(write).task;
                let others = &alike[&likeness(write)];
                let earlier =
                    &others[..others.partition_point(|&it| self.order.step(it) < self.step_of(write))];
                // Either list can be as long as the run. A chain's last link is the likeliest.
                if earlier.last().is_some_and(|&last| self.order.waits_directly(task, last)) {
                    return true;
                }
                let is_alike =
                    |dep| self.at(dep, self.access(write).slot).map(likeness) == Some(likeness(write));
                earlier.len() > 1 && self.order.deps(task).iter().copied().any(is_alike)
            };
            let links = inouts().filter(follows_its_like);
            links.map(|link| (self.task_of(link).kernels, self.access(link).slot)).collect()
        });
        chained.contains(&(kernels, slot))
    }

    /// Steps of search for questions of order. Real graphs need about one for each task, edge and slot.
    pub fn search_budget(&self) -> u64 {
        128 * (self.task_count() + self.order.graph.edge_count() + self.access_count()) as u64 + (1 << 22)
    }
}
