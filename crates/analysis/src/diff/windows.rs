//! Tells the tasks that were sent other bytes through a window from those where a difference starts.

use std::collections::{BTreeSet, HashMap};

use argtape_abi::comm::{Event, Op};
use argtape_abi::{Slot, Stage, TaskId};
use argtape_flow::{DepFold, Flow, TaskIx};
use argtape_model::{Capture, Progress};

use super::divergence::site_of;
use super::roots::{Root, RunPair};
use super::{Diff, Divergence, Mark};
use crate::Result;
use crate::calls::{Calls, LateSender, NEVER, Replica, late_senders};

/// Where the calls of B part from those of A. Times are B's.
#[derive(Default)]
struct CallDifferences {
    /// By rank and task: its first call that differs, and whether that only read other bytes.
    first: HashMap<(u32, TaskId), (u64, bool)>,
    /// When each copy of a window first got other bytes from another rank.
    sent: HashMap<Replica, u64>,
    /// By rank and task: its last call.
    last: HashMap<(u32, TaskId), u64>,
}

impl CallDifferences {
    fn of(a: &Calls<'_>, b: &Calls<'_>) -> Self {
        let mut expected: HashMap<_, Vec<&Event>> = HashMap::new();
        for call in a.list.iter().rev() {
            let kernel = (a.run(call).rank(), a.task(call).id, call.event.block, call.event.lane);
            expected.entry(kernel).or_default().push(&call.event);
        }
        let shape = |event: &Event| (event.op, event.window, event.peer, event.range());
        let mut differences = Self::default();
        for call in &b.list {
            let event = &call.event;
            let rank = b.run(call).rank();
            let task = b.task(call).id;
            differences.last.insert((rank, task), event.seq);
            let twin = expected.get_mut(&(rank, task, event.block, event.lane)).and_then(Vec::pop);
            let twin = twin.filter(|twin| shape(twin) == shape(event));
            let reads = matches!(event.op, Op::LOAD | Op::GET);
            let writes = matches!(event.op, Op::STORE | Op::PUT);
            if twin.is_some_and(|twin| twin.value == event.value || !(reads || writes)) {
                continue;
            }
            differences.first.entry((rank, task)).or_insert((event.seq, reads && twin.is_some()));
            if writes && u32::from(event.peer) != rank {
                let first = differences.sent.entry(call.copy()).or_insert(NEVER);
                *first = call.landed.min(*first);
            }
        }
        differences
    }

    /// For each task, the last call of its own or of a task that it waits for.
    fn reach(&self, flow: &Flow) -> Vec<u64> {
        let mut reach = vec![0; flow.task_count()];
        let mut latest = DepFold::new(&flow.order, 0, u64::max);
        for &task in flow.order.sequence() {
            let own = self.last.get(&(flow.run.rank(), flow.order.task(task).id)).copied();
            reach[task] = latest.sum(task, |dep| reach[dep]).max(own.unwrap_or(0));
        }
        reach
    }

    fn was_sent(&self, flow: &Flow, task: TaskIx, reach: u64) -> bool {
        let rank = flow.run.rank();
        let meta = flow.run.meta();
        let first = self.first.get(&(rank, flow.order.task(task).id));
        let mut windows = flow.of_task(task).filter_map(|access| meta.window_of(flow.buffer_of(access)?));
        let by = first.map_or(reach, |&(seq, _)| seq);
        first.is_some_and(|&(_, only_read)| only_read)
            || windows
                .any(|window| self.sent.get(&(rank as u16, window as u16)).is_some_and(|&sent| sent < by))
    }
}

/// The slot in which a task takes a window.
fn slot_of(flow: &Flow, task: TaskIx, window: usize) -> Option<Slot> {
    let is_it = |&access: &_| {
        flow.buffer_of(access).and_then(|buffer| flow.run.meta().window_of(buffer)) == Some(window)
    };
    flow.of_task(task).find(is_it).map(|access| flow.access(access).slot)
}

/// The pairs of runs of one dispatch, each with its position and A's flow.
fn of_dispatch(runs: &[RunPair], dispatch: u32) -> impl Iterator<Item = (usize, &Flow)> {
    let flows = runs.iter().map(|run| &*run.trace.flow).enumerate();
    flows.filter(move |(_, flow)| flow.run.dispatch() == dispatch)
}

/// If `sender` explains any roots, adds them to `sent` and returns it as a root, with its run's position.
fn blame(
    runs: &[RunPair],
    dispatch: u32,
    sender: &LateSender,
    sent: &mut BTreeSet<(usize, TaskIx)>,
) -> Option<(usize, Root)> {
    let (at, flow) = of_dispatch(runs, dispatch).find(|(_, flow)| flow.run.rank() == sender.rank)?;
    let task = flow.order.position(sender.task)?;
    let slot = slot_of(flow, task, sender.window)?;
    let mut explains = false;
    for (at, flow) in of_dispatch(runs, dispatch) {
        for root in &runs[at].roots {
            if sender.reaches(flow.run.rank(), flow.order.id(root.task))
                && slot_of(flow, root.task, sender.window).is_some()
            {
                sent.insert((at, root.task));
                explains = true;
            }
        }
    }
    if !explains {
        return None;
    }
    let reason = sender.finding.reason.clone();
    let mut found = Divergence::new(site_of(flow, task), slot, Stage::After, sender.finding.kind, reason);
    found.task_in_b = Some(sender.task);
    Some((at, Root::new(task, found)))
}

/// Moves the roots that were sent other bytes among those that follow, unless no root would be left. A task
/// whose write came too late in only one run becomes the root in place of its reader.
pub(super) fn demote(
    diff: &mut Diff,
    runs: &mut [RunPair],
    [a, b]: [&Capture; 2],
    progress: &Progress,
) -> Result<()> {
    let differing = runs.iter().filter(|run| !run.roots.is_empty()).map(|run| &run.trace.flow.run);
    let dispatches: BTreeSet<u32> =
        differing.filter(|run| !run.meta().windows.is_empty()).map(|run| run.dispatch()).collect();
    let mut sent = BTreeSet::new();
    let mut blamed = Vec::new();
    for dispatch in dispatches {
        let ours = Calls::of(a.runs(), dispatch, progress)?;
        let theirs = Calls::of(b.runs(), dispatch, progress)?;
        let differences = CallDifferences::of(&ours, &theirs);
        for sender in late_senders([&ours, &theirs]) {
            blamed.extend(blame(runs, dispatch, &sender, &mut sent));
        }
        for (at, flow) in of_dispatch(runs, dispatch) {
            let reach = differences.reach(flow);
            let tasks = runs[at].roots.iter().map(|root| root.task);
            sent.extend(
                tasks.filter(|&task| differences.was_sent(flow, task, reach[task])).map(|task| (at, task)),
            );
        }
    }
    if blamed.is_empty() && sent.len() == runs.iter().map(|run| run.roots.len()).sum::<usize>() {
        return Ok(());
    }
    for (at, run) in runs.iter_mut().enumerate() {
        run.demote(&mut diff.follows, |root| sent.contains(&(at, root.task)));
    }
    for (at, sender) in blamed {
        let RunPair { roots, trace, .. } = &mut runs[at];
        if roots.iter().all(|root| root.task != sender.task) {
            diff.follows.retain(|site| *site != sender.divergence.site);
            trace.marks[sender.task] = Mark::Root;
            roots.insert(roots.partition_point(|root| root.task < sender.task), sender);
        }
    }
    Ok(())
}
