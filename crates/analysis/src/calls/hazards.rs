//! Holds the calls against the rule "data before signal", in one pass.
//!
//! It judges what the program guarantees, so a run whose data arrived by luck is reported too.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use argtape_abi::comm::{MAX_RANKS, Op, Update};
use argtape_model::TaskState;
use argtape_render::reason::Missing;
use rangemap::RangeMap;

use super::signals::{EarlyWait, early_waits};
use super::{Call, Caller, Calls, Cell, DirtyLine, NEVER, Replica, overlap};

/// What went wrong. Calls are named by their `seq`.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Fault {
    /// A signal went ahead of a write, which a call may then have read.
    Overtaken { write: usize, signal: usize, read: Option<usize> },
    /// A load was served from a line that was fetched before the write, if that is known.
    OldLine { read: usize, write: Option<usize> },
    /// A write was never made visible, or not before a read that follows it without a signal.
    Unpublished { write: usize, read: Option<usize> },
    /// The line of a store carries other bytes back as they were before the write, if that is known.
    SharedLine { store: usize, write: Option<usize> },
    /// An old signal ended a wait before a write that it was for had landed.
    OldSignal { wait: usize, write: usize },
}

/// All faults of one sort between two tasks in one copy of a window.
pub(crate) struct Hazard {
    /// The first of them.
    pub(crate) fault: Fault,
    pub(crate) missing: Missing,
    pub(crate) copy: Replica,
    /// From the lowest byte of any to the highest.
    pub(crate) bytes: Range<u64>,
}

impl Fault {
    /// The call of the task that has to change, and that of the other task.
    pub(crate) fn parties(self) -> (usize, Option<usize>) {
        match self {
            Self::Overtaken { write, read, .. } | Self::Unpublished { write, read } => (write, read),
            Self::OldLine { read: own, write } | Self::SharedLine { store: own, write } => (own, write),
            Self::OldSignal { wait, write } => (wait, Some(write)),
        }
    }
}

/// For each rank, one past the last of its signals that is known of.
type Heard = Vec<u64>;
type Key = (u8, [Option<(u32, u32)>; 2], Replica, Missing);

struct Judge<'a> {
    calls: &'a Calls<'a>,
    /// The last write that was made to each byte, arrived or not.
    latest: HashMap<Replica, RangeMap<u64, usize>>,
    /// What each rank has heard through its waits: each state, with the call that brought it about.
    heard: HashMap<u32, Vec<(u64, Heard)>>,
    /// What each signal would tell a rank that waits for it.
    cells: HashMap<Cell, Heard>,
    /// Writes that no signal has followed yet: by the writer's run and the rank written to.
    unsignalled: HashMap<(u32, u16), BTreeMap<Caller, Vec<usize>>>,
    /// Writes that were on their way when a signal went to the same rank, each with that signal.
    overtaken: BTreeMap<usize, usize>,
    /// Writes that a call has read, so that it is known whether they came in time.
    judged: HashSet<usize>,
    /// Fences for which a shared line has been reported.
    explained: HashSet<u64>,
    found: BTreeMap<Key, Hazard>,
}

/// The hazards, earliest first.
pub(crate) fn hazards(calls: &Calls<'_>) -> Vec<Hazard> {
    let mut judge = Judge::new(calls);
    let mut dirty_lines = calls.dirty_lines.iter().peekable();
    for (at, call) in calls.list.iter().enumerate() {
        judge.call(at, call);
        while let Some((due, line)) = dirty_lines.next_if(|(due, _)| *due == call.event.seq) {
            judge.write_back(*due, line);
        }
        let event = &call.event;
        if event.op == Op::FENCE && event.harmed != 0 && !judge.explained.contains(&event.seq) {
            let fault = Fault::SharedLine { store: at, write: None };
            judge.report(fault, Missing::Nothing, call.copy(), event.range());
        }
    }
    if calls.whole {
        judge.unread_writes();
    }
    for EarlyWait { wait, write, bytes } in early_waits(calls, |call, rank| judge.had_heard(call, rank)) {
        judge.report(Fault::OldSignal { wait, write }, Missing::Nothing, calls.list[write].copy(), bytes);
    }
    let mut found: Vec<Hazard> = judge.found.into_values().collect();
    found.sort_by_key(|hazard| hazard.fault.parties());
    found
}

