//! Judges each pair of calls in order, and remembers each pair of tensors for the calls that take it up.

use std::collections::{HashMap, HashSet};

use argtape_abi::{DType, Role, Stage};
use argtape_flow::Flow;
use argtape_flow::payloads::intact;
use argtape_model::{Buffer, Digest, Parameter, Record, Run, Task};
use argtape_numeric::{Distance, Rounding, Rule, Spread};
use argtape_render::reason::{ArgumentDifference, Skip};

use super::alignment::Alignment;
use super::arguments::{self, Half, matched};
use super::attention::hides_whole_rows;
use super::formulas::Formula;
use super::gaps::{self, Gap, have_one_shape};
use super::kinds::{
    OperatorKind, commutes, encloses, is_attentions_gradient, is_closed, stem, sums_gradients, takes_logits,
};
use super::limits::{FEW, GAIN, GAIN_BETWEEN, Limit, unit};
use super::origins::Origins;
use super::sampling::{self, Ruling};
use crate::diff::DiffOptions;
use crate::diff::tensors::{Both, Streams};
use crate::{Result, Side};

/// How a pair of tensors compares, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    /// Equal, or apart by rounding.
    Fine,
    Unknown,
    /// Rounding changed a choice, here or before; or the runs fill padding differently.
    Chosen,
    Wrong,
}

/// A pair of tensors, judged.
#[derive(Debug, Clone)]
pub(super) struct Judged {
    /// In A and in B.
    pub records: [Record; 2],
    pub gap: Gap,
    pub verdict: Verdict,
    /// An earlier call had the same pair, so it did not arise here.
    pub is_known: bool,
    /// The run whose output does not fit its own inputs, and by how many times what rounding allows.
    pub misfit: Option<(Side, f64)>,
}

/// What a pair of calls was given.
#[derive(Default)]
pub(super) struct Given {
    pub tensors: Vec<Judged>,
    /// The other arguments that differ, with A's record where it has one.
    pub others: Vec<(Option<Record>, ArgumentDifference)>,
    /// How many of those were compared.
    pub scalars: u64,
}

impl Given {
    pub fn verdict(&self) -> Verdict {
        self.tensors.iter().map(|input| input.verdict).max().unwrap_or(Verdict::Fine)
    }

    pub fn spread(&self) -> Spread {
        self.tensors.iter().map(|input| input.gap.spread()).fold(Spread::default(), Spread::max)
    }

    /// The difference that goes into `output`. Where short rows are broadcast to long ones, one value makes a row.
    fn spread_into(&self, output: &Record) -> Spread {
        let row =
            |record: &Record| record.tensor().and_then(|it| it.view.shape().last().copied()).unwrap_or(1);
        let mut spread = self.spread();
        for input in self.tensors.iter().filter(|input| row(&input.records[0]) < row(output).min(SHORT_ROW)) {
            spread.row = spread.row.max(input.gap.spread().peak);
        }
        spread
    }

    pub fn are_same(&self) -> bool {
        self.tensors.iter().all(|input| matches!(input.gap, Gap::Same))
    }
}

/// Rows shorter than this are measured several at a time.
const SHORT_ROW: u32 = 16;

/// The most calls over which a sum in another order is followed.
const TERMS: usize = 4;

/// The content keys, dtypes and length of a pair of tensors.
type Key = ([Digest; 2], [DType; 2], u64);

/// What is known of the two runs so far.
pub(super) struct Sweep<'a> {
    pub flows: [&'a Flow; 2],
    pub alignment: Alignment<'a>,
    options: &'a DiffOptions,
    known: HashMap<Key, (Gap, Verdict)>,
    /// The largest difference that was only rounding.
    noise: Spread,
    /// One rounding of the coarser configuration, if the runs have two.
    conversion: f64,
    /// The content keys of what A's modules call their weights.
    weights: HashSet<Digest>,
    /// A's buffers that were allocated and not filled.
    uninitialised: HashSet<Buffer>,
    /// The last gradient that went into each module.
    gradients: HashMap<Option<&'a str>, Distance>,
    /// The worst that any call so far has left.
    pub past: Verdict,
    /// What makes `past` [`Verdict::Chosen`] is padding.
    pub has_padding: bool,
    /// From this step on, the runs have computed in two ways.
    rounds_differently_from: Option<usize>,
    /// One rounding of the coarsest type in either run.
    coarsest: f64,
    /// Nothing so far would make two healthy runs differ in a bit.
    expects_same_bits: bool,
}

