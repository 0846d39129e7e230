//! Why two runs part at a task.

use std::fmt;

use argtape_abi::Slot;
use argtape_model::text::{count, list};
use argtape_model::{Literal, Position, View};
use argtape_numeric::Number;

use crate::{Argument, Kind, Side, Site};

/// In what a task's inputs differ, where that does not explain its outputs.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Inputs {
    /// In nothing.
    Same,
    /// In nothing that could be compared; the rest came from no task.
    SameWhereSeen,
    /// By rounding, of this relative size.
    Rounded(f32),
    /// In bytes that no task wrote, and that the task shows no sign of using.
    Unused(Slot),
}

/// Where a slot's bytes come from, or go to.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Endpoint {
    /// An output, by the ids of its own run.
    Output(Argument),
    /// A buffer with this name.
    Named(String),
    /// Bytes that no task wrote.
    Outside,
}

/// What turned a difference of rounding into a whole step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Jump {
    /// A value crossed from one level to the next.
    Quantiser,
    /// Values that are nearly equal changed places.
    Choice,
}

/// Why two runs part at a task. A pair of values is A's, then B's.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Parting {
    /// Its outputs differ, and its inputs do not explain that.
    Outputs(Inputs),
    /// Its output was not captured, and this later slot shows that it differs.
    SeenLater(Argument),
    /// It crashed or hung in one run.
    Unfinished(Side),
    /// It makes a small difference, which a later task blows up.
    Born {
        /// The later task.
        amplifier: Site,
        /// The difference's relative size here, and after that task.
        sizes: [f32; 2],
    },
    /// It blows up a small difference that an earlier task made.
    BlownUp {
        /// The earlier task.
        origin: Site,
        /// The difference's relative size there, and after this task.
        sizes: [f32; 2],
    },
    /// It turns a difference of rounding into a whole step, in this many elements. That is no fault.
    Stepped(Jump, u64),
    /// It runs another kernel in B.
    Kernel(Site),
    /// It runs on other numbers of blocks.
    Blocks([u32; 2]),
    /// A scalar differs.
    Scalar(Slot, ArgumentDifference),
    /// A slot has other views.
    View(Slot, Box<[View; 2]>),
    /// A slot's bytes come from elsewhere, or go elsewhere.
    Wiring(Slot, Box<[Endpoint; 2]>),
    /// Two slots have each other's tensors.
    Swapped([Slot; 2]),
    /// Only one run has it wait for a task whose bytes it shares.
    Dependency {
        /// That task, in A.
        on: Site,
        /// The run in which it does not wait.
        lacking: Side,
    },
    /// Nothing orders it with this task, whose bytes it shares, in either run.
    Race(Site),
    /// An input that no task wrote differs. The flag says whether a task that was not recorded may have.
    RunInputs(bool),
    /// The first contents of an in-out differ, and no task wrote them.
    FirstContents(Slot),
    /// Its input comes from this output, which was ignored or passed its rule.
    Waived(Option<Site>),
    /// Suspects: it is one of this many members of a group that can have written the wrong elements.
    AmongMembers(u64),
    /// Suspects: its output was not compared, and this later task differs.
    Uncompared(Site),
    /// Suspects: its outputs differ, and not all its inputs could be compared.
    InputsUnknown,
    /// Suspects: its outputs differ by more than its inputs do, which is a fault or a badly conditioned sum.
    Grows([f32; 2]),
    /// Suspects: its slot holds other bytes than were written there, and no task lies next to them.
    Overwritten(Slot),
    /// Only this run has the task.
    OnlyIn(Side),
    /// An operator's input differs by more than rounding, and no recorded operator made it so.
    Input(Option<Position>),
    /// An operator's input differs, and in one run or both it comes from a call that the other does not make.
    MadeOtherwise(Option<Position>, Box<[Option<Site>; 2]>),
    /// An operator's input is the output of one call in A, and of another in B.
    OtherTensor(Option<Position>, Box<[Site; 2]>),
    /// An operator's argument that is no tensor differs.
    Argument(Option<Position>, ArgumentDifference),
    /// Its inputs differ by rounding, and this run's output is off by so many times what its own inputs allow.
    OffItsFormula(Side, f32),
    /// A module's own code makes the difference, which first shows in this call inside it or else in its output.
    InModule(Option<Site>),
    /// It draws other random numbers.
    Drawn,
    /// Notes: the operators of which this run has calls that the other has not, and how many.
    LoneCalls(Side, Vec<(String, u64)>),
    /// Notes: only this run records calls of modules or, if the flag is false, of operators.
    LoneLevel(Side, bool),
}

