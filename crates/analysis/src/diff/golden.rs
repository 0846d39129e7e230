//! Compares a run with goldens.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use argtape_abi::{DType, Stage};
use argtape_flow::{Access, AccessIx, Flow, Index, TaskIx};
use argtape_model::Progress;
use argtape_numeric::Number;
use argtape_render::reason::Golden as Reason;
use argtape_render::{Grouping, Kind};

use super::divergence::{MAX_DESCRIBED, site_of};
use super::{Diff, DiffOptions, Divergence, GoldenResult, Outliers, SlotDifference};
use crate::goldens::blame::{Blame, Role, Verdicts, Wrong};
use crate::goldens::suspects::Suspect;
use crate::report::HeatMap;
use crate::{Finding, Golden, GoldenJudge, GoldenMatch, Judgement, Result, Site};

/// The most goldens that get a heat map.
const MAX_MAPS: usize = 64;

/// Compares a capture with the goldens that were read from `path`. In a capture of several ranks,
/// a golden whose first axis has an entry for each rank is split along it if that fits.
pub(crate) fn diff_goldens(
    index: &Index,
    path: &Path,
    goldens: &[Golden],
    options: &DiffOptions,
    progress: &Progress,
) -> Result<Diff> {
    let capture = index.capture();
    let mut diff = Diff::start(capture, path.to_owned(), options)?;
    let ranks = capture.runs().last().map_or(0, |run| u64::from(run.rank()) + 1);
    let mut is_placed = vec![false; goldens.len()];
    let mut lacks_addresses = false;
    for run in capture.runs().iter().filter(|run| options.filter.allows_run(run)) {
        let flow = index.flow(run, progress)?;
        lacks_addresses |= flow.in_order().all(|access| flow.access(access).buffer.is_none());
        let goldens: Vec<Golden> =
            goldens.iter().map(|golden| share_of_rank(&flow, golden, ranks, options)).collect();
        let mut matches = GoldenMatch::find(&flow, &goldens, &options.mappings)?;
        for (found, is_placed) in matches.iter_mut().zip(&mut is_placed) {
            // A buffer that one run of several leaves alone belongs to another run.
            if capture.runs().len() > 1 && found.as_ref().is_some_and(|found| found.parts.is_empty()) {
                *found = None;
            }
            *is_placed |= found.is_some();
        }
        RunDiff { diff: &mut diff, flow: &flow, goldens: &goldens, options }.compare(&matches, progress)?;
    }
    for (golden, _) in goldens.iter().zip(is_placed).filter(|(_, is_placed)| !is_placed) {
        diff.compared.skipped += 1;
        diff.is_partial |= golden.stage == Stage::After;
        diff.notes.push(Reason::Unplaced { golden: format!("{golden:?}"), lacks_addresses }.to_string());
    }
    diff.note_gaps(capture, &options.filter);
    Ok(diff.finish())
}

fn share_of_rank(flow: &Flow, golden: &Golden, ranks: u64, options: &DiffOptions) -> Golden {
    let packed = golden.packed_for(flow);
    let golden = packed.as_ref().unwrap_or(golden);
    if ranks < 2 || golden.shape.first() != Some(&ranks) {
        return golden.clone();
    }
    let fits = |golden: &Golden| {
        let mappings: Vec<_> = options.mappings.iter().filter(|map| map.names(golden)).cloned().collect();
        let found = GoldenMatch::find(flow, std::slice::from_ref(golden), &mappings);
        found.is_ok_and(|found| found[0].as_ref().is_some_and(|found| found.could_fill(golden)))
    };
    let row = golden.row(flow.run.rank() as usize);
    if !fits(golden) && fits(&row) { row } else { golden.clone() }
}

/// Adds one run's comparison to a diff.
struct RunDiff<'a> {
    diff: &'a mut Diff,
    flow: &'a Flow,
    goldens: &'a [Golden],
    options: &'a DiffOptions,
}

/// What is kept of a golden's judgement, which is as large as the golden.
#[derive(Default)]
struct Details {
    /// How each wrong golden differs, by its number.
    differences: HashMap<usize, SlotDifference>,
    errors: Vec<OutputError>,
}

/// The largest error of an output that is not its golden bit for bit.
#[derive(Clone, Copy)]
struct OutputError {
    write: AccessIx,
    size: f64,
    golden: usize,
}

