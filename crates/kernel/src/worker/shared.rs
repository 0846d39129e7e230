//! The memory that a worker shares with its servers: a header, then payloads and results.
//!
//! The two sides take turns with the data: a server touches it only while its worker waits in
//! `run`. The header is atomic, since the worker watches it meanwhile.
//!
//! Large data moves to a temporary file, and passes through each process a window at a time. The system
//! can then write it out, so that a task needs memory for its buffers alone.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{io, slice};

use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};

use super::stack::WatchResult;
use super::{Argument, Fault, Kept, Spot};
use crate::memory_file;

/// A whole number of pages on any machine.
const HEADER_BYTES: usize = 1 << 16;
/// What [`Shared::release`] keeps for the next batch.
const KEPT_BYTES: usize = 16 << 20;
/// More data than this is large.
const LARGE_BYTES: usize = 64 << 20;
/// How much of large data a server touches before it evicts the pages.
pub(super) const WINDOW_BYTES: usize = 8 << 20;

/// What a server is doing. Numbers that can be absent are stored plus one.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Header {
    /// Odd while a kernel runs. It only grows, so an abandoned thread can never end a later call.
    pub beat: AtomicU64,
    loading: AtomicU64,
    job: AtomicU64,
    trial: AtomicU64,
    /// Whether there is one; address; write; region; offset.
    fault: [AtomicU64; 5],
    pub watch_result: WatchResult,
}

fn put(word: &AtomicU64, value: Option<u64>) {
    word.store(value.map_or(0, |value| value.wrapping_add(1)), SeqCst);
}

fn get(word: &AtomicU64) -> Option<u64> {
    word.load(SeqCst).checked_sub(1)
}

impl Header {
    pub fn reset(&self) {
        self.end_call(self.beat.load(SeqCst) | 1);
        [&self.loading, &self.job, &self.fault[0]].into_iter().for_each(|word| put(word, None));
        self.watch_result.stack.clear();
        self.watch_result.missed.store(0, SeqCst);
    }

    pub fn begin_call(&self) -> u64 {
        self.beat.fetch_add(1, SeqCst) + 1
    }

    /// Of the server that returns and the worker that gives up, only one ends a call.
    pub fn end_call(&self, beat: u64) -> bool {
        self.beat.compare_exchange(beat, beat.wrapping_add(1), SeqCst, SeqCst).is_ok()
    }

    pub fn set_loading(&self, library: usize) {
        put(&self.loading, Some(library as u64));
    }

    pub fn loading(&self) -> Option<usize> {
        get(&self.loading).map(|library| library as usize)
    }

    pub fn set_job(&self, job: usize) {
        put(&self.job, Some(job as u64));
    }

    pub fn job(&self) -> Option<usize> {
        get(&self.job).map(|job| job as usize)
    }

    pub fn set_trial(&self, trial: usize) {
        self.trial.store(trial as u64, SeqCst);
    }

    pub fn trial(&self) -> usize {
        self.trial.load(SeqCst) as usize
    }

    pub fn set_fault(&self, fault: Fault) {
        put(&self.fault[1], fault.addr);
        put(&self.fault[2], fault.write.map(u64::from));
        put(&self.fault[3], fault.spot.map(|spot| spot.region as u64));
        self.fault[4].store(fault.spot.map_or(0, |spot| spot.offset as u64), SeqCst);
        put(&self.fault[0], Some(0));
    }

    pub fn fault(&self) -> Option<Fault> {
        let offset = self.fault[4].load(SeqCst) as i64;
        get(&self.fault[0]).map(|_| Fault {
            addr: get(&self.fault[1]),
            write: get(&self.fault[2]).map(|write| write == 1),
            spot: get(&self.fault[3]).map(|region| Spot { region: region as usize, offset }),
        })
    }
}

/// A stack of bytes in shared memory.
#[derive(Debug)]
pub struct Shared {
    file: File,
    header: MmapRaw,
    data: MmapRaw,
    used: usize,
    on_disk: bool,
    /// The file is not the one that running servers have.
    pub(super) moved: bool,
}

/// Takes the pages of large data out of this process. They keep their contents.
#[derive(Debug)]
pub(super) struct Pager<'a>(&'a MmapRaw);

