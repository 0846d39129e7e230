//! Why `replay` and `verify` rule on a task as they do.

use std::fmt;
use std::time::Duration;

use argtape_abi::{FuncId, Slot, SlotSet, TaskId};
use argtape_model::{Cause, PayloadState, text};
use argtape_numeric::{Comparison, Number};
use serde::Serialize;

use super::Fault;
use super::operator::{Excess, Unjudged};

/// The grounds of one verdict, the deciding one first.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Grounds(pub Vec<Ground>);

impl Grounds {
    /// The deciding one.
    pub fn first(&self) -> Option<&Ground> {
        self.0.first()
    }

    pub(super) fn fault(&self) -> Option<Fault> {
        let first = self.first()?;
        Some(match first {
            Ground::Depends { on, .. } => Fault::of(first, on),
            Ground::Died(how) => Fault::of(first, how),
            _ => Fault::of(first, ()),
        })
    }
}

impl fmt::Display for Grounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (nth, ground) in self.0.iter().enumerate() {
            write!(f, "{}{ground}", if nth == 0 { "" } else { "; " })?;
        }
        Ok(())
    }
}

/// One clause of a verdict's reason.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's words are its description")]
pub enum Ground {
    // What the outputs hold.
    Compared { slot: Slot, comparison: Box<Comparison>, basis: Basis },
    BreaksFingerprint { slot: Slot, how: Misfit },
    BeyondRounding(Box<Excess>),
    OnlyTiesDiffer,
    NotCompared { slot: Slot, lack: Lack },
    NoOutput,
    NotDeterministic { slot: Slot, at: Vec<u32>, when: Variation },
    RunsAreClose,
    Unwritten { elements: Elements, evidence: Unwritten },
    WritesNothing,
    PartlyUnwritten,
    AlsoUnwritten(Elements),
    AlsoDepends(Elements),
    Depends { elements: Elements, on: Dependence, blames_signature: bool },

    // A slot that is shared with a group.
    OwnPart { members: usize },
    SumIsWrong { slot: Slot, members: usize },
    SiblingsNotReplayed { slot: Slot, first: TaskId },
    NotSettled { slot: Slot },
    SeemsShared { slot: Slot, with: TaskId },
    OrderOfSums { slot: Slot },
    DoesNotCommute { slot: Slot, other: TaskId },

    // How the kernel ended.
    WritesInput { slot: Slot, byte: u64 },
    WritesOutside(Whereabouts),
    BadAccess { signal: String, write: Option<bool>, at: Whereabouts },
    Died(String),
    TimedOut(Duration),
    FoundByStrict,
    RecordedRunStoppedHere,
    CrashedOnlyInRecording,
    Steered,

    // What the capture lacks.
    Communicates,
    NeverDispatched,
    TooManyBlocks { blocks: u32, most: u32 },
    UnknownBlocks,
    NoRecord(SlotSet),
    OddArguments,
    BeyondDevice(Slot),
    UnknownDtype(Slot),
    UnknownKernel,
    NoPayload { inputs: Vec<(Slot, Lack)>, could_run_on_zeros: bool },
    ZeroFilled { slots: SlotSet, matches: bool },
    UnsettledCopies { slot: Slot, copies: usize },
    RecordedEarly { slot: Slot },
    TakenOnce(super::Once),
    RacedInput { slot: Slot, writer: TaskId },
    RacedOutput { slot: Slot, writer: TaskId },
    MayBeOverrun { slot: Slot, writer: TaskId },
    NoAddresses,
    InputsOfAnotherRun(String),
    UnsureInput { slot: Slot, name: String },
    RoundedScalars(Vec<(Slot, Number)>),
    DeviceAddress { slot: Slot, address: u64 },
    ReadsUnrecorded(Option<usize>),
    NeverCompleted { slots: SlotSet, was_tried: bool },
    GuessedShape(SlotSet),
    PastItsBuffer(Slot),

    // What this machine or the reference cannot do.
    MixesClosures,
    DroppedBarrier { is_certain: bool },
    NoMemory { slot: Slot, cause: Refusal },
    Refused(String),
    TooLarge { most: u64 },
    ReferenceFailed(String),
    ReferenceGaveNoOutput(usize),
    ReferenceGaveShape { slot: usize, given: Vec<u64>, wanted: Vec<u64> },
    ReferenceGaveNothing,
    NotJudged(Unjudged),

