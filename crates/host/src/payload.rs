//! Turning a tensor's bytes, as they arrive, into pieces or a fingerprint.

use argtape_abi::shared::frame;
use argtape_format::{PieceBytes, Stream};
use argtape_model::{Cause, Digest, PIECE_BYTES, Payload, Record};
use argtape_numeric::Stats;

use crate::piece::Piece;
use crate::store::Store;

enum Handling {
    /// It has at most one piece, so the choice waits until that is here.
    Undecided {
        keep: bool,
    },
    Stored(Stream),
    Fingerprinted {
        pieces: Vec<Digest>,
        stats: Stats,
    },
}

/// A payload that takes more than one frame.
pub(crate) struct Arriving {
    record: Record,
    handling: Handling,
    size: u64,
    promised: u64,
    /// Why fewer than `size` bytes are promised.
    shortfall: Cause,
    received: u64,
    reserved: u64,
}

impl Arriving {
    pub fn begin(store: &mut Store, record: Record, promised: u64, shortfall: Cause, keep: bool) -> Self {
        let size = record.tensor().map_or(0, |tensor| tensor.view.bytes());
        let (handling, reserved) = if size <= PIECE_BYTES as u64 {
            (Handling::Undecided { keep }, 0)
        } else if keep && store.reserve(promised) {
            (Handling::Stored(store.writer.begin(&record)), promised)
        } else {
            if keep {
                store.refused += 1;
            }
            (Handling::Fingerprinted { pieces: Vec::new(), stats: Stats::without_mean(record.dtype()) }, 0)
        };
        Self { record, handling, size, promised, shortfall, received: 0, reserved }
    }

    /// The frame that comes next, and how many bytes are still to come.
    pub fn awaited(&self) -> (frame::Data, u64) {
        (frame::Data { task: self.record.task.0, offset: self.received }, self.promised - self.received)
    }

    fn is_complete(&self) -> bool {
        self.received == self.promised
    }

    /// `piece` has grown by `len` bytes.
    pub fn advance(&mut self, store: &mut Store, piece: &mut Piece, len: usize) {
        self.received += len as u64;
        if piece.room() == 0 && !self.is_complete() {
            self.pass_on(store, piece);
        }
    }

    fn pass_on(&mut self, store: &mut Store, piece: &mut Piece) {
        match &mut self.handling {
            Handling::Undecided { .. } => return,
            Handling::Stored(stream) => {
                self.reserved -= piece.bytes().len() as u64;
                store.release(piece.bytes().len() as u64);
                store.writer.piece(stream, &mut *piece);
            }
            Handling::Fingerprinted { pieces, stats } => {
                pieces.push(piece.digest());
                stats.update(piece.bytes());
            }
        }
        piece.clear();
    }

    /// Ends the payload. `interruption` is the cause if fewer bytes came than were promised.
    pub fn end(mut self, store: &mut Store, piece: &mut Piece, interruption: Cause) {
        self.pass_on(store, piece);
        store.release(self.reserved);
        let whole = self.received == self.size;
        let lost = Payload::Lost(if self.is_complete() { self.shortfall } else { interruption });
        match self.handling {
            Handling::Undecided { keep } if whole => store.write_whole(self.record, &mut *piece, keep),
            Handling::Undecided { keep: true } if store.has_room(piece.bytes().len() as u64) => {
                let mut stream = store.writer.begin(&self.record);
                store.writer.piece(&mut stream, &mut *piece);
                store.writer.end(stream, &lost);
            }
            Handling::Stored(stream) => store.writer.end(stream, &lost),
            Handling::Fingerprinted { pieces, stats } if whole => {
                store.write_fingerprint(self.record, Digest::of_pieces(pieces), &stats);
            }
            _ => store.write_without_bytes(self.record, lost),
        }
        piece.clear();
    }
}
