//! Turns each accused output into findings about tasks, with what shows the fault.

use argtape_abi::{DType, Slot, Stage};
use argtape_flow::{AccessIx, Flow, TaskIx};
use argtape_numeric::{position, value_shape};
use argtape_render::reason::{Step, StepName, Support};
use argtape_render::{Difference, Finding, Kind, Site};
use rustc_hash::FxHashSet;

use super::arguments::{Arguments, ScoredOddity};
use super::evidence::{self, Evidence, Tally};
use super::inputs::Inputs;
use super::members::{self, Members};
use super::product::{self, Product};
use super::trace::Trace;
use super::{repeated_view, wrong_operand, wrong_scalar};
use crate::Result;
use crate::matching::{Found, Judge, Pair};
use crate::outputs::is_unwritten;
use crate::reference::{Reader, widen};
use crate::report::Tensors;
use crate::search::Placement;

/// The outputs of one kernel's slot that are read again for evidence. Later ones are taken to be like them.
const DETAILED: usize = 16;

/// One task that is at fault, or that may be.
pub(crate) struct Blamed {
    pub output: usize,
    pub finding: Finding,
    pub tensors: Option<Tensors>,
}

#[derive(Default)]
pub(crate) struct Causes {
    /// One for each task.
    pub certain: Vec<Blamed>,
    /// Tasks with a wrong output that the evidence does not settle on, likeliest first.
    pub likely: Vec<Blamed>,
    /// The outputs that those come from.
    pub accused: FxHashSet<usize>,
    /// The run and the task of each.
    pub named: FxHashSet<(usize, TaskIx)>,
}

/// What the outputs of one kernel's slot showed, as long as they were looked at in detail.
#[derive(Clone, Default)]
struct Class {
    accused: usize,
    product: Option<Product>,
    wrong_argument: Option<(Option<Slot>, Step)>,
}

/// What is known of one wrong output, for the finding of each of its tasks.
struct Diagnosis {
    is_certain: bool,
    /// The tasks that are named for it.
    tasks: u64,
    step: Option<StepName>,
    /// An argument that explains the whole fault: its slot, if just one can be it, and the reason.
    wrong_argument: Option<(Option<Slot>, Step)>,
    product: Option<Product>,
    is_misplaced: bool,
    has_old_contents: bool,
}

impl Diagnosis {
    /// The finding's kind, slot and reason, for a task that writes the output through `slot`.
    fn reason(&self, slot: Slot, odd: Option<&ScoredOddity>) -> (Kind, Option<Slot>, Step) {
        let step = self.step.clone();
        if !self.is_certain && self.tasks > 1 {
            (Kind::Kernel, Some(slot), Step::SharesWrongElements { slot, step, tasks: self.tasks })
        } else if !self.is_certain {
            (Kind::Kernel, Some(slot), Step::Mismatch { slot, step })
        } else if let Some((slot, reason)) = self.wrong_argument.clone() {
            (Kind::Argument, slot, reason)
        } else if let Some(odd) = odd.filter(|odd| odd.is_wrong) {
            (Kind::Argument, Some(odd.oddity.slot), Step::OddArgument(odd.oddity.clone()))
        } else if self.is_misplaced
            && let Some(step) = step.clone()
        {
            (Kind::Argument, Some(slot), Step::Misplaced { slot, step })
        } else if let Some(product) = self.product {
            (Kind::Argument, product.unconfirmed, Step::WrongInput(product.unconfirmed))
        } else if self.has_old_contents {
            (Kind::Argument, Some(slot), Step::NotCleared(slot))
        } else {
            (Kind::Kernel, Some(slot), Step::Differs { slot, step })
        }
    }
}

struct Blamer<'a, 'b> {
    trace: &'a Trace<'a>,
    judge: &'a Judge<'a>,
    arguments: &'a mut Arguments<'b>,
    inputs: Inputs<'a>,
    tallies: &'a [Tally],
    classes: Vec<Class>,
    causes: Causes,
}

