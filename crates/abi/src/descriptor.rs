//! What a kernel gets: 50 words, tensor descriptors and two contexts, laid out as in simpler.

use core::mem::offset_of;
use core::ops::Range;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::view::MAX_BYTES;
use crate::{DType, DeviceAddr, MAX_DIMS, View, ViewError};

/// Words in the array that `kernel_entry` gets.
pub const ARG_WORDS: usize = 50;
/// The word that holds the address of the [`BlockContext`].
pub const BLOCK_CONTEXT_WORD: usize = 48;
/// The word that holds the address of the [`CoreContext`].
pub const CORE_CONTEXT_WORD: usize = 49;

/// The 128 bytes that a tensor's word points to.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(64))]
pub struct TensorDescriptor {
    /// The buffer's base, not the view's first element.
    pub buffer_addr: u64,
    /// The buffer's size.
    pub buffer_bytes: u64,
    /// The task that made the buffer; all ones for none.
    pub creator: u64,
    /// In elements.
    pub start_offset: u64,
    /// The runtime's version of the buffer.
    pub version: i32,
    /// The number of dimensions.
    pub ndim: u32,
    /// A [`DType`] code.
    pub dtype: u8,
    /// Non-zero when the program orders its tasks itself.
    pub manual_dep: u8,
    /// Non-zero when the strides are the row-major ones.
    pub contiguous: u8,
    /// 0 for the host's memory, 1 for the device's.
    pub address_space: u8,
    /// The length of each dimension.
    pub shape: [u32; MAX_DIMS],
    /// See [`View::extent`].
    pub extent: u64,
    /// In elements.
    pub strides: [u32; MAX_DIMS],
    padding: [u8; 36],
}

impl TensorDescriptor {
    /// Describes `view` of the buffer at `addr`. A view of no dimensions becomes shape `[1]`, since
    /// kernels expect at least one.
    pub fn new(addr: DeviceAddr, buffer_bytes: u64, view: &View) -> Self {
        let (mut shape, mut strides) = view.padded();
        if view.shape().is_empty() {
            shape[0] = 1;
            strides[0] = 1;
        }
        Self {
            buffer_addr: addr.0,
            buffer_bytes,
            creator: u64::MAX,
            start_offset: view.start_offset(),
            ndim: view.shape().len().max(1) as u32,
            dtype: view.dtype().code(),
            contiguous: view.is_contiguous().into(),
            shape,
            extent: view.extent(),
            strides,
            ..Self::new_zeroed()
        }
    }

    /// The view that the descriptor describes.
    #[inline]
    pub fn view(&self) -> Result<View, ViewError> {
        let ndim = self.ndim as usize;
        let (shape, strides) =
            self.shape.get(..ndim).zip(self.strides.get(..ndim)).ok_or(ViewError::TooManyDims(ndim))?;
        View::new(DType::from_code(self.dtype), shape, strides, self.start_offset)
    }

    /// The view's [span](View::span), if its bytes lie there in order and without gaps. It is quicker
    /// than making the view. It may be `None` for an empty one.
    #[inline(always)]
    pub fn dense_span(&self) -> Option<Range<u64>> {
        let mut numel = 1;
        for (&len, &stride) in self.shape.get(..self.ndim as usize)?.iter().zip(&self.strides).rev() {
            if len != 1 && u64::from(stride) != numel {
                return None;
            }
            numel *= u64::from(len);
        }
        let size = DType::from_code(self.dtype).size() as u64;
        let end = self.start_offset.checked_add(numel)?;
        (end <= MAX_BYTES / 8).then(|| self.start_offset * size..end * size)
    }
}

/// Which block of its task a kernel runs.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BlockContext {
    /// This block, from 0.
    pub block_index: i32,
    /// The task's number of blocks.
    pub block_count: i32,
    deferred_completion: [u64; 5],
}

impl BlockContext {
    /// Block `index` of `count`.
    pub const fn new(index: u32, count: u32) -> Self {
        Self { block_index: index as i32, block_count: count as i32, deferred_completion: [0; 5] }
    }

    /// The same, with room at `slab` for the conditions on which the kernel defers its task's completion. That is a
    /// 32-bit count, a 32-bit error code, and `capacity` entries of 32 bytes.
    pub const fn with_completions(self, slab: u64, capacity: u32) -> Self {
        // The last word is the task's token, of which any but all ones is valid.
        Self { deferred_completion: [slab, slab + 4, slab + 8, capacity as u64, 0], ..self }
    }
}

/// Which core of its cluster a kernel runs on.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct CoreContext {
    /// The AIV lane, 0 or 1.
    pub sub_block: i32,
    padding: u32,
    dma_workspaces: [u64; 2],
}

impl CoreContext {
    /// The context of AIV lane `sub_block`.
    pub const fn new(sub_block: u32) -> Self {
        Self { sub_block: sub_block as i32, padding: 0, dma_workspaces: [0; 2] }
    }
}

const _: () = {
    assert!(size_of::<TensorDescriptor>() == 128 && align_of::<TensorDescriptor>() == 64);
    assert!(offset_of!(TensorDescriptor, start_offset) == 24);
    assert!(offset_of!(TensorDescriptor, ndim) == 36);
    assert!(offset_of!(TensorDescriptor, dtype) == 40);
    assert!(offset_of!(TensorDescriptor, contiguous) == 42);
    assert!(offset_of!(TensorDescriptor, shape) == 44);
    assert!(offset_of!(TensorDescriptor, extent) == 64);
    assert!(offset_of!(TensorDescriptor, strides) == 72);
    assert!(size_of::<BlockContext>() == 48 && size_of::<CoreContext>() == 24);
};
