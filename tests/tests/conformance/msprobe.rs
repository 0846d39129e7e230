//! Dumps that msprobe wrote, each with its answer in `expected.json`.

use argtape_tests::{Sandbox, sandbox, shared};
use serde_json::{Value, json};

fn dumps() -> Sandbox {
    let sandbox = sandbox!();
    std::os::unix::fs::symlink(shared("msprobe"), sandbox.path("m")).unwrap();
    sandbox
}

fn labels(findings: &Value) -> Vec<&Value> {
    findings.as_array().unwrap().iter().map(|finding| &finding["label"]).collect()
}

#[test]
fn healthy_dumps_are_equal_and_have_no_findings() {
    let sandbox = dumps();
    assert!(
        sandbox.run("diff m/healthy-bf16 m/healthy-fp32", 0).stdout.starts_with("Equal but for rounding")
    );
    sandbox.run("diff m/healthy-fp32 m/healthy-bf16", 0);
    assert!(
        sandbox.run("diff m/healthy-bf16 m/stats-healthy", 0).stdout.starts_with("Equal: compared 50 tasks")
    );
    for dump in ["healthy-bf16", "healthy-fp32", "stats-healthy"] {
        assert_eq!(sandbox.json(&format!("check m/{dump}"), 0)["findings"], json!([]));
    }
}

#[test]
fn diff_names_each_fault_and_nothing_else() {
    let sandbox = dumps();
    let tensors = ["bug-softmax-scale", "bug-matmul-tail", "bug-nan", "bug-mask-slice"];
    let pairs = tensors
        .iter()
        .flat_map(|&bad| ["healthy-bf16", "healthy-fp32", "stats-healthy"].map(|good| (bad, good)));
    for (bad, good) in pairs.chain([("stats-bug", "stats-healthy"), ("stats-bug", "healthy-bf16")]) {
        let expected = std::fs::read(shared(&format!("msprobe/{bad}/expected.json"))).unwrap();
        let expected: Value = serde_json::from_slice(&expected).unwrap();
        let diff = sandbox.json(&format!("diff m/{bad} m/{good}"), 1);
        assert_eq!(labels(&diff["findings"]), [&expected["faulty_op"]], "{bad} against {good}");
        let first = &diff["first"];
        let module = format!("Module.{}.", first["module"].as_str().unwrap());
        assert!(expected["faulty_module"].as_str().unwrap().starts_with(&module));
        assert_eq!(first["source"]["file"], "tiny.py");
        if expected["fault_kind"] == "input" {
            assert_eq!((&first["kind"], &first["slot"]), (&"argument".into(), &1.into()));
        } else {
            assert_eq!(first["kind"], "kernel");
        }
    }
}

#[test]
fn check_names_the_operator_that_made_the_nan() {
    let check = dumps().json("check m/bug-nan", 1);
    assert_eq!(labels(&check["findings"]), ["Functional.layer_norm.2.forward"]);
    assert_eq!(check["findings"][0]["position"], json!([8, 3]));
}
