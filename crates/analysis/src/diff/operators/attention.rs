//! The arguments of torch's fused attentions.

use std::f64::consts::FRAC_PI_2;

use argtape_flow::payloads::intact;
use argtape_model::Record;
use argtape_numeric::decode;

use super::arguments::{CallInRun, shape};
use super::compared::CallInputs;
use super::kinds::stem;
use crate::Result;

/// At or below this, a mask's value hides a key.
pub(super) const HIDDEN: f64 = -6e4;
/// The most values of a mask that are searched.
const MASK_VALUES: u64 = 1 << 25;

/// What follows the query, the key and the value.
pub(super) struct Attention<'a> {
    /// Booleans that let keys through, or floats that are added.
    pub mask: Option<&'a Record>,
    pub is_causal: bool,
    pub scale: Option<f64>,
}

impl<'a> Attention<'a> {
    /// `None` for any other call.
    pub fn of(in_run: &'a CallInRun<'_>) -> Option<Self> {
        let stem = stem(in_run.task);
        if !stem.starts_with("scaled_dot_product_") || stem.ends_with("backward") || in_run.task.is_backward()
        {
            return None;
        }
        // The kernels behind the public function each have an order of their own, and a tape has their names.
        let place = |index| if stem == "scaled_dot_product_attention" { index } else { usize::MAX };
        Some(Self {
            mask: in_run.argument(place(3), "attn_mask").or(in_run.argument(usize::MAX, "attn_bias")),
            is_causal: in_run.number(place(5), "is_causal").is_some_and(|flag| flag != 0.0),
            scale: in_run.number(place(6), "scale"),
        })
    }
}

/// How large an attention's scores typically are, if its queries and keys differ. Their relative error is multiplied
/// by that.
pub(super) fn score_size(in_run: &CallInRun<'_>, inputs: &CallInputs) -> Option<f64> {
    let attention = Attention::of(in_run)?;
    let query = in_run.argument(0, "query")?;
    let key = in_run.argument(1, "key")?;
    let size = |record: &Record| {
        let input = inputs.tensors.iter().find(|input| input.slot() == record.slot)?;
        Some(input.gap.distance()?.size)
    };
    let width = f64::from(*shape(query).last()?);
    // For normal values, the square of the root mean square is π/2 times that of the mean magnitude.
    let product = size(query)? * size(key)? * FRAC_PI_2;
    Some(product * attention.scale.map_or(1.0, |scale| scale * width.sqrt()))
}

/// Whether the call is an attention whose mask hides every key from some query, as left padding does. Each way of
/// computing attention gives other values there.
pub(super) fn hides_whole_rows(in_run: &CallInRun<'_>) -> Result<bool> {
    let Some(mask) = Attention::of(in_run).and_then(|attention| attention.mask) else { return Ok(false) };
    let view =
        mask.tensor().map(|tensor| &tensor.view).filter(|view| (1..=MASK_VALUES).contains(&view.numel()));
    let Some(view) = view else { return Ok(false) };
    let Some(bytes) = intact(in_run.run.read(mask))? else { return Ok(false) };
    let is_hidden = |&value: &f64| if view.dtype().is_float() { value <= HIDDEN } else { value == 0.0 };
    let row_bytes = view.shape().last().map_or(1, |&len| len as usize) * view.dtype().size();
    let mut values = Vec::new();
    Ok(bytes.chunks(row_bytes.max(1)).any(|row| {
        values.clear();
        decode(view.dtype(), row, &mut values);
        values.iter().all(is_hidden)
    }))
}
