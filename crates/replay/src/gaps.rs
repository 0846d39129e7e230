//! What a capture's own faults keep from a replay, so that it does not pass on what is left.

use argtape_model::{Capture, Filter, Payload, PayloadState, Record, Run};

use crate::{Report, Result, TaskReport};

/// Notes in `report` whether tasks that `filter` asks for may be absent, and whether damage is to blame.
pub(crate) fn note(capture: &Capture, filter: &Filter, report: &mut Report) -> Result<()> {
    // A task that was asked for by id is there, or the replay had not started.
    let by_id = !filter.tasks.is_empty();
    if !by_id && filter.ranks.is_empty() && !capture.missing_ranks().is_empty() {
        report.may_lack_tasks = true;
        report.incomplete = true;
        report.notes.push(format!("a rank is missing from {}", capture.path().display()));
    }
    for run in capture.runs().iter().filter(|run| filter.allows_run(run)) {
        let summary = run.summary();
        let path = run.path().display();
        let broken = summary.damage.iter().chain(&run.damage_seen()).any(|damage| damage.record.is_none());
        let causes = [
            (broken, "is damaged"),
            (!summary.complete, "is incomplete"),
            (summary.is_stopped(), "is of a run that stopped early"),
            (summary.lost.events > 0, "lost events"),
        ];
        let cause = causes.into_iter().find(|&(holds, _)| holds).map(|(_, cause)| cause);
        if !by_id && let Some(cause) = cause {
            report.may_lack_tasks = true;
            report.notes.push(format!("{path} {cause}, so tasks may be missing; argtape check says how"));
        }
        report.incomplete |= !by_id && (!summary.complete || summary.is_stopped());
        report.damaged |= broken && !by_id || damage_cost_a_verdict(run, broken, &report.tasks)?;
    }
    Ok(())
}

fn damage_cost_a_verdict(run: &Run, broken: bool, tasks: &[TaskReport]) -> Result<bool> {
    let mut unjudged = tasks
        .iter()
        .filter(|task| task.place == run.place() && !task.verdict.is_good() && !task.verdict.is_bad());
    if broken || run.met_damage() {
        return Ok(unjudged.next().is_some());
    }
    if run.summary().counts.payloads(PayloadState::Damaged) > 0 {
        for task in unjudged {
            let records = run.records(task.task)?;
            if records.iter().filter_map(Record::tensor).any(|it| it.payload == Payload::Damaged) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
