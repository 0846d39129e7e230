//! The whole pages of a kept input, mapped into a region, and which of them a kernel wrote.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use rustix::mm::{MapFlags, ProtFlags, mmap};

use super::Kept;

/// Bits of an entry of `/proc/self/pagemap`.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const OF_A_FILE: u64 = 1 << 61;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Mapping {
    /// The [`Kept::id`].
    pub kept: u64,
    pub pages: Range<u64>,
    /// The byte of the input with which the pages start.
    pub from: u64,
}

impl Mapping {
    pub fn moved(&self, by: u64) -> Self {
        Self { pages: self.pages.start + by..self.pages.end + by, ..*self }
    }

    /// # Safety
    ///
    /// The pages lie in a reservation, to which no reference exists.
    pub unsafe fn map(&self, kept: &Kept) -> io::Result<()> {
        let file = kept.open()?;
        let at = self.pages.start as *mut _;
        let len = (self.pages.end - self.pages.start) as usize;
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: the caller's promise.
        unsafe { mmap(at, len, protection, flags, &file, kept.start + self.from) }?;
        Ok(())
    }

    /// The pages that are no longer the file's, ascending; all of them if the system does not tell.
    pub fn written_pages(&self, page: u64) -> Vec<u64> {
        static PAGEMAP: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/pagemap").ok());
        let starts = self.pages.clone().step_by(page as usize);
        let mut entries = vec![0; ((self.pages.end - self.pages.start) / page * 8) as usize];
        if PAGEMAP
            .as_ref()
            .is_none_or(|map| map.read_exact_at(&mut entries, self.pages.start / page * 8).is_err())
        {
            return starts.collect();
        }
        let entries = entries.as_chunks().0.iter().map(|&entry| u64::from_ne_bytes(entry));
        let is_private = |entry: u64| entry & (PRESENT | SWAPPED) != 0 && entry & OF_A_FILE == 0;
        starts.zip(entries).filter(|&(_, entry)| is_private(entry)).map(|(start, _)| start).collect()
    }
}

/// `range` without the mappings, which ascend and each lie wholly inside it or outside.
pub(super) fn around(range: Range<u64>, mappings: &[Mapping]) -> impl Iterator<Item = Range<u64>> {
    let Range { start, end } = range;
    let inside =
        mappings.iter().map(|it| it.pages.clone()).filter(move |it| start <= it.start && it.end <= end);
    let mut at = start;
    inside
        .chain(std::iter::once(end..end))
        .map(move |pages| std::mem::replace(&mut at, pages.end)..pages.start)
}
