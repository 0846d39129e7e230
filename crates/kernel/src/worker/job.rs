//! What a worker is asked to do, and how it went.

use std::fmt;
use std::ops::Range;

use argtape_abi::{MAX_SLOTS, View};
use serde::{Deserialize, Serialize};

use super::Kept;
use crate::Kernel;
use crate::layout::Layout;
use crate::library::Library;
use crate::source_text::SourceText;

/// One task, to be run once for each trial.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Job {
    /// By lane.
    #[serde(skip)]
    pub kernels: [Option<Kernel>; 3],
    /// At least 1.
    pub blocks: u32,
    /// The rank that its kernels are told, and the number of ranks.
    pub place: (u32, u32),
    /// The memory to set up.
    pub regions: Vec<Region>,
    /// In slot order.
    pub tensors: Vec<Argument>,
    /// In slot order.
    pub scalars: Vec<u64>,
    /// Slots past the last argument hold [`trap_word`] instead of 0.
    pub trap_unused_slots: bool,
    /// The first gives the results; the others are compared with it.
    pub trials: Vec<Trial>,
    /// Of the descriptors; where it is not known, the usual one is used.
    pub layout: Option<Layout>,
    /// What to take the kernel's stack at, for [`Worker::stack`](super::Worker::stack).
    pub watch: Option<Watch>,
}

/// Whether a job's kernels have a barrier across blocks that does not wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DroppedBarrier {
    /// They have none.
    No,
    /// One was built elsewhere with pto-isa, whose `SYNCALL` leaves no trace in a library for the CPU.
    Perhaps,
    /// A source calls `SYNCALL`, and its library does not wait.
    Yes,
}

impl Job {
    fn libraries(&self) -> impl Iterator<Item = &Library> {
        self.kernels.iter().flatten().filter_map(Kernel::library)
    }

    /// The layout that its kernels are built for; `None` if nothing has shown it.
    pub fn known_layout(&self) -> Option<Layout> {
        let is_closure = self.libraries().next().is_none();
        if is_closure {
            Some(Layout::Usual)
        } else {
            self.libraries().find_map(|library| library.layout.get().copied())
        }
    }

    /// Notes that a run has shown the layout that its kernels are built for.
    pub fn learn_layout(&self, layout: Layout) {
        self.libraries().for_each(|library| _ = library.layout.set(layout));
    }

    /// See [`DroppedBarrier`].
    pub fn dropped_barrier(&self) -> DroppedBarrier {
        let dropped = |library: &Library| match &library.source {
            _ if library.uses_barrier => DroppedBarrier::No,
            // With pto-isa's own header, a call would have been given a barrier.
            Some(_) if library.ingredients.iter().any(|it| it.ends_with("first/pto/common/cpu_stub.hpp")) => {
                DroppedBarrier::No
            }
            Some(source) if SourceText::of(source).has_in_code("SYNCALL") => DroppedBarrier::Yes,
            None if library.uses_pto => DroppedBarrier::Perhaps,
            _ => DroppedBarrier::No,
        };
        self.libraries().map(dropped).max().unwrap_or(DroppedBarrier::No)
    }

    /// Whether one of its kernels is a library with line tables.
    pub fn has_lines(&self) -> bool {
        self.libraries().any(|library| library.has_lines)
    }

    /// The same with its sources built again for exact lines; `None` if it has no source.
    pub fn for_lines(&self) -> Option<Self> {
        let rebuilt = self.kernels.each_ref().map(|kernel| kernel.as_ref()?.for_lines());
        let kernels =
            std::array::from_fn(|lane| rebuilt[lane].clone().or_else(|| self.kernels[lane].clone()));
        rebuilt.iter().any(Option::is_some).then(|| Self { kernels, ..self.clone() })
    }
}

/// A moment at which to take a kernel's stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Watch {
    /// The signal that ends it.
    Crash,
    /// The last store to some bytes.
    Store {
        /// The first.
        spot: Spot,
        /// How many, up to 8.
        bytes: u64,
    },
    /// A read that comes near bytes of a region that are in no view. Reads from that stack find `0xff` there.
    ReadOutside {
        /// The region.
        region: usize,
        /// Which of the different stacks that make such reads.
        nth: usize,
    },
    /// The same for the elements of a pure output that still hold their poison.
    ReadOfOutput {
        /// The output.
        slot: usize,
        /// As above.
        nth: usize,
    },
}

/// A buffer, or several that overlap, between guards.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    /// The size.
    pub bytes: u64,
    /// A power of two.
    pub align: u64,
    /// The start's distance past an aligned address; below `align`.
    pub offset: u64,
}

/// A tensor of a job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Argument {
    /// As the kernel sees it.
    #[serde(with = "super::wire::view")]
    pub view: View,
    /// The buffer's size, as the kernel sees it.
    pub buffer_bytes: u64,
    /// The region that holds the view.
    pub region: usize,
    /// Where the view's first element is in its region.
    pub first: u64,
    /// Where its bytes before the task are in shared memory. Without any, here or kept, it is poisoned.
    pub input: Option<usize>,
    /// Those bytes, if it has no `input` and no `result`.
    pub kept: Option<Kept>,
    /// Where inputs overlap, the bytes of the one with the highest priority count.
    pub priority: u8,
    /// Where to put its bytes afterwards. Without a place, it must not be written.
    pub result: Option<usize>,
}