pub(crate) fn causes<'a>(
    trace: &'a Trace<'a>,
    tallies: &'a [Tally],
    judge: &'a Judge<'a>,
    arguments: &'a mut Arguments<'_>,
    reader: &mut Reader<'_>,
) -> Result<Causes> {
    let mut accused = evidence::accused(trace, tallies);
    // Of a task's wrong outputs, the one with the best evidence speaks for it.
    let place = |output: usize| {
        (trace.outputs.list[output].run, trace.outputs.flow(output).step_of(trace.outputs.write(output)))
    };
    accused.sort_by_key(|&(output, evidence)| (place(output), evidence, output));
    let inputs = Inputs::new(trace);
    let classes = vec![Class::default(); tallies.len()];
    let mut blamer = Blamer { trace, judge, arguments, inputs, tallies, classes, causes: Causes::default() };
    for (output, evidence) in accused {
        blamer.blame(output, evidence, reader)?;
        blamer.causes.accused.insert(output);
    }
    Ok(blamer.causes)
}

/// A finding about one slot of the task that has `access`.
pub(crate) fn finding_at(
    flow: &Flow,
    access: AccessIx,
    slot: Option<Slot>,
    kind: Kind,
    reason: Step,
) -> Finding {
    Finding::new(kind, reason).at(Site::new(&flow.run, flow.task_of(access)), slot, None)
}

/// The step that an output differs from: its nearest, or the only one that is left over.
pub(crate) fn step_name(found: &Found, reader: &Reader<'_>) -> Option<StepName> {
    with_only_unclaimed_tile(found).patch().map(|patch| reader.steps[patch.step].name.clone())
}

fn with_only_unclaimed_tile(found: &Found) -> Found {
    let mut found = found.clone();
    let is_only = found.unclaimed.of_its_shape.max(found.unclaimed.beside_siblings) == 1;
    if is_only
        && found.patch().is_none()
        && let Some(patch) = found.unclaimed.first.clone()
    {
        found.placement = Placement { patches: vec![patch], ..Placement::default() };
        found.is_judged_whole = true;
    }
    found
}

impl Blamer<'_, '_> {
    fn blame(&mut self, output: usize, evidence: Evidence, reader: &mut Reader<'_>) -> Result<()> {
        let outputs = self.trace.outputs;
        let entry = &outputs.list[output];
        let flow = outputs.flow(output);
        self.classes[entry.class].accused += 1;
        let is_detailed = self.classes[entry.class].accused <= DETAILED;
        let is_group = flow.group_of(entry.writes[0]).is_some();
        let (pair, mut tensors) =
            if is_detailed || is_group { self.compare(output, reader)?.unzip() } else { (None, None) };
        if is_detailed && !is_group {
            self.examine_arguments(output, evidence, pair.as_ref(), reader)?;
        }

        let mut members = Members::All(entry.writes.clone());
        if is_group {
            let wrong = tensors.as_ref().map(|tensors| tensors.difference.comparison.wrong as usize);
            members =
                self.odd_member(output, members::at_fault(flow, &entry.writes, pair.as_ref().zip(wrong))?)?;
        }
        let (Members::All(at_fault) | Members::Some(at_fault)) = &members;
        let mut writes = self.doubted(output, at_fault)?;
        let doubted: FxHashSet<AccessIx> = writes.iter().copied().collect();
        writes.extend(at_fault.iter().filter(|write| !doubted.contains(write)));

        let has_old_contents = match &pair {
            Some(pair) => adds_to_old_contents(flow, entry.writes[0], pair)?,
            None => false,
        };
        let class = &self.classes[entry.class];
        let diagnosis = Diagnosis {
            is_certain: matches!(members, Members::All(_))
                && doubted.is_empty()
                && !self.inputs.has_doubtful_match(output, self.tallies[entry.class].open)
                && !self.may_be_another_writers(output, has_old_contents),
            tasks: writes.len() as u64,
            step: step_name(&self.trace.found[output], reader),
            wrong_argument: if is_group { None } else { class.wrong_argument.clone() },
            // With a wrong operand, a sibling can resemble some step by accident.
            product: if evidence == Evidence::Fits { None } else { class.product },
            is_misplaced: self.trace.found[output].is_misplaced,
            has_old_contents,
        };
        for write in writes {
            if self.causes.named.insert((entry.run, flow.access(write).task)) {
                let support = if is_detailed { self.support(output, write, reader) } else { Vec::new() };
                self.name_task(output, write, &diagnosis, tensors.take(), support)?;
            }
        }
        Ok(())
    }

