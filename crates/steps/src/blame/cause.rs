//! Turns each accused output into findings about tasks, with what shows the fault.

use argtape_abi::{DType, Slot, Stage};
use argtape_flow::{AccessIx, Flow, Part, TaskIx};
use argtape_numeric::{position, value_shape};
use argtape_render::reason::{Step, StepName, Support};
use argtape_render::{Difference, Finding, Kind, Site};
use rustc_hash::{FxHashMap, FxHashSet};

use super::arguments::Arguments;
use super::evidence::{self, Evidence, Tally};
use super::inputs::Inputs;
use super::members::{self, Members};
use super::operator;
use super::product::{self, Product};
use super::repeat::{self, RepeatedView};
use super::scalar::{self, WrongScalar};
use super::trace::Trace;
use crate::Result;
use crate::matching::{Found, Judge, Pair};
use crate::reference::{Reader, widen};
use crate::report::Tensors;
use crate::search::Placement;

/// The outputs of one kernel's slot that are read again for evidence. Later ones are taken to be like them.
const DETAILED: usize = 16;

/// One task that is at fault, or that may be.
pub(crate) struct Blamed {
    pub output: usize,
    pub write: AccessIx,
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
}

struct Blamer<'a, 'b> {
    trace: &'a Trace<'a>,
    judge: &'a Judge<'a>,
    arguments: &'a mut Arguments<'b>,
    inputs: Inputs<'a>,
    tallies: &'a [Tally],
    /// For each class, how many outputs were looked at in detail, and the last product among them.
    details: FxHashMap<usize, (usize, Option<Product>)>,
    /// For each class, the wrong argument of the last output that was looked at in detail.
    last_handed: FxHashMap<usize, Option<(Option<Slot>, Step)>>,
    named: FxHashSet<(usize, TaskIx)>,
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
    let mut blamer = Blamer {
        trace,
        judge,
        arguments,
        inputs,
        tallies,
        details: FxHashMap::default(),
        last_handed: FxHashMap::default(),
        named: FxHashSet::default(),
        causes: Causes::default(),
    };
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
    if let Some(patch) = found.unclaimed.first.clone().filter(|_| is_only && found.patch().is_none()) {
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
        let is_group = flow.group_of(entry.writes[0]).is_some();
        let details = self.details.entry(entry.class).or_default();
        details.0 += 1;
        let is_detailed = details.0 <= DETAILED;
        let compared = if is_detailed || is_group { self.compare(output, reader)? } else { None };

        let is_unrelated = evidence != Evidence::Fits && !self.trace.found[output].placement.fit.resembles();
        if is_detailed && is_unrelated && !is_group {
            let product = product::of(self.trace, output, reader)?;
            self.details.entry(entry.class).or_default().1 = product;
        }
        // With a wrong operand, a sibling can resemble some step by accident.
        let product = self.details[&entry.class].1.filter(|_| evidence != Evidence::Fits);

        let mut members = Members::All(entry.writes.clone());
        if is_group {
            let pair =
                compared.as_ref().map(|(pair, tensors)| (pair, tensors.difference.comparison.wrong as usize));
            members = self.odd_member(output, members::at_fault(flow, &entry.writes, pair)?)?;
        }
        let (Members::All(writes) | Members::Some(writes)) = &members;
        let mut doubted = Vec::new();
        // A member that read too early may have added nothing, so it is not among the writers.
        for &write in &entry.writes {
            let is_doubted = if writes.contains(&write) {
                !self.inputs.are_known(output, write)?
            } else {
                self.inputs.races(entry.run, flow.access(write).task)?
            };
            if is_doubted {
                doubted.push(write);
            }
        }
        let has_old_contents = match &compared {
            Some((pair, _)) => adds_to_old_contents(flow, entry.writes[0], pair)?,
            None => false,
        };
        let mut handed = None;
        if !is_group {
            let pair = compared.as_ref().map(|(pair, _)| pair);
            handed = self.wrongly_handed(output, evidence, pair, reader)?;
        }
        let is_certain = matches!(members, Members::All(_))
            && doubted.is_empty()
            && !self.inputs.has_doubtful_match(output, self.tallies[entry.class].open)
            && !self.may_be_another_writers(output, has_old_contents);

        let mut tensors = compared.map(|(_, tensors)| tensors);
        let step = step_name(&self.trace.found[output], reader);
        let others = writes.iter().filter(|write| !doubted.contains(write));
        let tasks = (doubted.len() + others.clone().count()) as u64;
        for &write in doubted.iter().chain(others) {
            let task = flow.access(write).task;
            let slot = flow.access(write).slot;
            if !self.named.insert((entry.run, task)) {
                continue;
            }
            let odd = self.arguments.of(entry.run, task)?;
            let wrong_argument = odd.as_ref().filter(|odd| odd.is_wrong);

            let (kind, at, reason) = match (handed.clone(), wrong_argument, product, step.clone()) {
                (.., step) if !is_certain && tasks > 1 => {
                    (Kind::Kernel, Some(slot), Step::SharesWrongElements { slot, step, tasks })
                }
                (.., step) if !is_certain => (Kind::Kernel, Some(slot), Step::Mismatch { slot, step }),
                (Some((slot, reason)), ..) => (Kind::Argument, slot, reason),
                (_, Some(odd), ..) => {
                    (Kind::Argument, Some(odd.oddity.slot), Step::OddArgument(odd.oddity.clone()))
                }
                (.., Some(step)) if self.trace.found[output].is_misplaced => {
                    (Kind::Argument, Some(slot), Step::Misplaced { slot, step })
                }
                (.., Some(product), _) => {
                    (Kind::Argument, product.unconfirmed, Step::WrongInput(product.unconfirmed))
                }
                _ if has_old_contents => (Kind::Argument, Some(slot), Step::NotCleared(slot)),
                (.., step) => (Kind::Kernel, Some(slot), Step::Differs { slot, step }),
            };
            let mut finding = finding_at(flow, write, at, kind, reason);
            if kind == Kind::Argument {
                finding = finding.because(Support::Output(slot, step.clone()));
            }
            if let Some(tensors) = &tensors {
                finding = finding.because(tensors.difference.text_with(["the run", "the step"]));
            }
            let mut support = if is_detailed { self.support(output, write, reader) } else { Vec::new() };
            support
                .extend(product.map(|Product { operands: [left, right], .. }| Support::Product(left, right)));
            support.extend(
                odd.filter(|odd| handed.is_none() && !odd.is_wrong || !is_certain)
                    .map(|odd| Support::Odd(odd.oddity)),
            );
            let finding = support.into_iter().fold(finding, Finding::because);
            let blamed = Blamed { output, write, finding, tensors: tensors.take() };
            if is_certain { self.causes.certain.push(blamed) } else { self.causes.likely.push(blamed) }
        }
        Ok(())
    }

