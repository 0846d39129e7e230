//! Where a tensor's elements lie in its buffer, at any rank.

use std::ops::Range;
use std::sync::Arc;

use argtape_abi::{self as abi, DType, MAX_DIMS, ViewError};

/// No size in bytes exceeds this, so sums of a few of them cannot overflow.
const MAX_BYTES: u64 = 1 << 56;

/// A dtype, a shape, strides and a start offset, all counted in elements.
///
/// An element is at `start_offset + sum(index * stride)`. An empty shape is one element. Unlike the
/// [device's view](abi::View), which converts into it, it may have any number of dimensions.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct View {
    /// The whole view or, of a longer one, its last dimensions at its start offset.
    inner: abi::View,
    long: Option<Arc<Long>>,
}

/// All the dimensions of a view that has more than a device's.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Long {
    shape: Box<[u32]>,
    strides: Box<[u32]>,
    numel: u64,
    extent: u64,
}

impl From<abi::View> for View {
    fn from(inner: abi::View) -> Self {
        Self { inner, long: None }
    }
}

impl PartialEq<abi::View> for View {
    fn eq(&self, other: &abi::View) -> bool {
        self.on_device() == Some(*other)
    }
}

impl View {
    /// Checks that the sizes fit.
    pub fn new(dtype: DType, shape: &[u32], strides: &[u32], start_offset: u64) -> Result<Self, ViewError> {
        if shape.len() != strides.len() {
            return Err(ViewError::RankMismatch);
        }
        let outer = shape.len().saturating_sub(MAX_DIMS);
        let inner = abi::View::new(dtype, &shape[outer..], &strides[outer..], start_offset)?;
        if outer == 0 {
            return Ok(inner.into());
        }
        let mut numel = inner.numel();
        let mut extent = inner.extent();
        for (&len, &stride) in shape[..outer].iter().zip(strides) {
            numel = numel.saturating_mul(len.into());
            extent = extent.saturating_add(u64::from(len.saturating_sub(1)) * u64::from(stride));
        }
        if numel == 0 {
            extent = 0;
        }
        if numel.max(start_offset.saturating_add(extent)).saturating_mul(dtype.size() as u64) > MAX_BYTES {
            return Err(ViewError::Overflow);
        }
        let long = Long { shape: shape.into(), strides: strides.into(), numel, extent };
        Ok(Self { inner, long: Some(long.into()) })
    }

    /// A row-major view that starts at its buffer's first element.
    pub fn contiguous(dtype: DType, shape: &[u32]) -> Result<Self, ViewError> {
        if shape.len() <= MAX_DIMS {
            return abi::View::contiguous(dtype, shape).map(Self::from);
        }
        let mut strides = vec![0; shape.len()];
        let mut step = Some(1u32);
        for (stride, &len) in strides.iter_mut().zip(shape).rev() {
            *stride = step.ok_or(ViewError::Stride)?;
            step = stride.checked_mul(len.max(1));
        }
        Self::new(dtype, shape, &strides, 0)
    }

    /// The same view as a kernel would get it, unless it has more dimensions than a descriptor holds.
    #[inline]
    pub fn on_device(&self) -> Option<abi::View> {
        self.long.is_none().then_some(self.inner)
    }

    /// The elements' type.
    #[inline]
    pub const fn dtype(&self) -> DType {
        self.inner.dtype()
    }

    /// The length of each dimension.
    #[inline]
    pub fn shape(&self) -> &[u32] {
        self.long.as_ref().map_or(self.inner.shape(), |long| &long.shape)
    }

    /// The step of each dimension, in elements.
    #[inline]
    pub fn strides(&self) -> &[u32] {
        self.long.as_ref().map_or(self.inner.strides(), |long| &long.strides)
    }

