//! The tape's writer, with the cap on the payload bytes that it stores.

use argtape_format::{PieceBytes, Writer};
use argtape_model::{Digest, Fingerprint, Payload, Record, Value};
use argtape_numeric::Stats;

pub(crate) struct Store {
    pub writer: Writer,
    budget: Option<u64>,
    /// Bytes promised to payloads that are still arriving.
    reserved: u64,
    /// How many payloads the budget has turned into fingerprints.
    pub refused: u64,
}

impl Store {
    pub fn new(writer: Writer, budget: Option<u64>) -> Self {
        Self { writer, budget, reserved: 0, refused: 0 }
    }

    pub fn has_room(&self, bytes: u64) -> bool {
        let Some(promised) = self.reserved.checked_add(bytes) else { return false };
        self.budget.is_none_or(|budget| self.writer.stored_bytes().saturating_add(promised) <= budget)
    }

    /// Promises room to bytes that are on their way, if there is any.
    pub fn reserve(&mut self, bytes: u64) -> bool {
        let has_room = self.has_room(bytes);
        if has_room {
            self.reserved += bytes;
        }
        has_room
    }

    /// Takes back a promise, for bytes that are stored now or will not come.
    pub fn release(&mut self, bytes: u64) {
        self.reserved -= bytes;
    }

    /// Writes a record whose whole payload is this one piece.
    pub fn write_whole(&mut self, record: Record, piece: impl PieceBytes, keep: bool) {
        let digest = piece.digest();
        let len = piece.bytes().len();
        if keep && (self.has_room(len as u64) || self.writer.holds(digest, len)) {
            return self.writer.record_whole(&record, piece, digest);
        }
        if keep {
            self.refused += 1;
        }
        let mut stats = Stats::without_mean(record.dtype());
        stats.update(piece.bytes());
        self.write_fingerprint(record, digest, &stats);
    }

    pub fn write_fingerprint(&mut self, record: Record, digest: Digest, stats: &Stats) {
        let fingerprint = Fingerprint::new(digest, stats.range(), stats.nan(), stats.inf());
        self.write_without_bytes(record, Payload::Fingerprint(fingerprint));
    }

    /// Writes `record` with this in place of its bytes.
    pub fn write_without_bytes(&mut self, mut record: Record, payload: Payload) {
        if let Value::Tensor(tensor) = &mut record.value {
            tensor.payload = payload;
        }
        self.writer.record(&record);
    }
}
