//! Faults in the calls of all ranks, and waits that nobody answered.

use std::collections::{BTreeMap, BTreeSet};

use argtape_abi::comm::{Event, Op};
use argtape_model::{Capture, Progress, Run, Task, TaskState};
use argtape_render::reason::Comm;

use crate::calls::{Calls, hazards, wait_of};
use crate::{Detail, Finding, Kind, Result};

/// Findings by their run's position in the capture.
type ByRun = BTreeMap<usize, Vec<Finding>>;

/// The findings, and a note for what could not be checked.
pub(super) fn of(capture: &Capture, progress: &Progress) -> Result<(ByRun, Option<Finding>)> {
    let runs = capture.runs();
    let mut findings = ByRun::new();
    let with_windows = runs.iter().filter(|run| !run.meta().windows.is_empty());
    let mut checked = 0;
    let mut recorded = 0;
    let mut whole = true;
    for dispatch in with_windows.map(|run| run.dispatch()).collect::<BTreeSet<u32>>() {
        let calls = Calls::of(runs, dispatch, progress)?;
        for hazard in hazards(&calls) {
            let run = calls.list[hazard.fault.parties().0].run as usize;
            findings.entry(run).or_default().push(calls.finding(&hazard));
        }
        checked += calls.list.len();
        recorded += calls.recorded;
        whole &= calls.whole;
    }
    // One chip with no window has nothing of the kind to go wrong, so the headline need not warn.
    let alone = runs
        .iter()
        .all(|run| run.rank() == 0 && run.meta().ranks <= Some(1) && run.meta().windows.is_empty());
    let note = match recorded {
        0 if runs.iter().all(|run| !run.meta().facts.shows_every_move) => None,
        0 => Some(Finding::new(if alone { Kind::Info } else { Kind::Unchecked }, Comm::NoEvents)),
        _ if whole => None,
        _ => Some(Finding::new(Kind::Unchecked, Comm::CallsMissing { checked, recorded })),
    };
    Ok((findings, note))
}

fn unanswered(run: &Run, task: &Task) -> Result<Option<Event>> {
    if !task.communicates || !task.state.is_unfinished() {
        return Ok(None);
    }
    Ok(run.comm_events(task.id)?.into_iter().find(|event| event.op == Op::UNANSWERED))
}

fn ranks_in(bits: u64) -> Vec<u32> {
    (0..u64::BITS).filter(|rank| bits >> rank & 1 == 1).collect()
}

/// The ranks of `dispatch` that some task is left waiting for, and that completed every task of their own.
pub(super) fn absent(runs: &[Run], dispatch: u32) -> Result<Vec<u32>> {
    let mut owing = 0;
    let mut finished = 0;
    for run in runs.iter().filter(|run| run.dispatch() == dispatch) {
        let tasks = run.tasks()?;
        for task in tasks.iter() {
            owing |= unanswered(run, task)?.map_or(0, |wait| wait.origin);
        }
        if !run.summary().is_cut() && tasks.iter().all(|task| task.state == TaskState::Completed) {
            finished |= 1u64.checked_shl(run.rank()).unwrap_or(0);
        }
    }
    Ok(ranks_in(owing & finished))
}

/// The finding for an unfinished task that was waiting for a signal. `absent` is what [`absent`] gives.
pub(super) fn waiting(run: &Run, task: &Task, absent: &[u32]) -> Result<Option<Finding>> {
    let Some(event) = unanswered(run, task)? else { return Ok(None) };
    let deadlock = event.harmed != 0;
    let ranks = ranks_in(event.origin);
    // Short of a deadlock, a rank may have been stopped between two tasks.
    let finished = if deadlock { absent.to_vec() } else { Vec::new() };
    let detail = Detail::Wait { deadlock, waits_for: ranks.clone(), finished: finished.clone() };
    let reason = Comm::Unanswered { wait: wait_of(run.meta(), &event), ranks, deadlock, finished };
    Ok(Some(Finding::new(Kind::Unfinished, reason).with(detail)))
}
