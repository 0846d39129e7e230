//! What a batch is made of. The order of variants and fields is the format: only append.

pub(crate) mod quick;

use argtape_abi::comm::{Event, Op};
use argtape_abi::{DType, DeviceAddr, FuncId, Lanes, MAX_DIMS, Role, Slot, Stage, TaskId};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use argtape_model::{
    Buffer, Cause, Digest, Fingerprint, Kernels, Payload, Precision, Record, Statistics, Value, View,
};

/// A reader that does not know a kind from this one on loses nothing that it needs. An entry whose
/// absence could change a verdict must get a kind below it.
pub(crate) const FIRST_OPTIONAL_KIND: u64 = 128;

/// A longer list of tasks or joins takes several entries.
pub(crate) const IDS_PER_ENTRY: usize = 4096;

/// How the entries of `task` name other tasks: by its id minus theirs, wrapping.
pub(crate) fn distances(task: TaskId, others: &[TaskId]) -> Vec<u64> {
    others.iter().map(|other| task.0.wrapping_sub(other.0)).collect()
}

/// The inverse of [`distances`].
pub(crate) fn tasks_at(task: TaskId, distances: &[u64]) -> impl Iterator<Item = TaskId> {
    distances.iter().map(move |&distance| TaskId(task.0.wrapping_sub(distance)))
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Entry {
    /// The entries that follow are about this task.
    Task(u64),
    Submit {
        seq: Option<u64>,
        kernels: KernelCodes,
        blocks: Option<u32>,
        tensors: Option<u16>,
        scalars: Option<u16>,
        early_dispatch: bool,
        /// False for a task from a source that does not tell how far tasks got.
        has_events: bool,
    },
    /// The [`distances`] of the task's dependencies.
    Deps(Vec<u64>),
    Dispatch(Option<u64>),
    Complete(Option<u64>),
    Fault {
        signal: i32,
        addr: u64,
    },
    Scalar {
        head: Head,
        dtype: u8,
        bits: u64,
        six_digits: bool,
    },
    Tensor {
        head: Head,
        view: ViewCodes,
        buffer: Option<BufferCodes>,
        content: Content,
    },
    /// One piece of the last record of this slot and stage whose content is [`Content::Streamed`].
    Piece {
        slot: u16,
        stage: u8,
        index: u64,
        piece: PieceRef,
    },
    /// What that record's content came to be.
    Outcome {
        slot: u16,
        stage: u8,
        content: Content,
    },
    Evict,
    Timing {
        scheduler: Option<u16>,
        dispatch: Option<u64>,
        finish: Option<u64>,
        recording: u64,
    },
    Span {
        core: u16,
        start: u64,
        length: u64,
    },
    /// Totals so far, for the whole run.
    Losses {
        records: u64,
        events: u64,
        waited_ns: u64,
    },
    /// Damage that the recorder saw, for the whole run.
    Damage(String),
    /// One communication call of one of the task's kernels.
    Comm(CommCodes),
    /// A string, which later entries of this batch name by its number.
    Text {
        number: u32,
        text: String,
    },
    Names(NameCodes),
    /// An argument that is neither a tensor nor a scalar.
    Other {
        head: Head,
        text: String,
    },
    /// Members of a join, which add up. The task is the first that waits for it. Each join is given as this one's
    /// number minus its own.
    Join {
        number: u64,
        members: MemberCodes,
    },
    /// In place of [`Entry::Deps`], for a task that waits for joins. These add up too.
    Waits(MemberCodes),
    /// The status of the buffer that was taken once under this number, for the whole run.
    TakenOnce {
        number: u64,
        buffer: BufferCodes,
        status: OnceStatus,
    },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum OnceStatus {
    /// Records refer to it from here on.
    InUse,
    Unchanged,
    /// The start and end of the bytes that changed.
    Changed(u64, u64),
}

/// Some of `total` tasks and joins.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct MemberCodes {
    pub total: u64,
    /// As in [`Entry::Deps`].
    pub tasks: Vec<u64>,
    pub joins: Vec<u64>,
}

/// [`Names`](argtape_model::Names), with each string as the number of an [`Entry::Text`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NameCodes {
    pub operator: Option<u32>,
    pub label: Option<u32>,
    /// File and line.
    pub source: Option<(u32, u32)>,
    /// Slot and name.
    pub arguments: Vec<(u16, u32)>,
    pub module: Option<u32>,
    /// Slot, parameter, and the index in each list.
    pub positions: Vec<(u16, ParameterCode, Vec<u32>)>,
}

