//! Compares a run with goldens.

use argtape_flow::Flow;
use std::path::Path;

use argtape_abi::{Slot, Stage, View};
use argtape_format::{Capture, Digest, Payload, Progress, Record, Run};
use argtape_numeric::{Array, Comparator, compare};
use serde::Serialize;

use super::slots::other_slot;
use super::{Diff, DiffOptions, Divergence, SlotDifference};
use crate::report::HeatMap;
use crate::{Difference, Golden, GoldenMatch, GoldenPart, Result, Site};
use argtape_flow::locate;
use argtape_flow::payloads::intact;

/// How one golden compares with the run.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct GoldenResult {
    /// The golden.
    pub name: String,
    /// The task that wrote the first wrong element, or else the last that wrote any.
    #[serde(flatten)]
    pub site: Site,
    /// That task's slot.
    pub slot: Slot,
    /// Whether it passed.
    pub passed: bool,
    #[serde(skip)]
    pub(crate) heat_map: Option<HeatMap>,
}

/// Compares a capture with the goldens that were read from `path`. In a capture of several ranks,
/// a golden whose first axis has an entry for each rank is split along it if that fits.
pub fn diff_goldens(
    capture: &Capture,
    path: &Path,
    goldens: &[Golden],
    options: &DiffOptions,
    progress: &Progress,
) -> Result<Diff> {
    let mut diff = Diff::start(capture, path.to_owned(), options)?;
    let ranks = capture.runs().last().map_or(0, |run| u64::from(run.rank()) + 1);
    let mut matched = vec![false; goldens.len()];
    for run in capture.runs().iter().filter(|run| options.filter.allows_run(run)) {
        let flow = Flow::of(run, progress)?;
        let split = |golden: &Golden| {
            let fits = |golden: &Golden| {
                let mappings: Vec<_> =
                    options.mappings.iter().filter(|map| map.names(golden)).cloned().collect();
                let found = GoldenMatch::find(&flow, std::slice::from_ref(golden), &mappings);
                found.is_ok_and(|found| found[0].is_some())
            };
            let row =
                (ranks > 1 && golden.shape.first() == Some(&ranks)).then(|| golden.row(run.rank() as usize));
            row.filter(|row| !fits(golden) && fits(row)).unwrap_or_else(|| golden.clone())
        };
        let goldens: Vec<Golden> = goldens.iter().map(split).collect();
        progress.expect(goldens.len() as u64);
        let mut wrong = Vec::new();
        for (at, found) in GoldenMatch::find(&flow, &goldens, &options.mappings)?.into_iter().enumerate() {
            if let Some(found) = found {
                matched[at] = true;
                wrong.extend(
                    Judge { diff: &mut diff, flow: &flow, options, golden: &goldens[at] }.judge(&found)?,
                );
            }
            progress.advance(1)?;
        }
        sort_into(&mut diff, &flow, wrong);
    }
    let unmatched = goldens.iter().zip(matched).filter(|(_, matched)| !matched);
    for (golden, _) in unmatched {
        diff.compared.skipped += 1;
        diff.notes.push(format!(
            "the golden {golden:?} was not compared: no one slot fits it; pass --map NAME=TASK:SLOT"
        ));
    }
    diff.mind_gaps(capture, &options.filter);
    Ok(diff.finish())
}

/// A wrong output is a cause unless another wrong golden lies before it.
fn sort_into(diff: &mut Diff, flow: &Flow, mut wrong: Vec<Divergence>) {
    let step = |found: &Divergence| flow.order.position(found.site.task).map(|task| flow.order.step(task));
    wrong.sort_by_key(|found| (step(found), found.stage, found.slot));
    let mut roots: Vec<Divergence> = Vec::new();
    for found in wrong {
        let (task, input) = (found.site.task, found.stage == Stage::Before);
        if let Some(same) =
            roots.last_mut().filter(|root| root.site.task == task && root.stage == found.stage)
        {
            same.slots.extend(found.slots);
        } else if !input
            && roots.iter().any(|root| root.site.task == task || flow.order.precedes(root.site.task, task))
        {
            diff.follows.push(found.site);
        } else {
            roots.push(found);
        }
    }
    for root in roots {
        diff.first.get_or_insert_with(|| root.clone());
        if root.stage == Stage::After { &mut diff.causes } else { &mut diff.inputs }.push(root);
    }
}

struct Judge<'a> {
    diff: &'a mut Diff,
    flow: &'a Flow,
    options: &'a DiffOptions,
    golden: &'a Golden,
}

