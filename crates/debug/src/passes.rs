//! Puts the result of each pass into one form.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use argtape_abi::{Slot, Stage};
use argtape_analysis::{Agreement, Check, Diff, GoldenResult, Status};
use argtape_model::text::{count, list};
use argtape_render::reason::replay::Ground;
use argtape_render::reason::{Golden, Parting, Race};
use argtape_render::{Difference, Finding, Kind, Reason, Site};
use argtape_replay::Element;
use argtape_steps::WriteState;

use crate::flows::Key;
use crate::outcome::{Outcome, Pass, PassReport};

/// The most differences that one pass keeps for the page.
const MAX_DIFFERENCES: usize = 16;

/// What one pass says.
pub(crate) struct Evidence {
    pub report: PassReport,
    /// Each names tasks that are at fault by themselves.
    pub causes: Vec<Finding>,
    /// What is wrong, without saying whose fault it is. A task in one is only where it shows.
    pub symptoms: Vec<Finding>,
    pub suspects: Vec<Finding>,
    /// Tasks whose outputs are right.
    pub right: HashSet<Key>,
    /// Tasks that do with their arguments what a kernel or a reference does. The arguments may still be wrong.
    pub agreeing: HashSet<Key>,
    /// Wrong tensors, each with its title.
    pub differences: Vec<(String, Difference)>,
    /// The first wrong element of each of those that is a task's output.
    pub wrong_elements: Vec<(Key, Element)>,
}

impl Evidence {
    pub fn new(report: PassReport) -> Self {
        Self {
            report,
            causes: Vec::new(),
            symptoms: Vec::new(),
            suspects: Vec::new(),
            right: HashSet::new(),
            agreeing: HashSet::new(),
            differences: Vec::new(),
            wrong_elements: Vec::new(),
        }
    }

    pub fn pass(&self) -> Pass {
        self.report.name
    }

    fn add_wrong_output(&mut self, site: &Site, slot: Slot, difference: &Difference) {
        if let Some(element) = Element::first_wrong(slot, &difference.comparison) {
            self.wrong_elements.push(((site.place, site.task), element));
        }
    }

    fn add_differences(&mut self, diff: &Diff) {
        for root in diff.inputs.iter().chain(&diff.causes).take(MAX_DIFFERENCES) {
            for slot in &root.slots {
                let Some(difference) = &slot.difference else { continue };
                if slot.stage == Stage::After {
                    self.add_wrong_output(&root.site, slot.slot, difference);
                }
                let title = format!("{}, {}, against what is expected", root.site, root.site.slot(slot.slot));
                self.differences.push((title, difference.clone()));
            }
        }
        for golden in diff.goldens.iter().filter(|golden| golden.is_wrong()).take(MAX_DIFFERENCES) {
            if let Some(difference) = difference_from(golden) {
                self.differences.push((format!("{}, against its golden", golden.name), difference.clone()));
            }
        }
    }

    fn add_findings(&mut self, findings: Vec<Finding>) {
        for finding in findings {
            let is_missing_evidence = matches!(finding.kind, Kind::Damaged | Kind::Lost | Kind::Incomplete);
            let is_victim = matches!(
                finding.reason,
                Reason::Race(Race::Changed { .. })
                    | Reason::Parting(Parting::RunInputs(_) | Parting::Overwritten(_) | Parting::Waived(_))
            );
            if finding.task.is_none() || is_missing_evidence || is_victim {
                self.symptoms.push(finding);
            } else {
                self.causes.push(finding);
            }
        }
    }

    /// Makes sure that a pass that failed leaves something to show for it.
    fn explained(mut self, kind: Kind, why: String) -> Self {
        let is_silent = self.causes.is_empty() && self.symptoms.is_empty() && self.suspects.is_empty();
        if self.report.outcome == Outcome::Wrong && is_silent {
            self.symptoms.push(Finding::new(kind, why));
        }
        self
    }