/// The rounding of the coarsest type that a run computes in. Quantised values are stored, not computed in.
fn coarsest(flow: &Flow) -> f64 {
    let dtypes = flow.in_order().map(|access| flow.view(access).dtype());
    dtypes.filter(|dtype| dtype.size() > 1).map(unit).fold(0.0, f64::max)
}

fn content_key(run: &Run, record: &Record) -> Result<Option<Digest>> {
    Ok(intact(run.content_key(record))?)
}

impl<'a> Sweep<'a> {
    pub fn new(flows: [&'a Flow; 2], options: &'a DiffOptions) -> Result<Self> {
        let [ours, theirs] = flows.map(coarsest);
        let alignment = Alignment::of(flows);
        let mut sweep = Self {
            flows,
            // The weights of later steps may have been rounded differently.
            rounds_differently_from: if flows[0].run.dispatch() > 0 {
                Some(0)
            } else {
                alignment.first_after_lone_call()
            },
            alignment,
            options,
            known: HashMap::new(),
            noise: Spread::default(),
            conversion: if ours == theirs { 0.0 } else { ours.max(theirs) },
            weights: HashSet::new(),
            uninitialised: HashSet::new(),
            gradients: HashMap::new(),
            past: Verdict::Fine,
            has_padding: false,
            coarsest: ours.max(theirs),
            expects_same_bits: ours == theirs,
        };
        let run = &flows[0].run;
        for call in &sweep.alignment.calls[0] {
            if !call.task.is_module() && call.nature != OperatorKind::Allocates {
                continue;
            }
            for record in run.records(call.task.id)? {
                let parameter = call.task.position(record.slot).map(|position| &position.parameter);
                match (parameter, record.stage) {
                    (Some(Parameter::Weight(_)), Stage::Before) if run.dispatch() == 0 => {
                        sweep.weights.extend(content_key(run, &record)?);
                    }
                    (_, Stage::After) => sweep.uninitialised.extend(record.tensor().and_then(|it| it.buffer)),
                    _ => {}
                }
            }
        }
        Ok(sweep)
    }

    /// Goes on to A's call at `step`. Two ways of writing one thing round differently.
    pub fn enter(&mut self, step: usize) {
        if self.rounds_differently_from == Some(step) {
            self.noise = self.noise.max(Spread::even(self.coarsest));
            self.expects_same_bits &= self.alignment.first_after_lone_call().is_none();
        }
    }

    /// Where the inputs `records` of A's call at `step` and of its partner come from.
    pub fn origins(&self, step: usize, records: &[Record; 2]) -> Option<Origins<'_>> {
        let partner = self.alignment.calls[0][step].partner?;
        Some(Origins::of(self.flows, &self.alignment, [step, partner], records))
    }