fn join(into: &mut Heard, from: &Heard) {
    into.resize(into.len().max(from.len()), 0);
    for (own, &other) in into.iter_mut().zip(from) {
        *own = other.max(*own);
    }
}

/// What a write lacks if it has not landed by the call `by`.
fn lacks(write: &Call, by: u64) -> Missing {
    if write.sent < by { Missing::Fence } else { Missing::Cacheinvalid }
}

impl<'a> Judge<'a> {
    fn new(calls: &'a Calls<'a>) -> Self {
        Self {
            calls,
            latest: HashMap::new(),
            heard: HashMap::new(),
            cells: HashMap::new(),
            unsignalled: HashMap::new(),
            overtaken: BTreeMap::new(),
            judged: HashSet::new(),
            explained: HashSet::new(),
            found: BTreeMap::new(),
        }
    }

    /// One past the last signal of `rank` that the call's own rank had heard of by then.
    fn had_heard(&self, call: &Call, rank: u32) -> u64 {
        let states = self.heard.get(&call.run).map_or(&[][..], Vec::as_slice);
        let latest = states[..states.partition_point(|&(since, _)| since < call.event.seq)].last();
        latest.and_then(|(_, heard)| heard.get(rank as usize)).copied().unwrap_or(0)
    }

    /// One past the last signal of the rank of `write` that the rank of `call` has heard of so far.
    fn has_heard(&self, call: &Call, write: &Call) -> u64 {
        let latest = self.heard.get(&call.run).and_then(|states| states.last());
        latest.and_then(|(_, heard)| heard.get(self.rank(write))).copied().unwrap_or(0)
    }

    /// The rank of `call` learns what the signal that it reads tells.
    fn hear(&mut self, call: &Call) {
        let Some(told) = self.cells.get(&call.cell()) else { return };
        let states = self.heard.entry(call.run).or_default();
        let known = states.last().map_or(&[][..], |(_, heard)| heard);
        if told.iter().enumerate().any(|(rank, signal)| Some(signal) > known.get(rank)) {
            let mut heard = known.to_vec();
            join(&mut heard, told);
            states.push((call.event.seq, heard));
        }
    }

    fn rank(&self, call: &Call) -> usize {
        self.calls.run(call).rank().min(MAX_RANKS) as usize
    }

    fn report(&mut self, fault: Fault, missing: Missing, copy: Replica, bytes: Range<u64>) {
        let (own, other) = fault.parties();
        let mut tasks =
            [Some(own), other].map(|call| call.map(|at| (self.calls.list[at].run, self.calls.list[at].task)));
        let sort = match fault {
            Fault::Overtaken { .. } => 0,
            Fault::OldLine { .. } => 1,
            Fault::Unpublished { .. } => 2,
            Fault::SharedLine { .. } => {
                tasks.sort_unstable();
                3
            }
            Fault::OldSignal { .. } => 4,
        };
        let first = || Hazard { fault, missing, copy, bytes: bytes.clone() };
        let all = &mut self.found.entry((sort, tasks, copy, missing)).or_insert_with(first).bytes;
        *all = all.start.min(bytes.start)..all.end.max(bytes.end);
    }