impl Judge<'_> {
    fn judge(&mut self, found: &GoldenMatch) -> Result<Option<Divergence>> {
        let (run, name) = (&self.flow.run, &self.golden.name);
        let Some((last, task)) =
            found.parts.last().and_then(|last| Some((last, self.flow.order.position(last.task)?)))
        else {
            self.diff.skip(format!("no task is recorded as touching {name}"));
            return Ok(None);
        };
        let task = self.flow.order.task(task);
        let rule = self
            .options
            .rules
            .rule_for(task.funcs().map(|func| (func, run.meta().kernel_name(func))), last.slot);
        if rule.is_ignore() || !self.options.filter.allows_task(task, run.meta()) {
            return Ok(None);
        }
        let expected = self.golden.read()?;
        let Some(Assembled { actual, expected, other_hash }) = self.assemble(found, expected)? else {
            return Ok(None);
        };
        let other = other_slot(run, &run.records(last.task)?, &rule)?;
        let comparison = compare(&rule, &actual, &expected, other.as_ref())?;
        self.diff.compared.tensors += 1;
        let passed = comparison.passed && other_hash.is_none();
        let element = comparison
            .first
            .as_ref()
            .filter(|_| !passed)
            .map(|first| first.index / last.view.dtype().values_per_element() as u64);
        let holds = |part: &&GoldenPart| {
            element.is_some_and(|at| locate(&part.view, at * part.view.dtype().size() as u64).is_some())
        };
        let part = found.parts.iter().rfind(holds).or(other_hash).unwrap_or(last);
        let site = Site::new(
            run,
            self.flow.order.position(part.task).map_or(task, |task| self.flow.order.task(task)),
        );
        let (dtype, shape) = (actual.dtype(), actual.shape());
        let heat_map = (!comparison.passed && self.diff.goldens.len() < 64).then(|| {
            let mut map = HeatMap::new(format!("{name}: {site}, slot {}", part.slot), dtype, shape);
            map.add(0, actual.bytes(), Some(expected.bytes()));
            map
        });
        self.diff.goldens.push(GoldenResult {
            name: name.clone(),
            site: site.clone(),
            slot: part.slot,
            passed,
            heat_map,
        });
        if passed {
            return Ok(None);
        }
        let difference = (!comparison.passed)
            .then(|| Difference::of(comparison, dtype, shape, actual.bytes(), expected.bytes(), None));
        let message =
            difference.as_ref().map_or("the fingerprint is not the golden's".into(), Difference::to_string);
        let (slot, stage) = (part.slot, found.stage);
        let what = if stage == Stage::After { "output" } else { "input" };
        Ok(Some(Divergence {
            site,
            slot,
            stage,
            task_in_b: None,
            message: format!("its {what} differs from the golden {name}").into(),
            slots: vec![SlotDifference {
                slot,
                stage,
                dtype: last.view.dtype(),
                shape: shape.to_vec(),
                message,
                difference,
            }],
            possible_reasons: (stage == Stage::After && !task.deps().is_empty())
                .then(|| "a task before it, for which there is no golden".to_owned())
                .into_iter()
                .collect(),
        }))
    }

    /// Lays the parts over a copy of the golden, so that what no part covers compares as equal.
    fn assemble<'p>(&mut self, found: &'p GoldenMatch, golden: Array) -> Result<Option<Assembled<'p>>> {
        let (run, name) = (&self.flow.run, &self.golden.name);
        let own = found.parts[0].view.dtype();
        // numpy lacks most narrow floats, so people save their bits as integers.
        let bits = own.is_float()
            && own.size() < 4
            && !golden.dtype().is_float()
            && golden.dtype().size() == own.size();
        let golden = if bits { Array::new(own, &self.golden.shape, golden.into_bytes())? } else { golden };
        let dtype = Comparator::common_dtype(own, golden.dtype());
        let shape = match found.parts.as_slice() {
            [only]
                if only.view.numel() == golden.shape().iter().product::<u64>()
                    && golden.shape().len() < 2 =>
            {
                super::slots::shape_of(&only.view)
            }
            _ => golden.shape().to_vec(),
        };
        let same_type = own == golden.dtype();
        let golden = if golden.dtype() == dtype { golden } else { golden.cast(dtype)? };
        let expected = Array::new(dtype, &shape, golden.into_bytes())?;
        let (mut actual, mut other_hash, mut covered) = (expected.bytes().to_vec(), None, 0);
        let mut compared = false;
        for part in &found.parts {
            let view = View::new(dtype, part.view.shape(), part.view.strides(), part.view.start_offset());
            let record =
                self.flow.find(part.task, part.slot).map(|access| self.flow.record(access, found.stage));
            let (Ok(view), record) = (view, record.transpose()?.flatten()) else { continue };
            let mut ours = vec![0; view.bytes() as usize];
            if view.gather(expected.bytes(), 0, &mut ours).is_err() {
                continue;
            }
            let payload = record.as_ref().and_then(Record::tensor).map(|tensor| &tensor.payload);
            match (payload, record.as_ref().map(|record| read(run, record)).transpose()?.flatten()) {
                (_, Some(bytes)) => {
                    ours = argtape_numeric::convert(own, &bytes, dtype)?;
                    compared = true;
                }
                (Some(Payload::Fingerprint(print)), _) if same_type && found.parts.len() == 1 => {
                    other_hash = (print.digest != Digest::of(&ours)).then_some(part);
                    compared = true;
                }
                (payload, _) => {
                    self.diff.damaged |= matches!(payload, Some(Payload::Full(_)));
                    self.diff.skip(format!("the capture lacks bytes of {name}"));
                }
            }
            covered += view.scatter(&ours, 0, &mut actual).map_or(0, |()| view.bytes());
        }
        if compared && covered < actual.len() as u64 {
            self.diff.notes.push(format!("{name} was compared only where a recorded task touches it"));
        }
        let actual = Array::new(dtype, &shape, actual)?;
        Ok(compared.then_some(Assembled { actual, expected, other_hash }))
    }
}

fn read(run: &Run, record: &Record) -> Result<Option<Vec<u8>>> {
    Ok(intact(run.read(record))?)
}

struct Assembled<'p> {
    actual: Array,
    expected: Array,
    /// A part of which there is only a fingerprint, and not the golden's.
    other_hash: Option<&'p GoldenPart>,
}
