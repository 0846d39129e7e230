//! Tells a wrong output from one that the reference never computes.

use rustc_hash::{FxHashMap, FxHashSet};

use super::trace::{Trace, Trust};
use crate::matching::{Matches, Repeat, State};
use crate::outputs::kernel_key;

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
pub(super) struct Tally {
    pub matched: usize,
    /// Unmatched, and right all the same: the reference does not compute them.
    harmless: usize,
    /// Unmatched, though their inputs are right.
    open: usize,
}

pub(super) fn tallies(trace: &Trace<'_>) -> Vec<Tally> {
    let tally = |class: &Vec<usize>| {
        let mut tally = Tally::default();
        for &output in class {
            let found = &trace.found[output];
            if found.state.is_match() {
                tally.matched += usize::from(found.repeats.is_none());
            } else if !matches!(found.state, State::NoStep | State::Differs) || found.repeats.is_some() {
                continue;
            } else if trace.fates[output].is_some_and(|fate| !fate.leads_to_wrong) && !trace.is_wrong(output)
            {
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
            || found.spare.of_its_shape > 0
            || trace.is_bookkeeping(other)
    })
}

fn evidence(trace: &Trace<'_>, tally: Tally, output: usize) -> Option<Evidence> {
    let (found, fate) = (&trace.found[output], trace.fates[output]);
    if !found.state.is_unmatched() || trace.inputs[output] == Trust::Unknown || trace.is_cleared(output) {
        return None;
    }
    if 8 * tally.harmless > tally.matched || trace.is_bookkeeping(output) {
        return None;
    }
    if found.fits() {
        return trace.is_wrong(output).then_some(Evidence::Fits);
    }
    let matters = trace.is_wrong(output) || fate.is_some_and(|fate| fate.leads_to_wrong);
    let has_a_place = found.state == State::Differs || found.spare.beside_siblings > 0;
    let is_partly_found = found.state == State::NoStep && found.patch().is_some();
    if is_partly_found || found.state == State::Blank && !is_all_blank(trace, output) {
        return None;
    }
    if matters && has_a_place && tally.matched >= tally.open.max(1) {
        return Some(Evidence::Siblings);
    }

    let goes_on = fate.map_or(trace.is_wrong(output), |fate| fate.is_followed);
    if trace.inputs[output] < Trust::Matched || !goes_on || !task_is_followed(trace, output) {
        return None;
    }
    let is_whole_step = found.spare.of_its_shape > 0 && trace.outputs.siblings_of(output).len() == 1;
    if found.state == State::Differs {
        return (matters || is_whole_step).then_some(Evidence::Resembles);
    }
    let has_enough = 4 * found.spare.of_its_shape >= 3 * tally.open.max(1);
    (has_enough && (matters || is_whole_step && found.is_telling())).then_some(Evidence::LeftOver)
}

/// A constant beside outputs that match is how a mask or a short block looks.
fn is_all_blank(trace: &Trace<'_>, output: usize) -> bool {
    trace.outputs.beside(output).into_iter().all(|other| !trace.found[other].state.is_match())
}

/// The outputs that are wrong although their inputs are right, in order.
pub(super) fn accused(trace: &Trace<'_>, tallies: &[Tally]) -> Vec<(usize, Evidence)> {
    let outputs = trace.outputs;
    let accuse =
        |output: usize| Some((output, evidence(trace, tallies[outputs.list[output].class], output)?));
    let mut accused: Vec<(usize, Evidence)> = (0..outputs.list.len()).filter_map(accuse).collect();
    let kernel = |output: usize| kernel_key(outputs.flow(output).task_of(outputs.write(output)));

    // One fault is likelier than two, so slight evidence counts only where it is the one explanation.
    let is_slight = |evidence: Evidence| evidence >= Evidence::Resembles;
    let mut best: FxHashMap<_, Evidence> = FxHashMap::default();
    for &(output, evidence) in &accused {
        let known = best.entry(kernel(output)).or_insert(evidence);
        *known = evidence.min(*known);
    }
    let strongest = best.values().copied().min();
    let is_alone = best.values().filter(|&&evidence| Some(evidence) == strongest).count() == 1;
    accused.retain(|&(output, _)| {
        let evidence = best[&kernel(output)];
        !is_slight(evidence) || is_alone && Some(evidence) == strongest
    });

    // An error too small to see on the way can grow again, so another kernel's fault upstream comes first.
    let Some(first) = accused.first().map(|&(output, _)| kernel(output)) else { return accused };
    let of_first: Vec<usize> =
        accused.iter().map(|&(output, _)| output).filter(|&it| kernel(it) == first).collect();
    let follows = trace.downstream_of(&of_first);
    accused.retain(|&(output, _)| kernel(output) == first || !follows[output]);
    accused
}

/// Whether the run and the reference have too little in common for any mismatch to mean a fault.
pub(crate) fn seem_other_inputs(trace: &Trace<'_>, matches: &Matches) -> bool {
    let outputs = trace.outputs;
    let is_alike = |output: &usize| {
        let found = &trace.found[*output];
        let resembles =
            found.state == State::Differs && (found.fits() || found.placement.fit.likeness() >= 12.0);
        found.telling >= 8
            && (found.state.is_match()
                || resembles
                || found.patch().is_some() && found.state == State::NoStep)
    };
    let mut searched = (0..outputs.list.len()).filter(|&it| trace.found[it].telling >= 8).peekable();
    if searched.peek().is_none() {
        return false;
    }
    // The tasks that read nothing but the run's own inputs.
    let first: Vec<usize> =
        searched.clone().filter(|&output| trace.inputs[output] == Trust::Matched).collect();
    if searched.clone().any(|output| is_alike(&output) && trace.found[output].repeats.is_none()) {
        // With other weights, every kernel that reads them goes its own way at once.
        let lost = first.iter().filter(|&it| !is_alike(it) && trace.found[*it].spare.of_its_shape > 0);
        let lost = lost.filter(|&&it| !trace.is_cleared(it) && trace.fates[it].is_some());
        let kernels: FxHashSet<_> =
            lost.map(|&it| kernel_key(outputs.flow(it).task_of(outputs.write(it)))).collect();
        let has_result = searched.any(|output| trace.is_result[output] && is_alike(&output));
        return kernels.len() >= 3 && !has_result;
    }
    let mut given = FxHashSet::default();
    for &output in &first {
        let reads = outputs.flow(output).reads_of(outputs.task(output));
        given.extend(reads.filter_map(|read| outputs.of_read(outputs.list[output].run, read)));
    }
    given.retain(|&input| matches.inputs[input].is_some());
    let is_slot_found = |found: bool| {
        let slots = given.iter().filter(|&&input| matches.has_input(input) == found).map(|&input| {
            let (flow, read) = (&outputs.flows[outputs.inputs[input].run], outputs.inputs[input].read);
            (kernel_key(flow.task_of(read)), flow.access(read).slot)
        });
        slots.collect::<FxHashSet<_>>().len()
    };
    let has_copies = trace.found.iter().any(|found| found.repeats == Some(Repeat::UsualCopy));
    !has_copies && is_slot_found(true) < is_slot_found(false).max(1)
}
