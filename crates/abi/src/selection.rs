//! What a run records.

use core::num::NonZeroU64;
use core::ops::RangeInclusive;

use crate::{FuncId, MAX_FUNCS, SlotSet, TaskId};

/// A set of kernels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct FuncSet(pub(crate) [u64; MAX_FUNCS / 64]);

impl FuncSet {
    /// Adds a kernel.
    pub fn insert(&mut self, func: FuncId) {
        self.0[func.index() % MAX_FUNCS / 64] |= 1 << (func.index() % 64);
    }

    /// Whether the set holds `func`.
    pub fn contains(&self, func: FuncId) -> bool {
        self.0[func.index() % MAX_FUNCS / 64] >> (func.index() % 64) & 1 == 1
    }

    /// Whether the set holds nothing.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    /// The kernels, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = FuncId> {
        (0..MAX_FUNCS as u64).filter_map(FuncId::new).filter(|&func| self.contains(func))
    }
}

impl FromIterator<FuncId> for FuncSet {
    fn from_iter<I: IntoIterator<Item = FuncId>>(funcs: I) -> Self {
        let mut set = Self::default();
        funcs.into_iter().for_each(|func| set.insert(func));
        set
    }
}

/// The payloads that [`Level::Hybrid`] keeps beside the marked ones.
///
/// A payload is selected when it passes every criterion that is set. With none set, none is.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Selector {
    /// Tasks that run any of these kernels.
    pub funcs: FuncSet,
    /// These slots.
    pub slots: SlotSet,
    /// Tasks with an id in this range.
    pub tasks: Option<RangeInclusive<TaskId>>,
    /// Every Nth of the tasks that pass `funcs` and `tasks`, starting with the first.
    pub every: Option<NonZeroU64>,
    /// The first N tasks of each kernel, among those that pass the criteria above.
    pub first: Option<NonZeroU64>,
    /// Whatever the criteria, also keep every read that no earlier task wholly produced.
    pub run_inputs: bool,
}

impl Selector {
    /// Whether any criterion is set. `run_inputs` is not one.
    pub fn has_criteria(&self) -> bool {
        !self.funcs.is_empty()
            || !self.slots.is_empty()
            || self.tasks.is_some()
            || self.every.is_some()
            || self.first.is_some()
    }
}

/// How much a run records. Events are kept at every level.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "the device has no allocator to box a selector with")]
pub enum Level {
    /// Level 0: no argument.
    #[default]
    Off,
    /// Level 1: marked arguments only.
    Partial,
    /// Level 2: every argument.
    Full,
    /// Level 3: every descriptor and scalar, and the payloads that are marked or selected.
    Hybrid(Selector),
}

impl Level {
    /// The level's number.
    pub const fn number(&self) -> u8 {
        match self {
            Self::Off => 0,
            Self::Partial => 1,
            Self::Full => 2,
            Self::Hybrid(_) => 3,
        }
    }

    /// The level with this number; level 3 selects nothing.
    pub fn from_number(number: u8) -> Option<Self> {
        match number {
            0 => Some(Self::Off),
            1 => Some(Self::Partial),
            2 => Some(Self::Full),
            3 => Some(Self::Hybrid(Selector::default())),
            _ => None,
        }
    }

    /// The level's name.
    pub const fn name(&self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Partial => "partial",
            Self::Full => "full",
            Self::Hybrid(_) => "hybrid",
        }
    }
}

impl core::str::FromStr for Level {
    type Err = crate::ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        (0..4)
            .filter_map(Self::from_number)
            .find(|level| text.eq_ignore_ascii_case(level.name()) || text.parse() == Ok(level.number()))
            .ok_or(crate::ParseError("0 (off), 1 (partial), 2 (full) or 3 (hybrid)"))
    }
}

/// What the collectors record, and how much of it the tape keeps.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct DumpConfig {
    /// Which arguments and payloads are recorded.
    pub level: Level,
    /// Also record pure outputs before dispatch.
    pub outputs_before: bool,
    /// Where a record has no payload, keep its hash and statistics.
    pub fingerprint: bool,
    /// The most payload bytes to store. Later payloads get fingerprints.
    pub budget: Option<u64>,
    /// Keep the payloads of only this many finished tasks, the last ones, and of unfinished tasks.
    pub keep_last: Option<NonZeroU64>,
}

impl From<Level> for DumpConfig {
    fn from(level: Level) -> Self {
        Self { level, ..Self::default() }
    }
}
