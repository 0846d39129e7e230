//! Judges each pair of calls in order, and remembers each pair of tensors for the calls that take it up.

use std::collections::{HashMap, HashSet};

use argtape_abi::{DType, Role, Stage};
use argtape_flow::Flow;
use argtape_flow::payloads::intact;
use argtape_model::{Buffer, Digest, Parameter, Record, Run};
use argtape_numeric::{Distance, Rounding, Rule, Spread};
use argtape_render::reason::{Skip, Unlike};

use super::alignment::Alignment;
use super::arguments::{self, Half, matched};
use super::formulas::Formula;
use super::gaps::{self, Gap, have_one_shape};
use super::kinds::{Nature, encloses, stem};
use super::limits::{FEW, GAIN, GAIN_BETWEEN, Limit, unit};
use super::sampling::{self, Ruling};
use crate::diff::DiffOptions;
use crate::diff::tensors::{Both, Streams};
use crate::{Result, Side};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    /// Equal, or apart by rounding.
    Fine,
    Unknown,
    /// Rounding changed a choice, here or before.
    Chosen,
    Wrong,
}

/// A pair of tensors, judged.
#[derive(Debug, Clone)]
pub(super) struct Judged {
    /// In A and in B.
    pub records: [Record; 2],
    pub gap: Gap,
    pub standing: Standing,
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
    pub others: Vec<(Option<Record>, Unlike)>,
    /// How many of those were compared.
    pub scalars: u64,
}

impl Given {
    pub fn standing(&self) -> Standing {
        self.tensors.iter().map(|input| input.standing).max().unwrap_or(Standing::Fine)
    }

    pub fn spread(&self) -> Spread {
        self.tensors.iter().map(|input| input.gap.spread()).fold(Spread::default(), Spread::max)
    }

    pub fn are_same(&self) -> bool {
        self.tensors.iter().all(|input| matches!(input.gap, Gap::Same))
    }
}

/// The content keys, dtypes and length of a pair of tensors.
type Key = ([Digest; 2], [DType; 2], u64);

