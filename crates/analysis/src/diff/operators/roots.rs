//! Says of each pair of calls whether the runs part there, and why.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use argtape_abi::{Slot, Stage};
use argtape_flow::Flow;
use argtape_model::{Parameter, Record};
use argtape_numeric::{Deviation, Rounding, Spread};
use argtape_render::reason::{ArgumentDifference, Inputs, Jump, Parting, Remark};

use super::arguments::{Half, are_other_gradients};
use super::gaps::Gap;
use super::kinds::{OperatorKind, encloses, is_closed};
use super::sweep::{Given, Judged, Sweep, Verdict};
use crate::diff::causes::{Class, Root, Roots};
use crate::diff::slots::{SIDES, shape_of};
use crate::diff::state::State;
use crate::diff::{Diff, DiffOptions, Divergence, Mark, SlotDifference, Trace};
use crate::{Finding, Result, Site};

/// The most roots whose tensors are read again to be described, and the largest tensor that is.
const DESCRIBED: usize = 8;
const DESCRIBED_BYTES: u64 = 256 << 20;

/// Puts what the sweep finds into a diff. Lists are by A's tasks.
pub(super) struct Blame<'a> {
    diff: &'a mut Diff,
    sweep: Sweep<'a>,
    options: &'a DiffOptions,
    roots: Roots,
    marks: Vec<Mark>,
    wrong: Vec<BTreeSet<Slot>>,
    errors: Vec<Option<(Slot, f64)>>,
    /// Only whole modules were recorded.
    has_modules_only: bool,
    /// Whether the last call that computes had outputs, and all could be compared.
    has_compared_last: bool,
}

