//! Tells a wrong scalar from a kernel that misuses it.
//!
//! If an output is exactly an input plus or times the task's scalar, and its step is that input plus or times another
//! number, the kernel did as it was told.

use argtape_abi::{DType, Scalar, Slot};
use argtape_flow::{Flow, TaskIx};
use argtape_render::reason::Step;

use super::operation::Operation;
use crate::Result;
use crate::matching::Pair;
use crate::outputs::scalars_of;
use crate::reference::widen;
use crate::search::{median, resolution};

/// Fewer values could fit by accident.
const FEWEST: usize = 8;
/// What a scalar of six digits and a few roundings in `float32` can be off by.
const PRECISION: f32 = 1e-5;

/// Floats are often handed over as the bits of an integer.
fn as_float(scalar: Scalar) -> Option<f32> {
    let bits = u32::try_from(scalar.bits()).ok()?;
    let may_be_float = scalar.dtype() == DType::Float32 || scalar.dtype() == DType::Uint64 && bits >> 24 != 0;
    may_be_float.then(|| f32::from_bits(bits))
}

/// The scalar that explains all of the difference in `pair`, which is an output of `task` beside its step.
pub(super) fn find(flow: &Flow, task: TaskIx, pair: &Pair) -> Result<Option<(Option<Slot>, Step)>> {
    let scalars = scalars_of(flow, task)?.into_iter();
    let scalars: Vec<_> = scalars.filter_map(|(slot, scalar)| Some((slot, as_float(scalar)?))).collect();
    if scalars.is_empty() {
        return Ok(None);
    }
    for read in flow.reads_of(task).filter(|&read| flow.view(read).numel() == pair.actual.len() as u64) {
        let Some(bytes) = flow.before(read)?.into_whole() else { continue };
        let input = widen(flow.view(read).dtype(), &bytes);
        for &(slot, own) in &scalars {
            let right =
                Operation::ALL.into_iter().find_map(|operation| right_value(operation, own, &input, pair));
            if let Some(right) = right {
                return Ok(Some((Some(slot), Step::WrongScalar { slot, own, right })));
            }
        }
    }
    Ok(None)
}

fn right_value(operation: Operation, own: f32, input: &[f32], pair: &Pair) -> Option<f32> {
    let precision = PRECISION + resolution(pair.dtype);
    let is_compared = |at: &usize| pair.actual[*at] != 0.0 || pair.expected[*at] != 0.0;
    let compared = || (0..input.len().min(pair.actual.len())).filter(is_compared);
    let gives = |scalar: f32, results: &[f32]| {
        compared().all(|at| operation.gives(input[at], scalar, results[at], precision))
    };
    // A kernel that ignores its scalar looks like one that was handed 0 or 1.
    let has_effect = compared().any(|at| input[at] != pair.actual[at]);
    if compared().count() < FEWEST || !has_effect || !gives(own, &pair.actual) {
        return None;
    }
    let mut solutions: Vec<f32> =
        compared().map(|at| operation.solve(input[at], pair.expected[at])).collect();
    let right = median(&mut solutions);
    // Subtracting where it should add is the kernel's own mistake.
    let is_inverse = (right - operation.inverse(own)).abs() <= precision * right.abs();
    (gives(right, &pair.expected) && !is_inverse).then_some(right)
}
