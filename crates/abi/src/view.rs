//! Where a tensor's elements lie in its buffer.

use core::ops::Range;

use crate::DType;

/// The most dimensions that a tensor has.
pub const MAX_DIMS: usize = 5;

/// No size in bytes exceeds this, so sums of a few of them cannot overflow.
pub(crate) const MAX_BYTES: u64 = 1 << 56;

/// Why a view cannot be made or used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ViewError {
    /// More than [`MAX_DIMS`] dimensions.
    #[error("{0} dimensions, but a tensor has at most {MAX_DIMS}")]
    TooManyDims(usize),
    /// The shape and the strides differ in length.
    #[error("the shape and the strides differ in length")]
    RankMismatch,
    /// The size or the reach does not fit.
    #[error("the shape, strides and offset describe more than 2^56 bytes")]
    Overflow,
    /// A row-major stride does not fit a descriptor.
    #[error("one entry of a dimension has more than 2^32 - 1 elements, which a stride cannot span")]
    Stride,
    /// The buffer or the payload is shorter than the copy needs.
    #[error("the view reaches past its buffer")]
    OutOfBounds,
}

/// A dtype, a shape, strides and a start offset, all counted in elements.
///
/// An element is at `start_offset + sum(index * stride)`. An empty shape is one element.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct View {
    dtype: DType,
    ndim: u8,
    /// Zero past `ndim`, as are `strides`, so that derived equality is right.
    shape: [u32; MAX_DIMS],
    strides: [u32; MAX_DIMS],
    start_offset: u64,
    numel: u64,
    extent: u64,
}

impl View {
    /// Checks that the sizes fit.
    #[inline]
    pub fn new(dtype: DType, shape: &[u32], strides: &[u32], start_offset: u64) -> Result<Self, ViewError> {
        if shape.len() > MAX_DIMS {
            return Err(ViewError::TooManyDims(shape.len()));
        }
        if shape.len() != strides.len() {
            return Err(ViewError::RankMismatch);
        }
        let mut view = Self {
            dtype,
            ndim: shape.len() as u8,
            shape: [0; MAX_DIMS],
            strides: [0; MAX_DIMS],
            start_offset,
            numel: 1,
            extent: 1,
        };
        let places = view.shape.iter_mut().zip(&mut view.strides);
        for ((shape_at, stride_at), (&len, &stride)) in places.zip(shape.iter().zip(strides)) {
            *shape_at = len;
            *stride_at = stride;
            view.numel = view.numel.saturating_mul(len.into());
            let reach = u64::from(len.saturating_sub(1)) * u64::from(stride);
            view.extent = view.extent.saturating_add(reach);
        }
        if view.numel == 0 {
            view.extent = 0;
        }
        let largest = view.numel.max(start_offset.saturating_add(view.extent));
        if largest.saturating_mul(dtype.size() as u64) > MAX_BYTES {
            return Err(ViewError::Overflow);
        }
        Ok(view)
    }

    /// A row-major view that starts at its buffer's first element.
    pub fn contiguous(dtype: DType, shape: &[u32]) -> Result<Self, ViewError> {
        let mut strides = [0; MAX_DIMS];
        let strides = strides.get_mut(..shape.len()).ok_or(ViewError::TooManyDims(shape.len()))?;
        let mut step = Some(1u32);
        for (stride, &len) in strides.iter_mut().zip(shape).rev() {
            *stride = step.ok_or(ViewError::Stride)?;
            step = stride.checked_mul(len.max(1));
        }
        Self::new(dtype, shape, strides, 0)
    }

    /// The elements' type.
    #[inline]
    pub const fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each dimension.
    #[inline]
    pub fn shape(&self) -> &[u32] {
        &self.shape[..MAX_DIMS.min(self.ndim.into())]
    }

    /// The step of each dimension, in elements.
    #[inline]
    pub fn strides(&self) -> &[u32] {
        &self.strides[..MAX_DIMS.min(self.ndim.into())]
    }

    /// The shape and the strides with zeros past the last dimension, as fixed layouts hold them.
    #[inline]
    pub const fn padded(&self) -> ([u32; MAX_DIMS], [u32; MAX_DIMS]) {
        (self.shape, self.strides)
    }

    /// Elements between the buffer's start and the view's first element.
    #[inline]
    pub const fn start_offset(&self) -> u64 {
        self.start_offset
    }

    /// The number of elements.
    #[inline]
    pub const fn numel(&self) -> u64 {
        self.numel
    }

    /// The size of the payload: the elements, gathered.
    #[inline]
    pub const fn bytes(&self) -> u64 {
        self.numel * self.dtype.size() as u64
    }

    /// Elements from the first to the last, gaps included; 0 for an empty view.
    #[inline]
    pub const fn extent(&self) -> u64 {
        self.extent
    }

    /// The bytes of the buffer from the first element to the end of the last.
    #[inline]
    pub const fn span(&self) -> Range<u64> {
        let size = self.dtype.size() as u64;
        self.start_offset * size..(self.start_offset + self.extent) * size
    }

    /// Whether the strides are exactly the row-major ones, whatever the start offset.
    pub fn is_contiguous(&self) -> bool {
        Self::contiguous(self.dtype, self.shape()).is_ok_and(|dense| dense.strides == self.strides)
    }

    /// The index in each dimension of the `flat`-th element in logical order; zero past the last.
    pub fn unravel(&self, mut flat: u64) -> [u32; MAX_DIMS] {
        let mut index = [0; MAX_DIMS];
        for (at, &len) in index.iter_mut().zip(self.shape()).rev() {
            let len = u64::from(len.max(1));
            *at = (flat % len) as u32;
            flat /= len;
        }
        index
    }

    /// The byte offset in the buffer of the `flat`-th element in logical order.
    pub fn offset_of(&self, flat: u64) -> u64 {
        let steps = self.unravel(flat).into_iter().zip(self.strides);
        let elements: u64 = steps.map(|(at, stride)| u64::from(at) * u64::from(stride)).sum();
        (self.start_offset + elements) * self.dtype.size() as u64
    }

    /// A view of the same bytes in as few runs as reordering the dimensions allows.
    ///
    /// Use it to ask what a view touches: a transposed matrix is then one run, not one an element.
    pub fn footprint(&self) -> Self {
        if self.numel == 0 {
            return *self;
        }
        let mut dims = [(0, 1); MAX_DIMS];
        for (dim, (&stride, &len)) in dims.iter_mut().zip(self.strides().iter().zip(self.shape())) {
            if stride != 0 && len != 1 {
                *dim = (stride, len);
            }
        }
        dims.sort_unstable_by(|a, b| b.cmp(a));
        let shape = dims.map(|(_, len)| len);
        let numel = shape.iter().map(|&len| u64::from(len)).product();
        Self { ndim: MAX_DIMS as u8, shape, strides: dims.map(|(stride, _)| stride), numel, ..*self }
    }
}
