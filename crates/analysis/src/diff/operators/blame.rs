//! Says of each pair of calls whether the runs part there, and why.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use argtape_abi::{Slot, Stage};
use argtape_flow::Flow;
use argtape_model::{Parameter, Record};
use argtape_numeric::{Deviation, Rounding, Spread};
use argtape_render::reason::{ArgumentDifference, Inputs, Jump, Parting, Remark};

use super::alignment::Call;
use super::arguments::{CallInRun, are_other_gradients};
use super::compared::{CallInputs, ComparedTensor, Verdict};
use super::gaps::Gap;
use super::kinds::{OperatorKind, encloses, is_closed};
use super::origins::Origins;
use super::sweep::Sweep;
use super::unpaired;
use crate::diff::by_task::ByTask;
use crate::diff::divergence::finding;
use crate::diff::roots::{Root, RunPair};
use crate::diff::state::State;
use crate::diff::tensors::shape_of;
use crate::diff::{Diff, DiffOptions, Divergence, Mark, SlotDifference, Trace};
use crate::{Result, Site};

/// The most roots whose tensors are read again to be described, and the largest tensor that is.
const DESCRIBED: usize = 8;
const DESCRIBED_BYTES: u64 = 256 << 20;

/// Puts what the sweep finds into a diff. Lists are by A's tasks.
pub(super) struct Blame<'a> {
    diff: &'a mut Diff,
    sweep: Sweep<'a>,
    roots: Vec<Root>,
    marks: Vec<Mark>,
    wrong: ByTask<BTreeSet<Slot>>,
    errors: ByTask<Option<(Slot, f64)>>,
    /// Only whole modules were recorded.
    has_modules_only: bool,
    /// Whether the last call that computes had outputs, and all could be compared.
    has_compared_last: bool,
}

