//! Following the bytes of a window from rank to rank, by the calls that moved them.

use argtape_flow::{AccessIx, Flow, TaskIx};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use argtape_abi::Stage;
use argtape_abi::comm::{Op, Update};
use rangemap::RangeSet;

use super::{At, RunInput, Step, Tracer};
use crate::calls::{Calls, History, Moment, NEVER, Replica};
use crate::{Evidence, Result, Site};
use argtape_flow::locate;

#[derive(Clone, Copy)]
struct Write {
    /// The writer's slot that holds the window.
    at: At,
    /// `None` for a task that declares the slot as an output.
    call: Option<Op>,
    adds: bool,
}

/// Bytes that one call, or one slot, reads.
struct Read {
    copy: Replica,
    bytes: Range<u64>,
    moment: Moment,
    call: Option<Op>,
}

/// The windows of the runs of one dispatch.
#[derive(Default)]
pub(super) struct Windows {
    /// For each copy: the calls and the plain tasks that wrote it; and the tasks that make calls and
    /// declare it as an output, which may have written it through a pointer or not at all.
    histories: HashMap<Replica, [History<Write>; 2]>,
    /// By run and task: how many calls there had been at its dispatch, and at its end.
    spans: HashMap<(usize, TaskIx), [u64; 2]>,
    /// By run, task and window.
    reads: HashMap<(usize, TaskIx, u16), Vec<Read>>,
    /// Puts that add, whose earlier writes have been followed.
    summed: HashSet<(Replica, u64, Moment)>,
}

/// The number of the window that an access is a view of.
pub(super) fn window_of(flow: &Flow, access: AccessIx) -> Option<u16> {
    flow.run.meta().window_of(flow.buffer_of(access)?)?.try_into().ok()
}

impl Windows {
    fn of(calls: &Calls<'_>, flows: &[Option<Flow>]) -> Self {
        let mut windows = Self::default();
        let mut writes: HashMap<Replica, [Vec<_>; 2]> = HashMap::new();
        let mut ends = HashMap::new();
        for call in &calls.list {
            let (run, event, copy) = (call.run as usize, call.event, call.copy());
            let task = TaskIx::new(call.task as usize);
            let Some(flow) = &flows[run] else { continue };
            ends.insert((run, task), event.seq + 1);
            let read = |seq: u64| Read {
                copy,
                bytes: event.range(),
                moment: (2 * seq + 1, 0),
                call: Some(event.op),
            };
            match event.op {
                Op::LOAD | Op::GET => {
                    let seq = if event.op == Op::LOAD { event.origin.min(event.seq) } else { event.seq };
                    windows.reads.entry((run, task, event.window)).or_default().push(read(seq));
                }
                Op::STORE | Op::PUT if call.landed != NEVER => {
                    let slot = flow.of_task(task).find(|&own| window_of(flow, own) == Some(event.window));
                    let adds = event.op == Op::PUT && event.mode == Update::Add as u8;
                    let write = slot.map(|slot| Write { at: (run, slot), call: Some(event.op), adds });
                    let landed = (2 * call.landed + 1, 0);
                    writes.entry(copy).or_default()[0]
                        .extend(write.map(|write| (landed, event.range(), write)));
                }
                _ => {}
            }
        }
        let job = flows.iter().enumerate().filter(|&(run, _)| calls.tables.contains_key(&(run as u32)));
        for (run, flow) in job.filter_map(|(run, flow)| Some((run, flow.as_ref()?))) {
            let tasks = TaskIx::range(0..flow.task_count()).map(|task| (task, flow.order.task(task)));
            let ended = tasks.filter_map(|(at, task)| Some((task.completed?, *ends.get(&(run, at))?)));
            let mut clock: BTreeMap<u64, u64> = ended.collect();
            clock.values_mut().fold(0, |latest, end| {
                *end = latest.max(*end);
                *end
            });
            for access in flow.in_order() {
                let Some(window) = window_of(flow, access) else { continue };
                let (at, task) = (flow.access(access).task, flow.task_of(access));
                let start =
                    clock.range(..task.dispatched.unwrap_or(u64::MAX)).next_back().map_or(0, |(_, &end)| end);
                windows.spans.insert((run, at), [start, ends.get(&(run, at)).copied().unwrap_or(start)]);
                if flow.access(access).role.writes() {
                    let write = Write { at: (run, access), call: None, adds: false };
                    let moment = (2 * start, flow.order.step(at));
                    let runs = flow.view(access).footprint().runs().map(|bytes| (moment, bytes, write));
                    writes.entry((flow.run.rank() as u16, window)).or_default()
                        [usize::from(task.communicates)]
                    .extend(runs);
                }
            }
        }
        windows.histories =
            writes.into_iter().map(|(copy, writes)| (copy, writes.map(History::new))).collect();
        windows
    }