/// How two arguments differ where there are no elements to compare.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum ArgumentDifference {
    /// Two scalars.
    Values([Number; 2]),
    /// Two scalars that are no numbers to us.
    Bits([u64; 2]),
    /// Two scalars that could be addresses.
    Addresses([u64; 2]),
    /// Two arguments that are neither tensors nor scalars.
    Literals([Literal; 2]),
    /// One is a tensor and the other a scalar.
    Kinds,
    /// Their shapes differ.
    Shapes(Box<[View; 2]>),
    /// Only their fingerprints were kept.
    Fingerprints,
    /// The task crashed or hung in one run.
    Unfinished(Side),
    /// Only their statistics were kept.
    Statistics,
}

impl Parting {
    /// The kind of finding that it is.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Outputs(_)
            | Self::SeenLater(_)
            | Self::Born { .. }
            | Self::AmongMembers(_)
            | Self::Uncompared(_)
            | Self::InputsUnknown
            | Self::Grows(_)
            | Self::OffItsFormula(..)
            | Self::InModule(_) => Kind::Kernel,
            Self::Unfinished(_) => Kind::Unfinished,
            Self::BlownUp { .. } | Self::Stepped(..) | Self::LoneCalls(..) | Self::LoneLevel(..) => {
                Kind::Info
            }
            Self::Dependency { .. } | Self::Race(_) | Self::Overwritten(_) => Kind::Race,
            _ => Kind::Argument,
        }
    }
}

fn input(position: &Option<Position>) -> String {
    position.as_ref().map_or("an input".into(), |position| format!("its input {position}"))
}

fn call(site: &Site) -> String {
    format!("{} (task {}){}", site.name(), site.task, site.source_location())
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Output(Argument { site, slot }) => {
                write!(f, "slot {slot} of task {} ({})", site.task, site.name())
            }
            Self::Named(name) => f.write_str(name),
            Self::Outside => f.write_str("a tensor that no task wrote"),
        }
    }
}

impl fmt::Display for ArgumentDifference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Values([a, b]) => write!(f, "{a} in A, {b} in B"),
            Self::Bits([a, b]) => write!(f, "{a:#x} in A, {b:#x} in B"),
            Self::Addresses([a, b]) => {
                write!(f, "{a:#x} in A, {b:#x} in B; if these are addresses, pass --ignore-pointers")
            }
            Self::Literals([a, b]) => write!(f, "{a} in A, {b} in B"),
            Self::Kinds => f.write_str("a tensor in one run and a scalar in the other"),
            Self::Shapes(views) => {
                let [a, b] = views.each_ref().map(|view| format!("{} {:?}", view.dtype(), view.shape()));
                write!(f, "{a} in A, {b} in B")
            }
            Self::Fingerprints => {
                f.write_str("the fingerprints differ; no tolerance applies without the bytes")
            }
            Self::Statistics => {
                f.write_str("the least value, the greatest or the norm differs by more than rounding")
            }
            Self::Unfinished(side) => write!(f, "the task never finished in {side}"),
        }
    }
}

fn views(f: &mut fmt::Formatter<'_>, slot: Slot, [a, b]: &[View; 2]) -> fmt::Result {
    let mut parts = Vec::new();
    if a.start_offset() != b.start_offset() {
        parts.push(format!("starts at {}, and at {} in B", a.start_offset(), b.start_offset()));
    }
    if a.shape() != b.shape() {
        parts.push(format!("has the shape {:?}, and {:?} in B", a.shape(), b.shape()));
    } else if a.strides() != b.strides() {
        parts.push(format!("has the strides {:?}, and {:?} in B", a.strides(), b.strides()));
    }
    if parts.is_empty() {
        parts.push(format!("is {}, and {} in B", a.dtype(), b.dtype()));
    }
    write!(f, "slot {slot} {}", parts.join("; it "))
}