/// A [`Parameter`](argtape_model::Parameter), with a name as the number of an [`Entry::Text`].
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum ParameterCode {
    Positional(u32),
    Keyword(u32),
    Weight(u32),
    Result(u32),
}

/// An [`Event`]: op, mode, lane and harmed; window and peer; block and barriers; seq, offset, bytes,
/// value and origin. Every op has the same fields, so a reader can step over one that it does not know.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct CommCodes([u8; 4], [u16; 2], [u32; 2], [u64; 5]);

impl From<&Event> for CommCodes {
    fn from(event: &Event) -> Self {
        Self(
            [event.op.0, event.mode, event.lane, event.harmed],
            [event.window, event.peer],
            [event.block, event.barriers],
            [event.seq, event.offset, event.bytes, event.value, event.origin],
        )
    }
}

impl From<CommCodes> for Event {
    fn from(CommCodes([op, mode, lane, harmed], place, caller, words): CommCodes) -> Self {
        let mut event = Self::default();
        event.op = Op(op);
        event.mode = mode;
        event.lane = lane;
        event.harmed = harmed;
        [event.window, event.peer] = place;
        [event.block, event.barriers] = caller;
        [event.seq, event.offset, event.bytes, event.value, event.origin] = words;
        event
    }
}

/// Whether lanes are known, and each lane's func id plus one; 0 for none.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct KernelCodes(bool, [u16; 3]);

impl From<Kernels> for KernelCodes {
    fn from(kernels: Kernels) -> Self {
        let codes = kernels.places().map(|func| func.map_or(0, |func| func.get() + 1));
        Self(matches!(kernels, Kernels::Placed(_)), codes)
    }
}

