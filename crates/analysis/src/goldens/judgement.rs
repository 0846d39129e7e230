//! Holds the bytes at a golden's place against the golden.

use std::sync::Arc;

use argtape_abi::Stage;
use argtape_flow::{AccessIx, Flow};
use argtape_model::{Digest, Fingerprint, Payload, Record};
use argtape_numeric::{
    Array, Comparator, Comparison, Deviation, Rule, Rules, Stats, compare, convert, decode,
};
use argtape_render::reason::Golden as Reason;

use super::assembly::{Assembly, Source};
use super::matched::{GoldenMatch, GoldenPart};
use super::upstream::Upstream;
use crate::{Difference, Golden, Result};

/// Judges goldens in one run.
#[derive(Debug)]
pub struct GoldenJudge<'a> {
    flow: &'a Flow,
    rules: &'a Rules,
    /// Those of the run's inputs give the first contents of an in-out.
    goldens: &'a [Golden],
    upstream: Upstream,
    /// Bytes could have been written without a record of it.
    is_blind: bool,
}

/// How the run's side of one golden compares with it.
pub struct Judgement {
    /// Of all that could be compared; `None` if nothing could.
    pub comparison: Option<Comparison>,
    /// For each part, how it fared.
    pub parts: Vec<PartJudgement>,
    /// Elements that the run should have written, and did not.
    pub unwritten: u64,
    /// Elements of which the capture does not tell whether they are right.
    pub unseen: u64,
    /// Those of them that pass only if a quantiser on the way took other steps.
    pub stepped: u64,
    /// Some payload could not be read.
    pub met_damage: bool,
    pub(crate) assembly: Assembly,
    rule: Rule,
}

/// How one part of a golden fared. Elements are flat indices into its slot.
#[derive(Debug, Clone, Default)]
pub struct PartJudgement {
    /// The elements that break the rule, if the golden as a whole does.
    pub wrong: Vec<u64>,
    /// How many of its elements were compared: later parts may cover some.
    pub judged: u64,
    /// Only a fingerprint is there, which is not the golden's.
    pub has_other_fingerprint: bool,
}

