//! Tells rounding from a difference, against the error that came in and the narrowest dtype upstream.

use argtape_abi::{DType, Role};
use argtape_flow::locate;
use argtape_model::Progress;
use argtape_numeric::{Comparison, Deviation, Rounding, Rule, Rules, coarser};

use super::compare::Pair;
use super::found::{Found, Matches, Measures, Repeat, State};
use crate::Result;
use crate::graph::{Graph, Node};
use crate::outputs::Outputs;
use crate::reference::Reader;
use crate::search::{Mark, Patch, Values, expected, resolution};

/// The rule `auto` lets an error grow eightfold in one task. This share of it is what usually happens.
const USUAL_GROWTH: f32 = 0.375;
/// What two correct programs in `float32` can differ by, with sums in other orders and other libraries.
const LEAST_NOISE: Deviation = Deviation { rms: 1.6e-5, peak: 1e-4 };
/// A constant that was rounded to `bfloat16` gives no larger a factor.
const LEAST_FACTOR: f32 = 0.005;

/// What the values at a node may be off by.
#[derive(Debug, Clone, Copy)]
struct Noise {
    /// As last measured on outputs that match.
    usual: Deviation,
    /// The same, with those that are only close.
    most: Deviation,
    narrowest: DType,
    /// No output on the way from there is unmatched.
    follows_matches: bool,
}

impl Noise {
    fn merge(self, other: Self) -> Self {
        Self {
            usual: self.usual.max(other.usual),
            most: self.most.max(other.most),
            narrowest: coarser(self.narrowest, other.narrowest),
            follows_matches: self.follows_matches && other.follows_matches,
        }
    }
}

/// Code that keeps a tensor in a narrow type may round to it anywhere, but nobody computes in less than `bfloat16`.
fn computed_in(dtype: DType) -> DType {
    if resolution(dtype) > resolution(DType::Bfloat16) || dtype == DType::Int8 {
        DType::Bfloat16
    } else {
        dtype
    }
}

pub(crate) struct Judge<'a> {
    pub outputs: &'a Outputs,
    pub graph: &'a Graph,
    pub rules: &'a Rules,
}

