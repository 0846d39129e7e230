//! The whole pass, from a capture and its steps to the answer.

use argtape_abi::Role;
use argtape_flow::{AccessIx, Index};
use argtape_model::{Filter, Progress};
use argtape_numeric::Rules;
use argtape_render::reason::Step;
use argtape_render::{Finding, Grouping, Kind};

use rustc_hash::FxHashSet;

use crate::blame::{self, Arguments, Blamed, Trace, finding_at};
use crate::matching::{self, Judge, State};
use crate::outputs::Outputs;
use crate::reference::Reader;
use crate::report::{Cause, Counts, Outcome, Report, Write, WriteState};
use crate::{Result, Steps};

/// What to judge, and by which rules.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// The tasks and slots to report on. The others are still matched, since they show whose inputs are right.
    pub filter: Filter,
    /// When an output and its step agree. By default, when rounding explains the difference.
    pub rules: Rules,
}

impl Options {
    /// Options from their parts.
    pub fn new(filter: Filter, rules: Rules) -> Self {
        Self { filter, rules }
    }
}

/// Finds each output of the capture's runs among `steps`, and names the tasks that leave them.
pub fn compare(index: &Index, steps: &Steps, options: &Options, progress: &Progress) -> Result<Report> {
    let runs = index.capture().runs().iter().filter(|run| options.filter.allows_run(run));
    let outputs = Outputs::of(runs.map(|run| index.flow(run, progress)).collect::<Result<_>>()?);
    let mut reader = Reader::new(steps.list());
    let (matches, graph) = matching::run(&outputs, &mut reader, &options.rules, progress)?;
    let trace = Trace::of(&outputs, &graph, &matches.outputs);
    let allows = |output: usize, write: AccessIx| {
        let flow = outputs.flow(output);
        let filter = &options.filter;
        let has_slot = filter.allows_slot(
            &flow.run,
            flow.task_of(write),
            flow.access(write).slot,
            flow.buffer_of(write),
        );
        has_slot && filter.allows_task(flow.task_of(write), flow.run.meta())
    };

    let mut report = Report {
        outcome: Outcome::OtherInputs,
        causes: Vec::new(),
        suspects: Vec::new(),
        notes: Vec::new(),
        writes: Vec::new(),
        counts: Counts {
            steps: steps.list().iter().filter(|step| !step.is_input).count() as u64,
            ..Counts::default()
        },
    };
    let is_unrelated = blame::seem_other_inputs(&trace, &matches, report.counts.steps as usize);
    if is_unrelated {
        list_writes(&trace, |_| false, allows, &mut report);
        report.notes.push(Finding::new(Kind::Unchecked, Step::OtherInputs));
        return Ok(report);
    }

    let judge = Judge { outputs: &outputs, graph: &graph, rules: &options.rules };
    let mut arguments = Arguments::new(&trace);
    let causes = blame::causes(&trace, &matches, &judge, &mut arguments, &mut reader)?;
    let accused: FxHashSet<usize> = causes.outputs.iter().copied().collect();
    list_writes(&trace, |output| accused.contains(&output) || trace.is_wrong(output), allows, &mut report);
    let bracketed = blame::suspects(&trace, &causes, &mut arguments, allows, &reader)?;
    let is_allowed = |blamed: &Blamed| allows(blamed.output, blamed.write);
    report.suspects = causes.likely.into_iter().filter(is_allowed).map(|blamed| blamed.finding).collect();
    report.suspects.extend(bracketed);
    report.causes = group(causes.certain.into_iter().filter(is_allowed));
    report.notes = gaps(&trace, allows, &report.counts);
    report.outcome = if !report.causes.is_empty() {
        Outcome::Found
    } else if !report.suspects.is_empty() {
        Outcome::Suspects
    } else if report.notes.is_empty() {
        Outcome::Clean
    } else {
        Outcome::Unchecked
    };
    if matches!(report.outcome, Outcome::Found | Outcome::Suspects) {
        // Results that a fault has spoilt are in no step, and need no note.
        report.notes.clear();
    }
    Ok(report)
}

