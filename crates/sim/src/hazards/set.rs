//! Sets of tasks that share their parts, and the joins that stand for the large ones.

use std::sync::{Arc, OnceLock};

use argtape_abi::TaskId;

/// A union that would take more ids than this to write out is a join.
const MAX_LISTED: usize = if cfg!(test) { 3 } else { 16 };

#[derive(Clone)]
pub(crate) enum Set {
    Task(TaskId),
    Union(Arc<Union>),
}

pub(crate) struct Union {
    parts: Vec<Set>,
    /// How many tasks and joins it takes to write it out.
    ids: usize,
    /// A join gets one when a task first waits for it.
    number: OnceLock<u64>,
}

impl Union {
    fn is_join(&self) -> bool {
        self.ids > MAX_LISTED
    }
}

/// Unions can be nested as deep as a run is long, so they are taken apart in a loop.
impl Drop for Union {
    fn drop(&mut self) {
        while let Some(part) = self.parts.pop() {
            if let Set::Union(union) = part
                && let Some(mut last) = Arc::into_inner(union)
            {
                self.parts.append(&mut last.parts);
            }
        }
    }
}

impl Set {
    pub fn union(mut parts: Vec<Self>) -> Option<Self> {
        parts.dedup_by(|one, other| one.is(other));
        if parts.len() < 2 {
            return parts.pop();
        }
        let ids = parts.iter().map(Self::ids).sum();
        Some(Self::Union(Arc::new(Union { parts, ids, number: OnceLock::new() })))
    }

    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Task(one), Self::Task(other)) => one == other,
            (Self::Union(one), Self::Union(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }

    fn ids(&self) -> usize {
        match self {
            Self::Union(union) if !union.is_join() => union.ids,
            _ => 1,
        }
    }
}

/// What a task or a join waits for. Both lists ascend.
#[derive(Debug, Default)]
pub(crate) struct Waits {
    pub tasks: Vec<TaskId>,
    pub joins: Vec<u64>,
}

impl Waits {
    pub fn sort(&mut self) {
        self.tasks.sort_unstable();
        self.tasks.dedup();
        self.joins.sort_unstable();
        self.joins.dedup();
    }

    /// Adds `sets`. Their joins that have no number yet go to `unnumbered` instead.
    fn add<'a>(&mut self, sets: &'a [Set], unnumbered: &mut Vec<&'a Union>) {
        for set in sets {
            match set {
                Set::Task(task) => self.tasks.push(*task),
                Set::Union(union) if !union.is_join() => self.add(&union.parts, unnumbered),
                Set::Union(union) => match union.number.get() {
                    Some(&number) => self.joins.push(number),
                    None => unnumbered.push(union),
                },
            }
        }
    }
}

/// Numbers the joins of one run, each after those that it holds.
#[derive(Default)]
pub(crate) struct Joiner {
    count: u64,
    /// The joins that the last call was the first to need, with their numbers.
    pub new: Vec<(u64, Waits)>,
}

impl Joiner {
    /// Sets `waits` to the union of `sets`.
    pub fn write_out(&mut self, sets: &[Set], waits: &mut Waits) {
        self.new.clear();
        waits.tasks.clear();
        waits.joins.clear();
        let mut unnumbered = Vec::new();
        waits.add(sets, &mut unnumbered);
        self.number(unnumbered.clone());
        waits.joins.extend(unnumbered.iter().filter_map(|union| union.number.get()));
        waits.sort();
    }

    fn number(&mut self, mut pending: Vec<&Union>) {
        while let Some(&union) = pending.last() {
            if union.number.get().is_some() {
                pending.pop();
                continue;
            }
            let depth = pending.len();
            let mut members = Waits::default();
            members.add(&union.parts, &mut pending);
            if pending.len() == depth {
                members.sort();
                self.new.push((*union.number.get_or_init(|| self.count), members));
                self.count += 1;
            }
        }
    }
}
