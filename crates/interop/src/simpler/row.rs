//! One record of a manifest as it is kept, in little memory.

use std::collections::HashMap;
use std::num::NonZeroU32;

use argtape_abi::{DType, FuncId, MAX_SLOTS, Role, Slot, Stage, TaskId, View};

/// A million of them take 56 MB.
#[derive(Debug, Clone, Copy)]
pub(super) struct Row {
    pub(super) task: TaskId,
    pub(super) slot: Slot,
    pub(super) stage: Stage,
    pub(super) role: Role,
    pub(super) ambiguous: bool,
    pub(super) partial: bool,
    pub(super) value: RowValue,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum RowValue {
    Scalar { dtype: DType, bits: u64, exact: bool },
    Tensor(TensorRow),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct TensorRow {
    /// An index into [`Layouts`].
    pub(super) layout: u32,
    /// One more than an index into the dump's buffers.
    pub(super) buffer: Option<NonZeroU32>,
    pub(super) start_offset: u64,
    pub(super) bin_offset: u64,
    pub(super) bin_size: u64,
    pub(super) truncated: bool,
    pub(super) overwritten: bool,
    pub(super) discarded: bool,
}

const _: () = assert!(size_of::<Row>() <= 56);

impl Row {
    pub(super) fn tensor(&self) -> Option<&TensorRow> {
        match &self.value {
            RowValue::Tensor(tensor) => Some(tensor),
            RowValue::Scalar { .. } => None,
        }
    }
}

/// What one record says of its task's kernels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum KernelHint {
    /// All of them, in lane order. Only this layout repeats records once a block and for no other reason.
    All([Option<FuncId>; 3]),
    /// The one on this lane.
    OnLane(usize, FuncId),
    /// One of them.
    One(FuncId),
    /// The first of them.
    First(FuncId),
    Nothing,
}

/// Each distinct dtype, shape and strides, once, as a view at offset 0. A model has few.
#[derive(Debug, Default)]
pub(super) struct Layouts {
    layouts: Vec<View>,
    indexes: HashMap<View, u32>,
    /// The last index used in each slot: most often the next one too, which saves the hash.
    recent: Vec<u32>,
}

impl Layouts {
    pub(super) fn intern(&mut self, slot: Slot, view: &View) -> u32 {
        let layout = starting_at(view, 0);
        self.recent.resize(MAX_SLOTS, 0);
        let recent = &mut self.recent[slot.index()];
        if self.layouts.get(*recent as usize) != Some(&layout) {
            *recent = *self.indexes.entry(layout).or_insert_with(|| {
                self.layouts.push(layout);
                (self.layouts.len() - 1) as u32
            });
        }
        *recent
    }

    /// Frees what only reading needs.
    pub(super) fn finish(&mut self) {
        self.indexes = HashMap::new();
    }

    pub(super) fn view(&self, tensor: &TensorRow) -> View {
        starting_at(&self.layouts[tensor.layout as usize], tensor.start_offset)
    }
}

fn starting_at(view: &View, offset: u64) -> View {
    View::new(view.dtype(), view.shape(), view.strides(), offset).expect("checked when the row was made")
}
