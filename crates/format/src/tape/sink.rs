//! The thread that writes the file, so that a slow disk does not hold up whoever fills batches.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, bounded};

/// Bounds memory, and how long a batch can wait for the disk.
const QUEUED_BLOCKS: usize = 4;

/// Bytes to append, in two parts, and then ranges to give back to the file system.
#[derive(Default)]
pub(super) struct Block {
    pub head: Vec<u8>,
    pub pieces: Vec<u8>,
    pub holes: Vec<Range<u64>>,
}

pub(super) struct Sink {
    blocks: Sender<Block>,
    spare: Receiver<Block>,
    failed: Arc<AtomicBool>,
    thread: JoinHandle<io::Result<()>>,
}

impl Sink {
    pub fn start(mut file: File) -> io::Result<Self> {
        let (blocks, queued) = bounded::<Block>(QUEUED_BLOCKS);
        let (used, spare) = bounded(QUEUED_BLOCKS + 2);
        let failed = Arc::new(AtomicBool::new(false));
        let flag = failed.clone();
        let thread = std::thread::Builder::new().name("argtape-write".into()).spawn(move || {
            let mut punched = Ok(());
            for mut block in queued {
                let written = file.write_all(&block.head).and_then(|()| file.write_all(&block.pieces));
                written.inspect_err(|_| flag.store(true, Relaxed))?;
                for hole in block.holes.drain(..) {
                    punched = punched.and_then(|()| punch(&file, hole));
                }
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
        Ok(Self { blocks, spare, failed, thread })
    }

    /// An empty block, with the memory of a written one if there is any.
    pub fn spare(&self) -> Block {
        self.spare.try_recv().unwrap_or_default()
    }

    /// Waits while the queue is full. After a failure, drops the block: [`Sink::finish`] tells why.
    pub fn send(&self, block: Block) {
        let _ = self.blocks.send(block);
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }

    /// Waits until everything is written.
    pub fn finish(self) -> io::Result<()> {
        drop(self.blocks);
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("the thread that writes the tape failed")))
    }
}

#[cfg(target_os = "linux")]
fn punch(file: &File, hole: Range<u64>) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    // SAFETY: the call takes only integers, and the descriptor stays open while `file` is borrowed.
    let status =
        unsafe { libc::fallocate(file.as_raw_fd(), mode, hole.start as _, (hole.end - hole.start) as _) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(not(target_os = "linux"))]
fn punch(_file: &File, _hole: Range<u64>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
