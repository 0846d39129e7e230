//! From one ring's frames to the tape's entries. Nothing in a frame is trusted.

use std::io;

use argtape_abi::comm::Event;
use argtape_abi::shared::frame::{self, Body};
use argtape_abi::{DType, DeviceAddr, Lanes, Level, Role, Slot, Stage, TaskId, View};
use argtape_format::Members;
use argtape_model::{Buffer, Cause, Deps, Kernels, Payload, Record, Span, Task, TaskState, Tensor};
use zerocopy::FromBytes;

use crate::drain::Receiver;
use crate::once::{Originals, Transfer};
use crate::payload::Arriving;
use crate::piece::Piece;
use crate::selection::Selection;
use crate::store::Store;

/// What all rings feed.
pub(crate) struct Tape {
    pub store: Store,
    pub originals: Originals,
    pub selection: Selection,
    /// Marked arguments that the device's table had no room for.
    pub lost_marks: u64,
}

/// What is remembered of one ring between frames.
#[derive(Default)]
pub(crate) struct RingState {
    pub records: u64,
    pub events: u64,
    arriving: Option<Arriving>,
    transfer: Option<Transfer>,
    /// The number of a transfer that was kept, until the device is told.
    kept: Option<u64>,
    piece: Piece,
}

impl RingState {
    /// The frame that continues what is under way, and how many bytes of that are still to come.
    fn awaited(&self) -> Option<(frame::Data, u64)> {
        self.arriving.as_ref().map(Arriving::awaited).or(self.transfer.as_ref().map(Transfer::awaited))
    }
}

pub(crate) struct Frames<'a> {
    pub tape: &'a mut Tape,
    pub ring: &'a mut RingState,
    pub index: u16,
}

fn split<B: Body>(carried: &[u8]) -> Option<(B, &[u8])> {
    B::read_from_prefix(carried).ok()
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))
}

fn task_ids(bytes: &[u8]) -> Deps {
    words(bytes).map(TaskId).collect()
}

/// Those of `total` members that one frame carries.
fn part_of(total: u64, of_joins: u64, ids: &[u8]) -> Members {
    match of_joins {
        0 => Members { total, tasks: words(ids).map(TaskId).collect(), joins: Vec::new() },
        _ => Members { total, tasks: Vec::new(), joins: words(ids).collect() },
    }
}

impl Receiver for Frames<'_> {
    fn frame(&mut self, kind: u32, carried: &[u8]) {
        if kind != frame::Data::KIND {
            self.interrupt(Cause::NoSpace);
        }
        if self.take(kind, carried).is_none() {
            let task = u64::read_from_prefix(carried).map_or(0, |(task, _)| task);
            let what =
                format!("the device sent a record or an event of task {} that is not valid", TaskId(task));
            self.tape.store.writer.damage(&what);
        }
    }

    fn gap(&mut self, what: String) {
        self.interrupt(Cause::Overwritten);
        tracing::warn!("{what}");
        self.tape.store.writer.damage(&what);
    }

    fn kept(&mut self) -> Option<u64> {
        self.ring.kept.take()
    }

    fn awaited(&self) -> Option<(frame::Data, usize)> {
        self.ring.awaited().map(|(data, rest)| (data, rest.min(self.ring.piece.room() as u64) as usize))
    }

    fn read_awaited(
        &mut self,
        len: usize,
        read: impl FnOnce(&mut [u8]) -> io::Result<bool>,
    ) -> io::Result<bool> {
        let is_taken = self.ring.piece.read_frame(len, read)?;
        if is_taken {
            self.advance(len);
        }
        Ok(is_taken)
    }
}

