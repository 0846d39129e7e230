//! Tells a matrix product of the wrong operand from a wrong product.
//!
//! If an output is exactly the product of its task's two inputs, and has nothing in common with its step, the kernel
//! did its job. The one mistake of its own that would look the same is a transpose too many or too few.

use argtape_abi::Slot;
use argtape_flow::{AccessIx, Part};

use super::trace::Trace;
use crate::Result;
use crate::matching::Matches;
use crate::outputs::values_of;
use crate::reference::Reader;
use crate::search::{Family, Tiles, Values, resolution};

/// The most multiplications that are spent on one product.
const MOST_WORK: usize = 1 << 26;

#[derive(Debug, Clone, Copy)]
pub(super) struct Product {
    pub operands: [Slot; 2],
    /// The operand that no task made and no step confirms, if there is just one.
    pub unconfirmed: Option<Slot>,
}

fn multiply(left: &Values, right: &Values, dims: &[usize], transposed: bool) -> Option<Vec<f32>> {
    let (&[rows, columns], &[left_rows, depth]) = (dims, &left.dims[..]) else { return None };
    let (right_dims, along, across) =
        if transposed { ([columns, depth], 1, depth) } else { ([depth, columns], columns, 1) };
    if left_rows != rows || right.dims != right_dims || rows * columns * depth > MOST_WORK {
        return None;
    }
    let element = |at: usize| {
        let term = |k: usize| {
            f64::from(left.values[at / columns * depth + k])
                * f64::from(right.values[k * along + at % columns * across])
        };
        (0..depth).map(term).sum::<f64>() as f32
    };
    Some((0..rows * columns).map(element).collect())
}

pub(super) fn of(
    trace: &Trace<'_>,
    matches: &Matches,
    output: usize,
    reader: &mut Reader<'_>,
) -> Result<Option<Product>> {
    let outputs = trace.outputs;
    let (flow, run) = (outputs.flow(output), outputs.list[output].run);
    let reads: Vec<AccessIx> =
        flow.reads_of(outputs.task(output)).filter(|&it| flow.view(it).dtype().is_float()).collect();
    let (&[left, right], Some(own)) = (&reads[..], outputs.load(output, trace.found[output].last)?) else {
        return Ok(None);
    };
    let is_given = |read: &AccessIx| matches!(flow.sets.part(flow.access(*read).past), Part::Unwritten);
    let is_small = |read: AccessIx| flow.view(read).numel() <= MOST_WORK as u64 / 8;
    if !reads.iter().any(is_given) || !is_small(left) || !is_small(right) || own.telling < 16 {
        return Ok(None);
    }
    let load =
        |read| Ok(flow.before(read)?.into_whole().map(|bytes| values_of(flow.view(read), &bytes, None)));
    let loaded: [Result<_>; 2] = [load(left), load(right)];
    let [Some(left_values), Some(right_values)] = loaded.map(|values| values.ok().flatten()) else {
        return Ok(None);
    };

    let tolerance = 1e-3 + resolution(own.dtype);
    let is_own = |product: &Vec<f32>| {
        product
            .iter()
            .zip(&own.values)
            .all(|(ours, theirs)| (ours - theirs).abs() <= tolerance * ours.abs().max(own.size))
    };
    let products =
        [false, true].map(|transposed| multiply(&left_values, &right_values, &own.dims, transposed));
    let (same, other): (Vec<_>, Vec<_>) = products.into_iter().flatten().partition(is_own);
    if same.is_empty() {
        return Ok(None);
    }
    for product in other {
        let product = Values::new(own.dtype, &outputs.shape(output), product, |_| true);
        let mut budget = 1 << 18;
        let tiles = Tiles::of(
            &product,
            &Family::default(),
            reader.steps,
            [&matches.claimed, &matches.echoed],
            &mut budget,
        );
        if tiles.nearest(&product, reader, &mut budget)?.alike.is_some() {
            return Ok(None);
        }
    }

    let mut given: Vec<AccessIx> = reads.iter().copied().filter(is_given).collect();
    if given.len() == 2 {
        given.retain(|&read| outputs.of_read(run, read).is_none_or(|input| !matches.has_input(input)));
    }
    let slot = |read: AccessIx| flow.access(read).slot;
    Ok(Some(Product {
        operands: [left, right].map(slot),
        unconfirmed: (given.len() == 1).then(|| slot(given[0])),
    }))
}
