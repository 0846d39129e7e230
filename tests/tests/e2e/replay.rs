//! `replay` and `pack`, on tapes that the simulator records.

mod bugs;
mod chains;
mod damage;
mod evidence;
mod groups;
mod library;
mod lines;
mod selective;
mod sending;
mod simpler;
mod steering;
mod usage;
mod views;
mod workers;

use argtape_tests::{Sandbox, sandbox};
use serde_json::Value;

/// Three vectors of 100 floats: `x` and `z` are random, `y` is zero.
const BUFFERS: &str = r#"
buffer = [
  { name = "x", dtype = "float32", shape = [100], seed = 1 },
  { name = "y", dtype = "float32", shape = [100] },
  { name = "z", dtype = "float32", shape = [100], seed = 2 },
]
"#;
const X_TO_Y: &str = r#"args = [{ in = "x" }, { out = "y" }]"#;
const DOUBLE: &str = "EACH Y[i] = 2 * X[i];";

/// A kernel's source. `X` and `Y` point into slots 0 and 1, and `n` is the size of slot 1.
fn source(body: &str) -> String {
    format!(
        "#include <argtape.h>\n#include <math.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>\n\
         #define SLOT(type, slot) ARGTAPE_DATA(type, argtape_tensor_arg(a, slot))\n\
         #define EACH for (int i = 0; i < n; i++)\n\
         ARGTAPE_KERNEL(a) {{\n\
         volatile float *X = SLOT(float, 0), *Y = SLOT(float, 1);\n\
         int n = argtape_numel(argtape_tensor_arg(a, 1)), block = argtape_block_index(a);\n{body}\n}}\n"
    )
}

/// A folder with `scene.toml`, whose kernel `n` is `kn.c`; each task is the keys of its table.
fn scene(bodies: &[&str], buffers: &str, tasks: &[&str]) -> Sandbox {
    let (sandbox, mut text) = (sandbox!(), format!("{buffers}\n"));
    for (id, body) in bodies.iter().enumerate() {
        sandbox.write(&format!("k{id}.c"), source(body));
        text += &format!("[[kernel]]\nid = {id}\nname = \"k{id}\"\ncore = \"aiv\"\nsource = \"k{id}.c\"\n");
    }
    for task in tasks {
        text += &format!("[[task]]\n{}{task}\n", if task.contains("kernel =") { "" } else { "kernel = 0\n" });
    }
    sandbox.write("scene.toml", text);
    sandbox
}

/// As [`scene`], recorded in full as `run.tape`.
fn recorded(bodies: &[&str], tasks: &[&str]) -> Sandbox {
    let sandbox = scene(bodies, BUFFERS, tasks);
    sandbox.run("run scene.toml -o run.tape", 0);
    sandbox
}

/// Replays `run.tape` with `body` as func 0.
#[track_caller]
fn replay_with(sandbox: &Sandbox, body: &str, flags: &str, code: i32) -> Value {
    sandbox.write("other.c", source(body));
    sandbox.json(&format!("replay run.tape --kernel 0=other.c {flags}"), code)
}

fn verdicts(report: &Value) -> Vec<&str> {
    report["tasks"].as_array().unwrap().iter().map(|task| task["verdict"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_task(report: &Value, index: usize, verdict: &str, words: &str) {
    let task = &report["tasks"][index];
    assert!(task["verdict"] == verdict && task["reason"].as_str().unwrap_or("").contains(words), "{task:#}");
}
