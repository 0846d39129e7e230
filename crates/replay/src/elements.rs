//! Payloads, element by element.

use argtape_abi::DType;
use argtape_numeric::Number;

/// Payloads are searched in blocks of this many elements, since most blocks are equal.
const BLOCK: usize = 64;

/// Copies the elements that `pick` takes from `from`.
pub(crate) fn patch(bytes: &mut [u8], from: &[u8], size: usize, pick: impl Fn(usize) -> bool) {
    for (at, (to, from)) in bytes.chunks_mut(size).zip(from.chunks(size)).enumerate() {
        if pick(at) {
            to.copy_from_slice(from);
        }
    }
}

/// `base`, with these elements taken from `from`.
pub(crate) fn patched(base: &[u8], from: &[u8], size: usize, elements: &[usize]) -> Vec<u8> {
    let mut bytes = base.to_vec();
    for &at in elements {
        bytes[at * size..][..size].copy_from_slice(&from[at * size..][..size]);
    }
    bytes
}

/// Whether element `at` has the same bits in both.
pub(crate) fn same(one: &[u8], other: &[u8], size: usize, at: usize) -> bool {
    one[at * size..][..size] == other[at * size..][..size]
}

/// The elements whose bits differ, ascending.
pub(crate) fn different(one: &[u8], other: &[u8], size: usize) -> Vec<usize> {
    let mut found = Vec::new();
    for (block, (ours, theirs)) in one.chunks(BLOCK * size).zip(other.chunks(BLOCK * size)).enumerate() {
        if ours != theirs {
            let inside = (0..ours.len() / size).filter(|&at| !same(ours, theirs, size, at));
            found.extend(inside.map(|at| block * BLOCK + at));
        }
    }
    found
}

/// The value of element `at`; of packed values, the first.
pub(crate) fn value(dtype: DType, bytes: &[u8], at: usize) -> f64 {
    Number::at(dtype, &bytes[at * dtype.size()..], 0).map_or(0.0, Number::to_f64)
}

/// How far two payloads are apart: the sum of the squares of the finite differences, then how many there are.
pub(crate) fn distance(dtype: DType, one: &[u8], other: &[u8]) -> (f64, usize) {
    let changed = different(one, other, dtype.size());
    let squares = changed.iter().map(|&at| (value(dtype, one, at) - value(dtype, other, at)).powi(2));
    (squares.filter(|square| square.is_finite()).sum(), changed.len())
}
