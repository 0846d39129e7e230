//! How alike a golden and a place in the run are, which tells places of one shape apart.

use argtape_abi::Stage;
use argtape_flow::Flow;
use argtape_numeric::decoded;

use super::matched::{GoldenMatch, values_for};
use crate::{Golden, Result};

/// Up to here, the difference could be rounding in a narrow type.
const CLOSE: f32 = 0.03;
/// Related values are at most this share as far apart as chance would have them.
const RELATED: f32 = 0.8;

/// Of `|a - b| / (|a| + |b|)` over the values that are not zero on both sides. It lies between 0 and 1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Distance {
    pub mean: f32,
    median: f32,
    /// The mean against other elements of the golden. Positive values of one size are all near each other.
    chance: f32,
}

impl Distance {
    pub fn is_zero(self) -> bool {
        self.mean == 0.0
    }

    pub fn is_close(self) -> bool {
        self.mean <= CLOSE.min(self.chance / 4.0).max(f32::EPSILON.sqrt())
    }

    pub fn is_related(self) -> bool {
        self.is_close() || self.mean <= RELATED * self.chance
    }

    /// Whether this is mostly as near as `nearest` and yet further off, as a faulty copy of it would be.
    pub fn could_be_faulty_copy_of(self, nearest: Self) -> bool {
        self.median <= nearest.median && self.mean > nearest.mean
    }
}

/// The distance of each place from the golden; `None` where the capture has none of its bytes.
pub(super) fn distances(flow: &Flow, golden: &Golden, fits: &[GoldenMatch]) -> Result<Vec<Option<Distance>>> {
    let mut golden_values = None;
    let mut distances = Vec::new();
    for fit in fits {
        let dtype = fit.dtype().unwrap_or(golden.dtype);
        if golden_values.as_ref().is_none_or(|(decoded_for, _)| *decoded_for != dtype) {
            let array = values_for(golden, dtype)?;
            let values = decoded(array.dtype(), array.bytes());
            golden_values = Some((dtype, values));
        }
        let expected = golden_values.as_ref().map_or(&[][..], |(_, values)| values);
        distances.push(distance(flow, fit, expected)?);
    }
    Ok(distances)
}

fn distance(flow: &Flow, fit: &GoldenMatch, expected: &[f64]) -> Result<Option<Distance>> {
    let mut errors: Vec<f32> = Vec::new();
    let mut by_chance = 0.0;
    let mut draws = 0u64;
    let mut has_bytes = false;
    for part in &fit.parts {
        let bytes = match fit.stage {
            Stage::Before => flow.recorded(part.access, Stage::Before)?,
            Stage::After => flow.settled(part.access)?,
        };
        let Some(bytes) = bytes else { continue };
        has_bytes = true;
        let actual = decoded(part.view.dtype(), &bytes);
        let packed = part.view.dtype().values_per_element();
        let places = part.elements().flat_map(|element| element * packed..(element + 1) * packed);
        for (&actual, place) in actual.iter().zip(places).filter(|&(_, place)| place < expected.len()) {
            errors.extend(error(actual, expected[place]));
            let elsewhere = (place as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24;
            if let Some(error) = error(actual, expected[(elsewhere % expected.len() as u64) as usize]) {
                by_chance += f64::from(error);
                draws += 1;
            }
        }
    }
    let chance = (by_chance / draws.max(1) as f64) as f32;
    if errors.is_empty() {
        return Ok(has_bytes.then_some(Distance { mean: 0.0, median: 0.0, chance }));
    }
    let mean = errors.iter().map(|&error| f64::from(error)).sum::<f64>() / errors.len() as f64;
    let middle = (errors.len() - 1) / 2;
    let median = *errors.select_nth_unstable_by(middle, f32::total_cmp).1;
    Ok(Some(Distance { mean: mean as f32, median, chance }))
}

/// `None` for two zeros, which prove nothing.
fn error(actual: f64, expected: f64) -> Option<f32> {
    if actual == expected || (actual.is_nan() && expected.is_nan()) {
        return (actual != 0.0).then_some(0.0);
    }
    Some(((actual - expected).abs() / (actual.abs() + expected.abs())).min(1.0) as f32)
}