fn group(blamed: impl Iterator<Item = Blamed>) -> Vec<Cause> {
    let mut grouping = Grouping::default();
    let mut tensors = Vec::new();
    for blamed in blamed {
        if grouping.add(blamed.finding) {
            tensors.push(blamed.tensors);
        }
    }
    grouping.finish().into_iter().zip(tensors).map(|(finding, tensors)| Cause { finding, tensors }).collect()
}

fn list_writes(
    trace: &Trace<'_>,
    is_wrong: impl Fn(usize) -> bool,
    allows: impl Fn(usize, AccessIx) -> bool,
    report: &mut Report,
) {
    let outputs = trace.outputs;
    let mut writes = Vec::new();
    for (output, (entry, found)) in outputs.list.iter().zip(trace.found).enumerate() {
        let state = match found.state {
            State::Matches | State::Close => WriteState::Matches,
            State::Differs | State::NoStep | State::Blank if is_wrong(output) => WriteState::Differs,
            State::Differs | State::NoStep => WriteState::NoStep,
            State::Blank | State::Fill | State::Unchanged | State::Ignored => WriteState::ProvesNothing,
            State::NotCaptured => WriteState::NotCaptured,
        };
        if entry.writes.iter().any(|&write| allows(output, write)) {
            report.counts.add(state);
        }
        let flow = outputs.flow(output);
        let has_step = matches!(state, WriteState::Matches | WriteState::Differs);
        let step = found.patch().filter(|_| has_step).map(|patch| patch.step);
        let cleared = trace.is_cleared(output);
        for &access in &entry.writes {
            let task = flow.task_of(access).id;
            let slot = flow.access(access).slot;
            let write = Write { place: flow.run.place(), access, task, slot, state, step, cleared };
            writes.push(((entry.run, flow.step_of(access), access), write));
        }
    }
    writes.sort_unstable_by_key(|&(order, _)| order);
    report.writes = writes.into_iter().map(|(_, write)| write).collect();
}

/// What keeps a run with no fault in sight from being clean.
fn gaps(trace: &Trace<'_>, allows: impl Fn(usize, AccessIx) -> bool, counts: &Counts) -> Vec<Finding> {
    let outputs = trace.outputs;
    let is_asked = |&output: &usize| outputs.list[output].writes.iter().any(|&write| allows(output, write));
    let results: Vec<usize> = (0..outputs.list.len()).filter(|&output| trace.is_result[output]).collect();
    let mut notes = Grouping::default();
    for output in results.iter().copied().filter(is_asked) {
        let flow = outputs.flow(output);
        let write = outputs.write(output);
        let slot = flow.access(write).slot;
        // An in-out that nothing reads may be a cache or scratch space, unless the run ends with it.
        let is_side = outputs.role(output) == Role::Inout && Some(&output) != results.last();
        let reason = match trace.found[output].state {
            _ if trace.is_beside_a_found_result(output) || trace.is_bookkeeping(output) => continue,
            State::NotCaptured => Step::ResultNotCaptured(slot),
            State::NoStep | State::Differs if !is_side => Step::ResultWithoutStep(slot),
            State::Blank if !is_side => Step::ResultWithoutStep(slot),
            _ => continue,
        };
        notes.add(finding_at(flow, write, Some(slot), Kind::Unchecked, reason));
    }
    let mut notes = notes.finish();
    let has_found_result = results.iter().any(|&output| trace.found[output].state.is_match());
    if notes.is_empty() && (counts.matched == 0 || !has_found_result) {
        notes.push(Finding::new(Kind::Unchecked, Step::NoResult));
    }
    let is_partial = |flow: &&std::sync::Arc<argtape_flow::Flow>| {
        flow.is_cut() || flow.has_losses() || flow.order.tasks().any(|task| task.state.is_unfinished())
    };
    for flow in outputs.flows.iter().filter(is_partial) {
        notes.push(Finding::new(Kind::Unchecked, Step::PartOfRun).in_run(flow.run.place()));
    }
    notes
}
