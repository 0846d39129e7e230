//! The memory that a worker shares with its servers: a header, then payloads and results.
//!
//! The two sides take turns with the data: a server touches it only while its worker waits in
//! `run`. The header is atomic, since the worker watches it meanwhile.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use memmap2::{MmapMut, MmapOptions, MmapRaw};

use super::{Fault, Spot};
use crate::hooks;

/// A whole number of pages on any machine.
const HEADER_BYTES: usize = 1 << 16;
/// What [`Shared::release`] keeps for the next batch.
const KEPT_BYTES: usize = 16 << 20;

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
    data: MmapMut,
    used: usize,
}

impl Shared {
    pub(super) fn new() -> io::Result<Self> {
        let file = hooks::memory_file()?;
        file.set_len(2 * HEADER_BYTES as u64)?;
        Self::attach(file)
    }

    pub(super) fn attach(file: File) -> io::Result<Self> {
        let header = MmapOptions::new().len(HEADER_BYTES).map_raw(&file)?;
        Ok(Self { data: Self::map_data(&file)?, file, header, used: 0 })
    }

    fn map_data(file: &File) -> io::Result<MmapMut> {
        // SAFETY: the file has no name, and those who hold it take turns as this module says.
        unsafe { MmapOptions::new().offset(HEADER_BYTES as u64).map_mut(file) }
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

    pub(super) fn parts(&mut self) -> (&Header, &mut [u8]) {
        // SAFETY: as in `header`; the data is another mapping.
        (unsafe { &*self.header.as_ptr().cast() }, &mut self.data)
    }

    /// The bytes in use.
    pub fn used(&self) -> usize {
        self.used
    }

    /// Takes `bytes` more bytes, whose contents are left over, and returns where they start.
    pub fn allocate(&mut self, bytes: u64) -> io::Result<usize> {
        let start = self.used.next_multiple_of(64);
        let end = start.saturating_add(bytes as usize);
        if end > self.capacity() {
            // Pages of such a file are never refused: taking too many wakes the system's killer.
            if end as u64 > super::memory::limit() {
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            self.resize(end.next_power_of_two())?;
        }
        self.used = end;
        Ok(start)
    }

    /// Frees all but the first `used` bytes.
    pub fn release(&mut self, used: usize) {
        self.used = used;
        if used == 0 && self.capacity() > KEPT_BYTES {
            // Failing to shrink loses nothing.
            let _ = self.resize(KEPT_BYTES);
        }
    }

    /// `bytes` bytes from `start`.
    pub fn get(&self, start: usize, bytes: u64) -> &[u8] {
        &self.data[start..][..bytes as usize]
    }

    /// `bytes` bytes from `start`, to be written.
    pub fn get_mut(&mut self, start: usize, bytes: u64) -> &mut [u8] {
        &mut self.data[start..][..bytes as usize]
    }
}
