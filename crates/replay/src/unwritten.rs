//! Whether the recorded values of elements that a replay leaves unwritten look like a kernel's work.

use argtape_abi::DType;

use crate::elements::value;

/// The most values of either kind that are looked at.
const SAMPLES: usize = 1 << 16;
/// How far apart, as a factor, the usual sizes of the two kinds may be.
const ALIKE: f64 = 16.0;
/// The span of sizes that a kernel's results keep to, where no written one shows it. Junk spans far more.
const SPAN: f64 = 1e6;

/// Memory that nobody wrote holds zeros, one repeated fill, or bits that make numbers of any size. Results are
/// of the size of those that the kernel does write. `is_unwritten` tells which elements of `recorded` are in doubt.
pub(crate) fn look_written(dtype: DType, recorded: &[u8], is_unwritten: impl Fn(usize) -> bool) -> bool {
    let values = |unwritten: bool| -> Vec<f64> {
        let elements = (0..recorded.len() / dtype.size()).filter(|&at| is_unwritten(at) == unwritten);
        elements.map(|at| value(dtype, recorded, at)).filter(|&value| value != 0.0).take(SAMPLES).collect()
    };
    let doubtful = values(true);
    let written = values(false);
    let Some(&first) = doubtful.first() else { return false };
    if doubtful.len() > 1 && doubtful.iter().all(|value| value.to_bits() == first.to_bits()) {
        return first.is_finite() && written.contains(&first);
    }
    if doubtful.iter().any(|value| !value.is_finite()) {
        return false;
    }
    let [low, usual, high] = sizes(doubtful);
    if written.is_empty() {
        return high <= SPAN * low && (1.0 / SPAN..SPAN).contains(&usual);
    }
    let [theirs_low, theirs, theirs_high] = sizes(written);
    usual <= ALIKE * theirs
        && theirs <= ALIKE * usual
        && high <= ALIKE * theirs_high
        && theirs_low <= SPAN * low
}

/// The magnitudes a tenth, half and nine tenths of the way up. `values` is not empty.
fn sizes(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_unstable_by(|a, b| a.abs().total_cmp(&b.abs()));
    [1, 5, 9].map(|tenths| values[values.len() * tenths / 10].abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tail_looks_written(tail: [f32; 4]) -> bool {
        let values = [0.5, -1.25, 2.0, 0.75].into_iter().chain(tail);
        look_written(DType::Float32, &values.flat_map(f32::to_le_bytes).collect::<Vec<_>>(), |at| at >= 4)
    }

    #[test]
    fn zeros_a_fill_and_junk_do_not_look_written() {
        assert!(tail_looks_written([1.5, 0.0, -0.3, 0.9]));
        assert!(tail_looks_written([0.0, 0.0, 0.0, 0.9]));
        assert!(!tail_looks_written([0.0; 4]));
        assert!(!tail_looks_written([-1.0; 4]));
        assert!(!tail_looks_written([3e-41, 1e27, 4e-41, 2.5e12]));
        assert!(!tail_looks_written([1.5, f32::NAN, 1.0, 0.9]));
    }
}
