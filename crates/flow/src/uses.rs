//! The uses of each buffer in order: what the capture shows of bytes before a task, and who comes after it.

use argtape_abi::{Role, Stage};
use rangemap::RangeSet;

use crate::accesses::Seen;
use crate::contents::Contents;
use crate::flow::Flow;
use crate::sets::{Set, Sets};
use crate::store::{Store, covers};
use crate::views::overlap;
use crate::{AccessIx, Result, sweep};

/// How many uses of a buffer are looked through, from any one of them.
const MAX_USES: usize = 1 << 16;
/// How many of those that meet a view are followed up.
const MAX_MET: usize = 256;

/// The accesses of a flow whose buffers are known, by buffer and then in order.
#[derive(Debug)]
pub struct Uses(Vec<AccessIx>);

impl Uses {
    /// Lists them. Every method takes the same flow.
    pub fn of(flow: &Flow) -> Self {
        Self(flow.by_buffer(|| flow.in_order()))
    }

    /// The uses of the access's buffer by earlier tasks, and by later ones.
    fn around(&self, flow: &Flow, access: AccessIx) -> (&[AccessIx], &[AccessIx]) {
        let buffer = flow.access(access).buffer;
        let step = flow.step_of(access);
        let start = self.0.partition_point(|&at| flow.access(at).buffer < buffer);
        let end = self.0.partition_point(|&at| flow.access(at).buffer <= buffer);
        let uses = &self.0[start..end];
        let earlier = uses.partition_point(|&at| flow.step_of(at) < step);
        (&uses[..earlier], &uses[uses.partition_point(|&at| flow.step_of(at) <= step)..])
    }

    /// As [`Flow::left_before`], and where no write shows the bytes, what a task read there since the last write.
    pub fn shown_before(&self, flow: &Flow, access: AccessIx) -> Result<Contents> {
        let left = flow.left_before(access)?;
        if covers(&left.known, 0..left.bytes.len()) {
            return Ok(left);
        }
        let view = flow.view(access);
        let earlier = self.around(flow, access).0.iter().rev().take(MAX_USES);
        let mut met = Vec::new();
        for &other in earlier.filter(|&&other| overlap(view, flow.view(other))).take(MAX_MET) {
            met.push(other);
            if flow.view(other) == view {
                break;
            }
        }
        // Within a task, what it reads comes before what it writes.
        met.sort_by_key(|&other| (flow.step_of(other), flow.access(other).role.writes()));

        let mut store = Store::default();
        for other in met {
            if flow.access(other).role != Role::Input {
                store.forget(flow.view(other));
            } else if flow.access(other).seen == Seen::AsRecorded
                && let Some(bytes) = flow.recorded(other, Stage::Before)?
            {
                store.write(flow.view(other), &bytes, 0..bytes.len());
            }
        }
        for known in left.known.iter() {
            store.write(view, &left.bytes, known.clone());
        }
        let mut shown = Contents { bytes: left.bytes, known: RangeSet::new() };
        store.read(view, &mut shown.bytes, &mut shown.known);
        Ok(shown)
    }

    /// The first later slots that read bytes whose last writer is `write`, in order.
    pub fn readers(&self, flow: &Flow, write: AccessIx) -> Vec<AccessIx> {
        let later = self.around(flow, write).1.iter().copied().take(MAX_USES);
        let mut readers = Vec::new();
        for other in later.filter(|&other| overlap(flow.view(write), flow.view(other))).take(MAX_MET) {
            let access = flow.access(other);
            if access.role.reads() && flow.sets.list(access.past).contains(&write) {
                readers.push(other);
            }
            if access.role.writes() && flow.view(other) == flow.view(write) && flow.group_of(other).is_none()
            {
                break;
            }
        }
        readers
    }
}

/// For each access, the first writes to its bytes after its task.
#[derive(Debug)]
pub struct NextWrites {
    found: Vec<Set>,
    sets: Sets,
}

impl NextWrites {
    /// Finds them all.
    pub fn of(flow: &Flow) -> Self {
        let swept = sweep::backward(flow);
        Self { found: swept.found, sets: swept.sets }
    }

    /// Those of one access.
    pub fn after(&self, access: AccessIx) -> Vec<AccessIx> {
        self.sets.list(self.found[access])
    }
}
