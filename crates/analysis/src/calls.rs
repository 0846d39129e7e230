//! The communication calls of all ranks, in their one order, and when each write reached memory.

mod findings;
mod hazards;
mod senders;
mod signals;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use argtape_abi::comm::{Event, LINE_BYTES, Op};
use argtape_model::{Progress, Run, Task, TaskTable};

pub(crate) use self::findings::wait_of;
pub(crate) use self::hazards::{Fault, Hazard, hazards};
pub(crate) use self::senders::{LateSender, late_senders};
use crate::Result;

/// One rank's copy of a window: the rank, and the window's number.
pub(crate) type Replica = (u16, u16);

/// A signal: its copy of a window, and its offset there.
type Cell = (Replica, u64);

/// One call of one kernel: its run, its task's position there, its block and its lane.
type Caller = (u32, u32, u32, u8);

pub(crate) struct Call {
    /// A position among the capture's runs.
    pub(crate) run: u32,
    /// A position in that run's table.
    pub(crate) task: u32,
    pub(crate) event: Event,
    /// For a write: the `cacheinvalid` that wrote it back, or the put itself; [`NEVER`] if none did.
    sent: u64,
    /// For a write: the fence that made it sure to be in memory, or [`NEVER`].
    pub(crate) landed: u64,
}

pub(crate) const NEVER: u64 = u64::MAX;

/// A line with stores in it, from its fetch to its write-back.
struct DirtyLine {
    /// Its first store.
    store: usize,
    /// Its number in its copy.
    line: u64,
    /// A bit for each byte that was stored.
    mask: u64,
}

/// The calls of the runs of one dispatch.
pub(crate) struct Calls<'a> {
    pub(crate) runs: &'a [Run],
    /// For the runs of that dispatch.
    pub(crate) tables: HashMap<u32, Arc<TaskTable>>,
    /// Call `n` has `seq` `n`. The list ends before the first call that the capture lacks.
    pub(crate) list: Vec<Call>,
    /// How many calls the capture has, with any after such a gap.
    pub(crate) recorded: usize,
    /// No call is missing.
    pub(crate) whole: bool,
    /// Each with the call at which its write-back lands, or its kernel's last call; by that call.
    dirty_lines: Vec<(u64, DirtyLine)>,
    /// How far into a line each copy starts.
    skews: HashMap<Replica, u64>,
}

/// What a kernel has written and not fenced.
#[derive(Default)]
struct Pending {
    cached: HashMap<(Replica, u64), (DirtyLine, Vec<usize>)>,
    sent_lines: Vec<DirtyLine>,
    sent: Vec<usize>,
    last: u64,
}

impl Call {
    fn caller(&self) -> Caller {
        (self.run, self.task, self.event.block, self.event.lane)
    }

    pub(crate) fn copy(&self) -> Replica {
        (self.event.peer, self.event.window)
    }

    /// The signal that it names, if it is a wait or a notify.
    fn cell(&self) -> Cell {
        (self.copy(), self.event.offset)
    }

    fn has_same_task(&self, other: &Self) -> bool {
        (self.run, self.task) == (other.run, other.task)
    }
}

/// The bytes that two ranges share.
fn overlap(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}

impl<'a> Calls<'a> {
    pub(crate) fn of(runs: &'a [Run], dispatch: u32, progress: &Progress) -> Result<Self> {
        let mut calls = Self {
            runs,
            tables: HashMap::new(),
            list: Vec::new(),
            recorded: 0,
            whole: true,
            dirty_lines: Vec::new(),
            skews: HashMap::new(),
        };
        let job = || (0..).zip(runs).filter(|(_, run)| run.dispatch() == dispatch);
        for (at, run) in job() {
            let tasks = run.tasks()?;
            let summary = run.summary();
            for (position, task) in (0..).zip(tasks.peek_all()).filter(|(_, task)| task.communicates) {
                let call = |event| Call { run: at, task: position, event, sent: NEVER, landed: NEVER };
                calls.list.extend(run.comm_events(task.id)?.into_iter().map(call));
                progress.advance(0)?;
            }
            for (window, info) in (0..=u16::MAX).zip(&run.meta().windows) {
                calls.skews.insert((run.rank() as u16, window), info.buffer.addr.0 % LINE_BYTES);
            }
            calls.whole &= summary.complete && summary.lost.events == 0 && run.damage_seen().is_empty();
            calls.whole &= run.meta().ranks.unwrap_or(1) as usize <= job().count();
            calls.tables.insert(at, tasks);
        }
        calls.list.sort_unstable_by_key(|call| call.event.seq);
        calls.recorded = calls.list.len();
        let gapless = (0..).zip(&calls.list).take_while(|(seq, call)| call.event.seq == *seq).count();
        calls.list.truncate(gapless);
        calls.whole &= gapless == calls.recorded;
        calls.follow_writes();
        Ok(calls)
    }