    /// Calls `found` with each write that `read` holds bytes of. Returns whether some have no sure writer.
    fn sources(&mut self, read: &Read, skip: impl Fn(&Write) -> bool, mut found: impl FnMut(Write)) -> bool {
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
                newer.inspect(|&&(_, write)| found(write));
                unwritten |= writes.is_empty() && newer.is_none();
            }
        }
        unwritten
    }
}

impl Tracer<'_> {
    fn index_windows(&mut self, dispatch: u32) -> Result<Windows> {
        if let Some(windows) = self.windows.remove(&dispatch) {
            return Ok(windows);
        }
        for (at, run) in self.runs.iter().enumerate().filter(|(_, run)| run.dispatch() == dispatch) {
            if self.flows[at].is_none() {
                self.flows[at] = Some(Flow::of(run, self.progress)?);
            }
        }
        let calls = Calls::of(self.runs, dispatch, self.progress)?;
        if !calls.whole {
            self.why.notes.push("calls of some rank are missing, so writers of windows may be too".into());
        }
        Ok(Windows::of(&calls, &self.flows))
    }

    /// Follows a step whose slot is a view of `window`.
    pub(super) fn follow_window(&mut self, step: &Step, window: u16) -> Result<()> {
        let (run, slot) = step.read;
        let mut windows = self.index_windows(self.runs[run].dispatch())?;
        let flow = self.flow(run);
        let (access, view) = (flow.access(slot), flow.view(slot));
        // Only the question itself is at depth 1. Any other whole slot is one that a producer read.
        let asked_after = step.depth == 1 && self.why.stage == Stage::After;
        let by_producer = step.depth > 1 && step.element.is_none();
        let [start, end] = windows.spans.get(&(run, access.task)).copied().unwrap_or_default();
        let moment = (
            2 * if asked_after || by_producer { end } else { start },
            flow.order.step(access.task) + u32::from(asked_after),
        );
        let key = (run, access.task, window);
        let by_calls = windows.reads.get_mut(&key).filter(|_| by_producer).map(std::mem::take);
        let byte = step.element.map(|flat| view.offset_of(flat));
        let reads = by_calls.unwrap_or_else(|| {
            let bytes: RangeSet<u64> = match byte {
                _ if by_producer && !access.role.reads() => RangeSet::new(),
                Some(byte) => std::iter::once(byte..byte + 1).collect(),
                None => view.footprint().runs().collect(),
            };
            let copy = (flow.run.rank() as u16, window);
            bytes.into_iter().map(|bytes| Read { copy, bytes, moment, call: None }).collect()
        });
        let own = |write: &Write| write.at.0 == run && flow.access(write.at.1).task == access.task;
        let (mut found, mut inputs) = (BTreeMap::new(), BTreeSet::new());
        for read in &reads {
            let keep = |write: Write| {
                _ = found.entry(write.at).or_insert((write.call.or(read.call), write.call.is_none()))
            };
            if windows.sources(read, |write| own(write) && !asked_after, keep) {
                inputs.insert(read.copy.0);
            }
        }
        found
            .retain(|&(other, slot), _| asked_after || other != run || flow.access(slot).task != access.task);
        self.windows.insert(self.runs[run].dispatch(), windows);

        for (write, (call, declared)) in found {
            let theirs = self.flow(write.0).view(write.1);
            let element = byte
                .filter(|_| declared)
                .and_then(|byte| locate(theirs, byte))
                .map(|at| at / theirs.dtype().size() as u64);
            let reader = Some(step.read).filter(|&read| read != write);
            let listed = self.why.producers.len();
            self.wrote(write, reader, Evidence::Address, element, step.depth)?;
            if let Some(producer) = self.why.producers.get_mut(listed) {
                producer.via = call.map(|call| call.to_string());
                producer.read_on_rank = Some(self.runs[run].rank()).filter(|_| write.0 != run);
            }
        }
        for rank in inputs {
            self.why.inputs.push(self.window_input(step.read, window, rank));
        }
        Ok(())
    }

    fn window_input(&self, (run, slot): At, window: u16, rank: u16) -> RunInput {
        let flow = self.flow(run);
        let (run, name) = (&flow.run, flow.run.meta().window_name(window));
        let buffer = if run.rank() == u32::from(rank) { name } else { format!("{name} of rank {rank}") };
        let site = Site::new(run, flow.task_of(slot));
        RunInput {
            unrecorded: Vec::new(),
            arg: site.arg(flow.access(slot).slot),
            site,
            slot: flow.access(slot).slot,
            buffer: Some(buffer),
        }
    }
}
