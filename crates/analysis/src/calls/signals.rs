//! Waits that an old signal ended, before the data that they were for had come.
//!
//! A signal that is set beforehand is no fault by itself: it may be a credit. It is one when the next notify to it
//! tells of data, and nothing keeps the waiter from reading before that data is there.

use std::collections::HashMap;
use std::ops::Range;

use argtape_abi::comm::Op;

use super::{Call, Calls, Cell, overlap};

/// The most waits that are looked into, and the most calls that are searched for each.
const MAX_WAITS: usize = 1024;
const SEARCHED_CALLS: usize = 1 << 16;

/// A wait that came too early to an end. Calls are named by their `seq`.
pub(super) struct EarlyWait {
    pub(super) wait: usize,
    pub(super) write: usize,
    pub(super) bytes: Range<u64>,
}

/// The calls on one signal, each list ascending.
#[derive(Default)]
struct Signal {
    waits: Vec<usize>,
    notifies: Vec<usize>,
}

/// `knew(call, rank)` is one past the last signal of `rank` that the call's own rank had heard of by then.
pub(super) fn early_waits(calls: &Calls<'_>, knew: impl Fn(&Call, u32) -> u64) -> Vec<EarlyWait> {
    let mut signals = HashMap::<Cell, Signal>::new();
    let mut old = Vec::new();
    for (at, call) in
        calls.list.iter().enumerate().filter(|(_, call)| matches!(call.event.op, Op::WAIT | Op::NOTIFY))
    {
        let signal = signals.entry(call.cell()).or_default();
        if call.event.op == Op::NOTIFY {
            signal.notifies.push(at);
            continue;
        }
        if is_old(calls, signal, call) {
            old.push(at);
        }
        signal.waits.push(at);
    }
    let signal_of = |wait: usize| &signals[&calls.list[wait].cell()];
    old.retain(|&wait| signal_of(wait).notifies.last() > Some(&wait));
    old.truncate(MAX_WAITS);
    old.into_iter().filter_map(|wait| missed_data(calls, wait, signal_of(wait), &knew)).collect()
}

/// Whether what ended `wait` was there before the run, or has ended the same wait before.
fn is_old(calls: &Calls<'_>, signal: &Signal, wait: &Call) -> bool {
    if wait.event.value >> 32 == 0 {
        return false;
    }
    let Some(&notified) = signal.notifies.last() else { return true };
    let mut since = signal.waits.iter().rev().take_while(|&&earlier| earlier > notified).take(SEARCHED_CALLS);
    // The blocks of one task may all wait for one signal.
    since.any(|&earlier| {
        let earlier = &calls.list[earlier];
        earlier.event.value == wait.event.value
            && (earlier.task != wait.task || earlier.caller() == wait.caller())
    })
}

fn missed_data(
    calls: &Calls<'_>,
    at: usize,
    signal: &Signal,
    knew: &impl Fn(&Call, u32) -> u64,
) -> Option<EarlyWait> {
    let wait = &calls.list[at];
    let rank = calls.run(wait).rank();
    let mut later = signal.notifies[signal.notifies.partition_point(|&notify| notify < at)..].iter();
    let notify = *later.find(|&&notify| calls.list[notify].run != wait.run)?;
    let writes = published(calls, notify, at as u64);
    let is_read = |call: &&Call| call.run == wait.run && matches!(call.event.op, Op::LOAD | Op::GET);
    let mut is_unread = true;
    for read in calls.list[at..].iter().take(SEARCHED_CALLS).filter(is_read) {
        for &write in &writes {
            let sent = &calls.list[write];
            let bytes = overlap(&read.event.range(), &sent.event.range());
            if read.copy() != sent.copy() || bytes.is_empty() {
                continue;
            }
            is_unread = false;
            if read.event.seq < sent.landed
                && calls.precedes(wait, read)
                && knew(sent, rank) <= read.event.seq
            {
                return Some(EarlyWait { wait: at, write, bytes });
            }
        }
    }
    // A plain pointer leaves no event. If nothing ever waits for the data again, this wait was meant for it.
    let is_last_wait = signal.waits.last() < Some(&notify);
    let saw_all = calls.whole && calls.list.len() - at <= SEARCHED_CALLS;
    if !(is_unread && is_last_wait && saw_all) {
        return None;
    }
    let to_waiter = |&&write: &&usize| {
        let write = &calls.list[write];
        u32::from(write.event.peer) == rank && knew(write, rank) <= at as u64
    };
    let write = *writes.iter().find(to_waiter)?;
    Some(EarlyWait { wait: at, write, bytes: calls.list[write].event.range() })
}

/// The writes that a notify tells of and that had not landed by the call `by`, earliest first.
fn published(calls: &Calls<'_>, notify: usize, by: u64) -> Vec<usize> {
    const MAX_WRITES: usize = 64;
    let signal = &calls.list[notify];
    let is_same_signal = |call: &Call| call.event.op == Op::NOTIFY && call.cell() == signal.cell();
    let own = (0..notify).rev().take(SEARCHED_CALLS).filter(|&at| calls.precedes(&calls.list[at], signal));
    let since = own.take_while(|&at| !is_same_signal(&calls.list[at]));
    let is_late_write = |call: &Call| matches!(call.event.op, Op::PUT | Op::STORE) && call.landed > by;
    let mut writes: Vec<usize> = since.filter(|&at| is_late_write(&calls.list[at])).collect();
    writes.reverse();
    writes.truncate(MAX_WRITES);
    writes
}
