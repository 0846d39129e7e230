//! Holds some values of each run's output against that run's own inputs: those that differ most, and some others.

use argtape_flow::payloads::Pieces;
use argtape_model::{Record, Run, Value};
use argtape_numeric::{Distance, Number};

use super::arguments::Half;
use super::formulas::Formula;
use crate::{Result, Side};

/// The most values that are taken from each of the worst rows, and from all over the tensor.
const SAMPLES: u64 = 32;
/// Long sums get fewer samples, so that they take about this many terms.
const TERMS: u64 = 16 << 10;
/// How many roundings a kernel may be off by in one value, and in the root mean square of all.
const PEAK: f64 = 6.0;
const MEAN: f64 = 1.5;

/// What the formula says of a difference.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Ruling {
    /// Each output is right for its own inputs.
    Explained,
    /// This run's output is not, by this many times what rounding allows, and the other's is.
    Wrong(Side, f64),
}

/// `None` if the formula cannot be applied, or fits neither run.
pub(super) fn rule(
    halves: &[Half<'_>; 2],
    formulas: &[Formula<'_>; 2],
    outputs: [&Record; 2],
    distance: &Distance,
    unit: f64,
) -> Result<Option<Ruling>> {
    let each = (TERMS / formulas[0].terms()).clamp(4, SAMPLES);
    // Multiples of the golden ratio fall evenly on rows and columns alike.
    let spread =
        |number: u64| ((number as f64 * 0.618_033_988_749_895).fract() * distance.values as f64) as u64;
    let mut places: Vec<u64> = (1..=2 * each).map(spread).collect();
    for row in &distance.worst {
        let row: Vec<u64> = row.clone().collect();
        let values = |side: usize| gather(halves[side].run, outputs[side], &row);
        let Some((a, b)) = values(0)?.zip(values(1)?) else { return Ok(None) };
        let usual =
            b.iter().map(|value| value.abs()).filter(|size| *size < 1e30).sum::<f64>() / b.len() as f64;
        let apart = a.iter().zip(&b).map(|(a, b)| (a - b).abs() / (usual + a.abs().min(b.abs())));
        let mut apart: Vec<(f64, u64)> = apart.zip(row).filter(|(apart, _)| apart.is_finite()).collect();
        apart.sort_by(|one, other| other.0.total_cmp(&one.0));
        places.extend(apart.iter().take(each as usize / 2).map(|&(_, at)| at));
    }
    let excess = |side: usize| excess(halves[side].run, &formulas[side], outputs[side], &places, unit);
    let Some((a, b)) = excess(0)?.zip(excess(1)?) else { return Ok(None) };
    tracing::debug!(task = %halves[0].task.id, a, b, "each output over what its formula allows");
    Ok(match (a > 1.0, b > 1.0) {
        (false, false) => Some(Ruling::Explained),
        (true, false) => Some(Ruling::Wrong(Side::A, a)),
        (false, true) => Some(Ruling::Wrong(Side::B, b)),
        (true, true) => None,
    })
}

/// How far the output is from the formula at `places`, over what is allowed.
fn excess(
    run: &Run,
    formula: &Formula<'_>,
    output: &Record,
    places: &[u64],
    unit: f64,
) -> Result<Option<f64>> {
    let mut operands = Vec::new();
    for (number, operand) in formula.operands.iter().enumerate() {
        let needed = places.iter().flat_map(|&at| {
            let (start, stride, count) = formula.needs(number, at);
            (0..count).map(move |term| start + term * stride)
        });
        let values =
            operand.map_or(Ok(Some(Vec::new())), |it| gather(run, it, &needed.collect::<Vec<_>>()))?;
        let Some(values) = values else { return Ok(None) };
        operands.push(values);
    }
    let Some(recorded) = gather(run, output, places)? else { return Ok(None) };
    // Values too small for the dtype's full precision.
    let least = if output.dtype() == argtape_abi::DType::Float16 { 6.2e-5 } else { 1e-30 };
    let mut errors = Vec::new();
    for (number, (&at, recorded)) in places.iter().zip(recorded).enumerate() {
        let own =
            operands.iter().map(|all| &all[number * all.len() / places.len()..][..all.len() / places.len()]);
        let (value, size) = formula.value(at, &own.collect::<Vec<_>>());
        let error = (recorded - value).abs() / (size.max(least) * unit);
        if error.is_finite() {
            errors.push(error);
        }
    }
    if errors.is_empty() {
        return Ok(None);
    }
    let mean = (errors.iter().map(|error| error * error).sum::<f64>() / errors.len() as f64).sqrt();
    Ok(Some((errors.into_iter().fold(0.0, f64::max) / PEAK).max(mean / MEAN)))
}

/// The values at these flat indices, with each piece read once; `None` unless all can be had.
fn gather(run: &Run, record: &Record, indices: &[u64]) -> Result<Option<Vec<f64>>> {
    if let Value::Scalar(scalar, _) = record.value {
        return Ok(Number::from_scalar(scalar).map(|number| vec![number.to_f64(); indices.len()]));
    }
    let dtype = record.dtype();
    let Some(stored) = Run::whole(record).ok().filter(|_| dtype.values_per_element() == 1) else {
        return Ok(None);
    };
    let mut order: Vec<(u64, usize)> = indices.iter().copied().zip(0..).collect();
    order.sort();
    let mut values = vec![0.0; indices.len()];
    let mut pieces = Pieces::default();
    let mut rest = &order[..];
    while let Some(&(first, _)) = rest.first() {
        let Some(bytes) = pieces.at(run, stored, first * dtype.size() as u64)? else { return Ok(None) };
        let held = (bytes.len() / dtype.size()).max(1) as u64;
        let (here, later) = rest.split_at(rest.partition_point(|&(index, _)| index < first + held));
        for &(index, place) in here {
            let Some(number) = Number::at(dtype, &bytes, (index - first) as usize) else { return Ok(None) };
            values[place] = number.to_f64();
        }
        rest = later;
    }
    Ok(Some(values))
}
