//! Filling batches, and placing chunks in the file.

use std::io;
use std::ops::Range;

use argtape_abi::TaskId;
use argtape_model::Names;
use rangemap::RangeSet;

use super::location::{Form, Location};
use super::piece_buffer::PieceBytes;
use super::sink::{PendingWrite, Sink};
use crate::layout::chunk::{HEADER_BYTES, Header, kind};
use crate::layout::entry::{Entry, Position};
use crate::layout::framing;
use crate::layout::index::{ChunkRef, IdRanges};
use crate::layout::names::NameWriter;

/// A damaged batch costs all its entries, and reading one task decodes whole batches.
const BATCH_BYTES: usize = 64 << 10;
const BATCH_PIECE_BYTES: usize = 1 << 20;
const HEADER: usize = HEADER_BYTES as usize;
/// File systems free only whole blocks, and none has larger ones than this.
const LARGEST_BLOCK: u64 = 64 << 10;

pub(super) struct Batcher {
    sink: Sink,
    /// The file's length once everything sent is written.
    end: u64,
    /// `head` holds room for a chunk header and the entries, or nothing.
    pending: PendingWrite,
    task: Option<TaskId>,
    tasks: Vec<(u64, u64)>,
    names: NameWriter,
    index: Vec<ChunkRef>,
    /// Where each written batch's pieces lie.
    piece_areas: Vec<Range<u64>>,
    to_free: Vec<(Location, usize)>,
    freed: RangeSet<u64>,
}

impl Batcher {
    pub fn new(sink: Sink, end: u64) -> Self {
        Self {
            pending: sink.empty_write(),
            sink,
            end,
            task: None,
            tasks: Vec::new(),
            names: NameWriter::default(),
            index: Vec::new(),
            piece_areas: Vec::new(),
            to_free: Vec::new(),
            freed: RangeSet::new(),
        }
    }

    /// Adds an entry about `task`, or about the run, and sends the batch if it is then full.
    #[inline]
    pub fn push(&mut self, task: Option<TaskId>, entry: &Entry) {
        self.add(task, entry);
        self.flush_if_full();
    }

    /// Adds a task's names, in one batch with the strings that they use.
    pub fn push_names(&mut self, task: TaskId, names: &Names) {
        for entry in self.names.entries(names) {
            self.add(Some(task), &entry);
        }
        self.flush_if_full();
    }

    #[inline]
    fn open(&mut self) {
        if self.pending.head.is_empty() {
            self.pending.head.resize(HEADER, 0);
            self.pending.head.push(framing::FRAMED);
        }
    }

    #[inline]
    fn add(&mut self, task: Option<TaskId>, entry: &Entry) {
        self.open();
        if let Some(id) = task
            && task != self.task
        {
            framing::append(&Entry::Task(id.0), &mut self.pending.head);
            self.task = task;
            self.tasks.push((id.0, id.0));
        }
        framing::append(entry, &mut self.pending.head);
    }

    #[inline]
    fn flush_if_full(&mut self) {
        if self.pending.head.len() >= BATCH_BYTES || self.pending.pieces.len() >= BATCH_PIECE_BYTES {
            self.flush();
        }
    }

    /// Adds bytes to this batch. The entry that refers to their piece must be pushed next.
    pub fn store(&mut self, piece: impl PieceBytes) -> Location {
        let location = self.next_location();
        piece.append_to(&mut self.pending.pieces);
        location
    }

    /// Takes the place of that entry, for a piece to which only later ones will refer.
    pub fn end_unlisted_piece(&mut self) {
        self.open();
        self.flush_if_full();
    }

    /// Where the next bytes will be stored.
    pub fn next_location(&self) -> Location {
        Location {
            batch: self.piece_areas.len() as u32,
            offset: self.pending.pieces.len() as u32,
            form: Form::Plain,
        }
    }

    /// From the start of the file; `None` in this batch.
    pub fn offset(&self, location: Location) -> Option<u64> {
        self.piece_areas.get(location.batch as usize).map(|area| area.start + u64::from(location.offset))
    }

    /// How the next entry refers to a piece.
    pub fn position(&self, location: Location) -> Position {
        match (location.form, self.offset(location)) {
            (Form::Plain, None) => Position::Here(location.offset),
            (Form::Plain, Some(offset)) => Position::Earlier(offset),
            (Form::Patched, None) => Position::PatchedHere(location.offset),
            (Form::Patched, Some(offset)) => Position::PatchedEarlier(offset),
            (Form::Gathered, None) => Position::GatheredHere(location.offset),
            (Form::Gathered, Some(offset)) => Position::GatheredEarlier(offset),
        }
    }

    /// Gives a piece's bytes back, once the entries pushed so far are in the file.
    pub fn free(&mut self, location: Location, len: usize) {
        self.to_free.push((location, len));
    }

    pub fn flush(&mut self) {
        if self.pending.head.is_empty() && self.to_free.is_empty() {
            return;
        }
        let mut pending = std::mem::replace(&mut self.pending, self.sink.empty_write());
        if !pending.head.is_empty() {
            let header = Header::encode(self.end, kind::BATCH, &pending.head[HEADER..]);
            pending.head[..HEADER].copy_from_slice(&header);
            let tasks = IdRanges::covering(std::mem::take(&mut self.tasks));
            self.index.push(ChunkRef { offset: self.end, tasks });
            self.task = None;
            self.names.start_batch();
            if !pending.pieces.is_empty() {
                let offset = self.end + pending.head.len() as u64;
                pending.head.extend(Header::encode(offset, kind::PIECES, &pending.pieces));
            }
            let start = self.end + pending.head.len() as u64;
            self.end = start + pending.pieces.len() as u64;
            self.piece_areas.push(start..self.end);
        }
        pending.holes = self.holes();
        self.sink.send(pending);
    }

    /// The freed pieces' ranges, each widened over freed neighbours to whole blocks where it can be.
    fn holes(&mut self) -> Vec<Range<u64>> {
        let mut fresh = RangeSet::new();
        for (location, len) in self.to_free.drain(..) {
            let start = self.piece_areas[location.batch as usize].start + u64::from(location.offset);
            fresh.insert(start..start + len as u64);
            self.freed.insert(start..start + len as u64);
        }
        let widened = |hole: Range<u64>| {
            let free = self.freed.get(&hole.start).unwrap_or(&hole);
            free.start.max(hole.start.saturating_sub(LARGEST_BLOCK))..free.end.min(hole.end + LARGEST_BLOCK)
        };
        fresh.into_iter().map(widened).collect()
    }

    /// Appends a chunk after the batches so far, and returns its offset.
    pub fn chunk(&mut self, kind: u32, body: &[u8]) -> u64 {
        self.flush();
        let offset = self.end;
        self.append([&Header::encode(offset, kind, body)[..], body].concat());
        offset
    }

    pub fn append(&mut self, head: Vec<u8>) {
        self.end += head.len() as u64;
        self.sink.send(PendingWrite { head, ..PendingWrite::default() });
    }

    /// Returns once all so far can be read from the file, unless a write has failed.
    pub fn wait_for_the_file(&mut self) {
        self.flush();
        self.sink.wait();
    }

    pub fn take_index(&mut self) -> Vec<ChunkRef> {
        self.flush();
        std::mem::take(&mut self.index)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush();
        self.sink.finish()
    }
}
