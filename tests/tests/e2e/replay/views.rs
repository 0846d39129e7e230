//! Seeded random views: strided, broadcast, empty, overlapping, and far apart.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;

const ELEMENTS: u32 = 60_000;

/// An in-out, so that elements which a zero stride writes twice are defined too.
const MIX: &str = "
    const argtape_tensor *from = argtape_tensor_arg(a, 0), *to = argtape_tensor_arg(a, 1);
    uint64_t m = argtape_numel(from), size = argtape_element_size(from);
    EACH {
        uint8_t *at = (uint8_t *)Y + argtape_offset(to, i) * argtape_element_size(to);
        *at = *at * 3 + i + (m ? ((uint8_t *)X)[argtape_offset(from, i % m) * size + size - 1] : 0);
    }";

fn argument(role: &'static str) -> impl Strategy<Value = String> {
    let stride = prop_oneof![0..4u32, 1..40u32, 1000..2000u32];
    let dims = prop::collection::vec((prop_oneof![1 => Just(0u32), 20 => 1..6u32], stride), 1..=5);
    (0..3u32, dims, any::<bool>(), 0..ELEMENTS / 3).prop_map(move |(buffer, dims, near, offset)| {
        let (shape, strides): (Vec<u32>, Vec<u32>) = dims.into_iter().unzip();
        let offset = if near { offset % 16 } else { offset };
        format!("{{ {role} = \"b{buffer}\", offset = {offset}, shape = {shape:?}, strides = {strides:?} }}")
    })
}

#[test]
fn any_views_replay_exactly_alone_chained_and_shuffled() {
    let task = (argument("in"), argument("inout")).prop_map(|(from, to)| format!("args = [{from}, {to}]"));
    let tasks =
        prop::collection::vec(task, 300).new_tree(&mut TestRunner::deterministic()).unwrap().current();
    let buffer = |(n, dtype)| {
        format!("[[buffer]]\nname = \"b{n}\"\ndtype = \"{dtype}\"\nshape = [{ELEMENTS}]\nseed = {n}\n")
    };
    let buffers: String = ["uint8", "int16", "int64"].into_iter().enumerate().map(buffer).collect();
    let sandbox = scene(&[MIX], &buffers, &tasks);
    sandbox.run("run scene.toml -o run.tape", 0);
    sandbox.run("run scene.toml -o inputs.tape --dump-args 3 --dump-inputs", 0);
    for flags in ["run.tape --strict", "run.tape --shuffle 3", "inputs.tape --against run.tape"] {
        let report = sandbox.json(&format!("replay {flags} --kernels scene.toml"), 0);
        assert_eq!(report["counts"], serde_json::json!({"exact": 300}), "{flags}");
    }
}

#[test]
fn a_task_too_large_for_shared_memory_is_judged_between_small_ones() {
    let buffers = r#"buffer = [
      { name = "x", dtype = "float32", shape = [100], seed = 1 },
      { name = "y", dtype = "float32", shape = [100] },
      { name = "large", dtype = "float32", shape = [17000000] },
    ]"#;
    let sandbox = scene(&[DOUBLE], buffers, &[X_TO_Y, r#"args = [{ in = "large" }, { out = "y" }]"#, X_TO_Y]);
    sandbox.run("run scene.toml -o run.tape", 0);
    assert_eq!(verdicts(&replay_with(&sandbox, DOUBLE, "-j 1 --strict", 0)), ["exact"; 3]);
    let stray = format!("{DOUBLE} X[16999999] = 1;");
    assert_task(&replay_with(&sandbox, &stray, "--task 1", 1), 0, "differs", "slot 0, 67999998 bytes");
}