impl PartJudgement {
    /// Whether it is to blame for the golden's failing.
    pub fn is_wrong(&self) -> bool {
        !self.wrong.is_empty() || self.has_other_fingerprint
    }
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
            || flow.run.meta().facts.is_subset
            || flow.run.place().rank.is_some()
            || flow.untracked_buffers() > 0
            || flow.order.sequence().iter().any(hides_writes)
            || flow.in_order().any(is_unplaced);
        Self { flow, rules, goldens, upstream: Upstream::of(flow), is_blind }
    }

    /// The rule for a golden at this place.
    pub fn rule(&self, found: &GoldenMatch) -> Rule {
        let Some(last) = found.parts.last() else { return Rule::default() };
        let rule =
            argtape_flow::rule_for(self.rules, &self.flow.run, self.flow.task_of(last.access), last.slot);
        rule.given(self.upstream.rounding(self.flow, found.parts.iter().map(|part| part.access)))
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
                        match expected_in_slot(&assembly, part) {
                            Some(expected) if print.digest == Digest::of(&expected) => bytes = Some(expected),
                            Some(expected) => {
                                parts[number].has_other_fingerprint =
                                    contradicts(print, &rule, &assembly, &expected)
                            }
                            None => {}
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
        let has_other_writes = self.flow.in_order().any(|write| {
            found.buffer.is_some()
                && self.flow.access(write).buffer == found.buffer
                && self.flow.lasts(write)
                && self.flow.view(write).dtype() != assembly.dtypes[0]
        });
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
        let size = assembly.expected.dtype().size();
        if is_blind
            && is_wrong
                .iter()
                .zip(&assembly.sources)
                .any(|(&wrong, &source)| wrong && source == Source::Initial)
        {
            // A task that was not recorded may have put those right after they were read.
            for (element, &is_wrong) in is_wrong.iter().enumerate() {
                if is_wrong && assembly.sources[element] == Source::Initial {
                    let bytes = element * size..(element + 1) * size;
                    assembly.actual[bytes.clone()].copy_from_slice(&assembly.expected.bytes()[bytes]);
                    assembly.sources[element] = Source::Untouched;
                }
            }
            comparison = comparator.compare(&assembly.actual, assembly.expected.bytes());
            is_wrong = wrong_elements(&comparator, &comparison, &assembly);
        }

        if rule.is_auto() && !comparison.passed {
            let incoming =
                self.upstream.rounding(self.flow, found.parts.iter().map(|part| part.access)).incoming;
            keep_large_errors(
                &mut is_wrong,
                &assembly,
                incoming.max(Deviation::of_rounding_to(assembly.dtypes[1])),
            );
        }

        let writes = found.parts.iter().map(|part| part.access);
        let mut stepped = 0;
        if let Some(strict) = self.upstream.without_quantiser_steps(self.flow, writes)
            && rule.is_auto()
            && comparison.passed
            && assembly.dtypes.iter().all(|dtype| dtype.size() > 1)
        {
            let strict = rule.clone().given(strict).between(assembly.dtypes[0], assembly.dtypes[1]);
            let strict =
                Comparator::new(&strict, assembly.expected.dtype(), assembly.expected.shape(), None)?;
            stepped = strict.compare(&assembly.actual, assembly.expected.bytes()).wrong;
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

    fn add_initial(&self, golden: &Golden, found: &GoldenMatch, assembly: &mut Assembly) -> Result<()> {
        if let Some(buffer) = found.buffer {
            assembly.add_reads(self.flow, buffer)?;
        }
        let is_start = |other: &&Golden| {
            other.stage == Stage::Before && other.name == golden.name && other.shape == golden.shape
        };
        if let Some(start) = self.goldens.iter().find(is_start) {
            let start = super::matched::values_for(start, assembly.dtypes[0])?;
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
        let [actual, expected] = [actual, expected].map(|bytes| {
            let mut values = Vec::new();
            decode(dtype, bytes, &mut values);
            values
        });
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

impl Judgement {
    /// Why some elements of the golden `name` are [`unseen`](Self::unseen).
    pub fn doubt(&self, name: Arc<str>) -> Reason {
        if self.stepped > 0 { Reason::Stepped(name, self.stepped) } else { Reason::Unseen(name, self.unseen) }
    }

    /// Whether something is known to be wrong.
    pub fn is_wrong(&self) -> bool {
        self.unwritten > 0 || self.parts.iter().any(PartJudgement::is_wrong) || self.fails_rule()
    }

    /// Whether all of the golden was compared, and is right.
    pub fn passed(&self) -> bool {
        !self.is_wrong() && self.unseen == 0 && self.comparison.is_some()
    }

    fn fails_rule(&self) -> bool {
        self.comparison.as_ref().is_some_and(|comparison| !comparison.passed)
    }

    /// The run's side and the golden, in one dtype and shape. What could not be compared is equal.
    pub fn sides(&self) -> (&[u8], &Array) {
        (&self.assembly.actual, &self.assembly.expected)
    }

    /// The number of the part that holds the value with this flat index.
    pub(crate) fn part_at(&self, index: u64) -> Option<usize> {
        let element = index as usize / self.assembly.expected.dtype().values_per_element();
        match self.assembly.sources.get(element)? {
            Source::Part(number) => Some(*number as usize),
            _ => None,
        }
    }

    /// How the whole differs, if it fails its rule.
    pub fn difference(&self) -> Option<Difference> {
        let comparison = self.comparison.clone().filter(|comparison| !comparison.passed)?;
        let (actual, expected) = self.sides();
        Some(Difference::of(comparison, expected.dtype(), expected.shape(), actual, expected.bytes(), None))
    }

    /// How one part compares, by itself and in its slot's shape; `None` if the rule cannot judge a part.
    pub fn difference_in(&self, part: &GoldenPart) -> Option<Difference> {
        let (whole, golden) = self.sides();
        let actual = self.assembly.share(part, whole)?;
        let expected = self.assembly.share(part, golden.bytes())?;
        let shape: Vec<u64> = part.view.shape().iter().map(|&len| len.into()).collect();
        let comparison =
            Comparator::new(&self.rule, golden.dtype(), &shape, None).ok()?.compare(&actual, &expected);
        if comparison.passed {
            return Some(comparison.into());
        }
        Some(Difference::of(comparison, golden.dtype(), &shape, &actual, &expected, None))
    }
}

impl std::fmt::Debug for Judgement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}, {} unwritten, {} unseen", self.comparison, self.unwritten, self.unseen)
    }
}
