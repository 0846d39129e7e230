//! Payloads, element by element.

use argtape_abi::DType;
use argtape_flow::{Contents, covers};
use argtape_numeric::{Number, decode};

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
            each_difference(ours, theirs, size, |at| found.push(block * BLOCK + at));
        }
    }
    found
}

/// With the size known when compiling, comparing two elements takes no call.
fn each_difference(one: &[u8], other: &[u8], size: usize, visit: impl FnMut(usize)) {
    fn of_size<const SIZE: usize>(one: &[u8], other: &[u8], visit: impl FnMut(usize)) {
        let pairs = one.as_chunks::<SIZE>().0.iter().zip(other.as_chunks::<SIZE>().0);
        pairs.enumerate().filter(|(_, (ours, theirs))| ours != theirs).map(|(at, _)| at).for_each(visit);
    }
    match size {
        1 => of_size::<1>(one, other, visit),
        2 => of_size::<2>(one, other, visit),
        4 => of_size::<4>(one, other, visit),
        _ => (0..one.len() / size).filter(|&at| !same(one, other, size, at)).for_each(visit),
    }
}

/// The value of element `at`; of packed values, the first.
pub(crate) fn value(dtype: DType, bytes: &[u8], at: usize) -> f64 {
    Number::at(dtype, &bytes[at * dtype.size()..], 0).map_or(0.0, Number::to_f64)
}

/// Whether `contents` has all of element `at`.
pub(crate) fn is_known(contents: &Contents, size: usize, at: usize) -> bool {
    covers(&contents.known, at * size..(at + 1) * size)
}

/// Copies the known bytes of `contents` to their places in `payload`.
pub(crate) fn copy_known(contents: &Contents, payload: &mut [u8]) {
    for known in contents.known.iter() {
        payload[known.clone()].copy_from_slice(&contents.bytes[known.clone()]);
    }
}

/// How far two payloads are apart: the sum of the squares of the finite differences, then how many there are.
pub(crate) fn distance(dtype: DType, one: &[u8], other: &[u8]) -> (f64, usize) {
    let size = dtype.size();
    let packed = dtype.values_per_element();
    let mut sum = 0.0;
    let mut count = 0;
    let mut our_values = Vec::new();
    let mut their_values = Vec::new();
    for (ours, theirs) in one.chunks(BLOCK * size).zip(other.chunks(BLOCK * size)).filter(|(a, b)| a != b) {
        our_values.clear();
        their_values.clear();
        decode(dtype, ours, &mut our_values);
        decode(dtype, theirs, &mut their_values);
        each_difference(ours, theirs, size, |at| {
            let both = our_values.get(at * packed).zip(their_values.get(at * packed));
            let square = both.map_or(0.0, |(ours, theirs)| (ours - theirs).powi(2));
            sum += if square.is_finite() { square } else { 0.0 };
            count += 1;
        });
    }
    (sum, count)
}
