//! Tells a wrong output from one that the reference never computes.

use rustc_hash::FxHashSet;

use super::trace::{Trace, Trust};
use crate::matching::{Repeat, State};
use crate::outputs::{Input, KernelKey, kernel_key};

/// The most kernels that are named at once.
const MOST_KERNELS: usize = 16;

/// Why the reference is taken to compute an output, strongest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Evidence {
    /// A step fits in most elements, or within a few percent.
    Fits,
    /// Most of the kernel's other tasks match in that slot.
    Siblings,
    /// It resembles a step that nothing matches, and the reference goes on as the run does.
    Resembles,
    /// Steps of its very shape are left over, and the reference goes on as the run does.
    LeftOver,
}

/// The outputs of one slot of one kernel.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tally {
    pub matched: usize,
    /// Unmatched, and right all the same: the reference does not compute them.
    harmless: usize,
    /// Unmatched, though their inputs are right.
    pub open: usize,
}

impl Tally {
    pub fn is_computed_differently(self) -> bool {
        8 * self.harmless > self.matched
    }
}

pub(crate) fn tallies(trace: &Trace<'_>) -> Vec<Tally> {
    let does_no_harm = |output: usize| {
        trace.fates[output].is_some_and(|fate| !fate.leads_to_wrong) && !trace.is_wrong(output)
    };
    let tally = |class: &Vec<usize>| {
        let mut tally = Tally::default();
        for &output in class {
            let found = &trace.found[output];
            if found.state.is_match() {
                if matches!(found.repeats, None | Some(Repeat::Duplicate)) {
                    tally.matched += 1;
                }
            } else if !matches!(found.state, State::NoStep | State::Differs) || found.repeats.is_some() {
                continue;
            } else if trace.is_cleared(output) || class.len() > 1 && does_no_harm(output) {
                tally.harmless += 1;
            } else if trace.inputs[output] > Trust::Unknown {
                tally.open += 1;
            }
        }
        tally
    };
    trace.outputs.siblings.iter().map(tally).collect()
}

/// Whether the reference has a step for each output of the task that later tasks read.
fn task_is_followed(trace: &Trace<'_>, output: usize) -> bool {
    trace.outputs.beside(output).into_iter().all(|other| {
        let found = &trace.found[other];
        let is_used = trace.fates[other].is_some();
        !is_used
            || found.state != State::NoStep
            || found.unclaimed.of_its_shape > 0
            || trace.is_bookkeeping(other)
    })
}

fn evidence(trace: &Trace<'_>, tally: Tally, output: usize) -> Option<Evidence> {
    let found = &trace.found[output];
    let fate = trace.fates[output];
    if !found.state.is_unmatched() || trace.inputs[output] == Trust::Unknown || trace.is_cleared(output) {
        return None;
    }
    if tally.is_computed_differently() || trace.is_bookkeeping(output) {
        return None;
    }
    if found.fits() {
        return trace.is_wrong(output).then_some(Evidence::Fits);
    }
    let matters = trace.is_wrong(output) || fate.is_some_and(|fate| fate.leads_to_wrong);
    let has_a_place = found.state == State::Differs || found.unclaimed.beside_siblings > 0;
    let is_partly_found = found.state == State::NoStep && found.patch().is_some();
    // A constant beside outputs that match is how a mask or a short block looks.
    if is_partly_found || found.state == State::Blank && trace.is_beside_a_match(output) {
        return None;
    }
    if matters && has_a_place && tally.matched >= tally.open.max(1) {
        return Some(Evidence::Siblings);
    }

    // If it were that wrong, what was made from it would be far more so.
    if trace.would_show(output, 16.0) {
        return None;
    }
    let is_alone = trace.outputs.siblings_of(output).len() == 1;
    // A reference that computes it differently scales its values or has other ones. It does not add noise to them.
    let is_noisy_step = is_alone
        && found.state == State::Differs
        && found.placement.fit.resembles()
        && found.measures.factor.is_none()
        && found.measures.distance.relative < 0.5
        && found.is_whole_step;
    let goes_on = fate.map_or(trace.is_wrong(output), |fate| fate.is_followed || is_noisy_step);
    if trace.inputs[output] < Trust::Matched || !goes_on || !task_is_followed(trace, output) {
        return None;
    }
    if found.state == State::Differs {
        return (matters || is_alone && found.is_whole_step).then_some(Evidence::Resembles);
    }
    // A reference may return its result without keeping it, so one odd step of that shape shows little.
    let needed = tally.open.max(if fate.is_some() { 1 } else { 4 });
    let has_enough = 4 * found.unclaimed.of_its_shape >= 3 * needed;
    (has_enough && (matters || is_alone && found.is_distinctive())).then_some(Evidence::LeftOver)
}

/// The outputs that are wrong although their inputs are right, in order.
pub(super) fn accused(trace: &Trace<'_>, tallies: &[Tally]) -> Vec<(usize, Evidence)> {
    let outputs = trace.outputs;
    let accuse =
        |output: usize| Some((output, evidence(trace, tallies[outputs.list[output].class], output)?));
    let mut accused: Vec<(usize, Evidence)> = (0..outputs.list.len()).filter_map(accuse).collect();
    let mut cases: Vec<Case> = Vec::new();
    for &(output, evidence) in &accused {
        let kernel = outputs.kernel(output);
        match cases.iter_mut().find(|case| case.kernel == kernel) {
            Some(case) => {
                case.evidence = case.evidence.min(evidence);
                case.outputs.push(output);
            }
            None => cases.push(Case { kernel, evidence, outputs: vec![output] }),
        }
    }
    let upheld = upheld(trace, tallies, cases);
    accused.retain(|&(output, _)| upheld.contains(&outputs.kernel(output)));
    accused
}

