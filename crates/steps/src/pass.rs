//! The whole pass, from a capture and its steps to the answer.

use argtape_abi::Role;
use argtape_flow::Index;
use argtape_model::Progress;
use argtape_numeric::Rules;
use argtape_render::reason::Step;
use argtape_render::{Finding, Grouping, Kind};

use crate::blame::{self, Arguments, Blamed, Trace, finding_at};
use crate::matching::{self, Judge, State};
use crate::outputs::Outputs;
use crate::reference::Reader;
use crate::report::{Cause, Counts, Outcome, Report, Write, WriteState};
use crate::{Result, Steps};

/// Finds each output of the capture's runs among `steps`, and names the tasks that leave them. By the default `rules`,
/// an output and its step agree when rounding explains the difference.
pub fn compare(index: &Index, steps: &Steps, rules: &Rules, progress: &Progress) -> Result<Report> {
    let flows = index.capture().runs().iter().map(|run| index.flow(run, progress));
    let outputs = Outputs::of(flows.collect::<Result<_>>()?);
    let mut reader = Reader::new(steps.list());
    let (matches, graph) = matching::run(&outputs, &mut reader, rules, progress)?;
    let trace = Trace::of(&outputs, &graph, &matches);
    let computed = steps.list().iter().filter(|step| !step.is_input).count();

    if blame::seem_other_inputs(&trace, computed) {
        let (writes, counts) = list_writes(&trace, computed, |_| false);
        let notes = vec![Finding::new(Kind::Unchecked, Step::OtherInputs)];
        let outcome = Outcome::OtherInputs;
        return Ok(Report { outcome, causes: Vec::new(), suspects: Vec::new(), notes, writes, counts });
    }

    let judge = Judge { outputs: &outputs, graph: &graph, rules };
    let tallies = blame::tallies(&trace);
    let mut arguments = Arguments::new(&trace);
    let found = blame::causes(&trace, &tallies, &judge, &mut arguments, &mut reader)?;
    let is_wrong = |output| found.accused.contains(&output) || trace.is_wrong(output);
    let (writes, counts) = list_writes(&trace, computed, is_wrong);
    let bracketed = blame::suspects(&trace, &tallies, &found, &mut arguments, &reader)?;
    let suspects: Vec<_> = found.likely.into_iter().map(|blamed| blamed.finding).chain(bracketed).collect();
    let causes = group(found.certain);
    // Results that a fault has spoilt are in no step, and need no note.
    let notes = if causes.is_empty() && suspects.is_empty() { gaps(&trace) } else { Vec::new() };
    let outcome = if !causes.is_empty() {
        Outcome::Found
    } else if !suspects.is_empty() {
        Outcome::Suspects
    } else if notes.is_empty() {
        Outcome::Clean
    } else {
        Outcome::Unchecked
    };
    Ok(Report { outcome, causes, suspects, notes, writes, counts })
}

fn group(blamed: Vec<Blamed>) -> Vec<Cause> {
    let mut grouping = Grouping::default();
    let mut tensors = Vec::new();
    for blamed in blamed {
        if grouping.add(blamed.finding) {
            tensors.push(blamed.tensors);
        }
    }
    grouping.finish().into_iter().zip(tensors).map(|(finding, tensors)| Cause { finding, tensors }).collect()
}

fn list_writes(trace: &Trace<'_>, steps: usize, is_wrong: impl Fn(usize) -> bool) -> (Vec<Write>, Counts) {
    let outputs = trace.outputs;
    let mut counts = Counts { steps: steps as u64, matched: 0, differing: 0 };
    let mut writes = Vec::new();
    for (output, (entry, found)) in outputs.list.iter().zip(trace.found).enumerate() {
        let state = if found.state.is_match() {
            counts.matched += 1;
            WriteState::Matches
        } else if found.state.is_unmatched() && is_wrong(output) {
            counts.differing += 1;
            WriteState::Differs
        } else {
            WriteState::Unknown
        };
        let flow = outputs.flow(output);
        let step = if state == WriteState::Unknown { None } else { found.patch().map(|patch| patch.step) };
        let cleared = trace.is_cleared(output);
        for &access in &entry.writes {
            let write =
                Write { place: flow.run.place(), task: flow.task_of(access).id, state, step, cleared };
            writes.push(((entry.run, flow.step_of(access), access), write));
        }
    }
    writes.sort_unstable_by_key(|&(order, _)| order);
    (writes.into_iter().map(|(_, write)| write).collect(), counts)
}

/// What keeps a run with no fault in sight from being clean.
fn gaps(trace: &Trace<'_>) -> Vec<Finding> {
    let outputs = trace.outputs;
    let results: Vec<usize> = (0..outputs.list.len()).filter(|&output| trace.is_result[output]).collect();
    let mut notes = Grouping::default();
    for &output in &results {
        let flow = outputs.flow(output);
        let write = outputs.write(output);
        let slot = flow.access(write).slot;
        // An in-out that nothing reads may be a cache or scratch space, unless the run ends with it.
        let is_side = outputs.access(output).role == Role::Inout && Some(&output) != results.last();
        let reason = match trace.found[output].state {
            _ if trace.is_beside_a_found_result(output) || trace.is_bookkeeping(output) => continue,
            State::NotCaptured => Step::ResultNotCaptured(slot),
            state if state.is_unmatched() && !is_side => Step::ResultWithoutStep(slot),
            _ => continue,
        };
        notes.add(finding_at(flow, write, Some(slot), Kind::Unchecked, reason));
    }
    let mut notes = notes.finish();
    if notes.is_empty() && !results.iter().any(|&output| trace.found[output].state.is_match()) {
        notes.push(Finding::new(Kind::Unchecked, Step::NoResult));
    }
    for flow in &outputs.flows {
        if flow.is_cut() || flow.has_losses() || flow.order.tasks().any(|task| task.state.is_unfinished()) {
            notes.push(Finding::new(Kind::Unchecked, Step::PartOfRun).in_run(flow.run.place()));
        }
    }
    notes
}