    pub fn of_check(check: Check) -> Self {
        let message = match check.findings.len() as u64 {
            0 => "no NaN, race or damage".into(),
            findings => count(findings, "finding"),
        };
        let mut evidence = Self::new(PassReport::ran(Pass::Check, outcome(check.status()), message));
        let gaps = check.notes.iter().filter(|note| note.kind == Kind::Unchecked);
        evidence.report.notes = gaps.map(Finding::message_with_run).collect();
        evidence.add_findings(check.findings);
        evidence.suspects = check.suspects;
        evidence
    }

    pub fn of_diff(diff: Diff) -> Self {
        let headline = as_clause(&diff.headline());
        let message = match diff.goldens.iter().find(|golden| golden.is_wrong()) {
            Some(golden @ GoldenResult { name, .. }) => match difference_from(golden) {
                Some(Difference { comparison, .. }) => {
                    format!(
                        "{} of {} elements differ from the golden {name}",
                        comparison.wrong, comparison.elements
                    )
                }
                None => format!("the run differs from the golden {name}"),
            },
            None => headline.clone(),
        };
        let mut evidence = Self::new(PassReport::ran(Pass::Diff, outcome(diff.status()), message));
        evidence.add_differences(&diff);
        let kind = if diff.verdict == Agreement::Damaged { Kind::Damaged } else { Kind::Suspect };
        evidence.report.notes = diff.notes;
        let (other_inputs, findings): (Vec<Finding>, Vec<Finding>) =
            diff.findings.into_iter().partition(is_other_input);
        // With other lengths as well, scalars and wiring may rightly differ too.
        if other_inputs.is_empty() || !diff.suspects.iter().any(has_another_shape) {
            evidence.add_findings(findings);
        }
        if let Some(first) = other_inputs.first() {
            // Tests without a seed are common, so the first reader of such inputs is no cause.
            evidence.report.notes.insert(0, first.message_with_run());
            if evidence.causes.is_empty() && evidence.symptoms.is_empty() {
                evidence.report.outcome = Outcome::OtherInputs;
                evidence.report.message = Some("what the run is held against comes from other inputs".into());
                evidence.differences.clear();
            }
        } else {
            evidence.suspects = diff.suspects;
        }
        evidence.right = diff.cleared.into_iter().collect();
        evidence.explained(kind, headline)
    }

    pub fn of_steps(report: argtape_steps::Report) -> Self {
        use argtape_steps::Outcome as Own;
        let counts = report.counts;
        let matched =
            format!("{} found among {}", count(counts.matched, "output"), count(counts.steps, "step"));
        let (outcome, message) = match report.outcome {
            Own::Found | Own::Suspects => {
                (Outcome::Wrong, format!("{matched}, and {} wrong", counts.differing))
            }
            Own::Clean => (Outcome::Passed, format!("{matched}, the results too")),
            Own::Unchecked => (Outcome::Unchecked, format!("{matched}, but not every result")),
            Own::OtherInputs => (Outcome::OtherInputs, "the steps seem to come from other inputs".into()),
        };
        let mut evidence = Self::new(PassReport::ran(Pass::Steps, outcome, message));
        evidence.report.notes = report.notes.iter().map(Finding::message_with_run).collect();
        for cause in report.causes {
            if let Some((tensors, site)) = cause.tensors.zip(cause.finding.site()) {
                let title = format!("{site}, {}, against {}", site.slot(tensors.slot), tensors.step);
                evidence.add_wrong_output(site, tensors.slot, &tensors.difference);
                evidence.differences.push((title, tensors.difference));
            }
            evidence.add_findings(vec![cause.finding]);
        }
        evidence.suspects = report.suspects;
        for writes in report.writes.chunk_by(|a, b| (a.place, a.task) == (b.place, b.task)) {
            if writes.iter().all(|write| write.cleared || write.state == WriteState::Matches) {
                evidence.right.insert((writes[0].place, writes[0].task));
            }
        }
        evidence.explained(Kind::Suspect, "the run's results are not the reference's".into())
    }

