//! The result of a diff, and how the comparisons fill it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use argtape_abi::{Slot, TaskId};
use argtape_model::{Capture, Filter, Place, Run, text::count};
use argtape_render::reason::{Remark, Skip};
use serde::Serialize;

use super::divergence::{Divergence, Growth, Outliers};
use super::golden_result::GoldenResult;
use super::options::DiffOptions;
use super::trace::Trace;
use crate::{BuildDifference, Finding, Result, Site};

/// What a diff found, in a word.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Agreement {
    /// The results were compared, and all that could be is equal, or differs only by rounding.
    Equal,
    /// The runs differ.
    Differs,
    /// No difference was seen, but a capture is damaged or incomplete, which could hide one.
    Damaged,
    /// No difference was seen, but a result could not be compared.
    #[default]
    Unchecked,
}

/// The result of [`diff`](crate::diff()) or [`diff_against`](crate::diff_against). Task ids are A's.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// Whether the verdict is [`Agreement::Equal`].
    pub equal: bool,
    /// The answer.
    pub verdict: Agreement,
    /// The earliest of `causes` and `inputs`, in dependency order.
    pub first: Option<Divergence>,
    /// The tasks that had the same inputs and gave different outputs.
    pub causes: Vec<Divergence>,
    /// The tasks whose inputs or scalars differ although no compared output before them does.
    pub inputs: Vec<Divergence>,
    /// The causes and the differing inputs, with one entry for all tasks that have one fault.
    pub findings: Vec<Finding>,
    /// Tasks that may be at fault where the evidence singles out none, likeliest first.
    pub suspects: Vec<Finding>,
    /// Correct tasks that made a small difference large: quantisers, choices and badly conditioned sums.
    pub amplifiers: Vec<Finding>,
    /// Outputs that passed a rule which allows some values to be wrong, and have such values.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outliers: Vec<Outliers>,
    /// The tasks whose outputs are all shown to be right.
    #[serde(skip)]
    pub cleared: Vec<(Place, TaskId)>,
    /// Something that was asked for could not be judged.
    #[serde(skip)]
    pub(crate) is_partial: bool,
    /// The tasks whose outputs differ because their inputs do.
    pub follows: Vec<Site>,
    /// The tasks that only A has.
    pub only_in_a: Vec<Site>,
    /// The tasks that only B has, with B's ids.
    pub only_in_b: Vec<Site>,
    /// The first task whose outputs are not equal bit for bit.
    pub first_error: Option<Growth>,
    /// The task that multiplied the error of its inputs most.
    pub largest_growth: Option<Growth>,
    /// How each golden fared.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub goldens: Vec<GoldenResult>,
    /// How the kernels' builds and the pins differ.
    pub builds: Vec<BuildDifference>,
    /// How much was compared.
    pub compared: Compared,
    /// What was not compared, and what else is worth knowing.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub(crate) paths: [PathBuf; 2],
    #[serde(skip)]
    pub(crate) traces: Vec<Trace>,
    /// Runs that one capture has and the other has not.
    #[serde(skip)]
    pub(super) lone_runs: Vec<String>,
    #[serde(skip)]
    pub(super) gaps: BTreeMap<String, u64>,
    /// How often each remark was made, by its first.
    #[serde(skip)]
    pub(super) remarks: BTreeMap<Remark, u64>,
    #[serde(skip)]
    pub(super) damaged: bool,
}

/// How much of two runs was compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize)]
#[non_exhaustive]
pub struct Compared {
    /// Pairs of tasks.
    pub tasks: u64,
    /// Pairs of tensors, by their bytes or their fingerprints.
    pub tensors: u64,
    /// Of those, the pairs that differ by rounding only.
    pub rounding: u64,
    /// Pairs of scalars.
    pub scalars: u64,
    /// Tensors and scalars that could not be compared.
    pub skipped: u64,
}

pub(crate) fn missing_ranks(capture: &Capture) -> Option<String> {
    let missing = capture.missing_ranks();
    if missing.is_empty() {
        return None;
    }
    let ranks = argtape_model::text::list(missing.iter().map(|rank| format!("rank {rank}")), 8);
    Some(format!("missing from {}: {ranks}", capture.path().display()))
}

/// A capture's only run is compared whatever its rank.
fn chosen_runs<'a>(capture: &'a Capture, filter: &Filter) -> Vec<&'a Run> {
    capture.runs().iter().filter(|run| capture.runs().len() == 1 || filter.allows_run(run)).collect()
}

impl Diff {
    pub(super) fn start(a: &Capture, b: PathBuf, options: &DiffOptions) -> Result<Self> {
        options.filter.require_match(a)?;
        argtape_flow::require_known_rules(&options.rules, a)?;
        Ok(Self {
            paths: [a.path().to_owned(), b],
            notes: missing_ranks(a).into_iter().collect(),
            ..Self::default()
        })
    }