impl Judge<'_> {
    /// Judges every output that has a place and is not yet known to match.
    pub(super) fn all(
        &self,
        matches: &mut Matches,
        reader: &mut Reader<'_>,
        progress: &Progress,
    ) -> Result<()> {
        let dtypes = reader.steps.iter().map(|step| computed_in(step.dtype));
        let narrowest = dtypes.fold(DType::Float32, coarser);
        let start = Noise { usual: Deviation::NONE, most: Deviation::NONE, narrowest, follows_matches: true };
        let are_exact = self.classes_that_are_exact(&matches.outputs);
        let is_continued: Vec<_> =
            self.outputs.flows.iter().map(|flow| flow.read_by(|it| it == Role::Inout)).collect();

        let mut noises = vec![start; self.graph.len()];
        progress.expect(matches.outputs.len() as u64);
        for (number, node) in self.graph.in_order() {
            let mut noise = self.graph.sources(number).fold(start, |sum, source| sum.merge(noises[source]));
            match node {
                Node::Union => {}
                Node::Task(run, task) => {
                    let flow = &self.outputs.flows[run];
                    let dtypes = flow.of_task(task).map(|access| computed_in(flow.view(access).dtype()));
                    noise.narrowest = dtypes.fold(noise.narrowest, coarser);
                }
                Node::Output(output) => {
                    let found = &mut matches.outputs[output];
                    let entry = &self.outputs.list[output];
                    found.follows_matches = noise.follows_matches;
                    if found.state != State::NotCaptured && self.rule(output).is_ignore() {
                        found.state = State::Ignored;
                    } else if found.patch().is_some() && found.state != State::Matches {
                        let is_continued = entry.writes.iter().any(|&write| is_continued[entry.run][write]);
                        self.best_verdict(output, found, noise, is_continued, reader)?;
                        let is_sharp = are_exact[entry.class] || stands_out(&found.measures, noise);
                        let was_copy = matches!(found.repeats, Some(Repeat::LoneCopy | Repeat::OddCopy));
                        if found.state == State::Close
                            && (was_copy || is_sharp && grew(&found.measures, noise))
                        {
                            found.state = State::Differs;
                        }
                    }
                    noise = self.noise_passed_on(output, found, noise);
                    progress.advance(1)?;
                }
            }
            noises[number] = noise;
        }
        matches.claim();
        Ok(())
    }

    /// For each kernel's slot, whether nearly all its outputs are their steps to the last bits.
    fn classes_that_are_exact(&self, found: &[Found]) -> Vec<bool> {
        let is_exact = |&&output: &&usize| found[output].measures.exact_share > 0.99;
        let mostly = |class: &Vec<usize>| {
            class.len() >= 4 && 4 * class.iter().filter(is_exact).count() >= 3 * class.len()
        };
        self.outputs.siblings.iter().map(mostly).collect()
    }

    fn noise_passed_on(&self, output: usize, found: &Found, mut noise: Noise) -> Noise {
        let mut own = found.measures.deviation;
        let view = self.outputs.view(output);
        if found.len < 64 || view.shape().last() == Some(&1) {
            own = own.broadcast();
        }
        match found.state {
            State::Matches if found.is_distinctive() => {
                Noise { usual: own, most: own, follows_matches: true, ..noise }
            }
            State::Matches => Noise { usual: noise.usual.max(own), most: noise.most.max(own), ..noise },
            State::Close => Noise { most: noise.most.max(own), follows_matches: false, ..noise },
            State::Unchanged | State::Fill | State::Ignored => noise,
            State::NotCaptured | State::Blank | State::NoStep | State::Differs => {
                let rounding = match view.dtype() {
                    DType::Int8 => Deviation::of_rounding_to(DType::Bfloat16).broadcast(),
                    dtype => Deviation::of_rounding_to(dtype),
                };
                noise.most = noise.most.max(rounding);
                noise.follows_matches &= view.dtype() == DType::Uint8;
                noise
            }
        }
    }

    fn rule(&self, output: usize) -> Rule {
        let flow = self.outputs.flow(output);
        let write = self.outputs.write(output);
        flow.rule_of(self.rules, write)
    }

    /// A group's last record is not always the one that seems to be, so each that may be is tried.
    fn best_verdict(
        &self,
        output: usize,
        found: &mut Found,
        noise: Noise,
        is_continued: bool,
        reader: &mut Reader<'_>,
    ) -> Result<()> {
        let mut best: Option<Found> = None;
        for last in self.outputs.last_writers(output)? {
            let Some(values) = self.outputs.load(output, Some(last))? else { continue };
            let mut trial = Found { last: Some(last), ..found.clone() };
            trial.is_judged_whole |= !is_continued && is_meant_whole(found, &values, reader);
            self.verdict(output, &mut trial, &values, noise, reader)?;
            let is_match = trial.state == State::Matches;
            if best
                .as_ref()
                .is_none_or(|best| is_match || best.measures.distance.exceeds(trial.measures.distance))
            {
                best = Some(trial);
            }
            if is_match {
                break;
            }
        }
        if let Some(best) = best {
            *found = best;
        }
        Ok(())
    }

    fn verdict(
        &self,
        output: usize,
        found: &mut Found,
        values: &Values,
        noise: Noise,
        reader: &mut Reader<'_>,
    ) -> Result<()> {
        let pair = self.pair(output, found, values, reader)?;
        found.measures = pair.measures;
        let is_whole =
            |patch: &Patch| patch.len() == values.len() && reader.steps[patch.step].len == values.len();
        found.is_whole_step = found.patch().is_some_and(is_whole);
        let flow = self.outputs.flow(output);
        let inputs = self.outputs.reads(output).map(|read| flow.view(read).shape());
        let mut rounding = Rounding::of_kernel(self.outputs.view(output).shape(), inputs);
        // Sums are not made in the narrow type that their result is stored in.
        if resolution(pair.dtype) > f32::EPSILON {
            rounding.terms = 1;
        }
        let rounding = rounding.between(pair.dtype, DType::Float32);
        let floor = Deviation::of_rounding_to(coarser(noise.narrowest, computed_in(pair.dtype)));
        let usual = noise.usual.max(floor);
        let usual = Deviation { rms: usual.rms * USUAL_GROWTH, ..usual }.max(LEAST_NOISE);
        found.rounding = rounding.after(usual);

        let rule = self.rule(output);
        let shape = self.outputs.shape(output);
        let passes =
            |rule: &Rule| pair.compare(rule, values.dtype, &shape).map(|comparison| comparison.passed);
        let passes_auto = |rounding| passes(&Rule::default().given(rounding)) == Some(true);
        let passes_given_rule = if rule.is_auto() { None } else { passes(&rule) };
        found.state = match passes_given_rule {
            Some(true) => State::Matches,
            Some(false) => State::Differs,
            None if pair.is_exact() || passes_auto(found.rounding) => State::Matches,
            None if passes_auto(found.rounding.after(noise.most.max(floor))) => State::Close,
            None => State::Differs,
        };

        // Padding follows the values, and is not nearly all of them.
        let is_padded = matches!(&found.placement.patches[..], [only] if only.own_start == 0)
            && 32 * (values.distinctive - pair.measures.uncovered) >= values.distinctive;
        if is_padded {
            found.measures.uncovered = 0;
        }
        if found.state.is_match() && found.measures.uncovered > 0 {
            found.state = State::NoStep;
        }
        Ok(())
    }

    /// The output beside the step of its placement.
    pub fn pair(
        &self,
        output: usize,
        found: &Found,
        values: &Values,
        reader: &mut Reader<'_>,
    ) -> Result<Pair> {
        let patches = &found.placement.patches;
        let steps = expected(patches, values, reader)?;
        let step_dtype =
            patches.iter().map(|patch| reader.steps[patch.step].dtype).fold(values.dtype, coarser);
        let pair = Pair::new(values, &steps, step_dtype, found.is_judged_whole, None);
        if pair.is_exact() && pair.measures.uncovered == 0 {
            return Ok(pair);
        }
        Ok(match self.elements_that_are_read(output) {
            Some(is_read) => Pair::new(values, &steps, step_dtype, found.is_judged_whole, Some(&is_read)),
            None => pair,
        })
    }

    /// The comparison that made an output differ.
    pub fn comparison(&self, output: usize, found: &Found, pair: &Pair) -> Option<Comparison> {
        let rules = [self.rule(output).given(found.rounding), Rule::default().given(found.rounding)];
        let dtype = self.outputs.view(output).dtype();
        let shape = self.outputs.shape(output);
        rules.iter().find_map(|rule| pair.compare(rule, dtype, &shape))
    }

    /// `None` unless later tasks are seen to read only a part of the output.
    fn elements_that_are_read(&self, output: usize) -> Option<Vec<bool>> {
        let flow = self.outputs.flow(output);
        let view = self.outputs.view(output);
        let reads = self.graph.readers_of(self.outputs, output);
        let mut views: Vec<_> = reads.into_iter().map(|read| flow.view(read)).collect();
        views.dedup();
        let has_all = |other: &&argtape_model::View| {
            other.is_contiguous()
                && other.span().start <= view.span().start
                && view.span().end <= other.span().end
        };
        if !(1..=4).contains(&views.len())
            || views.iter().any(has_all)
            || view.dtype().values_per_element() > 1
        {
            return None;
        }
        let is_read = |at: u64| views.iter().any(|other| locate(other, view.offset_of(at)).is_some());
        let is_read: Vec<bool> = (0..view.numel()).map(is_read).collect();
        // What is read of a result is no guide to what counts in it, and padding is only ever at the end.
        is_read[0].then_some(is_read)
    }
}

