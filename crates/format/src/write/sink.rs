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
const QUEUED_PARCELS: usize = 4;
/// A shorter write does not pay for reserving its room first.
const RESERVED_BYTES: usize = 512 << 10;

/// Bytes to append, in two parts, and then ranges to give back to the file system.
#[derive(Default)]
pub(super) struct Parcel {
    pub head: Vec<u8>,
    pub pieces: PieceBuffer,
    pub holes: Vec<Range<u64>>,
    /// Dropped once the parcel is written, or never will be.
    pub _waiter: Option<Sender<()>>,
    /// It is from [`Sink::empty_parcel`], and goes back there.
    pub is_reused: bool,
}

pub(super) struct Sink {
    parcels: Sender<Parcel>,
    /// Written parcels. The last is the likeliest to be in a cache still.
    pool: Arc<Mutex<Vec<Parcel>>>,
    thread: JoinHandle<io::Result<()>>,
}

/// Ends at the first write that fails.
fn write_parcels(mut file: File, queued: &Receiver<Parcel>, pool: &Mutex<Vec<Parcel>>) -> io::Result<()> {
    let mut punched = Ok(());
    let reserves = disk::gains_by_reserving(&file);
    for mut parcel in queued {
        if reserves && parcel.pieces.len() >= RESERVED_BYTES {
            disk::reserve(&file, (parcel.head.len() + parcel.pieces.len()) as u64);
        }
        file.write_all(&parcel.head)?;
        file.write_all(&parcel.pieces)?;
        for hole in parcel.holes.drain(..) {
            punched = punched.and_then(|()| disk::punch(&file, hole));
        }
        if parcel.is_reused {
            parcel.head.clear();
            parcel.pieces.clear();
            pool.lock().push(parcel);
        }
    }
    punched.map_err(|error| {
        io::Error::other(format!("the tape is whole, but evicted payloads could not be freed: {error}"))
    })
}

impl Sink {
    pub fn start(file: File) -> io::Result<Self> {
        let (parcels, queued) = bounded::<Parcel>(QUEUED_PARCELS);
        let pool = Arc::<Mutex<Vec<Parcel>>>::default();
        let writers_pool = pool.clone();
        let thread = std::thread::Builder::new().name("argtape-write".into()).spawn(move || {
            let written = write_parcels(file, &queued, &writers_pool);
            // The channel would keep what is queued after a failure, and whoever waits for it would wait for ever.
            queued.iter().for_each(drop);
            written
        })?;
        Ok(Self { parcels, pool, thread })
    }

    /// An empty parcel, with the memory of a written one if there is any.
    pub fn empty_parcel(&self) -> Parcel {
        self.pool.lock().pop().unwrap_or(Parcel { is_reused: true, ..Parcel::default() })
    }

    /// Waits while the queue is full. After a failure, drops the parcel: [`Sink::finish`] tells why.
    pub fn send(&self, parcel: Parcel) {
        let _ = self.parcels.send(parcel);
    }

    /// Waits for the parcels sent so far.
    pub fn wait(&self) {
        let (waiter, written) = bounded(0);
        self.send(Parcel { _waiter: Some(waiter), ..Parcel::default() });
        let _ = written.recv();
    }

    /// Waits until everything is written.
    pub fn finish(self) -> io::Result<()> {
        drop(self.parcels);
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("the thread that writes the tape failed")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_ends_when_the_disk_is_full() {
        let sink = Sink::start(File::create("/dev/full").unwrap()).unwrap();
        sink.send(Parcel { head: vec![1], ..Parcel::default() });
        sink.wait();
        assert_eq!(sink.finish().unwrap_err().kind(), io::ErrorKind::StorageFull);
    }
}
