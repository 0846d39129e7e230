//! Writing a tape.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use argtape_abi::comm::Event;
use argtape_abi::{DeviceAddr, Slot, Stage, TaskId};
use argtape_model::{
    Cause, Damage, Deps, Digest, Error, Meta, Names, PIECE_BYTES, Payload, PayloadState, Record, Result,
    Span, Summary, Task, TaskState, text,
};

use super::batcher::Batcher;
use super::blocks::Repeat;
use super::create::create;
use super::piece_buffer::PieceBytes;
use super::retention::{Owner, Retention};
use super::sink::Sink;
use super::store::Store;
use super::tally::Tally;
use crate::layout::chunk::{FILE_HEADER_BYTES, Header, file_header, kind};
use crate::layout::codec;
use crate::layout::entry::{Content, Entry, IDS_PER_ENTRY, PieceRef, cause_code, distances};
use crate::layout::index::{BATCHES_PER_PAGE, ChunkRef};
use crate::layout::joins::{CopiedJoins, Members};
use crate::layout::meta::MetaChunk;
use crate::layout::summary::SummaryChunk;
use crate::layout::unconfirmed::UnconfirmedParts;

const MAX_NAMED_BUFFERS: usize = 10_000;
const MAX_REMARKS: usize = 100;

/// Appends tasks and records to a new tape.
///
/// To convert a capture, call [`Writer::copy_task`] for each task. A recorder instead calls [`Writer::submitted`],
/// [`Writer::record`] and the others as things happen, in any order between tasks.
///
/// Once a write has failed, the rest is dropped and [`Writer::close`] gives the cause. A writer that is dropped
/// leaves a tape that opens and says that it is incomplete.
pub struct Writer {
    pub(super) path: PathBuf,
    pub(super) batcher: Batcher,
    pub(super) store: Store,
    pub(super) tally: Tally,
    pub(super) unconfirmed: UnconfirmedParts,
    joins: CopiedJoins,
    summary: Summary,
    /// How many buffers the file has named, if the meta has changed since.
    meta_changed: Option<usize>,
}

/// A payload that is being written piece by piece. Give it to [`Writer::end`].
#[derive(Debug)]
#[must_use]
pub struct Stream {
    task: TaskId,
    slot: Slot,
    stage: Stage,
    expected: u64,
    bytes: u64,
    repeat: Option<Repeat>,
}

impl Writer {
    /// Starts a tape at `path`, in place. An existing file is replaced only with `force`, and never
    /// while another run writes it.
    pub fn create(path: &Path, mut meta: Meta, force: bool) -> Result<Self> {
        meta.buffers.truncate(MAX_NAMED_BUFFERS);
        meta.sanitize();
        let body = codec::to_vec(&MetaChunk::of(&meta, 0));
        let start =
            [&file_header()[..], &Header::encode(FILE_HEADER_BYTES, kind::META, &body), &body].concat();
        let len = start.len();
        let (file, unwritten) = create(path, force, start)?;
        let mut batcher =
            Batcher::new(Sink::start(file).map_err(Error::io(path))?, (len - unwritten.len()) as u64);
        batcher.append(unwritten);
        let mut summary = Summary::default();
        summary.format = "tape";
        summary.meta = meta;
        summary.complete = true;
        summary.checksums = true;
        Ok(Self {
            path: path.to_owned(),
            batcher,
            store: Store::default(),
            unconfirmed: UnconfirmedParts::default(),
            joins: CopiedJoins::default(),
            tally: Tally::default(),
            summary,
            meta_changed: None,
        })
    }

    /// Keeps the payloads of only the last `tasks` completed tasks, and of unfinished ones.
    #[must_use]
    pub fn keeping_last(mut self, tasks: NonZeroU64) -> Self {
        self.store.retention = Some(Retention::new(tasks));
        self
    }

    /// The run's names and settings. Changes reach the file at the next flush; buffers may only be added.
    pub fn meta_mut(&mut self) -> &mut Meta {
        let meta = &mut self.summary.meta;
        meta.buffers.truncate(MAX_NAMED_BUFFERS);
        meta.notes.truncate(MAX_REMARKS);
        self.meta_changed.get_or_insert(meta.buffers.len());
        meta
    }

    /// Payload bytes in the file, after sharing and eviction.
    pub fn stored_bytes(&self) -> u64 {
        self.store.bytes
    }

