//! Tells a wrong tensor from a wrong sum or product of elements.
//!
//! If an output is exactly what its step's operator gives for the task's two inputs, the kernel did its job, and was
//! handed something other than the reference's operand.

use argtape_abi::Slot;
use argtape_render::reason::Step;

use super::operation::Operation;
use super::trace::Trace;
use crate::Result;
use crate::matching::{Matches, matched_inputs};
use crate::outputs::values_read;
use crate::reference::Reader;
use crate::search::{Patch, Values, resolution};

/// Fewer values could fit by accident.
const FEWEST: usize = 16;
/// The most steps that are tried for one output.
const MOST_PLACES: usize = 8;

/// The reason, with the slot if only one can be the wrong one.
pub(super) fn find(
    trace: &Trace<'_>,
    output: usize,
    reader: &mut Reader<'_>,
) -> Result<Option<(Option<Slot>, Step)>> {
    let outputs = trace.outputs;
    let found = &trace.found[output];
    let places = places(trace, output, reader);
    if places.is_empty() || found.distinctive < FEWEST {
        return Ok(None);
    }
    let flow = outputs.flow(output);
    let mut inputs = Vec::new();
    for read in outputs.reads(output).filter(|&it| flow.view(it).dtype().is_float()) {
        if inputs.len() == 2 || flow.view(read).numel() != found.len as u64 {
            return Ok(None);
        }
        let Some(values) = values_read(flow, read)? else { return Ok(None) };
        inputs.push((flow.access(read).slot, values));
    }
    let Some(own) = outputs.load(output, found.last)? else { return Ok(None) };
    let [first, second] = &inputs[..] else { return Ok(None) };

    let mut wrong = Vec::new();
    for (place, operation) in places {
        for order in [[first, second], [second, first]] {
            let values = order.map(|(_, values)| values);
            if gives(operation, values, &own)
                && let Some((side, operand)) = wrong_operand(&place, values, trace.matches, reader)?
            {
                wrong.push((order[side].0, operand));
                break;
            }
        }
    }
    Ok(match wrong[..] {
        [] => None,
        [(slot, operand)] => {
            Some((Some(slot), Step::WrongOperand { slot, right: reader.steps[operand].name.clone() }))
        }
        [(slot, _), ..] => {
            let slot = wrong.iter().all(|&(other, _)| other == slot).then_some(slot);
            Some((slot, Step::WrongInput(slot)))
        }
    })
}

/// What the output may have been meant to be: the step that it is held against, and what the reference makes of its
/// inputs. One that is held against some other step is not this operation's.
fn places(trace: &Trace<'_>, output: usize, reader: &Reader<'_>) -> Vec<(Patch, Operation)> {
    let found = &trace.found[output];
    let steps = reader.steps;
    let operation = |place: &Patch| {
        let step = &steps[place.step];
        let is_by_element =
            step.operands.len() == 2 && step.operands.iter().all(|&it| steps[it].len == step.len);
        let operation = Operation::of_operator(step.operator.as_deref()?)?;
        if !is_by_element || place.len() != found.len || trace.matches.claimed.has(place) {
            return None;
        }
        Some(operation)
    };
    let mut places = Vec::from_iter(found.patch().cloned());
    if places.iter().any(|place| operation(place).is_none()) {
        return Vec::new();
    }
    let inputs = matched_inputs(trace.outputs, trace.graph, trace.matches, output);
    for input in inputs.iter().filter_map(|input| input.patches.first()) {
        for step in (0..steps.len()).filter(|&step| steps[step].operands.contains(&input.step)) {
            if places.len() < MOST_PLACES && places.iter().all(|known| known.step != step) {
                places.push(input.in_step(step));
            }
        }
    }
    places.into_iter().filter_map(|place| Some((place.clone(), operation(&place)?))).collect()
}

/// Which of the two inputs is not the reference's operand at `place`, if just one is not, and that operand's step.
fn wrong_operand(
    place: &Patch,
    inputs: [&Values; 2],
    matches: &Matches,
    reader: &mut Reader<'_>,
) -> Result<Option<(usize, usize)>> {
    let steps = reader.steps;
    let operands = [0, 1].map(|side| place.in_step(steps[place.step].operands[side]));
    let fits = [operands[0].fit(inputs[0], reader)?, operands[1].fit(inputs[1], reader)?];
    let side = match fits.map(|fit| fit.share() >= 0.99) {
        [false, true] => 0,
        [true, false] => 1,
        _ => return Ok(None),
    };
    // Otherwise the kernel may have been meant to make the operand from that input.
    let operand = &operands[side];
    let is_other_data = steps[operand.step].is_input && !fits[side].resembles();
    Ok((is_other_data || matches.claimed.has(operand)).then_some((side, operand.step)))
}

fn gives(operation: Operation, [left, right]: [&Values; 2], own: &Values) -> bool {
    let precision = 1e-6 + resolution(own.dtype);
    let pairs = left.values.iter().zip(&right.values);
    pairs.zip(&own.values).all(|((&left, &right), &own)| operation.gives(left, right, own, precision))
}
