//! The numbers that the host chose for a task, by which it can be held against its siblings.

use argtape_abi::{Role, Stage};
use argtape_flow::{Flow, TaskIx};
use argtape_numeric::Number;
use argtape_render::reason::sibling::Property;

use crate::Result;

/// The task's lengths, strides, offsets, scalars and block count, and its integer inputs of one element.
pub fn properties(flow: &Flow, task: TaskIx) -> Result<Vec<(Property, Number)>> {
    let entry = flow.order.task(task);
    let mut found = Vec::new();
    let mut add = |property, value: u64| {
        found.extend(Number::from_bits(argtape_abi::DType::Uint64, value).map(|value| (property, value)));
    };
    if let Some(blocks) = entry.blocks {
        add(Property::Blocks, blocks.into());
    }
    for access in flow.of_task(task) {
        let slot = flow.access(access).slot;
        let view = flow.view(access);
        let rank = view.shape().len();
        for (axis, (&len, &stride)) in view.shape().iter().zip(view.strides()).enumerate() {
            add(Property::Length { slot, axis, rank }, len.into());
            add(Property::Stride { slot, axis }, stride.into());
        }
        add(Property::Offset(slot), view.start_offset());
    }
    for record in flow.run.records(entry.id)?.iter().filter(|record| record.copy == 0) {
        let value = record.scalar().and_then(Number::from_scalar);
        found.extend(value.map(|value| (Property::Scalar(record.slot), value)));
    }
    for read in flow.reads_of(task) {
        let access = flow.access(read);
        let view = flow.view(read);
        if access.role == Role::Input && view.numel() == 1 && !view.dtype().is_float() {
            let value =
                flow.recorded(read, Stage::Before)?.and_then(|bytes| Number::at(view.dtype(), &bytes, 0));
            found.extend(value.map(|value| (Property::Element(access.slot), value)));
        }
    }
    Ok(found)
}