impl<'a> Blame<'a> {
    pub fn new(diff: &'a mut Diff, flows: [&'a Flow; 2], options: &'a DiffOptions) -> Result<Self> {
        let sweep = Sweep::new(flows, options)?;
        Ok(Self {
            diff,
            has_modules_only: sweep.alignment.calls[0].iter().all(|call| call.task.is_module()),
            sweep,
            roots: Vec::new(),
            marks: vec![Mark::Unchecked; flows[0].task_count()],
            wrong: ByTask::default(),
            errors: ByTask::default(),
            has_compared_last: true,
        })
    }

    /// How many calls of A there are to judge.
    pub fn steps(&self) -> usize {
        self.sweep.alignment.calls[0].len()
    }

    fn site(&self, step: usize) -> Site {
        self.sweep.alignment.calls[0][step].site()
    }

    /// Judges A's call at `step`.
    pub fn judge(&mut self, step: usize) -> Result<()> {
        self.sweep.enter(step);
        let call = &self.sweep.alignment.calls[0][step];
        let Some(in_runs) = self.sweep.alignment.in_runs(call)? else { return Ok(()) };
        let kind = call.kind;
        if kind == OperatorKind::Allocates {
            return Ok(());
        }
        let may_be_another = kind == OperatorKind::Moves || self.sweep.alignment.is_doubtful(0, call);
        // The calls inside a module have shown what its inputs do.
        let inputs = if self.sweep.is_container(step) {
            CallInputs::default()
        } else {
            self.sweep.inputs(step, &in_runs)?
        };
        if may_be_another && (inputs.verdict() != Verdict::Fine || !inputs.others.is_empty()) {
            return Ok(());
        }
        if inputs.verdict() == Verdict::Wrong
            && self.sweep.past != Verdict::Wrong
            && self.sweep.is_reordered(step)?
        {
            self.sweep.start_rounding_differently();
            return Ok(());
        }
        if inputs.verdict() == Verdict::Fine && are_other_gradients(&in_runs) {
            return Ok(());
        }
        let mut outputs = self.sweep.outputs(&in_runs, &inputs)?;
        // A view's values need not be recorded.
        outputs.retain(|output| kind != OperatorKind::Moves || !matches!(output.gap, Gap::Unknown(_)));
        self.add_call(step, &in_runs, &inputs, &outputs)
    }

    fn add_call(
        &mut self,
        step: usize,
        in_runs: &[CallInRun<'a>; 2],
        inputs: &CallInputs,
        outputs: &[ComparedTensor],
    ) -> Result<()> {
        let Call { flow, at, task, kind, .. } = self.sweep.alignment.calls[0][step];
        let verdict = outputs.iter().map(|output| output.verdict).max().unwrap_or(Verdict::Fine);
        if kind != OperatorKind::Moves && !task.is_module() || self.has_modules_only {
            self.has_compared_last = verdict != Verdict::Unknown;
        }

        let are_same = outputs.iter().all(ComparedTensor::is_same);
        let is_asked_for = self.sweep.options.filter.allows_task(task, flow.run.meta());
        if is_asked_for {
            self.count(inputs, outputs);
        }
        let wrong = outputs.iter().filter(|output| output.is_wrong());
        self.wrong[at] = wrong.map(|output| output.slot()).collect();
        let errors =
            outputs.iter().filter_map(|output| Some((output.slot(), output.gap.distance()?.largest)));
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
            self.name_root(step, in_runs, inputs, outputs)?;
            if self.marks[at] == Mark::Follows {
                self.diff.follows.push(self.site(step));
            }
        }
        if verdict > Verdict::Unknown {
            self.sweep.past = self.sweep.past.max(verdict);
        }
        Ok(())
    }

    fn count(&mut self, inputs: &CallInputs, outputs: &[ComparedTensor]) {
        self.diff.compared.tasks += 1;
        self.diff.compared.scalars += inputs.scalars;
        for compared in inputs.tensors.iter().chain(outputs) {
            match &compared.gap {
                Gap::Unknown(why) => self.diff.skip(why),
                Gap::Damaged => self.diff.skip_damaged(),
                gap => {
                    self.diff.compared.tensors += 1;
                    if compared.verdict == Verdict::Fine && gap.spread() != Spread::default() {
                        self.diff.compared.rounding += 1;
                    }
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
        in_runs: &[CallInRun<'a>; 2],
        inputs: &CallInputs,
        outputs: &[ComparedTensor],
    ) -> Result<()> {
        let task = in_runs[0].task;
        let is_first = self.sweep.past == Verdict::Fine;
        let with =
            |verdict| outputs.iter().filter(move |output| output.verdict == verdict && !output.is_known);
        let is_wrong = outputs.iter().any(ComparedTensor::is_wrong);

        if let Some(input) = inputs.tensors.iter().find(|input| input.is_wrong()) {
            let is_unused = !outputs.is_empty() && outputs.iter().all(ComparedTensor::is_same);
            if is_first && is_unused {
                self.diff.remark(Remark::UnusedBytes(1));
            } else if is_first {
                self.name_input(step, input)?;
            }
            return Ok(());
        }
        // A constant is wrong even where rounding hides its effect. Other arguments may be two ways of saying one thing.
        let constant = inputs.others.iter().find(|(_, unlike)| match unlike {
            ArgumentDifference::Values(values) => values.iter().all(|value| value.dtype().is_float()),
            _ => false,
        });
        let at_fault = if is_wrong { constant.or(inputs.others.first()) } else { constant };
        if let Some((slot, unlike)) = at_fault {
            if is_first {
                let why =
                    Parting::Argument(slot.and_then(|slot| task.position(slot).cloned()), unlike.clone());
                let slot = slot.or(in_runs[0].records.first().map(|record| record.slot)).unwrap_or_default();
                self.add(step, slot, Stage::Before, why, Vec::new());
            }
            return Ok(());
        }
        if let Some(output) = with(Verdict::Chosen).next() {
            if self.sweep.has_padding {
                self.diff.leave_unjudged(Remark::AfterPadding(1));
            } else if self.sweep.past != Verdict::Chosen || !output.records[0].dtype().is_float() {
                let why = Parting::Stepped(Jump::Choice, output.gap.distance().map_or(0, |it| it.unlike));
                self.diff.amplifiers.push(finding(self.site(step), Some(output.slot()), why));
            } else {
                self.diff.leave_unjudged(Remark::AfterChoice(1));
            }
            return Ok(());
        }
        self.name_outputs(step, inputs, &with(Verdict::Wrong).collect::<Vec<_>>())
    }

    /// For the outputs that are newly wrong, of a call whose arguments do not explain that.
    fn name_outputs(&mut self, step: usize, inputs: &CallInputs, wrong: &[&ComparedTensor]) -> Result<()> {
        let Some(output) = wrong.first() else { return Ok(()) };
        let Call { task, kind, .. } = self.sweep.alignment.calls[0][step];
        let is_proven = output.misfit.is_some() || is_closed(task) && inputs.are_shown_same();
        if self.sweep.past != Verdict::Fine && !is_proven {
            return Ok(());
        }
        let slot = output.slot();
        let why = match (output.misfit, kind) {
            (Some((side, excess)), _) if !inputs.are_same() => Parting::OffItsFormula(side, excess as f32),
            (_, OperatorKind::Draws) => Parting::Drawn,
            _ if self.sweep.is_container(step) => Parting::InModule(None),
            _ if inputs.verdict() == Verdict::Unknown => {
                self.diff.suspects.push(finding(self.site(step), Some(slot), Parting::InputsUnknown));
                return Ok(());
            }
            _ if inputs.are_shown_same() => Parting::Outputs(Inputs::Same),
            _ if inputs.spread() == Spread::default() => Parting::Outputs(Inputs::SameWhereSeen),
            _ => Parting::Outputs(Inputs::Rounded(inputs.spread().whole as f32)),
        };
        let slots =
            wrong.iter().map(|output| self.describe(output, inputs.spread())).collect::<Result<_>>()?;
        self.add(step, slot, Stage::After, why, slots);
        Ok(())
    }

    /// Where only modules are recorded, a module's own code made the input of the one inside it, unless it was given
    /// a wrong one itself.
    fn name_input(&mut self, mut step: usize, input: &ComparedTensor) -> Result<()> {
        let first_step = step;
        let mut input = input.clone();
        while self.has_modules_only {
            let calls = &self.sweep.alignment.calls[0];
            let inner = calls[step].task;
            let is_weight =
                inner.position(input.slot()).is_some_and(|it| matches!(it.parameter, Parameter::Weight(_)));
            if is_weight || inner.is_backward() {
                break;
            }
            let outer = (step + 1..calls.len()).find(|&later| encloses(calls[later].task, inner));
            let Some(outer) = outer else { break };
            let Some(in_runs) = self.sweep.alignment.in_runs(&calls[outer])? else { break };
            let inputs = self.sweep.inputs(outer, &in_runs)?;
            if let Some(earlier) = inputs.tensors.into_iter().find(ComparedTensor::is_wrong) {
                step = outer;
                input = earlier;
            } else if step == first_step {
                let slot = in_runs[0].at(Stage::After).next().map(|record| record.slot).unwrap_or_default();
                let why = Parting::InModule(Some(self.site(step)));
                self.add(outer, slot, Stage::After, why, Vec::new());
                return Ok(());
            } else {
                break;
            }
        }
        let slot = input.slot();
        let Some(origins) = Origins::of(&self.sweep.alignment, step, &input.records) else { return Ok(()) };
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
        let call = &self.sweep.alignment.calls[0][step];
        let mut found = Divergence::new(call.site(), slot, stage, why.kind(), why);
        found.task_in_b = self.sweep.alignment.partner(call).map(|partner| partner.task.id);
        found.slots = slots;
        self.marks[call.at] = Mark::Root;
        let at = self.roots.len();
        self.roots.push(Root { below_another: at > 0, ..Root::new(call.at, found) });
        &mut self.roots[at].divergence
    }

    /// The values that stand out of what `incoming` explains, or else those that differ by more than one rounding.
    fn describe(&self, compared: &ComparedTensor, incoming: Spread) -> Result<SlotDifference> {
        let record = &compared.records[0];
        let view = record.tensor().map(|tensor| &tensor.view);
        let Record { slot, stage, .. } = *record;
        let dtype = record.dtype();
        let shape = view.map(shape_of).unwrap_or_default();
        let message = match &compared.gap {
            Gap::Other(unlike) => unlike.to_string(),
            Gap::Estimated(_) => ArgumentDifference::Statistics.to_string(),
            _ => String::new(),
        };
        let mut described = SlotDifference { slot, stage, dtype, shape, message, difference: None };
        let is_wanted = self.roots.len() < DESCRIBED && view.is_some_and(|it| it.bytes() <= DESCRIBED_BYTES);
        if is_wanted
            && matches!(compared.gap, Gap::Measured(_))
            && let Some(both) = self.sweep.load(compared)?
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

    pub fn finish(self, [flow, other]: [Arc<Flow>; 2]) -> RunPair {
        let Self { diff, sweep, roots, marks, wrong, errors, has_compared_last, .. } = self;
        unpaired::list(diff, sweep.flows, &sweep.alignment.calls, &sweep.options.filter);
        if !has_compared_last {
            diff.leave_unjudged(Remark::ResultsUnjudged(1));
        }
        let mut partners = vec![None; marks.len()];
        for call in &sweep.alignment.calls[0] {
            partners[call.at] = sweep.alignment.partner(call).map(|partner| partner.at);
        }
        RunPair { trace: Trace { flow, other, partners, marks, wrong, errors }, roots, sent: HashSet::new() }
    }
}
