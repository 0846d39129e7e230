//! What a task waited for. Where many tasks wait for much the same ones, they share joins.

use std::collections::HashSet;
use std::fmt;
use std::ops::{Deref, Index};
use std::sync::{Arc, OnceLock};

use argtape_abi::TaskId;

/// A join's place among the [`Joins`] of its run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JoinId(u32);

impl JoinId {
    /// The place, from 0.
    pub fn position(self) -> usize {
        self.0 as usize
    }
}

/// A node that stands for a set of tasks.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Join {
    /// The tasks that it names.
    pub tasks: Box<[TaskId]>,
    /// The earlier joins whose tasks it also stands for.
    pub joins: Box<[JoinId]>,
    /// The capture lost it, so it stands for tasks that are unknown.
    pub is_lost: bool,
}

/// The joins of one run. Each comes after those that it holds.
#[derive(Debug, Default)]
pub struct Joins(Vec<Join>);

impl Joins {
    /// Adds a join of `tasks` and of `joins`, which these have given out.
    pub fn push(&mut self, tasks: Box<[TaskId]>, joins: Box<[JoinId]>) -> JoinId {
        self.0.push(Join { tasks, joins, is_lost: false });
        JoinId(self.0.len() as u32 - 1)
    }

    /// Adds a join whose members are unknown.
    pub fn push_lost(&mut self) -> JoinId {
        self.0.push(Join { is_lost: true, ..Join::default() });
        JoinId(self.0.len() as u32 - 1)
    }

    /// All of them, by position.
    pub fn all(&self) -> &[Join] {
        &self.0
    }

    /// `roots` and the joins within them, but for those that are in `entered`. They are added to it.
    pub fn enter(&self, roots: &[JoinId], entered: &mut HashSet<JoinId>) -> Vec<JoinId> {
        let mut found = Vec::new();
        let mut pending = roots.to_vec();
        while let Some(join) = pending.pop() {
            if entered.insert(join) {
                found.push(join);
                pending.extend(&self[join].joins);
            }
        }
        found
    }
}

impl Index<JoinId> for Joins {
    type Output = Join;

    fn index(&self, join: JoinId) -> &Join {
        &self.0[join.position()]
    }
}

/// The tasks that one waited for, each once.
///
/// As a slice it holds them all. Where it has joins, that slice is made on first use and kept, so a pass over a whole
/// run is cheaper through [`Deps::not_entered`] or [`Deps::joins`].
#[derive(Clone)]
pub struct Deps(Form);

#[derive(Clone)]
enum Form {
    One(TaskId),
    Two([TaskId; 2]),
    Listed(Box<[TaskId]>),
    Joined(Box<Joined>),
}

#[derive(Clone)]
struct Joined {
    listed: Box<[TaskId]>,
    joins: Box<[JoinId]>,
    table: Arc<Joins>,
    all: OnceLock<Box<[TaskId]>>,
}

impl Deps {
    /// The `listed` tasks, and those of `joins`, which `table` has given out.
    pub fn joined(listed: &[TaskId], joins: Box<[JoinId]>, table: Arc<Joins>) -> Self {
        Self(Form::Joined(Box::new(Joined { listed: listed.into(), joins, table, all: OnceLock::new() })))
    }

    /// The tasks that it names itself, and not through a join.
    pub fn listed(&self) -> &[TaskId] {
        match &self.0 {
            Form::One(task) => std::slice::from_ref(task),
            Form::Two(tasks) => tasks,
            Form::Listed(tasks) => tasks,
            Form::Joined(joined) => &joined.listed,
        }
    }

    /// The joins that it names, and the table that holds them.
    pub fn joins(&self) -> Option<(&[JoinId], &Arc<Joins>)> {
        match &self.0 {
            Form::Joined(joined) => Some((&joined.joins, &joined.table)),
            _ => None,
        }
    }

    /// Whether the task waited for none.
    pub fn is_empty(&self) -> bool {
        self.listed().is_empty() && self.joins().is_none_or(|(joins, _)| joins.is_empty())
    }

    /// All its tasks, in a list that it does not keep.
    pub fn to_list(&self) -> Vec<TaskId> {
        let mut all = self.not_entered(&mut HashSet::new());
        if self.joins().is_some() {
            all.sort_unstable();
            all.dedup();
        }
        all
    }

    /// Its tasks, some perhaps twice, but for those of the joins in `entered`. Its joins are added to that.
    pub fn not_entered(&self, entered: &mut HashSet<JoinId>) -> Vec<TaskId> {
        let mut tasks = self.listed().to_vec();
        if let Some((joins, table)) = self.joins() {
            for join in table.enter(joins, entered) {
                tasks.extend(&table[join].tasks);
            }
        }
        tasks
    }
}

impl Deref for Deps {
    type Target = [TaskId];

    fn deref(&self) -> &[TaskId] {
        let Form::Joined(joined) = &self.0 else { return self.listed() };
        joined.all.get_or_init(|| self.to_list().into())
    }
}

impl FromIterator<TaskId> for Deps {
    fn from_iter<I: IntoIterator<Item = TaskId>>(tasks: I) -> Self {
        let mut tasks = tasks.into_iter().fuse();
        Self(match (tasks.next(), tasks.next(), tasks.next()) {
            (Some(only), None, _) => Form::One(only),
            (Some(first), Some(second), None) => Form::Two([first, second]),
            (first, second, third) => {
                Form::Listed([first, second, third].into_iter().flatten().chain(tasks).collect())
            }
        })
    }
}

impl From<Vec<TaskId>> for Deps {
    fn from(tasks: Vec<TaskId>) -> Self {
        tasks.into_iter().collect()
    }
}

impl From<Box<[TaskId]>> for Deps {
    fn from(tasks: Box<[TaskId]>) -> Self {
        tasks.into_iter().collect()
    }
}

impl From<&[TaskId]> for Deps {
    fn from(tasks: &[TaskId]) -> Self {
        tasks.iter().copied().collect()
    }
}

impl<const N: usize> From<[TaskId; N]> for Deps {
    fn from(tasks: [TaskId; N]) -> Self {
        tasks.into_iter().collect()
    }
}

impl<'a> IntoIterator for &'a Deps {
    type Item = &'a TaskId;
    type IntoIter = std::slice::Iter<'a, TaskId>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl PartialEq for Deps {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Deps {}

impl fmt::Debug for Deps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
