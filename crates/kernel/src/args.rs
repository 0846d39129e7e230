//! A Rust kernel's safe view of its arguments.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed};

use argtape_abi::{CoreKind, DType, Lane, TensorDescriptor, View};
use half::{bf16, f16};

use crate::Launch;

mod sealed {
    pub trait Bits: Copy {
        fn from_word(word: u64) -> Self;
        fn word(self) -> u64;
    }
}

/// A Rust type that a tensor's elements or a scalar can be read as.
///
/// The unsigned integers also give the raw bits of any dtype of their size.
pub trait Element: sealed::Bits {
    /// The dtype that it stands for.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty, $dtype:ident, $bits:ty, $from:expr, $to:expr;)*) => {$(
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Bits for $rust {
            fn from_word(word: u64) -> Self {
                $from(word as $bits)
            }

            fn word(self) -> u64 {
                u64::from($to(self))
            }
        }
    )*};
}

elements! {
    f32, Float32, u32, f32::from_bits, f32::to_bits;
    f64, Float64, u64, f64::from_bits, f64::to_bits;
    f16, Float16, u16, f16::from_bits, f16::to_bits;
    bf16, Bfloat16, u16, bf16::from_bits, bf16::to_bits;
    i8, Int8, u8, u8::cast_signed, i8::cast_unsigned;
    i16, Int16, u16, u16::cast_signed, i16::cast_unsigned;
    i32, Int32, u32, u32::cast_signed, i32::cast_unsigned;
    i64, Int64, u64, u64::cast_signed, i64::cast_unsigned;
    u8, Uint8, u8, u8::from, u8::from;
    u16, Uint16, u16, u16::from, u16::from;
    u32, Uint32, u32, u32::from, u32::from;
    u64, Uint64, u64, u64::from, u64::from;
    bool, Bool, u8, |byte| byte != 0, u8::from;
}

/// The arguments of one call of a Rust kernel.
///
/// A wrong slot, type or index panics, which the simulator and replay report as a crash.
#[derive(Debug)]
pub struct Args<'a> {
    pub(crate) launch: &'a Launch,
    pub(crate) tensors: &'a [TensorDescriptor],
    pub(crate) scalars: &'a [u64],
    pub(crate) block: u32,
    pub(crate) lane: Lane,
    /// Set before the panic for a slot that the task does not have.
    pub(crate) asked_for_more: AtomicBool,
}

impl<'a> Args<'a> {
    /// The number of tensors. They are in the first slots.
    pub fn tensor_count(&self) -> usize {
        self.tensors.len()
    }

    /// The number of scalars. Their slots follow the tensors'.
    pub fn scalar_count(&self) -> usize {
        self.scalars.len()
    }

    /// The dtype, shape and strides of the tensor in `slot`.
    #[track_caller]
    pub fn view(&self, slot: usize) -> View {
        match self.tensors.get(slot).map(TensorDescriptor::view) {
            Some(Ok(view)) => view,
            Some(Err(error)) => panic!("slot {slot}: {error}"),
            None => {
                self.asked_for_more.store(true, Relaxed);
                panic!("slot {slot} is not a tensor; the task has {}", self.tensors.len())
            }
        }
    }

    /// The tensor in `slot`, whose elements are `T`.
    #[track_caller]
    pub fn tensor<T: Element>(&self, slot: usize) -> TensorArg<'a, T> {
        let view = self.view(slot);
        let dtype = view.dtype();
        let descriptor = &self.tensors[slot];
        let raw = matches!(T::DTYPE, DType::Uint8 | DType::Uint16 | DType::Uint32 | DType::Uint64);
        let fits = dtype == T::DTYPE || raw && dtype.size() == T::DTYPE.size();
        assert!(fits, "slot {slot} holds {dtype}, not {}", T::DTYPE);
        let inside = view.numel() == 0 || view.span().end <= descriptor.buffer_bytes;
        assert!(inside, "slot {slot} reaches past its buffer");
        TensorArg { view, base: descriptor.buffer_addr, dense: view.is_contiguous(), memory: PhantomData }
    }

    /// The scalar in `slot`: the low bytes of its word, read as `T`.
    #[track_caller]
    pub fn scalar<T: Element>(&self, slot: usize) -> T {
        match slot.checked_sub(self.tensors.len()).and_then(|index| self.scalars.get(index)) {
            Some(&word) => T::from_word(word),
            None => {
                self.asked_for_more.store(true, Relaxed);
                panic!("slot {slot} is not a scalar")
            }
        }
    }

    /// This block, from 0.
    pub fn block_index(&self) -> u32 {
        self.block
    }

    /// The task's number of blocks.
    pub fn block_count(&self) -> u32 {
        self.launch.blocks
    }

    /// The core of its cluster that this call runs on.
    pub fn lane(&self) -> Lane {
        self.lane
    }

    /// Waits until every kernel of every block of the task has called this too, or has returned.
    pub fn barrier(&self) {
        self.barrier_among(None);
    }

    /// The same among the kernels on one kind of core, if one is given.
    pub(crate) fn barrier_among(&self, cores: Option<CoreKind>) {
        crate::port::current(|port| port.barrier());
        self.launch.barrier(cores);
    }
}

