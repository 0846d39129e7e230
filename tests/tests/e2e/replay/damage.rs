//! A capture that is cut short or damaged does not pass on what is left of it.

use argtape::replay::{Kernels, replay};
use serde_json::json;

use super::*;

/// `run.tape`, and `cut.tape`, which holds every task but ends in the middle of a chunk.
fn cut() -> Sandbox {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y, X_TO_Y]);
    let tape = std::fs::read(sandbox.path("run.tape")).unwrap();
    sandbox.write("cut.tape", &tape[..tape.len() - 1]);
    sandbox
}

#[test]
fn a_cut_tape_does_not_pass() {
    let sandbox = cut();
    let report = sandbox.json("replay cut.tape --kernels scene.toml", 1);
    assert_eq!(verdicts(&report), ["exact", "exact"]);
    assert_eq!(
        [&report["damaged"], &report["may_lack_tasks"], &report["first_bad"]],
        [&json!(true), &json!(true), &Value::Null]
    );
    assert_eq!(sandbox.json("replay cut.tape --kernels scene.toml --task 1", 1)["may_lack_tasks"], false);

    let kernels = Kernels::new().with(0, times(2.0));
    let passed = |tape| {
        let capture = argtape::open(sandbox.path(tape)).unwrap();
        replay(&capture, &kernels, &Default::default(), &Default::default()).unwrap().passed()
    };
    assert_eq!(["run.tape", "cut.tape"].map(passed), [true, false]);
}

#[test]
fn a_payload_past_the_end_of_a_dump_is_a_finding_for_its_task_alone() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y, r#"args = [{ in = "z" }, { out = "y" }]"#]);
    sandbox.run("export run.tape --format simpler -o dump", 0);
    let bytes = std::fs::read(sandbox.path("dump/args_dump/args.bin")).unwrap();
    sandbox.write("dump/args_dump/args.bin", &bytes[..bytes.len() - 1]);
    assert_eq!(verdicts(&sandbox.json("replay dump --kernel 0=k0.c", 1)), ["exact", "unchecked"]);
    sandbox.run("replay dump --kernel 0=k0.c --task 1", 1);
    assert_eq!(sandbox.json("replay dump --kernel 0=k0.c --task 0", 1)["damaged"], false);
}

#[test]
fn a_chain_warns_of_the_capture_that_it_is_judged_by() {
    let printed = cut().run("replay run.tape --kernels scene.toml --against cut.tape", 1);
    assert!(printed.stderr.contains("cut.tape is incomplete"), "{printed:?}");
}