impl Argument {
    /// Whether it has bytes from before the task.
    pub fn is_filled(&self) -> bool {
        self.input.is_some() || self.kept.is_some()
    }

    /// Its kept bytes, unless `input` takes their place.
    pub(super) fn kept(&self) -> Option<&Kept> {
        if self.input.is_some() { None } else { self.kept.as_ref() }
    }

    /// The bytes of its region from its first element to the end of its last.
    pub fn span(&self) -> Range<u64> {
        let span = self.view.span();
        self.first..self.first + (span.end - span.start)
    }

    /// Whether the two lie in one region, with spans that overlap.
    pub(super) fn meets(&self, other: &Self) -> bool {
        self.region == other.region
            && self.span().start < other.span().end
            && other.span().start < self.span().end
    }

    /// The address from which its view's offsets count, if its region starts at `start`. It may wrap below 0.
    pub(super) fn base(&self, start: u64) -> u64 {
        (start + self.first).wrapping_sub(self.view.span().start)
    }

    /// Where its elements then lie, in logical order.
    pub(super) fn runs(&self, start: u64) -> impl Iterator<Item = Range<u64>> + use<> {
        let base = self.base(start);
        self.view.runs().map(move |run| base.wrapping_add(run.start)..base.wrapping_add(run.end))
    }
}

/// One run of a job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trial {
    /// What the bytes that were not recorded hold.
    pub fill: Fill,
    /// 0 runs the blocks upward, 1 downward, and any other number shuffles them.
    pub order: u32,
    /// Each region's start is against a guard, instead of its end.
    pub front: bool,
}

/// Unrecorded bytes are `0xff`, a NaN in every float type, except where a bit is set here. There
/// they make an ordinary number, another in each region, so that copying them about shows too.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fill {
    /// By slot: the elements of a pure output.
    pub outputs: u32,
    /// By region: its bytes that are in no view.
    pub gaps: u32,
    /// By region: the bytes between it and its guards.
    pub slack: u32,
    /// Pure outputs start as zeros instead, which absorb nothing that is added to them.
    pub zero_outputs: bool,
}

impl Fill {
    /// Differs from the default in every byte.
    pub const OTHER: Self = Self { outputs: u32::MAX, gaps: u32::MAX, slack: u32::MAX, zero_outputs: false };

    /// The byte that the output in `slot` starts with.
    pub fn poison(self, slot: usize) -> u8 {
        if self.zero_outputs {
            0
        } else if self.outputs >> slot & 1 == 1 {
            0x45
        } else {
            0xff
        }
    }

    /// The bytes in a region's gaps, and in its slack.
    pub(super) fn canaries(self, region: usize) -> (u8, u8) {
        let byte = |bits: u32| if bits >> region & 1 == 1 { 0x46 + region as u8 } else { 0xff };
        (byte(self.gaps), byte(self.slack))
    }
}

const FIRST_TRAP: u64 = 0x1000_4080_0000;

/// An address at which nothing is mapped, another for each slot. Its low half is a float near 4.
pub fn trap_word(slot: usize) -> u64 {
    FIRST_TRAP + ((slot as u64) << 24)
}

/// The slot whose [`trap_word`] leads to `addr`.
pub fn trapped_slot(addr: u64) -> Option<usize> {
    addr.checked_sub(FIRST_TRAP).map(|past| (past >> 24) as usize).filter(|&slot| slot < MAX_SLOTS)
}

/// A byte in or near a region.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spot {
    /// The region.
    pub region: usize,
    /// From the region's start.
    pub offset: i64,
}

/// A bad access.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// `None` when the processor does not tell: for a misaligned or an impossible address.
    pub addr: Option<u64>,
    /// Whether it was a write, when the processor tells.
    pub write: Option<bool>,
    /// Where it was, if in a region's guards.
    pub spot: Option<Spot>,
}

/// How a job ended. `trial` is an index into [`Job::trials`]; no later one ran.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// Every trial gave the same results, and wrote nothing else.
    Returned,
    /// A trial's results are not those of the first.
    Varied {
        /// Which.
        trial: usize,
        /// The first output that changed.
        slot: usize,
        /// Its first element that did.
        element: u64,
    },
    /// A byte outside the outputs' views changed.
    Strayed {
        /// The first such byte.
        spot: Spot,
        /// The input that it belongs to.
        input: Option<usize>,
    },
    /// The process was killed.
    Signal {
        /// The signal's number.
        signal: i32,
        /// In which trial.
        trial: usize,
        /// The access that raised it.
        fault: Option<Fault>,
    },
    /// The process exited with this code.
    Exited(i32),
    /// A closure panicked with this message.
    Panicked(String),
    /// The same, because it asked for an argument that the task does not have.
    AskedForMore(String),
    /// A trial took too long.
    Timeout,
    /// The system refused the memory or the threads.
    Refused(String),
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Returned | Self::Varied { .. } | Self::Strayed { .. } => f.write_str("it returned"),
            Self::Signal { signal, .. } => match signal_hook::low_level::signal_name(*signal) {
                Some(name) => f.write_str(name),
                None => write!(f, "signal {signal}"),
            },
            Self::Exited(code) => write!(f, "it called exit({code})"),
            Self::Panicked(message) | Self::AskedForMore(message) => write!(f, "it panicked: {message}"),
            Self::Timeout => f.write_str("it ran out of time"),
            Self::Refused(cause) => f.write_str(cause),
        }
    }
}
