//! The thread that writes the file, so that a slow disk does not hold up whoever fills batches.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;

use super::disk;
use super::piece_buffer::PieceBuffer;

/// Bounds memory, and how long a batch can wait for the disk.
const QUEUED_WRITES: usize = 4;
/// A shorter write does not pay for reserving its room first.
const RESERVED_BYTES: usize = 512 << 10;

/// Bytes to append, in two parts, and then ranges to give back to the file system.
#[derive(Default)]
pub(super) struct PendingWrite {
    pub head: Vec<u8>,
    pub pieces: PieceBuffer,
    pub holes: Vec<Range<u64>>,
    /// Dropped once it is written, or never will be.
    pub _waiter: Option<Sender<()>>,
    /// It is from [`Sink::empty_write`], and goes back there.
    pub is_reused: bool,
}

pub(super) struct Sink {
    queue: Sender<PendingWrite>,
    /// Those that are written. The last is the likeliest to be in a cache still.
    pool: Arc<Mutex<Vec<PendingWrite>>>,
    thread: JoinHandle<io::Result<()>>,
}

/// Ends at the first write that fails.
fn write_queued(
    mut file: File,
    queued: &Receiver<PendingWrite>,
    pool: &Mutex<Vec<PendingWrite>>,
) -> io::Result<()> {
    let mut punched = Ok(());
    let reserves = disk::gains_by_reserving(&file);
    for mut pending in queued {
        if reserves && pending.pieces.len() >= RESERVED_BYTES {
            disk::reserve(&file, (pending.head.len() + pending.pieces.len()) as u64);
        }
        file.write_all(&pending.head)?;
        file.write_all(&pending.pieces)?;
        for hole in pending.holes.drain(..) {
            punched = punched.and_then(|()| disk::punch(&file, hole));
        }
        if pending.is_reused {
            pending.head.clear();
            pending.pieces.clear();
            pool.lock().push(pending);
        }
    }
    punched.map_err(|error| {
        io::Error::other(format!("the tape is whole, but evicted payloads could not be freed: {error}"))
    })
}

impl Sink {
    pub fn start(file: File) -> io::Result<Self> {
        let (queue, queued) = bounded::<PendingWrite>(QUEUED_WRITES);
        let pool = Arc::<Mutex<Vec<PendingWrite>>>::default();
        let writers_pool = pool.clone();
        let thread = std::thread::Builder::new().name("argtape-write".into()).spawn(move || {
            let written = write_queued(file, &queued, &writers_pool);
            // The channel would keep what is queued after a failure, and whoever waits for it would wait for ever.
            queued.iter().for_each(drop);
            written
        })?;
        Ok(Self { queue, pool, thread })
    }

    /// An empty write, with the memory of a finished one if there is any.
    pub fn empty_write(&self) -> PendingWrite {
        self.pool.lock().pop().unwrap_or(PendingWrite { is_reused: true, ..PendingWrite::default() })
    }

    /// Waits while the queue is full. After a failure, drops the write: [`Sink::finish`] tells why.
    pub fn send(&self, pending: PendingWrite) {
        let _ = self.queue.send(pending);
    }

    /// Waits for the writes sent so far.
    pub fn wait(&self) {
        let (waiter, written) = bounded(0);
        self.send(PendingWrite { _waiter: Some(waiter), ..PendingWrite::default() });
        let _ = written.recv();
    }

    /// Waits until everything is written.
    pub fn finish(self) -> io::Result<()> {
        drop(self.queue);
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("the thread that writes the tape failed")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_ends_when_the_disk_is_full() {
        let sink = Sink::start(File::create("/dev/full").unwrap()).unwrap();
        sink.send(PendingWrite { head: vec![1], ..PendingWrite::default() });
        sink.wait();
        assert_eq!(sink.finish().unwrap_err().kind(), io::ErrorKind::StorageFull);
    }
}
