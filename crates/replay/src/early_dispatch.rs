//! Whether a task waits for one that lets it be dispatched early. Its inputs may then be recorded too soon.

use argtape_abi::TaskId;
use argtape_model::{JoinId, Run, Task};
use parking_lot::Mutex;

use crate::Result;

/// Answers for the tasks of one run. It opens each join once, and needs no flow.
#[derive(Default)]
pub(crate) struct EarlyDispatch {
    /// For the run's first joins: whether any of their tasks allows early dispatch.
    joins: Mutex<Vec<bool>>,
}

impl EarlyDispatch {
    pub fn reaches(&self, run: &Run, task: &Task) -> Result<bool> {
        let Some(deps) = &task.deps else { return Ok(false) };
        let Some((joins, table)) = deps.joins() else { return any_is_early(run, deps.listed(), &[], &[]) };
        let mut known = self.joins.lock();
        // A join comes after those that it holds.
        let needed = joins.iter().map(|join| join.position() + 1).max().unwrap_or(0);
        for join in table.all().iter().take(needed).skip(known.len()) {
            let is_early = any_is_early(run, &join.tasks, &join.joins, &known)?;
            known.push(is_early);
        }
        any_is_early(run, deps.listed(), joins, &known)
    }
}

fn any_is_early(run: &Run, tasks: &[TaskId], joins: &[JoinId], known: &[bool]) -> Result<bool> {
    for &task in tasks {
        if run.task(task)?.is_some_and(|task| task.early_dispatch) {
            return Ok(true);
        }
    }
    Ok(joins.iter().any(|join| known.get(join.position()) == Some(&true)))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use argtape_model::{Deps, Joins, MemorySource};

    use super::*;

    /// Opening every join for every task would take over a billion steps.
    #[test]
    fn an_early_task_is_found_through_a_long_chain_of_joins() {
        const TASKS: u64 = 50_000;
        const EARLY: u64 = TASKS - 3;
        let mut table = Joins::default();
        let mut up_to: Vec<JoinId> = Vec::new();
        let mut source = MemorySource::new("cache");
        for id in 0..TASKS {
            up_to.push(table.push([TaskId(id)].into(), up_to.last().copied().into_iter().collect()));
            let mut task = Task::new(TaskId(id));
            task.early_dispatch = id == EARLY;
            source.push(task, Vec::new());
        }
        let table = Arc::new(table);
        let run = Run::new(source);
        let early = EarlyDispatch::default();
        let is_reached = |&id: &u64| {
            let mut reader = Task::new(TaskId(TASKS));
            reader.deps = Some(Deps::joined(&[], [up_to[id as usize]].into(), table.clone()));
            early.reaches(&run, &reader).unwrap()
        };
        assert_eq!((0..TASKS).filter(is_reached).collect::<Vec<_>>(), [EARLY, EARLY + 1, EARLY + 2]);
    }
}