    /// Elements between the buffer's start and the view's first element.
    #[inline]
    pub const fn start_offset(&self) -> u64 {
        self.inner.start_offset()
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> u64 {
        self.long.as_ref().map_or(self.inner.numel(), |long| long.numel)
    }

    /// The size of the payload: the elements, gathered.
    #[inline]
    pub fn bytes(&self) -> u64 {
        self.numel() * self.dtype().size() as u64
    }

    /// Elements from the first to the last, gaps included; 0 for an empty view.
    #[inline]
    pub fn extent(&self) -> u64 {
        self.long.as_ref().map_or(self.inner.extent(), |long| long.extent)
    }

    /// The bytes of the buffer from the first element to the end of the last.
    #[inline]
    pub fn span(&self) -> Range<u64> {
        let size = self.dtype().size() as u64;
        self.start_offset() * size..(self.start_offset() + self.extent()) * size
    }

    /// Whether the strides are exactly the row-major ones, whatever the start offset.
    pub fn is_contiguous(&self) -> bool {
        Self::contiguous(self.dtype(), self.shape()).is_ok_and(|dense| dense.strides() == self.strides())
    }

    /// The index in each dimension of the `flat`-th element in logical order.
    pub fn unravel(&self, mut flat: u64) -> Vec<u32> {
        let mut index = vec![0; self.shape().len()];
        for (at, &len) in index.iter_mut().zip(self.shape()).rev() {
            let len = u64::from(len.max(1));
            *at = (flat % len) as u32;
            flat /= len;
        }
        index
    }

    /// The byte offset in the buffer of the `flat`-th element in logical order.
    pub fn offset_of(&self, flat: u64) -> u64 {
        self.inner.offset_of(flat) + self.block_offset(flat / self.inner.numel().max(1))
    }

    /// How many bytes past the first one the `block`-th copy of `inner` lies.
    fn block_offset(&self, mut block: u64) -> u64 {
        let mut elements = 0;
        for (&len, &stride) in self.shape().iter().zip(self.strides()).rev().skip(MAX_DIMS) {
            let len = u64::from(len.max(1));
            elements += block % len * u64::from(stride);
            block /= len;
        }
        elements * self.dtype().size() as u64
    }

    /// A view of the same bytes in as few runs as reordering the dimensions allows.
    ///
    /// Use it to ask what a view touches: a transposed matrix is then one run, not one an element.
    pub fn footprint(&self) -> Self {
        if self.long.is_none() {
            return self.inner.footprint().into();
        }
        let dims = self.strides().iter().copied().zip(self.shape().iter().copied());
        let mut dims: Vec<_> = dims.filter(|&(stride, len)| len == 0 || stride != 0 && len != 1).collect();
        dims.sort_unstable();
        // A dimension that goes on where the one inside it ends is the same dimension, made longer.
        dims.dedup_by(|&mut (stride, len), (inner_stride, inner_len)| {
            let goes_on = inner_stride.checked_mul(*inner_len) == Some(stride);
            if goes_on && let Some(joined) = inner_len.checked_mul(len) {
                *inner_len = joined;
                return true;
            }
            false
        });
        let (strides, shape): (Vec<u32>, Vec<u32>) = dims.into_iter().rev().unzip();
        match Self::new(self.dtype(), &shape, &strides, self.start_offset()) {
            Ok(short @ Self { long: None, .. }) => short.footprint(),
            Ok(long) => long,
            Err(_) => self.clone(),
        }
    }

    /// The view's bytes as ranges of its buffer, in logical order.
    #[inline]
    pub fn runs(&self) -> Runs {
        self.runs_of(0, self.bytes())
    }

    /// As [`View::runs`], for `len` bytes of the payload from byte `from` on.
    #[inline]
    pub fn runs_of(&self, from: u64, len: u64) -> Runs {
        if self.long.is_none() {
            return Runs { block: self.inner.runs_of(from, len), shift: 0, rest: None };
        }
        let rest = from..from.saturating_add(len).min(self.bytes());
        Runs { block: self.inner.runs_of(0, 0), shift: 0, rest: Some(Box::new((self.clone(), rest))) }
    }

    /// Fills `payload` with the view's bytes from payload byte `from` on.
    pub fn gather(&self, buffer: &[u8], from: u64, payload: &mut [u8]) -> Result<(), ViewError> {
        for (run, at) in self.places(buffer.len(), from, payload.len())? {
            payload[at].copy_from_slice(&buffer[run]);
        }
        Ok(())
    }

    /// Writes `payload`, the view's bytes from payload byte `from` on, to its places in `buffer`.
    pub fn scatter(&self, payload: &[u8], from: u64, buffer: &mut [u8]) -> Result<(), ViewError> {
        for (run, at) in self.places(buffer.len(), from, payload.len())? {
            buffer[run].copy_from_slice(&payload[at]);
        }
        Ok(())
    }

    /// Each run of a part of the payload, in the buffer and in that part.
    fn places(
        &self,
        buffer_len: usize,
        from: u64,
        len: usize,
    ) -> Result<impl Iterator<Item = (Range<usize>, Range<usize>)>, ViewError> {
        let past_buffer = self.numel() > 0 && self.span().end > buffer_len as u64;
        if past_buffer || from.saturating_add(len as u64) > self.bytes() {
            return Err(ViewError::OutOfBounds);
        }
        let mut end = 0;
        Ok(self.runs_of(from, len as u64).map(move |run| {
            let run = run.start as usize..run.end as usize;
            let start = end;
            end += run.len();
            (run, start..end)
        }))
    }
}

/// A view's bytes as ranges of its buffer, in logical order: the device's walk, once for each index of the
/// dimensions that a descriptor has no room for.
#[derive(Debug, Clone)]
pub struct Runs {
    block: abi::Runs,
    shift: u64,
    /// The view, and the bytes of its payload that come after this block.
    rest: Option<Box<(View, Range<u64>)>>,
}

impl Iterator for Runs {
    type Item = Range<u64>;