/// Whether what the task left unchanged should have been written too: the step has just this tensor, or the rest is
/// still a fill. The unused rows of a cache are neither.
fn is_meant_whole(found: &Found, values: &Values, reader: &Reader<'_>) -> bool {
    let [patch] = &found.placement.patches[..] else { return false };
    let unchanged = || values.values.iter().zip(&values.marks).filter(|&(_, &mark)| mark == Mark::Unchanged);
    let first = unchanged().next().map(|(value, _)| value.to_bits());
    let is_fill = unchanged().all(|(value, _)| Some(value.to_bits()) == first)
        && 2 * values.distinctive >= values.len();
    patch.len() == values.len() && (reader.steps[patch.step].len == values.len() || is_fill)
}

/// Whether the differences are unlike rounding: most values have none, or all have the same factor.
fn stands_out(measures: &Measures, noise: Noise) -> bool {
    let has_factor = measures.factor.is_some_and(|factor| (factor - 1.0).abs() > LEAST_FACTOR);
    noise.follows_matches && (has_factor || measures.exact_share >= 0.6)
}

/// Whether the differences are far beyond those of the inputs, which all match.
fn grew(measures: &Measures, noise: Noise) -> bool {
    let Deviation { rms, peak } = measures.deviation;
    noise.follows_matches && (rms > 4.0 * noise.most.rms || peak > 8.0 * noise.most.peak)
}
