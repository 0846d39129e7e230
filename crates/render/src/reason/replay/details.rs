//! The values that the grounds of a verdict carry, and their words.

use std::fmt;

use argtape_abi::{FuncId, Slot, TaskId};
use argtape_model::{Cause, PayloadState, text};
use serde::Serialize;

/// What results were held against, and so what a difference's `expected` values are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Basis {
    /// The recorded outputs. Either they or the kernels that were given can be the wrong ones.
    #[default]
    Recording,
    /// A reference, goldens or another run.
    Trusted,
}

impl Basis {
    /// What text calls such a value.
    pub fn word(self) -> &'static str {
        match self {
            Self::Recording => "recorded",
            Self::Trusted => "expected",
        }
    }
}

/// Some elements of a slot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Elements {
    /// The slot.
    pub slot: Slot,
    /// How many.
    pub count: u64,
    /// How many the slot has.
    pub of: u64,
    /// The position of the first.
    pub first: Vec<u32>,
}

/// What is known of elements that a kernel leaves unwritten.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unwritten {
    /// The recorded run changed them.
    Changed,
    /// Their recorded values look like those that the kernel does write.
    LookWritten,
    /// The result of this later task depends on them.
    UsedBy(TaskId),
    /// Nothing, for a task of this kernel.
    Unknown(FuncId),
}

/// Bytes that are no input, and reach a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dependence {
    /// What this output held.
    Output(Slot),
    /// What this in-out held, which was recorded as an output.
    UnrecordedInout(Slot),
    /// What lies outside this slot's buffer.
    OutsideBuffer(Slot),
    /// What lies outside this slot's view.
    OutsideView(Slot),
    /// Some other.
    Unknown,
}

/// Why there are no bytes to use.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Lack {
    /// The record has no whole payload.
    Payload(PayloadState, Option<Cause>),
    /// Nor do the inputs that were given supply one.
    Unsupplied(PayloadState, Unsupplied),
    /// Its payload is damaged in this way.
    Damaged(String),
    /// Its payload is not as large as its view.
    WrongSize,
    /// The record to judge by is of another kind of tensor.
    OtherTensor,
    /// A hash differs, and there is no more to go by.
    OnlyHash,
    /// The rule does not suit the tensor, for this reason.
    Rule(String),
    /// The chain is judged by goldens, and none is for this output.
    NoGolden,
    /// The chain is judged by a run that lacks this task.
    NoPartner,
}

/// Why none of the inputs that were given stands in for a payload.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Unsupplied {
    /// The bytes may be a task's work.
    MayBeWritten,
    /// None has the buffer's dtype and size, and its name or shape.
    NothingFits,
    /// This one fits, but not what the capture holds of the buffer.
    OtherValues(String),
    /// One fits, but not the slot's fingerprint.
    OtherHash,
}

/// How a result is certain not to be what a fingerprint stands for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FingerprintMismatch {
    /// The rule asks for equal bits.
    Hash,
    /// The numbers of NaNs and infinities: the result's, then the fingerprint's.
    NonFinite([(u64, u64); 2]),
    /// The least and the greatest value, likewise.
    Range([(f64, f64); 2]),
}

/// When a result changes though its inputs do not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Variation {
    /// When its buffers move.
    Moved,
    /// In this run, counted from 1, which had its blocks in another order.
    Reordered(usize),
    /// Whenever it runs again.
    Repeated,
}

/// Where a bad access was.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant's words are its description")]
pub enum AccessPlace {
    Before { slot: Slot, bytes: u64, in_buffer: bool },
    Past { slot: Slot, bytes: u64, in_buffer: bool },
    Between { slot: Slot, bytes: u64 },
    OutsideBuffers,
    Address(u64),
    ImpossibleAddress,
}

impl AccessPlace {
    /// The slot that it was near.
    pub fn slot(self) -> Option<Slot> {
        match self {
            Self::Before { slot, .. } | Self::Past { slot, .. } | Self::Between { slot, .. } => Some(slot),
            _ => None,
        }
    }
}

/// Why a tensor got no memory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    /// Its buffer is over 4 TiB.
    TooLarge,
    /// A steering hook refused.
    Steered,
    /// The system refused this many bytes, with this error.
    System(u64, String),
}