/// What is known of the two runs so far.
pub(super) struct Sweep<'a> {
    pub flows: [&'a Flow; 2],
    pub alignment: Alignment<'a>,
    options: &'a DiffOptions,
    known: HashMap<Key, (Gap, Standing)>,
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
    pub past: Standing,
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
        let mut sweep = Self {
            flows,
            alignment: Alignment::of(flows),
            options,
            known: HashMap::new(),
            noise: Spread::default(),
            conversion: if ours == theirs { 0.0 } else { ours.max(theirs) },
            weights: HashSet::new(),
            uninitialised: HashSet::new(),
            gradients: HashMap::new(),
            past: Standing::Fine,
        };
        let run = &flows[0].run;
        // Two ways of writing one thing round differently, and so do the weights of later steps.
        if run.dispatch() > 0 || (0..2).any(|side| sweep.alignment.lone(side).next().is_some()) {
            sweep.noise = Spread::even(ours.max(theirs));
        }
        for call in &sweep.alignment.calls[0] {
            if !call.task.is_module() && call.nature != Nature::Allocates {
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

    pub fn rule(&self, record: &Record) -> Rule {
        self.options.rules.rule_for([], record.slot)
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
            || !self.options.filter.allows_record(record)
    }

    /// Measures a pair of tensors, unless it is known. What differs stands as wrong until it is explained.
    fn measure(&self, records: [&Record; 2]) -> Result<Option<(Judged, Option<Key>)>> {
        let [Some(a), Some(b)] = records.map(Record::tensor) else { return Ok(None) };
        let runs = self.flows.map(|flow| &flow.run);
        let judged = |gap, standing, is_known| Judged {
            records: records.map(Record::clone),
            gap,
            standing,
            is_known,
            misfit: None,
        };
        if !have_one_shape([&a.view, &b.view]) {
            let gap = Gap::Unlike(Unlike::Shapes([a.view.clone(), b.view.clone()].into()));
            return Ok(Some((judged(gap, Standing::Wrong, false), None)));
        }
        let keys =
            content_key(runs[0], records[0])?.zip(content_key(runs[1], records[1])?).map(<[_; 2]>::from);
        let key = keys.map(|keys| (keys, records.map(Record::dtype), a.view.numel()));
        if let Some((gap, standing)) = key.and_then(|key| self.known.get(&key)) {
            return Ok(Some((judged(gap.clone(), *standing, true), None)));
        }
        let gap = gaps::measure(runs, records, [a, b], keys)?;
        let standing = match gap {
            Gap::Same => Standing::Fine,
            Gap::Unknown(_) | Gap::Damaged => Standing::Unknown,
            _ => Standing::Wrong,
        };
        Ok(Some((judged(gap, standing, false), key)))
    }

    /// `is_rounding` is for a pair that differs.
    fn settle(&mut self, judged: &mut Judged, key: Option<Key>, is_rounding: bool) {
        if is_rounding {
            judged.standing = Standing::Fine;
            let usual = judged.gap.distance().filter(|it| it.values >= FEW && it.spread.whole < 0.25);
            self.noise = self.noise.max(usual.map(|distance| distance.spread).unwrap_or_default());
        } else if judged.standing == Standing::Wrong
            && judged.misfit.is_none()
            && self.past == Standing::Chosen
        {
            judged.standing = Standing::Chosen;
        }
        self.known.extend(key.map(|key| (key, (judged.gap.clone(), judged.standing))));
    }

    pub fn inputs(&mut self, halves: &[Half<'a>; 2]) -> Result<Given> {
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
            let Some((mut input, key)) = self.measure([ours, theirs])? else {
                given.scalars += 1;
                given
                    .others
                    .extend(arguments::unlike([ours, theirs], tolerance).map(|it| (Some(ours.clone()), it)));
                continue;
            };
            if !input.is_known {
                let is_weight = key.is_some_and(|(keys, ..)| self.weights.contains(&keys[0]));
                let limit = match is_weight {
                    true => Limit { incoming: Spread::default(), unit: self.unit(&input), gain: 2.0 },
                    false => Limit { incoming: self.noise, unit: self.unit(&input), gain: GAIN_BETWEEN },
                };
                let is_rounding = input.standing == Standing::Wrong
                    && self.is_within(&input, limit, Rounding::default())?;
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
        let mut outputs = Vec::new();
        for (ours, theirs) in matched(halves, Stage::After) {
            let Some(theirs) = theirs.filter(|_| !self.is_left_out(&halves[0], ours)) else { continue };
            let Some((mut output, key)) = self.measure([ours, theirs])? else { continue };
            if output.standing == Standing::Wrong && !output.is_known {
                let is_rounding =
                    given.standing() <= Standing::Unknown && self.explain(halves, given, &mut output)?;
                self.settle(&mut output, key, is_rounding);
            } else if !output.is_known {
                self.settle(&mut output, key, false);
            }
            outputs.push(output);
        }
        Ok(outputs)
    }

    /// Whether rounding explains an output that differs, of a call whose inputs are fine.
    fn explain(&self, halves: &[Half<'a>; 2], given: &Given, output: &mut Judged) -> Result<bool> {
        let Some(distance) = output.gap.distance().cloned() else {
            if !given.are_same() && matches!(output.gap, Gap::Unlike(Unlike::Fingerprints)) {
                (output.gap, output.standing) = (Gap::Unknown(Skip::Fingerprints), Standing::Unknown);
            }
            return Ok(false);
        };
        let task = halves[0].task;
        let is_measured = matches!(output.gap, Gap::Measured(_));
        // These use more than their arguments, and statistics show less than is there.
        let sees_more = task.is_module() || task.is_backward() || Nature::of(task) == Nature::Collective;
        let is_unseen = given.standing() == Standing::Unknown || given.tensors.is_empty() || !is_measured;
        let own = given.spread();
        let incoming = if sees_more || is_unseen { own.max(self.noise) } else { own };
        let unit = given.tensors.iter().map(|input| self.unit(input)).fold(self.unit(output), f64::max);
        let limit = Limit { incoming, unit, gain: GAIN };
        let is_auto = self.rule(&output.records[0]).is_auto();

        if is_auto && !output.records[0].dtype().is_float() && incoming != Spread::default() {
            let share = distance.unlike.saturating_sub(2) as f64 / distance.values as f64;
            if share <= 4.0 * GAIN * (incoming.whole + unit)
                || ["sort", "argsort", "topk"].contains(&&*stem(task))
            {
                output.standing = Standing::Chosen;
            }
            return Ok(false);
        }
        if is_auto && is_measured && distance.unlike == 0 && given.others.is_empty() {
            let records = output.records.each_ref();
            if let [Some(a), Some(b)] = [0, 1].map(|side| Formula::of(&halves[side], records[side])) {
                let has_grown = Limit { incoming: own, unit, gain: 1.0 }.excess(&distance) > 1.0;
                if !has_grown && !a.can_shrink() && incoming != Spread::default() {
                    return Ok(true);
                }
                match sampling::rule(halves, &[a, b], records, &distance, unit)? {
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
