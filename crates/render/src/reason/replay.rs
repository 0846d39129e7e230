//! Why `replay` and `verify` rule on a task as they do.

mod details;

use std::fmt;
use std::time::Duration;

use argtape_abi::{Slot, SlotSet, TaskId};
use argtape_model::{PayloadState, text};
use argtape_numeric::{Comparison, Number};

pub use self::details::{
    AccessPlace, Basis, Dependence, Elements, FingerprintMismatch, Lack, Overtaking, Refusal, Unsupplied,
    Unwritten, Variation,
};
use super::operator::{Excess, Unjudged};

/// The grounds of one verdict, the deciding one first.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Grounds(pub Vec<Ground>);

impl Grounds {
    /// The deciding one.
    pub fn first(&self) -> Option<&Ground> {
        self.0.first()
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
    BreaksFingerprint { slot: Slot, how: FingerprintMismatch },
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
    WritesOutside(AccessPlace),
    BadAccess { signal: String, write: Option<bool>, at: AccessPlace },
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
    OnlyInSubmittedOrder,
    MissingDependency(Box<Overtaking>),
    PartIsClose,
    MayBeInherited,
    AgainstGolden(String),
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
            Self::OnlyInSubmittedOrder => f.write_str("that is in the submitted order, and not in the shuffled one"),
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
