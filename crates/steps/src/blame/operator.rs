//! Tells a wrong tensor from a wrong sum or product of elements.
//!
//! If an output is exactly what its step's operator gives for the task's two inputs, the kernel did its job, and was
//! handed something other than the reference's operand.

use argtape_abi::Slot;
use argtape_render::reason::StepName;

use super::operation::Operation;
use super::trace::Trace;
use crate::Result;
use crate::matching::Matches;
use crate::outputs::values_of;
use crate::reference::Reader;
use crate::search::{Patch, Values, resolution};

/// Fewer values could fit by accident.
const FEWEST: usize = 16;

#[derive(Debug, Clone)]
pub(super) struct WrongOperand {
    pub slot: Slot,
    /// What the reference has in its place.
    pub right: StepName,
}

pub(super) fn of(
    trace: &Trace<'_>,
    matches: &Matches,
    output: usize,
    reader: &mut Reader<'_>,
) -> Result<Option<WrongOperand>> {
    let (outputs, found, steps) = (trace.outputs, &trace.found[output], reader.steps);
    let Some(patch) = found.patch().filter(|it| it.len() == found.len && found.telling >= FEWEST) else {
        return Ok(None);
    };
    let step = &steps[patch.step];
    let operation = step.operator.as_deref().and_then(Operation::of_operator);
    let (Some(operation), &[left, right]) = (operation, &step.operands[..]) else { return Ok(None) };
    if steps[left].len != step.len || steps[right].len != step.len {
        return Ok(None);
    }

    let flow = outputs.flow(output);
    let mut inputs = Vec::new();
    for read in flow.reads_of(outputs.task(output)).filter(|&it| flow.view(it).dtype().is_float()) {
        if inputs.len() == 2 || flow.view(read).numel() != found.len as u64 {
            return Ok(None);
        }
        let Some(bytes) = flow.before(read)?.into_whole() else { return Ok(None) };
        inputs.push((flow.access(read).slot, values_of(flow.view(read), &bytes, None)));
    }
    let ([first, second], Some(own)) = (&inputs[..], outputs.load(output, found.last)?) else {
        return Ok(None);
    };

    let operands = [left, right].map(|operand| patch.in_step(operand));
    for order in [[first, second], [second, first]] {
        if !gives(operation, order.map(|(_, values)| values), &own) {
            continue;
        }
        let fits = [operands[0].fit(&order[0].1, reader)?, operands[1].fit(&order[1].1, reader)?];
        let wrong = match fits.map(|fit| fit.share() >= 0.99) {
            [false, true] => 0,
            [true, false] => 1,
            _ => continue,
        };
        // Otherwise the kernel may have been meant to make the operand from that input.
        let operand: &Patch = &operands[wrong];
        let is_other_data = steps[operand.step].is_input && !fits[wrong].resembles();
        if is_other_data || matches.claimed.has(operand) {
            return Ok(Some(WrongOperand {
                slot: order[wrong].0,
                right: steps[operand.step].name().clone(),
            }));
        }
    }
    Ok(None)
}

fn gives(operation: Operation, [left, right]: [&Values; 2], own: &Values) -> bool {
    let precision = 1e-6 + resolution(own.dtype);
    let pairs = left.values.iter().zip(&right.values);
    pairs.zip(&own.values).all(|((&left, &right), &own)| operation.gives(left, right, own, precision))
}
