//! Finds what is wrong in one run.

mod changes;
mod integrity;
mod lines;
mod nan;
mod once;
mod parts;
mod race;
mod ranks;
mod scan;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use argtape_abi::Slot;
use argtape_flow::{AccessIx, Flow, Index};
use argtape_model::text::count;
use argtape_model::{Capture, Filter, Progress, Run};
use argtape_render::reason::{Gap, Race};
use argtape_render::{Argument, Grouping, Reason};
use serde::Serialize;

use self::scan::Scan;
use crate::{Detail, Finding, Kind, Result, Site};

/// The most findings, and the most notes, of one kind that are listed for one run.
const MAX_LISTED: u64 = 1000;

type Pass = fn(&Subject<'_>, &mut Findings<'_>) -> Result<()>;

/// Each pass looks for its own kinds of finding. They run in this order, which is the order printed.
const PASSES: &[Pass] =
    &[integrity::unfinished, integrity::file, once::changes, nan::origins, race::races, lines::shared];

/// The result of [`check`].
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// The faults, likeliest first. Tasks of one kernel with one fault are one finding.
    pub findings: Vec<Finding>,
    /// Tasks that may be behind a finding which names only the place where it shows, likeliest first.
    pub suspects: Vec<Finding>,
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
    pub(crate) flow: Arc<Flow>,
    /// For each task, its first output that holds a NaN which some task made.
    pub(crate) carriers: Vec<Option<Slot>>,
}

/// What every pass may look at.
struct Subject<'a> {
    capture: &'a Capture,
    run: &'a Run,
    flow: &'a Flow,
    scan: &'a Scan,
    /// Other ranks may write into this one's memory, and no record shows it.
    has_peers: bool,
    progress: &'a Progress,
}

/// Where the passes of one run put what they find.
struct Findings<'a> {
    /// The notes, and the faults.
    lists: [Grouping; 2],
    suspects: Vec<Finding>,
    run: &'a Run,
    filter: &'a Filter,
    /// How many there are of each kind, as notes (`false`) and as faults.
    counts: BTreeMap<(Kind, bool), u64>,
    carriers: Vec<Option<Slot>>,
}

impl Subject<'_> {
    fn argument(&self, access: AccessIx) -> Argument {
        crate::strays::argument(self.flow, access)
    }

    /// Other ranks change a window's bytes between any two tasks.
    fn is_window(&self, access: AccessIx) -> bool {
        self.flow.buffer_of(access).is_some_and(|buffer| self.run.meta().window_of(buffer).is_some())
    }
}

impl Findings<'_> {
    /// Returns whether the filter lets it pass.
    fn add(&mut self, fault: bool, finding: Finding) -> bool {
        let Filter { tasks, funcs, slots, .. } = self.filter;
        let runs = |func: &argtape_model::KernelRef| {
            finding.func.funcs().any(|own| func.names(own, self.run.meta()))
                || finding.site().is_some_and(|site| {
                    site.call.as_ref().is_some_and(|call| {
                        func.names_operator(site.name()) || func.is_label(call.label.as_deref())
                    })
                })
        };
        let selected = finding.task.is_none_or(|task| {
            (tasks.is_empty() || tasks.contains(&task)) && (funcs.is_empty() || funcs.iter().any(runs))
        });
        if !selected || finding.slot.is_some_and(|slot| !slots.is_empty() && !slots.contains(&slot)) {
            return false;
        }
        let seen = self.counts.entry((finding.kind, fault)).or_default();
        if *seen >= MAX_LISTED || self.lists[usize::from(fault)].add(finding.in_run(self.run.place())) {
            *seen += 1;
        }
        true
    }

    fn fault(&mut self, finding: Finding) {
        self.add(true, finding);
    }

    fn note(&mut self, kind: Kind, reason: impl Into<Reason>) {
        self.add(false, Finding::new(kind, reason));
    }
}

/// Checks every run of a capture. `filter` picks the runs, and the tasks and slots that are reported.
pub fn check(capture: &Capture, filter: &Filter, progress: &Progress) -> Result<Check> {
    check_indexed(&Index::new(capture), filter, progress)
}

/// As [`check`], on an index that other passes share.
pub fn check_indexed(index: &Index, filter: &Filter, progress: &Progress) -> Result<Check> {
    let capture = index.capture();
    filter.require_match(capture)?;
    let mut check = Check::default();
    check.findings.extend(integrity::missing_ranks(capture).filter(|_| filter.ranks.is_empty()));
    let (mut between_ranks, unchecked) = ranks::of(capture, progress)?;
    for (at, run) in capture.runs().iter().enumerate().filter(|(_, run)| filter.allows_run(run)) {
        let flow = index.flow(run, progress)?;
        let scan = Scan::of(&flow, progress)?;
        check.tasks += flow.task_count() as u64;
        check.tensors += scan.seen;
        let carriers = vec![None; flow.task_count()];
        let mut findings = Findings {
            lists: Default::default(),
            suspects: Vec::new(),
            run,
            filter,
            counts: BTreeMap::new(),
            carriers,
        };
        let has_peers = crate::strays::has_peers(run, capture.runs());
        let subject = Subject { capture, run, flow: &flow, scan: &scan, has_peers, progress };
        between_ranks.remove(&at).into_iter().flatten().for_each(|finding| findings.fault(finding));
        PASSES.iter().try_for_each(|pass| pass(&subject, &mut findings))?;
        for ((kind, _), seen) in findings.counts.clone().into_iter().filter(|&(_, seen)| seen > MAX_LISTED) {
            findings.note(Kind::Info, Gap::NotListed(kind, seen - MAX_LISTED));
        }
        let Findings { lists: [notes, faults], mut suspects, carriers, .. } = findings;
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
        f.write_str(&self.headline())?;
        let others = self.findings.get(1..).unwrap_or_default();
        for (label, list, most) in
            [("", others, 5), ("suspect: ", &self.suspects, 3), ("note: ", &self.notes, 4)]
        {
            f.write_str(if list.is_empty() { "" } else { "\n" })?;
            let mut shown = BTreeMap::<Kind, usize>::new();
            // Groups are the ordinary way of some programs, and one example says what their notes are.
            let (in_groups, list): (Vec<_>, Vec<_>) =
                list.iter().partition(|finding| matches!(finding.reason, Reason::Race(Race::InGroup { .. })));
            for finding in list {
                let seen = shown.entry(finding.kind).or_default();
                *seen += 1;
                match finding.kind {
                    _ if *seen > most => {}
                    Kind::Info | Kind::Unchecked => {
                        write!(f, "\n{label}{}{}", finding.place, finding.message)?
                    }
                    _ => write!(f, "\n{label}{finding}")?,
                }
            }
            for (kind, seen) in shown.into_iter().filter(|&(_, seen)| seen > most) {
                write!(f, "\n{label}{kind}: {} more; --json lists them", seen - most)?;
            }
            if let Some((first, more)) = in_groups.split_first() {
                write!(f, "\n{label}{}{}", first.place, first.message)?;
                if !more.is_empty() {
                    write!(
                        f,
                        "; --json lists {} of kernels like that",
                        count(more.len() as u64, "more pair")
                    )?;
                }
            }
        }
        Ok(())
    }
}