    #[inline]
    fn next(&mut self) -> Option<Range<u64>> {
        loop {
            if let Some(run) = self.block.next() {
                return Some(run.start + self.shift..run.end + self.shift);
            }
            let (view, rest) = self.rest.as_deref_mut().filter(|(_, rest)| !rest.is_empty())?;
            let block_bytes = view.inner.bytes();
            let from = rest.start % block_bytes;
            let len = (block_bytes - from).min(rest.end - rest.start);
            self.shift = view.block_offset(rest.start / block_bytes);
            self.block = view.inner.runs_of(from, len);
            rest.start += len;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// Each element's offset, by nested loops.
    fn offsets(dims: &[(u32, u32)], start: u64) -> Vec<u64> {
        let Some((&(len, stride), inner)) = dims.split_first() else { return vec![start] };
        (0..len).flat_map(|at| offsets(inner, start + u64::from(at * stride))).collect()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_view_of_any_rank_visits_the_elements_that_nested_loops_do(
            dims in prop::collection::vec((prop_oneof![1 => Just(0), 30 => 1..4u32], 0..9u32), 0..9),
            start in 0..5u64,
            from in 0..40usize,
        ) {
            let (shape, strides): (Vec<u32>, Vec<u32>) = dims.iter().copied().unzip();
            let view = View::new(DType::Int16, &shape, &strides, start).unwrap();
            let elements = offsets(&dims, start);
            let bytes: Vec<u64> = elements.iter().flat_map(|at| [2 * at, 2 * at + 1]).collect();

            prop_assert_eq!(view.on_device().is_some(), dims.len() <= 5);
            prop_assert_eq!(&view.runs().flatten().collect::<Vec<_>>(), &bytes);
            let part: Vec<u64> = bytes.iter().copied().skip(from).take(100).collect();
            prop_assert_eq!(view.runs_of(from as u64, 100).flatten().collect::<Vec<_>>(), part);
            for (flat, at) in (0..).zip(&elements) {
                prop_assert_eq!(view.offset_of(flat), 2 * at);
            }
            if let Some(last) = bytes.iter().max() {
                prop_assert_eq!(view.span(), 2 * start..last + 1);
            }
            let touched: BTreeSet<u64> = view.footprint().runs().flatten().collect();
            prop_assert_eq!(touched, bytes.into_iter().collect::<BTreeSet<_>>());
        }
    }

    #[test]
    fn a_long_view_that_is_too_large_is_refused() {
        assert_eq!(View::new(DType::Uint8, &[1 << 10; 8], &[0; 8], 0), Err(ViewError::Overflow));
    }
}