    /// Writes what is known of `task` when it is submitted: kernels, counts, dependencies and names.
    pub fn submitted(&mut self, task: &Task) {
        let Task { id, kernels, blocks, tensors, scalars, submitted: seq, early_dispatch, .. } = *task;
        let has_events = task.state != TaskState::Unknown;
        let entry = Entry::Submit {
            seq,
            kernels: kernels.into(),
            blocks,
            tensors,
            scalars,
            early_dispatch,
            has_events,
        };
        self.batcher.push(Some(id), &entry);
        if let Some(deps) = &task.deps {
            self.copy_deps(id, deps);
        }
        if let Some(names) = &task.names {
            self.named(id, names);
        }
        let open = self.tally.task(id);
        open.task.names = task.names.clone();
        open.task.kernels = kernels;
        open.task.tensors = tensors;
        open.task.scalars = scalars;
        open.described = true;
        self.close_if_whole(id);
    }

    /// Replaces the names of a task that was submitted, even a completed one. Its operator must stay the same.
    pub fn named(&mut self, task: TaskId, names: &Names) {
        self.batcher.push_names(task, names);
    }

    /// Adds dependencies to a task.
    pub fn dependencies(&mut self, task: TaskId, deps: &[TaskId]) {
        if deps.is_empty() {
            // Without an entry, they would be read as unknown.
            self.batcher.push(Some(task), &Entry::Deps(Vec::new()));
        }
        for part in deps.chunks(IDS_PER_ENTRY) {
            self.batcher.push(Some(task), &Entry::Deps(distances(task, part)));
        }
    }

    /// Adds tasks and earlier joins to join `number`, for which `task` is the first to wait. A tape takes its joins
    /// either from here or from the tasks that are copied into it.
    pub fn join(&mut self, task: TaskId, number: u64, members: &Members) {
        for members in members.codes(task, |inner| number.wrapping_sub(inner)) {
            self.batcher.push(Some(task), &Entry::Join { number, members });
        }
    }

    /// Adds tasks and joins to the dependencies of a task that was submitted without any.
    pub fn waits(&mut self, task: TaskId, members: &Members) {
        for members in members.codes(task, |number| number) {
            self.batcher.push(Some(task), &Entry::Waits(members));
        }
    }

    fn copy_deps(&mut self, task: TaskId, deps: &Deps) {
        let Some((joins, table)) = deps.joins() else { return self.dependencies(task, deps) };
        let Some(missing) = self.joins.missing(joins, table) else { return self.dependencies(task, deps) };
        for join in missing.into_iter().filter(|&join| !table[join].is_lost) {
            self.join(task, join.position() as u64, &Members::copied(&table[join].tasks, &table[join].joins));
        }
        self.waits(task, &Members::copied(deps.listed(), joins));
    }

    /// The task was dispatched, as event number `seq`. Its records before dispatch come first.
    pub fn dispatched(&mut self, task: TaskId, seq: Option<u64>) {
        self.batcher.push(Some(task), &Entry::Dispatch(seq));
        let known = &mut self.tally.task(task).task;
        known.dispatched = seq;
        known.state = known.state.then(TaskState::Dispatched);
        self.close_if_whole(task);
    }

    /// The task completed, as event number `seq`. Its records and times come first.
    pub fn completed(&mut self, task: TaskId, seq: Option<u64>) {
        self.batcher.push(Some(task), &Entry::Complete(seq));
        let known = &mut self.tally.task(task).task;
        known.completed = seq;
        known.state = known.state.then(TaskState::Completed);
        self.close_if_whole(task);
    }

    /// A kernel of the task crashed.
    pub fn faulted(&mut self, task: TaskId, signal: i32, addr: DeviceAddr) {
        self.batcher.push(Some(task), &Entry::Fault { signal, addr: addr.0 });
        self.tally.task(task).task.state = TaskState::Faulted { signal, addr };
    }

    /// Adds to the task's [`Timing`](argtape_model::Timing): the fields that are set, and `recording` to its sum.
    pub fn timed(
        &mut self,
        task: TaskId,
        scheduler: Option<u16>,
        dispatch: Option<u64>,
        finish: Option<u64>,
        recording: u64,
    ) {
        self.batcher.push(Some(task), &Entry::Timing { scheduler, dispatch, finish, recording });
        self.tally.task(task);
    }

