//! Questions the matches that only repeat another tensor.
//!
//! A task that hands an input on, where it should have added to it, matches a step too: the input's. Taken at its
//! word, that would put the blame on the next task.

use rustc_hash::FxHashMap;

use super::found::{Found, Matches, Repeat, State};
use crate::graph::Graph;
use crate::outputs::{Outputs, is_unwritten};
use crate::search::Patch;

fn is_copy(outputs: &Outputs, graph: &Graph, matches: &Matches, output: usize) -> bool {
    let found = &matches.outputs[output];
    if found.state != State::Matches || !found.is_distinctive() {
        return false;
    }
    let Some(patch) = found.patch() else { return false };
    let made = graph.inputs_of(output).into_iter().map(|input| &matches.outputs[input]);
    let made = made
        .filter(|input| input.state.is_match() && input.measures.stale == 0)
        .map(|input| &input.placement);
    let given = outputs.own_inputs(output).filter_map(|input| matches.inputs[input].as_ref());
    made.chain(given).any(|input| input.fit.error() < 0.01 && input.best_places().any(|place| place == patch))
}

/// Which of the task's slots hold earlier work. The first task of a chain differs from the rest in that.
fn context(outputs: &Outputs, output: usize) -> Vec<bool> {
    outputs.reads(output).map(|read| !is_unwritten(outputs.flow(output), read)).collect()
}

pub(super) fn question(outputs: &Outputs, graph: &Graph, matches: &mut Matches) {
    for class in &outputs.siblings {
        let mut contexts: FxHashMap<Vec<bool>, Vec<(usize, bool)>> = FxHashMap::default();
        for &output in class.iter().filter(|&&output| matches.outputs[output].distinctive > 0) {
            let copies = is_copy(outputs, graph, matches, output);
            contexts.entry(context(outputs, output)).or_default().push((output, copies));
        }
        for alike in contexts.values() {
            let copies = alike.iter().filter(|&&(_, copies)| copies).count();
            for &(output, _) in alike.iter().filter(|&&(_, copies)| copies) {
                matches.outputs[output].repeats = Some(if 3 * copies <= alike.len() {
                    Repeat::OddCopy
                } else if contexts.len() == 1 && copies == alike.len() {
                    kind_of_copy(outputs, output)
                } else {
                    Repeat::UsualCopy
                });
            }
        }
        mark_duplicates(class, graph, &mut matches.outputs);
        judge_stale_ones_whole(class, &mut matches.outputs);
    }
}

/// For a kernel whose tasks all copy.
fn kind_of_copy(outputs: &Outputs, output: usize) -> Repeat {
    let flow = outputs.flow(output);
    let own = outputs.view(output);
    let operands = outputs.reads(output).filter(|&read| !flow.access(read).role.writes());
    let operands: Vec<_> =
        operands.map(|read| flow.view(read)).filter(|view| view.numel() == own.numel()).collect();
    match operands[..] {
        [_, _, ..] => Repeat::LoneCopy,
        [only] if only.shape() == own.shape() => Repeat::PlainCopy,
        _ => Repeat::UsualCopy,
    }
}

fn mark_duplicates(class: &[usize], graph: &Graph, found: &mut [Found]) {
    let mut places: FxHashMap<Patch, Vec<usize>> = FxHashMap::default();
    for &output in class {
        let own = &found[output];
        let is_plain_match =
            own.state == State::Matches && own.repeats.is_none() && own.distinctive == own.len;
        if is_plain_match
            && own.len >= 8
            && let Some(patch) = own.patch()
        {
            places.entry(patch.clone()).or_default().push(output);
        }
    }
    let alone = places.values().filter(|outputs| outputs.len() == 1).count();
    if 4 * alone < 3 * places.len() {
        return;
    }
    for output in places.into_values().filter(|outputs| outputs.len() > 1).flatten() {
        if graph.has_users(output) {
            found[output].repeats = Some(Repeat::Duplicate);
        }
    }
}

/// Where a kernel's tasks leave the whole in-out as a step has it, one that leaves a part out of date has skipped it.
fn judge_stale_ones_whole(class: &[usize], found: &mut [Found]) {
    let is_whole = |found: &Found| found.state.is_match() && found.whole_patch().is_some();
    let whole: Vec<usize> = class.iter().copied().filter(|&output| is_whole(&found[output])).collect();
    let stale: Vec<usize> =
        whole.iter().copied().filter(|&output| found[output].measures.stale > 0).collect();
    if 3 * stale.len() <= whole.len() {
        for output in stale {
            found[output].is_judged_whole = true;
            found[output].state = State::NoStep;
        }
    }
}