impl<'a> Blame<'a> {
    pub fn new(diff: &'a mut Diff, flows: [&'a Flow; 2], options: &'a DiffOptions) -> Result<Self> {
        let tasks = flows[0].task_count();
        let sweep = Sweep::new(flows, options)?;
        Ok(Self {
            diff,
            has_modules_only: sweep.alignment.calls[0].iter().all(|call| call.task.is_module()),
            sweep,
            options,
            roots: Roots::default(),
            marks: vec![Mark::Unchecked; tasks],
            wrong: vec![BTreeSet::new(); tasks],
            errors: vec![None; tasks],
            has_compared_last: true,
        })
    }

    /// How many calls of A there are to judge.
    pub fn steps(&self) -> usize {
        self.sweep.alignment.calls[0].len()
    }

    fn site(&self, side: usize, step: usize) -> Site {
        Site::new(&self.sweep.flows[side].run, self.sweep.alignment.calls[side][step].task)
    }

    fn is_asked_for(&self, side: usize, step: usize) -> bool {
        self.options
            .filter
            .allows_task(self.sweep.alignment.calls[side][step].task, self.sweep.flows[side].run.meta())
    }

    /// Judges A's call at `step`.
    pub fn judge(&mut self, step: usize) -> Result<()> {
        self.sweep.enter(step);
        let Some(halves) = self.sweep.halves(step)? else { return Ok(()) };
        let call = &self.sweep.alignment.calls[0][step];
        let at = call.at;
        let nature = call.nature;
        if nature == OperatorKind::Allocates {
            return Ok(());
        }
        let may_be_another = nature == OperatorKind::Moves
            || call.partner.is_some_and(|partner| self.sweep.alignment.is_doubtful([step, partner]));
        // The calls inside a module have shown what its inputs do.
        let given = if self.sweep.is_container(step) {
            Given::default()
        } else {
            self.sweep.inputs(step, &halves)?
        };
        if may_be_another && (given.verdict() != Verdict::Fine || !given.others.is_empty()) {
            return Ok(());
        }
        if given.verdict() == Verdict::Wrong
            && self.sweep.past != Verdict::Wrong
            && self.sweep.is_reordered(step)?
        {
            self.sweep.start_rounding_differently();
            return Ok(());
        }
        if given.verdict() == Verdict::Fine && are_other_gradients(&halves) {
            return Ok(());
        }
        let mut outputs = self.sweep.outputs(&halves, &given)?;
        // A view's values need not be recorded.
        outputs.retain(|output| nature != OperatorKind::Moves || !matches!(output.gap, Gap::Unknown(_)));
        let verdict = outputs.iter().map(|output| output.verdict).max().unwrap_or(Verdict::Fine);
        if nature != OperatorKind::Moves && !halves[0].task.is_module() || self.has_modules_only {
            self.has_compared_last = verdict != Verdict::Unknown;
        }

        let are_same = outputs.iter().all(|output| matches!(output.gap, Gap::Same));
        let is_asked_for = self.is_asked_for(0, step);
        if is_asked_for {
            self.count(&given, &outputs);
        }
        let wrong = outputs.iter().filter(|output| output.verdict == Verdict::Wrong);
        self.wrong[at] = wrong.map(|output| output.records[0].slot).collect();
        let errors = outputs
            .iter()
            .filter_map(|output| Some((output.records[0].slot, output.gap.distance()?.largest)));
        self.errors[at] = errors.max_by(|a, b| a.1.total_cmp(&b.1));
        if self.marks[at] != Mark::Root {
            self.marks[at] = match verdict {
                Verdict::Fine if are_same => Mark::Fine,
                Verdict::Fine => Mark::Close,
                Verdict::Unknown | Verdict::Chosen => Mark::Unchecked,
                Verdict::Wrong => Mark::Follows,
            };
        }
        if is_asked_for && self.marks[at] != Mark::Root {
            self.name_root(step, &halves, &given, &outputs)?;
            if self.marks[at] == Mark::Follows {
                self.diff.follows.push(self.site(0, step));
            }
        }
        if verdict > Verdict::Unknown {
            self.sweep.past = self.sweep.past.max(verdict);
        }
        Ok(())
    }

    fn count(&mut self, given: &Given, outputs: &[Judged]) {
        self.diff.compared.tasks += 1;
        self.diff.compared.scalars += given.scalars;
        for judged in given.tensors.iter().chain(outputs) {
            match &judged.gap {
                Gap::Unknown(why) => self.diff.skip(why.to_string()),
                Gap::Damaged => {
                    self.diff.damaged = true;
                    self.diff.skip("the payload is damaged".into());
                }
                gap => {
                    let is_rounded = judged.verdict == Verdict::Fine && gap.spread() != Spread::default();
                    self.diff.compared.tensors += 1;
                    self.diff.compared.rounding += u64::from(is_rounded);
                }
            }
        }
        if outputs.iter().any(|output| matches!(output.gap, Gap::Estimated(_))) {
            self.diff.leave_unjudged(Remark::ByStatistics(1));
        }
    }

    fn name_root(
        &mut self,
        step: usize,
        halves: &[Half<'a>; 2],
        given: &Given,
        outputs: &[Judged],
    ) -> Result<()> {
        let task = halves[0].task;
        let is_first = self.sweep.past == Verdict::Fine;
        let with =
            |verdict| outputs.iter().filter(move |output| output.verdict == verdict && !output.is_known);
        let is_wrong = outputs.iter().any(|output| output.verdict == Verdict::Wrong);

        if let Some(input) = given.tensors.iter().find(|input| input.verdict == Verdict::Wrong) {
            let is_unused =
                !outputs.is_empty() && outputs.iter().all(|output| matches!(output.gap, Gap::Same));
            if is_first && is_unused {
                self.diff.remark(Remark::UnusedBytes(1));
            } else if is_first {
                self.name_input(step, input)?;
            }
            return Ok(());
        }
        // A constant is wrong even where rounding hides its effect. Other arguments may be two ways of saying one thing.
        let is_constant = |unlike: &ArgumentDifference| matches!(unlike, ArgumentDifference::Values([a, b]) if a.dtype().is_float() && b.dtype().is_float());
        let constant = given.others.iter().find(|(_, unlike)| is_constant(unlike));
        if let Some((record, unlike)) = constant.or(given.others.first().filter(|_| is_wrong)) {
            let slot =
                record.as_ref().or(halves[0].records.first()).map(|record| record.slot).unwrap_or_default();
            let position = record.as_ref().and_then(|_| task.position(slot).cloned());
            if is_first {
                self.add(step, slot, Stage::Before, Parting::Argument(position, unlike.clone()), Vec::new());
            }
            return Ok(());
        }
        if let Some(output) = with(Verdict::Chosen).next() {
            if self.sweep.has_padding {
                self.diff.leave_unjudged(Remark::AfterPadding(1));
            } else if self.sweep.past != Verdict::Chosen || !output.records[0].dtype().is_float() {
                let why = Parting::Stepped(Jump::Choice, output.gap.distance().map_or(0, |it| it.unlike));
                let finding = Finding::new(why.kind(), why);
                self.diff.amplifiers.push(finding.at(self.site(0, step), Some(output.records[0].slot), None));
            } else {
                self.diff.leave_unjudged(Remark::AfterChoice(1));
            }
            return Ok(());
        }
        let wrong: Vec<&Judged> = with(Verdict::Wrong).collect();
        let Some(output) = wrong.first() else { return Ok(()) };
        let nature = OperatorKind::of(task);
        let is_proven =
            output.misfit.is_some() || is_closed(task) && given.are_same() && !given.tensors.is_empty();
        if !is_first && !is_proven {
            return Ok(());
        }
        let slot = output.records[0].slot;
        let why = match (output.misfit, nature) {
            (Some((side, excess)), _) if !given.are_same() => {
                Parting::FingerprintMismatch(side, excess as f32)
            }
            (_, OperatorKind::Draws) => Parting::Drawn,
            _ if self.sweep.is_container(step) => Parting::InModule(None),
            _ if given.verdict() == Verdict::Unknown => {
                let finding = Finding::new(Parting::InputsUnknown.kind(), Parting::InputsUnknown);
                self.diff.suspects.push(finding.at(self.site(0, step), Some(slot), None));
                return Ok(());
            }
            _ if given.are_same() && !given.tensors.is_empty() => Parting::Outputs(Inputs::Same),
            _ if given.spread() == Spread::default() => Parting::Outputs(Inputs::SameWhereSeen),
            _ => Parting::Outputs(Inputs::Rounded(given.spread().whole as f32)),
        };
        let slots =
            wrong.iter().map(|output| self.describe(output, given.spread())).collect::<Result<_>>()?;
        self.add(step, slot, Stage::After, why, slots);
        Ok(())
    }

    /// Where only modules are recorded, a module's own code made the input of the one inside it, unless it was given
    /// a wrong one itself.
    fn name_input(&mut self, mut step: usize, input: &Judged) -> Result<()> {
        let first_step = step;
        let mut input = input.clone();
        while self.has_modules_only {
            let calls = &self.sweep.alignment.calls[0];
            let inner = calls[step].task;
            let is_weight = inner
                .position(input.records[0].slot)
                .is_some_and(|it| matches!(it.parameter, Parameter::Weight(_)));
            let outer = (step + 1..calls.len()).find(|&later| encloses(calls[later].task, inner));
            let Some(outer) = outer.filter(|_| !is_weight && !inner.is_backward()) else { break };
            let Some(halves) = self.sweep.halves(outer)? else { break };
            let given = self.sweep.inputs(outer, &halves)?;
            if let Some(earlier) = given.tensors.into_iter().find(|input| input.verdict == Verdict::Wrong) {
                step = outer;
                input = earlier;
            } else if step == first_step {
                let slot = halves[0].at(Stage::After).next().map(|record| record.slot).unwrap_or_default();
                let why = Parting::InModule(Some(self.site(0, step)));
                self.add(outer, slot, Stage::After, why, Vec::new());
                return Ok(());
            } else {
                break;
            }
        }
        let slot = input.records[0].slot;
        let Some(origins) = self.sweep.origins(step, &input.records) else { return Ok(()) };
        let why = origins.reason(&input.records[0]);
        let reasons = origins.possible_reasons()?;
        let described = self.describe(&input, Spread::default())?;
        self.add(step, slot, Stage::Before, why, vec![described]).possible_reasons = reasons;
        Ok(())
    }

    fn add(
        &mut self,
        step: usize,
        slot: Slot,
        stage: Stage,
        why: Parting,
        slots: Vec<SlotDifference>,
    ) -> &mut Divergence {
        let alignment = &self.sweep.alignment;
        let call = &alignment.calls[0][step];
        let mut found = Divergence::new(self.site(0, step), slot, stage, why.kind(), why);
        found.task_in_b = call.partner.map(|partner| alignment.calls[1][partner].task.id);
        found.slots = slots;
        let below_another = !self.roots.roots.is_empty();
        self.roots.roots.push(Root {
            task: call.at,
            class: Class::Program,
            below_another,
            received: Box::default(),
        });
        self.marks[call.at] = Mark::Root;
        let at = self.roots.found.len();
        self.roots.found.push(found);
        &mut self.roots.found[at]
    }

    /// The values that stand out of what `incoming` explains, or else those that differ by more than one rounding.
    fn describe(&self, judged: &Judged, incoming: Spread) -> Result<SlotDifference> {
        let record: &Record = &judged.records[0];
        let view = record.tensor().map(|tensor| &tensor.view);
        let slot = record.slot;
        let stage = record.stage;
        let dtype = record.dtype();
        let shape = view.map(shape_of).unwrap_or_default();
        let message = match &judged.gap {
            Gap::Other(unlike) => unlike.to_string(),
            Gap::Estimated(_) => ArgumentDifference::Statistics.to_string(),
            _ => String::new(),
        };
        let mut described = SlotDifference { slot, stage, dtype, shape, message, difference: None };
        let is_wanted =
            self.roots.roots.len() < DESCRIBED && view.is_some_and(|it| it.bytes() <= DESCRIBED_BYTES);
        if is_wanted
            && matches!(judged.gap, Gap::Measured(_))
            && let Some(both) = self.sweep.load(judged)?
        {
            for incoming in
                [Deviation { rms: incoming.whole as f32, peak: incoming.peak as f32 }, Deviation::NONE]
            {
                let rule = self.sweep.rule(record).given(Rounding::default().after(incoming));
                if let State::Values(comparison) = both.compare(&rule, None)
                    && !comparison.passed
                {
                    let difference = both.difference(&comparison);
                    described.message = difference.to_string();
                    described.difference = Some(difference);
                    break;
                }
            }
        }
        Ok(described)
    }

    /// Calls that only one run has are no difference while later calls agree.
    fn list_lone_calls(&mut self) {
        for (side, calls) in self.sweep.alignment.calls.iter().enumerate() {
            let is_other_cut = {
                let other = self.sweep.flows[1 - side].run.summary();
                other.is_cut() || other.is_stopped() || other.meta.facts.is_subset
            };
            let end = calls
                .iter()
                .rposition(|call| call.partner.is_some() && call.nature.matters())
                .map_or(0, |last| last + 1);
            let mut operators: BTreeMap<&str, u64> = BTreeMap::new();
            if calls.len() < self.sweep.flows[side].task_count() {
                let are_modules = calls.iter().all(|call| !call.task.is_module());
                self.diff.notes.push(Parting::LoneLevel(SIDES[side], are_modules).to_string());
            }
            for (step, call) in calls.iter().enumerate() {
                if call.partner.is_some() || !call.nature.matters() || !self.is_asked_for(side, step) {
                    continue;
                }
                if step >= end && !is_other_cut {
                    let site = self.site(side, step);
                    if side == 0 {
                        self.diff.only_in_a.push(site);
                    } else {
                        self.diff.only_in_b.push(site);
                    }
                } else {
                    *operators.entry(call.task.operator().unwrap_or_default()).or_default() += 1;
                }
            }
            if !operators.is_empty() {
                let operators = operators.into_iter().map(|(name, calls)| (name.into(), calls)).collect();
                self.diff.notes.push(Parting::LoneCalls(SIDES[side], operators).to_string());
            }
        }
    }

    pub fn finish(mut self, [flow, other]: [Arc<Flow>; 2]) -> Roots {
        self.list_lone_calls();
        if !self.has_compared_last {
            self.diff.leave_unjudged(Remark::ResultsUnjudged(1));
        }
        let [ours, theirs] = &self.sweep.alignment.calls;
        let mut partners = vec![None; self.marks.len()];
        for call in ours {
            partners[call.at] = call.partner.map(|step| theirs[step].at);
        }
        let Self { diff, roots, marks, wrong, errors, .. } = self;
        diff.traces.push(Trace { flow, other, partners, marks, wrong: wrong.into(), errors: errors.into() });
        roots
    }
}
