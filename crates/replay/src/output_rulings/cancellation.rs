//! How large the terms were of which an output is the small difference. Their rounding stays in it.
//!
//! That is measured: the task is computed again with every input value one step off. What a wrong element then moves
//! by, over the size of a step, is the size of its terms.

use argtape_abi::{DType, Slot};
use argtape_numeric::{Array, Comparison, Deviation, Rounding};

use crate::Result;
use crate::computation::{Computation, Tensors};

/// An error above this share of the largest term that the inputs can make is not worth measuring.
const SMALL: f64 = 1e-3;
/// The steps that rounding may add up to even where the shapes show no sum.
const FEWEST_STEPS: f64 = 4.0;

/// Each finite value but zero, one step up or down.
fn nudged(array: &Array) -> Result<Array> {
    let size = array.dtype().size();
    let mut bytes = array.bytes().to_vec();
    for ((at, bytes), value) in (0u64..).zip(bytes.chunks_mut(size)).zip(array.values()) {
        if value.to_f64().is_finite() && value.to_f64() != 0.0 {
            let is_up = at.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 63 == 1;
            let bits = if is_up { value.bits() + 1 } else { value.bits() - 1 };
            bytes.copy_from_slice(&bits.to_le_bytes()[..size]);
        }
    }
    Ok(Array::new(array.dtype(), array.shape(), bytes)?)
}

/// `rounding` with the size of the terms behind the elements that `failed`; `None` if that cannot explain them.
/// `computed` is the output in `slot`.
pub(crate) fn measure(
    mut rounding: Rounding,
    failed: &Comparison,
    slot: Slot,
    computed: &Array,
    computation: &mut dyn Computation,
) -> Result<Option<Rounding>> {
    if !failed.rule.is_auto() || failed.non_finite > 0 || failed.mismatches.is_empty() {
        return Ok(None);
    }
    let inputs = computation.float_inputs()?;
    let ranges = inputs.iter().filter_map(|(_, input)| input.stats().range());
    let largest = ranges.map(|(low, high)| high.max(-low)).fold(0.0, f64::max);
    let is_small =
        failed.max_abs.as_ref().is_some_and(|error| error.abs <= SMALL * largest * largest.max(1.0));
    if !is_small {
        return Ok(None);
    }
    let mut dtypes: Vec<DType> = inputs.iter().map(|(_, input)| input.dtype()).collect();
    dtypes.sort_by_key(|&dtype| dtype as u8);
    dtypes.dedup();
    let mut size = 0f64;
    for dtype in dtypes {
        let of_dtype = inputs.iter().filter(|(_, input)| input.dtype() == dtype);
        let moved: Result<Tensors> = of_dtype.map(|(slot, input)| Ok((*slot, nudged(input)?))).collect();
        let results = computation.with_inputs(moved?)?;
        let Some(Some(moved)) = results.get(slot.index()) else { continue };
        let shift = |at: usize| Some((moved.get(at)?.to_f64() - computed.get(at)?.to_f64()).abs());
        let mut shifts: Vec<f64> =
            failed.mismatches.iter().filter_map(|wrong| shift(wrong.index as usize)).collect();
        shifts.retain(|shift| shift.is_finite());
        shifts.sort_by(f64::total_cmp);
        // The median, since one step may tip a comparison or a quantiser in a few elements.
        let usual = shifts.get(shifts.len() / 2).copied().unwrap_or(0.0);
        size = size.max(usual / f64::from(Deviation::of_flips_in(dtype).peak));
    }
    // The errors of a sum add up as a random walk. `size` is that of all terms together, not of each.
    let terms = rounding.terms.max(1) as f64;
    rounding.term_size = size * terms.sqrt().max(FEWEST_STEPS) / terms;
    Ok((size > 0.0).then_some(rounding))
}