impl RunDiff<'_> {
    fn site(&self, task: TaskIx) -> Site {
        site_of(self.flow, task)
    }

    fn compare(&mut self, matches: &[Option<GoldenMatch>], progress: &Progress) -> Result<()> {
        let flow = self.flow;
        let judge = GoldenJudge::new(flow, &self.options.rules, self.goldens);
        let mut blame = Blame::new(flow);
        let mut details = Details::default();
        progress.expect(matches.len() as u64);
        for (number, (golden, found)) in self.goldens.iter().zip(matches).enumerate() {
            progress.advance(1)?;
            let Some(found) = found else { continue };
            let is_selected = |part: &crate::GoldenPart| {
                self.options.filter.allows_task(flow.task_of(part.access), flow.run.meta())
            };
            if judge.rule(found).is_ignore()
                || !(found.parts.is_empty() || found.parts.iter().any(is_selected))
            {
                continue;
            }
            let judgement = judge.judge(golden, found)?;
            let wrong = blame.add(number, found, &judgement)?;
            if let Some(difference) = self.add_golden(golden, found, &judgement, wrong) {
                details.differences.insert(number, difference);
            }
            self.add_outliers(found, &judgement);
            details.add_error(number, found, &judgement);
        }
        // One golden does not show where its error began.
        if matches.iter().flatten().filter(|found| found.stage == Stage::After).count() > 1 {
            self.add_growth(&details);
        }
        let Verdicts { wrong, suspects, right } = blame.verdicts(progress)?;
        let names: Vec<Arc<str>> = self.goldens.iter().map(|golden| golden.name.as_str().into()).collect();
        self.add_wrong_tasks(&wrong, &names, &details);
        for Suspect { task, golden, trail, oddity, .. } in suspects {
            let finding = Finding::new(Kind::Suspect, Reason::Suspect(names[golden].clone(), trail, oddity));
            self.diff.suspects.push(finding.at(
                self.site(task),
                oddity.and_then(|oddity| oddity.slot()),
                None,
            ));
        }
        self.diff.cleared.extend(right.into_iter().map(|task| (flow.run.place(), flow.order.id(task))));
        Ok(())
    }

    /// Returns how the golden differs, if it does.
    fn add_golden(
        &mut self,
        golden: &Golden,
        found: &GoldenMatch,
        judgement: &Judgement,
        wrong: &[Wrong],
    ) -> Option<SlotDifference> {
        let name: Arc<str> = golden.name.as_str().into();
        let has_other_fingerprint = judgement.parts.iter().any(|part| part.has_other_fingerprint);
        self.diff.damaged |= judgement.met_damage;
        if judgement.comparison.is_some() || has_other_fingerprint {
            self.diff.compared.tensors += 1;
        }
        if judgement.unseen > 0 {
            self.diff.compared.skipped += 1;
            self.diff.is_partial |= golden.stage == Stage::After && found.stage == Stage::After;
            self.diff.notes.push(judgement.doubt(name.clone()).to_string());
        }
        if found.rivals > 0 {
            self.diff.notes.push(Reason::PlacedByValue(name.clone(), found.rivals).to_string());
        }
        if judgement.unwritten > 0 {
            let finding = Finding::new(Kind::Unwritten, Reason::Unwritten(name.clone(), judgement.unwritten));
            self.diff.findings.push(finding.in_run(self.flow.run.place()));
        }
        if judgement.comparison.is_none() && !judgement.is_wrong() {
            return None;
        }

        let access = wrong.first().map(|wrong| wrong.access).or(found.parts.last().map(|part| part.access));
        let access = access.map(|access| self.flow.access(access));
        let (actual, expected) = judgement.sides();
        let difference = judgement.difference();
        let heat_map = (difference.is_some() && self.diff.goldens.len() < MAX_MAPS).then(|| {
            let mut map =
                HeatMap::new(format!("{name}, against its golden"), expected.dtype(), expected.shape());
            map.heat.add(0, actual, Some(expected.bytes()));
            map
        });
        let difference = (difference.is_some() || has_other_fingerprint).then(|| SlotDifference {
            slot: access.map(|access| access.slot).unwrap_or_default(),
            stage: found.stage,
            dtype: found.dtype().unwrap_or(DType::Unknown),
            shape: expected.shape().to_vec(),
            message: difference
                .as_ref()
                .map_or("the fingerprint is not the golden's".into(), ToString::to_string),
            difference,
        });
        let mut writers = Vec::new();
        if found.stage == Stage::After {
            writers.extend(wrong.iter().map(|wrong| self.flow.access(wrong.access).task));
            writers.dedup();
        }
        self.diff.goldens.push(GoldenResult {
            name: golden.name.clone(),
            site: access.map(|access| self.site(access.task)),
            slot: access.map(|access| access.slot),
            arg: access.and_then(|access| self.site(access.task).arg(access.slot)),
            passed: judgement.passed(),
            unwritten: judgement.unwritten,
            unseen: judgement.unseen,
            wrong_writers: writers.into_iter().map(|task| self.site(task)).collect(),
            difference: difference.clone(),
            stage: found.stage,
            is_exact: judgement.comparison.as_ref().is_some_and(|comparison| comparison.is_exact()),
            heat_map,
        });
        difference
    }

    /// A golden that passes with some values outside the tolerance is listed at the task that wrote the first.
    fn add_outliers(&mut self, found: &GoldenMatch, judgement: &Judgement) {
        let Some(comparison) = judgement.comparison.as_ref().filter(|it| it.passed && it.wrong > 0) else {
            return;
        };
        let first = comparison.first.as_ref().and_then(|first| judgement.part_at(first.index));
        if let Some(part) = first.map(|part| &found.parts[part]).or(found.parts.last()) {
            let access = self.flow.access(part.access);
            self.diff.outliers.push(Outliers::new(self.site(access.task), access.slot, comparison));
        }
    }

    fn add_growth(&mut self, details: &Details) {
        let flow = self.flow;
        let mut errors = details.errors.clone();
        errors.sort_by_key(|error| flow.step_of(error.write));
        for output in errors {
            let Access { task, slot, .. } = flow.access(output.write);
            let input = details.errors_into(flow, task).map(|error| error.size).fold(0.0, f64::max);
            self.diff.note_growth(|| site_of(flow, task), slot, [input, output.size]);
        }
    }

    /// `names` are the goldens'.
    fn add_wrong_tasks(&mut self, wrong: &[(Wrong, Role)], names: &[Arc<str>], details: &Details) {
        let mut roots: Vec<Divergence> = Vec::new();
        let mut findings = Grouping::default();
        for &(Wrong { golden, access, stage, .. }, role) in wrong {
            let Access { task, slot, .. } = self.flow.access(access);
            let site = self.site(task);
            let (kind, what) = match role {
                Role::Cause => (Kind::Kernel, "output"),
                Role::Input => (Kind::Argument, "input"),
                Role::Follower if self.diff.follows.last() != Some(&site) => {
                    self.diff.follows.push(site);
                    continue;
                }
                Role::Follower | Role::Suspect => continue,
            };
            let is_described = roots.len() < MAX_DESCRIBED;
            let mut slots = Vec::new();
            if is_described && let Some(difference) = details.differences.get(&golden) {
                slots = vec![SlotDifference { slot, ..difference.clone() }];
            }
            if let Some(same) = roots.last_mut().filter(|root| root.site == site && root.stage == stage) {
                same.slots.extend(slots);
                continue;
            }
            let mut possible_reasons = Vec::new();
            if role == Role::Cause && is_described {
                for error in details.errors_into(self.flow, task) {
                    let name = &names[error.golden];
                    let size = Number::from(error.size);
                    possible_reasons
                        .push(format!("its input {name} passes, but is up to {size:.3} from its golden"));
                }
            }
            let name = &names[golden];
            let reason = Reason::Differs(name.clone(), slot, stage);
            let finding = Finding::new(kind, reason.clone()).at(site.clone(), Some(slot), Some(stage));
            let evidence = slots.iter().map(|slot| &slot.message).chain(&possible_reasons);
            findings.add(evidence.fold(finding, Finding::because));
            let message = format!("its {what} differs from the golden {name}").into();
            roots.push(Divergence {
                message,
                slots,
                possible_reasons,
                ..Divergence::new(site, slot, stage, kind, reason)
            });
        }
        self.diff.findings.splice(0..0, findings.finish());
        for root in roots {
            self.diff.first.get_or_insert_with(|| root.clone());
            match root.stage {
                Stage::After => self.diff.causes.push(root),
                Stage::Before => self.diff.inputs.push(root),
            }
        }
    }
}

impl Details {
    fn add_error(&mut self, golden: usize, found: &GoldenMatch, judgement: &Judgement) {
        if found.stage != Stage::After {
            return;
        }
        let Some(comparison) = &judgement.comparison else { return };
        let peak =
            if comparison.non_finite > 0 { comparison.first.as_ref() } else { comparison.max_abs.as_ref() };
        if let Some(peak) = peak
            && let Some(part) = judgement.part_at(peak.index)
        {
            let size = if comparison.non_finite > 0 { f64::INFINITY } else { peak.abs };
            self.errors.push(OutputError { write: found.parts[part].access, size, golden });
        }
    }

    /// The errors of the outputs that the task reads.
    fn errors_into(&self, flow: &Flow, task: TaskIx) -> impl Iterator<Item = &OutputError> {
        let writes: HashSet<_> = flow.reads_of(task).flat_map(|read| flow.writes_before(read)).collect();
        self.errors.iter().filter(move |error| writes.contains(&error.write))
    }
}