    /// Adds one call of a kernel to the task's timing.
    pub fn ran(&mut self, task: TaskId, span: Span) {
        let length = span.end.wrapping_sub(span.start);
        self.batcher.push(Some(task), &Entry::Span { core: span.core, start: span.start, length });
        let spans = &mut self.tally.task(task).task.timing.get_or_insert_default().spans;
        match spans.first_mut() {
            Some(all) => {
                all.start = all.start.min(span.start);
                all.end = all.end.max(span.end);
            }
            None => spans.push(span),
        }
    }

    /// Adds communication calls of the task's kernels. They come before its completion.
    pub fn communicated(&mut self, task: TaskId, events: &[Event]) {
        for event in events {
            self.batcher.push(Some(task), &Entry::Comm(event.into()));
            self.tally.task(task).task.communicates = true;
        }
    }

    fn close_if_whole(&mut self, task: TaskId) {
        let open = self.tally.task(task);
        if !open.is_whole() {
            return;
        }
        let Some(retention) = &mut self.store.retention else { return self.tally.close(task) };
        let Some(oldest) = retention.finish(task, open.task.completed.unwrap_or(0)) else { return };
        if let Some(unused) = retention.release(Owner::Task(oldest)) {
            self.batcher.push(Some(oldest), &Entry::Evict);
            self.tally.evict(oldest);
            self.store.free(&mut self.batcher, unused);
        }
        self.tally.close(oldest);
    }

    /// Writes a scalar, or a tensor without bytes: its payload says why it has none.
    pub fn record(&mut self, record: &Record) {
        self.tally.record(record);
        let mut content = Content::None;
        if let Some(tensor) = record.tensor() {
            content = Content::without_bytes(&tensor.payload);
            let state = match content.payload() {
                Some(payload) if tensor.view.bytes() > 0 => payload.state(),
                _ => PayloadState::Full,
            };
            self.tally.payload(record.key(), state, 0);
        }
        self.batcher.push(Some(record.task), &Entry::of(record, content));
    }

    /// Writes a tensor whose whole payload is `piece`, with `digest` its [`Digest::of`].
    ///
    /// A piece that is not the size of the record's view, or is too long, is recorded as damaged.
    pub fn record_whole(&mut self, record: &Record, piece: impl PieceBytes, digest: Digest) {
        let bytes = record.tensor().map_or(0, |tensor| tensor.view.bytes());
        if bytes == 0 {
            return self.record(record);
        }
        let (content, state, bytes) = if bytes == piece.bytes().len() as u64 && bytes <= PIECE_BYTES as u64 {
            let mut repeat = self.store.blocks.repeat(record);
            let piece = self.put(record.task, piece, digest, repeat.as_mut().map(|repeat| (repeat, 0)));
            (Content::Piece(piece), PayloadState::Full, bytes)
        } else {
            (Content::Damaged, PayloadState::Damaged, 0)
        };
        self.tally.record(record);
        self.tally.payload(record.key(), state, bytes);
        self.batcher.push(Some(record.task), &Entry::of(record, content));
    }

    /// Whether a piece of `len` bytes with this digest would be shared, and so cost nothing.
    pub fn holds(&mut self, digest: Digest, len: usize) -> bool {
        self.store.find(digest, len).is_some()
    }

    fn put(
        &mut self,
        task: TaskId,
        piece: impl PieceBytes,
        digest: Digest,
        repeat: Option<(&mut Repeat, u64)>,
    ) -> PieceRef {
        let location = self.store.put(&mut self.batcher, Owner::Task(task), piece, digest, repeat);
        PieceRef { at: self.batcher.position(location), digest: digest.0 }
    }

    /// Writes a tensor whose payload follows through [`Writer::piece`].
    pub fn begin(&mut self, record: &Record) -> Stream {
        self.tally.record(record);
        self.batcher.push(Some(record.task), &Entry::of(record, Content::Streamed));
        let expected = record.tensor().map_or(0, |tensor| tensor.view.bytes());
        let repeat = self.store.blocks.repeat(record);
        Stream { task: record.task, slot: record.slot, stage: record.stage, expected, bytes: 0, repeat }
    }

