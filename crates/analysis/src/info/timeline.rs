//! The critical path.

use argtape_abi::TaskId;
use argtape_flow::{DepFold, Order, TaskIx};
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

pub(super) fn critical_path(order: &Order) -> Option<CriticalPath> {
    // For each task: the longest chain that ends in it, and the task before it there.
    let mut chains: Vec<(u64, Option<TaskIx>)> = vec![(0, None); order.sequence().len()];
    let mut longest = DepFold::new(order, (0, None), Ord::max);
    for &task in order.sequence() {
        let (above, before) = longest.sum(task, |dep| (chains[dep].0, Some(dep)));
        let own = order.task(task).timing.as_ref().map_or(0, |timing| timing.duration());
        chains[task] = (own.saturating_add(above), before);
    }
    let last = TaskIx::range(0..chains.len()).max_by_key(|&task| chains[task].0)?;
    let mut tasks: Vec<TaskId> =
        std::iter::successors(Some(last), |&task| chains[task].1).map(|task| order.id(task)).collect();
    tasks.reverse();

    let timings = || order.tasks().filter_map(|task| task.timing.as_deref());
    let spans = || timings().flat_map(|timing| &timing.spans);
    let start = spans().map(|span| span.start).min()?;
    Some(CriticalPath {
        tasks,
        nanoseconds: chains[last].0,
        run_nanoseconds: spans().map(|span| span.end).max()?.saturating_sub(start),
        recording_nanoseconds: timings().fold(0, |sum, timing| sum.saturating_add(timing.recording)),
    })
}

#[cfg(test)]
mod tests {
    use argtape_model::{MemorySource, Run, Span, Task, Timing};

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
        let mut source = MemorySource::new("diamond");
        for task in
            [task(0, &[], 0, 10), task(1, &[0], 10, 50), task(2, &[0], 10, 15), task(3, &[1, 2], 60, 61)]
        {
            source.push(task, Vec::new());
        }
        let path = critical_path(&Order::of(&Run::new(source)).unwrap()).unwrap();
        assert_eq!(
            (path.tasks, path.nanoseconds, path.run_nanoseconds),
            ([0, 1, 3].map(TaskId).into(), 51, 61)
        );
    }
}