    fn call(&mut self, at: usize, call: &Call) {
        let event = &call.event;
        if event.op == Op::WAIT || matches!(event.op, Op::LOAD | Op::GET) && event.harmed == 0 {
            self.hear(call);
        }
        if event.range().is_empty() {
            return;
        }
        if matches!(event.op, Op::PUT | Op::NOTIFY) {
            self.lines_of_signals(at, call);
        }
        match event.op {
            Op::LOAD | Op::GET => self.read(at, call),
            Op::STORE | Op::PUT => {
                self.latest.entry(call.copy()).or_default().insert(event.range(), at);
                let writers = self.unsignalled.entry((call.run, event.peer)).or_default();
                writers.entry(call.caller()).or_default().push(at);
            }
            Op::NOTIFY => {
                self.latest.entry(call.copy()).or_default().insert(event.range(), at);
                let rank = self.rank(call);
                let told = self.cells.entry(call.cell()).or_default();
                if let Some((_, heard)) = self.heard.get(&call.run).and_then(|states| states.last()) {
                    join(told, heard);
                }
                told.resize(told.len().max(rank + 1), 0);
                told[rank] = event.seq + 1;
                self.signal(at, call);
            }
            _ => {}
        }
    }

    /// A notify that sets is a store and a write-back of its whole line. It can undo any write to the line's other
    /// bytes that is not ordered with it, whichever of the two came first in this run.
    fn lines_of_signals(&mut self, at: usize, call: &Call) {
        let calls = self.calls;
        let own = call.event.range();
        let [first, last] = [own.start, own.end - 1].map(|byte| calls.line_of(call.copy(), byte).0);
        let lines = calls.bytes_of(call.copy(), first).start..calls.bytes_of(call.copy(), last).end;
        let sets = |call: &Call| call.event.op == Op::NOTIFY && call.event.mode == Update::Set as u8;
        for beside in [lines.start..own.start, own.end..lines.end].iter().filter(|bytes| !bytes.is_empty()) {
            for (bytes, earlier) in self.writes_in(call.copy(), beside) {
                let write = &calls.list[earlier];
                // A store's own line is judged when it is written back.
                if write.event.op == Op::STORE
                    || calls.precedes(write, call)
                    || self.has_heard(call, write) > write.event.seq
                {
                    continue;
                }
                let (store, undone, bytes) = if sets(call) {
                    (at, earlier, bytes)
                } else if sets(write) {
                    let line = calls.bytes_of(call.copy(), calls.line_of(call.copy(), bytes.start).0);
                    (earlier, at, overlap(&own, &line))
                } else {
                    continue;
                };
                let fault = Fault::SharedLine { store, write: Some(undone) };
                self.report(fault, Missing::Nothing, call.copy(), bytes);
            }
        }
    }

    /// Each write is looked at by the first signal that follows it.
    fn signal(&mut self, at: usize, signal: &Call) {
        let Some(mut writers) = self.unsignalled.remove(&(signal.run, signal.event.peer)) else { return };
        writers.retain(|_, writes| {
            let before =
                writes.partition_point(|&write| self.calls.precedes(&self.calls.list[write], signal));
            let late =
                writes.drain(..before).filter(|&write| self.calls.list[write].landed > signal.event.seq);
            self.overtaken.extend(late.map(|write| (write, at)));
            !writes.is_empty()
        });
        self.unsignalled.insert((signal.run, signal.event.peer), writers);
    }

    fn writes_in(&self, copy: Replica, bytes: &Range<u64>) -> Vec<(Range<u64>, usize)> {
        let all = self.latest.get(&copy).into_iter().flat_map(|latest| latest.overlapping(bytes));
        all.map(|(part, &write)| (overlap(part, bytes), write)).collect()
    }

