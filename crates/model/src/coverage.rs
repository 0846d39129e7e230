//! Whether a capture holds enough of a task to run it again.

use argtape_abi::{DType, Slot, SlotSet, Stage};

use crate::{Payload, PayloadState, Record, Task};

/// Addresses on a chip and in a simulator's heap lie in this range. Few counts or offsets do.
const ADDRESSES: std::ops::Range<u64> = 1 << 40..1 << 48;

/// Which slots of one task are recorded, and which have their bytes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Coverage {
    described: SlotSet,
    read: SlotSet,
    restorable: SlotSet,
    is_beyond_device: bool,
    takes_address: bool,
}

impl Coverage {
    /// The coverage that a task's records give.
    pub fn of(records: &[Record]) -> Self {
        let mut coverage = Self::default();
        for record in records {
            coverage.describe(record);
            coverage.hold(record.slot, record.stage, record.payload().map(Payload::state));
        }
        coverage
    }

    /// Notes that the slot of `record` is recorded, with or without its bytes.
    pub fn describe(&mut self, record: &Record) {
        self.described.insert(record.slot);
        if record.role.reads() {
            self.read.insert(record.slot);
        }
        self.is_beyond_device |=
            !record.fits_device() || record.tensor().is_some() && record.dtype() == DType::Unknown;
        self.takes_address |= record.scalar().is_some_and(|scalar| {
            matches!(scalar.dtype(), DType::Uint64 | DType::Int64)
                && ADDRESSES.contains(&scalar.bits())
                && scalar.bits().is_multiple_of(4)
        });
    }

    /// Whether a scalar looks like a pointer. No capture has the memory behind one.
    pub fn takes_address(&self) -> bool {
        self.takes_address
    }

    /// Notes what the capture holds of a slot at a stage. `payload` is `None` for a scalar.
    pub fn hold(&mut self, slot: Slot, stage: Stage, payload: Option<PayloadState>) {
        if stage == Stage::Before && payload.is_none_or(|state| state == PayloadState::Full) {
            self.restorable.insert(slot);
        }
    }

    /// The slots that `task` is known to have and that have no record. Where the source does not
    /// give the task's argument counts, a missing last argument cannot be seen.
    pub fn missing_arguments(&self, task: &Task) -> SlotSet {
        let declared = usize::from(task.tensors.unwrap_or(0)) + usize::from(task.scalars.unwrap_or(0));
        let seen = self.described.iter().last().map_or(0, |slot| slot.index() + 1);
        SlotSet::first(declared.max(seen)).without(self.described)
    }

    /// The recorded slots that the task reads and whose whole bytes before dispatch are not held.
    pub fn missing_inputs(&self) -> SlotSet {
        self.read.without(self.restorable)
    }

    /// Whether the task's kernels are known and talk to no other rank, and every argument is described, in a form
    /// that a kernel takes, and is no pointer.
    pub fn has_arguments(&self, task: &Task) -> bool {
        task.funcs().next().is_some()
            && !self.is_beyond_device
            && !self.takes_address
            && !task.communicates
            && self.missing_arguments(task).is_empty()
    }

    /// Whether it also has the bytes of every input.
    pub fn is_replayable(&self, task: &Task) -> bool {
        self.has_arguments(task) && self.missing_inputs().is_empty()
    }
}
