//! Turning one task's entries, in file order, back into the task and its records.

use std::collections::BTreeMap;

use argtape_abi::{DType, DeviceAddr, Scalar, TaskId};
use argtape_model::{
    Cause, Digest, Literal, PIECE_BYTES, Payload, Precision, Record, Span, Stored, Task, TaskState, Tensor,
    Value,
};

use crate::layout::entry::{Content, Entry, PieceRef, Position, cause_of, tasks_at};
use crate::layout::names::NameReader;
use crate::layout::recipe;

/// Room for this many saves most tasks from moving their records.
const USUAL_RECORDS: usize = 8;

/// Adds what `entry` says to `task`. Dependencies come in parts, and all but the first gather in `more_deps`.
pub(super) fn apply(task: &mut Task, entry: &Entry, names: &mut NameReader, more_deps: &mut Vec<TaskId>) {
    match *entry {
        Entry::Submit { seq, kernels, blocks, tensors, scalars, early_dispatch, has_events } => {
            task.submitted = seq;
            task.kernels = kernels.into();
            task.blocks = blocks;
            task.tensors = tensors;
            task.scalars = scalars;
            task.early_dispatch = early_dispatch;
            if has_events {
                task.state = task.state.then(TaskState::Submitted);
            }
        }
        Entry::Deps(ref distances) => {
            let deps = tasks_at(task.id, distances);
            match task.deps {
                None => task.deps = Some(deps.collect()),
                Some(_) => more_deps.extend(deps),
            }
        }
        Entry::Dispatch(seq) => {
            task.dispatched = seq;
            task.state = task.state.then(TaskState::Dispatched);
        }
        Entry::Complete(seq) => {
            task.completed = seq;
            task.state = task.state.then(TaskState::Completed);
        }
        Entry::Fault { signal, addr } => task.state = TaskState::Faulted { signal, addr: DeviceAddr(addr) },
        Entry::Timing { scheduler, dispatch, finish, recording } => {
            let timing = task.timing.get_or_insert_default();
            timing.scheduler = scheduler.or(timing.scheduler);
            timing.dispatch = dispatch.or(timing.dispatch);
            timing.finish = finish.or(timing.finish);
            timing.recording = timing.recording.saturating_add(recording);
        }
        Entry::Span { core, start, length } => {
            let span = Span::new(core, start, start.wrapping_add(length));
            task.timing.get_or_insert_default().spans.push(span);
        }
        Entry::Comm(_) => task.communicates = true,
        Entry::Names(ref codes) => task.names = Some(names.names(codes)),
        _ => {}
    }
}

pub(super) fn add_deps(task: &mut Task, more_deps: &[TaskId]) {
    if !more_deps.is_empty() {
        task.deps = Some([task.deps(), more_deps].concat().into());
    }
}

/// A piece's offset, and its digest unless it is gathered.
type Located = (u64, Option<Digest>);

/// A payload with pieces, which is judged once all entries are in.
struct Pending {
    record: usize,
    pieces: Vec<Located>,
    /// A batch with some of its pieces is missing.
    gap: bool,
    content: Content,
}

pub(super) struct RecordParts {
    task: TaskId,
    records: Vec<Record>,
    streams: Vec<Pending>,
    /// The position in `streams` of the last one of each slot and stage.
    last_streams: BTreeMap<(u16, u8), usize>,
    evicted: bool,
    file_len: u64,
}

impl RecordParts {
    pub fn new(task: TaskId, file_len: u64) -> Self {
        Self {
            task,
            records: Vec::with_capacity(USUAL_RECORDS),
            streams: Vec::new(),
            last_streams: BTreeMap::new(),
            evicted: false,
            file_len,
        }
    }

