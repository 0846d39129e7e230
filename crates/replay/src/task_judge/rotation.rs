//! Whether the recorded values of unwritten elements are what the kernel would have computed there.
//!
//! Most kernels treat every row or column alike. So the inputs are rotated until what belongs to the first unwritten
//! element lies at the start, where the kernel does write. Stale memory does not come out of that.

use argtape_abi::Role;
use argtape_numeric::Array;

use crate::Result;
use crate::computation::Computation;
use crate::elements::value;
use crate::operand::Operand;
use crate::task_judge::{Source, TaskJudge};

/// The most rotations that are tried for one output.
const MAX_TRIES: usize = 16;
/// How near a value must come, relative to its size: a step of the narrowest common float.
const NEAR: f64 = 1.0 / 128.0;

/// Some inputs by slot, each with the number of elements to rotate it by.
type Rotation = Vec<(usize, u64)>;

/// The rotations that may bring element `shift` of the output to its start.
fn rotations(tensors: &[Operand], output: &Operand, shift: u64) -> Vec<Rotation> {
    // An integer beside floats is an index or a length.
    let is_data = |it: &&Operand| {
        it.role == Role::Input && it.view.dtype().is_float() >= output.view.dtype().is_float()
    };
    let inputs = || tensors.iter().filter(is_data).filter(|input| input.view.numel() > 1);
    let in_proportion = |input: &Operand| {
        (u128::from(shift) * u128::from(input.view.numel()) / u128::from(output.view.numel())) as u64
    };
    let mut all =
        vec![inputs().map(|input| (input.slot.index(), in_proportion(input))).collect::<Rotation>()];
    for input in inputs() {
        let row = input.view.shape().last().map_or(1, |&len| u64::from(len));
        for by in [in_proportion(input), shift, shift.saturating_mul(row)] {
            let rotation = vec![(input.slot.index(), by % input.view.numel())];
            if !all.contains(&rotation) {
                all.push(rotation);
            }
        }
    }
    all.truncate(MAX_TRIES);
    all
}

impl TaskJudge<'_> {
    /// Whether some rotation makes the kernel write most of the values that `recorded` has in unwritten elements.
    pub fn would_compute(&mut self, output: &Operand, sources: &[Source], recorded: &[u8]) -> Result<bool> {
        let dtype = output.view.dtype();
        let Some(shift) = sources.iter().position(|&source| source == Source::Unwritten) else {
            return Ok(false);
        };
        let is_telling = |&at: &usize| {
            (sources[at], sources[at - shift]) == (Source::Unwritten, Source::Inputs)
                && value(dtype, recorded, at) != 0.0
        };
        let telling: Vec<usize> = (shift..sources.len()).filter(is_telling).collect();
        for rotation in rotations(&self.case.tensors, output, shift as u64) {
            let Some(made) = self.rotated(output, &rotation)? else { continue };
            let is_near = |&&at: &&usize| {
                let wanted = value(dtype, recorded, at);
                (value(dtype, &made, at - shift) - wanted).abs() <= NEAR * wanted.abs()
            };
            if 2 * telling.iter().filter(is_near).count() > telling.len() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn rotated(&mut self, output: &Operand, rotation: &Rotation) -> Result<Option<Vec<u8>>> {
        let mut inputs = Vec::new();
        for &(index, by) in rotation {
            let input = &self.case.tensors[index];
            let Some(mut bytes) = self.input(input).map(<[u8]>::to_vec) else { continue };
            bytes.rotate_left(by as usize * input.view.dtype().size());
            inputs.push((index, input.array(bytes)?));
        }
        Ok(self.with_inputs(inputs)?.swap_remove(output.slot.index()).map(Array::into_bytes))
    }
}
