//! Who wrote and who read the bytes of each window, and when.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use argtape_abi::comm::{Op, Update};
use argtape_flow::{AccessIx, Flow, TaskIx};

use super::history::{History, Moment};
use super::step::At;
use crate::calls::{Calls, NEVER, Replica};

#[derive(Clone, Copy)]
pub(super) struct Write {
    /// The writer's slot that holds the window.
    pub at: At,
    /// `None` for a task that declares the slot as an output.
    pub call: Option<Op>,
    adds: bool,
}

/// Bytes that one call, or one slot, reads.
pub(super) struct Read {
    pub copy: Replica,
    pub bytes: Range<u64>,
    pub moment: Moment,
    pub call: Option<Op>,
}

/// The windows of the runs of one dispatch.
#[derive(Default)]
pub(super) struct Windows {
    /// For each copy: the calls and the plain tasks that wrote it; and the tasks that make calls and
    /// declare it as an output, which may have written it through a pointer or not at all.
    histories: HashMap<Replica, [History<Write>; 2]>,
    /// By run and task: how many calls there had been at its dispatch, and at its end.
    pub spans: HashMap<(usize, TaskIx), [u64; 2]>,
    /// By run, task and window.
    pub reads: HashMap<(usize, TaskIx, u16), Vec<Read>>,
    /// Puts that add, whose earlier writes have been followed.
    summed: HashSet<(Replica, u64, Moment)>,
}

/// The number of the window that an access is a view of.
pub(super) fn window_of(flow: &Flow, access: AccessIx) -> Option<u16> {
    flow.run.meta().window_of(flow.buffer_of(access)?)?.try_into().ok()
}

impl Windows {
    pub fn of(calls: &Calls<'_>, flows: &[OnceCell<Flow>]) -> Self {
        let mut windows = Self::default();
        let mut writes: HashMap<Replica, [Vec<_>; 2]> = HashMap::new();
        let mut ends = HashMap::new();
        for call in &calls.list {
            let run = call.run as usize;
            let event = call.event;
            let copy = call.copy();
            let task = TaskIx::new(call.task as usize);
            let Some(flow) = flows[run].get() else { continue };
            ends.insert((run, task), event.seq + 1);
            match event.op {
                Op::LOAD | Op::GET => {
                    let seq = if event.op == Op::LOAD { event.origin.min(event.seq) } else { event.seq };
                    let read =
                        Read { copy, bytes: event.range(), moment: (2 * seq + 1, 0), call: Some(event.op) };
                    windows.reads.entry((run, task, event.window)).or_default().push(read);
                }
                Op::STORE | Op::PUT if call.landed != NEVER => {
                    let slot = flow.of_task(task).find(|&own| window_of(flow, own) == Some(event.window));
                    let adds = event.op == Op::PUT && event.mode == Update::Add as u8;
                    let write = slot.map(|slot| Write { at: (run, slot), call: Some(event.op), adds });
                    let landed = (2 * call.landed + 1, 0);
                    let [sure, _] = writes.entry(copy).or_default();
                    sure.extend(write.map(|write| (landed, event.range(), write)));
                }
                _ => {}
            }
        }
        let job = flows.iter().enumerate().filter(|&(run, _)| calls.tables.contains_key(&(run as u32)));
        for (run, flow) in job.filter_map(|(run, flow)| Some((run, flow.get()?))) {
            let tasks = TaskIx::range(0..flow.task_count()).map(|task| (task, flow.order.task(task)));
            let ended = tasks.filter_map(|(at, task)| Some((task.completed?, *ends.get(&(run, at))?)));
            let mut clock: BTreeMap<u64, u64> = ended.collect();
            let mut latest = 0;
            for end in clock.values_mut() {
                latest = latest.max(*end);
                *end = latest;
            }
            for access in flow.in_order() {
                let Some(window) = window_of(flow, access) else { continue };
                let at = flow.access(access).task;
                let task = flow.task_of(access);
                let start =
                    clock.range(..task.dispatched.unwrap_or(u64::MAX)).next_back().map_or(0, |(_, &end)| end);
                windows.spans.insert((run, at), [start, ends.get(&(run, at)).copied().unwrap_or(start)]);
                if flow.access(access).role.writes() {
                    let write = Write { at: (run, access), call: None, adds: false };
                    let moment = (2 * start, flow.order.step(at));
                    let runs = flow.view(access).footprint().runs().map(|bytes| (moment, bytes, write));
                    let copy = (flow.run.rank() as u16, window);
                    let [sure, possible] = writes.entry(copy).or_default();
                    if task.communicates {
                        possible.extend(runs);
                    } else {
                        sure.extend(runs);
                    }
                }
            }
        }
        windows.histories =
            writes.into_iter().map(|(copy, writes)| (copy, writes.map(History::new))).collect();
        windows
    }

    /// Calls `found` with each write that `read` holds bytes of. Returns whether some have no sure writer.
    pub fn sources(
        &mut self,
        read: &Read,
        skip: impl Fn(&Write) -> bool,
        mut found: impl FnMut(Write),
    ) -> bool {
        let Some([sure, possible]) = self.histories.get(&read.copy) else { return true };
        let mut unwritten = false;
        for (bytes, writes) in sure.before(read.bytes.clone(), read.moment) {
            let mut earlier = writes.iter().rev();
            while let Some(&(moment, write)) = earlier.next() {
                found(write);
                if !(write.adds && self.summed.insert((read.copy, bytes.start, moment))) {
                    break;
                }
                unwritten |= earlier.len() == 0;
            }
            for (_, maybe) in possible.before(bytes, read.moment) {
                let last = maybe.iter().rev().find(|(_, write)| !skip(write));
                let newer = last.filter(|(moment, _)| writes.last().is_none_or(|(sure, _)| moment > sure));
                if let Some(&(_, write)) = newer {
                    found(write);
                }
                unwritten |= writes.is_empty() && newer.is_none();
            }
        }
        unwritten
    }
}
