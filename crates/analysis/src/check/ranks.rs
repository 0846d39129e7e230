//! `signal-before-data`, `stale-read`, `false-sharing`, and waits that nobody answered.

use std::collections::{BTreeMap, BTreeSet};

use argtape_abi::comm::{Event, Op};
use argtape_format::{Capture, Progress, Task};

use super::{Detail, Finding, Kind, Site, Subject};
use crate::Result;
use crate::calls::{Call, Calls, Fault, Hazard, Missing, hazards};

const KINDS: &str = "could not check for signal-before-data, stale-read or false-sharing";
/// How many calls are searched for a `cacheinvalid` that missed its bytes.
const SEARCHED_CALLS: usize = 4096;

/// Findings by their run's position in the capture.
type ByRun = BTreeMap<usize, Vec<Finding>>;

/// The findings, and a note for what could not be checked.
pub(super) fn of(capture: &Capture, progress: &Progress) -> Result<(ByRun, Option<Finding>)> {
    let (runs, mut findings) = (capture.runs(), ByRun::new());
    let with_windows = runs.iter().filter(|run| !run.meta().windows.is_empty());
    let (mut checked, mut recorded, mut whole) = (0, 0, true);
    for dispatch in with_windows.map(|run| run.dispatch()).collect::<BTreeSet<u32>>() {
        let calls = Calls::of(runs, dispatch, progress)?;
        for hazard in hazards(&calls) {
            let run = calls.list[hazard.fault.parties().0].run as usize;
            findings.entry(run).or_default().push(describe(&calls, &hazard));
        }
        (checked, recorded, whole) =
            (checked + calls.list.len(), recorded + calls.recorded, whole && calls.whole);
    }
    // One chip with no window has nothing of the kind to go wrong, so the headline need not warn.
    let alone = runs
        .iter()
        .all(|run| run.rank() == 0 && run.meta().ranks <= Some(1) && run.meta().windows.is_empty());
    let note = match recorded {
        0 => {
            let kind = if alone { Kind::Info } else { Kind::Unchecked };
            Some(Finding::new(kind, format!("{KINDS}: the capture has no communication events")))
        }
        _ if whole => None,
        _ => Some(Finding::new(
            Kind::Unchecked,
            format!(
                "{KINDS} past the first {checked} of {recorded} calls: that takes every call of every rank"
            ),
        )),
    };
    Ok((findings, note))
}

/// The finding for an unfinished task that was waiting for a signal.
pub(super) fn waiting(subject: &Subject<'_>, task: &Task) -> Result<Option<Finding>> {
    let events = if task.communicates { subject.run.comm_events(task.id)? } else { Vec::new() };
    let Some(wait) = events.iter().find(|event| event.op == Op::UNANSWERED) else { return Ok(None) };
    let (name, waits, deadlock) =
        (subject.name(task), subject.run.meta().describe_wait(wait), wait.harmed != 0);
    let message = match deadlock {
        true => format!("deadlock: {name}, {waits}, and no rank can go on"),
        false => format!("{name}, never completed: it {waits}, and the run stopped first"),
    };
    let waits_for = (0..u64::BITS).filter(|rank| wait.origin >> rank & 1 == 1).collect();
    Ok(Some(Finding::new(Kind::Unfinished, message).with(Detail::Wait { deadlock, waits_for })))
}

