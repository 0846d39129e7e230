//! Several ranks on the simulator: windows, the cache model, and what `check` and `why` make of them.

mod bugs;
mod examples;
mod library;
mod running;
mod tracing;

use argtape_tests::{Sandbox, sandbox};
use serde_json::{Value, json};

/// `data` and `flags` are windows, and `out` is what a test looks at.
const BUFFERS: &str = r#"
buffer = [
  { name = "data", dtype = "int32", shape = [16, 16], window = true },
  { name = "flags", dtype = "int32", shape = [16], window = true },
  { name = "out", dtype = "int32", shape = [64] },
]
"#;

/// Every kernel sees its own windows and those of the next rank, and 64 values from 100 up.
const PRELUDE: &str = "#include <argtape.h>
#include <unistd.h>
#define EACH(n) for (int i = 0; i < (n); i++)
#define SIGNAL argtape_notify(next_flags, 0, 1, ARGTAPE_ADD)
#define AWAIT(n) argtape_wait(flags, 0, n, ARGTAPE_GE)
#define PUBLISH argtape_cacheinvalid_all(); argtape_fence()
ARGTAPE_KERNEL(a) {
    const argtape_tensor *data = argtape_tensor_arg(a, 0), *flags = argtape_tensor_arg(a, 1);
    int32_t *out = ARGTAPE_DATA(int32_t, argtape_tensor_arg(a, 2)), *plain = ARGTAPE_DATA(int32_t, data);
    int32_t rank = argtape_rank(), block = argtape_block_index(a), step = argtape_i32(a, 3), values[64];
    int32_t fixed = argtape_i32(a, 4), next = (rank + 1) % argtape_rank_count();
    const argtape_tensor d = argtape_peer(data, next), f = argtape_peer(flags, next), *next_data = &d, *next_flags = &f;
    EACH(64) values[i] = 100 + i;
";

/// A kernel, and the number of blocks of each task that runs it. Its `step` counts those tasks.
struct Program {
    dir: Sandbox,
    tasks: Vec<u32>,
}

impl Program {
    fn new(body: &str, tasks: &[u32]) -> Self {
        let dir = sandbox!();
        dir.write("kernel.c", format!("{PRELUDE}{body}\n}}\n"));
        let program = Self { dir, tasks: tasks.to_vec() };
        program.write_scene(false);
        program
    }

    fn write_scene(&self, fixed: bool) {
        let tensors = r#"{ inout = "data" }, { inout = "flags" }, { inout = "out" }"#;
        let task = |(step, blocks): (usize, &u32)| {
            let scalars = format!("{{ scalar = {step} }}, {{ scalar = {} }}", u8::from(fixed));
            format!("[[task]]\nkernel = 0\nblocks = {blocks}\nargs = [{tensors}, {scalars}]\n")
        };
        let tasks: String = self.tasks.iter().enumerate().map(task).collect();
        self.dir
            .write("scene.toml", format!("{BUFFERS}kernel = [{{ id = 0, source = \"kernel.c\" }}]\n{tasks}"));
    }

    /// Runs it on `ranks` ranks into `job`, and returns what `check` finds.
    #[track_caller]
    fn run(&self, ranks: u32, fixed: bool) -> Vec<Value> {
        self.write_scene(fixed);
        self.dir.run(&format!("run scene.toml --ranks {ranks} -o job --save saved --force"), 0);
        findings(&self.dir, "job", i32::from(!fixed))
    }

    fn saved(&self, rank: u32, buffer: &str) -> Vec<i32> {
        saved(&self.dir, rank, buffer).into_iter().map(i32::from_le_bytes).collect()
    }
}

fn saved(dir: &Sandbox, rank: u32, buffer: &str) -> Vec<[u8; 4]> {
    let array = argtape::tensors::load(dir.path(format!("saved/rank{rank}/{buffer}.npy")), None).unwrap();
    array.bytes().as_chunks().0.to_vec()
}

#[track_caller]
fn findings(dir: &Sandbox, capture: &str, code: i32) -> Vec<Value> {
    dir.json(&format!("check {capture}"), code)["findings"].as_array().unwrap().clone()
}

/// The kind, the two ranks, the byte range and the missing call of each finding.
fn gist(findings: &[Value]) -> Value {
    let one = |it: &Value| json!([it["kind"], it["rank"], it["other_rank"], it["bytes"], it["missing"]]);
    findings.iter().map(one).collect()
}

fn hundreds(count: i32) -> Vec<i32> {
    (100..100 + count).collect()
}