    /// `pieces_at` is where the pieces of the entry's batch start.
    pub fn apply(&mut self, entry: &Entry, pieces_at: u64) {
        let locate = |piece: PieceRef| {
            let is_gathered = matches!(piece.at, Position::GatheredHere(_) | Position::GatheredEarlier(_));
            (recipe::offset_of(piece.at, pieces_at), (!is_gathered).then_some(Digest(piece.digest)))
        };
        match *entry {
            Entry::Scalar { head, dtype, bits, six_digits } => {
                let precision = if six_digits { Precision::SixDigits } else { Precision::Exact };
                let scalar = Scalar::from_bits(DType::from_code(dtype), bits);
                self.records.extend(head.record(self.task, Value::Scalar(scalar, precision)));
            }
            Entry::Other { head, ref text } => {
                self.records.extend(head.record(self.task, Literal::new(text).into()));
            }
            Entry::Tensor { head, ref view, buffer, content } => {
                let Some(view) = view.view() else { return };
                let payload = match content {
                    _ if view.bytes() == 0 => Payload::Full(Stored::in_pieces(0, &[])),
                    Content::Piece(piece) => {
                        self.stored(view.bytes(), &[locate(piece)]).map_or(Payload::Damaged, Payload::Full)
                    }
                    other => other.payload().unwrap_or(Payload::Damaged),
                };
                let is_streamed = matches!(content, Content::Streamed) && view.bytes() > 0;
                let mut tensor = Tensor::new(view, payload);
                tensor.buffer = buffer.map(Into::into);
                let Some(record) = head.record(self.task, tensor.into()) else { return };
                if is_streamed {
                    self.last_streams.insert((record.slot.get(), record.stage as u8), self.streams.len());
                    let record = self.records.len();
                    self.streams.push(Pending { record, pieces: Vec::new(), gap: false, content });
                }
                self.records.push(record);
            }
            Entry::Piece { slot, stage, index, piece } => {
                if let Some(stream) = self.stream(slot, stage) {
                    stream.gap |= index != stream.pieces.len() as u64;
                    stream.pieces.push(locate(piece));
                }
            }
            Entry::Outcome { slot, stage, content } => {
                if let Some(stream) = self.stream(slot, stage) {
                    stream.content = content;
                }
            }
            Entry::Evict => self.evicted = true,
            _ => {}
        }
    }

    fn stream(&mut self, slot: u16, stage: u8) -> Option<&mut Pending> {
        self.streams.get_mut(*self.last_streams.get(&(slot, stage))?)
    }

    /// `bytes` bytes in `pieces`, if there are as many as that takes and all lie within the file.
    fn stored(&self, bytes: u64, pieces: &[Located]) -> Option<Stored> {
        let stored = Stored::in_pieces(bytes, pieces);
        let inside = |(index, &(offset, _)): (u64, &Located)| {
            recipe::end_of(offset, stored.piece_len(index)) <= self.file_len
        };
        (stored.piece_count() == pieces.len() as u64 && (0..).zip(pieces).all(inside)).then_some(stored)
    }

    fn streamed(&self, stream: &Pending, whole: u64) -> Payload {
        let arrived = (stream.pieces.len() as u64).saturating_mul(PIECE_BYTES as u64);
        let (bytes, cause) = match stream.content {
            Content::Truncated { bytes, cause } => (bytes, cause_of(cause)),
            Content::Streamed => (arrived.min(whole), Cause::CutShort),
            other => return other.payload().unwrap_or(Payload::Damaged),
        };
        if stream.gap || bytes > whole {
            return Payload::Damaged;
        }
        match self.stored(bytes, &stream.pieces) {
            None => Payload::Damaged,
            Some(stored) if bytes == whole => Payload::Full(stored),
            Some(_) if bytes == 0 => Payload::Lost(cause),
            Some(stored) => Payload::Truncated(stored, cause),
        }
    }

    pub fn finish(mut self) -> Vec<Record> {
        let mut records = std::mem::take(&mut self.records);
        for stream in &self.streams {
            if let Value::Tensor(tensor) = &mut records[stream.record].value {
                tensor.payload = self.streamed(stream, tensor.view.bytes());
            }
        }
        if self.evicted {
            for record in &mut records {
                if let Value::Tensor(tensor) = &mut record.value
                    && tensor.payload.stored().is_some_and(|stored| stored.bytes() > 0)
                {
                    tensor.payload = Payload::Evicted;
                }
            }
        }
        records.sort_by_key(|record| (record.stage, record.slot, record.copy));
        records
    }
}