    pub fn of_operators(report: argtape_replay::Report) -> Self {
        let mut unjudged: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
        for task in &report.tasks {
            if let Some(Ground::NotJudged(why)) = task.grounds.first() {
                unjudged.entry(why.to_string()).or_default().insert(task.name());
            }
        }
        let list = |(why, operators)| format!("not judged, as {why}: {}", list(operators, 8));
        let lists: Vec<String> = unjudged.into_iter().map(list).collect();
        let is_empty = report.tasks.is_empty();
        let mut evidence = Self::of_replay(Pass::Operators, report);
        if is_empty {
            let why = "no operator that computes; msprobe records them at level L1 or mix";
            evidence.report.message = Some(why.into());
        }
        evidence.report.notes.splice(..0, lists);
        evidence
    }

    pub fn of_replay(pass: Pass, report: argtape_replay::Report) -> Self {
        let counts = report.counts.iter().map(|(verdict, tasks)| format!("{tasks} {verdict}"));
        let mut counts: Vec<String> = counts.collect();
        if report.skipped > 0 {
            counts.push(format!("{} left out", report.skipped));
        }
        let mut evidence = Self::new(PassReport::ran(pass, outcome(report.status()), counts.join(", ")));
        evidence.report.used = report.inputs_in_words();
        evidence.report.inputs.clone_from(&report.inputs);
        let other = if pass == Pass::Replay { "its replay" } else { "its reference" };
        for task in &report.tasks {
            if task.verdict.is_good() {
                evidence.agreeing.insert((task.place, task.task));
            }
            if let Some((difference, slot)) = task.difference.as_ref().zip(task.slot)
                && task.verdict.is_bad()
                && evidence.differences.len() < MAX_DIFFERENCES
            {
                evidence.add_wrong_output(&task.site, slot, difference);
                let title = format!("{}, {}, against {other}", task.site, task.site.slot(slot));
                evidence.differences.push((title, (**difference).clone()));
            }
        }
        let unjudged = report.tasks.iter().filter(|task| !task.verdict.is_good() && !task.verdict.is_bad());
        let example = unjudged
            .filter(|task| !matches!(task.grounds.first(), Some(Ground::NotJudged(_))))
            .min_by_key(|task| !task.reference_failed);
        if let Some(task) = example
            && let Some(reason) = &task.reason
        {
            evidence.report.notes.push(format!(
                "{}, was not judged: {}",
                task.site,
                task.naming_slots(reason)
            ));
        }
        evidence.report.notes.extend(report.notes);
        evidence.add_findings(report.findings);
        evidence.suspects = report.suspects;
        evidence.explained(Kind::Damaged, "the capture is damaged or incomplete".into())
    }
}

fn difference_from(golden: &GoldenResult) -> Option<&Difference> {
    golden.difference.as_ref()?.difference.as_ref()
}

fn has_another_shape(finding: &Finding) -> bool {
    matches!(&finding.reason, Reason::Parting(Parting::View(_, views)) if views[0].shape() != views[1].shape())
}

fn is_other_input(finding: &Finding) -> bool {
    matches!(
        finding.reason,
        Reason::Parting(Parting::RunInputs(false)) | Reason::Golden(Golden::Differs(_, _, Stage::Before))
    )
}

fn outcome(status: Status) -> Outcome {
    match status {
        Status::Found => Outcome::Wrong,
        Status::NothingFound => Outcome::Passed,
        _ => Outcome::Unchecked,
    }
}

/// A sentence without its capital and its full stop.
fn as_clause(sentence: &str) -> String {
    let mut letters = sentence.trim_end_matches('.').chars();
    letters.next().into_iter().flat_map(char::to_lowercase).chain(letters).collect()
}
