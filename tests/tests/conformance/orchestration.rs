//! Real runs of paged attention in which the host is at fault, or which lack their sidecars.

use argtape_tests::{Printed, Sandbox, sandbox, shared};
use serde_json::{Value, json};

const PV: u64 = 2;
/// The task that gets 1 in slot 7, and should get 0.
const WRONG_UPDATE: &str = "0x000000020000002f";

fn runs() -> Sandbox {
    let sandbox = sandbox!();
    std::os::unix::fs::symlink(shared("runs/pa"), sandbox.path("pa")).unwrap();
    sandbox
}

fn first(diff: &Value) -> Value {
    json!([diff["first"]["task"], diff["first"]["slot"]])
}

fn causes(diff: &Value) -> impl Iterator<Item = &Value> {
    diff["causes"].as_array().unwrap().iter()
}

#[test]
fn a_wrong_start_offset_is_named_with_both_offsets() {
    let sandbox = runs();
    let diff = sandbox.json("diff pa/wrong-offset pa/good", 1);
    assert_eq!(first(&diff), json!(["0x0000000200000002", 1]));
    assert!(causes(&diff).all(|cause| cause["func"] == json!([PV])), "{diff}");
    let text = sandbox.run("diff pa/wrong-offset pa/good", 1).stdout;
    assert!(text.contains("starts at 0") && text.contains("3072"), "{text}");
}

#[test]
fn a_wrong_scalar_is_named() {
    let diff = runs().json("diff pa/wrong-scalar pa/good", 1);
    assert_eq!(first(&diff), json!([WRONG_UPDATE, 7]));
    assert!(causes(&diff).all(|cause| cause["task"] == WRONG_UPDATE), "{diff}");
}

#[test]
fn a_wrong_scalar_comes_first_although_the_runs_have_other_inputs() {
    let diff = runs().json("diff pa/wrong-scalar-other-inputs pa/good", 1);
    assert_eq!(first(&diff), json!([WRONG_UPDATE, 7]));
    assert!(causes(&diff).all(|cause| cause["task"] == WRONG_UPDATE), "{diff}");
}

#[test]
fn a_healthy_run_of_other_lengths_blames_no_task() {
    let other = shared("dumps/pa-good");
    let answer = runs().json(&format!("debug pa/good --against {}", other.display()), 3);
    assert_eq!((&answer["first"], &answer["causes"]), (&Value::Null, &json!([])));
}

#[test]
fn without_deps_json_a_tiled_result_is_placed_or_the_flag_is_named() {
    let sandbox = runs();
    let output = sandbox.command("diff pa/no-deps pa/reference/out.pt").output().unwrap();
    let printed = Printed::from(&output);
    if output.status.success() {
        // The golden of other inputs has the same shape, and its values place no tile.
        let other = sandbox.json("diff pa/no-deps pa/reference-pa-good/out.pt", 3);
        assert!(other["notes"][0].as_str().unwrap().contains("--enable-dep-gen"), "{other}");
    } else {
        assert!(matches!(output.status.code(), Some(2 | 3)), "{printed:?}");
        assert!(printed.stdout.contains("--enable-dep-gen"), "{printed:?}");
    }
}
