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

use std::process::Command;

use argtape::kernel::Kernel;
use argtape_tests::{Printed, Sandbox, sandbox};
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
const Y_TO_Z: &str = "kernel = 1\nargs = [{ in = \"y\" }, { out = \"z\" }]";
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
fn scene(bodies: &[&str], buffers: &str, tasks: &[impl AsRef<str>]) -> Sandbox {
    let sandbox = sandbox!();
    let mut text = format!("{buffers}\n");
    for (id, body) in bodies.iter().enumerate() {
        sandbox.write(&format!("k{id}.c"), source(body));
        text += &format!("[[kernel]]\nid = {id}\nname = \"k{id}\"\ncore = \"aiv\"\nsource = \"k{id}.c\"\n");
    }
    for task in tasks.iter().map(AsRef::as_ref) {
        text += &format!("[[task]]\n{}{task}\n", if task.contains("kernel =") { "" } else { "kernel = 0\n" });
    }
    sandbox.write("scene.toml", text);
    sandbox
}

/// As [`scene`], recorded in full as `run.tape`.
fn recorded(bodies: &[&str], tasks: &[impl AsRef<str>]) -> Sandbox {
    let sandbox = scene(bodies, BUFFERS, tasks);
    sandbox.run("run scene.toml -o run.tape", 0);
    sandbox
}

/// Tasks from `x` to `y`, each with its number as a scalar.
fn numbered(count: usize) -> Vec<String> {
    let task =
        |n| format!(r#"args = [{{ in = "x" }}, {{ out = "y" }}, {{ scalar = {n}, dtype = "int64" }}]"#);
    (0..count).map(task).collect()
}

/// A closure that multiplies slot 0 into slot 1.
fn times(factor: f32) -> Kernel {
    Kernel::from_fn(move |args| args.tensor(1).write(args.tensor::<f32>(0).iter().map(|x| factor * x)))
}

/// Builds a shared library in the folder.
#[track_caller]
fn build(sandbox: &Sandbox, compiler: &str, flags: &str) {
    let mut command = Command::new(compiler);
    command.args(["-shared", "-fPIC"]).args(flags.split_whitespace()).current_dir(sandbox.path(""));
    Printed::expect(&mut command, 0);
}

/// The bytes of a task's `nth` record.
fn payload(sandbox: &Sandbox, tape: &str, task: u64, nth: usize) -> Vec<u8> {
    let capture = argtape::open(sandbox.path(tape)).unwrap();
    let run = &capture.runs()[0];
    run.read(&run.records(argtape::TaskId(task)).unwrap()[nth]).unwrap()
}

/// Replays `run.tape` with the kernels of its scene.
#[track_caller]
fn replay_scene(sandbox: &Sandbox, flags: &str, code: i32) -> Value {
    sandbox.json(&format!("replay run.tape --kernels scene.toml {flags}"), code)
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
