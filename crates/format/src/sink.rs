//! The thread that writes the file, so that a slow disk does not hold up whoever fills batches.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::disk;

/// Bounds memory, and how long a batch can wait for the disk.
const QUEUED_BLOCKS: usize = 4;
/// A shorter write does not pay for reserving its room first.
const RESERVED_BYTES: usize = 512 << 10;

/// Bytes to append, in two parts, and then ranges to give back to the file system.
#[derive(Default)]
pub(crate) struct Block {
    pub head: Vec<u8>,
    pub pieces: Vec<u8>,
    pub holes: Vec<Range<u64>>,
    /// Dropped once the block is written, or never will be.
    pub waiter: Option<Sender<()>>,
}

pub(crate) struct Sink {
    blocks: Sender<Block>,
    spare: Receiver<Block>,
    thread: JoinHandle<io::Result<()>>,
}

impl Sink {
    pub fn start(mut file: File) -> io::Result<Self> {
        let (blocks, queued) = bounded::<Block>(QUEUED_BLOCKS);
        let (used, spare) = bounded(QUEUED_BLOCKS + 2);
        let thread = std::thread::Builder::new().name("argtape-write".into()).spawn(move || {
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
                block.waiter = None;
                block.head.clear();
                block.pieces.clear();
                let _ = used.try_send(block);
            }
            punched.map_err(|error| {
                io::Error::other(format!(
                    "the tape is whole, but evicted payloads could not be freed: {error}"
                ))
            })
        })?;
        Ok(Self { blocks, spare, thread })
    }

    /// An empty block, with the memory of a written one if there is any.
    pub fn spare(&self) -> Block {
        self.spare.try_recv().unwrap_or_default()
    }

    /// Waits while the queue is full. After a failure, drops the block: [`Sink::finish`] tells why.
    pub fn send(&self, block: Block) {
        let _ = self.blocks.send(block);
    }

    /// Waits for the blocks sent so far.
    pub fn wait(&self) {
        let (waiter, written) = bounded(0);
        self.send(Block { waiter: Some(waiter), ..Block::default() });
        let _ = written.recv();
    }

    /// Waits until everything is written.
    pub fn finish(self) -> io::Result<()> {
        drop(self.blocks);
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("the thread that writes the tape failed")))
    }
}
