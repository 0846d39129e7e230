//! Finds what is wrong in one run.

mod finding;
mod integrity;
mod nan;
mod race;
mod ranks;
mod scan;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use argtape_abi::Slot;
use argtape_format::text::count;
use argtape_format::{Capture, Filter, Progress, Run, Task};
use serde::Serialize;

pub use self::finding::{Detail, Finding, Kind};
use self::scan::Scan;
use crate::{Lineage, Result};

/// The most findings, and the most notes, of one kind that are listed for one run.
const MAX_LISTED: u64 = 1000;

type Pass = fn(&Subject<'_>, &mut Findings<'_>) -> Result<()>;

/// Each pass looks for its own kinds of finding. They run in this order, which is the order printed.
const PASSES: &[Pass] = &[integrity::unfinished, integrity::file, nan::origins, race::races];

/// The result of [`check`].
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// The faults.
    pub findings: Vec<Finding>,
    /// What is no fault, and what could not be checked.
    pub notes: Vec<Finding>,
    /// The number of tasks that were looked at. With none, nothing was checked.
    pub tasks: u64,
    /// The number of tensors whose bytes or fingerprints were looked at.
    pub tensors: u64,
    /// For each run, what a report draws.
    #[serde(skip)]
    pub(crate) traces: Vec<Trace>,
}

#[derive(Debug)]
pub(crate) struct Trace {
    pub(crate) lineage: Lineage,
    /// For each task, its first output that holds a NaN which some task made.
    pub(crate) carriers: Vec<Option<Slot>>,
}

/// What every pass may look at.
struct Subject<'a> {
    run: &'a Run,
    lineage: &'a Lineage,
    scan: &'a Scan,
    /// Other ranks may write into this one's memory, and no record shows it.
    has_peers: bool,
    progress: &'a Progress,
}

/// Where the passes of one run put what they find.
struct Findings<'a> {
    check: &'a mut Check,
    run: &'a Run,
    filter: &'a Filter,
    /// How many there are of each kind, as notes (`false`) and as faults.
    counts: BTreeMap<(Kind, bool), u64>,
    carriers: Vec<Option<Slot>>,
}

impl Subject<'_> {
    /// `task 0x…, SF (func 1)`.
    fn name(&self, task: &Task) -> String {
        format!("task {}, {}", task.id, self.run.meta().describe(task.kernels))
    }
}

impl Findings<'_> {
    fn add(&mut self, fault: bool, finding: Finding) {
        let Filter { tasks, funcs, slots, .. } = self.filter;
        let runs = |func: &argtape_format::KernelRef| {
            finding.func.funcs().any(|own| func.names(own, self.run.meta()))
        };
        let selected = finding.task.is_none_or(|task| {
            (tasks.is_empty() || tasks.contains(&task)) && (funcs.is_empty() || funcs.iter().any(runs))
        });
        if selected && finding.slot.is_none_or(|slot| slots.is_empty() || slots.contains(&slot)) {
            let seen = self.counts.entry((finding.kind, fault)).or_default();
            *seen += 1;
            let list = if fault { &mut self.check.findings } else { &mut self.check.notes };
            list.extend((*seen <= MAX_LISTED).then_some(Finding { place: self.run.place(), ..finding }));
        }
    }

    fn fault(&mut self, finding: Finding) {
        self.add(true, finding);
    }

    fn note(&mut self, kind: Kind, message: impl Into<String>) {
        self.add(false, Finding::new(kind, message));
    }
}

/// Checks every run of a capture. `filter` picks the runs, and the tasks and slots that are reported.
pub fn check(capture: &Capture, filter: &Filter, progress: &Progress) -> Result<Check> {
    filter.require_match(capture)?;
    let mut check = Check::default();
    let missing = crate::diff::missing_ranks(capture).filter(|_| filter.ranks.is_empty());
    check.findings.extend(missing.map(|message| Finding::new(Kind::Incomplete, message)));
    let (mut between_ranks, unchecked) = ranks::of(capture, progress)?;
    for (at, run) in capture.runs().iter().enumerate().filter(|(_, run)| filter.allows_run(run)) {
        let mut lineage = Lineage::by_address(run, progress)?;
        let scan = Scan::of(&lineage, progress)?;
        lineage.add_content(progress, |_, access, stage| Ok(scan.image(access, stage).digest()))?;
        lineage.look_ahead();
        check.tasks += lineage.task_count() as u64;
        check.tensors += scan.seen;
        let carriers = vec![None; lineage.task_count()];
        let mut findings = Findings { check: &mut check, run, filter, counts: BTreeMap::new(), carriers };
        let has_peers =
            run.meta().ranks > Some(1) || capture.runs().iter().any(|other| other.rank() != run.rank());
        let subject = Subject { run, lineage: &lineage, scan: &scan, has_peers, progress };
        between_ranks.remove(&at).into_iter().flatten().for_each(|finding| findings.fault(finding));
        PASSES.iter().try_for_each(|pass| pass(&subject, &mut findings))?;
        for ((kind, _), seen) in findings.counts.clone().into_iter().filter(|&(_, seen)| seen > MAX_LISTED) {
            findings.note(Kind::Info, format!("{} more of kind {kind} are not listed", seen - MAX_LISTED));
        }
        let carriers = findings.carriers;
        check.traces.push(Trace { lineage, carriers });
    }
    integrity::stops(capture.runs().iter().filter(|run| filter.allows_run(run)), &mut check.findings);
    check.notes.extend(unchecked);
    Ok(check)
}

impl Check {
    /// The answer, in one sentence.
    pub fn headline(&self) -> String {
        let checked = format!("{} and {}", count(self.tasks, "task"), count(self.tensors, "tensor"));
        match self.findings.as_slice() {
            [] if self.tasks == 0 => "Nothing could be checked: the capture holds no task.".into(),
            [] if self.notes.iter().any(|note| note.kind == Kind::Unchecked) => {
                format!("No findings in {checked}; the notes say what could not be checked.")
            }
            [] => format!("No findings in {checked}."),
            [only] => format!("1 finding: {only}"),
            [first, ..] => format!("{} findings. The first is {first}", self.findings.len()),
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 20;
        f.write_str(&self.headline())?;
        for (label, list) in [("", self.findings.get(1..).unwrap_or_default()), ("note: ", &self.notes)] {
            f.write_str(if list.is_empty() { "" } else { "\n" })?;
            let mut shown = BTreeMap::<Kind, usize>::new();
            for finding in list {
                let seen = shown.entry(finding.kind).or_default();
                *seen += 1;
                match finding.kind {
                    _ if *seen > SHOWN => {}
                    Kind::Info | Kind::Unchecked => {
                        write!(f, "\n{label}{}{}", finding.place, finding.message)?
                    }
                    _ => write!(f, "\n{label}{finding}")?,
                }
            }
            for (kind, seen) in shown.into_iter().filter(|&(_, seen)| seen > SHOWN) {
                write!(f, "\n{label}{kind}: {} more; --json lists them", seen - SHOWN)?;
            }
        }
        Ok(())
    }
}
