//! Verdicts on a layer with the patterns of compiled models: shared in-outs, atomic adds, readers of a whole tensor,
//! SPMD blocks, dependencies given by hand, and early dispatch.

mod early_dispatch;
mod scene;

use argtape_tests::graph::{Execution, Graph, export_dump};
use argtape_tests::{Sandbox, sandbox};
use serde_json::json;

use scene::{GATE_PROJ, NORM, SILU, layer};

/// Each run is kept as a tape, as a dump, and as a dump with early dispatch.
const FORMS: [&str; 3] = ["tape", "dump", "early"];

/// Records a run in each form, and returns its buffers. `seed` picks the order of its tasks and its stale memory.
fn record(sandbox: &Sandbox, name: &str, graph: Graph, seed: u64) -> Vec<Vec<u8>> {
    let [tape, dump, early] = FORMS.map(|form| sandbox.path(format!("{name}.{form}")));
    let buffers = Execution::new(graph, seed).record(&tape).unwrap();
    export_dump(&tape, &dump).unwrap();
    export_dump(&tape, &early).unwrap();
    early_dispatch::dispatch_residual_early(&early);
    buffers
}

#[test]
fn check_finds_nothing_in_a_healthy_layer() {
    for seed in 1..=3 {
        let sandbox = sandbox!();
        record(&sandbox, "run", layer(), seed);
        for form in FORMS {
            assert_eq!(sandbox.json(&format!("check run.{form}"), 0)["findings"], json!([]), "{form}");
        }
    }
}

#[test]
fn a_dependency_that_all_readers_lack_is_one_finding() {
    for (reader, writer) in [(GATE_PROJ, NORM), (SILU, GATE_PROJ)] {
        let mut graph = layer();
        let func_of = Vec::from_iter(graph.tasks.iter().map(|task| task.func));
        for task in graph.tasks.iter_mut().filter(|task| task.func == reader) {
            task.after.retain(|&earlier| func_of[earlier] != writer);
        }
        let sandbox = sandbox!();
        record(&sandbox, "run", graph, 1);
        for form in FORMS {
            let check = sandbox.json(&format!("check run.{form}"), 1);
            let [finding] = &check["findings"].as_array().unwrap()[..] else { panic!("{form}: {check}") };
            let other = usize::from_str_radix(&finding["other_task"].as_str().unwrap()[2..], 16).unwrap();
            assert_eq!(
                json!([finding["kind"], finding["func"], finding["slot"]]),
                json!(["race", [reader], 0])
            );
            assert_eq!(func_of[other], writer, "{form}: {finding}");
        }
    }
}
