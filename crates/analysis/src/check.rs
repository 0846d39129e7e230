//! Finds what is wrong in one run.

mod answer;
mod changes;
mod findings;
mod integrity;
mod lines;
mod nan;
mod once;
mod parts;
mod race;
mod ranks;
mod scan;
mod subject;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use argtape_flow::Index;
use argtape_model::{Capture, Filter, Progress};

pub use self::answer::Check;
pub(crate) use self::answer::Trace;
use self::findings::Findings;
use self::scan::Scan;
use self::subject::Subject;
use crate::Result;

/// Checks every run of a capture. `filter` picks the runs, and the tasks and slots that are reported.
pub fn check(capture: &Capture, filter: &Filter, progress: &Progress) -> Result<Check> {
    check_indexed(&Index::new(capture), filter, progress)
}

/// As [`check`], on an index that other passes share.
pub fn check_indexed(index: &Index, filter: &Filter, progress: &Progress) -> Result<Check> {
    let capture = index.capture();
    filter.require_match(capture)?;
    let mut check = Check::default();
    if filter.ranks.is_empty() {
        check.findings.extend(integrity::missing_ranks(capture));
    }
    let (mut between_ranks, unchecked) = ranks::of(capture, progress)?;
    for (at, run) in capture.runs().iter().enumerate().filter(|(_, run)| filter.allows_run(run)) {
        let flow = index.flow(run, progress)?;
        let scan = Scan::of(&flow, progress)?;
        check.tasks += flow.task_count() as u64;
        check.tensors += scan.seen;
        let mut findings = Findings::new(&flow, filter);
        let subject = Subject { capture, run, flow: &flow, scan: &scan, progress };
        for finding in between_ranks.remove(&at).into_iter().flatten() {
            findings.fault(finding);
        }
        // This is the order in which the findings are printed.
        integrity::unfinished(&subject, &mut findings)?;
        integrity::file(&subject, &mut findings)?;
        once::changes(&subject, &mut findings);
        let carriers = nan::origins(&subject, &mut findings)?;
        race::races(&subject, &mut findings)?;
        lines::shared(&subject, &mut findings)?;
        findings.note_unlisted();
        let Findings { faults, notes, mut suspects, .. } = findings;
        let mut listed = HashSet::new();
        suspects.retain(|suspect| listed.insert(suspect.task));
        check.findings.extend(faults.finish());
        check.suspects.extend(suspects);
        check.notes.extend(notes.finish());
        check.traces.push(Trace { flow, carriers });
    }
    integrity::stops(capture.runs().iter().filter(|run| filter.allows_run(run)), &mut check.findings);
    crate::doubt_unconfirmed(capture, &mut check.findings, &mut check.suspects)?;
    check.notes.extend(unchecked);
    Ok(check)
}