fn describe(
    calls: &Calls<'_>,
    &Hazard { fault, missing, copy: (owner, window), ref bytes }: &Hazard,
) -> Finding {
    let (own, other) = fault.parties();
    let (own, other) = (&calls.list[own], other.map(|other| &calls.list[other]));
    let (meta, task) = (calls.run(own).meta(), calls.task(own));
    let name = |call: &Call| {
        format!(
            "task {}, {},",
            calls.task(call).id,
            calls.run(call).meta().describe(calls.task(call).kernels)
        )
    };
    let whose = |call: &Call| match call.event {
        _ if (call.run, call.task) != (own.run, own.task) => {
            format!("rank {}'s task {}", calls.run(call).rank(), calls.task(call).id)
        }
        Event { block, .. } if block != own.event.block => format!("its block {block}"),
        Event { lane, .. } if lane != own.event.lane => "its kernel on another lane".into(),
        _ => "the same kernel".into(),
    };
    let (subject, op, window) = (name(own), own.event.op, meta.window_name(window));
    let place = format!("bytes {bytes:?} of {window} on rank {owner}");
    let cure = if missing == Missing::Fence { "a fence" } else { "a cacheinvalid, and a fence after it," };
    let (kind, message) = match fault {
        Fault::Overtaken { write, signal, .. } => {
            let (to, hint) = (calls.list[signal].event.peer, near_miss(calls, own, write..signal, missing));
            let read = other.map(|read| format!(", and {} reads them", whose(read))).unwrap_or_default();
            let by = Some(&calls.list[signal]).filter(|it| (it.run, it.task) != (own.run, own.task));
            let by = by.map(|signal| format!(" of task {}", calls.task(signal).id)).unwrap_or_default();
            (
                Kind::SignalBeforeData,
                format!(
                    "{subject} has a {op} to {place} that the notify{by} to rank {to} overtakes{read}; {cure} is missing between the {op} and the notify{hint}"
                ),
            )
        }
        Fault::OldLine { read, .. } => {
            let writer =
                other.map_or("they were last written".into(), |write| format!("{} wrote them", whose(write)));
            let hint = near_miss(calls, own, own.event.origin.min(read as u64) as usize..read, missing);
            (
                Kind::StaleRead,
                format!(
                    "{subject} loads {place} from a line that was cached before {writer}; a cacheinvalid is missing before the load{hint}"
                ),
            )
        }
        Fault::Unpublished { write, read } => {
            let reader = other.map_or("whoever reads them next".into(), whose);
            let hint = near_miss(calls, own, write..read.unwrap_or(calls.list.len()), missing);
            (
                Kind::StaleRead,
                format!(
                    "{subject} leaves a {op} to {place} on its core, so {reader} gets the old bytes; {cure} is missing after the {op}{hint}"
                ),
            )
        }
        Fault::SharedLine { .. } => {
            let writer = other
                .map_or("another write".into(), |write| format!("a {} of {}", write.event.op, whose(write)));
            let cure = match missing {
                Missing::Fence => "a fence is missing between the put and the store",
                Missing::Cacheinvalid => "a cacheinvalid is missing before the store",
                Missing::Nothing => "no call cures that: give each writer 64-byte lines of its own",
            };
            (
                Kind::FalseSharing,
                format!(
                    "{subject} stores into a line that also holds {place}, and its write-back undoes {writer} there; {cure}"
                ),
            )
        }
    };
    let signalled = if let Fault::Overtaken { signal, .. } = fault {
        Some(calls.list[signal].event.peer.into())
    } else {
        None
    };
    let detail = Detail::Window {
        window,
        window_rank: owner.into(),
        bytes: [bytes.start, bytes.end],
        other_rank: other.map(|other| calls.run(other).rank()).or(signalled),
        other_task: other.map(|other| calls.task(other).id),
        missing: match missing {
            Missing::Fence => Some("fence"),
            Missing::Cacheinvalid => Some("cacheinvalid"),
            Missing::Nothing => None,
        },
    };
    Finding::new(kind, message).at(Site::new(calls.run(own), task), None, None).with(detail)
}

/// A clause for a region `cacheinvalid` among `between` that seems meant for `call`'s bytes.
fn near_miss(
    calls: &Calls<'_>,
    call: &Call,
    between: std::ops::Range<usize>,
    missing: Missing,
) -> &'static str {
    let between = calls.list.get(between).filter(|_| missing == Missing::Cacheinvalid).unwrap_or_default();
    let names_them = |other: &&Call| {
        (other.run, other.task, other.event.block) == (call.run, call.task, call.event.block)
            && (other.event.op, other.event.window) == (Op::INVALIDATE_LINE, call.event.window)
            && other.event.range().contains(&call.event.offset)
    };
    match between.iter().take(SEARCHED_CALLS).find(names_them) {
        Some(other) if other.event.peer != call.event.peer => {
            " (its cacheinvalid names another rank's window)"
        }
        Some(_) => " (its cacheinvalid(tensor, shapes, offsets) acts only on the region's first line)",
        None => "",
    }
}