    fn name_task(
        &mut self,
        output: usize,
        write: AccessIx,
        diagnosis: &Diagnosis,
        tensors: Option<Tensors>,
        mut support: Vec<Support>,
    ) -> Result<()> {
        let flow = self.trace.outputs.flow(output);
        let access = flow.access(write);
        let odd = self.arguments.of(self.trace.outputs.list[output].run, access.task)?;
        let (kind, slot, reason) = diagnosis.reason(access.slot, odd.as_ref());
        let mut finding = finding_at(flow, write, slot, kind, reason);
        if kind == Kind::Argument {
            finding = finding.because(Support::Output(access.slot, diagnosis.step.clone()));
        }
        if let Some(tensors) = &tensors {
            finding = finding.because(tensors.difference.text_with(["the run", "the step"]));
        }
        if let Some(Product { operands: [left, right], .. }) = diagnosis.product {
            support.push(Support::Product(left, right));
        }
        if let Some(odd) = odd
            && (diagnosis.wrong_argument.is_none() && !odd.is_wrong || !diagnosis.is_certain)
        {
            support.push(Support::Odd(odd.oddity));
        }
        let blamed = Blamed { output, finding: support.into_iter().fold(finding, Finding::because), tensors };
        if diagnosis.is_certain {
            self.causes.certain.push(blamed)
        } else {
            self.causes.likely.push(blamed)
        }
        Ok(())
    }

    /// The output's writes whose tasks may not have got right inputs.
    fn doubted(&mut self, output: usize, at_fault: &[AccessIx]) -> Result<Vec<AccessIx>> {
        let entry = &self.trace.outputs.list[output];
        let at_fault: FxHashSet<&AccessIx> = at_fault.iter().collect();
        let mut doubted = Vec::new();
        for &write in &entry.writes {
            let is_doubted = if at_fault.contains(&write) {
                !self.inputs.are_known(output, write)?
            } else {
                // A member that read too early may have added nothing, so it is not among those at fault.
                self.inputs.races(entry.run, self.trace.outputs.flow(output).access(write).task)?
            };
            if is_doubted {
                doubted.push(write);
            }
        }
        Ok(doubted)
    }

    /// Looks for an argument that explains the whole fault of a task that shares its output with no other.
    fn examine_arguments(
        &mut self,
        output: usize,
        evidence: Evidence,
        pair: Option<&Pair>,
        reader: &mut Reader<'_>,
    ) -> Result<()> {
        let trace = self.trace;
        let class = &mut self.classes[trace.outputs.list[output].class];
        if evidence != Evidence::Fits && !trace.found[output].placement.fit.resembles() {
            class.product = product::find(trace, output, reader)?;
        }
        class.wrong_argument = match pair {
            Some(pair) => {
                wrong_scalar::find(trace.outputs.flow(output), trace.outputs.access(output).task, pair)?
            }
            None => None,
        };
        if class.wrong_argument.is_none() {
            class.wrong_argument = wrong_operand::find(trace, output, reader)?;
        }
        if class.wrong_argument.is_none() && evidence != Evidence::Fits {
            class.wrong_argument = repeated_view::find(trace, output)?;
        }
        Ok(())
    }

    fn compare(&self, output: usize, reader: &mut Reader<'_>) -> Result<Option<(Pair, Tensors)>> {
        let outputs = self.trace.outputs;
        let found = with_only_unclaimed_tile(&self.trace.found[output]);
        let Some(values) = outputs.load(output, found.last)? else { return Ok(None) };
        let Some(patch) = found.patch() else { return Ok(None) };
        let pair = self.judge.pair(output, &found, &values, reader)?;
        let Some(comparison) = self.judge.comparison(output, &found, &pair) else { return Ok(None) };
        let shape = outputs.shape(output);
        let [actual, expected] = pair.bytes();
        let difference = Difference::of(comparison, DType::Float32, &shape, &actual, &expected, None);
        let slot = outputs.access(output).slot;
        let step = reader.steps[patch.step].name.clone();
        Ok(Some((pair, Tensors { slot, step, difference })))
    }

