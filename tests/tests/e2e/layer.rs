//! Verdicts on a layer with the patterns of compiled models: shared in-outs, atomic adds, readers of a whole tensor,
//! SPMD blocks, dependencies given by hand, and early dispatch.

mod early_dispatch;
mod reference;
mod scene;

use std::collections::BTreeSet;

use argtape::replay::{Inputs, replay, verify};
use argtape::{Progress, Status};
use argtape_tests::graph::{Execution, Flaw, Graph, export_dump, replay_kernels};
use argtape_tests::{Sandbox, sandbox};
use serde_json::{Value, json};

use scene::{DOWN_PROJ, GATE_PROJ, NORM, SILU, UP_PROJ, layer};

/// Each run is kept as a tape, as a dump, and as a dump with early dispatch.
const FORMS: [&str; 3] = ["tape", "dump", "early"];
/// A writer of its own columns, a split-K kernel, a reader of both, and the producer of the task dispatched early.
const FAULTY_KERNELS: [usize; 4] = [GATE_PROJ, UP_PROJ, SILU, DOWN_PROJ];

/// Records a run in each form, and returns its buffers. `seed` picks the order of its tasks and its stale memory.
fn record(sandbox: &Sandbox, name: &str, graph: Graph, seed: u64) -> Vec<Vec<u8>> {
    let [tape, dump, early] = FORMS.map(|form| sandbox.path(format!("{name}.{form}")));
    let buffers = Execution::new(graph, seed).record(&tape).unwrap();
    export_dump(&tape, &dump).unwrap();
    export_dump(&tape, &early).unwrap();
    early_dispatch::dispatch_residual_early(&early);
    buffers
}

fn layer_with_flaw(func: usize) -> Graph {
    let mut graph = layer();
    graph.kernels[func].flaw = Some(Flaw::Formula);
    graph
}

fn entries(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn funcs<'a>(sites: impl IntoIterator<Item = &'a Value>) -> BTreeSet<usize> {
    let ids = sites.into_iter().flat_map(|site| entries(&site["func"]));
    ids.map(|func| func.as_u64().unwrap() as usize).collect()
}

/// A way to judge each task of a capture by the healthy layer.
type Judge = fn(&argtape::Capture) -> argtape::replay::Report;

fn by_kernels(capture: &argtape::Capture) -> argtape::replay::Report {
    replay(capture, &replay_kernels(&layer().kernels), &Default::default(), &Progress::default()).unwrap()
}

fn by_references(capture: &argtape::Capture) -> argtape::replay::Report {
    let tasks = layer().tasks;
    let mut reference =
        |inputs: &Inputs<'_>| reference::outputs(tasks[inputs.task.id.0 as usize].func, inputs);
    verify(capture, &mut reference, &Default::default(), &Progress::default()).unwrap()
}

/// Asserts which kernels have bad tasks, in each form of the run.
#[track_caller]
fn assert_bad_kernels(graph: Graph, judge: Judge, expected: &[usize]) {
    let sandbox = sandbox!();
    record(&sandbox, "run", graph, 1);
    for form in FORMS {
        let report = judge(&argtape::open(sandbox.path(format!("run.{form}"))).unwrap());
        let json = json!(report);
        let is_bad =
            |task: &&Value| matches!(task["verdict"].as_str(), Some("differs" | "crashed" | "timeout"));
        // Where several tasks add to the same elements, only their kernel can be named.
        let named = entries(&json["tasks"]).filter(is_bad).chain(entries(&json["suspects"]));
        assert_eq!(Vec::from_iter(funcs(named)), expected, "{form}: {report}");
        let status = if expected.is_empty() { Status::NothingFound } else { Status::Found };
        assert_eq!(report.status(), status, "{form}: {report}");
    }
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
fn two_healthy_runs_of_a_layer_are_equal_but_for_rounding() {
    let sandbox = sandbox!();
    let a = record(&sandbox, "a", layer(), 1);
    let b = record(&sandbox, "b", layer(), 2);
    assert!(a != b, "the two runs add in different orders");
    for (left, right) in [("tape", "tape"), ("dump", "dump"), ("early", "early"), ("early", "tape")] {
        let diff = sandbox.json(&format!("diff a.{left} b.{right}"), 0);
        assert_eq!((&diff["first"], &diff["causes"]), (&Value::Null, &json!([])), "{left}, {right}");
    }
    sandbox.run("diff a.tape b.tape --exact", 1);
}

#[test]
fn diff_names_the_faulty_kernel_of_a_layer_and_no_other() {
    let sandbox = sandbox!();
    record(&sandbox, "good", layer(), 2);
    for func in FAULTY_KERNELS {
        record(&sandbox, &format!("bug{func}"), layer_with_flaw(func), 1);
        for form in FORMS {
            let diff = sandbox.json(&format!("diff bug{func}.{form} good.{form}"), 1);
            assert_eq!(diff["first"]["func"], json!([func]), "{form}: {diff}");
            let named = funcs(entries(&diff["causes"]).chain(entries(&diff["suspects"])));
            assert_eq!(named, [func].into(), "{form}: {diff}");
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

#[test]
fn replay_passes_a_healthy_layer() {
    assert_bad_kernels(layer(), by_kernels, &[]);
}

#[test]
fn verify_passes_a_healthy_layer() {
    assert_bad_kernels(layer(), by_references, &[]);
}

#[test]
fn replay_finds_the_faulty_kernel_of_a_layer_and_no_other() {
    for func in FAULTY_KERNELS {
        assert_bad_kernels(layer_with_flaw(func), by_kernels, &[func]);
    }
}

#[test]
fn verify_finds_the_faulty_kernel_of_a_layer_and_no_other() {
    for func in FAULTY_KERNELS {
        assert_bad_kernels(layer_with_flaw(func), by_references, &[func]);
    }
}
