//! `debug --steps` on real runs with planted faults.

use std::fs;
use std::path::Path;

use argtape::DType;
use argtape::numeric::Array;
use argtape::tensors::{Goldens, save_npy};
use argtape_tests::{Sandbox, sandbox, shared};
use serde_json::Value;

use crate::qwen::qwen;

/// The keys of a block, the heads, and a head's width.
const WIDTH: usize = 16;

/// A run, its reference, its faulty tasks' numbers from the first on, and the kind of their fault.
const ATTENTION: &[(&str, &str, &[u64], &str)] = &[
    ("dumps/pa-good", "reference-pa-good", &[], ""),
    ("runs/pa/good", "reference", &[], ""),
    ("runs/pa/no-deps", "reference", &[], ""),
    ("dumps/pa-bug", "reference-pa-good", &[0x19, 0x3d], "kernel"),
    ("runs/pa/tail-mask", "reference-tail-mask", &[0x09, 0x3d], "kernel"),
    ("runs/pa/wrong-scalar", "reference", &[0x2f], "argument"),
    (
        "runs/pa/wrong-offset",
        "reference",
        &[2, 6, 10, 14, 18, 22, 26, 30, 34, 38, 42, 46, 50, 54, 58, 62],
        "argument",
    ),
];

fn debug(sandbox: &Sandbox, run: &Path, steps: &Path, code: i32) -> Value {
    sandbox.json(&format!("debug {} --steps {}", run.display(), steps.display()), code)
}

/// The low bytes of the tasks in a list of findings.
fn numbers(findings: &Value) -> Vec<u64> {
    let tasks = findings.as_array().unwrap().iter().flat_map(|finding| match finding["tasks"].as_array() {
        Some(tasks) => tasks.clone(),
        None => vec![finding["task"].clone()],
    });
    tasks.map(|task| u64::from_str_radix(&task.as_str().unwrap()[16..], 16).unwrap()).collect()
}

/// Writes the steps of one softmax over all keys, which shares only its scores and results with the kernels.
fn write_textbook(reference: &Path, folder: &Path) {
    let inputs = Goldens::open(reference.join("inputs.safetensors")).unwrap();
    let [queries, keys, values, tables, lengths] =
        ["query", "key_cache", "value_cache", "block_table", "context_lens"].map(|name| {
            inputs.find(name).unwrap().read().unwrap().values().map(|it| it.to_f64()).collect::<Vec<_>>()
        });
    fs::create_dir_all(folder).unwrap();
    for (sequence, table) in tables.chunks(tables.len() / lengths.len()).enumerate() {
        let len = lengths[sequence] as usize;
        let row = |key: usize| (table[key / WIDTH] as usize * WIDTH + key % WIDTH) * WIDTH;
        let mut scores = Vec::new();
        let mut weights = Vec::new();
        let mut result = Vec::new();
        for query in queries[sequence * WIDTH * WIDTH..].chunks(WIDTH).take(WIDTH) {
            let score = |key| query.iter().zip(&keys[row(key)..]).map(|(query, key)| query * key).sum();
            let own: Vec<f64> = (0..len).map(score).collect();
            let total: f64 = own.iter().map(|score| score.exp()).sum();
            let weighted =
                |at| (0..len).map(|key| own[key].exp() / total * values[row(key) + at]).sum::<f64>();
            result.extend((0..WIDTH).map(weighted));
            weights.extend(own.iter().map(|score| score.exp() / total));
            scores.extend(own);
        }
        for (name, step) in [("scores", scores), ("weights", weights), ("result", result)] {
            let shape = [WIDTH as u64, (step.len() / WIDTH) as u64];
            let step = Array::from_f64(DType::Float32, &shape, step).unwrap();
            save_npy(folder.join(format!("{name}{sequence}.npy")), &step).unwrap();
        }
    }
}

#[test]
fn the_kernels_own_steps_name_the_faulty_tasks_of_attention() {
    let sandbox = sandbox!();
    for &(run, reference, faulty, kind) in ATTENTION {
        let steps = shared(&format!("runs/pa/{reference}/steps.safetensors"));
        let answer = debug(&sandbox, &shared(run), &steps, i32::from(!faulty.is_empty()));
        assert_eq!(answer["verdict"], if faulty.is_empty() { "clean" } else { "found" }, "{run}");
        assert_eq!(numbers(&answer["causes"]), faulty, "{run}");
        assert_eq!(answer["first"]["kind"].as_str().unwrap_or_default(), kind, "{run}");
    }
}

#[test]
fn a_reference_that_takes_another_road_gives_suspects_and_no_innocent_cause() {
    let sandbox = sandbox!();
    for &(run, reference, faulty, _) in ATTENTION {
        write_textbook(&shared(&format!("runs/pa/{reference}")), &sandbox.path(reference));
        let answer = debug(&sandbox, &shared(run), &sandbox.path(reference), i32::from(!faulty.is_empty()));
        assert_eq!(answer["verdict"], if faulty.is_empty() { "clean" } else { "suspects" }, "{run}");
        let places = if run.ends_with("wrong-offset") { usize::MAX } else { 5 };
        let is_suspected = numbers(&answer["suspects"]).iter().take(places).any(|task| faulty.contains(task));
        assert_eq!(is_suspected, !faulty.is_empty(), "{run}");
    }
}

#[test]
fn steps_from_other_inputs_blame_nobody() {
    // With the second, the block of one key matches all the same.
    for reference in ["reference-tail-mask", "reference-pa-good"] {
        let steps = shared(&format!("runs/pa/{reference}/steps.safetensors"));
        let answer = debug(&sandbox!(), &shared("runs/pa/good"), &steps, 3);
        assert!(numbers(&answer["causes"]).is_empty() && numbers(&answer["suspects"]).is_empty());
        assert!(answer.to_string().contains("other inputs"));
    }
}

#[test]
fn the_locals_of_a_layers_golden_name_silu_and_clear_the_healthy_runs() {
    let sandbox = qwen();
    let steps = shared("runs/qwen-reference/steps.safetensors");
    for run in ["qwen/healthy", "qwen/healthy-2"] {
        assert_eq!(debug(&sandbox, run.as_ref(), &steps, 0)["verdict"], "clean", "{run}");
    }
    let answer = debug(&sandbox, "qwen/silu-bug".as_ref(), &steps, 1);
    assert_eq!(answer["first"]["kernel"], "silu");
    assert!(answer["first"]["message"].as_str().unwrap().contains("slot 1 differs from `mlp`"));
    assert_eq!(numbers(&answer["causes"]), (0xae..=0xbe).collect::<Vec<_>>());
}
