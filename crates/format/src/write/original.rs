//! A read-only buffer that is stored once, and the records that refer to it.

use std::fs::File;
use std::ops::Range;

use argtape_model::{Buffer, Digest, PIECE_BYTES, PayloadState, Record, View};

use super::location::Location;
use super::piece_buffer::PieceBytes;
use super::retention::Owner;
use super::writer::Writer;
use crate::layout::chunk::ChunkFile;
use crate::layout::entry::{Content, Entry, OnceStatus, PieceRef, ViewCodes};
use crate::layout::recipe::{self, Gather, Recipe, SourcePiece};

const PIECE: u64 = PIECE_BYTES as u64;

/// The bytes of a whole buffer, as a tape holds them. Give it to [`Writer::drop_original`] in the end.
#[derive(Debug)]
pub struct Original {
    number: u64,
    buffer: Buffer,
    pieces: Vec<Piece>,
    bytes: u64,
    /// An entry has told of it.
    is_announced: bool,
}

#[derive(Debug, Clone, Copy)]
struct Piece {
    location: Location,
    digest: Digest,
    crc: u32,
}

impl Original {
    /// One with no bytes yet. No other of the same tape has its `number`.
    pub fn new(number: u64, buffer: Buffer) -> Self {
        Self { number, buffer, pieces: Vec::new(), bytes: 0, is_announced: false }
    }

    /// The buffer.
    pub fn buffer(&self) -> Buffer {
        self.buffer
    }

    /// Whether `record` is a view of these bytes, and not an empty one.
    pub fn holds(&self, record: &Record) -> bool {
        record.tensor().is_some_and(|tensor| {
            tensor.buffer.is_some_and(|buffer| buffer.identity() == self.buffer.identity())
                && tensor.view.bytes() > 0
                && tensor.view.span().end <= self.bytes
        })
    }
}

impl Writer {
    /// Adds the buffer's next piece. All but the last have [`PIECE_BYTES`] bytes.
    pub fn extend_original(&mut self, original: &mut Original, piece: impl PieceBytes) {
        let digest = piece.digest();
        let crc = crc32fast::hash(piece.bytes());
        original.bytes += piece.bytes().len() as u64;
        let location =
            self.store.put(&mut self.batcher, Owner::Original(original.number), piece, digest, None);
        original.pieces.push(Piece { location, digest, crc });
        self.batcher.end_unlisted_piece();
    }

    /// Writes a tensor whose bytes are those of `original`, which [holds](Original::holds) it.
    pub fn record_within(&mut self, record: &Record, original: &mut Original) {
        let view = match record.tensor() {
            Some(tensor) if original.holds(record) => &tensor.view,
            _ => return self.record(record),
        };
        if !original.is_announced {
            self.announce(original, OnceStatus::InUse);
        }
        self.tally.record(record);
        self.tally.payload(record.key(), PayloadState::Full, view.bytes());
        let owner = Owner::Task(record.task);
        if view.bytes() <= PIECE {
            let piece = self.piece_within(owner, original, view, 0);
            return self.batcher.push(Some(record.task), &Entry::of(record, Content::Piece(piece)));
        }
        self.batcher.push(Some(record.task), &Entry::of(record, Content::Streamed));
        for index in 0..view.bytes().div_ceil(PIECE) {
            let piece = self.piece_within(owner, original, view, index * PIECE);
            let entry = Entry::Piece { slot: record.slot.get(), stage: record.stage as u8, index, piece };
            self.batcher.push(Some(record.task), &entry);
        }
    }