    // Chains.
    InputDiffers(Slot),
    InputsReordered,
    MissingDependency(Box<Overtaking>),
    PartIsClose,
    MayBeInherited,
    AgainstGolden(String),
}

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
pub enum Misfit {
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
pub enum Whereabouts {
    Before { slot: Slot, bytes: u64, in_buffer: bool },
    Past { slot: Slot, bytes: u64, in_buffer: bool },
    Between { slot: Slot, bytes: u64 },
    OutsideBuffers,
    Address(u64),
    ImpossibleAddress,
}

impl Whereabouts {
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

fn slots(slots: SlotSet) -> String {
    let plural = if slots.iter().count() == 1 { "" } else { "s" };
    format!("slot{plural} {}", text::list(slots.iter(), 48))
}

impl fmt::Display for Ground {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Compared { slot, comparison, basis } => write!(f, "slot {slot}: {}", comparison.text_with(basis.word())),
            Self::BreaksFingerprint { slot, how } => write!(f, "slot {slot} does not fit its fingerprint: {how}"),
            Self::BeyondRounding(excess) => excess.fmt(f),
            Self::NotJudged(why) => why.fmt(f),
            Self::OnlyTiesDiffer => f.write_str("only the bits of a NaN differ, or the way that a tie was rounded"),
            Self::NotCompared { slot, lack } => write!(f, "slot {slot} could not be compared: {lack}"),
            Self::NoOutput => f.write_str("it has no output to compare"),
            Self::NotDeterministic { slot, at, when } => {
                write!(f, "it is not deterministic: slot {slot} changes at {at:?} {when}")
            }
            Self::RunsAreClose => f.write_str("the runs are within tolerance"),
            Self::Unwritten { elements, evidence } => {
                write!(f, "{elements} are left unwritten, and ")?;
                describe_unwritten(f, elements.slot, *evidence)
            }
            Self::WritesNothing => f.write_str("it writes nothing: its outputs already held their recorded values"),
            Self::PartlyUnwritten => f.write_str("but part of it is left unwritten"),
            Self::AlsoUnwritten(elements) => write!(f, "besides, {elements} are never written"),
            Self::AlsoDepends(elements) => write!(f, "besides, {elements} depend on bytes that are no input"),
            Self::Depends { elements, on, blames_signature } => {
                describe_dependence(f, elements, *on, *blames_signature)
            }

            Self::OwnPart { members } => write!(f, "that is its own part of a slot that {members} tasks share"),
            Self::SumIsWrong { slot, members } => write!(
                f,
                "the work of the {members} tasks that share slot {slot} does not add up to what the run left there, \
                 and the evidence does not single one out"
            ),
            Self::SiblingsNotReplayed { slot, first } => write!(
                f,
                "its work on slot {slot} cannot be told from that of tasks that were not replayed (first: {first})"
            ),
            Self::NotSettled { slot } => write!(
                f,
                "it shares slot {slot} with other tasks, and the capture does not show the slot before and after them all"
            ),
            Self::SeemsShared { slot, with } => write!(
                f,
                "its records of slot {slot} seem to hold the work of task {with}, and the capture lacks the \
                 dependencies (deps.json) to tell the two apart"
            ),
            Self::OrderOfSums { slot } => write!(
                f,
                "tasks add to slot {slot} in an order that was not recorded, and its rule allows less than that rounding"
            ),
            Self::DoesNotCommute { slot, other } => write!(
                f,
                "no dependency orders it with task {other}; both change the same elements of slot {slot}, and not \
                 by adding to them, so their order decides the result"
            ),

            Self::WritesInput { slot, byte } => {
                let distance = text::count(*byte, "byte");
                write!(f, "it writes into the input in slot {slot}, {distance} from its first element")
            }
            Self::WritesOutside(at) => write!(f, "it writes outside its outputs' views: {at}"),
            Self::BadAccess { signal, write, at } => {
                let access = match write {
                    Some(true) => "write",
                    Some(false) => "read",
                    None => "access",
                };
                write!(f, "{signal}: a bad {access} {at}")
            }
            Self::Died(how) | Self::Refused(how) => f.write_str(how),
            Self::TimedOut(limit) => write!(f, "it did not return within {} s", limit.as_secs_f64()),
            Self::FoundByStrict => f.write_str("found by --strict"),
            Self::RecordedRunStoppedHere => f.write_str("the recorded run did not get past this task either"),
            Self::CrashedOnlyInRecording => f.write_str("it crashed in the recorded run, and does not here"),
            Self::Steered => f.write_str("steering changed where its tensors lie"),