    /// Whether an input comes from an attention with padding, which the other run computes in another way.
    fn holds_padding(&self, step: usize, input: &Judged) -> Result<bool> {
        let Some(origins) = self.origins(step, &input.records) else { return Ok(false) };
        for (side, maker) in (0..2).filter_map(|side| Some((side, origins.unpaired_producer(side)?))) {
            if hides_whole_rows(&Half::new(&self.flows[side].run, maker.task)?)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the call at `step` has other inputs only since the runs take the terms of a sum or a product in two
    /// orders. Then a last call has both operands differ, and its results agree.
    pub fn is_reordered(&self, step: usize) -> Result<bool> {
        let calls = &self.alignment.calls[0];
        if sums_gradients(calls[step].task) {
            return Ok(true);
        }
        let later = (step..calls.len()).filter(|&later| calls[later].nature.matters());
        for later in later.take(TERMS).take_while(|&later| commutes(calls[later].task)) {
            let Some(halves) = self.halves(later)? else { continue };
            if self.agreements(&halves, Stage::Before)? == [false; 2]
                && self.agreements(&halves, Stage::After)? == [true]
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// For each pair of tensors at a stage, whether it differs by no more than what came before.
    fn agreements(&self, halves: &[Half<'a>; 2], stage: Stage) -> Result<Vec<bool>> {
        let mut agreements = Vec::new();
        for (ours, theirs) in matched(halves, stage) {
            let Some(theirs) = theirs else { continue };
            let Some((pair, _)) = self.measure([ours, theirs], false)? else { continue };
            let values = pair.gap.distance().map_or(0, |distance| distance.values);
            let limit = Limit::of_input(self.noise, self.unit(&pair), GAIN_BETWEEN, values);
            agreements
                .push(pair.verdict == Verdict::Fine || self.is_within(&pair, limit, Rounding::default())?);
        }
        Ok(agreements)
    }

    /// From here on the runs round differently.
    pub fn start_rounding_differently(&mut self) {
        self.noise = self.noise.max(Spread::even(self.coarsest));
        self.expects_same_bits = false;
    }

    /// A's call at `step` and its partner.
    pub fn halves(&self, step: usize) -> Result<Option<[Half<'a>; 2]>> {
        let call = &self.alignment.calls[0][step];
        let Some(partner) = call.partner else { return Ok(None) };
        let other = self.alignment.calls[1][partner].task;
        Ok(Some([Half::new(&self.flows[0].run, call.task)?, Half::new(&self.flows[1].run, other)?]))
    }

    /// Whether the call at `step` is a module with recorded calls inside it.
    pub fn is_container(&self, step: usize) -> bool {
        let calls = &self.alignment.calls[0];
        step > 0 && encloses(calls[step].task, calls[step - 1].task)
    }

    /// The rule for one of A's records.
    pub fn rule(&self, record: &Record) -> Rule {
        let order = &self.flows[0].order;
        let task: Option<&Task> = order.position(record.task).map(|at| order.task(at));
        task.map_or_else(Rule::default, |task| {
            argtape_flow::rule_for(&self.options.rules, &self.flows[0].run, task, record.slot)
        })
    }

    /// Whether an argument is left out: by the user, or since it holds what was in memory before.
    fn is_left_out(&self, half: &Half<'_>, record: &Record) -> bool {
        let buffer = record.tensor().and_then(|tensor| tensor.buffer);
        let is_filled_in =
            record.role == Role::Inout && buffer.is_some_and(|it| self.uninitialised.contains(&it));
        let is_destination =
            record.stage == Stage::Before && half.task.argument_name(record.slot) == Some("out");
        is_filled_in
            || is_destination
            || self.rule(record).is_ignore()
            || !self.options.filter.allows_argument(half.run, half.task, record)
    }

    /// Measures a pair of tensors, unless it is known. What differs stands as wrong until it is explained.
    fn measure(
        &self,
        records: [&Record; 2],
        expects_same_bits: bool,
    ) -> Result<Option<(Judged, Option<Key>)>> {
        let [Some(a), Some(b)] = records.map(Record::tensor) else { return Ok(None) };
        let runs = self.flows.map(|flow| &flow.run);
        let judged = |gap, verdict, is_known| Judged {
            records: records.map(Record::clone),
            gap,
            verdict,
            is_known,
            misfit: None,
        };
        if !have_one_shape([&a.view, &b.view]) {
            let gap = Gap::Other(ArgumentDifference::Shapes([a.view.clone(), b.view.clone()].into()));
            return Ok(Some((judged(gap, Verdict::Wrong, false), None)));
        }
        let keys =
            content_key(runs[0], records[0])?.zip(content_key(runs[1], records[1])?).map(<[_; 2]>::from);
        let key = keys.map(|keys| (keys, records.map(Record::dtype), a.view.numel()));
        if let Some((gap, verdict)) = key.and_then(|key| self.known.get(&key)) {
            return Ok(Some((judged(gap.clone(), *verdict, true), None)));
        }
        let gap = gaps::measure(runs, records, [a, b], keys, expects_same_bits)?;
        let verdict = match gap {
            Gap::Same => Verdict::Fine,
            Gap::Unknown(_) | Gap::Damaged => Verdict::Unknown,
            _ => Verdict::Wrong,
        };
        Ok(Some((judged(gap, verdict, false), key)))
    }

    /// `is_rounding` is for a pair that differs.
    fn settle(&mut self, judged: &mut Judged, key: Option<Key>, is_rounding: bool) {
        if is_rounding {
            judged.verdict = Verdict::Fine;
            self.expects_same_bits &= judged.gap.spread() == Spread::default();
            let usual = judged.gap.distance().filter(|it| it.values >= FEW && it.spread.whole < 0.25);
            self.noise = self.noise.max(usual.map(|distance| distance.spread).unwrap_or_default());
        } else if judged.verdict == Verdict::Wrong && judged.misfit.is_none() && self.past == Verdict::Chosen
        {
            judged.verdict = Verdict::Chosen;
        }
        self.known.extend(key.map(|key| (key, (judged.gap.clone(), judged.verdict))));
    }

    /// `halves` are A's call at `step` and its partner.
    pub fn inputs(&mut self, step: usize, halves: &[Half<'a>; 2]) -> Result<Given> {
        let mut given = Given::default();
        // A scalar may be a value that was read from a tensor.
        let tolerance = (2.0 * self.conversion).max(self.noise.whole.min(0.01));
        let pairs = matched(halves, Stage::Before);
        let paired: HashSet<_> = pairs.iter().filter_map(|(_, theirs)| Some((*theirs)?.slot)).collect();
        let only_in_b = halves[1].at(Stage::Before).filter(|record| !paired.contains(&record.slot));
        given.others.extend(only_in_b.filter_map(|record| Some((None, arguments::lone(record, 1)?))));
        for (ours, theirs) in pairs {
            if self.is_left_out(&halves[0], ours) {
                continue;
            }
            let Some(theirs) = theirs else {
                given.others.extend(arguments::lone(ours, 0).map(|unlike| (Some(ours.clone()), unlike)));
                continue;
            };
            let Some((mut input, key)) = self.measure([ours, theirs], self.expects_same_bits)? else {
                given.scalars += 1;
                given
                    .others
                    .extend(arguments::unlike([ours, theirs], tolerance).map(|it| (Some(ours.clone()), it)));
                continue;
            };
            if !input.is_known {
                let is_weight = key.is_some_and(|(keys, ..)| self.weights.contains(&keys[0]));
                let (incoming, gain) =
                    if is_weight { (Spread::default(), 2.0) } else { (self.noise, GAIN_BETWEEN) };
                let values = input.gap.distance().map_or(0, |distance| distance.values);
                let limit = Limit::of_input(incoming, self.unit(&input), gain, values);
                let is_rounding =
                    input.verdict == Verdict::Wrong && self.is_within(&input, limit, Rounding::default())?;
                let is_first = !is_rounding && input.verdict == Verdict::Wrong && self.past == Verdict::Fine;
                if is_first && self.holds_padding(step, &input)? {
                    self.past = Verdict::Chosen;
                    self.has_padding = true;
                }
                self.settle(&mut input, key, is_rounding);
            }
            given.tensors.push(input);
        }
        Ok(given)
    }

    fn unit(&self, judged: &Judged) -> f64 {
        judged.records.iter().map(|record| unit(record.dtype())).fold(self.conversion, f64::max)
    }

    /// Holds a pair against the user's rule if there is one, else against `limit`.
    fn is_within(&self, judged: &Judged, limit: Limit, rounding: Rounding) -> Result<bool> {
        let Some(distance) = judged.gap.distance() else { return Ok(false) };
        let rule = self.rule(&judged.records[0]);
        let is_measured = matches!(judged.gap, Gap::Measured(_));
        let [ours, theirs] = judged.records.each_ref().map(Record::dtype);
        // Where nothing differed before, the rule `auto` knows best what one kernel's rounding can do.
        let is_first = limit.incoming == Spread::default() && self.conversion == 0.0 && ours == theirs;
        if is_measured && (is_first || !rule.is_auto()) {
            return self.passes(judged, &rule.given(rounding));
        }
        let excess = limit.excess(distance);
        let Record { task, slot, stage, .. } = judged.records[0];
        tracing::debug!(%task, %slot, %stage, excess, spread = ?distance.spread, "a difference over its limit");
        Ok(distance.unlike == 0 && excess <= 1.0 && (rule.is_auto() || distance.spread == Spread::default()))
    }

    fn passes(&self, judged: &Judged, rule: &Rule) -> Result<bool> {
        let [ours, theirs] = &judged.records;
        let state = match ours.tensor().filter(|_| ours.dtype() == theirs.dtype()) {
            Some(tensor) => {
                let stored = [Run::whole(ours)?, Run::whole(theirs)?];
                let runs = self.flows.map(|flow| &flow.run);
                Some(Streams { runs, view: &tensor.view, stored, starts: None }.compare(rule, None)?.0)
            }
            None => self.load(judged)?.map(|both| both.compare(rule, None)),
        };
        Ok(state.is_some_and(|state| !state.differs()))
    }

    pub fn load(&self, judged: &Judged) -> Result<Option<Both>> {
        let [Some(a), Some(b)] = judged.records.each_ref().map(Record::tensor) else { return Ok(None) };
        let read = |side: usize| intact(self.flows[side].run.read(&judged.records[side]));
        Ok(read(0)?.zip(read(1)?).and_then(|bytes| Both::new([&a.view, &b.view], bytes.into())))
    }

    pub fn outputs(&mut self, halves: &[Half<'a>; 2], given: &Given) -> Result<Vec<Judged>> {
        let task = halves[0].task;
        if task.is_backward()
            && let Some(gradient) = given.tensors.first().and_then(|input| input.gap.distance())
        {
            self.gradients.insert(task.module(), gradient.clone());
        }
        let expects_same_bits =
            self.expects_same_bits || is_closed(task) && given.are_same() && !given.tensors.is_empty();
        if takes_logits(task)
            && given.verdict() == Verdict::Fine
            && let Some(logits) = given.tensors.first().and_then(|input| input.gap.distance())
        {
            // What is absolute in the logits is relative in the probabilities.
            let Spread { whole, row, .. } = logits.spread;
            let [whole, row, peak] = [whole * logits.size, row * logits.size, logits.largest]
                .map(|apart| apart.min(1.0) / GAIN_BETWEEN);
            self.noise = self.noise.max(Spread { whole, row, peak });
        }
        let mut outputs = Vec::new();
        for (ours, theirs) in matched(halves, Stage::After) {
            let Some(theirs) = theirs.filter(|_| !self.is_left_out(&halves[0], ours)) else { continue };
            let Some((mut output, key)) = self.measure([ours, theirs], expects_same_bits)? else { continue };
            if output.verdict == Verdict::Wrong && !output.is_known {
                let is_rounding =
                    given.verdict() <= Verdict::Unknown && self.explain(halves, given, &mut output)?;
                // Whatever was chosen before, each output must fit its own inputs.
                if given.verdict() == Verdict::Chosen
                    && let Some(Ruling::Wrong(side, excess)) = self.recompute(halves, given, &output)?
                {
                    output.misfit = Some((side, excess));
                }
                self.settle(&mut output, key, is_rounding);
            } else if !output.is_known {
                self.settle(&mut output, key, false);
            }
            outputs.push(output);
        }
        Ok(outputs)
    }

    fn unit_of_call(&self, given: &Given, output: &Judged) -> f64 {
        given.tensors.iter().map(|input| self.unit(input)).fold(self.unit(output), f64::max)
    }

    /// What the operator's formula says of a difference, if it has one that applies.
    fn recompute(&self, halves: &[Half<'a>; 2], given: &Given, output: &Judged) -> Result<Option<Ruling>> {
        let records = output.records.each_ref();
        let formulas = [0, 1].map(|side| Formula::of(&halves[side], records[side]));
        match (&output.gap, formulas) {
            (Gap::Measured(distance), [Some(a), Some(b)])
                if given.others.is_empty() && self.rule(records[0]).is_auto() =>
            {
                sampling::rule(halves, &[a, b], records, distance, self.unit_of_call(given, output))
            }
            _ => Ok(None),
        }
    }

    /// Whether rounding explains an output that differs, of a call whose inputs are fine.
    fn explain(&self, halves: &[Half<'a>; 2], given: &Given, output: &mut Judged) -> Result<bool> {
        let Some(distance) = output.gap.distance().cloned() else {
            if !given.are_same() && matches!(output.gap, Gap::Other(ArgumentDifference::Fingerprints)) {
                output.gap = Gap::Unknown(Skip::Fingerprints);
                output.verdict = Verdict::Unknown;
            }
            return Ok(false);
        };
        let task = halves[0].task;
        let is_measured = matches!(output.gap, Gap::Measured(_));
        let sees_more = !is_closed(task);
        let is_unseen = given.verdict() == Verdict::Unknown || given.tensors.is_empty() || !is_measured;
        let own = given.spread_into(&output.records[0]);
        let mut incoming = if sees_more || is_unseen { own.max(self.noise) } else { own };
        if is_attentions_gradient(task) {
            // Where one key takes all of a query's weight, that row's gradient is what is left of a cancellation.
            incoming = incoming.max(self.noise);
            incoming.row *= 4.0;
            incoming.peak *= 4.0;
        }
        let unit = self.unit_of_call(given, output);
        let limit = Limit::of_output(incoming, unit, GAIN);
        let is_auto = self.rule(&output.records[0]).is_auto();

        if distance.unlike == 0 && distance.largest == 0.0 && distance.spread == Spread::default() {
            return Ok(true);
        }
        if is_auto && !output.records[0].dtype().is_float() && incoming != Spread::default() {
            let share = distance.unlike.saturating_sub(2) as f64 / distance.values as f64;
            if share <= 4.0 * GAIN * (incoming.whole + unit)
                || ["sort", "argsort", "topk"].contains(&&*stem(task))
            {
                output.verdict = Verdict::Chosen;
            }
            return Ok(false);
        }
        if is_auto && is_measured && distance.unlike == 0 && given.others.is_empty() {
            if let Some(formula) = Formula::of(&halves[0], &output.records[0]) {
                let has_grown = Limit::of_output(own, unit, 1.0).excess(&distance) > 1.0;
                if !has_grown && !formula.can_shrink() && incoming != Spread::default() {
                    return Ok(true);
                }
                match self.recompute(halves, given, output)? {
                    Some(Ruling::Explained) if incoming != Spread::default() => return Ok(true),
                    Some(Ruling::Wrong(side, excess)) => {
                        output.misfit = Some((side, excess));
                        return Ok(false);
                    }
                    _ => {}
                }
            }
            let terms = given.tensors.first().and_then(|input| input.gap.distance());
            let terms = terms
                .or(self.gradients.get(&task.module()))
                .filter(|_| task.is_backward() || stem(task) == "sum");
            if terms.is_some_and(|terms| limit.covers_sum(&distance, terms)) {
                return Ok(true);
            }
        }
        let shape = |record: &'_ Record| {
            record.tensor().map(|tensor| tensor.view.shape().to_vec()).unwrap_or_default()
        };
        let inputs: Vec<Vec<u32>> = given.tensors.iter().map(|input| shape(&input.records[0])).collect();
        self.is_within(
            output,
            limit,
            Rounding::of_kernel(&shape(&output.records[0]), inputs.iter().map(Vec::as_slice)),
        )
    }
}