/// Two tasks that a shuffle turned round, to the harm of the one that is judged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Overtaking {
    /// The task that is judged.
    pub task: TaskId,
    /// Its slot.
    pub slot: Slot,
    /// Whether it overwrites the other's bytes, rather than reads them.
    pub overwrites: bool,
    /// Whether it ran before the other, though it was submitted after it.
    pub ran_first: bool,
    /// The other task.
    pub other: TaskId,
    /// The other's kernels, with their names.
    pub other_kernel: String,
    /// The slot that the other writes.
    pub other_slot: Slot,
    /// The seed of the shuffle.
    pub seed: u64,
    /// The source would not list this dependency even if the run had it.
    pub may_be_unlisted: bool,
}

impl fmt::Display for Elements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { slot, count, of, first } = self;
        write!(f, "{count} of {of} elements of slot {slot} (first: {first:?})")
    }
}

impl fmt::Display for Lack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Payload(state, None) => f.write_str(state.explain()),
            Self::Payload(state, Some(cause)) => write!(f, "{} ({cause})", state.explain()),
            Self::Unsupplied(state, why) => write!(f, "{}, and {why}", state.explain()),
            Self::Damaged(how) => write!(f, "it is damaged ({how})"),
            Self::WrongSize => f.write_str("its size is not that of the view"),
            Self::OtherTensor => f.write_str("the record to judge it by has another dtype or size"),
            Self::OnlyHash => f.write_str(
                "its hash differs from its fingerprint's, which cannot tell by how much; --exact makes that a finding",
            ),
            Self::Rule(error) => f.write_str(error),
            Self::NoGolden => f.write_str("no golden stands for it"),
            Self::NoPartner => f.write_str("the other run has no such task"),
        }
    }
}

impl fmt::Display for Unsupplied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MayBeWritten => f.write_str("no input stands in for what a task may have written"),
            Self::NothingFits => f.write_str("none of the inputs fits its buffer"),
            Self::OtherValues(name) => write!(f, "the input {name} has other values than the run had"),
            Self::OtherHash => f.write_str("the input that fits has another hash than its fingerprint"),
        }
    }
}

impl fmt::Display for FingerprintMismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hash => f.write_str("the hash differs"),
            Self::NonFinite([ours, theirs]) => {
                write!(f, "it has {} NaN and {} Inf, not {} and {}", ours.0, ours.1, theirs.0, theirs.1)
            }
            Self::Range([ours, theirs]) => {
                write!(f, "it ranges from {} to {}, not from {} to {}", ours.0, ours.1, theirs.0, theirs.1)
            }
        }
    }
}

impl fmt::Display for Variation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Moved => f.write_str("when its buffers move (--strict)"),
            Self::Reordered(run) => write!(f, "in run {run}, with its blocks in another order"),
            Self::Repeated => f.write_str("from one run to the next on the same inputs"),
        }
    }
}

impl fmt::Display for AccessPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = |in_buffer| if in_buffer { "inside its buffer" } else { "outside its buffer" };
        let distance = |bytes| text::count(bytes, "byte");
        match *self {
            Self::Before { slot, bytes, in_buffer } => {
                write!(f, "{} before the start of slot {slot}, {}", distance(bytes), side(in_buffer))
            }
            Self::Past { slot, bytes, in_buffer } => {
                write!(f, "{} past the end of slot {slot}, {}", distance(bytes), side(in_buffer))
            }
            Self::Between { slot, bytes } => {
                let bytes = distance(bytes);
                write!(f, "between the elements of slot {slot}, {bytes} from its first, inside its buffer")
            }
            Self::OutsideBuffers => f.write_str("outside its buffers"),
            Self::Address(address) => write!(f, "at address {address:#x}, near none of its buffers"),
            Self::ImpossibleAddress => f.write_str("at a misaligned or impossible address"),
        }
    }
}

impl fmt::Display for Overtaking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { task, slot, other, other_kernel, other_slot, seed, .. } = self;
        let (ran, submitted) = if self.ran_first { ("before", "after") } else { ("after", "before") };
        let verb = if self.overwrites { "overwrites" } else { "reads" };
        write!(
            f,
            "a dependency is missing: task {task} ran {ran} task {other} of {other_kernel}, though it was submitted \
             {submitted} it, and {verb} in slot {slot} what that task writes in slot {other_slot}; --shuffle {seed} \
             repeats this"
        )?;
        if self.may_be_unlisted {
            f.write_str(" (this kind of capture lists no edge from a read to a later write)")?;
        }
        Ok(())
    }
}
