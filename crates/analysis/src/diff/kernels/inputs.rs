//! How a task's inputs differ between two runs.

use argtape_abi::{Role, Slot};
use argtape_flow::AccessIx;
use argtape_numeric::Deviation;
use argtape_render::reason::{Parting, Remark};

use super::written::{Birth, Flags, Rounded};

/// An input with other bytes than its writers left, in one run.
#[derive(Debug, Clone, Copy)]
pub(super) struct Stray {
    pub slot: Slot,
    pub side: usize,
    pub read: AccessIx,
    /// The write that was overwritten, and the first byte of the payload that shows it.
    pub change: Option<(AccessIx, u64)>,
}

/// An input that differs in bytes which no task wrote.
#[derive(Debug, Clone, Copy)]
pub(super) struct Outside {
    pub slot: Slot,
    pub role: Role,
    /// Tasks wrote its other bytes, as they do the used rows of a cache.
    pub is_partly_written: bool,
    /// The records are seen to differ, and do not only leave it open.
    pub is_seen: bool,
}

/// What a task's inputs mean for it.
#[derive(Debug, Clone, Default)]
pub(super) struct Inputs {
    /// One differs, or may, because an earlier task's output does.
    pub is_wrong: bool,
    /// One differs because rounding changed a choice.
    pub follows_a_choice: bool,
    /// Choices of the host that are a fault by themselves.
    pub chosen: Vec<(Slot, Parting)>,
    /// Those that are one if the outputs differ.
    pub if_it_matters: Vec<(Slot, Parting)>,
    pub strays: Vec<Stray>,
    pub outside: Vec<Outside>,
    /// Inputs from outputs that were not compared, and whether each is seen to differ.
    pub unseen: Vec<(Slot, bool)>,
    /// It has tensors without records, which earlier tasks can have written.
    pub hides_inputs: bool,
    /// The slots that differ by rounding, and by how much.
    pub rounded: Vec<Slot>,
    pub deviation: Deviation,
    pub birth: Option<Birth>,
    /// The largest absolute error.
    pub error: f64,
    /// What else could explain a difference in the outputs.
    pub remarks: Vec<Remark>,
    /// For each slot with any, the flags that bytes which the task leaves alone keep.
    pub kept: Vec<(Slot, Flags)>,
}

impl Inputs {
    /// Whether nothing but rounding, and bytes from no task, can differ.
    pub fn are_sound(&self) -> bool {
        !(self.is_wrong || self.follows_a_choice || self.hides_inputs)
            && self.chosen.is_empty()
            && self.if_it_matters.is_empty()
            && self.strays.is_empty()
            && self.unseen.is_empty()
    }

    pub fn are_equal(&self) -> bool {
        self.are_sound() && self.outside.is_empty() && self.rounded.is_empty()
    }

    /// One is wrong, through an earlier task or through the host.
    pub fn are_faulty(&self) -> bool {
        self.is_wrong || !self.chosen.is_empty()
    }

    /// Whether one differs through no fault of the task's, which explains any output.
    pub fn explain_outputs(&self) -> bool {
        self.is_wrong || !self.strays.is_empty() || self.unseen.iter().any(|&(_, differs)| differs)
    }

    /// The pure inputs that are seen to differ in bytes which no task wrote.
    pub fn given(&self) -> impl Iterator<Item = Outside> {
        self.outside.iter().copied().filter(|outside| outside.role == Role::Input && outside.is_seen)
    }

    /// The flags of the bytes in `slot` that differ, and that the task left alone.
    pub fn passed_on(&self, slot: Slot) -> Flags {
        let kept = self.kept.iter().find(|(own, _)| *own == slot).map_or(Flags::empty(), |(_, flags)| *flags);
        let mut flags = kept - Flags::UNWRITTEN - Flags::MOVED;
        if kept.is_empty() || kept.contains(Flags::UNWRITTEN) {
            flags |= Flags::JUNK;
        }
        flags
    }

    pub fn round(&mut self, slot: Slot, rounded: Rounded) {
        let all = Rounded { deviation: self.deviation, birth: self.birth }.max(rounded);
        self.deviation = all.deviation;
        self.birth = all.birth;
        self.rounded.push(slot);
    }
}