    fn piece_within(&mut self, owner: Owner, original: &Original, view: &View, from: u64) -> PieceRef {
        let len = (view.bytes() - from).min(PIECE);
        let run = view.runs_of(from, len).next().filter(|run| run.end - run.start == len);
        if let Some(run) = &run
            && run.start.is_multiple_of(PIECE)
            && (len == PIECE || run.end == original.bytes)
        {
            let piece = original.pieces[(run.start / PIECE) as usize];
            self.store.hold(owner, piece.location);
            return self.reference(piece);
        }
        let reach = run.unwrap_or_else(|| reach(view, from..from + len));
        let first = reach.start / PIECE;
        let pieces = &original.pieces[first as usize..reach.end.div_ceil(PIECE) as usize];
        if pieces.iter().any(|piece| self.batcher.offset(piece.location).is_none()) {
            self.batcher.flush();
        }
        let sources =
            pieces.iter().map(|&it| SourcePiece { piece: self.reference(it), crc: it.crc }).collect();
        let gather = Gather { view: ViewCodes::of(view), from, buffer_bytes: original.bytes, first, sources };
        let locations = pieces.iter().map(|piece| piece.location);
        let location = self.store.put_gathered(&mut self.batcher, owner, &Recipe::Gather(gather), locations);
        PieceRef { at: self.batcher.position(location), digest: 0 }
    }

    fn reference(&self, piece: Piece) -> PieceRef {
        PieceRef { at: self.batcher.position(piece.location), digest: piece.digest.0 }
    }

    /// The buffer was held against `original`, and these bytes of it have changed, if any.
    pub fn checked_again(&mut self, original: &mut Original, changed: Option<Range<u64>>) {
        let status =
            changed.map_or(OnceStatus::Unchanged, |bytes| OnceStatus::Changed(bytes.start, bytes.end));
        self.announce(original, status);
    }

    /// It goes among the records, so that a tape which is cut has none of them without it.
    fn announce(&mut self, original: &mut Original, status: OnceStatus) {
        let Original { number, buffer, .. } = *original;
        original.is_announced = true;
        self.unconfirmed.apply(number, buffer, status);
        self.batcher.push(None, &Entry::TakenOnce { number, buffer: buffer.into(), status });
    }

    /// The bytes of the buffer, from the first to the last, in which `now` differs from piece `index`.
    /// If the tape cannot be read back, as a pipe cannot, that is all of a piece that differs.
    pub fn changed_bytes(
        &mut self,
        original: &Original,
        index: u64,
        now: impl PieceBytes,
    ) -> Option<Range<u64>> {
        let &piece = original.pieces.get(index as usize).filter(|piece| piece.digest != now.digest())?;
        let now = now.bytes();
        let exact = self.read_back(piece, now.len()).and_then(|before| {
            let pairs = || before.iter().zip(now);
            Some(pairs().position(|(a, b)| a != b)?..pairs().rposition(|(a, b)| a != b)? + 1)
        });
        let changed = exact.unwrap_or(0..now.len());
        Some(index * PIECE + changed.start as u64..index * PIECE + changed.end as u64)
    }

    fn read_back(&mut self, piece: Piece, len: usize) -> Option<Vec<u8>> {
        self.batcher.wait_for_the_file();
        if !self.path.is_file() {
            return None;
        }
        let file = File::open(&self.path).ok()?;
        let mut bytes = vec![0; len];
        let file_bytes = file.metadata().ok()?.len();
        let file = ChunkFile::new(file, file_bytes);
        let is_read = recipe::read_earlier(&file, self.reference(piece).at, &mut bytes).ok()?;
        (is_read && Digest::of(&bytes) == piece.digest).then_some(bytes)
    }

    /// No more records will refer to `original`, so `--keep-last` may free it.
    pub fn drop_original(&mut self, original: Original) {
        let unused =
            self.store.retention.as_mut().and_then(|it| it.release(Owner::Original(original.number)));
        self.store.free(&mut self.batcher, unused.unwrap_or_default());
    }
}

/// Bytes of the buffer that hold these of the view's payload: those of the outermost rows in which they lie.
fn reach(view: &View, payload: Range<u64>) -> Range<u64> {
    let span = view.span();
    let Some((&rows, &stride)) = view.shape().iter().zip(view.strides()).find(|&(&len, _)| len > 1) else {
        return span;
    };
    let row_bytes = view.bytes() / u64::from(rows);
    let step = u64::from(stride) * view.dtype().size() as u64;
    let rows_after = u64::from(rows) - payload.end.div_ceil(row_bytes);
    span.start + payload.start / row_bytes * step..span.end - rows_after * step
}
