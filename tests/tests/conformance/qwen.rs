//! A layer of a real model, and healthy runs of simpler's examples: every answer with no flags.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Once;

use argtape_tests::{Sandbox, sandbox, shared};
use serde_json::{Value, json};

const SILU: u64 = 33;
const POST_RMS_REDUCE: u64 = 20;

/// A sandbox with the layer's runs under `qwen/`. They are unpacked once, into cargo's folder for tests.
pub fn qwen() -> Sandbox {
    static UNPACKED: Once = Once::new();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    UNPACKED.call_once(|| {
        fs::create_dir_all(folder).unwrap();
        let mut tar = Command::new("tar");
        tar.arg("-xf").arg(shared("runs/qwen.tar.xz")).arg("-C").arg(folder);
        assert!(tar.status().unwrap().success(), "{tar:?}");
    });
    let sandbox = sandbox!();
    std::os::unix::fs::symlink(folder.join("qwen"), sandbox.path("qwen")).unwrap();
    sandbox
}

#[test]
fn check_finds_nothing_in_the_healthy_layer() {
    let sandbox = qwen();
    for run in ["healthy", "healthy-2"] {
        assert_eq!(sandbox.json(&format!("check qwen/{run}"), 0)["findings"], json!([]), "{run}");
    }
}

#[test]
fn check_finds_nothing_in_simplers_healthy_examples() {
    let sandbox = sandbox!();
    std::os::unix::fs::symlink(shared("runs/healthy"), sandbox.path("healthy")).unwrap();
    for run in ["stale-signature", "early-dispatch", "graph-execution", "two-ranks"] {
        assert_eq!(sandbox.json(&format!("check healthy/{run}"), 0)["findings"], json!([]), "{run}");
    }
}

#[test]
fn two_healthy_runs_of_the_layer_are_equal_but_for_rounding() {
    let sandbox = qwen();
    let diff = sandbox.json("diff qwen/healthy qwen/healthy-2", 0);
    assert_eq!((&diff["first"], &diff["causes"]), (&Value::Null, &json!([])));
    assert!(sandbox.run("diff qwen/healthy qwen/healthy-2", 0).stdout.contains("rounding"));
}

#[test]
fn diff_names_silu_and_no_other_kernel() {
    let sandbox = qwen();
    for good in ["healthy", "healthy-2"] {
        let diff = sandbox.json(&format!("diff qwen/silu-bug qwen/{good}"), 1);
        assert_eq!(json!([diff["first"]["func"], diff["first"]["slot"]]), json!([[SILU], 1]), "{good}");
        assert_ne!(diff["causes"], json!([]));
        for named in ["causes", "suspects"].iter().filter_map(|key| diff[key].as_array()).flatten() {
            assert_eq!(named["func"], json!([SILU]), "{good}: {named}");
        }
    }
}

#[test]
fn the_missing_dependency_of_silu_is_the_one_finding() {
    let sandbox = qwen();
    let check = sandbox.json("check qwen/missing-dep", 1);
    let findings = check["findings"].as_array().unwrap();
    assert_eq!(findings.len(), 1);
    let race = &findings[0];
    assert_eq!(json!([race["kind"], race["func"], race["slot"]]), json!(["race", [SILU], 0]));

    let deps: Value =
        serde_json::from_slice(&fs::read(sandbox.path("qwen/missing-dep/deps.json")).unwrap()).unwrap();
    let other = u64::from_str_radix(&race["other_task"].as_str().unwrap()[2..], 16).unwrap().to_string();
    let writer = deps["tasks"].as_array().unwrap().iter().find(|task| task["task_id"] == other).unwrap();
    assert!(writer["kernel_ids"].as_array().unwrap().contains(&json!(POST_RMS_REDUCE)), "{race}");
}

#[test]
fn the_golden_of_the_result_passes_the_healthy_layer_and_leaves_silu_a_suspect() {
    let sandbox = qwen();
    std::os::unix::fs::symlink(shared("runs/qwen-reference/out.pt"), sandbox.path("out.pt")).unwrap();
    for run in ["healthy", "healthy-2"] {
        assert_eq!(sandbox.json(&format!("debug qwen/{run} --against out.pt"), 0)["verdict"], "clean");
    }
    let answer = sandbox.json("debug qwen/silu-bug --against out.pt", 1);
    assert_eq!(answer["causes"], json!([]));
    assert!(answer["suspects"].as_array().unwrap().iter().any(|suspect| suspect["func"] == json!([SILU])));
}
