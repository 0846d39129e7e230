//! The table of buffers that were taken once, by address.
//!
//! It is probed as the table of marks is. A look-up can race with the reuse of an entry, so the host holds each
//! reference against the buffer that it got under that number.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use argtape_abi::DeviceAddr;

use crate::marks::probe;

const FREE: u64 = 0;
const CLAIMED: u64 = u64::MAX;

/// A whole buffer that no task writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadOnly {
    /// Its base, as descriptors have it.
    pub addr: DeviceAddr,
    /// Its generation, as tasks' arguments have it.
    pub generation: u32,
    /// Its size.
    pub bytes: u64,
}

impl ReadOnly {
    /// A buffer from its parts.
    pub const fn new(addr: DeviceAddr, generation: u32, bytes: u64) -> Self {
        Self { addr, generation, bytes }
    }
}

/// One entry of the table of buffers that were taken once. All zeros is a free entry.
#[derive(Debug, Default)]
#[repr(C)]
pub struct OnceEntry {
    /// `FREE`, `CLAIMED`, or the copy's number. Its release publishes the other words.
    state: AtomicU64,
    addr: AtomicU64,
    generation: AtomicU64,
    bytes: AtomicU64,
}

/// What an entry held when it was looked at.
#[derive(Clone, Copy)]
pub(crate) struct Original<'a> {
    entry: &'a OnceEntry,
    pub number: u64,
    pub buffer: ReadOnly,
}

impl OnceEntry {
    /// A free entry.
    pub const fn new() -> Self {
        Self {
            state: AtomicU64::new(FREE),
            addr: AtomicU64::new(0),
            generation: AtomicU64::new(0),
            bytes: AtomicU64::new(0),
        }
    }

    pub(crate) fn get(&self) -> Option<Original<'_>> {
        let number = self.state.load(Acquire);
        if number == FREE || number == CLAIMED {
            return None;
        }
        let addr = DeviceAddr(self.addr.load(Relaxed));
        let buffer = ReadOnly::new(addr, self.generation.load(Relaxed) as u32, self.bytes.load(Relaxed));
        Some(Original { entry: self, number, buffer })
    }

    /// Ends a claim: with the number of the buffer's copy, or with none to free the entry.
    pub(crate) fn set(&self, buffer: ReadOnly, number: Option<u64>) {
        self.addr.store(buffer.addr.0, Relaxed);
        self.generation.store(buffer.generation.into(), Relaxed);
        self.bytes.store(buffer.bytes, Relaxed);
        self.state.store(number.unwrap_or(FREE), Release);
    }
}

impl Original<'_> {
    /// Frees its entry; false if another thread has. Numbers are never reused, so true also vouches for `buffer`.
    pub fn remove(self) -> bool {
        self.entry.state.compare_exchange(self.number, FREE, Release, Relaxed).is_ok()
    }
}

#[derive(Default)]
pub(crate) struct Originals {
    /// The most entries that any claim tried.
    probes: AtomicUsize,
    numbers: AtomicU64,
}

impl Originals {
    /// Whether no buffer was ever taken.
    #[inline]
    pub fn is_unused(&self) -> bool {
        self.probes.load(Relaxed) == 0
    }

    /// An entry for the caller to [set](OnceEntry::set), and a new number; `None` when the table is full.
    pub fn claim<'a>(&self, table: &'a [OnceEntry], addr: DeviceAddr) -> Option<(&'a OnceEntry, u64)> {
        let claim = |entry: &OnceEntry| entry.state.compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok();
        let (tried, entry) = probe(table, addr.0).enumerate().find(|(_, entry)| claim(entry))?;
        self.probes.fetch_max(tried + 1, Relaxed);
        Some((entry, self.numbers.fetch_add(1, Relaxed) + 1))
    }

    /// The buffer at `addr`, of whichever generation.
    pub fn find<'a>(&self, table: &'a [OnceEntry], addr: DeviceAddr) -> Option<Original<'a>> {
        let entries = probe(table, addr.0).take(self.probes.load(Relaxed));
        entries.filter_map(OnceEntry::get).find(|original| original.buffer.addr == addr)
    }
}
