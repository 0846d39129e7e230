//! A diff in words.

use std::fmt::{self, Formatter};

use argtape_abi::Stage;
use argtape_model::text::{count, list};
use argtape_render::Grouping;

use super::{Agreement, Compared, Diff, Divergence};
use crate::{Finding, Site};

/// The most findings, and the most suspects, that are printed.
const SHOWN: usize = 3;
/// The most lines of evidence that are printed for one.
const EVIDENCE: usize = 7;

impl Diff {
    /// The answer, in one sentence.
    pub fn headline(&self) -> String {
        let Compared { tasks, tensors, rounding, scalars, skipped } = self.compared;
        let compared = match self.goldens.len() as u64 {
            0 => format!(
                "{}, {} and {}",
                count(tasks, "task"),
                count(tensors, "tensor"),
                count(scalars, "scalar")
            ),
            goldens => count(goldens, "golden"),
        };
        if let Some(headline) = super::golden_result::headline(&self.goldens).filter(|_| self.first.is_none())
        {
            return headline;
        }
        match (&self.first, self.verdict) {
            (Some(Divergence { site, slot, stage: Stage::After, .. }), _) => {
                format!("The runs part at {site}{}, output {}.", site.source_location(), site.slot(*slot))
            }
            (Some(Divergence { site, slot, message, .. }), _) => {
                let slot =
                    if message.contains("slot") { String::new() } else { format!(", {}", site.slot(*slot)) };
                format!(
                    "The runs part before {site}{}{slot}: {}.",
                    site.source_location(),
                    site.naming_slots(message)
                )
            }
            (None, Agreement::Differs) if !self.lone_runs.is_empty() => {
                format!("The captures differ: {}.", list(&self.lone_runs, 3))
            }
            (None, Agreement::Differs) if !(self.only_in_a.is_empty() && self.only_in_b.is_empty()) => {
                let lone = [("A", &self.only_in_a), ("B", &self.only_in_b)].into_iter().filter_map(
                    |(side, sites)| {
                        let more = if sites.len() > 1 {
                            format!(" and {} more", sites.len() - 1)
                        } else {
                            String::new()
                        };
                        Some(format!("only {side} has {}{more}", sites.first()?))
                    },
                );
                format!("The runs have different tasks: {}.", lone.collect::<Vec<_>>().join("; "))
            }
            (None, Agreement::Differs) if !self.suspects.is_empty() => {
                let first = &self.suspects[0];
                let of_one =
                    self.suspects.len() > 1 && self.suspects.iter().all(|suspect| suspect.func == first.func);
                let kernel = first.kernel.as_ref().filter(|_| of_one).map(|name| format!(", all of {name}"));
                let suspects = count(self.suspects.len() as u64, "suspect");
                format!(
                    "The runs differ, and the evidence singles out no task: {suspects}{}.",
                    kernel.unwrap_or_default()
                )
            }
            (None, Agreement::Differs) if !self.findings.is_empty() => {
                "The runs differ, and the evidence singles out no task.".into()
            }
            (None, Agreement::Differs) => "The runs differ, and each difference follows from another.".into(),
            (None, Agreement::Unchecked) if tasks == 0 && !self.only_in_a.is_empty() => {
                "Nothing could be compared: the runs have no task in common.".into()
            }
            (None, Agreement::Unchecked) if tensors > 0 || self.is_partial && !self.goldens.is_empty() => {
                format!("No difference in {compared}, but not all that was asked for could be compared.")
            }
            (None, Agreement::Unchecked) => {
                "Nothing could be compared: no tensor has its bytes on both sides.".into()
            }
            (None, Agreement::Damaged) => {
                format!("No difference in {compared}, but a capture is damaged or incomplete.")
            }
            (None, Agreement::Equal) => {
                let is_inexact =
                    self.first_error.is_some() || self.goldens.iter().any(|golden| !golden.is_exact);
                let (how, compared) = match rounding {
                    0 if is_inexact => (" within tolerance", compared),
                    0 => ("", compared),
                    _ => (
                        " but for rounding",
                        format!("{compared}; rounding alone changed {}", count(rounding, "tensor")),
                    ),
                };
                match skipped {
                    0 => format!("Equal{how}: compared {compared}."),
                    _ => {
                        format!("Equal{how}: compared {compared}; {} not compared.", count(skipped, "record"))
                    }
                }
            }
        }
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  A: {}\n  B: {}", self.headline(), self.paths[0].display(), self.paths[1].display())?;
        section(f, "finding", &self.findings)?;
        section(f, "suspect", &self.suspects)?;
        let mut lines = Vec::new();
        for (label, sites) in [
            ("Following from that", &self.follows),
            ("Only in A", &self.only_in_a),
            ("Only in B", &self.only_in_b),
        ] {
            if !sites.is_empty() {
                lines.push(format!("{label}, {}: {}", count(sites.len() as u64, "task"), ids(sites.iter())));
            }
        }
        let amplifiers = Grouping::of(self.amplifiers.iter().cloned());
        lines.extend(
            amplifiers.iter().take(SHOWN).map(|it| format!("Not at fault: {}{}", it.place, it.message)),
        );
        lines.extend(self.outliers.iter().take(SHOWN).map(|outliers| format!("Passed: {outliers}")));
        lines.extend(self.first_error.iter().map(|growth| format!("Error first appears in {growth}")));
        lines.extend(self.largest_growth.iter().map(|growth| format!("Error grows most in {growth}")));
        lines.extend(self.goldens.iter().map(ToString::to_string));
        lines.extend(self.builds.iter().take(2 * SHOWN).map(|build| format!("build: {build}")));
        if let Some(more @ 1..) = self.builds.len().checked_sub(2 * SHOWN) {
            lines.push(format!("build: {more} more differences, which --json lists"));
        }
        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
        if lines.is_empty() { Ok(()) } else { write!(f, "\n\n{}", lines.join("\n")) }
    }
}

fn section(f: &mut Formatter<'_>, noun: &str, findings: &[Finding]) -> fmt::Result {
    if findings.is_empty() {
        return Ok(());
    }
    write!(f, "\n\n{}:", count(findings.len() as u64, noun))?;
    let mut last_evidence: &[String] = &[];
    for finding in findings.iter().take(SHOWN) {
        write!(f, "\n  {}{}", finding.place, finding.message)?;
        if finding.evidence != last_evidence {
            for line in finding.evidence.iter().take(EVIDENCE) {
                write!(f, "\n    {line}")?;
            }
        }
        if let Some(others) = finding.tasks.get(1..) {
            write!(f, "\n    the others: {}", list(others, 3))?;
        }
        last_evidence = &finding.evidence;
    }
    let rest = findings.iter().skip(SHOWN).filter_map(|finding| Some(finding.site()?.to_string()));
    if findings.len() > SHOWN { write!(f, "\n  and {}", list(rest, 2)) } else { Ok(()) }
}

fn ids<'a>(sites: impl Iterator<Item = &'a Site>) -> String {
    list(sites.map(|site| format!("{}{}", site.place, site.task)), 4)
}
