//! Holds some values of each run's output against that run's own inputs: those that differ most, and some others.

use argtape_flow::payloads::Pieces;
use argtape_model::{Record, Run, Value};
use argtape_numeric::{Distance, Number};

use super::arguments::CallInRun;
use super::formulas::{Formula, Series};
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
    in_runs: &[CallInRun<'_>; 2],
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
        let whole_row = [(row.start, 1, row.end - row.start)];
        let values = |side: usize| gather(in_runs[side].run, outputs[side], &whole_row);
        let Some((a, b)) = values(0)?.zip(values(1)?) else { return Ok(None) };
        let usual =
            b.iter().map(|value| value.abs()).filter(|size| *size < 1e30).sum::<f64>() / b.len() as f64;
        let apart = a.iter().zip(&b).map(|(a, b)| (a - b).abs() / (usual + a.abs().min(b.abs())));
        let mut apart: Vec<(f64, u64)> =
            apart.zip(row.clone()).filter(|(apart, _)| apart.is_finite()).collect();
        apart.sort_by(|one, other| other.0.total_cmp(&one.0));
        places.extend(apart.iter().take(each as usize / 2).map(|&(_, at)| at));
    }
    let excess = |side: usize| excess(in_runs[side].run, &formulas[side], outputs[side], &places, unit);
    let Some((a, b)) = excess(0)?.zip(excess(1)?) else { return Ok(None) };
    tracing::debug!(task = %in_runs[0].task.id, a, b, "each output over what its formula allows");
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
        let needed: Vec<Series> = places.iter().map(|&at| formula.needs(number, at)).collect();
        let values = match operand {
            Some(record) => gather(run, record, &needed)?,
            None => Some(Vec::new()),
        };
        let Some(values) = values else { return Ok(None) };
        operands.push(values);
    }
    let singles: Vec<Series> = places.iter().map(|&at| (at, 1, 1)).collect();
    let Some(recorded) = gather(run, output, &singles)? else { return Ok(None) };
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

/// The values of these series of flat indices, one series after another, with each piece read once; `None` unless
/// all can be had.
fn gather(run: &Run, record: &Record, series: &[Series]) -> Result<Option<Vec<f64>>> {
    let mut total = 0;
    // What is left of each series, and where its next value goes.
    let mut open: Vec<(Series, usize)> = Vec::with_capacity(series.len());
    for &(start, stride, count) in series.iter().filter(|&&(.., count)| count > 0) {
        open.push(((start, stride, count), total));
        total += count as usize;
    }
    if let Value::Scalar(scalar, _) = record.value {
        return Ok(Number::from_scalar(scalar).map(|number| vec![number.to_f64(); total]));
    }
    let dtype = record.dtype();
    if dtype.values_per_element() != 1 {
        return Ok(None);
    }
    let Ok(stored) = Run::whole(record) else { return Ok(None) };
    let mut values = vec![0.0; total];
    while let Some(first) = open.iter().map(|&((next, ..), _)| next).min() {
        let Some(bytes) = Pieces::default().at(run, stored, first * dtype.size() as u64)? else {
            return Ok(None);
        };
        let end = first + (bytes.len() / dtype.size()).max(1) as u64;
        for ((next, stride, count), place) in &mut open {
            while *count > 0 && *next < end {
                let Some(number) = Number::at(dtype, &bytes, (*next - first) as usize) else {
                    return Ok(None);
                };
                values[*place] = number.to_f64();
                *next += *stride;
                *count -= 1;
                *place += 1;
            }
        }
        open.retain(|&((.., count), _)| count > 0);
    }
    Ok(Some(values))
}
