//! A diff in words.

use std::fmt::{self, Formatter};

use argtape_abi::Stage;
use argtape_format::text::{count, list};

use super::{Compared, Diff, Divergence, Growth, Verdict};
use crate::Site;

/// The most tasks of one kind that are printed in full.
const SHOWN: usize = 5;

impl Diff {
    /// The answer, in one sentence.
    pub fn headline(&self) -> String {
        let Compared { tasks, tensors, scalars, skipped } = self.compared;
        let compared = match self.goldens.len() as u64 {
            0 => format!(
                "{}, {} and {}",
                count(tasks, "task"),
                count(tensors, "tensor"),
                count(scalars, "scalar")
            ),
            goldens => count(goldens, "golden"),
        };
        if let Some(headline) = super::golden_text::headline(&self.goldens).filter(|_| self.first.is_none()) {
            return headline;
        }
        match (&self.first, self.verdict) {
            (Some(Divergence { site, slot, stage: Stage::After, .. }), _) => {
                format!("The runs part at {site}, output slot {slot}.")
            }
            (Some(Divergence { site, slot, message, .. }), _) => {
                format!("The runs part before {site}, slot {slot}: {message}.")
            }
            (None, Verdict::Differs) if !self.lone_runs.is_empty() => {
                format!("The captures differ: {}.", list(&self.lone_runs, 3))
            }
            (None, Verdict::Differs) if !self.follows.is_empty() => {
                "The runs differ, and each difference follows from another.".into()
            }
            (None, Verdict::Differs) => format!(
                "The runs have different tasks: {} only in A, {} only in B. No paired task differs.",
                self.only_in_a.len(),
                self.only_in_b.len()
            ),
            (None, Verdict::Unchecked) if tasks == 0 && !self.only_in_a.is_empty() => {
                "Nothing could be compared: the runs have no task in common.".into()
            }
            (None, Verdict::Unchecked) if self.is_partial => {
                "No difference was seen, but not all that was asked for could be compared.".into()
            }
            (None, Verdict::Unchecked) => {
                "Nothing could be compared: no tensor has its bytes on both sides.".into()
            }
            (None, Verdict::Damaged) => {
                format!("No difference in {compared}, but a capture is damaged or incomplete.")
            }
            (None, Verdict::Equal) => {
                let how = if self.first_error.is_some() || self.goldens.iter().any(|golden| !golden.is_exact)
                {
                    " within tolerance"
                } else {
                    ""
                };
                match skipped {
                    0 => format!("Equal{how}: {compared} compared."),
                    _ => {
                        format!("Equal{how} where they can be compared: {compared}; {skipped} not compared.")
                    }
                }
            }
        }
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  A: {}\n  B: {}", self.headline(), self.paths[0].display(), self.paths[1].display())?;
        for (noun, found) in [("differing input", &self.inputs), ("cause", &self.causes)] {
            if !found.is_empty() {
                write!(f, "\n\n{}:", count(found.len() as u64, noun))?;
            }
            for one in found.iter().take(SHOWN) {
                write!(f, "\n  {}", one.to_string().replace('\n', "\n    "))?;
            }
            if found.len() > SHOWN {
                write!(f, "\n  and {}", ids(found[SHOWN..].iter().map(|one| &one.site)))?;
            }
        }
        if !self.suspects.is_empty() {
            write!(f, "\n\n{}, likeliest first:", count(self.suspects.len() as u64, "suspect"))?;
        }
        for suspect in self.suspects.iter().take(SHOWN) {
            write!(f, "\n  {}{}", suspect.place, suspect.message)?;
        }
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
        lines.extend(self.first_error.iter().map(|growth| format!("Error first appears in {growth}")));
        lines.extend(self.largest_growth.iter().map(|growth| format!("Error grows most in {growth}")));
        lines.extend(self.goldens.iter().map(ToString::to_string));
        lines.extend(self.builds.iter().map(|build| format!("build: {build}")));
        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
        if lines.is_empty() { Ok(()) } else { write!(f, "\n\n{}", lines.join("\n")) }
    }
}

fn ids<'a>(sites: impl Iterator<Item = &'a Site>) -> String {
    list(sites.map(|site| format!("{}{}", site.place, site.task)), 4)
}

impl fmt::Display for Divergence {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.site)?;
        if let Some(other) = self.task_in_b.filter(|&other| other != self.site.task) {
            write!(f, " ({other} in B)")?;
        }
        write!(f, ": {}", self.message)?;
        for slot in &self.slots {
            let shape = if slot.shape.is_empty() { String::new() } else { format!(" {:?}", slot.shape) };
            write!(f, "\nslot {}, {}{shape}: {}", slot.slot, slot.dtype, slot.message.replace('\n', "\n  "))?;
        }
        self.possible_reasons.iter().try_for_each(|reason| write!(f, "\npossible reason: {reason}"))
    }
}

impl fmt::Display for Growth {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, slot {}: from {:.3} to {:.3}",
            self.site, self.slot, self.input_error, self.output_error
        )
    }
}
