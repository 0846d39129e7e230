//! Turning a tensor's bytes, as they arrive, into pieces or a fingerprint.

use argtape_abi::shared::frame;
use argtape_format::{PieceBytes, Stream, Writer};
use argtape_model::{Cause, Digest, Fingerprint, PIECE_BYTES, Payload, Record, Value};
use argtape_numeric::Stats;

use crate::piece::Piece;

/// The cap on stored bytes.
pub(crate) struct Budget {
    cap: Option<u64>,
    /// Bytes promised to payloads that are still arriving.
    reserved: u64,
    /// How many payloads it has turned into fingerprints.
    pub refused: u64,
}

impl Budget {
    pub fn new(cap: Option<u64>) -> Self {
        Self { cap, reserved: 0, refused: 0 }
    }

    fn fits(&self, writer: &Writer, bytes: u64) -> bool {
        self.cap.is_none_or(|cap| {
            writer.stored_bytes().saturating_add(self.reserved).saturating_add(bytes) <= cap
        })
    }

    /// Promises room to bytes that are on their way, if there is any.
    pub fn reserve(&mut self, writer: &Writer, bytes: u64) -> bool {
        let reserved = self.reserved.checked_add(bytes).filter(|_| self.fits(writer, bytes));
        self.reserved = reserved.unwrap_or(self.reserved);
        reserved.is_some()
    }

    /// Takes back a promise, for bytes that are stored now or will not come.
    pub fn release(&mut self, bytes: u64) {
        self.reserved -= bytes;
    }
}

/// Writes `record` with this in place of its bytes.
pub(crate) fn write_without_bytes(writer: &mut Writer, mut record: Record, payload: Payload) {
    if let Value::Tensor(tensor) = &mut record.value {
        tensor.payload = payload;
    }
    writer.record(&record);
}

fn fingerprint(digest: Digest, stats: &Stats) -> Payload {
    Payload::Fingerprint(Fingerprint::new(digest, stats.range(), stats.nan(), stats.inf()))
}

/// Writes a record whose whole payload is this one piece.
pub(crate) fn write_whole(
    writer: &mut Writer,
    budget: &mut Budget,
    record: Record,
    piece: impl PieceBytes,
    keep: bool,
) {
    let digest = piece.digest();
    let len = piece.bytes().len();
    if keep && (budget.fits(writer, len as u64) || writer.holds(digest, len)) {
        return writer.record_whole(&record, piece, digest);
    }
    budget.refused += u64::from(keep);
    let mut stats = Stats::without_mean(record.dtype());
    stats.update(piece.bytes());
    write_without_bytes(writer, record, fingerprint(digest, &stats));
}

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
    pub fn begin(
        writer: &mut Writer,
        budget: &mut Budget,
        record: Record,
        promised: u64,
        shortfall: Cause,
        keep: bool,
    ) -> Self {
        let size = record.tensor().map_or(0, |tensor| tensor.view.bytes());
        let (handling, reserved) = if size <= PIECE_BYTES as u64 {
            (Handling::Undecided { keep }, 0)
        } else if keep && budget.fits(writer, promised) {
            (Handling::Stored(writer.begin(&record)), promised)
        } else {
            budget.refused += u64::from(keep);
            (Handling::Fingerprinted { pieces: Vec::new(), stats: Stats::without_mean(record.dtype()) }, 0)
        };
        budget.reserved += reserved;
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
    pub fn advance(&mut self, writer: &mut Writer, budget: &mut Budget, piece: &mut Piece, len: usize) {
        self.received += len as u64;
        if piece.room() == 0 && !self.is_complete() {
            self.pass_on(writer, budget, piece);
        }
    }

    fn pass_on(&mut self, writer: &mut Writer, budget: &mut Budget, piece: &mut Piece) {
        match &mut self.handling {
            Handling::Undecided { .. } => return,
            Handling::Stored(stream) => {
                self.reserved -= piece.bytes().len() as u64;
                budget.reserved -= piece.bytes().len() as u64;
                writer.piece(stream, &mut *piece);
            }
            Handling::Fingerprinted { pieces, stats } => {
                pieces.push(piece.digest());
                stats.update(piece.bytes());
            }
        }
        piece.clear();
    }

    /// Ends the payload. `interruption` is the cause if fewer bytes came than were promised.
    pub fn end(mut self, writer: &mut Writer, budget: &mut Budget, piece: &mut Piece, interruption: Cause) {
        self.pass_on(writer, budget, piece);
        budget.reserved -= self.reserved;
        let whole = self.received == self.size;
        let lost = Payload::Lost(if self.is_complete() { self.shortfall } else { interruption });
        match self.handling {
            Handling::Undecided { keep } if whole => {
                write_whole(writer, budget, self.record, &mut *piece, keep)
            }
            Handling::Undecided { keep: true } if budget.fits(writer, piece.bytes().len() as u64) => {
                let mut stream = writer.begin(&self.record);
                writer.piece(&mut stream, &mut *piece);
                writer.end(stream, &lost);
            }
            Handling::Stored(stream) => writer.end(stream, &lost),
            Handling::Fingerprinted { pieces, stats } if whole => {
                write_without_bytes(writer, self.record, fingerprint(Digest::of_pieces(pieces), &stats));
            }
            _ => write_without_bytes(writer, self.record, lost),
        }
        piece.clear();
    }
}
