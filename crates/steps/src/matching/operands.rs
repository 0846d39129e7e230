//! What a tape tells beyond values: from which steps the reference made a step.

use rustc_hash::FxHashMap;

use super::found::{Matches, State};
use crate::graph::Graph;
use crate::outputs::Outputs;
use crate::reference::Step;
use crate::search::{Patch, Placement};

/// Where the inputs of an output's task are among the steps, for those that match.
pub(crate) fn matched_inputs<'a>(
    outputs: &Outputs,
    graph: &Graph,
    matches: &'a Matches,
    output: usize,
) -> Vec<&'a Placement> {
    let made = graph.inputs_of(output).into_iter().map(|input| &matches.outputs[input]);
    let made = made.filter(|found| found.state.is_match()).map(|found| &found.placement);
    let given = outputs.own_inputs(output).filter(|&input| matches.has_input(input));
    let given = given.filter_map(|input| matches.inputs[input].as_ref());
    made.chain(given).collect()
}

/// Whether the input is as large a part of one of the step's operands as `patch` is of the step.
fn is_operand(input: &Placement, patch: &Patch, steps: &[Step]) -> bool {
    let step = &steps[patch.step];
    input.places().any(|place| {
        step.operands.contains(&place.step)
            && place.len() as u128 * step.len as u128 == patch.len() as u128 * steps[place.step].len as u128
    })
}

/// A wrong value spoils what is made from it, and that can happen to come nearer to its step than it does itself. The
/// step stays with the task that read the step's operands, and not with a reader that brings in something else.
pub(super) fn keep_steps_with_their_makers(
    outputs: &Outputs,
    graph: &Graph,
    matches: &mut Matches,
    steps: &[Step],
) {
    let mut makers: FxHashMap<Patch, usize> = FxHashMap::default();
    for output in 0..matches.outputs.len() {
        let found = &matches.outputs[output];
        let Some(patch) = found.patch() else { continue };
        if found.state != State::Differs || steps[patch.step].operands.is_empty() {
            continue;
        }
        let inputs = matched_inputs(outputs, graph, matches, output);
        let reads_only_operands = inputs.iter().all(|input| is_operand(input, patch, steps));
        let follows = |maker: &usize| graph.inputs_of(output).contains(maker);
        if found.follows_matches && reads_only_operands && !inputs.is_empty() {
            makers.entry(patch.clone()).or_insert(output);
        } else if !reads_only_operands && makers.get(patch).is_some_and(follows) {
            matches.outputs[output].forget_step();
        }
    }
}
