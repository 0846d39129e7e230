//! Tells a matrix product of the wrong operand from a wrong product.
//!
//! If an output is exactly the product of its task's two inputs, and has nothing in common with its step, the kernel
//! did its job. The one mistake of its own that would look the same is a transpose too many or too few.

use argtape_abi::Slot;
use argtape_flow::AccessIx;

use super::trace::Trace;
use crate::Result;
use crate::outputs::{is_unwritten, values_read};
use crate::reference::Reader;
use crate::search::{Family, Tiles, Values, resolution};

/// The most multiplications that are spent on one product.
const MOST_WORK: usize = 1 << 26;
/// The most products in one task.
const MOST_BATCH: usize = 64;

#[derive(Debug, Clone, Copy)]
pub(super) struct Product {
    pub operands: [Slot; 2],
    /// The operand that no task made and no step confirms, if there is just one.
    pub unconfirmed: Option<Slot>,
}

/// Matrix products that lie one after another.
#[derive(Debug, Clone, Copy)]
struct Layout {
    rows: usize,
    depth: usize,
    columns: usize,
    /// The right operand is stored by columns.
    is_transposed: bool,
}

impl Layout {
    /// The ways in which `own` can be the product of the two. The sizes of flat buffers tell, but for the batch.
    fn all(left: &Values, right: &Values, own: &Values) -> Vec<Self> {
        let is_flat = [left, right, own].iter().all(|values| values.dims.len() == 1);
        let mut layouts = Vec::new();
        for batch in (1..=MOST_BATCH).filter(|&batch| own.len().is_multiple_of(batch)) {
            let [a, b, c] = [left, right, own].map(|values| values.len() / batch);
            let rows = (a * c).checked_div(b).unwrap_or(0).isqrt().max(1);
            let depth = a / rows;
            let columns = c / rows;
            let fits = |values: &Values, [height, width]: [usize; 2]| {
                values.len() == batch * height * width && (is_flat || values.dims.ends_with(&[height, width]))
            };
            if depth < 2
                || own.len() * depth > MOST_WORK
                || !fits(left, [rows, depth])
                || !fits(own, [rows, columns])
            {
                continue;
            }
            for (is_transposed, dims) in [(false, [depth, columns]), (true, [columns, depth])] {
                if fits(right, dims) {
                    layouts.push(Self { rows, depth, columns, is_transposed });
                }
            }
        }
        layouts
    }

    fn element(self, left: &Values, right: &Values, at: usize) -> f32 {
        let Self { rows, depth, columns, is_transposed } = self;
        let (along, across) = if is_transposed { (1, depth) } else { (columns, 1) };
        let matrix = at / (rows * columns) * depth * columns;
        let term = |k: usize| {
            f64::from(left.values[at / columns * depth + k])
                * f64::from(right.values[matrix + k * along + at % columns * across])
        };
        (0..depth).map(term).sum::<f64>() as f32
    }
}

pub(super) fn find(trace: &Trace<'_>, output: usize, reader: &mut Reader<'_>) -> Result<Option<Product>> {
    let Trace { outputs, matches, .. } = *trace;
    let flow = outputs.flow(output);
    let run = outputs.list[output].run;
    let reads: Vec<AccessIx> = outputs.reads(output).filter(|&it| flow.view(it).dtype().is_float()).collect();
    let Some(own) = outputs.load(output, trace.found[output].last)? else { return Ok(None) };
    let [left, right] = reads[..] else { return Ok(None) };
    let is_given = |read: &AccessIx| is_unwritten(flow, *read);
    let is_small = |read: AccessIx| flow.view(read).numel() <= MOST_WORK as u64 / 8;
    if !reads.iter().any(is_given) || !is_small(left) || !is_small(right) || own.distinctive < 16 {
        return Ok(None);
    }
    let [Some(left_values), Some(right_values)] = &[values_read(flow, left)?, values_read(flow, right)?]
    else {
        return Ok(None);
    };

    let tolerance = 1e-3 + resolution(own.dtype);
    let product =
        |layout: Layout| (0..own.len()).map(move |at| layout.element(left_values, right_values, at));
    let is_own = |&layout: &Layout| {
        let mut pairs = product(layout).zip(&own.values);
        pairs.all(|(ours, theirs)| (ours - theirs).abs() <= tolerance * ours.abs().max(own.size))
    };
    let (same, other): (Vec<_>, Vec<_>) =
        Layout::all(left_values, right_values, &own).into_iter().partition(is_own);
    let Some(same) = same.first() else { return Ok(None) };
    for layout in other.into_iter().filter(|other| other.rows == same.rows) {
        let product = product(layout).collect();
        let product = Values::new(own.dtype, &outputs.shape(output), product, |_| true);
        let mut budget = 1 << 18;
        let claims = [&matches.claimed, &matches.echoed];
        let tiles = Tiles::of(&product, &Family::default(), reader.steps, claims, &mut budget);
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
