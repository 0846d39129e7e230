//! How large a difference rounding can make, given the difference that went in.

use argtape_abi::DType;
use argtape_numeric::{Distance, Spread};

/// How much an operator whose formula is not known may multiply a difference.
pub(super) const GAIN: f64 = 10.0;
/// The same for what happens between recorded operators, against the largest difference so far.
pub(super) const GAIN_BETWEEN: f64 = 6.0;
/// Above this typical size of its scores, an attention multiplies a difference by more than [`GAIN`] in some rows.
pub(super) const LARGE_SCORES: f64 = GAIN / 2.0;
/// Fewer values than this can be far apart by chance.
pub(super) const FEW: u64 = 64;

/// The relative error of one rounding. For wide types it is that of a long sum, or of another library's `exp`.
pub(super) fn unit(dtype: DType) -> f64 {
    match dtype {
        DType::Bfloat16 => 1.0 / 256.0,
        DType::Float16 => 1.0 / 2048.0,
        DType::Fp8E4M3Fn => 1.0 / 16.0,
        DType::Fp4E2M1 => 1.0 / 4.0,
        DType::Float32 | DType::Float64 => 4e-6,
        _ => 0.0,
    }
}

/// What may come out.
#[derive(Debug, Clone, Copy)]
pub(super) struct Limit {
    pub incoming: Spread,
    pub unit: f64,
    gain: f64,
    /// For [`FEW`] values.
    gain_of_few: f64,
}

impl Limit {
    /// For what an operator computes, where a few values may be all that is left of a cancellation.
    pub fn of_output(incoming: Spread, unit: f64, gain: f64) -> Self {
        Self { incoming, unit, gain, gain_of_few: 4.0 * gain }
    }

    /// For this many values that are only handed on. It takes very few for all to be unusual.
    pub fn of_input(incoming: Spread, unit: f64, gain: f64, values: u64) -> Self {
        Self { incoming, unit, gain, gain_of_few: gain * (16.0 / values as f64).clamp(1.0, 4.0) }
    }

    /// The difference over what is allowed, in the measure where that is largest.
    pub fn excess(self, distance: &Distance) -> f64 {
        let Spread { whole, mut row, mut peak } = distance.spread;
        if distance.has_flat_rows {
            // A small row is measured against an eighth of the mean, and a small value against all of it.
            row = whole;
            peak /= 4.0;
        }
        if distance.spread == Spread::default() {
            return 0.0;
        }
        let is_few = distance.values < FEW;
        let gain = if is_few { self.gain_of_few } else { self.gain };
        let allowed = |incoming: f64| gain * (incoming + self.unit);
        // Unrelated tensors are about 1.4 apart, so a limit must stay below that for as long as it can.
        let most = if is_few { f64::INFINITY } else { (3.0 * (self.incoming.whole + self.unit)).max(0.5) };
        let whole = whole / allowed(self.incoming.whole).min(most);
        whole.max(row / allowed(self.incoming.row)).max(peak / allowed(self.incoming.peak))
    }

    /// Whether `output` is `terms` times factors of at most 1, and as far apart as rounding those makes it, however
    /// small they are.
    pub fn covers_scaling(self, output: &Distance, terms: &Distance) -> bool {
        let allowed = |incoming: f64| (incoming + self.unit) * terms.size;
        output.spread.whole * output.size <= allowed(self.incoming.whole)
            && output.largest <= self.gain * allowed(self.incoming.peak)
    }

    /// Whether `output` sums up `terms` and is as far apart as their noise makes it, however little is left of them.
    pub fn covers_sum(self, output: &Distance, terms: &Distance) -> bool {
        let count = terms.values as f64 / output.values.max(1) as f64;
        let noise = (self.incoming.whole + self.unit) * terms.size * count.sqrt();
        count >= 8.0 && output.spread.whole * output.size <= 2.0 * noise
    }
}