/// The accused outputs of one kernel, and the best evidence against any.
struct Case {
    kernel: KernelKey,
    evidence: Evidence,
    outputs: Vec<usize>,
}

/// The kernels that stay accused. One fault is likelier than two, so a kernel that another one makes needless as an
/// explanation more likely computes differently from the reference.
fn upheld(trace: &Trace<'_>, tallies: &[Tally], mut cases: Vec<Case>) -> FxHashSet<KernelKey> {
    cases.truncate(MOST_KERNELS);
    let is_wrong_result = |&output: &usize| trace.is_result[output] && trace.is_wrong(output);
    let wrong: Vec<usize> = (0..trace.found.len()).filter(is_wrong_result).collect();
    let reach: Vec<Vec<bool>> = cases.iter().map(|case| trace.downstream_of(&case.outputs)).collect();
    let covers =
        |one: usize, other: usize| wrong.iter().all(|&result| reach[one][result] || !reach[other][result]);

    let mut upheld = FxHashSet::default();
    for (at, case) in cases.iter().enumerate() {
        let is_slight = case.evidence >= Evidence::Resembles;
        let is_outdone = |other: usize| {
            // An error too small to see on the way can grow again.
            let follows = other < at && case.outputs.iter().all(|&output| reach[other][output]);
            let explains_more =
                covers(other, at) && !covers(at, other) && wrong.iter().any(|&it| reach[at][it]);
            let is_as_good = covers(other, at) && covers(at, other) && cases[other].evidence <= case.evidence;
            follows || explains_more || is_slight && is_as_good
        };
        let tally = tallies[trace.outputs.list[case.outputs[0]].class];
        let is_common = tally.open >= 2 && tally.matched > 0 && 2 * tally.open >= tally.matched;
        let leaves_some = wrong.iter().any(|&result| reach.iter().all(|reach| !reach[result]));
        let is_needless = (0..cases.len()).any(|other| other != at && is_outdone(other));
        let is_doubtful = is_common && leaves_some;
        if !is_needless && !is_doubtful {
            upheld.insert(case.kernel.clone());
        }
    }
    upheld
}

/// Whether the run and the reference have too little in common for any mismatch to mean a fault.
pub(crate) fn seem_other_inputs(trace: &Trace<'_>, steps: usize) -> bool {
    let outputs = trace.outputs;
    let is_alike = |output: &usize| {
        let found = &trace.found[*output];
        let resembles =
            found.state == State::Differs && (found.fits() || found.placement.fit.likeness() >= 12.0);
        found.distinctive >= 8
            && (found.state.is_match()
                || resembles
                || found.patch().is_some() && found.state == State::NoStep)
    };
    let mut searched = (0..outputs.list.len()).filter(|&it| trace.found[it].distinctive >= 8).peekable();
    // Results alone cannot tell other inputs from a run that is wrong throughout.
    let results = outputs.siblings.iter().filter(|class| class.iter().any(|&output| trace.is_result[output]));
    let has_only_results =
        steps <= results.count() && (0..outputs.list.len()).any(|output| trace.is_missing(output));
    if searched.peek().is_none() || has_only_results {
        return false;
    }
    // The tasks that read nothing but the run's own inputs.
    let first: Vec<usize> =
        searched.clone().filter(|&output| trace.inputs[output] == Trust::Matched).collect();
    let alike: Vec<usize> = searched
        .clone()
        .filter(|output| is_alike(output) && trace.found[*output].repeats.is_none())
        .collect();
    // Some outputs are the same for any inputs, as the softmax of one key is. A few prove nothing by themselves.
    let is_proof = |&output: &usize| trace.inputs[output] == Trust::Matched || trace.is_result[output];
    if alike.iter().any(is_proof) || 8 * alike.len() >= searched.clone().count() {
        // With other weights, every kernel that reads them goes its own way at once.
        let lost = first.iter().filter(|&it| !is_alike(it) && trace.found[*it].unclaimed.of_its_shape > 0);
        let lost = lost.filter(|&&it| !trace.is_cleared(it) && trace.fates[it].is_some());
        let kernels: FxHashSet<_> = lost.map(|&it| outputs.kernel(it)).collect();
        let has_result = searched.any(|output| trace.is_result[output] && is_alike(&output));
        return kernels.len() >= 3 && !has_result;
    }
    let has_copies =
        trace.found.iter().any(|found| matches!(found.repeats, Some(Repeat::UsualCopy | Repeat::PlainCopy)));
    !has_copies && lacks_most_inputs(trace, &first)
}

/// Whether the steps have none of the run's own inputs that these outputs read, or lack them in most kernels' slots.
fn lacks_most_inputs(trace: &Trace<'_>, readers: &[usize]) -> bool {
    let Trace { outputs, matches, .. } = *trace;
    let mut found = FxHashSet::default();
    let mut lacking = FxHashSet::default();
    let inputs = readers.iter().flat_map(|&output| outputs.own_inputs(output));
    for input in inputs.filter(|&input| matches.inputs[input].is_some()) {
        let Input { run, read } = outputs.inputs[input];
        let flow = &outputs.flows[run];
        let slots = if matches.has_input(input) { &mut found } else { &mut lacking };
        slots.insert((kernel_key(flow.task_of(read)), flow.access(read).slot));
    }
    found.len() < lacking.len().max(1)
}
