//! Blocks of a file that were read lately. A system call for each small payload would cost more than all else.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use parking_lot::Mutex;

const BLOCK_BYTES: u64 = 8 << 10;
/// A longer read goes to the file.
const MAX_READ_BYTES: usize = 1 << 10;
/// A block has one place, by its number.
const PLACES: u64 = 61;

#[derive(Debug, Default)]
struct Block {
    start: u64,
    bytes: Vec<u8>,
}

#[derive(Debug)]
pub(crate) struct ReadCache(Box<[Mutex<Block>]>);

impl Default for ReadCache {
    fn default() -> Self {
        Self((0..PLACES).map(|_| Mutex::default()).collect())
    }
}

impl ReadCache {
    /// As [`FileExt::read_exact_at`].
    pub fn read(&self, file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let start = offset - offset % BLOCK_BYTES;
        let within = (offset - start) as usize..(offset - start) as usize + bytes.len();
        if bytes.len() > MAX_READ_BYTES || within.end > BLOCK_BYTES as usize {
            return file.read_exact_at(bytes, offset);
        }
        let mut block = self.0[(start / BLOCK_BYTES % PLACES) as usize].lock();
        if block.start != start || block.bytes.is_empty() {
            block.start = start;
            block.bytes.resize(BLOCK_BYTES as usize, 0);
            // What fails here is tried again below, and reported.
            let len = file.read_at(&mut block.bytes, start).unwrap_or(0);
            block.bytes.truncate(len);
        }
        match block.bytes.get(within) {
            Some(held) => bytes.copy_from_slice(held),
            None => file.read_exact_at(bytes, offset)?,
        }
        Ok(())
    }
}
