//! Makes a dump of the layer look as if its last task had been dispatched early, which the simulator never does.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::scene::{DOWN_PROJ, RESIDUAL};

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Flags the tasks of `down_proj`, and gives `residual` a record of their sum from before it was complete.
pub fn dispatch_residual_early(dump: &Path) {
    let mut deps = read_json(&dump.join("deps.json"));
    for task in deps["tasks"].as_array_mut().unwrap() {
        task["early_dispatch"] = task["kernel_ids"].as_array().unwrap().contains(&json!(DOWN_PROJ)).into();
    }
    fs::write(dump.join("deps.json"), deps.to_string()).unwrap();

    let manifest = read_json(&dump.join("args_dump/args_dump.json"));
    let spans = |func: usize, slot: usize, stage: &str| {
        let is_wanted = |row: &&Value| {
            row["func_id"] == json!([func]) && row["arg_index"] == slot && row["stage"] == stage
        };
        let span = |row: &Value| {
            let start = row["bin_offset"].as_u64().unwrap() as usize;
            start..start + row["bin_size"].as_u64().unwrap() as usize
        };
        Vec::from_iter(manifest["args"].as_array().unwrap().iter().filter(is_wanted).map(span))
    };
    let path = dump.join("args_dump/args.bin");
    let mut bytes = fs::read(&path).unwrap();
    let settled = spans(RESIDUAL, 1, "before_dispatch").remove(0);
    let mut sums_so_far = spans(DOWN_PROJ, 2, "after_completion").into_iter();
    let partial = sums_so_far.find(|span| bytes[span.clone()] != bytes[settled.clone()]).unwrap();
    bytes.copy_within(partial, settled.start);
    fs::write(path, bytes).unwrap();
}