    /// The argument that explains the whole fault of a task that shares its output with no other.
    fn wrongly_handed(
        &mut self,
        output: usize,
        evidence: Evidence,
        pair: Option<&Pair>,
        reader: &mut Reader<'_>,
    ) -> Result<Option<(Option<Slot>, Step)>> {
        let outputs = self.trace.outputs;
        let class = outputs.list[output].class;
        if self.details[&class].0 > DETAILED {
            return Ok(self.last_handed.get(&class).cloned().flatten());
        }
        let mut handed = None;
        if let Some(pair) = pair
            && let Some(WrongScalar { slot, own, right }) =
                scalar::of(outputs.flow(output), outputs.write(output), pair)?
        {
            handed = Some((Some(slot), Step::WrongScalar { slot, own, right }));
        } else if let Some(operand) = operator::of(self.trace, output, reader)? {
            handed = Some(operand);
        } else if evidence != Evidence::Fits
            && let Some(RepeatedView { slot, other }) = repeat::of(self.trace, output)?
        {
            handed = Some((Some(slot), Step::RepeatedView { slot, other }));
        }
        self.last_handed.insert(class, handed.clone());
        Ok(handed)
    }

    fn compare(&self, output: usize, reader: &mut Reader<'_>) -> Result<Option<(Pair, Tensors)>> {
        let outputs = self.trace.outputs;
        let found = with_only_unclaimed_tile(&self.trace.found[output]);
        let (Some(patch), Some(values)) = (found.patch(), outputs.load(output, found.last)?) else {
            return Ok(None);
        };
        let pair = self.judge.pair(output, &found, &values, reader)?;
        let Some(comparison) = self.judge.comparison(output, &found, &pair) else { return Ok(None) };
        let shape = outputs.shape(output);
        let [actual, expected] = pair.bytes();
        let difference = Difference::of(comparison, DType::Float32, &shape, &actual, &expected, None);
        let slot = outputs.flow(output).access(outputs.write(output)).slot;
        let step = reader.steps[patch.step].name.clone();
        Ok(Some((pair, Tensors { slot, step, difference })))
    }

