//! An input that many jobs take unchanged. It lies in a file of its own, which servers map copy-on-write.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::{Mmap, MmapOptions};
use serde::{Deserialize, Serialize};

use crate::memory_file::{self, path_of};

/// A larger input goes to a temporary file, which the system can write out.
const MAX_BYTES_IN_MEMORY: u64 = 64 << 20;

/// The bytes of such an input. Clones share them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Kept {
    /// Unlike its path, never used again.
    pub(super) id: u64,
    path: PathBuf,
    /// Where the bytes start in the file: as far into a page as they will in their region.
    pub(super) start: u64,
    len: u64,
    /// Absent in a server.
    #[serde(skip)]
    held: Option<Arc<(File, Mmap)>>,
}

/// One that is still being written.
#[derive(Debug)]
pub struct Unfinished {
    file: File,
    start: u64,
    len: u64,
}

impl Unfinished {
    /// Room for `len` bytes, from [`Argument::page_offset`](super::Argument::page_offset) on.
    pub fn new(page_offset: u64, len: u64) -> io::Result<Self> {
        let file = if len > MAX_BYTES_IN_MEMORY { tempfile::tempfile()? } else { memory_file::create()? };
        file.set_len(page_offset + len)?;
        Ok(Self { file, start: page_offset, len })
    }

    /// Sets the bytes from `at` on.
    pub fn write(&mut self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.start + at)
    }

    /// Ends the writing.
    pub fn finish(self) -> io::Result<Kept> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let Self { file, start, len } = self;
        let mut kept = Kept { id: IDS.fetch_add(1, Relaxed), path: path_of(&file)?, start, len, held: None };
        let bytes = kept.map(&file)?;
        kept.held = Some(Arc::new((file, bytes)));
        Ok(kept)
    }
}

impl Kept {
    /// The bytes.
    pub fn bytes(&self) -> &[u8] {
        self.held.as_ref().map_or(&[], |held| &held.1)
    }

    pub(super) fn open(&self) -> io::Result<File> {
        File::open(&self.path)
    }

    pub(super) fn map(&self, file: &File) -> io::Result<Mmap> {
        // SAFETY: the file has no name, and nothing writes it once it is finished.
        unsafe { MmapOptions::new().offset(self.start).len(self.len as usize).map(file) }
    }
}
