//! The one way in which the host reaches the device.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU64, fence};

/// A range of the device's memory, as the host can reach it: mapped, or by explicit copies.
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
}

impl DeviceMemory for Mapped {
    fn bytes(&self) -> u64 {
        self.len as u64
    }

    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        // SAFETY: `at` checks the range, and `into` is a reference, so it is not part of the mapping.
        unsafe { self.at(offset, into.len())?.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        // SAFETY: as in `read`.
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
