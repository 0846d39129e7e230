//! Holds the bytes at a golden's place against the golden.

use argtape_abi::Stage;
use argtape_flow::{AccessIx, Flow};
use argtape_model::{Digest, Fingerprint, Payload, Record};
use argtape_numeric::{
    Array, Comparator, Comparison, Deviation, Rule, Rules, Stats, compare, convert, decoded,
};

use super::assembly::{Assembly, Source};
use super::judgement::{Judgement, PartJudgement};
use super::matched::{GoldenMatch, GoldenPart, values_for};
use super::rounding::UpstreamRounding;
use crate::{Golden, Result};

/// Judges goldens in one run.
#[derive(Debug)]
pub struct GoldenJudge<'a> {
    flow: &'a Flow,
    rules: &'a Rules,
    /// Those of the run's inputs give the first contents of an in-out.
    goldens: &'a [Golden],
    upstream: UpstreamRounding,
    /// Bytes could have been written without a record of it.
    is_blind: bool,
}

impl<'a> GoldenJudge<'a> {
    /// A judge of `goldens` under `rules`.
    pub fn new(flow: &'a Flow, rules: &'a Rules, goldens: &'a [Golden]) -> Self {
        let hides_writes = |&task: &_| {
            let entry = flow.order.task(task);
            flow.hides_tensors(task) || entry.communicates || entry.state.is_unfinished()
        };
        let is_unplaced = |write: AccessIx| {
            let access = flow.access(write);
            access.role.writes() && access.buffer.is_none() && flow.view(write).numel() > 0
        };
        let is_blind = flow.has_blind_spots()
            || flow.is_cut()
            || flow.facts().is_subset
            || flow.run.place().rank.is_some()
            || flow.untracked_buffers() > 0
            || flow.order.sequence().iter().any(hides_writes)
            || flow.in_order().any(is_unplaced);
        Self { flow, rules, goldens, upstream: UpstreamRounding::of(flow), is_blind }
    }

    /// The rule for a golden at this place.
    pub fn rule(&self, found: &GoldenMatch) -> Rule {
        let Some(last) = found.parts.last() else { return Rule::default() };
        let rule = self.flow.rule_of(self.rules, last.access);
        rule.given(self.upstream.rounding(self.flow, found.accesses()))
    }

    /// Judges the bytes that the capture holds.
    pub fn judge(&self, golden: &Golden, found: &GoldenMatch) -> Result<Judgement> {
        let mut assembly = Assembly::new(found, golden)?;
        let mut parts = vec![PartJudgement::default(); found.parts.len()];
        let mut met_damage = false;
        let rule = self.rule(found);
        for (number, part) in found.parts.iter().enumerate() {
            let mut bytes = assembly.nearest(part, self.candidates(part.access, found.stage)?);
            if bytes.is_none() {
                let record = self.flow.record(part.access, found.stage)?;
                match record.as_ref().and_then(Record::tensor).map(|tensor| &tensor.payload) {
                    Some(Payload::Fingerprint(print)) if self.flow.group_of(part.access).is_none() => {
                        let expected = expected_in_slot(&assembly, part);
                        if expected.as_ref().is_some_and(|expected| print.digest == Digest::of(expected)) {
                            bytes = expected;
                        } else if let Some(expected) = expected {
                            parts[number].has_other_fingerprint =
                                contradicts(print, &rule, &assembly, &expected);
                        }
                    }
                    Some(Payload::Full(_)) => {
                        met_damage |= self.flow.recorded(part.access, found.stage)?.is_none()
                    }
                    _ => {}
                }
            }
            assembly.lay(number, part, bytes.as_deref());
        }
        // A fingerprint says nothing once a later part has covered some of its slot.
        for (number, (part, judged)) in (0..).zip(found.parts.iter().zip(&mut parts)) {
            let is_own = |element: usize| assembly.sources.get(element) == Some(&Source::Lacking(number));
            judged.has_other_fingerprint = judged.has_other_fingerprint && part.elements().all(is_own);
        }
        Ok(Judgement { met_damage, ..self.conclude(golden, found, assembly, parts)? })
    }

    /// Judges other bytes in place of the capture's, such as those of a replay. `bytes_of` gives a part's slot.
    pub fn judge_bytes(
        &self,
        golden: &Golden,
        found: &GoldenMatch,
        mut bytes_of: impl FnMut(&GoldenPart) -> Option<Vec<u8>>,
    ) -> Result<Judgement> {
        let mut assembly = Assembly::new(found, golden)?;
        for (number, part) in found.parts.iter().enumerate() {
            assembly.lay(number, part, bytes_of(part).as_deref());
        }
        self.conclude(golden, found, assembly, vec![PartJudgement::default(); found.parts.len()])
    }

