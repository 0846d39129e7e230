//! Measures pairs of tensors in the order of the calls, and remembers each for the calls that take it up.

use std::collections::{HashMap, HashSet};

use argtape_abi::{Role, Stage, TaskId};
use argtape_flow::payloads::intact;
use argtape_flow::{Flow, rule_for};
use argtape_model::{Buffer, Digest, Parameter, Record, Run};
use argtape_numeric::{Distance, Rounding, Rule, Spread};
use argtape_render::reason::ArgumentDifference;

use super::alignment::Alignment;
use super::arguments::CallInRun;
use super::compared::{ComparedTensor, Key, Verdict};
use super::gaps::{self, Gap, have_one_shape};
use super::kinds::{OperatorKind, encloses};
use super::limits::{FEW, Limit, unit};
use crate::Result;
use crate::diff::DiffOptions;
use crate::diff::tensors::{Streams, TensorPair};

/// What is known of the two runs so far.
pub(super) struct Sweep<'a> {
    pub flows: [&'a Flow; 2],
    pub alignment: Alignment<'a>,
    pub options: &'a DiffOptions,
    known: HashMap<Key, (Gap, Verdict)>,
    /// The largest difference that was only rounding.
    pub noise: Spread,
    /// One rounding of the coarser configuration, if the runs have two.
    pub conversion: f64,
    /// The content keys of what A's modules call their weights.
    pub weights: HashSet<Digest>,
    /// A's buffers that were allocated and not filled.
    uninitialised: HashSet<Buffer>,
    /// The last gradient that went into each module.
    pub gradients: HashMap<Option<&'a str>, Distance>,
    /// For each module, the largest typical score of an attention in it.
    pub score_sizes: HashMap<Option<&'a str>, f64>,
    /// A's calls with an output that rounding explains, but that differs too much to count as `noise`.
    pub blown_up: HashSet<TaskId>,
    /// The worst that any call so far has left.
    pub past: Verdict,
    /// What makes `past` [`Verdict::Chosen`] is padding.
    pub has_padding: bool,
    /// From this step on, the runs have computed in two ways.
    rounds_differently_from: Option<usize>,
    /// One rounding of the coarsest type in either run.
    coarsest: f64,
    /// Nothing so far would make two healthy runs differ in a bit.
    pub expects_same_bits: bool,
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
            score_sizes: HashMap::new(),
            blown_up: HashSet::new(),
            past: Verdict::Fine,
            has_padding: false,
            coarsest: ours.max(theirs),
            expects_same_bits: ours == theirs,
        };
        let run = &flows[0].run;
        for call in &sweep.alignment.calls[0] {
            if !call.task.is_module() && call.kind != OperatorKind::Allocates {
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

    /// From here on the runs round differently.
    pub fn start_rounding_differently(&mut self) {
        self.noise = self.noise.max(Spread::even(self.coarsest));
        self.expects_same_bits = false;
    }

    /// Whether the call at `step` is a module with recorded calls inside it.
    pub fn is_container(&self, step: usize) -> bool {
        let calls = &self.alignment.calls[0];
        step > 0 && encloses(calls[step].task, calls[step - 1].task)
    }

    /// The rule for one of A's records.
    pub fn rule(&self, record: &Record) -> Rule {
        let Flow { run, order, .. } = self.flows[0];
        let Some(at) = order.position(record.task) else { return Rule::default() };
        rule_for(&self.options.rules, run, order.task(at), record.slot, record.buffer())
    }

    /// Whether an argument is left out: by the user, or since it holds what was in memory before.
    pub fn is_left_out(&self, in_run: &CallInRun<'_>, record: &Record) -> bool {
        let buffer = record.tensor().and_then(|tensor| tensor.buffer);
        let is_filled_in =
            record.role == Role::Inout && buffer.is_some_and(|it| self.uninitialised.contains(&it));
        let is_destination =
            record.stage == Stage::Before && in_run.task.argument_name(record.slot) == Some("out");
        is_filled_in
            || is_destination
            || self.rule(record).is_ignore()
            || !self.options.filter.allows_argument(in_run.run, in_run.task, record)
    }

    /// Measures a pair of tensors, unless it is known. What differs stands as wrong until it is explained.
    pub fn measure(&self, records: [&Record; 2], expects_same_bits: bool) -> Result<Option<ComparedTensor>> {
        let [Some(a), Some(b)] = records.map(Record::tensor) else { return Ok(None) };
        let runs = self.flows.map(|flow| &flow.run);
        let compared = |key, gap, verdict| ComparedTensor {
            records: records.map(Record::clone),
            key,
            gap,
            verdict,
            is_known: false,
            misfit: None,
        };
        if !have_one_shape([&a.view, &b.view]) {
            let gap = Gap::Other(ArgumentDifference::Shapes([a.view.clone(), b.view.clone()].into()));
            return Ok(Some(compared(None, gap, Verdict::Wrong)));
        }
        let keys =
            content_key(runs[0], records[0])?.zip(content_key(runs[1], records[1])?).map(<[_; 2]>::from);
        let key = keys.map(|keys| (keys, records.map(Record::dtype), a.view.numel()));
        if let Some((gap, verdict)) = key.and_then(|key| self.known.get(&key)) {
            return Ok(Some(ComparedTensor { is_known: true, ..compared(key, gap.clone(), *verdict) }));
        }
        let gap = gaps::measure(runs, records, [a, b], keys, expects_same_bits)?;
        let verdict = match gap {
            Gap::Same => Verdict::Fine,
            Gap::Unknown(_) | Gap::Damaged => Verdict::Unknown,
            _ => Verdict::Wrong,
        };
        Ok(Some(compared(key, gap, verdict)))
    }

    /// Remembers a new pair. `is_rounding` is for one that differs.
    pub fn settle(&mut self, compared: &mut ComparedTensor, is_rounding: bool) {
        if is_rounding {
            compared.verdict = Verdict::Fine;
            self.expects_same_bits &= compared.gap.spread() == Spread::default();
            if let Some(distance) = compared.gap.distance()
                && distance.values >= FEW
            {
                if distance.spread.whole < 0.25 {
                    self.noise = self.noise.max(distance.spread);
                } else if compared.records[0].stage == Stage::After {
                    self.blown_up.insert(compared.records[0].task);
                }
            }
        } else if compared.is_wrong() && compared.misfit.is_none() && self.past == Verdict::Chosen {
            compared.verdict = Verdict::Chosen;
        }
        if let Some(key) = compared.key {
            self.known.insert(key, (compared.gap.clone(), compared.verdict));
        }
    }

    /// The relative error of one rounding of this pair.
    pub fn unit(&self, compared: &ComparedTensor) -> f64 {
        compared.records.iter().map(|record| unit(record.dtype())).fold(self.conversion, f64::max)
    }

    /// Holds a pair against the user's rule if there is one, else against `limit`.
    pub fn is_within(&self, compared: &ComparedTensor, limit: Limit, rounding: Rounding) -> Result<bool> {
        let Some(distance) = compared.gap.distance() else { return Ok(false) };
        let rule = self.rule(&compared.records[0]);
        let is_measured = matches!(compared.gap, Gap::Measured(_));
        let [ours, theirs] = compared.records.each_ref().map(Record::dtype);
        // Where nothing differed before, the rule `auto` knows best what one kernel's rounding can do.
        let is_first = limit.incoming == Spread::default() && self.conversion == 0.0 && ours == theirs;
        if is_measured && (is_first || !rule.is_auto()) {
            return self.passes(compared, &rule.given(rounding));
        }
        let excess = limit.excess(distance);
        let Record { task, slot, stage, .. } = compared.records[0];
        tracing::debug!(%task, %slot, %stage, excess, spread = ?distance.spread, "a difference over its limit");
        Ok(distance.unlike == 0 && excess <= 1.0 && (rule.is_auto() || distance.spread == Spread::default()))
    }

    fn passes(&self, compared: &ComparedTensor, rule: &Rule) -> Result<bool> {
        let [ours, theirs] = &compared.records;
        let state = match ours.tensor() {
            Some(tensor) if ours.dtype() == theirs.dtype() => {
                let stored = [Run::whole(ours)?, Run::whole(theirs)?];
                let runs = self.flows.map(|flow| &flow.run);
                Some(Streams { runs, view: &tensor.view, stored, starts: None }.compare(rule, None)?.0)
            }
            _ => self.load(compared)?.map(|both| both.compare(rule, None)),
        };
        Ok(state.is_some_and(|state| !state.differs()))
    }

    pub fn load(&self, compared: &ComparedTensor) -> Result<Option<TensorPair>> {
        let [Some(a), Some(b)] = compared.records.each_ref().map(Record::tensor) else { return Ok(None) };
        let read = |side: usize| intact(self.flows[side].run.read(&compared.records[side]));
        Ok(read(0)?.zip(read(1)?).and_then(|bytes| TensorPair::new([&a.view, &b.view], bytes.into())))
    }
}
