//! The thread that writes the file, so that a slow disk does not hold up whoever fills batches.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;

use crate::disk;
use crate::piece_buffer::PieceBuffer;

/// Bounds memory, and how long a batch can wait for the disk.
const QUEUED_BLOCKS: usize = 4;
/// A shorter write does not pay for reserving its room first.
const RESERVED_BYTES: usize = 512 << 10;

/// Bytes to append, in two parts, and then ranges to give back to the file system.
#[derive(Default)]
pub(crate) struct Block {
    pub head: Vec<u8>,
    pub pieces: PieceBuffer,
    pub holes: Vec<Range<u64>>,
    /// Dropped once the block is written, or never will be.
    pub _waiter: Option<Sender<()>>,
    /// It is from [`Sink::empty_block`], and goes back there.
    pub is_reused: bool,
}

pub(crate) struct Sink {
    blocks: Sender<Block>,
    /// Written blocks. The last is the likeliest to be in a cache still.
    pool: Arc<Mutex<Vec<Block>>>,
    thread: JoinHandle<io::Result<()>>,
}

/// Ends at the first write that fails.
fn write_blocks(mut file: File, queued: &Receiver<Block>, pool: &Mutex<Vec<Block>>) -> io::Result<()> {
    let mut punched = Ok(());
    let reserves = disk::gains_by_reserving(&file);
    for mut block in queued {
        if reserves && block.pieces.len() >= RESERVED_BYTES {
            disk::reserve(&file, (block.head.len() + block.pieces.len()) as u64);
        }
        file.write_all(&block.head)?;
        file.write_all(&block.pieces)?;
        for hole in block.holes.drain(..) {
            punched = punched.and_then(|()| disk::punch(&file, hole));
        }
        if block.is_reused {
            block.head.clear();
            block.pieces.clear();
            pool.lock().push(block);
        }
    }
    punched.map_err(|error| {
        io::Error::other(format!("the tape is whole, but evicted payloads could not be freed: {error}"))
    })
}

impl Sink {
    pub fn start(file: File) -> io::Result<Self> {
        let (blocks, queued) = bounded::<Block>(QUEUED_BLOCKS);
        let pool = Arc::<Mutex<Vec<Block>>>::default();
        let writers_pool = pool.clone();
        let thread = std::thread::Builder::new().name("argtape-write".into()).spawn(move || {
            let written = write_blocks(file, &queued, &writers_pool);
            // The channel would keep what is queued after a failure, and whoever waits for it would wait for ever.
            queued.iter().for_each(drop);
            written
        })?;
        Ok(Self { blocks, pool, thread })
    }

    /// An empty block, with the memory of a written one if there is any.
    pub fn empty_block(&self) -> Block {
        self.pool.lock().pop().unwrap_or(Block { is_reused: true, ..Block::default() })
    }

    /// Waits while the queue is full. After a failure, drops the block: [`Sink::finish`] tells why.
    pub fn send(&self, block: Block) {
        let _ = self.blocks.send(block);
    }

    /// Waits for the blocks sent so far.
    pub fn wait(&self) {
        let (waiter, written) = bounded(0);
        self.send(Block { _waiter: Some(waiter), ..Block::default() });
        let _ = written.recv();
    }

    /// Waits until everything is written.
    pub fn finish(self) -> io::Result<()> {
        drop(self.blocks);
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("the thread that writes the tape failed")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_ends_when_the_disk_is_full() {
        let sink = Sink::start(File::create("/dev/full").unwrap()).unwrap();
        sink.send(Block { head: vec![1], ..Block::default() });
        sink.wait();
        assert_eq!(sink.finish().unwrap_err().kind(), io::ErrorKind::StorageFull);
    }
}