    /// What the slot may have held. That is one thing, unless it is not known which member of a group ended last.
    fn candidates(&self, access: AccessIx, stage: Stage) -> Result<Vec<Vec<u8>>> {
        if stage == Stage::Before {
            return Ok(self.flow.before(access)?.into_whole().into_iter().collect());
        }
        let mut candidates = Vec::new();
        for last in self.flow.last_writers(access)? {
            candidates.extend(self.flow.settled_if_last(last)?);
        }
        Ok(candidates)
    }

    fn conclude(
        &self,
        golden: &Golden,
        found: &GoldenMatch,
        mut assembly: Assembly,
        mut parts: Vec<PartJudgement>,
    ) -> Result<Judgement> {
        // Writes of another dtype are no parts, and may well cover the rest.
        let is_other_write = |write| {
            self.flow.access(write).buffer == found.buffer
                && self.flow.lasts(write)
                && self.flow.view(write).dtype() != assembly.dtypes[0]
        };
        let has_other_writes = found.buffer.is_some() && self.flow.in_order().any(is_other_write);
        let is_blind = self.is_blind || has_other_writes || found.is_guess;
        if found.stage == Stage::After && !has_other_writes && assembly.sources.contains(&Source::Untouched) {
            self.add_initial(golden, found, &mut assembly)?;
        }

        let rule = self.rule(found).between(assembly.dtypes[0], assembly.dtypes[1]);
        let other = match found.parts.last() {
            Some(last) => self.other_slot(last, &rule)?,
            None => None,
        };
        let comparator =
            Comparator::new(&rule, assembly.expected.dtype(), assembly.expected.shape(), other.as_ref())?;
        let mut comparison = comparator.compare(&assembly.actual, assembly.expected.bytes());
        let mut is_wrong = wrong_elements(&comparator, &comparison, &assembly);
        // A task that was not recorded may have put wrong first contents right after they were read.
        if is_blind && assembly.forget_initial(&is_wrong) {
            comparison = comparator.compare(&assembly.actual, assembly.expected.bytes());
            is_wrong = wrong_elements(&comparator, &comparison, &assembly);
        }

        let mut stepped = 0;
        if rule.is_auto() && comparison.passed {
            stepped = self.stepped(found, &rule, &assembly)?;
        } else if rule.is_auto() {
            let incoming = self.upstream.rounding(self.flow, found.accesses()).incoming;
            let rounding = incoming.max(Deviation::of_rounding_to(assembly.dtypes[1]));
            keep_large_errors(&mut is_wrong, &assembly, rounding);
        }

        let mut unwritten = 0;
        let mut unseen = stepped;
        for (element, &source) in assembly.sources.iter().enumerate() {
            match source {
                Source::Initial if is_wrong[element] => unwritten += 1,
                // What no task reads of an input plays no part in the run.
                Source::Untouched if found.stage == Stage::Before => {}
                Source::Untouched if !is_blind && !assembly.expects_zero(element) => unwritten += 1,
                Source::Untouched | Source::Lacking(_) => unseen += 1,
                Source::Initial | Source::Part(_) => {}
            }
        }
        for (number, (part, judged)) in found.parts.iter().zip(&mut parts).enumerate() {
            for (flat, element) in (0..).zip(part.elements()) {
                if assembly.sources.get(element) == Some(&Source::Part(number as u32)) {
                    judged.judged += 1;
                    if is_wrong[element] {
                        judged.wrong.push(flat);
                    }
                }
            }
        }
        let has_values =
            assembly.sources.iter().any(|source| matches!(source, Source::Part(_) | Source::Initial));
        let comparison = (has_values || assembly.sources.is_empty()).then_some(comparison);
        Ok(Judgement { comparison, parts, unwritten, unseen, stepped, met_damage: false, assembly, rule })
    }

    /// The number of elements that pass `rule` only if a quantiser on the way took other steps.
    fn stepped(&self, found: &GoldenMatch, rule: &Rule, assembly: &Assembly) -> Result<u64> {
        let Assembly { actual, expected, dtypes, .. } = assembly;
        if dtypes.iter().any(|dtype| dtype.size() <= 1) {
            return Ok(0);
        }
        let Some(strict) = self.upstream.without_quantiser_steps(self.flow, found.accesses()) else {
            return Ok(0);
        };
        let strict = rule.clone().given(strict).between(dtypes[0], dtypes[1]);
        let comparator = Comparator::new(&strict, expected.dtype(), expected.shape(), None)?;
        Ok(comparator.compare(actual, expected.bytes()).wrong)
    }

