//! What a check found, as data and in words.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use argtape_abi::Slot;
use argtape_flow::Flow;
use argtape_model::text::count;
use argtape_render::Reason;
use argtape_render::reason::Race;
use serde::Serialize;

use crate::{Finding, Kind};

/// The result of [`check`](crate::check()).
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
            if list.is_empty() {
                continue;
            }
            writeln!(f)?;
            let mut shown = BTreeMap::<Kind, usize>::new();
            // Groups are the ordinary way of some programs, and one example says what their notes are.
            let (in_groups, list): (Vec<_>, Vec<_>) =
                list.iter().partition(|finding| matches!(finding.reason, Reason::Race(Race::InGroup { .. })));
            for finding in list {
                let seen = shown.entry(finding.kind).or_default();
                *seen += 1;
                match finding.kind {
                    _ if *seen > most => {}
                    Kind::Info | Kind::Unchecked => write!(f, "\n{label}{}", finding.message_with_run())?,
                    _ => write!(f, "\n{label}{finding}")?,
                }
            }
            for (kind, seen) in shown.into_iter().filter(|&(_, seen)| seen > most) {
                write!(f, "\n{label}{kind}: {} more; --json lists them", seen - most)?;
            }
            if let Some((first, more)) = in_groups.split_first() {
                write!(f, "\n{label}{}", first.message_with_run())?;
                if !more.is_empty() {
                    let pairs = count(more.len() as u64, "more pair");
                    write!(f, "; --json lists {pairs} of kernels like that")?;
                }
            }
        }
        Ok(())
    }
}
