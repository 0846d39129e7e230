//! The critical path.

use argtape_abi::TaskId;
use argtape_model::{JoinId, Task, TaskTable};
use serde::Serialize;

/// The chain of dependent tasks with the most kernel time. No number of cores runs the program faster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CriticalPath {
    /// The chain, first to last.
    pub tasks: Vec<TaskId>,
    /// Its time in kernels.
    pub nanoseconds: u64,
    /// From the run's first kernel's start to its last one's end.
    pub run_nanoseconds: u64,
    /// The time that schedulers spent recording, which no kernel's time includes.
    pub recording_nanoseconds: u64,
}

pub(super) fn critical_path(tasks: &TaskTable) -> Option<CriticalPath> {
    // For each task: the longest chain that ends in it, and the task before it there. A dependency
    // is submitted first, so one pass in the table's order will do.
    let mut chains: Vec<(u64, Option<usize>)> = Vec::with_capacity(tasks.len());
    // For each join so far, the longest of its tasks' chains. They come in the order in which tasks need them.
    let mut joined: Vec<Option<(u64, usize)>> = Vec::new();
    for task in tasks.iter() {
        let longest = |deps: &[TaskId], joins: &[JoinId], joined: &[Option<(u64, usize)>]| {
            let listed = deps.iter().filter_map(|&dep| tasks.position(dep));
            let listed = listed.filter_map(|at| Some((chains.get(at)?.0, at)));
            listed.chain(joins.iter().filter_map(|join| *joined.get(join.position())?)).max()
        };
        let before = task.deps.as_ref().and_then(|deps| {
            let Some((joins, table)) = deps.joins() else { return longest(deps, &[], &[]) };
            let needed = joins.iter().max().map_or(0, |last| last.position() + 1);
            for join in table.all().get(joined.len()..needed).unwrap_or_default() {
                joined.push(longest(&join.tasks, &join.joins, &joined));
            }
            longest(deps.listed(), joins, &joined)
        });
        let before = before.map(|(_, at)| at);
        let own = task.timing.as_ref().map_or(0, |timing| timing.duration());
        chains.push((own.saturating_add(before.map_or(0, |at| chains[at].0)), before));
    }
    let last = (0..chains.len()).max_by_key(|&at| chains[at].0)?;
    let mut path: Vec<TaskId> =
        std::iter::successors(Some(last), |&at| chains[at].1).map(|at| tasks[at].id).collect();
    path.reverse();

    let timings = || tasks.iter().filter_map(|task: &Task| task.timing.as_deref());
    let spans = || timings().flat_map(|timing| &timing.spans);
    Some(CriticalPath {
        tasks: path,
        nanoseconds: chains[last].0,
        run_nanoseconds: spans()
            .map(|span| span.end)
            .max()?
            .saturating_sub(spans().map(|span| span.start).min()?),
        recording_nanoseconds: timings().fold(0, |sum, timing| sum.saturating_add(timing.recording)),
    })
}

#[cfg(test)]
mod tests {
    use argtape_model::{Span, Timing};

    use super::*;

    #[test]
    fn the_path_follows_the_slower_side_of_a_diamond() {
        let task = |id: u64, deps: &[u64], start, end| {
            let mut task = Task::new(TaskId(id));
            let mut timing = Timing::default();
            timing.spans.push(Span::new(0, start, end));
            task.deps = Some(deps.iter().copied().map(TaskId).collect());
            task.timing = Some(timing.into());
            task
        };
        let tasks =
            vec![task(0, &[], 0, 10), task(1, &[0], 10, 50), task(2, &[0], 10, 15), task(3, &[1, 2], 60, 61)];
        let path = critical_path(&TaskTable::new(tasks)).unwrap();
        assert_eq!(
            (path.tasks, path.nanoseconds, path.run_nanoseconds),
            ([0, 1, 3].map(TaskId).into(), 51, 61)
        );
    }
}
