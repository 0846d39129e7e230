//! Tells the tasks that were sent other bytes through a window from those where a difference starts.

use argtape_flow::{Flow, TaskIx};
use std::collections::{BTreeSet, HashMap};

use argtape_abi::TaskId;
use argtape_abi::comm::{Event, Op};
use argtape_format::{Capture, Progress};

use super::causes::Roots;
use super::{Diff, Mark};
use crate::Result;
use crate::calls::{Calls, NEVER, Replica};

/// Where the calls of B part from those of A. Times are B's.
#[derive(Default)]
struct Parting {
    /// By rank and task: its first call that differs, and whether that only read other bytes.
    first: HashMap<(u32, TaskId), (u64, bool)>,
    /// When each copy of a window first got other bytes from another rank.
    sent: HashMap<Replica, u64>,
    /// By rank and task: its last call.
    last: HashMap<(u32, TaskId), u64>,
}

impl Parting {
    fn of(a: &Calls<'_>, b: &Calls<'_>) -> Self {
        let mut expected: HashMap<_, Vec<&Event>> = HashMap::new();
        for call in a.list.iter().rev() {
            let kernel = (a.run(call).rank(), a.task(call).id, call.event.block, call.event.lane);
            expected.entry(kernel).or_default().push(&call.event);
        }
        let shape = |event: &Event| (event.op, event.window, event.peer, event.range());
        let mut parting = Self::default();
        for call in &b.list {
            let (event, rank, task) = (&call.event, b.run(call).rank(), b.task(call).id);
            parting.last.insert((rank, task), event.seq);
            let twin = expected.get_mut(&(rank, task, event.block, event.lane)).and_then(Vec::pop);
            let twin = twin.filter(|twin| shape(twin) == shape(event));
            let (reads, writes) =
                (matches!(event.op, Op::LOAD | Op::GET), matches!(event.op, Op::STORE | Op::PUT));
            if twin.is_some_and(|twin| twin.value == event.value || !(reads || writes)) {
                continue;
            }
            parting.first.entry((rank, task)).or_insert((event.seq, reads && twin.is_some()));
            if writes && u32::from(event.peer) != rank {
                let first = parting.sent.entry(call.copy()).or_insert(NEVER);
                *first = call.landed.min(*first);
            }
        }
        parting
    }

    /// For each task, the last call of its own or of a task that it waits for.
    fn reach(&self, flow: &Flow) -> Vec<u64> {
        let mut reach = vec![0; flow.task_count()];
        for &task in flow.order.sequence() {
            let own = self.last.get(&(flow.run.rank(), flow.order.task(task).id)).copied();
            let deps = flow.order.deps(task).iter().map(|&dep| reach[dep]);
            reach[task] = deps.chain(own).max().unwrap_or(0);
        }
        reach
    }

    fn was_sent(&self, flow: &Flow, task: TaskIx, reach: u64) -> bool {
        let (rank, meta) = (flow.run.rank(), flow.run.meta());
        let first = self.first.get(&(rank, flow.order.task(task).id));
        let mut windows = flow.of_task(task).filter_map(|access| meta.window_of(flow.buffer_of(access)?));
        let by = first.map_or(reach, |&(seq, _)| seq);
        first.is_some_and(|&(_, only_read)| only_read)
            || windows
                .any(|window| self.sent.get(&(rank as u16, window as u16)).is_some_and(|&sent| sent < by))
    }
}

/// Moves the roots that were sent other bytes among those that follow, unless no root would be left.
/// `roots` has an entry for each of the diff's traces.
pub(super) fn demote(
    diff: &mut Diff,
    roots: &mut [Roots],
    [a, b]: [&Capture; 2],
    progress: &Progress,
) -> Result<()> {
    let suspects = diff.traces.iter().zip(&*roots).filter(|(_, roots)| !roots.roots.is_empty());
    let runs = suspects.map(|(trace, _)| &trace.flow.run).filter(|run| !run.meta().windows.is_empty());
    let mut sent = BTreeSet::new();
    for dispatch in runs.map(|run| run.dispatch()).collect::<BTreeSet<u32>>() {
        let parting =
            Parting::of(&Calls::of(a.runs(), dispatch, progress)?, &Calls::of(b.runs(), dispatch, progress)?);
        for (at, trace) in diff.traces.iter().enumerate().filter(|(_, it)| it.flow.run.dispatch() == dispatch)
        {
            let reach = parting.reach(&trace.flow);
            let tasks = roots[at].roots.iter().map(|root| root.task);
            let tasks = tasks.filter(|&task| parting.was_sent(&trace.flow, task, reach[task]));
            sent.extend(tasks.map(|task| (at, task)));
        }
    }
    if sent.len() == roots.iter().map(|run| run.roots.len()).sum::<usize>() {
        return Ok(());
    }
    for (at, run) in roots.iter_mut().enumerate() {
        let mut was_sent = run.roots.iter().map(|root| sent.contains(&(at, root.task)));
        let followers = run.found.extract_if(.., |_| was_sent.next() == Some(true));
        diff.follows.extend(followers.map(|found| found.site));
        for root in run.roots.extract_if(.., |root| sent.contains(&(at, root.task))) {
            diff.traces[at].marks[root.task] = Mark::Follows;
        }
    }
    Ok(())
}
