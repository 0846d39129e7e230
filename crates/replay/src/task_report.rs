//! One task's verdict, as a report gives it.

use std::ops::Deref;

use argtape_abi::{Slot, TaskId};
use argtape_model::{Capture, Run, Task};
use argtape_render::reason::operator::Unjudged;
use argtape_render::reason::replay::{Basis, Ground, Grounds, Lack};
use argtape_render::{Detail, Difference, Finding, KernelLine, Kind, Site};
use serde::Serialize;

use crate::ruling::{Ruling, Verdict};

/// One task's verdict. It has its [`Site`]'s `place`, `task`, `func` and `kernel`.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct TaskReport {
    /// The task.
    #[serde(flatten)]
    pub site: Site,
    /// How it fared.
    pub verdict: Verdict,
    /// Why, in words; `None` when there is nothing to add to the verdict.
    pub reason: Option<String>,
    /// Why, as values. A task that passed has none.
    #[serde(skip)]
    pub grounds: Grounds,
    /// The slot that the verdict is about: the lowest wrong output, or the one near a bad access.
    pub slot: Option<Slot>,
    /// That argument's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arg: Option<String>,
    /// The comparison of that slot, with its first wrong element.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub difference: Option<Box<Difference>>,
    /// Where the fault shows in the kernel's code. Of a kernel's tasks with one fault, the first has this.
    #[serde(flatten)]
    pub line: Option<Box<KernelLine>>,
    /// For an operator, its RMS error over that of rounding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ratio: Option<f64>,
    /// The inputs that were not captured, and ran as zeros.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub zero_filled: Vec<Slot>,
    /// In a shuffled chain, the task that no dependency orders this one with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unordered_with: Option<TaskId>,
    /// The reference failed or answered wrongly, which says nothing of the kernel.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reference_failed: bool,
}

impl Deref for TaskReport {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl TaskReport {
    pub(crate) fn new(run: &Run, task: &Task, ruling: Ruling) -> Self {
        let mut report = Self {
            site: Site::without_arguments(run, task),
            verdict: ruling.verdict,
            reason: None,
            grounds: Grounds::default(),
            slot: None,
            arg: None,
            difference: None,
            line: None,
            ratio: None,
            zero_filled: Vec::new(),
            unordered_with: None,
            reference_failed: false,
        };
        report.set(ruling);
        report
    }

    pub(crate) fn set(&mut self, Ruling { verdict, slot, grounds, difference, .. }: Ruling) {
        if grounds.first() != self.grounds.first() {
            self.line = None;
        }
        self.verdict = verdict;
        self.slot = slot;
        self.difference = difference;
        self.reason = if grounds.0.is_empty() { None } else { Some(grounds.to_string()) };
        self.reference_failed = matches!(
            grounds.first(),
            Some(
                Ground::ReferenceFailed(_)
                    | Ground::ReferenceGaveNoOutput(_)
                    | Ground::ReferenceGaveShape { .. }
            )
        );
        // A comparison is large, and a long run may have one for every task.
        self.grounds = if verdict.is_good() { Grounds::default() } else { grounds };
    }

    /// Looks its arguments' names up, if it has something to say of them.
    pub(crate) fn name_arguments(&mut self, capture: &Capture) {
        if self.reason.is_none() && self.slot.is_none() {
            return;
        }
        let runs = capture.runs();
        let Ok(at) = runs.binary_search_by_key(&self.place, Run::place) else { return };
        if let Ok(Some(task)) = runs[at].task(self.task) {
            self.site = Site::new(&runs[at], &task);
            self.arg = self.site.arg(self.slot);
        }
    }

    pub(crate) fn ruling(&self) -> Ruling {
        let grounds = self.grounds.clone();
        let difference = self.difference.clone();
        Ruling { verdict: self.verdict, slot: self.slot, grounds, difference, ..Ruling::EXACT }
    }

    /// Adds a clause to the reason of a task that did not pass.
    pub(crate) fn add(&mut self, more: Ground) {
        self.set(self.ruling().and(more));
    }

    /// Takes on a ruling on one more output, if that is the graver.
    pub(crate) fn worsen(&mut self, ruling: Ruling) {
        if ruling.is_graver_than(&self.ruling()) {
            self.set(ruling);
        }
    }

    /// Whether it is one of those that may be behind a wrong result: of its group, or beside a neighbour.
    pub fn is_suspect(&self) -> bool {
        matches!(self.grounds.first(), Some(Ground::SumIsWrong { .. } | Ground::MayBeOverrun { .. }))
    }

    /// Whether it shows a fault by itself. One in a signature does, though the kernel cannot be judged.
    pub(crate) fn has_fault(&self) -> bool {
        let is_signature = self.verdict == Verdict::NotReplayable
            && matches!(self.grounds.first(), Some(Ground::Depends { .. }));
        self.verdict.is_bad() || is_signature
    }

    /// Whether it ran in a chain that is judged by goldens, and has no verdict from one.
    pub(crate) fn has_no_golden(&self) -> bool {
        self.zero_filled.is_empty()
            && matches!(self.grounds.first(), Some(Ground::NotCompared { lack: Lack::NoGolden, .. }))
    }

    /// Whether something that was asked of it could not be judged.
    pub(crate) fn is_unjudged(&self) -> bool {
        let is_unasked = self.has_no_golden()
            || self.grounds.first() == Some(&Ground::NotJudged(Unjudged::Uninitialised))
            || self.zero_filled.is_empty() && self.grounds.first() == Some(&Ground::NoOutput);
        !(self.verdict.is_good() || self.verdict.is_bad() || is_unasked)
    }

    /// The shapes that its wrong elements take, in words.
    pub(crate) fn patterns(&self, basis: Basis) -> Option<String> {
        self.difference.as_ref()?.pattern_text_with(["the output", &format!("the {}", basis.word())])
    }

    pub(crate) fn finding(&self, basis: Basis) -> Finding {
        let does_not_commute = matches!(self.grounds.first(), Some(Ground::DoesNotCommute { .. }));
        let kind = if self.unordered_with.is_some() || does_not_commute { Kind::Race } else { Kind::Kernel };
        let mut finding = Finding::new(kind, self.grounds.clone()).at(self.site.clone(), self.slot, None);
        if let Some(line) = &self.line {
            finding.place_at(line.clone());
        }
        if let Some(Ground::BeyondRounding(excess)) = self.grounds.first() {
            let region = excess
                .region
                .as_ref()
                .map(|region| region.ranges.iter().map(|it| [it.start, it.end]).collect());
            finding = finding.with(Detail::Operator {
                ratio: excess.ratio(),
                overall_ratio: excess.overall,
                region,
            });
        }
        if let Some(difference) = &self.difference {
            finding = finding.because(difference.comparison.text_with(basis.word()));
        }
        if let Some(patterns) = self.patterns(basis) {
            finding = finding.because(patterns);
        }
        finding
    }
}