    fn read(&mut self, read: usize, call: &Call) {
        let calls = self.calls;
        let event = &call.event;
        let is_load = event.op == Op::LOAD;
        let mut reported = false;
        let mut last = None;
        for (bytes, at) in self.writes_in(call.copy(), &event.range()) {
            let write = &calls.list[at];
            last = Some(at);
            if write.event.op == Op::NOTIFY
                || is_load && write.event.op == Op::STORE && write.caller() == call.caller()
            {
                continue;
            }
            let signal =
                self.has_heard(call, write).checked_sub(1).filter(|&signal| signal > write.event.seq);
            let follows = calls.precedes(write, call);
            let (fault, missing) = match signal {
                None if !follows => continue,
                _ if follows && write.landed > event.seq => {
                    (Fault::Unpublished { write: at, read: Some(read) }, lacks(write, event.seq))
                }
                Some(signal) if !follows && write.landed > signal => {
                    let signal = self.overtaken.get(&at).copied().unwrap_or(signal as usize);
                    (Fault::Overtaken { write: at, signal, read: Some(read) }, lacks(write, signal as u64))
                }
                _ if is_load && write.landed > event.origin => {
                    (Fault::OldLine { read, write: Some(at) }, Missing::Cacheinvalid)
                }
                _ => {
                    self.judged.insert(at);
                    continue;
                }
            };
            self.judged.insert(at);
            self.report(fault, missing, call.copy(), bytes);
            reported = true;
        }
        if is_load && event.harmed != 0 && !reported {
            let write = last.filter(|&write| (event.origin..event.seq).contains(&calls.list[write].landed));
            self.report(Fault::OldLine { read, write }, Missing::Cacheinvalid, call.copy(), event.range());
        }
    }

    fn write_back(&mut self, due: u64, &DirtyLine { store: first, line, mask }: &DirtyLine) {
        let calls = self.calls;
        let store = &self.calls.list[first];
        let copy = store.copy();
        let fetched = store.event.origin;
        for (bytes, at) in self.writes_in(copy, &calls.bytes_of(copy, line)) {
            let write = &calls.list[at];
            let own = write.caller() == store.caller();
            let harmless = write.landed < fetched
                || own
                    && (write.event.op == Op::STORE || write.event.op == Op::PUT && write.sent > store.sent)
                || write.landed == NEVER && !write.has_same_task(store) && calls.precedes(write, store);
            if harmless {
                continue;
            }
            let mut undone = bytes.filter(|&byte| mask >> calls.line_of(copy, byte).1 & 1 == 0);
            let Some(start) = undone.next() else { continue };
            let is_heard_of = self.has_heard(store, write) > write.landed;
            let missing = match write.event.op {
                Op::PUT if own && write.landed > store.event.seq && write.sent < store.event.seq => {
                    Missing::Fence
                }
                Op::NOTIFY => Missing::Nothing,
                _ if write.landed < store.event.seq
                    && (own || is_heard_of || calls.precedes(write, store)) =>
                {
                    Missing::Cacheinvalid
                }
                _ => Missing::Nothing,
            };
            let bytes = start..undone.next_back().unwrap_or(start) + 1;
            self.report(Fault::SharedLine { store: first, write: Some(at) }, missing, copy, bytes);
            self.explained.insert(due);
        }
    }

    /// Writes that no call read. A plain pointer may have, and leaves no event.
    fn unread_writes(&mut self) {
        let calls = self.calls;
        let depended_on: HashSet<_> = (calls.tables.iter())
            .flat_map(|(&run, tasks)| {
                let mut entered = HashSet::new();
                let deps = tasks.iter().filter_map(|task| task.deps.as_ref());
                deps.flat_map(move |deps| deps.not_entered(&mut entered)).map(move |dep| (run, dep))
            })
            .collect();
        for (write, call) in calls.list.iter().enumerate().filter(|(_, call)| call.landed > call.event.seq) {
            if !matches!(call.event.op, Op::STORE | Op::PUT) || self.judged.contains(&write) {
                continue;
            }
            let task = calls.task(call);
            let local = usize::from(call.event.peer) == self.rank(call);
            let lost = call.sent == NEVER
                || call.landed == NEVER && local && depended_on.contains(&(call.run, task.id));
            let (fault, by) = match self.overtaken.get(&write) {
                Some(&signal) => (Fault::Overtaken { write, signal, read: None }, signal as u64),
                None if lost && task.state == TaskState::Completed => {
                    (Fault::Unpublished { write, read: None }, NEVER)
                }
                None => continue,
            };
            self.report(fault, lacks(call, by), call.copy(), call.event.range());
        }
    }
}
