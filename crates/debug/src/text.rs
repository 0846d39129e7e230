//! The answer in words.

use std::fmt::{self, Formatter};

use argtape_model::text::count;
use argtape_render::{Finding, Kind};

use crate::answer::{Answer, Conclusion};
use crate::outcome::{Outcome, Pass, PassReport};

// How much of each list fits a screen.
const FINDINGS: usize = 3;
const SUSPECTS: usize = 5;
const EVIDENCE: usize = 8;
const NOTES: usize = 2;

impl Answer {
    /// The answer, in one sentence.
    pub fn headline(&self) -> String {
        let with = |outcome| self.passes.iter().filter(move |pass| pass.outcome == outcome);
        let other_inputs = with(Outcome::OtherInputs).find_map(|pass| pass.message.as_deref());
        match (self.verdict, &self.first) {
            (Conclusion::Found, Some(first)) => match first.site() {
                Some(site) => {
                    let slot = first.slot.map(|slot| format!(", {}", site.slot(slot))).unwrap_or_default();
                    format!("Found: {site}{}{slot}: {}.", site.source_location(), fault(first.kind))
                }
                None => format!("Found: {}.", first.message_with_run()),
            },
            (Conclusion::Clean, _) => {
                format!("Clean: nothing is wrong in {}.", count(self.tasks, "task"))
            }
            (Conclusion::Unchecked, _) if self.tasks == 0 => "Unchecked: the capture holds no task.".into(),
            (Conclusion::Unchecked, _) if other_inputs.is_some() => {
                format!("Unchecked: {}, so no task is blamed.", other_inputs.unwrap_or_default())
            }
            (Conclusion::Unchecked, _) if with(Outcome::Unchecked).next().is_some() => {
                "Unchecked: nothing was found, but not all that was asked for could be judged.".into()
            }
            (Conclusion::Unchecked, _) => {
                "Unchecked: nothing was found, but there is nothing to judge the values by.".into()
            }
            _ => "Suspects: the run is wrong, and the evidence gives no single task.".into(),
        }
    }
}

fn fault(kind: Kind) -> String {
    match kind {
        Kind::Kernel => "a fault in its kernel".into(),
        Kind::Argument => "a wrong argument".into(),
        Kind::Race => "a race".into(),
        Kind::NanOrigin => "the origin of a NaN".into(),
        Kind::NanInput => "a NaN that no task made".into(),
        Kind::Unfinished => "it never finished".into(),
        other => other.to_string().replace('-', " "),
    }
}

/// A finding's evidence. The last lines say which tasks have the fault and who shows it, so the middle is what goes.
fn evidence(f: &mut Formatter<'_>, finding: &Finding) -> fmt::Result {
    let reason = finding.reason_in_words();
    let lines: Vec<&String> = finding.evidence.iter().filter(|line| !reason.ends_with(*line)).collect();
    let is_shown = |&(at, _): &(usize, &&String)| at < EVIDENCE - 2 || at + 2 >= lines.len();
    lines.iter().enumerate().filter(is_shown).try_for_each(|(_, line)| write!(f, "\n  {line}"))
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.headline())?;
        if let Some(first) = &self.first {
            if first.site().is_some() {
                write!(f, "\n  {}", first.reason_in_words())?;
            }
            evidence(f, first)?;
        }

        let others = if self.first.is_some() { &self.findings[1..] } else { &self.findings[..] };
        if !others.is_empty() {
            write!(f, "\n\n{}:", if self.first.is_some() { "Also found" } else { "What is wrong" })?;
        }
        for finding in others.iter().take(FINDINGS) {
            write!(f, "\n  {}", finding.message_with_run())?;
        }
        if others.len() > FINDINGS {
            write!(f, "\n  and {} more", others.len() - FINDINGS)?;
        }

        if !self.suspects.is_empty() {
            write!(f, "\n\n{}, likeliest first:", count(self.suspects.len() as u64, "suspect"))?;
        }
        for suspect in self.suspects.iter().take(if self.first.is_some() { FINDINGS } else { SUSPECTS }) {
            write!(f, "\n  {}", suspect.message_with_run())?;
        }
        if !self.advice.is_empty() {
            write!(f, "\n\n{}", self.advice.join("\n"))?;
        }

        f.write_str("\n")?;
        for pass in &self.passes {
            write!(f, "\n{pass}")?;
            if let Some(used) = &pass.used {
                write!(f, "\n{:11}with {used}", "")?;
            }
            // What `check` cannot see is mostly the same for every capture of a kind, and is left to the JSON.
            let explains = pass.name != Pass::Check
                && (self.verdict != Conclusion::Found
                    || !matches!(pass.outcome, Outcome::Wrong | Outcome::Passed));
            if explains {
                for note in pass.notes.iter().take(NOTES) {
                    write!(f, "\n{:11}{note}", "")?;
                }
            }
        }
        if let Some(path) = &self.path {
            write!(f, "\n\nWrote {}; open it in a browser.", path.display())?;
        }
        Ok(())
    }
}

impl fmt::Display for PassReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:11}", self.name.to_string())?;
        match (&self.message, &self.needs) {
            (Some(message), _) => f.write_str(message),
            (None, needs) => write!(f, "not run: needs {}", needs.as_deref().unwrap_or_default()),
        }
    }
}
