//! A stretch of both tensors, and the two values at one place.

use argtape_abi::DType;

use crate::Number;
use crate::element::{Element, Real, for_element, number_of_unpacked};

#[derive(Debug, Clone, Copy)]
pub(super) struct Pair {
    pub(super) index: u64,
    pub(super) actual: Number,
    pub(super) expected: Number,
}

/// The same stretch of both tensors, [`unpacked`](crate::element::unpacked).
#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    pub(super) dtype: DType,
    /// The index of the first value.
    pub(super) start: u64,
    pub(super) actual: &'a [u8],
    pub(super) expected: &'a [u8],
}

impl Span<'_> {
    pub(super) fn len(&self) -> u64 {
        (self.actual.len() / self.dtype.size()) as u64
    }

    /// At most `len` values, from the span's value `from` on.
    pub(super) fn part(&self, from: u64, len: u64) -> Self {
        let size = self.dtype.size();
        let bytes = from as usize * size..((from + len) as usize * size).min(self.actual.len());
        Self {
            start: self.start + from,
            actual: &self.actual[bytes.clone()],
            expected: &self.expected[bytes],
            ..*self
        }
    }

    pub(super) fn parts(&self, len: u64) -> impl Iterator<Item = Self> {
        (0..self.len()).step_by(len as usize).map(move |from| self.part(from, len))
    }

    /// Calls `visit` with each actual and expected value.
    pub(super) fn for_each(&self, visit: &mut dyn FnMut(f64, f64)) {
        fn each<T: Element>(span: &Span<'_>, visit: &mut dyn FnMut(f64, f64)) {
            for (actual, expected) in T::all(span.actual).zip(T::all(span.expected)) {
                visit(actual.real().to_f64(), expected.real().to_f64());
            }
        }
        for_element!(self.dtype, each(self, visit));
    }

    pub(super) fn first_pair(&self) -> Pair {
        let [actual, expected] = [self.actual, self.expected].map(|bytes| {
            let bits =
                bytes.iter().take(self.dtype.size()).rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
            number_of_unpacked(self.dtype, bits)
        });
        Pair { index: self.start, actual, expected }
    }
}
