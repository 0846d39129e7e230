//! Sets of writes that share their parts.
//!
//! When n tasks each write a row and n others read the whole matrix, lists of writers would take
//! n squared entries. Here such a set is one node of a graph, and costs at most log n new nodes.

use std::collections::HashMap;

use crate::{AccessIx, GroupIx};

/// A set of writes: nothing, one write, or the union of two sets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Set(u32);

/// What a [`Set`] is made of.
pub enum Part {
    /// Bytes that no task wrote.
    Unwritten,
    /// One write.
    Write(AccessIx),
    /// Two sets.
    Union(Set, Set),
}

impl Set {
    /// Bytes that no task wrote.
    pub const UNWRITTEN: Self = Self(u32::MAX);
    const UNION: u32 = 1 << 31;

    pub(crate) fn write(access: AccessIx) -> Self {
        Self(access.0)
    }

    pub(crate) fn union_index(self) -> Option<usize> {
        (self != Self::UNWRITTEN && self.0 >= Self::UNION).then(|| (self.0 - Self::UNION) as usize)
    }
}

/// The unions of one run. None is nested more than logarithmically deep.
#[derive(Debug, Default)]
pub struct Sets {
    unions: Vec<(Set, Set)>,
    has_unwritten: Vec<bool>,
    /// The unions that hold members of one group and nothing else.
    groups: HashMap<Set, GroupIx>,
    /// For each union, whether it holds a member of a group; empty in a run with none.
    has_members: Vec<bool>,
}

impl Sets {
    /// What `set` is made of.
    pub fn part(&self, set: Set) -> Part {
        match set.union_index().map(|at| self.unions[at]) {
            Some((left, right)) => Part::Union(left, right),
            None if set == Set::UNWRITTEN => Part::Unwritten,
            None => Part::Write(AccessIx(set.0)),
        }
    }

    /// Whether some of its bytes have no writer.
    pub fn has_unwritten(&self, set: Set) -> bool {
        set.union_index().map_or(set == Set::UNWRITTEN, |at| self.has_unwritten[at])
    }

    pub(crate) fn union(&mut self, left: Set, right: Set) -> Set {
        if left == right {
            return left;
        }
        self.has_unwritten.push(self.has_unwritten(left) || self.has_unwritten(right));
        self.unions.push((left, right));
        Set(Set::UNION + self.unions.len() as u32 - 1)
    }

    pub(crate) fn union_of_all(&mut self, sets: &[Set]) -> Set {
        if sets.len() < 2 {
            return sets.first().copied().unwrap_or(Set::UNWRITTEN);
        }
        let (left, right) = sets.split_at(sets.len() / 2);
        let left = self.union_of_all(left);
        let right = self.union_of_all(right);
        self.union(left, right)
    }

    pub(crate) fn union_of_members(&mut self, left: Set, right: Set, group: GroupIx) -> Set {
        let union = self.union(left, right);
        self.groups.insert(union, group);
        union
    }

    pub(crate) fn union_count(&self) -> usize {
        self.unions.len()
    }

    pub(crate) fn mark_members(&mut self, is_member: impl Fn(AccessIx) -> bool) {
        for at in 0..self.unions.len() {
            let holds_one = |set| match self.part(set) {
                Part::Write(write) => is_member(write),
                _ => self.has_members(set),
            };
            let (left, right) = self.unions[at];
            self.has_members.push(holds_one(left) || holds_one(right));
        }
    }

    /// Whether this is a union that holds a member of some group.
    pub(crate) fn has_members(&self, set: Set) -> bool {
        set.union_index().is_some_and(|at| self.has_members.get(at) == Some(&true))
    }

    /// The group, if this union holds only its members.
    pub(crate) fn group(&self, set: Set) -> Option<GroupIx> {
        self.groups.get(&set).copied()
    }

    /// Calls `visit` with the writes of `set`, but for those in unions for which `enter` is false.
    pub fn walk(&self, set: Set, enter: &mut impl FnMut(Set) -> bool, visit: &mut impl FnMut(AccessIx)) {
        match self.part(set) {
            Part::Write(access) => visit(access),
            Part::Union(left, right) if enter(set) => {
                self.walk(left, enter, visit);
                self.walk(right, enter, visit);
            }
            _ => {}
        }
    }

    /// The writes of `set`, each once.
    pub fn list(&self, set: Set) -> Vec<AccessIx> {
        let mut writes = Vec::new();
        self.walk(set, &mut |_| true, &mut |access| writes.push(access));
        writes.sort_unstable();
        writes.dedup();
        writes
    }
}

/// Sums a value over the writes of sets, and remembers each union's sum.
pub struct Fold<'a, T> {
    sets: &'a Sets,
    sums: Vec<Option<T>>,
    unwritten: T,
    add: fn(T, T) -> T,
}

impl<'a, T: Copy> Fold<'a, T> {
    /// `add` must not care for order or repeats, as `max` and `or` do not.
    pub fn new(sets: &'a Sets, unwritten: T, add: fn(T, T) -> T) -> Self {
        Self { sets, sums: vec![None; sets.unions.len()], unwritten, add }
    }

    /// `value` must give the same for a write whenever it is asked.
    pub fn sum(&mut self, set: Set, value: &impl Fn(AccessIx) -> T) -> T {
        let Some(at) = set.union_index() else {
            return if set == Set::UNWRITTEN { self.unwritten } else { value(AccessIx(set.0)) };
        };
        if let Some(sum) = self.sums[at] {
            return sum;
        }
        let (left, right) = self.sets.unions[at];
        let sum = (self.add)(self.sum(left, value), self.sum(right, value));
        *self.sums[at].insert(sum)
    }
}