            Self::Communicates => f.write_str("its kernel makes communication calls, and replay runs no other rank"),
            Self::NeverDispatched => f.write_str("it was never dispatched, so the capture lacks its arguments"),
            Self::TooManyBlocks { blocks, most } => write!(f, "it has {blocks} blocks, and replay runs at most {most}"),
            Self::UnknownBlocks => f.write_str("records were lost, so the capture lacks its number of blocks"),
            Self::NoRecord(missing) => {
                write!(f, "the capture lacks the argument in {}: it has no record", slots(*missing))
            }
            Self::BeyondDevice(slot) => write!(f, "slot {slot} holds what no kernel can be handed: a kernel takes scalars, and tensors of up to 5 dimensions, in 48 slots"),
            Self::OddArguments => f.write_str("its records are not at most 32 tensors followed by at most 16 scalars"),
            Self::UnknownDtype(slot) => write!(f, "slot {slot} has an unknown dtype"),
            Self::UnknownKernel => f.write_str(
                "the capture does not say which kernel it ran; name the task with --task and give one --kernel",
            ),
            Self::NoPayload { inputs, could_run_on_zeros } => {
                let each = inputs.iter().map(|(slot, lack)| format!("slot {slot} ({lack})"));
                write!(f, "the capture lacks the payload of {}", text::list(each, 32))?;
                if inputs.iter().any(|(_, lack)| matches!(lack, Lack::Payload(PayloadState::None, _))) {
                    f.write_str("; --inputs supplies weights")?;
                }
                if *could_run_on_zeros { f.write_str("; --zero-fill runs it on zeros") } else { Ok(()) }
            }
            Self::ZeroFilled { slots: zeroed, matches } => {
                let still = if *matches { ", and the outputs match even so" } else { "" };
                write!(f, "{} ran zero-filled{still}", slots(*zeroed))
            }
            Self::UnsettledCopies { slot, copies } => write!(
                f,
                "the capture lacks slot {slot} as it was before the task: its {copies} copies were taken while blocks ran"
            ),
            Self::RecordedEarly { slot } => write!(
                f,
                "slot {slot} may have been recorded before its producer had ended, and the capture lacks what that left"
            ),
            Self::TakenOnce(once) => once.fmt(f),
            Self::RacedInput { slot, writer } => write!(
                f,
                "it does not wait for task {writer}, which writes slot {slot}, so the capture lacks what it read there"
            ),
            Self::MayBeOverrun { slot, writer } => write!(
                f,
                "slot {slot} differs right behind the output of task {writer}, which ran beside it and may have overrun"
            ),
            Self::RacedOutput { slot, writer } => write!(
                f,
                "task {writer} writes slot {slot} too, in no set order, so the records do not show this task's work"
            ),
            Self::NoAddresses => {
                f.write_str("the capture lacks addresses (deps.json), so tensors that overlapped ran apart")
            }
            Self::InputsOfAnotherRun(name) => write!(
                f,
                "the inputs seem to be another run's: {name} has other values than the capture holds of it"
            ),
            Self::UnsureInput { slot, name } => write!(
                f,
                "slot {slot} was taken from the input {name}, and the capture lacks the addresses or records to show \
                 that no task wrote it"
            ),
            Self::RoundedScalars(scalars) => write!(
                f,
                "the capture lacks the exact scalar in {}: the dump rounded it to six digits, which could explain \
                 the difference (--set-arg gives the true value)",
                text::list(scalars.iter().map(|(slot, value)| format!("slot {slot} ({value})")), 16)
            ),
            Self::DeviceAddress { slot, address } => write!(
                f,
                "the scalar in slot {slot} is a device address ({address:#x}), and the capture lacks the memory that \
                 it points to"
            ),
            Self::ReadsUnrecorded(Some(slot)) => {
                write!(f, "the kernel reads an argument in slot {slot}, which the capture lacks")
            }
            Self::ReadsUnrecorded(None) => {
                f.write_str("the kernel reads an argument past the last recorded one, which the capture lacks")
            }
            Self::NeverCompleted { slots: guessed, was_tried } => {
                let tried = if *was_tried { "; with a guessed shape the failure does not repeat" } else { "" };
                write!(f, "the capture lacks {}, since the task never completed{tried}", slots(*guessed))
            }
            Self::GuessedShape(guessed) => write!(f, "the shape of {} is a guess", slots(*guessed)),
            Self::PastItsBuffer(slot) => write!(f, "slot {slot} reaches past its buffer"),

