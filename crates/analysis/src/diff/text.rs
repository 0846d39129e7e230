//! A diff in words.

use std::fmt::{self, Formatter};

use argtape_abi::Stage;
use argtape_model::text::{count, list};
use argtape_render::Grouping;

use super::divergence::ids;
use super::{Agreement, Compared, Diff, Divergence};
use crate::Finding;

/// The most findings, and the most suspects, that are printed.
const SHOWN: usize = 3;
/// The most lines of evidence that are printed for one.
const EVIDENCE: usize = 7;

impl Diff {
    /// The answer, in one sentence.
    pub fn headline(&self) -> String {
        if let Some(first) = &self.first {
            return where_they_part(first);
        }
        if let Some(headline) = super::golden_result::headline(&self.goldens) {
            return headline;
        }
        let Compared { tasks, tensors, scalars, .. } = self.compared;
        let compared = match self.goldens.len() as u64 {
            0 => format!(
                "{}, {} and {}",
                count(tasks, "task"),
                count(tensors, "tensor"),
                count(scalars, "scalar")
            ),
            goldens => count(goldens, "golden"),
        };
        match self.verdict {
            Agreement::Equal => self.how_equal(compared),
            Agreement::Differs => self.how_different(),
            Agreement::Damaged => {
                format!("No difference in {compared}, but a capture is damaged or incomplete.")
            }
            Agreement::Unchecked if tasks == 0 && !self.only_in_a.is_empty() => {
                "Nothing could be compared: the runs have no task in common.".into()
            }
            Agreement::Unchecked if tensors > 0 || self.is_partial && !self.goldens.is_empty() => {
                format!("No difference in {compared}, but not all that was asked for could be compared.")
            }
            Agreement::Unchecked => {
                "Nothing could be compared: no tensor has its bytes on both sides.".into()
            }
        }
    }

    fn how_equal(&self, mut compared: String) -> String {
        let Compared { rounding, skipped, .. } = self.compared;
        let mut how = "";
        if rounding > 0 {
            how = " but for rounding";
            compared += &format!("; rounding alone changed {}", count(rounding, "tensor"));
        } else if self.first_error.is_some() || self.goldens.iter().any(|golden| !golden.is_exact) {
            how = " within tolerance";
        }
        if skipped > 0 {
            compared += &format!("; {} not compared", count(skipped, "record"));
        }
        format!("Equal{how}: compared {compared}.")
    }

    /// For runs that differ, with no task at which they are seen to part.
    fn how_different(&self) -> String {
        let sides = [("A", &self.only_in_a), ("B", &self.only_in_b)]
            .into_iter()
            .filter(|(_, sites)| !sites.is_empty());
        let lone: Vec<_> = sides.map(|(side, sites)| format!("only {side} has {}", list(sites, 1))).collect();
        if !self.lone_runs.is_empty() {
            format!("The captures differ: {}.", list(&self.lone_runs, 3))
        } else if !lone.is_empty() {
            format!("The runs have different tasks: {}.", lone.join("; "))
        } else if let [first, others @ ..] = &self.suspects[..] {
            let mut suspects = count(self.suspects.len() as u64, "suspect");
            if let Some(kernel) = &first.kernel
                && !others.is_empty()
                && others.iter().all(|other| other.func == first.func)
            {
                suspects += &format!(", all of {kernel}");
            }
            format!("The runs differ, and the evidence singles out no task: {suspects}.")
        } else if !self.findings.is_empty() {
            "The runs differ, and the evidence singles out no task.".into()
        } else {
            "The runs differ, and each difference follows from another.".into()
        }
    }
}

fn where_they_part(Divergence { site, slot, stage, message, .. }: &Divergence) -> String {
    let source = site.source_location();
    if *stage == Stage::After {
        return format!("The runs part at {site}{source}, output {}.", site.slot(*slot));
    }
    let slot = if message.contains("slot") { String::new() } else { format!(", {}", site.slot(*slot)) };
    format!("The runs part before {site}{source}{slot}: {}.", site.naming_slots(message))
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
                lines.push(format!("{label}, {}: {}", count(sites.len() as u64, "task"), ids(sites)));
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
