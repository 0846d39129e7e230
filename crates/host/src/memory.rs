//! The one way in which the host reaches the device.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

/// The longest copy that moves each of its words whole.
const ATOMIC_BYTES: usize = 64;

/// A range of the device's memory, as the host can reach it: mapped, or by explicit copies.
///
/// The device uses a ring's control words while the host copies them, so a copy of up to 64 bytes of aligned
/// words should move each word whole. Longer copies are of bytes that the device leaves alone meanwhile.
pub trait DeviceMemory: Send {
    /// The range's size.
    fn bytes(&self) -> u64;

    /// Copies the device's current bytes at `offset` into `into`.
    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()>;

    /// Copies `bytes` to the device, at `offset`.
    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Reads an aligned word. Later reads see all that the device wrote before it.
    fn load(&mut self, offset: u64) -> io::Result<u64> {
        let mut word = [0; 8];
        self.read(offset, &mut word)?;
        fence(Acquire);
        Ok(u64::from_le_bytes(word))
    }

    /// Writes an aligned word, after all earlier reads and writes.
    fn store(&mut self, offset: u64, value: u64) -> io::Result<()> {
        fence(Release);
        self.write(offset, &value.to_le_bytes())
    }
}

/// Device memory that is mapped into this process.
#[derive(Debug)]
pub struct Mapped {
    base: *mut u8,
    len: usize,
}

// SAFETY: the mapping belongs to no thread, and `new`'s caller keeps it valid.
unsafe impl Send for Mapped {}

impl Mapped {
    /// The `len` bytes at `base`.
    ///
    /// # Safety
    ///
    /// They stay readable and writable while the value lives, and no Rust reference to them is used
    /// meanwhile.
    pub unsafe fn new(base: *mut u8, len: usize) -> Self {
        Self { base, len }
    }

    fn at(&self, offset: u64, len: usize) -> io::Result<*mut u8> {
        if offset.saturating_add(len as u64) > self.len as u64 {
            return Err(io::Error::other(format!(
                "{len} bytes at {offset} lie outside the {} mapped",
                self.len
            )));
        }
        Ok(self.base.wrapping_add(offset as usize))
    }

    fn word(&self, offset: u64) -> io::Result<&AtomicU64> {
        let word = self.at(offset, 8)?.cast::<u64>();
        if !word.is_aligned() {
            return Err(io::Error::other("the mapping is not aligned to 8 bytes"));
        }
        // SAFETY: the word is in range and aligned, as checked, and `new`'s caller keeps it valid.
        Ok(unsafe { AtomicU64::from_ptr(word) })
    }

    /// The range as words, if it could be control words.
    fn few_words(&self, offset: u64, len: usize) -> io::Result<Option<&[AtomicU64]>> {
        let start = self.at(offset, len)?.cast::<AtomicU64>();
        if !(1..=ATOMIC_BYTES).contains(&len) || !len.is_multiple_of(8) || !start.is_aligned() {
            return Ok(None);
        }
        // SAFETY: as in `word`.
        Ok(Some(unsafe { std::slice::from_raw_parts(start, len / 8) }))
    }
}

impl DeviceMemory for Mapped {
    fn bytes(&self) -> u64 {
        self.len as u64
    }

    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        if let Some(words) = self.few_words(offset, into.len())? {
            for (place, word) in into.as_chunks_mut().0.iter_mut().zip(words) {
                *place = word.load(Relaxed).to_ne_bytes();
            }
            return Ok(());
        }
        // SAFETY: `at` checks the range, and `into` is a reference, so it is not part of the mapping. The
        // device has published these bytes, and leaves them alone until the host releases them.
        unsafe { self.at(offset, into.len())?.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if let Some(words) = self.few_words(offset, bytes.len())? {
            for (word, value) in words.iter().zip(bytes.as_chunks().0) {
                word.store(u64::from_ne_bytes(*value), Relaxed);
            }
            return Ok(());
        }
        // SAFETY: the range is checked and apart from `bytes`, as in `read`, and the device is not using it yet.
        unsafe { self.at(offset, bytes.len())?.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn load(&mut self, offset: u64) -> io::Result<u64> {
        Ok(self.word(offset)?.load(Acquire))
    }

    fn store(&mut self, offset: u64, value: u64) -> io::Result<()> {
        self.word(offset).map(|word| word.store(value, Release))
    }
}