            Self::DroppedBarrier { is_certain: true } => {
                f.write_str("it cannot be judged: its source calls SYNCALL, which this build drops")
            }
            Self::DroppedBarrier { is_certain: false } => f.write_str(
                "it cannot be judged: its blocks need each other, and pto-isa's own build for the CPU drops SYNCALL \
                 (give the kernel's source, with --simpler)"
            ),
            Self::MixesClosures => {
                f.write_str("it mixes a closure, which runs in this process, with a native kernel, which cannot")
            }
            Self::NoMemory { slot, cause } => match cause {
                Refusal::TooLarge => write!(f, "no memory for slot {slot}: its buffer is over 4 TiB"),
                Refusal::Steered => write!(f, "no memory for slot {slot}: a steering hook refused it (injected)"),
                Refusal::System(bytes, error) => {
                    write!(f, "no memory for the {} of slot {slot}: {error}", text::size(*bytes))
                }
            },
            Self::TooLarge { most } => write!(f, "its tensors take more than {} GiB", most >> 30),
            Self::ReferenceFailed(error) => write!(f, "the reference failed: {error}"),
            Self::ReferenceGaveNoOutput(slot) => {
                write!(f, "the reference returned slot {slot}, which is not an output")
            }
            Self::ReferenceGaveShape { slot, given, wanted } => {
                write!(f, "the reference returned shape {given:?} for slot {slot}, whose shape is {wanted:?}")
            }
            Self::ReferenceGaveNothing => f.write_str("the reference returned no output to compare"),

            Self::InputDiffers(slot) => write!(f, "its input in slot {slot} already differs from the recorded one"),
            Self::InputsReordered => f.write_str("its inputs differ because of the order of earlier tasks"),
            Self::MissingDependency(overtaking) => overtaking.fmt(f),
            Self::MayBeInherited => f.write_str("it may only pass on the error of an earlier task"),
            Self::PartIsClose => f.write_str("its part is within tolerance"),
            Self::AgainstGolden(name) => write!(f, "against the golden {name}"),
        }
    }
}

const KERNEL_OR_SIGNATURE: &str = "that is a fault of the kernel or of its signature";

fn describe_unwritten(f: &mut fmt::Formatter<'_>, slot: Slot, evidence: Unwritten) -> fmt::Result {
    match evidence {
        Unwritten::Changed => f.write_str("what they held before is not the recorded result"),
        Unwritten::LookWritten => f.write_str("the recorded run has values there like those that it wrote"),
        Unwritten::UsedBy(task) => {
            write!(f, "the result of task {task} depends on them; {KERNEL_OR_SIGNATURE}")
        }
        Unwritten::Unknown(func) => write!(
            f,
            "the capture lacks what they held before the task; if the kernel may leave them, pass --partial {func}:{slot}"
        ),
    }
}

fn describe_dependence(
    f: &mut fmt::Formatter<'_>,
    elements: &Elements,
    on: Dependence,
    blames_signature: bool,
) -> fmt::Result {
    let hint = match on {
        Dependence::Output(slot) | Dependence::UnrecordedInout(slot) => {
            write!(f, "it reads the output in slot {slot} before writing it, and {elements} depend on that")?;
            match on {
                Dependence::UnrecordedInout(_) => {
                    ": the run passed the slot as an in-out, so declare it as one"
                }
                _ => " (is it an in-out that is declared as an output?)",
            }
        }
        Dependence::OutsideBuffer(slot) => {
            write!(f, "it reads outside the buffer of slot {slot}, and {elements} depend on that")?;
            ""
        }
        Dependence::OutsideView(slot) => {
            write!(f, "it reads outside the view of slot {slot}, and {elements} depend on that")?;
            " (is the view too small?)"
        }
        Dependence::Unknown => {
            write!(f, "{elements} depend on bytes outside its inputs")?;
            ""
        }
    };
    if blames_signature { write!(f, "; {KERNEL_OR_SIGNATURE}{hint}") } else { Ok(()) }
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

impl fmt::Display for Misfit {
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

impl fmt::Display for Whereabouts {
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
                write!(
                    f,
                    "between the elements of slot {slot}, {} from its first, {}",
                    distance(bytes),
                    side(true)
                )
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