    /// Adds the next piece. All but the last have [`PIECE_BYTES`] bytes, and none has more.
    pub fn piece(&mut self, stream: &mut Stream, piece: impl PieceBytes) {
        let len = piece.bytes().len();
        let digest = piece.digest();
        if !(1..=PIECE_BYTES).contains(&len) {
            return;
        }
        let index = stream.bytes / PIECE_BYTES as u64;
        let repeat = stream.repeat.as_mut().map(|repeat| (repeat, stream.bytes));
        let piece = self.put(stream.task, piece, digest, repeat);
        let entry = Entry::Piece { slot: stream.slot.get(), stage: stream.stage as u8, index, piece };
        self.batcher.push(Some(stream.task), &entry);
        stream.bytes += len as u64;
    }

    /// Ends a payload. If pieces are missing, `otherwise` says what it is instead: a
    /// [`Payload::Lost`] with some pieces written becomes a truncated one.
    pub fn end(&mut self, stream: Stream, otherwise: &Payload) {
        let Stream { task, slot, stage, expected, bytes, .. } = stream;
        if bytes == expected {
            return self.tally.payload((task, slot, stage), PayloadState::Full, bytes);
        }
        let content = match otherwise {
            Payload::Lost(cause) | Payload::Truncated(_, cause) if bytes > 0 => {
                Content::Truncated { bytes, cause: cause_code(*cause) }
            }
            Payload::Full(_) => Content::Lost { cause: cause_code(Cause::CutShort) },
            other => Content::without_bytes(other),
        };
        match content.payload() {
            Some(payload) => self.tally.payload((task, slot, stage), payload.state(), 0),
            None => self.tally.payload((task, slot, stage), PayloadState::Truncated, bytes),
        }
        self.batcher.push(Some(task), &Entry::Outcome { slot: slot.get(), stage: stage as u8, content });
    }

    /// Sets the totals of records and events that never reached the writer, and of time waited for it.
    pub fn set_losses(&mut self, records: u64, events: u64, waited: Duration) {
        let summary = &mut self.summary;
        if (summary.lost.records, summary.lost.events, summary.waited) != (records, events, waited) {
            summary.lost.records = records;
            summary.lost.events = events;
            summary.waited = waited;
            self.batcher.push(None, &Entry::Losses { records, events, waited_ns: waited.as_nanos() as u64 });
        }
    }

    /// Records damage that was seen on the way to the tape. Only the first hundred are kept.
    pub fn damage(&mut self, message: &str) {
        if self.summary.damage.len() < MAX_REMARKS {
            self.summary.damage.push(Damage::new(text::name(message)));
            self.batcher.push(None, &Entry::Damage(text::name(message)));
        }
    }

    /// Has the closed tape say that its run's record is not whole, as a copy of such a capture must.
    pub fn mark_incomplete(&mut self) {
        self.summary.complete = false;
    }

    /// How many submitted tasks have not completed, if no event is lost that could say they did.
    pub fn pending_tasks(&self) -> Option<u64> {
        (self.summary.lost.events == 0 && self.summary.damage.is_empty()).then(|| self.tally.pending())
    }

    /// Hands everything so far to the thread that writes the file.
    pub fn flush(&mut self) {
        if let Some(earlier) = self.meta_changed.take() {
            self.batcher.chunk(kind::META, &codec::to_vec(&MetaChunk::of(&self.summary.meta, earlier)));
        }
        self.batcher.flush();
    }

    /// Returns once everything so far would outlive the process, unless a write has failed.
    pub fn save(&mut self) {
        self.flush();
        self.batcher.wait_for_the_file();
    }

    /// Writes the index, waits for the disk, and returns what the tape holds.
    pub fn close(self) -> Result<Summary> {
        let Self { path, mut batcher, store, tally, unconfirmed, mut summary, .. } = self;
        summary.meta.unconfirmed.extend(unconfirmed.list());
        summary.stored_bytes = store.bytes;
        summary.counts = tally.finish();
        summary.lost.payloads = summary.counts.lost_payloads();
        let index = batcher.take_index();
        let meta = batcher.chunk(kind::META, &codec::to_vec(&MetaChunk::of(&summary.meta, 0)));
        let pages = index.chunks(BATCHES_PER_PAGE);
        let pages = pages
            .map(|page| ChunkRef::to_page(batcher.chunk(kind::INDEX_PAGE, &codec::to_vec(&page)), page))
            .collect();
        let offset = batcher.chunk(kind::SUMMARY, &codec::to_vec(&SummaryChunk::of(&summary, meta, pages)));
        batcher.chunk(kind::END, &offset.to_le_bytes());
        batcher.finish().map_err(Error::io(&path))?;
        Ok(summary)
    }
}
