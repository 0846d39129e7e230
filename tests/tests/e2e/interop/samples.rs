//! Small dumps and tapes, made without the code under test where that is possible.

use std::path::Path;

use argtape::{Capture, Record, Run, Task, TaskId, View};
use argtape_abi::{DeviceAddr, FuncId, Lanes, Role, Slot, Stage};
use argtape_model::{Buffer, Kernels, Payload, Tensor};
use argtape_tests::{Sandbox, sandbox};
use serde_json::{Value, json};

pub fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// A manifest's record of two floats.
pub fn tensor(task: u64, slot: u8, role: &str, offset: u64) -> Value {
    json!({
        "task_id": format!("{task:#018x}"), "func_id": [0], "arg_index": slot, "role": role,
        "stage": if role == "output" { "after_completion" } else { "before_dispatch" },
        "kind": "tensor", "dtype": "FLOAT32", "is_contiguous": true, "shape": [2], "strides": [1],
        "start_offset": 0, "numel": 2, "bin_offset": offset, "bin_size": 8,
        "truncated": false, "overwritten": false,
    })
}

/// `record` with the keys of `changes` set.
pub fn with(mut record: Value, changes: Value) -> Value {
    record.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    record
}

/// `tasks` tasks that each read two floats and write the next two: 1 2, 3 4, 5 6 and so on.
pub fn chain(tasks: u64) -> Vec<Value> {
    (0..tasks)
        .flat_map(|task| [tensor(task, 0, "input", 8 * task), tensor(task, 1, "output", 8 * task + 8)])
        .collect()
}

pub fn manifest(records: &[Value]) -> String {
    let lines: Vec<String> = records.iter().map(Value::to_string).collect();
    format!(
        "{{\n\"dump_args_level\": 2,\n\"total_args\": {},\n\"bin_file\": \"args.bin\",\n\"args\": [\n{}\n]\n}}\n",
        records.len(),
        lines.join(",\n")
    )
}

/// Writes a run folder whose payload file counts from 1 to 32.
pub fn write_dump(sandbox: &Sandbox, folder: &str, manifest: impl AsRef<[u8]>) {
    sandbox.write(&format!("{folder}/args_dump/args_dump.json"), manifest);
    sandbox
        .write(&format!("{folder}/args_dump/args.bin"), floats(&Vec::from_iter((1..=32u8).map(f32::from))));
}

/// A sandbox with a dump of `records` in `run`.
pub fn dumped(records: &[Value]) -> Sandbox {
    let sandbox = sandbox!();
    write_dump(&sandbox, "run", manifest(records));
    sandbox
}

pub fn open(sandbox: &Sandbox, name: &str) -> Capture {
    argtape::open(sandbox.path(name)).unwrap()
}

pub fn open_run(sandbox: &Sandbox, name: &str) -> Run {
    open(sandbox, name).runs()[0].clone()
}

/// Every record with its bytes, and without the place at which its file keeps them.
pub fn contents(run: &Run) -> Vec<(Record, Option<Vec<u8>>)> {
    let tasks = run.tasks().unwrap();
    let records = tasks.iter().flat_map(|task| run.records(task.id).unwrap());
    let with_bytes = |mut record: Record| {
        let bytes = run.read(&record).ok();
        if let (argtape_model::Value::Tensor(tensor), Some(_)) = (&mut record.value, &bytes) {
            tensor.payload = Payload::None;
        }
        (record, bytes)
    };
    records.map(with_bytes).collect()
}

pub fn slot(number: u64) -> Slot {
    Slot::new(number).unwrap()
}

/// A task with these func ids on its lanes, -1 for an idle one.
pub fn task(id: u64, lanes: [i16; 3], tensors: u8) -> Task {
    let mut task = Task::new(TaskId(id));
    task.kernels = Kernels::Placed(Lanes(lanes.map(|func| FuncId::new(func.try_into().ok()?))));
    (task.blocks, task.tensors, task.submitted, task.deps) =
        (Some(1), Some(tensors.into()), Some(id), Some([].into()));
    task
}

/// A record of a view of the buffer at `addr`: before dispatch, unless it is a pure output.
pub fn in_buffer(task: u64, number: u64, role: Role, addr: u64, view: View, payload: Payload) -> Record {
    let mut tensor = Tensor::new(view, payload);
    tensor.buffer = Some(Buffer::new(DeviceAddr(addr), task as u32, None));
    let stage = if role == Role::Output { Stage::After } else { Stage::Before };
    Record::new(TaskId(task), slot(number), stage, role, tensor)
}

/// The names in a folder, sorted.
pub fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    let mut names: Vec<String> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