/// A tensor argument. Elements are counted in row-major order, whatever the strides.
#[derive(Debug, Clone, Copy)]
pub struct TensorArg<'a, T> {
    view: View,
    base: u64,
    dense: bool,
    memory: PhantomData<&'a T>,
}

impl<T: Element> TensorArg<'_, T> {
    /// The length of each dimension.
    pub fn shape(&self) -> &[u32] {
        self.view.shape()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.view.numel() as usize
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where the first element lies in memory.
    pub fn addr(&self) -> u64 {
        self.base + self.view.span().start
    }

    /// The `flat`-th element.
    #[track_caller]
    pub fn get(&self, flat: usize) -> T {
        let at = self.address_of(flat);
        // SAFETY: the element is inside the buffer, which the caller of `call` vouches for.
        T::from_word(unsafe { load(at, size_of::<T>()) })
    }

    /// Sets the `flat`-th element.
    #[track_caller]
    pub fn set(&self, flat: usize, value: T) {
        let at = self.address_of(flat);
        // SAFETY: as in `get`.
        unsafe { store(at, size_of::<T>(), value.word()) }
    }

    /// The element with this index in each dimension.
    #[track_caller]
    pub fn at(&self, index: &[usize]) -> T {
        self.get(self.flatten(index))
    }

    /// Sets the element with this index in each dimension.
    #[track_caller]
    pub fn set_at(&self, index: &[usize], value: T) {
        self.set(self.flatten(index), value);
    }

    /// The elements, each read when it is reached.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = T> {
        (0..self.len()).map(|flat| self.get(flat))
    }

    /// A copy of the elements.
    pub fn to_vec(&self) -> Vec<T> {
        self.iter().collect()
    }

    /// Sets the elements, from the first on.
    #[track_caller]
    pub fn write(&self, values: impl IntoIterator<Item = T>) {
        for (flat, value) in values.into_iter().enumerate() {
            self.set(flat, value);
        }
    }

    #[track_caller]
    fn flatten(&self, index: &[usize]) -> usize {
        let shape = self.shape();
        let inside =
            index.len() == shape.len() && index.iter().zip(shape).all(|(&at, &len)| at < len as usize);
        assert!(inside, "index {index:?} is outside shape {shape:?}");
        index.iter().zip(shape).fold(0, |flat, (&at, &len)| flat * len as usize + at)
    }

    #[track_caller]
    fn address_of(&self, flat: usize) -> *mut u8 {
        assert!(flat < self.len(), "element {flat} is outside shape {:?}", self.shape());
        let addr = if self.dense {
            self.addr() + (flat * size_of::<T>()) as u64
        } else {
            self.base + self.view.offset_of(flat as u64)
        };
        addr as *mut u8
    }
}

/// Atomic, since blocks and tasks may race on a buffer as they can on the chip.
unsafe fn load(at: *mut u8, size: usize) -> u64 {
    // SAFETY: the caller vouches for `size` bytes at `at`, and wide accesses are aligned.
    unsafe {
        match (size, at.addr().is_multiple_of(size)) {
            (2, true) => AtomicU16::from_ptr(at.cast()).load(Relaxed).into(),
            (4, true) => AtomicU32::from_ptr(at.cast()).load(Relaxed).into(),
            (8, true) => AtomicU64::from_ptr(at.cast()).load(Relaxed),
            _ => (0..size).map(|n| u64::from(AtomicU8::from_ptr(at.add(n)).load(Relaxed)) << (8 * n)).sum(),
        }
    }
}

unsafe fn store(at: *mut u8, size: usize, word: u64) {
    // SAFETY: as in `load`.
    unsafe {
        match (size, at.addr().is_multiple_of(size)) {
            (2, true) => AtomicU16::from_ptr(at.cast()).store(word as u16, Relaxed),
            (4, true) => AtomicU32::from_ptr(at.cast()).store(word as u32, Relaxed),
            (8, true) => AtomicU64::from_ptr(at.cast()).store(word, Relaxed),
            _ => {
                (0..size).for_each(|n| AtomicU8::from_ptr(at.add(n)).store((word >> (8 * n)) as u8, Relaxed))
            }
        }
    }
}
