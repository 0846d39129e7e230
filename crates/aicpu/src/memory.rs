//! One ring's part of shared memory. The only module that holds pointers into it.

use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, Ordering};

use crate::Platform;

/// The words and the bytes of one ring. The model checker has its own implementation.
pub(crate) trait RingMemory {
    /// `word` is an offset from [`argtape_abi::shared::control`].
    fn load(&self, word: u64, order: Ordering) -> u64;

    fn store(&self, word: u64, value: u64, order: Ordering);

    /// Makes the stores so far visible where caches are not coherent.
    fn flush_words(&self) {}

    /// The same for `len` bytes of the ring's data at `offset`.
    fn flush_data(&self, _offset: usize, _len: usize) {}

    /// Waits until the stores so far have left the chip. A release orders them only for its own cores.
    fn complete_stores(&self) {}

    /// Lets `fill` write `len` bytes of the ring's data at `offset`, which the host has released.
    fn write(&mut self, offset: usize, len: usize, fill: impl FnOnce(&mut [u8]));
}

pub(crate) struct SharedRing<'a, P> {
    control: NonNull<u8>,
    data: NonNull<u8>,
    len: usize,
    platform: &'a P,
}

// SAFETY: the ring has one producer, which may be on any thread; the platform is only borrowed.
unsafe impl<P: Sync> Send for SharedRing<'_, P> {}

impl<'a, P> SharedRing<'a, P> {
    /// # Safety
    ///
    /// `control` is an aligned control block and `data` has `len` bytes. Both stay valid for `'a`,
    /// and no other producer uses them.
    pub unsafe fn new(control: NonNull<u8>, data: NonNull<u8>, len: usize, platform: &'a P) -> Self {
        Self { control, data, len, platform }
    }

    fn word(&self, word: u64) -> &AtomicU64 {
        // SAFETY: `word` is one of the aligned offsets within the control block, which `new`'s
        // caller keeps valid.
        unsafe { self.control.add(word as usize).cast().as_ref() }
    }
}

impl<P: Platform> RingMemory for SharedRing<'_, P> {
    #[inline]
    fn load(&self, word: u64, order: Ordering) -> u64 {
        self.platform.invalidate(self.word(word).as_ptr().cast(), 8);
        self.word(word).load(order)
    }

    #[inline]
    fn store(&self, word: u64, value: u64, order: Ordering) {
        self.word(word).store(value, order);
    }

    #[inline]
    fn flush_words(&self) {
        self.platform.flush(self.control.as_ptr(), 64);
    }

    #[inline]
    fn flush_data(&self, offset: usize, len: usize) {
        if len > 0 {
            self.platform.flush(self.data.as_ptr().wrapping_add(offset), len);
        }
    }

    #[inline]
    fn complete_stores(&self) {
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a barrier changes no register and no memory.
        unsafe {
            core::arch::asm!("dsb st", options(nostack, preserves_flags));
        }
    }

    #[inline(always)]
    fn write(&mut self, offset: usize, len: usize, fill: impl FnOnce(&mut [u8])) {
        if offset > self.len || len > self.len - offset {
            return;
        }
        // SAFETY: the range is inside the data, as checked. The host does not read it until the head
        // passes it, and there is no other producer.
        let bytes = unsafe { core::slice::from_raw_parts_mut(self.data.add(offset).as_ptr(), len) };
        fill(bytes);
    }
}