impl Pager<'_> {
    pub fn evict(&self) {
        if self.0.len() > LARGE_BYTES {
            // SAFETY: the mapping is shared, so each page reads as before when it is next touched.
            // Failing costs only memory.
            let _ = unsafe { self.0.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
    }
}

/// Claims the space now: a full disk would otherwise be a signal, on a write to the mapping.
fn claim(file: &File, data_bytes: usize) -> io::Result<()> {
    // The C library writes the blocks where a file system cannot reserve them; `rustix` would fail there.
    // SAFETY: the descriptor is open.
    match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, (HEADER_BYTES + data_bytes) as libc::off_t) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

impl Shared {
    pub(super) fn new() -> io::Result<Self> {
        let file = memory_file::create()?;
        file.set_len(2 * HEADER_BYTES as u64)?;
        Self::attach(file)
    }

    pub(super) fn attach(file: File) -> io::Result<Self> {
        let header = MmapOptions::new().len(HEADER_BYTES).map_raw(&file)?;
        Ok(Self { data: Self::map_data(&file)?, file, header, used: 0, on_disk: false, moved: false })
    }

    fn map_data(file: &File) -> io::Result<MmapRaw> {
        MmapOptions::new().offset(HEADER_BYTES as u64).map_raw(file)
    }

    /// Moves what is in use to a new file, with room for `bytes`.
    fn move_to(&mut self, on_disk: bool, bytes: usize) -> io::Result<()> {
        let file = if on_disk { tempfile::tempfile()? } else { memory_file::create()? };
        if on_disk {
            claim(&file, bytes)?;
        }
        file.set_len((HEADER_BYTES + bytes.next_power_of_two()) as u64)?;
        file.write_all_at(self.get(0, self.used as u64), HEADER_BYTES as u64)?;
        *self = Self { used: self.used, on_disk, moved: true, ..Self::attach(file)? };
        Ok(())
    }

    pub(super) fn pager(&self) -> Pager<'_> {
        Pager(&self.data)
    }

    /// Follows the worker, which has resized the data to `bytes`.
    pub(super) fn follow(&mut self, bytes: usize) -> io::Result<()> {
        if bytes != self.data.len() {
            self.data = Self::map_data(&self.file)?;
        }
        Ok(())
    }

    fn resize(&mut self, bytes: usize) -> io::Result<()> {
        self.file.set_len((HEADER_BYTES + bytes) as u64)?;
        self.follow(bytes)
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    pub(super) fn capacity(&self) -> usize {
        self.data.len()
    }

    pub(super) fn header(&self) -> &Header {
        // SAFETY: the mapping is aligned and large enough, and any bits are valid atomics.
        unsafe { &*self.header.as_ptr().cast() }
    }

    pub(super) fn parts(&mut self) -> (&Header, Pager<'_>, &mut [u8]) {
        // SAFETY: the file has no name, those who hold it take turns as this module says, and neither
        // the header nor the pager reads or changes the data.
        let data = unsafe { slice::from_raw_parts_mut(self.data.as_mut_ptr(), self.data.len()) };
        (self.header(), self.pager(), data)
    }

    /// Takes the pages of large data out of this process until they are next touched.
    pub fn evict_pages(&self) {
        self.pager().evict();
    }

    /// The bytes in use.
    pub fn used(&self) -> usize {
        self.used
    }

    /// Takes `bytes` more bytes, whose contents are left over, and returns where they start.
    pub fn allocate(&mut self, bytes: u64) -> io::Result<usize> {
        let start = self.used.next_multiple_of(64);
        let end = start.saturating_add(bytes as usize);
        // Pages of a file in memory are never refused: taking too many wakes the system's killer.
        if end as u64 > super::memory::limit() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        if self.on_disk && end > KEPT_BYTES && claim(&self.file, end).is_err() {
            self.move_to(false, end)?;
        } else if !self.on_disk && end > self.capacity().max(LARGE_BYTES) {
            // With no room on disk, the data stays in memory.
            let _ = self.move_to(true, end);
        }
        if end > self.capacity() {
            self.resize(end.next_power_of_two())?;
        }
        self.evict_pages();
        self.used = end;
        Ok(start)
    }

    /// Frees all but the first `used` bytes.
    pub fn release(&mut self, used: usize) {
        self.evict_pages();
        self.used = used;
        if used == 0 && self.capacity() > KEPT_BYTES {
            // Failing to shrink loses nothing.
            let _ = self.resize(KEPT_BYTES);
        }
    }

    /// `bytes` bytes from `start`.
    pub fn get(&self, start: usize, bytes: u64) -> &[u8] {
        // SAFETY: as in `parts`; `self` is borrowed, so nothing here writes meanwhile.
        let data = unsafe { slice::from_raw_parts(self.data.as_ptr(), self.data.len()) };
        &data[start..][..bytes as usize]
    }

    /// What `tensor` holds before its task.
    pub fn input<'a>(&'a self, tensor: &'a Argument) -> Option<&'a [u8]> {
        match tensor.input {
            Some(at) => Some(self.get(at, tensor.view.bytes())),
            None => tensor.kept.as_ref().map(Kept::bytes),
        }
    }

    /// What its task's first trial left in `tensor`.
    pub fn result(&self, tensor: &Argument) -> Option<&[u8]> {
        tensor.result.map(|at| self.get(at, tensor.view.bytes()))
    }

    /// `bytes` bytes from `start`, to be written.
    pub fn get_mut(&mut self, start: usize, bytes: u64) -> &mut [u8] {
        &mut self.parts().2[start..][..bytes as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_that_grows_large_moves_to_a_file_and_keeps_its_bytes() {
        let mut shared = Shared::new().unwrap();
        let small = shared.allocate(3).unwrap();
        shared.get_mut(small, 3).copy_from_slice(b"abc");
        assert!(!shared.moved);
        let last = shared.allocate(LARGE_BYTES as u64).unwrap() + LARGE_BYTES - 1;
        shared.get_mut(last, 1)[0] = 7;
        shared.evict_pages();
        assert!(shared.on_disk && shared.moved);
        assert_eq!((shared.get(small, 3), shared.get(last, 1)), (&b"abc"[..], &[7][..]));
    }
}