    pub(crate) fn run(&self, call: &Call) -> &'a Run {
        &self.runs[call.run as usize]
    }

    pub(crate) fn task(&self, call: &Call) -> &Task {
        &self.tables[&call.run][call.task as usize]
    }

    /// Whether the program itself puts `first` before `second` on one rank.
    fn precedes(&self, first: &Call, second: &Call) -> bool {
        if first.has_same_task(second) {
            return first.caller() == second.caller() || first.event.barriers < second.event.barriers;
        }
        let completed = self.task(first).completed;
        let dispatched = self.task(second).dispatched;
        first.run == second.run && completed.is_some() && completed < dispatched
    }

    fn skew(&self, copy: Replica) -> u64 {
        self.skews.get(&copy).copied().unwrap_or(0)
    }

    /// The line that holds a byte of a copy, and the byte's place in it.
    fn line_of(&self, copy: Replica, byte: u64) -> (u64, u64) {
        let from_line = byte.saturating_add(self.skew(copy));
        (from_line / LINE_BYTES, from_line % LINE_BYTES)
    }

    fn bytes_of(&self, copy: Replica, line: u64) -> Range<u64> {
        let start = line * LINE_BYTES;
        start.saturating_sub(self.skew(copy))..start.saturating_add(LINE_BYTES) - self.skew(copy)
    }

    /// Fills in when each write was sent and when it landed.
    fn follow_writes(&mut self) {
        let mut kernels: HashMap<Caller, Pending> = HashMap::new();
        for at in 0..self.list.len() {
            let event = self.list[at].event;
            let copy = self.list[at].copy();
            let own = kernels.entry(self.list[at].caller()).or_default();
            own.last = event.seq;
            let mut written_back = Vec::new();
            match event.op {
                Op::STORE => {
                    for (line, place) in event.range().take(8).map(|byte| self.line_of(copy, byte)) {
                        let fresh = || (DirtyLine { store: at, line, mask: 0 }, Vec::new());
                        let (dirty, stores) = own.cached.entry((copy, line)).or_insert_with(fresh);
                        dirty.mask |= 1 << place;
                        if stores.last() != Some(&at) {
                            stores.push(at);
                        }
                    }
                }
                Op::PUT => {
                    self.list[at].sent = event.seq;
                    own.sent.push(at);
                }
                Op::NOTIFY => {
                    self.list[at].sent = event.seq;
                    self.list[at].landed = event.seq;
                }
                Op::INVALIDATE_LINE if event.bytes > 0 => {
                    written_back.extend(own.cached.remove(&(copy, self.line_of(copy, event.offset).0)));
                }
                Op::INVALIDATE_ALL => written_back.extend(std::mem::take(&mut own.cached).into_values()),
                Op::FENCE => {
                    for write in own.sent.drain(..) {
                        self.list[write].landed = event.seq;
                    }
                    self.dirty_lines.extend(own.sent_lines.drain(..).map(|line| (event.seq, line)));
                }
                _ => {}
            }
            for (line, stores) in written_back {
                for &store in stores.iter() {
                    self.list[store].sent = event.seq;
                }
                own.sent.extend(stores);
                own.sent_lines.push(line);
            }
        }
        for Pending { cached, sent_lines, last, .. } in kernels.into_values() {
            let lines = cached.into_values().map(|(line, _)| line).chain(sent_lines);
            self.dirty_lines.extend(lines.map(|line| (last, line)));
        }
        self.dirty_lines.sort_unstable_by_key(|(due, line)| (*due, line.store, line.line));
    }
}