    /// Notes what `capture` lacks of its runs, which keeps the verdict from being equal.
    pub(super) fn note_gaps(&mut self, capture: &Capture, filter: &Filter) {
        self.damaged |= filter.ranks.is_empty() && !capture.missing_ranks().is_empty();
        for run in chosen_runs(capture, filter) {
            let summary = run.summary();
            let path = run.path().display();
            let damaged = summary.is_cut() || !run.damage_seen().is_empty();
            if damaged || summary.lost.any() {
                self.notes.push(format!("{path} is incomplete, lossy or damaged; argtape check says how"));
            }
            if let Some(why) = &summary.meta.stopped {
                self.notes.push(format!("the run of {path} stopped before its end: {why}"));
            }
            let has_changed = summary.meta.has_changed_buffer();
            if has_changed {
                self.notes.push(format!(
                    "a buffer that {path} took once changed during its run; argtape check says how"
                ));
            }
            self.is_partial |= has_changed;
            self.damaged |= damaged || summary.is_stopped();
        }
    }

    pub(super) fn pair_runs<'a>(
        &mut self,
        a: &'a Capture,
        b: &'a Capture,
        filter: &Filter,
    ) -> Vec<(&'a Run, &'a Run)> {
        let [ours, theirs] = [a, b].map(|capture| chosen_runs(capture, filter));
        if let ([ours], [theirs]) = (&*ours, &*theirs)
            && a.missing_ranks() == b.missing_ranks()
        {
            return vec![(ours, theirs)];
        }
        let place = |run: &Run| (run.rank(), run.dispatch());
        let twin = |run, others: &[&'a Run]| others.iter().copied().find(|other| place(other) == place(run));
        for (runs, others, lacking) in [(&ours, &theirs, b.path()), (&theirs, &ours, a.path())] {
            for (rank, dispatch) in
                runs.iter().filter(|run| twin(run, others).is_none()).map(|run| place(run))
            {
                self.lone_runs
                    .push(format!("rank {rank} dispatch {dispatch} is missing from {}", lacking.display()));
            }
        }
        self.notes.extend(self.lone_runs.clone());
        ours.iter().filter_map(|&run| Some((run, twin(run, &theirs)?))).collect()
    }

    /// Counts one more of what `remark` counts.
    pub(super) fn remark(&mut self, remark: Remark) {
        *self.remarks.entry(remark).or_default() += 1;
    }

    /// Says what could not be judged, which keeps the verdict from being equal.
    pub(super) fn leave_unjudged(&mut self, remark: Remark) {
        self.remark(remark);
        self.is_partial = true;
    }

    pub(super) fn skip(&mut self, why: &Skip) {
        self.compared.skipped += 1;
        *self.gaps.entry(why.to_string()).or_default() += 1;
    }

    pub(super) fn skip_damaged(&mut self) {
        self.damaged = true;
        self.compared.skipped += 1;
        *self.gaps.entry("the payload is damaged".into()).or_default() += 1;
    }

    /// Keeps a task's errors if they are the first, or have grown most.
    pub(super) fn note_growth(&mut self, site: impl FnOnce() -> Site, slot: Slot, [input, output]: [f64; 2]) {
        let factor = |most: &Growth| most.output_error.to_f64() / most.input_error.to_f64();
        let is_largest = input > 0.0 && output / input > self.largest_growth.as_ref().map_or(1.0, factor);
        if is_largest || self.first_error.is_none() {
            let growth =
                Growth { site: site(), slot, input_error: input.into(), output_error: output.into() };
            self.first_error.get_or_insert_with(|| growth.clone());
            if is_largest {
                self.largest_growth = Some(growth);
            }
        }
    }

    pub(super) fn finish(mut self) -> Self {
        let remarks = std::mem::take(&mut self.remarks).into_iter();
        self.notes.extend(remarks.map(|(remark, times)| remark.times(times).to_string()));
        let gaps = std::mem::take(&mut self.gaps).into_iter();
        self.notes
            .extend(gaps.map(|(why, number)| format!("{} not compared: {why}", count(number, "record"))));
        self.verdict = self.agreement();
        self.equal = self.verdict == Agreement::Equal;
        self
    }

    fn agreement(&self) -> Agreement {
        let has_findings = !(self.findings.is_empty() && self.follows.is_empty() && self.suspects.is_empty());
        let has_wrong_values = self.first.is_some() || self.goldens.iter().any(GoldenResult::is_wrong);
        let has_unpaired =
            !(self.only_in_a.is_empty() && self.only_in_b.is_empty() && self.lone_runs.is_empty());
        if has_findings || has_wrong_values || (has_unpaired && self.compared.tasks > 0) {
            Agreement::Differs
        } else if self.damaged {
            Agreement::Damaged
        } else if self.compared.tensors == 0 || self.is_partial {
            Agreement::Unchecked
        } else {
            Agreement::Equal
        }
    }
}
