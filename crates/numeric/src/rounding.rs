//! How much rounding can do to a tensor, given how it was computed.

use argtape_abi::DType;

/// How far two tensors are apart, relative to the size of the values around each place.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct Deviation {
    /// The root mean square, in the region where that is largest.
    pub rms: f32,
    /// The largest of any one value.
    pub peak: f32,
}

impl Deviation {
    /// No difference.
    pub const NONE: Self = Self { rms: 0.0, peak: 0.0 };

    /// What rounding every value to `dtype` does.
    pub fn of_rounding_to(dtype: DType) -> Self {
        let step = Grid::of(dtype).step as f32;
        Self { rms: step / 4.0, peak: step / 2.0 }
    }

    /// What rounding to `dtype` makes of a far smaller difference: a few values move by a whole step.
    pub fn of_flips_in(dtype: DType) -> Self {
        let step = Grid::of(dtype).step as f32;
        Self { rms: step / 32.0, peak: step }
    }

    /// The larger of the two, in each measure.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self { rms: self.rms.max(other.rms), peak: self.peak.max(other.peak) }
    }

    /// What it becomes where one value, such as a row's scale, reaches a whole region of the output.
    #[must_use]
    pub fn broadcast(self) -> Self {
        Self { rms: self.rms.max(self.peak / 2.0), ..self }
    }
}

/// What the rule `auto` knows of how a tensor was computed. [`Rule::given`](crate::Rule::given) takes it.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Rounding {
    /// The number of terms in the longest sum behind one value.
    pub terms: u64,
    /// The usual size of those terms, or 0. A sum that cancels keeps the noise of its terms.
    pub term_size: f64,
    /// How far the inputs were apart already.
    pub incoming: Deviation,
    /// The coarser dtype, where two tensors of different dtypes were widened to be compared.
    pub dtype: Option<DType>,
}

impl Default for Rounding {
    fn default() -> Self {
        Self { terms: 64, term_size: 0.0, incoming: Deviation::NONE, dtype: None }
    }
}

impl Rounding {
    /// For a kernel with an output and inputs of these shapes. They bound the length of its sums: it may add
    /// along a row, reduce an input, or multiply two as matrices.
    pub fn of_kernel<'a>(output: &[u32], inputs: impl IntoIterator<Item = &'a [u32]>) -> Self {
        let count = |shape: &[u32]| shape.iter().copied().map(f64::from).product::<f64>();
        let results = count(output).max(1.0);
        let mut terms = 1f64;
        let mut largest = [0f64; 2];
        for input in inputs {
            let values = count(input);
            terms = terms.max(values / results);
            if let [_, .., row] = input {
                terms = terms.max((*row).into());
            }
            if values > largest[1] {
                largest = [values.max(largest[0]), values.min(largest[0])];
            }
        }
        terms = terms.max((largest[0] * largest[1] / results).sqrt());
        Self { terms: terms as u64, ..Self::default() }
    }

    /// The same, where the inputs were also this far apart.
    #[must_use]
    pub fn after(self, incoming: Deviation) -> Self {
        Self { incoming: self.incoming.max(incoming), ..self }
    }

    /// The same, for tensors that had these dtypes before they were widened.
    #[must_use]
    pub fn between(self, one: DType, other: DType) -> Self {
        Self { dtype: [one, other].into_iter().chain(self.dtype).reduce(coarser), ..self }
    }
}

/// The dtype whose rounding is the larger. Any float is coarser than an integer, which does not round.
pub fn coarser(one: DType, other: DType) -> DType {
    if Grid::of(other).step > Grid::of(one).step { other } else { one }
}

/// The values that a float type can hold.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Grid {
    /// The gap between 1 and the next value.
    pub step: f64,
    /// The gap between 0 and the next value.
    least: f64,
}

impl Grid {
    pub fn of(dtype: DType) -> Self {
        let (mantissa_bits, least_exponent) = match dtype {
            DType::Float64 => (52, -1022),
            DType::Float32 => (23, -126),
            DType::Float16 => (10, -14),
            DType::Bfloat16 => (7, -126),
            DType::Fp8E4M3Fn => (3, -6),
            DType::Fp4E2M1 => (1, 0),
            // A scale is a power of two that was chosen, so it is held to be exact, as an integer is.
            _ => return Self { step: 0.0, least: 0.0 },
        };
        let step = 0.5f64.powi(mantissa_bits);
        Self { step, least: step * 2f64.powi(least_exponent) }
    }

    /// Whether two finite values are the same, or neighbours.
    #[inline(always)]
    pub fn are_neighbours(self, one: f64, other: f64) -> bool {
        const EXPONENT: u64 = 0x7ff << 52;
        let binade = f64::from_bits(one.abs().min(other.abs()).to_bits() & EXPONENT);
        (one - other).abs() <= (binade * self.step).max(self.least)
    }
}

/// What counts as rounding in one tensor. All but `floor` are relative to the size of the values nearby.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Allowance {
    pub grid: Grid,
    /// What any one value may be off by.
    pub single: f64,
    /// The share of `single` that comes from sums in a wide type.
    pub wide_sums: f64,
    /// The noise that a whole region may have, as a root mean square.
    pub noise: f64,
    /// The factor or offset that a whole region may have.
    pub bias: f64,
    /// An absolute difference that is noise whatever the values are.
    pub floor: f64,
}

/// Each addition errs by about a fifth of a step, and the errors of two orders add up as a random walk.
const NOISE_OF_A_TERM: f64 = 0.35;

impl Allowance {
    pub fn new(dtype: DType, rounding: &Rounding) -> Self {
        let dtype = rounding.dtype.unwrap_or(dtype);
        let grid = Grid::of(dtype);
        let terms = rounding.terms.max(1) as f64;
        let wide_step = grid.step.min(f32::EPSILON.into());
        let wide_sums = 6.0 * NOISE_OF_A_TERM * wide_step * terms.sqrt();
        // Two libraries' `exp` or `rsqrt` differ by some steps of a wide type.
        let wide_noise = (100.0 * wide_step).max(wide_sums);

        let mut single = 32.0 * wide_step + wide_sums;
        let mut noise = wide_noise;
        let mut bias = wide_noise;
        if grid.step > wide_step {
            // A sum may run in the narrow type itself, but never so noisily that a whole term could hide in it.
            let narrow_sums = (NOISE_OF_A_TERM * grid.step * terms.sqrt()).min(0.8 / terms.sqrt());
            single += (2.0 * grid.step).min(0.1);
            noise += narrow_sums.clamp(0.0, 0.05).max(0.8 * grid.step);
            bias += 1.1 * grid.step;
        }

        let rms = f64::from(rounding.incoming.rms);
        let peak = f64::from(rounding.incoming.peak);
        // A kernel may multiply noise by much while it stays small, and by little once it is not.
        let carried = (64.0 * rms).min((8.0 * rms).max(2e-3)).min(0.05);
        single += (4.0 * carried).max(1.5 * peak).max((4.0 * peak).min(0.02));
        noise += carried;
        bias += carried / 2.0;

        let floor = 2.0 * NOISE_OF_A_TERM * wide_step * terms * rounding.term_size;
        Self { grid, single, wide_sums, noise, bias, floor }
    }
}