impl fmt::Display for Parting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outputs(Inputs::Same) => f.write_str("same inputs, different outputs"),
            Self::Outputs(Inputs::SameWhereSeen) => {
                f.write_str("different outputs, from inputs that are equal as far as they were captured")
            }
            Self::Outputs(Inputs::Rounded(by)) => {
                write!(f, "different outputs, from inputs that differ only by rounding ({by:.1e})")
            }
            Self::Outputs(Inputs::Unused(slot)) => {
                write!(f, "different outputs, from inputs that differ only in unused bytes of slot {slot}")
            }
            Self::SeenLater(Argument { site: Site { task, .. }, slot }) => {
                write!(f, "equal inputs, and its output differs where task {task} reads it in slot {slot}")
            }
            Self::Unfinished(side) => write!(f, "it never finished in {side}"),
            Self::Born { amplifier, sizes: [small, large] } => write!(
                f,
                "a small difference ({small:.1e}) is born here, and {}, blows it up to {large:.1e}",
                amplifier.in_its_run()
            ),
            Self::BlownUp { origin, sizes: [small, large] } => write!(
                f,
                "it amplifies to {large:.1e} a small difference ({small:.1e}) that was born in {}",
                origin.in_its_run()
            ),
            Self::Stepped(step, elements) => {
                let how = match step {
                    Jump::Quantiser => "as a quantiser does at the edge of a level",
                    Jump::Choice => "as an argmax or a top-k does at a near tie",
                };
                let elements = count(*elements, "element");
                write!(
                    f,
                    "it turns rounding of an ULP or so in its input into a whole step in {elements}, {how}"
                )
            }
            Self::Kernel(other) => write!(f, "it runs another kernel in B: {}", other.kernel),
            Self::Blocks([a, b]) => write!(f, "it runs on {}, and on {b} in B", count((*a).into(), "block")),
            Self::Scalar(slot, how) => write!(f, "the scalar in slot {slot} differs: {how}"),
            Self::View(slot, both) => views(f, *slot, both),
            Self::Wiring(slot, both) if both[0] == both[1] => {
                write!(f, "slot {slot} is another buffer than in B")
            }
            Self::Wiring(slot, both) => write!(f, "slot {slot} is {}, and {} in B", both[0], both[1]),
            Self::Swapped([one, other]) => write!(f, "slots {one} and {other} are swapped"),
            Self::Dependency { on, lacking } => {
                write!(f, "in {lacking} it has no dependency on {}, whose bytes it shares", on.in_its_run())
            }
            Self::Race(other) => write!(f, "it races with {}: no dependency orders them", other.in_its_run()),
            Self::RunInputs(false) => f.write_str("the runs' own inputs differ"),
            Self::RunInputs(true) => f.write_str("its input differs, and has no recorded producer"),
            Self::FirstContents(slot) => {
                write!(f, "the first contents of the in-out in slot {slot} differ, and no task wrote them")
            }
            Self::Waived(writer) => {
                let writer =
                    writer.as_ref().map_or("an earlier task".into(), |site| format!("task {}", site.task));
                write!(
                    f,
                    "its input differs; it comes from {writer}, where it was ignored or passed its rule"
                )
            }
            Self::AmongMembers(members) => {
                write!(
                    f,
                    "it is one of {members} tasks that share this tensor and can have written its wrong elements"
                )
            }
            Self::Uncompared(later) => {
                write!(f, "its output was not compared, and {}, differs after it", later.in_its_run())
            }
            Self::InputsUnknown => {
                f.write_str("its outputs differ, but not all its inputs could be compared")
            }
            Self::Grows([small, large]) => write!(
                f,
                "its outputs differ by {large:.1e} and its inputs by {small:.1e}: it is at fault, or it amplifies rounding"
            ),
            Self::Overwritten(slot) => {
                write!(
                    f,
                    "it is handed other bytes in slot {slot} than were written there; something else changed them"
                )
            }
            Self::OnlyIn(side) => write!(f, "only {side} has this task"),
            Self::Input(position) => write!(
                f,
                "{} is wrong, and no recorded operator made it so: look at the code that prepares it",
                input(position)
            ),
            Self::MadeOtherwise(position, makers) => {
                let makers = [Side::A, Side::B].into_iter().zip(&**makers);
                let makers = makers
                    .filter_map(|(side, maker)| Some(format!("only {side} calls {}", call(maker.as_ref()?))));
                let makers = makers.collect::<Vec<_>>().join(", and ");
                write!(f, "{} differs, and the runs make it differently: {makers}", input(position))
            }
            Self::OtherTensor(position, makers) => {
                let [ours, theirs] = makers.each_ref().map(call);
                write!(
                    f,
                    "{} is another tensor: it comes from {ours} in A, and from {theirs} in B",
                    input(position)
                )
            }
            Self::Argument(Some(position), how) => write!(f, "its argument {position} is {how}"),
            Self::Argument(None, how) => write!(f, "an argument is {how}"),
            Self::OffItsFormula(side, excess) => write!(
                f,
                "its inputs differ only by rounding, and its output in {side} is off by {excess:.1} times what rounding allows"
            ),
            Self::InModule(None) => f.write_str(
                "its output differs, and no recorded call inside it does: look at the module's own code",
            ),
            Self::InModule(Some(inner)) => write!(
                f,
                "its inputs agree, and its own code makes a difference that first shows in the input of {}",
                inner.in_its_run()
            ),
            Self::Drawn => f.write_str("it draws other random numbers; seed both runs alike, or turn it off"),
            Self::LoneLevel(side, modules_left_out) => {
                let what = if *modules_left_out { "modules" } else { "operators" };
                write!(f, "only {side} records calls of {what}, so those were not compared")
            }
            Self::LoneCalls(side, operators) => {
                let calls = operators.iter().map(|(name, calls)| format!("{name} ({calls})"));
                write!(f, "calls that only {side} makes were not compared: {}", list(calls, 6))
            }
        }
    }
}
