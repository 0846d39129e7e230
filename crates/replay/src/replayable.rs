//! Which tasks a replay would run, found without a kernel.

use std::collections::HashSet;

use argtape_abi::TaskId;
use argtape_flow::Index;
use argtape_model::{Capture, Coverage, PayloadState, Place, Progress, Record, Task};

use crate::case::{Case, unless_ruled};
use crate::operand::Operand;
use crate::run_context::RunContext;
use crate::{InputTensors, Options, Report, Result};

/// The tasks that can be replayed though their records lack something.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct AlsoReplayable {
    /// Inputs supply what they lack, or it is the first contents of what was declared as an output.
    pub tasks: HashSet<(Place, TaskId)>,
    /// Which inputs a replay would use, and which it would refuse.
    pub notes: Vec<String>,
}

/// Finds them for a replay that is given `inputs`, by default those in the capture's folder.
pub fn also_replayable(capture: &Capture, inputs: Option<InputTensors>) -> Result<AlsoReplayable> {
    let options = Options { inputs, ..Options::default() };
    let index = Index::new(capture);
    let progress = Progress::default();
    let mut tasks = HashSet::new();
    let mut report = Report::default();
    for context in RunContext::all(&index, &options, &progress, &mut report) {
        let run = context.run;
        let counts = &run.summary().counts;
        if counts.replayable() >= counts.tasks || run.meta().facts.roles_are_reliable && !context.has_inputs()
        {
            continue;
        }
        for task in run.tasks()?.iter() {
            let coverage = Coverage::of(&run.records(task.id)?);
            if !coverage.is_replayable(task) && coverage.has_arguments(task) && has_inputs(&context, task)? {
                tasks.insert((run.place(), task.id));
            }
        }
        context.note_inputs(&mut report);
        if let Some(why) = context.supply()?.and_then(|supply| supply.ambiguity()) {
            report.notes.push(format!("a replay stops at {why}"));
        }
    }
    let notes = report.inputs_in_words().into_iter().chain(report.notes).collect();
    Ok(AlsoReplayable { tasks, notes })
}

fn has_inputs(context: &RunContext<'_>, task: &Task) -> Result<bool> {
    let Some(case) = unless_ruled(Case::new(context, task))? else { return Ok(false) };
    for Operand { slot, before, .. } in case.tensors.iter().filter(|tensor| tensor.role.reads()) {
        let is_there = match before.first().and_then(Record::tensor).map(|tensor| tensor.payload.state()) {
            Some(PayloadState::Full) => true,
            Some(PayloadState::Damaged) => false,
            _ => context.supply()?.is_some_and(|supply| supply.reserve(task.id, *slot)),
        };
        if !is_there {
            return Ok(false);
        }
    }
    Ok(true)
}
