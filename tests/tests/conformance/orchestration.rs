//! Real runs of paged attention in which the host is at fault, or which lack their sidecars.

use argtape_tests::{Sandbox, sandbox, shared};
use serde_json::{Value, json};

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
fn a_wrong_scalar_is_named() {
    let diff = runs().json("diff pa/wrong-scalar pa/good", 1);
    assert_eq!(first(&diff), json!([WRONG_UPDATE, 7]));
    assert!(causes(&diff).all(|cause| cause["task"] == WRONG_UPDATE), "{diff}");
}
