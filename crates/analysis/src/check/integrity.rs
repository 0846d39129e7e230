//! Whether the run came to its end, and the capture holds what was recorded.

use argtape_abi::{DeviceAddr, Role, Stage};
use argtape_format::text::{count, list};
use argtape_format::{PayloadState, Run, Task, TaskState};

use super::{Detail, Finding, Findings, Kind, Site, Subject};
use crate::Result;

/// `unfinished`: tasks that were dispatched and never completed.
pub(super) fn unfinished(subject: &Subject<'_>, findings: &mut Findings<'_>) -> Result<()> {
    let (mut waiting, mut without_events, mut without_outputs) = (0, false, Vec::new());
    let mut stuck: Vec<&Task> = Vec::new();
    for task in subject.flow.order.tasks() {
        match task.state {
            TaskState::Submitted => waiting += u64::from(task.funcs().next().is_some()),
            TaskState::Unknown => {
                without_events = true;
                let records = subject.run.records(task.id)?;
                let has = |stage| records.iter().any(|record| record.stage == stage);
                let should_have = !subject.flow.has_blind_spots()
                    || records.iter().any(|record| record.role == Role::Inout);
                without_outputs
                    .extend((should_have && has(Stage::Before) && !has(Stage::After)).then_some(task.id));
            }
            state => stuck.extend(state.is_unfinished().then_some(task)),
        }
    }
    // A crash stops the other tasks, so it goes first.
    stuck.sort_by_key(|task| task.state == TaskState::Dispatched);
    let unsure =
        if subject.run.summary().lost.events > 0 { ", or the event of its end was lost" } else { "" };
    let summary = subject.run.summary();
    let unexplained =
        stuck.is_empty() && !summary.is_stopped() && !summary.is_cut() && summary.lost.events == 0;
    for task in stuck {
        let name = subject.name(task);
        let finding = match task.state {
            TaskState::Faulted { signal, addr } => {
                Finding::new(Kind::Unfinished, format!("{name}, {}", crash(signal, addr)))
                    .with(Detail::Crash { signal })
            }
            _ => super::ranks::waiting(subject, task)?.unwrap_or_else(|| {
                Finding::new(Kind::Unfinished, format!("{name}, was dispatched and never completed{unsure}"))
            }),
        };
        findings.fault(finding.at(Site::new(subject.run, task), None, None));
    }
    if waiting > 0 {
        let message = format!("{} submitted and never dispatched", count(waiting, "task"));
        if unexplained && !subject.flow.run.meta().facts.is_subset {
            findings.fault(Finding::new(Kind::Incomplete, message));
        } else {
            findings.note(Kind::Info, message);
        }
    }
    if !without_outputs.is_empty() {
        let tasks = list(without_outputs, 4);
        findings.note(
            Kind::Unfinished,
            format!("no output is recorded for {tasks}: unfinished, with deferred completion, or left out of its signature"),
        );
    } else if without_events {
        findings.note(
            Kind::Unchecked,
            "the capture has no events, so a hung task's half-written outputs would pass for results"
                .to_owned(),
        );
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
            let finding = Finding::new(Kind::Incomplete, format!("the run stopped before its end: {why}"));
            findings.push(finding.in_run(run.place()));
        }
    }
}

fn crash(signal: i32, addr: DeviceAddr) -> String {
    let name = match signal {
        0 => return "panicked".into(),
        4 => " (SIGILL)",
        5 => " (SIGTRAP)",
        6 => " (SIGABRT)",
        7 => " (SIGBUS)",
        8 => " (SIGFPE)",
        11 => " (SIGSEGV)",
        _ => "",
    };
    let place = if matches!(signal, 7 | 11) { format!(" at address {addr}") } else { String::new() };
    format!("crashed with signal {signal}{name}{place}")
}

/// `damaged`, `lost` and `incomplete`.
pub(super) fn file(subject: &Subject<'_>, findings: &mut Findings<'_>) -> Result<()> {
    let (run, summary) = (subject.run, subject.run.summary());
    if !summary.complete {
        let message =
            "the run did not close its capture: it is still going, was killed, or the file was cut short";
        findings.fault(Finding::new(Kind::Incomplete, message.to_owned()));
    }
    let structure = run.verify_structure(subject.progress)?;
    let said: std::collections::HashSet<_> = structure.iter().filter_map(|damage| damage.record).collect();
    let payloads = subject
        .scan
        .damage
        .iter()
        .filter(|damage| damage.record.is_none_or(|record| !said.contains(&record)));
    for damage in structure.iter().chain(payloads) {
        let order = &subject.flow.order;
        let record = damage
            .record
            .and_then(|(task, slot, stage)| Some((order.task(order.position(task)?), slot, stage)));
        findings.fault(match record {
            Some((task, slot, stage)) => {
                let message = format!("{}, slot {slot} ({stage}): {}", subject.name(task), damage.message);
                Finding::new(Kind::Damaged, message).at(Site::new(subject.run, task), Some(slot), Some(stage))
            }
            None => Finding::new(Kind::Damaged, damage.message.clone()),
        });
    }
    lost(subject, findings)?;
    if !summary.checksums {
        findings.note(
            Kind::Unchecked,
            format!("a {} has no checksums, so a changed byte cannot be seen", summary.format),
        );
    }
    summary.warnings.iter().chain(&summary.notes()).for_each(|note| findings.note(Kind::Info, note.clone()));
    Ok(())
}

fn lost(subject: &Subject<'_>, findings: &mut Findings<'_>) -> Result<()> {
    let summary = subject.run.summary();
    let total = |findings: &mut Findings<'_>, number: u64, noun| {
        if number > 0 {
            findings.fault(Finding::new(Kind::Lost, format!("the recorder lost {}", count(number, noun))));
        }
    };
    // First, so that a long list of payloads cannot push them out.
    total(findings, summary.lost.records, "record");
    total(findings, summary.lost.events, "event");
    let mut unlisted = summary.lost.payloads;
    let lossy =
        [PayloadState::Lost, PayloadState::Truncated].iter().any(|&state| summary.counts.payloads(state) > 0);
    for task in subject.flow.order.tasks().filter(|_| lossy) {
        for record in subject.run.records(task.id)? {
            let Some(payload) = record.tensor().map(|tensor| &tensor.payload) else { continue };
            let Some(cause) = payload.cause() else { continue };
            let (name, slot, stage, state) = (subject.name(task), record.slot, record.stage, payload.state());
            let message = format!("{name}, slot {slot} ({stage}): the payload is {state}: {cause}");
            findings.fault(Finding::new(Kind::Lost, message).at(
                Site::new(subject.run, task),
                Some(slot),
                Some(stage),
            ));
            unlisted = unlisted.saturating_sub(1);
        }
    }
    total(findings, unlisted, "payload");
    Ok(())
}