    /// A member with a wrong argument is the one at fault, wherever that made it write.
    fn odd_member(&mut self, output: usize, members: Members) -> Result<Members> {
        let entry = &self.trace.outputs.list[output];
        let flow = self.trace.outputs.flow(output);
        let (Members::All(possible) | Members::Some(possible)) = &members;
        let has_gaps = self.trace.found[output].measures.stale > 0;
        let mut odd = Vec::new();
        for &write in if has_gaps { &entry.writes } else { possible } {
            if self.arguments.of(entry.run, flow.access(write).task)?.is_some_and(|odd| odd.is_wrong) {
                odd.push(write);
            }
        }
        Ok(if odd.len() == 1 { Members::All(odd) } else { members })
    }

    /// What a task left unwritten, or found uncleared, may have been the job of an earlier writer of the same in-out.
    fn may_be_another_writers(&self, output: usize, has_old_contents: bool) -> bool {
        let outputs = self.trace.outputs;
        let entry = &outputs.list[output];
        let flow = outputs.flow(output);
        let access = flow.access(entry.writes[0]);
        if !access.role.reads() || matches!(flow.sets.part(access.past), Part::Unwritten) {
            return false;
        }
        let earlier =
            flow.sets.list(access.past).into_iter().filter_map(|write| outputs.of_write(entry.run, write));
        let mut earlier = earlier.map(|output| &self.trace.found[output]);
        let measures = self.trace.found[output].measures;
        if has_old_contents {
            return true;
        }
        measures.stale > 0 && measures.far == 0 && earlier.any(|found| found.measures.stale > 0)
    }

    fn support(&self, output: usize, write: AccessIx, reader: &Reader<'_>) -> Vec<Support> {
        let outputs = self.trace.outputs;
        let entry = &outputs.list[output];
        let flow = outputs.flow(output);
        let found = &self.trace.found[output];
        let mut support = Vec::new();
        if let Some(patch) = found.patch().filter(|patch| reader.steps[patch.step].len > patch.len()) {
            let step = &reader.steps[patch.step];
            support.push(Support::Place(position(
                &value_shape(step.dtype, &step.shape),
                patch.their_start as u64,
            )));
        }
        if let Some(patch) = found.unclaimed.first.as_ref().filter(|_| found.patch().is_none()) {
            let tiles = if found.unclaimed.of_its_shape > 0 {
                found.unclaimed.of_its_shape
            } else {
                found.unclaimed.beside_siblings
            };
            support.push(Support::LeftOver(reader.steps[patch.step].name.clone(), tiles as u64));
        }
        for read in flow.reads_of(flow.access(write).task) {
            let made = flow
                .sets
                .list(flow.access(read).past)
                .into_iter()
                .filter_map(|it| outputs.of_write(entry.run, it));
            let made = made.map(|input| &self.trace.found[input]).find(|input| input.state.is_match());
            if let Some(patch) = made.and_then(Found::patch) {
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
