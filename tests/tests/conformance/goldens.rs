//! `debug` on real runs of paged attention, given a golden of the result and nothing else.

use argtape_tests::{sandbox, shared};
use serde_json::{Value, json};

fn debug(run: &str, reference: &str, code: i32) -> Value {
    let sandbox = sandbox!();
    std::os::unix::fs::symlink(shared(run), sandbox.path("run")).unwrap();
    std::os::unix::fs::symlink(shared(&format!("runs/pa/{reference}/out.pt")), sandbox.path("out.pt"))
        .unwrap();
    sandbox.json("debug run --against out.pt", code)
}

#[test]
fn a_healthy_run_is_clean() {
    for (run, reference) in [
        ("runs/pa/good", "reference"),
        ("runs/pa/no-deps", "reference"),
        ("dumps/pa-good", "reference-pa-good"),
    ] {
        assert_eq!(debug(run, reference, 0)["verdict"], "clean", "{run}");
    }
}

#[test]
fn a_nan_goes_to_the_task_that_overflowed_and_not_to_its_reader() {
    let answer = debug("dumps/pa-nan", "reference-pa-good", 1);
    assert_eq!(
        (&answer["first"]["task"], answer["causes"].as_array().unwrap().len()),
        (&json!("0x0000000200000028"), 1)
    );
}

#[test]
fn a_faulty_task_is_among_the_first_suspects_and_no_task_is_a_cause() {
    for (run, reference, faulty, within) in [
        ("dumps/pa-bug", "reference-pa-good", 0x19, 5),
        ("runs/pa/tail-mask", "reference-tail-mask", 0x09, 5),
        ("runs/pa/wrong-scalar", "reference", 0x2f, 5),
        ("runs/pa/wrong-offset", "reference", 0x02, usize::MAX),
    ] {
        let answer = debug(run, reference, 1);
        assert_eq!((&answer["verdict"], &answer["causes"]), (&json!("suspects"), &json!([])), "{run}");
        let mut suspects = answer["suspects"].as_array().unwrap().iter().take(within);
        assert!(suspects.any(|suspect| suspect["task"] == format!("0x00000002{faulty:08x}")), "{run}");
    }
}
