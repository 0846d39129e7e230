//! Whether the run came to its end, and the capture holds what was recorded.

use std::collections::HashSet;

use argtape_abi::{Role, Stage};
use argtape_model::{Capture, Damage, Record, Run, Task, TaskState, Tensor};
use argtape_render::reason::{Integrity, Loss};

use super::findings::Findings;
use super::ranks;
use super::subject::Subject;
use crate::{Detail, Finding, Kind, Result, Site};

/// `incomplete`, for a folder that lacks ranks.
pub(super) fn missing_ranks(capture: &Capture) -> Option<Finding> {
    let ranks = capture.missing_ranks();
    if ranks.is_empty() {
        return None;
    }
    let folder = capture.path().display().to_string();
    Some(Finding::new(Kind::Incomplete, Integrity::MissingRanks { folder, ranks }))
}

/// `unfinished`: tasks that were dispatched and never completed.
pub(super) fn unfinished(subject: &Subject<'_>, findings: &mut Findings<'_>) -> Result<()> {
    let mut waiting = 0;
    let mut last_waiting = None;
    let mut last_completed = None;
    let mut without_events = false;
    let mut without_outputs = Vec::new();
    let mut stuck: Vec<&Task> = Vec::new();
    let order = &subject.flow.order;
    for &at in order.sequence() {
        let task = order.peek(at);
        match task.state {
            TaskState::Submitted if task.funcs().next().is_some() => {
                waiting += 1;
                last_waiting = last_waiting.max(Some((task.submitted, task.id)));
            }
            TaskState::Completed => last_completed = last_completed.max(Some((task.submitted, task.id))),
            TaskState::Unknown => {
                without_events = true;
                let records = subject.run.records(task.id)?;
                let has = |stage| records.iter().any(|record| record.stage == stage);
                let should_have = !subject.flow.has_blind_spots()
                    || records.iter().any(|record| record.role == Role::Inout);
                if should_have && has(Stage::Before) && !has(Stage::After) {
                    without_outputs.push(task.id);
                }
            }
            state if state.is_unfinished() => stuck.push(order.task(at)),
            _ => {}
        }
    }
    let summary = subject.run.summary();
    let is_explained =
        !stuck.is_empty() || summary.is_stopped() || summary.is_cut() || summary.lost.events > 0;
    report_stuck(subject, findings, stuck)?;
    if waiting > 0 {
        // A runtime may skip a task, such as one whose predicate is false. It then goes on to later ones.
        let were_skipped = last_completed > last_waiting;
        if is_explained || were_skipped || summary.meta.facts.is_subset {
            findings.note(Kind::Info, Integrity::NeverDispatched(waiting));
        } else {
            findings.fault(Finding::new(Kind::Incomplete, Integrity::NeverDispatched(waiting)));
        }
    }
    if !without_outputs.is_empty() {
        findings.note(Kind::Unfinished, Integrity::NoOutputs(without_outputs));
    } else if without_events {
        findings.note(Kind::Unchecked, Integrity::NoEvents);
    }
    Ok(())
}

fn report_stuck(subject: &Subject<'_>, findings: &mut Findings<'_>, mut stuck: Vec<&Task>) -> Result<()> {
    let run = subject.run;
    // A crash stops the other tasks, so it goes first.
    stuck.sort_by_key(|task| task.state == TaskState::Dispatched);
    let may_wait = stuck.iter().any(|task| task.communicates);
    let absent = if may_wait { ranks::absent(subject.capture.runs(), run.dispatch())? } else { Vec::new() };
    for task in stuck {
        let finding = if let TaskState::Faulted { signal, addr } = task.state {
            Finding::new(Kind::Unfinished, Integrity::Crashed { signal, addr }).with(Detail::Crash { signal })
        } else if let Some(waiting) = ranks::waiting(run, task, &absent)? {
            waiting
        } else {
            let lost_events = run.summary().lost.events > 0;
            Finding::new(Kind::Unfinished, Integrity::NeverCompleted { lost_events })
        };
        findings.fault(finding.at(Site::new(run, task), None, None));
    }
    Ok(())
}

/// `incomplete`, for each run that stopped early. An unfinished task among `findings` says more of a stop.
pub(super) fn stops<'a>(runs: impl Iterator<Item = &'a Run>, findings: &mut Vec<Finding>) {
    if findings.iter().any(|finding| finding.kind == Kind::Unfinished) {
        return;
    }
    for run in runs {
        if let Some(why) = &run.meta().stopped {
            let finding = Finding::new(Kind::Incomplete, Integrity::Stopped(why.clone()));
            findings.push(finding.in_run(run.place()));
        }
    }
}

/// `damaged`, `lost` and `incomplete`.
pub(super) fn file(subject: &Subject<'_>, findings: &mut Findings<'_>) -> Result<()> {
    let run = subject.run;
    let summary = subject.run.summary();
    if !summary.complete {
        findings.fault(Finding::new(Kind::Incomplete, Integrity::NotClosed));
    }
    let structure = run.verify_structure(subject.progress)?;
    let said: HashSet<_> = structure.iter().filter_map(|damage| damage.record).collect();
    let is_unsaid = |damage: &&Damage| damage.record.is_none_or(|record| !said.contains(&record));
    for damage in structure.iter().chain(subject.scan.damage.iter().filter(is_unsaid)) {
        let order = &subject.flow.order;
        let record = damage
            .record
            .and_then(|(task, slot, stage)| Some((order.task(order.position(task)?), slot, stage)));
        let how = damage.message.clone();
        let reason = Integrity::Damaged { record: record.map(|(_, slot, stage)| (slot, stage)), how };
        let finding = Finding::new(Kind::Damaged, reason);
        findings.fault(match record {
            Some((task, slot, stage)) => finding.at(Site::new(run, task), Some(slot), Some(stage)),
            None => finding,
        });
    }
    lost(subject, findings)?;
    if !summary.checksums {
        findings.note(Kind::Unchecked, Integrity::NoChecksums(summary.format));
    }
    for note in summary.warnings.iter().chain(&summary.notes()) {
        findings.note(Kind::Info, note.clone());
    }
    Ok(())
}

fn lost(subject: &Subject<'_>, findings: &mut Findings<'_>) -> Result<()> {
    let summary = subject.run.summary();
    let total = |findings: &mut Findings<'_>, number: u64, loss| {
        if number > 0 {
            findings.fault(Finding::new(Kind::Lost, Integrity::Lost(loss, number)));
        }
    };
    // First, so that a long list of payloads cannot push them out.
    total(findings, summary.lost.records, Loss::Records);
    total(findings, summary.lost.events, Loss::Events);
    let listed = if summary.counts.lost_payloads() > 0 { lost_payloads(subject, findings)? } else { 0 };
    total(findings, summary.lost.payloads.saturating_sub(listed), Loss::Payloads);
    Ok(())
}

/// Lists the records whose payloads are lost or truncated, and returns their number.
fn lost_payloads(subject: &Subject<'_>, findings: &mut Findings<'_>) -> Result<u64> {
    let mut listed = 0;
    for task in subject.flow.order.tasks() {
        for record @ &Record { slot, stage, .. } in &subject.run.records(task.id)? {
            let Some(Tensor { payload, .. }) = record.tensor() else { continue };
            let Some(cause) = payload.cause() else { continue };
            let reason = Integrity::PayloadLost { slot, stage, state: payload.state(), cause };
            let site = Site::new(subject.run, task);
            findings.fault(Finding::new(Kind::Lost, reason).at(site, Some(slot), Some(stage)));
            listed += 1;
        }
    }
    Ok(listed)
}
