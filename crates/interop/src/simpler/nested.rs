//! The tasks inside a Graph, of which `deps.json` lists only the outer task.

use std::collections::HashMap;

use argtape_abi::TaskId;
use argtape_model::Task;

use super::deps::{Deps, Submit};

/// An inner task is in this ring. Its local id is the outer task's, then its node's number.
const INNER_RING: u64 = 1;
const NODE_BITS: u32 = 10;
/// Later releases put this in the top two bits, the outer task in the rest of the high half, and the node in the low.
const INNER_SPACE: u64 = 1;

/// The recorded tasks of each Graph.
#[derive(Debug, Default)]
pub(super) struct Nested {
    /// By outer task, in the order of their nodes, which is the order in which they were submitted.
    inner: HashMap<TaskId, Vec<TaskId>>,
}

impl Nested {
    /// `tasks` are sorted by id.
    pub(super) fn find(deps: &Deps, tasks: &[Task]) -> Self {
        let mut nested = Self::default();
        for task in tasks {
            let Some((outer, _)) = outer_and_node(task.id) else { continue };
            if deps.task(outer).is_some_and(Submit::is_idle) && deps.position(task.id).is_none() {
                nested.inner.entry(outer).or_default().push(task.id);
            }
        }
        nested
    }

    /// The recorded tasks inside `outer`; none if it is no Graph.
    pub(super) fn inside(&self, outer: TaskId) -> &[TaskId] {
        self.inner.get(&outer).map_or(&[], Vec::as_slice)
    }

    /// The outer task of `id`, and how many recorded tasks come before `id` in it.
    pub(super) fn place(&self, id: TaskId) -> Option<(TaskId, usize)> {
        let (outer, _) = outer_and_node(id)?;
        Some((outer, self.inside(outer).binary_search(&id).ok()?))
    }

    /// The Graph's first node, if it is recorded. It can read nothing but the outer task's tensors.
    pub(super) fn first_node(&self, outer: TaskId) -> Option<TaskId> {
        self.inside(outer).first().copied().filter(|&id| matches!(outer_and_node(id), Some((_, 0))))
    }
}

fn outer_and_node(TaskId(id): TaskId) -> Option<(TaskId, u32)> {
    let low = id as u32;
    if id >> 62 == INNER_SPACE {
        return Some((TaskId(id << 2 >> 34), low));
    }
    (id >> 32 == INNER_RING).then(|| (TaskId((low >> NODE_BITS).into()), low % (1 << NODE_BITS)))
}
