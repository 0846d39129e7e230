//! The files beside an exported dump: each is written only if the run knows what it would hold.

use std::collections::BTreeMap;
use std::path::Path;

use argtape_abi::{DType, Role, SlotSet};
use argtape_model::{Buffer, Kernels, Record, Run, Task};
use serde_json::{Value, json};

use super::out::Out;
use crate::Result;

pub(super) fn write(folder: &Path, run: &Run, tasks: &[Task]) -> Result<()> {
    let kernels = run.meta().kernels.iter();
    let names: BTreeMap<_, _> =
        kernels.filter_map(|(func, info)| Some((func.get(), info.name.as_ref()?))).collect();
    if !names.is_empty() {
        let map = json!({"level": 2, "orchestrator_name": null, "callable_id_to_name": names});
        Out::save(&folder.join("name_map.json"), format!("{map:#}\n"))?;
    }
    if tasks.iter().any(|task| task.deps.is_some()) {
        write_deps(Out::create(&folder.join("deps.json"))?, run, tasks)?;
    }
    if tasks.iter().any(|task| task.timing.is_some()) {
        write_swimlane(Out::create(&folder.join("chip_swimlane_records.json"))?, run, tasks)?;
    }
    Ok(())
}

/// simpler's name for a dtype.
pub(super) fn dtype_name(dtype: DType) -> String {
    dtype.name().to_ascii_uppercase()
}

fn write_array(out: &mut Out, opening: &str, elements: impl Iterator<Item = Value>) -> Result<()> {
    out.bytes(opening.as_bytes())?;
    elements.enumerate().try_for_each(|(index, element)| out.element(index == 0, element))
}

/// Each buffer's tensor id, and the dtype of its first use.
type TensorIds = BTreeMap<Buffer, (usize, DType)>;

fn write_deps(mut out: Out, run: &Run, tasks: &[Task]) -> Result<()> {
    let mut ids = TensorIds::new();
    out.bytes(br#"{"tasks": ["#)?;
    for (index, task) in tasks.iter().filter(|task| task.deps.is_some()).enumerate() {
        let mut entry =
            json!({"task_id": task.id.0.to_string(), "scope": "auto", "early_dispatch": task.early_dispatch});
        if let Kernels::Placed(lanes) = task.kernels {
            entry["kernel_ids"] = json!(lanes.0.map(|func| func.map_or(-1, |func| i32::from(func.get()))));
        }
        if let Some(blocks) = task.blocks {
            entry["block_num"] = blocks.into();
        }
        if let Some(tensors) = task.tensors {
            let records = run.records(task.id)?;
            let args = SlotSet::first(tensors.into()).iter().map(|slot| {
                let record = records.iter().find(|record| record.slot == slot);
                record
                    .and_then(|record| arg(record, &mut ids))
                    .unwrap_or(json!({"idx": slot, "type": "UNKNOWN"}))
            });
            entry["args"] = args.collect();
        }
        out.element(index == 0, entry)?;
    }

    let tensors = ids.iter().map(|(buffer, &(id, dtype))| {
        let whole_elements = buffer.bytes.is_none_or(|bytes| bytes % dtype.size() as u64 == 0);
        let dtype = if whole_elements && dtype != DType::Unknown { dtype } else { DType::Uint8 };
        json!({
            "tensor_id": id.to_string(),
            "buffer_addr": buffer.addr.0.to_string(),
            "version": 0,
            "generation": buffer.generation,
            "dtype": dtype_name(dtype),
            "buffer_numel": buffer.bytes.map(|bytes| (bytes / dtype.size() as u64).to_string()),
        })
    });
    write_array(&mut out, "\n], \"tensors\": [", tensors)?;
    let edges = tasks.iter().zip(super::deps::lists(run, tasks)?).flat_map(|(task, deps)| {
        deps.into_iter().map(|pred| {
            let pred = pred.0.to_string();
            let succ = task.id.0.to_string();
            json!({"pred": pred, "succ": succ, "arg": -1, "source": "explicit", "flags": ["wait"]})
        })
    });
    write_array(&mut out, "\n], \"edges\": [", edges)?;
    out.bytes(b"\n]}\n")?;
    out.close()
}

fn arg(record: &Record, ids: &mut TensorIds) -> Option<Value> {
    let tensor = record.tensor()?;
    let kind = match record.role {
        Role::Input => "INPUT",
        Role::Inout => "INOUT",
        Role::Output if tensor.buffer.is_some() => "OUTPUT_EXISTING",
        Role::Output => "OUTPUT",
    };
    let Some(buffer) = tensor.buffer else { return Some(json!({"idx": record.slot, "type": kind})) };
    let next = ids.len() + 1;
    let (id, _) = *ids.entry(buffer).or_insert((next, record.dtype()));
    Some(json!({
        "idx": record.slot,
        "type": kind,
        "tensor_id": id.to_string(),
        "dtype": dtype_name(record.dtype()),
        "shape": tensor.view.shape(),
        "start_offset": tensor.view.start_offset().to_string(),
        "strides": tensor.view.strides(),
    }))
}

/// The clock counts nanoseconds, and each call gets a register id of its own.
fn write_swimlane(mut out: Out, run: &Run, tasks: &[Task]) -> Result<()> {
    let calls = || {
        let timed = tasks.iter().filter_map(|task| Some((task.id, task.timing.as_deref()?)));
        timed.flat_map(|(id, timing)| timing.spans.iter().map(move |span| (id, timing, span))).zip(1u64..)
    };
    let handovers = || {
        calls().filter_map(|((_, timing, span), register)| {
            Some(json!([span.core, register, timing.dispatch?, timing.finish?]))
        })
    };
    let cores = &run.meta().cores;
    let metadata = json!({"clock_freq_hz": 1_000_000_000, "num_cores": cores.len(), "core_types": cores});
    let level = if handovers().next().is_some() { 2 } else { 1 };
    let opening = format!(r#"{{"chip_swimlane_level": {level}, "metadata": {metadata}, "aicore_tasks": ["#);
    let rows =
        calls().map(|((id, _, span), register)| json!([span.core, id.0, register, span.start, span.end, 0]));
    write_array(&mut out, &opening, rows)?;
    write_array(&mut out, "\n], \"aicpu_tasks\": [", handovers())?;
    out.bytes(b"\n]}\n")?;
    out.close()
}
