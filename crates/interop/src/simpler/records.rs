//! The records of one execution. They are kept as rows, and become the model's when they are asked for.

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use argtape_abi::{Scalar, Slot, TaskId, View};
use argtape_model::{Buffer, Precision, Record, Tensor, Value};

use super::manifest::Manifest;
use super::payloads::Payloads;
use super::row::{Row, RowValue};

#[derive(Default)]
pub(super) struct Records {
    pub(super) manifest: Arc<Manifest>,
    pub(super) payloads: Arc<Payloads>,
    /// By task, stage and slot.
    pub(super) rows: Vec<Row>,
    pub(super) buffers: Vec<Buffer>,
}

impl Records {
    fn range_of(&self, task: TaskId) -> Range<usize> {
        let start = self.rows.partition_point(|row| row.task < task);
        start..start + self.rows[start..].iter().take_while(|row| row.task == task).count()
    }

    pub(super) fn rows_of(&self, task: TaskId) -> &[Row] {
        &self.rows[self.range_of(task)]
    }

    /// `None` for a scalar.
    pub(super) fn view(&self, row: &Row) -> Option<View> {
        Some(self.manifest.layouts.view(row.tensor()?))
    }

    pub(super) fn view_at(&self, task: TaskId, slot: Slot) -> Option<View> {
        self.view(self.rows_of(task).iter().find(|row| row.slot == slot)?)
    }

    /// The slot's tensor lies in the buffer that has this index in `buffers`.
    pub(super) fn set_buffer(&mut self, task: TaskId, slot: Slot, index: usize) {
        let rows = self.range_of(task);
        for row in self.rows[rows].iter_mut().filter(|row| row.slot == slot) {
            if let RowValue::Tensor(tensor) = &mut row.value {
                tensor.buffer = NonZeroU32::new(index as u32 + 1);
            }
        }
    }

    /// Replaces `records` with those of one task's rows.
    pub(super) fn expand(&self, rows: &[Row], records: &mut Vec<Record>) {
        records.clear();
        for row in rows {
            let value = match &row.value {
                &RowValue::Scalar { dtype, bits, exact } => {
                    let precision = if exact { Precision::Exact } else { Precision::SixDigits };
                    Value::Scalar(Scalar::from_bits(dtype, bits), precision)
                }
                RowValue::Tensor(held) => {
                    let view = self.manifest.layouts.view(held);
                    let mut tensor = Tensor::new(view, self.payloads.payload(held, &view));
                    tensor.buffer = held.buffer.map(|number| self.buffers[number.get() as usize - 1]);
                    Value::Tensor(tensor)
                }
            };
            let mut record = Record::new(row.task, row.slot, row.stage, row.role, value);
            record.ambiguous = row.ambiguous;
            record.partial = row.partial;
            let repeated = records.last().filter(|last| (last.stage, last.slot) == (row.stage, row.slot));
            record.copy = repeated.map_or(0, |last| last.copy + 1);
            records.push(record);
        }
    }
}