impl Frames<'_> {
    /// Ends the payload under way, if there is one.
    pub fn interrupt(&mut self, cause: Cause) {
        if let Some(arriving) = self.ring.arriving.take() {
            arriving.end(&mut self.tape.store, &mut self.ring.piece, cause);
        }
        if let Some(transfer) = self.ring.transfer.take() {
            self.ring.kept = self.tape.originals.end(transfer, &mut self.tape.store, &mut self.ring.piece);
        }
    }

    /// `None` if the frame is not valid, here and below.
    fn take(&mut self, kind: u32, carried: &[u8]) -> Option<()> {
        match kind {
            frame::Data::KIND => split(carried).map(|(data, bytes)| self.data(data, bytes)),
            frame::Tensor::KIND => split(carried).and_then(|(tensor, bytes)| self.tensor(&tensor, bytes)),
            frame::Scalars::KIND => split(carried).and_then(|(scalars, bytes)| self.scalars(scalars, bytes)),
            frame::Comm::KIND => split(carried).and_then(|(comm, bytes)| self.comm(comm, bytes)),
            frame::Buffer::KIND => split(carried).map(|(buffer, _)| {
                self.ring.transfer = self.tape.originals.begin(&mut self.tape.store, &buffer);
            }),
            _ => self.event(kind, carried).map(|()| self.ring.events += 1),
        }
    }

    fn event(&mut self, kind: u32, carried: &[u8]) -> Option<()> {
        let writer = &mut self.tape.store.writer;
        match kind {
            frame::Submit::KIND => {
                let (submit, deps) = split(carried)?;
                self.submit(&submit, deps);
            }
            frame::Deps::KIND => {
                let (frame::Deps { task }, deps) = split(carried)?;
                writer.dependencies(TaskId(task), &task_ids(deps));
            }
            frame::Join::KIND => {
                let (frame::Join { task, number, members, of_joins }, ids) = split(carried)?;
                writer.join(TaskId(task), number, &part_of(members, of_joins, ids));
            }
            frame::Waits::KIND => {
                let (frame::Waits { task, members, of_joins }, ids) = split(carried)?;
                writer.waits(TaskId(task), &part_of(members, of_joins, ids));
            }
            frame::Dispatch::KIND => {
                let (frame::Dispatch { task, seq }, _) = split(carried)?;
                writer.dispatched(TaskId(task), Some(seq));
            }
            frame::Complete::KIND => {
                let (frame::Complete { task, seq }, _) = split(carried)?;
                writer.completed(TaskId(task), Some(seq));
            }
            frame::Fault::KIND => {
                let (frame::Fault { task, addr, signal }, _) = split(carried)?;
                writer.faulted(TaskId(task), signal.try_into().ok()?, DeviceAddr(addr));
            }
            frame::Timing::KIND => {
                let (frame::Timing { task, start, end, stage }, _) = split(carried)?;
                let recording = end.checked_sub(start)?;
                if stage == Stage::Before as u64 {
                    writer.timed(TaskId(task), Some(self.index), Some(start), None, recording);
                } else {
                    writer.timed(TaskId(task), None, None, Some(end), recording);
                }
            }
            frame::Span::KIND => {
                let (frame::Span { task, start, end, core }, _) = split(carried)?;
                writer.ran(TaskId(task), Span::new(core.try_into().ok()?, start, end.max(start)));
            }
            _ => return None,
        }
        Some(())
    }

    fn submit(&mut self, submit: &frame::Submit, deps: &[u8]) {
        let tape = &mut *self.tape;
        let mut task = Task::new(TaskId(submit.task));
        task.kernels = Kernels::Placed(Lanes::from_codes(submit.lanes));
        task.blocks = Some(submit.blocks);
        task.tensors = Some(submit.tensors.into());
        task.scalars = Some(submit.scalars.into());
        task.deps = (submit.has_deps != 0).then(|| task_ids(deps));
        task.submitted = Some(submit.seq);
        task.early_dispatch = submit.early_dispatch != 0;
        task.state = TaskState::Submitted;
        tape.store.writer.submitted(&task);

        if submit.selective != 0
            && !tape.selection.selective
            && let Some(config) = &mut tape.store.writer.meta_mut().config
        {
            config.level = Level::Partial;
        }
        tape.selection.add(submit);
        if submit.marks_lost != 0 {
            tape.lost_marks += u64::from((submit.marked | submit.selected).count_ones());
        }
    }

    fn scalars(&mut self, frame::Scalars { task }: frame::Scalars, bytes: &[u8]) -> Option<()> {
        for bytes in bytes.chunks(size_of::<frame::Scalar>()) {
            let scalar = frame::Scalar::read_from_bytes(bytes).ok()?;
            if scalar == frame::Scalar::MISSING {
                continue;
            }
            let (slot, value) = scalar.get()?;
            self.tape.store.writer.record(&Record::new(
                TaskId(task),
                slot,
                Stage::Before,
                Role::Input,
                value,
            ));
            self.ring.records += 1;
        }
        Some(())
    }

    fn comm(&mut self, frame::Comm { task }: frame::Comm, bytes: &[u8]) -> Option<()> {
        let events = bytes.chunks(size_of::<Event>()).map(|bytes| Event::read_from_bytes(bytes).ok());
        let events: Vec<Event> = events.collect::<Option<_>>()?;
        self.tape.store.writer.communicated(TaskId(task), &events);
        self.ring.events += events.len() as u64;
        Some(())
    }

    fn tensor(&mut self, sent: &frame::Tensor, bytes: &[u8]) -> Option<()> {
        let dims = usize::from(sent.ndim);
        let shape = sent.shape.get(..dims)?;
        let strides = sent.strides.get(..dims)?;
        let view = View::new(DType::from_code(sent.dtype), shape, strides, sent.start_offset).ok()?;
        let refers = sent.intent == frame::REFER;
        if !refers && (sent.promised > view.bytes() || bytes.len() as u64 > sent.promised) {
            return None;
        }
        let mut tensor = Tensor::new(view, Payload::None);
        let size = (sent.buffer_bytes != 0).then_some(sent.buffer_bytes);
        tensor.buffer = Some(Buffer::new(DeviceAddr(sent.addr), sent.generation.try_into().ok()?, size));
        let slot = Slot::on_device(sent.slot.into())?;
        let stage = Stage::from_code(sent.stage)?;
        let role = Role::from_code(sent.role)?;
        let mut record = Record::new(TaskId(sent.task), slot, stage, role, tensor);
        record.partial = sent.partial != 0;
        self.ring.records += 1;

        let Tape { store, originals, .. } = &mut *self.tape;
        let keep = sent.intent == frame::KEEP;
        let shortfall = match sent.shortfall {
            frame::INJECTED => Cause::Injected,
            frame::OUT_OF_BOUNDS => Cause::OutOfBounds,
            _ => Cause::NoSpace,
        };
        if sent.intent == frame::DESCRIBE || view.bytes() == 0 {
            store.writer.record(&record);
        } else if refers {
            originals.refer(store, record, sent.promised);
        } else if bytes.len() as u64 == view.bytes() {
            store.write_whole(record, bytes, keep);
        } else if sent.promised == 0 {
            store.write_without_bytes(record, Payload::Lost(shortfall));
        } else {
            self.ring.arriving = Some(Arriving::begin(store, record, sent.promised, shortfall, keep));
            self.data(frame::Data { task: sent.task, offset: 0 }, bytes);
        }
        Some(())
    }

    /// Bytes that continue no payload belong to one whose start was overwritten, and are dropped.
    fn data(&mut self, data: frame::Data, mut bytes: &[u8]) {
        let continues = |(next, rest): (frame::Data, u64)| {
            (next.task, next.offset) == (data.task, data.offset) && bytes.len() as u64 <= rest
        };
        if !self.ring.awaited().is_some_and(continues) {
            return self.interrupt(Cause::Overwritten);
        }
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(self.ring.piece.room()));
            self.ring.piece.extend(now);
            self.advance(now.len());
            bytes = later;
        }
    }

    /// The piece under way has grown by `len` bytes.
    fn advance(&mut self, len: usize) {
        let Tape { store, originals, .. } = &mut *self.tape;
        if let Some(arriving) = &mut self.ring.arriving {
            arriving.advance(store, &mut self.ring.piece, len);
        }
        if let Some(transfer) = &mut self.ring.transfer {
            originals.advance(transfer, store, &mut self.ring.piece, len);
        }
        if matches!(self.ring.awaited(), Some((_, 0))) {
            self.interrupt(Cause::Overwritten);
        }
    }
}