    fn add_initial(&self, golden: &Golden, found: &GoldenMatch, assembly: &mut Assembly) -> Result<()> {
        if let Some(buffer) = found.buffer {
            assembly.add_reads(self.flow, buffer)?;
        }
        let is_start = |other: &&Golden| {
            other.stage == Stage::Before && other.name == golden.name && other.shape == golden.shape
        };
        if let Some(start) = self.goldens.iter().find(is_start) {
            let start = values_for(start, assembly.dtypes[0])?;
            assembly.add_initial(0.., start.dtype(), start.bytes());
        }
        Ok(())
    }

    /// The tensor that `rule` needs beside the one that it judges.
    fn other_slot(&self, part: &GoldenPart, rule: &Rule) -> Result<Option<Array>> {
        let Some(access) = rule.other_slot().and_then(|slot| self.flow.find(part.task, slot)) else {
            return Ok(None);
        };
        let stage = if self.flow.access(access).role.writes() { Stage::After } else { Stage::Before };
        let view = self.flow.view(access);
        let shape: Vec<u64> = view.shape().iter().map(|&len| len.into()).collect();
        Ok(self.flow.recorded(access, stage)?.and_then(|bytes| Array::new(view.dtype(), &shape, bytes).ok()))
    }
}

fn wrong_elements(comparator: &Comparator, comparison: &Comparison, assembly: &Assembly) -> Vec<bool> {
    if comparison.passed {
        return vec![false; assembly.sources.len()];
    }
    let wrong = comparator.wrong_elements(&assembly.actual, assembly.expected.bytes());
    if wrong.contains(&true) {
        return wrong;
    }
    // A rule on whole rows or tensors fails no element by itself.
    let size = assembly.expected.dtype().size();
    assembly.actual.chunks(size).zip(assembly.expected.bytes().chunks(size)).map(|(a, b)| a != b).collect()
}

/// `auto` fails a whole region for a fault in a part of it, which may be another task's part. So where some elements
/// are off by more than `rounding` could make them, only those count against their writers.
fn keep_large_errors(is_wrong: &mut Vec<bool>, assembly: &Assembly, rounding: Deviation) {
    const BLOCK: usize = 64;
    let dtype = assembly.expected.dtype();
    if !dtype.is_float() || dtype.values_per_element() > 1 {
        return;
    }
    let limit = (8.0 * f64::from(rounding.peak)).clamp(1e-5, 0.25);
    let mut gross = is_wrong.clone();
    let blocks = assembly
        .actual
        .chunks(BLOCK * dtype.size())
        .zip(assembly.expected.bytes().chunks(BLOCK * dtype.size()));
    for (gross, (actual, expected)) in
        gross.chunks_mut(BLOCK).zip(blocks).filter(|(gross, _)| gross.contains(&true))
    {
        let [actual, expected] = [actual, expected].map(|bytes| decoded(dtype, bytes));
        let mut sizes: Vec<f64> = expected.iter().map(|value| value.abs()).collect();
        let usual = *sizes.select_nth_unstable_by(expected.len() / 2, f64::total_cmp).1;
        for (gross, (actual, expected)) in gross.iter_mut().zip(actual.iter().zip(&expected)) {
            let apart = (actual - expected).abs();
            *gross &= !apart.is_finite() || apart > limit * expected.abs().max(usual);
        }
    }
    if gross.contains(&true) {
        *is_wrong = gross;
    }
}

/// The golden's share of a part, in the slot's dtype.
fn expected_in_slot(assembly: &Assembly, part: &GoldenPart) -> Option<Vec<u8>> {
    convert(assembly.expected.dtype(), &assembly.share(part, assembly.expected.bytes())?, part.view.dtype())
        .ok()
}

/// Whether a tensor whose hash is not that of `expected` is wrong. Rounding changes a hash too.
fn contradicts(print: &Fingerprint, rule: &Rule, assembly: &Assembly, expected: &[u8]) -> bool {
    let [own, golden] = assembly.dtypes;
    if print.is_counted() && (!own.is_float() || (!rule.is_auto() && own == golden)) {
        return true;
    }
    let stats = Stats::of(own, expected);
    if print.is_counted() && (stats.nan(), stats.inf()) != (print.nan, print.inf) {
        return true;
    }
    if print.shows_nans() && (stats.nan() > 0) != (print.nan > 0) {
        return true;
    }
    let range = print.range.filter(|(min, max)| min.is_finite() && max.is_finite());
    let Some((ours, theirs)) = range.zip(stats.range()) else { return false };
    // Each end of the range is held against the range's size, as a value is against its neighbours.
    let size = theirs.0.abs().max(theirs.1.abs());
    let ends = |(min, max): (f64, f64)| Array::from_f64(own, &[2], [min - size, max + size]).ok();
    ends(ours).zip(ends(theirs)).is_some_and(|(a, b)| compare(rule, &a, &b, None).is_ok_and(|it| !it.passed))
}