    /// A member with a wrong argument is the one at fault, wherever that made it write.
    fn odd_member(&mut self, output: usize, members: Members) -> Result<Members> {
        let entry = &self.trace.outputs.list[output];
        let flow = self.trace.outputs.flow(output);
        let (Members::All(possible) | Members::Some(possible)) = &members;
        let has_gaps = self.trace.found[output].measures.stale > 0;
        let candidates = if has_gaps { &entry.writes } else { possible };
        let mut odd = Vec::new();
        for &write in candidates {
            if self.arguments.of(entry.run, flow.access(write).task)?.is_some_and(|odd| odd.is_wrong) {
                odd.push(write);
            }
        }
        Ok(if odd.len() == 1 { Members::All(odd) } else { members })
    }

    /// What a task left unwritten, or found uncleared, may have been the job of an earlier writer of the same in-out.
    fn may_be_another_writers(&self, output: usize, has_old_contents: bool) -> bool {
        let outputs = self.trace.outputs;
        let write = outputs.write(output);
        if !outputs.access(output).role.reads() || is_unwritten(outputs.flow(output), write) {
            return false;
        }
        let is_stale = |output: usize| self.trace.found[output].measures.stale > 0;
        let is_only_stale = is_stale(output) && self.trace.found[output].measures.far == 0;
        has_old_contents || is_only_stale && outputs.behind(outputs.list[output].run, write).any(is_stale)
    }

    fn support(&self, output: usize, write: AccessIx, reader: &Reader<'_>) -> Vec<Support> {
        let outputs = self.trace.outputs;
        let entry = &outputs.list[output];
        let flow = outputs.flow(output);
        let found = &self.trace.found[output];
        let mut support = Vec::new();
        if let Some(patch) = found.patch().filter(|patch| reader.steps[patch.step].len > patch.len()) {
            let step = &reader.steps[patch.step];
            let shape = value_shape(step.dtype, &step.shape);
            support.push(Support::Place(position(&shape, patch.their_start as u64)));
        }
        if found.patch().is_none()
            && let Some(patch) = &found.unclaimed.first
        {
            let tiles = if found.unclaimed.of_its_shape > 0 {
                found.unclaimed.of_its_shape
            } else {
                found.unclaimed.beside_siblings
            };
            support.push(Support::LeftOver(reader.steps[patch.step].name.clone(), tiles as u64));
        }
        for read in flow.reads_of(flow.access(write).task) {
            let mut made = outputs.behind(entry.run, read).map(|input| &self.trace.found[input]);
            if let Some(patch) = made.find(|input| input.state.is_match()).and_then(Found::patch) {
                support.push(Support::Input(flow.access(read).slot, reader.steps[patch.step].name.clone()));
            }
        }
        let siblings = self.tallies[entry.class].matched as u64;
        if siblings > 0 {
            support.push(Support::Siblings(siblings));
        }
        support
    }
}

/// Whether the error is just what an in-out held before the task.
fn adds_to_old_contents(flow: &Flow, write: AccessIx, pair: &Pair) -> Result<bool> {
    let Some(before) = flow.recorded(write, Stage::Before)? else { return Ok(false) };
    let before = widen(flow.view(write).dtype(), &before);
    let mut errors = 0.0;
    let mut rest = 0.0;
    for ((&own, &theirs), &old) in pair.actual.iter().zip(&pair.expected).zip(&before) {
        if own != 0.0 || theirs != 0.0 {
            errors += f64::from(own - theirs).powi(2);
            rest += f64::from(own - theirs - old).powi(2);
        }
    }
    Ok(rest < 0.01 * errors)
}