impl From<KernelCodes> for Kernels {
    fn from(KernelCodes(placed, codes): KernelCodes) -> Self {
        let funcs = codes.map(|code| FuncId::new(code.checked_sub(1)?.into()));
        if placed { Self::Placed(Lanes(funcs)) } else { Self::Listed(funcs) }
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Head {
    slot: u16,
    /// Bit 0 the stage, bits 1 and 2 the role, bit 3 partial, bit 4 ambiguous.
    flags: u8,
    copy: u32,
}

impl Head {
    fn of(record: &Record) -> Self {
        let flags = record.stage as u8
            | (record.role as u8) << 1
            | u8::from(record.partial) << 3
            | u8::from(record.ambiguous) << 4;
        Self { slot: record.slot.get(), flags, copy: record.copy }
    }

    pub fn is_partial(self) -> bool {
        self.flags & 8 != 0
    }

    pub fn record(self, task: TaskId, value: Value) -> Option<Record> {
        let stage = Stage::from_code(self.flags & 1)?;
        let role = Role::from_code(self.flags >> 1 & 3)?;
        let mut record = Record::new(task, Slot::new(self.slot.into())?, stage, role, value);
        record.partial = self.is_partial();
        record.ambiguous = self.flags & 16 != 0;
        record.copy = self.copy;
        Some(record)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ViewCodes {
    dtype: u8,
    /// Each dimension's length and stride.
    dims: SmallVec<[(u32, u32); MAX_DIMS]>,
    start_offset: u64,
}

impl ViewCodes {
    pub fn of(view: &View) -> Self {
        let dims = view.shape().iter().copied().zip(view.strides().iter().copied()).collect();
        Self { dtype: view.dtype().code(), dims, start_offset: view.start_offset() }
    }

    pub fn view(&self) -> Option<View> {
        let (shape, strides): (SmallVec<[_; MAX_DIMS]>, SmallVec<[_; MAX_DIMS]>) =
            self.dims.iter().copied().unzip();
        View::new(DType::from_code(self.dtype), &shape, &strides, self.start_offset).ok()
    }
}

/// Address, generation and size.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct BufferCodes(u64, u32, Option<u64>);

impl From<Buffer> for BufferCodes {
    fn from(buffer: Buffer) -> Self {
        Self(buffer.addr.0, buffer.generation, buffer.bytes)
    }
}

impl From<BufferCodes> for Buffer {
    fn from(BufferCodes(addr, generation, bytes): BufferCodes) -> Self {
        Self::new(DeviceAddr(addr), generation, bytes)
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Content {
    None,
    /// The whole payload is this one piece.
    Piece(PieceRef),
    /// The pieces so far are all or, with an outcome still to come, the start of the payload.
    Streamed,
    Fingerprint {
        digest: u128,
        range: Option<(f64, f64)>,
        nan: u64,
        inf: u64,
    },
    Truncated {
        bytes: u64,
        cause: u8,
    },
    Lost {
        cause: u8,
    },
    Evicted,
    Damaged,
    /// Another tool's fingerprint.
    Statistics {
        digest: u128,
        min: f64,
        max: f64,
        mean: Option<f64>,
        norm: Option<f64>,
    },
}

/// Codes are positions in this table.
const CAUSES: [Cause; 5] =
    [Cause::NoSpace, Cause::Injected, Cause::Overwritten, Cause::CutShort, Cause::OutOfBounds];

pub(crate) fn cause_code(cause: Cause) -> u8 {
    CAUSES.iter().position(|&known| known == cause).unwrap_or_default() as u8
}

pub(crate) fn cause_of(code: u8) -> Cause {
    CAUSES.get(usize::from(code)).copied().unwrap_or(Cause::NoSpace)
}

impl Content {
    /// The content that says `payload`. Stored bytes are written apart, so here they count as lost.
    pub fn without_bytes(payload: &Payload) -> Self {
        if let Payload::Fingerprint(print) = payload
            && let Some(Statistics { min, max, mean, norm }) = print.statistics()
        {
            return Self::Statistics { digest: print.digest.0, min, max, mean, norm };
        }
        match *payload {
            Payload::Fingerprint(Fingerprint { digest, range, nan, inf, .. }) => {
                Self::Fingerprint { digest: digest.0, range, nan, inf }
            }
            Payload::Truncated(_, cause) | Payload::Lost(cause) => Self::Lost { cause: cause_code(cause) },
            Payload::None | Payload::Full(_) => Self::None,
            Payload::Evicted => Self::Evicted,
            _ => Self::Damaged,
        }
    }

    /// The payload, unless it has pieces.
    pub fn payload(self) -> Option<Payload> {
        Some(match self {
            Self::None => Payload::None,
            Self::Fingerprint { digest, range, nan, inf } => {
                Payload::Fingerprint(Fingerprint::new(Digest(digest), range, nan, inf))
            }
            Self::Statistics { digest, min, max, mean, norm } => Payload::Fingerprint(Fingerprint::foreign(
                Digest(digest),
                Some(Statistics { min, max, mean, norm }),
            )),
            Self::Lost { cause } => Payload::Lost(cause_of(cause)),
            Self::Evicted => Payload::Evicted,
            Self::Damaged => Payload::Damaged,
            Self::Piece(_) | Self::Streamed | Self::Truncated { .. } => return None,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct PieceRef {
    pub at: Position,
    pub digest: u128,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Position {
    /// From the start of the body of the pieces chunk that follows this batch.
    Here(u32),
    /// From the start of the file.
    Earlier(u64),
    /// The same two, for the trailer of a recipe that lists stretches.
    PatchedHere(u32),
    PatchedEarlier(u64),
    /// And of one that gathers a view. Such a piece has no digest.
    GatheredHere(u32),
    GatheredEarlier(u64),
}

impl Entry {
    /// The entry for `record`; `content` is used if it is a tensor.
    #[inline]
    pub fn of(record: &Record, content: Content) -> Self {
        let head = Head::of(record);
        match &record.value {
            Value::Scalar(scalar, precision) => Self::Scalar {
                head,
                dtype: scalar.dtype().code(),
                bits: scalar.bits(),
                six_digits: *precision == Precision::SixDigits,
            },
            Value::Other(literal) => Self::Other { head, text: literal.text().to_owned() },
            Value::Tensor(tensor) => Self::Tensor {
                head,
                view: ViewCodes::of(&tensor.view),
                buffer: tensor.buffer.map(Into::into),
                content,
            },
        }
    }
}
