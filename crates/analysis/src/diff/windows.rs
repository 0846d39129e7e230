//! Tells the tasks that were sent other bytes through a window from those where a difference starts.

use argtape_flow::{DepFold, Flow, TaskIx};
use std::collections::{BTreeSet, HashMap};

use argtape_abi::comm::{Event, Op};
use argtape_abi::{Slot, Stage, TaskId};
use argtape_model::{Capture, Progress};

use super::causes::{Class, Root, Roots};
use super::{Diff, Divergence, Mark};
use crate::calls::{Calls, LateSender, NEVER, Replica, late_senders};
use crate::{Result, Site};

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
            let event = &call.event;
            let rank = b.run(call).rank();
            let task = b.task(call).id;
            parting.last.insert((rank, task), event.seq);
            let twin = expected.get_mut(&(rank, task, event.block, event.lane)).and_then(Vec::pop);
            let twin = twin.filter(|twin| shape(twin) == shape(event));
            let reads = matches!(event.op, Op::LOAD | Op::GET);
            let writes = matches!(event.op, Op::STORE | Op::PUT);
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

/// A late sender as a root: the position of its trace, its task and what is said of it.
type Blamed = (usize, TaskIx, Divergence);

/// If `sender` explains any roots, adds them to `sent` and returns it as a root.
fn blame(
    diff: &Diff,
    roots: &[Roots],
    dispatch: u32,
    sender: &LateSender,
    sent: &mut BTreeSet<(usize, TaskIx)>,
) -> Option<Blamed> {
    let flows = || {
        diff.traces
            .iter()
            .map(|trace| &trace.flow)
            .enumerate()
            .filter(|(_, flow)| flow.run.dispatch() == dispatch)
    };
    let (at, flow) = flows().find(|(_, flow)| flow.run.rank() == sender.rank)?;
    let task = flow.order.position(sender.task)?;
    let slot = slot_of(flow, task, sender.window)?;
    let mut explains = false;
    for (at, flow) in flows() {
        for root in &roots[at].roots {
            if sender.reaches(flow.run.rank(), flow.order.task(root.task).id)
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
    let site = Site::new(&flow.run, flow.order.task(task));
    let mut found =
        Divergence::new(site, slot, Stage::After, sender.finding.kind, sender.finding.reason.clone());
    found.task_in_b = Some(sender.task);
    Some((at, task, found))
}

/// Moves the roots that were sent other bytes among those that follow, unless no root would be left. A task
/// whose write came too late in only one run becomes the root in place of its reader.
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
    let mut blamed = Vec::new();
    for dispatch in runs.map(|run| run.dispatch()).collect::<BTreeSet<u32>>() {
        let ours = Calls::of(a.runs(), dispatch, progress)?;
        let theirs = Calls::of(b.runs(), dispatch, progress)?;
        let parting = Parting::of(&ours, &theirs);
        for sender in late_senders([&ours, &theirs]) {
            blamed.extend(blame(diff, roots, dispatch, &sender, &mut sent));
        }
        for (at, trace) in diff.traces.iter().enumerate().filter(|(_, it)| it.flow.run.dispatch() == dispatch)
        {
            let reach = parting.reach(&trace.flow);
            let tasks = roots[at].roots.iter().map(|root| root.task);
            let tasks = tasks.filter(|&task| parting.was_sent(&trace.flow, task, reach[task]));
            sent.extend(tasks.map(|task| (at, task)));
        }
    }
    if blamed.is_empty() && sent.len() == roots.iter().map(|run| run.roots.len()).sum::<usize>() {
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
    for (at, task, found) in blamed {
        if roots[at].roots.iter().all(|root| root.task != task) {
            diff.follows.retain(|site| *site != found.site);
            diff.traces[at].marks[task] = Mark::Root;
            let place = roots[at].roots.partition_point(|root| root.task < task);
            roots[at].roots.insert(
                place,
                Root { task, class: Class::Program, below_another: false, received: Box::default() },
            );
            roots[at].found.insert(place, found);
        }
    }
    Ok(())
}
