//! Real dumps, replayed against kernels written from their maths.

use std::fs;

use argtape_tests::{Sandbox, sandbox, shared};
use serde_json::{Value, json};

/// The body of each func of a dump, as a call into `maths.h`.
fn bodies(dump: &str) -> &'static [&'static str] {
    match dump {
        "bgemm" | "bgemm-short-sig" => &["batched_matmul(a)", "accumulate(a)"],
        "hbg-matmul" => &["root_of_log(a)", "matmul(a, 128, 0)", "exp_of_sum(a)"],
        "mixed" => &["matmul(a, 128, 0)", "add(a, 3)", "multiply(a, 6)", "add(a, 0)", "multiply(a, 3)"],
        "a5-pipe" | "a5-pipe-out" => &["push_product(a)", "pop_product(a)"],
        "spmd-aiv" => &["mark_block(a, 1, 0)"],
        "spmd-mix" => &[
            "mark_block(a, 3, 0)",
            "mark_block(a, 3, 1 + argtape_lane(a))",
            "mark_block(a, 3, 1 + argtape_lane(a))",
        ],
        "strided" => &["axpy(a)", "scale(a)"],
        "scalars" => &["echo_scalars(a)", "reverse(a)"],
        "hazards" => &["axpy(a)", "scale(a)", "add_next(a)", "copy_half(a)", "gather_from_address(a)"],
        _ if dump.starts_with("pa-") => {
            &["matmul(a, 16, 1)", "softmax(a)", "matmul(a, 16, 0)", "online_update(a)"]
        }
        _ => &["add(a, 0)", "add_scalar(a)", "multiply(a, 0)"],
    }
}

/// A folder with the dump as `dump` and its kernels in `kernels`.
fn with(dump: &str) -> Sandbox {
    let sandbox = sandbox!();
    std::os::unix::fs::symlink(shared(&format!("dumps/{dump}")), sandbox.path("dump")).unwrap();
    let maths = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/conformance/replay/maths.h");
    for (func, body) in bodies(dump).iter().enumerate() {
        sandbox.write(
            &format!("kernels/{func}.c"),
            format!("#include \"{maths}\"\nARGTAPE_KERNEL(a) {{ {body}; }}\n"),
        );
    }
    sandbox
}

fn replay(dump: &str, flags: &str, code: i32) -> Value {
    with(dump).json(&format!("replay dump --kernels kernels {flags}"), code)
}

fn tasks_with(report: &Value, verdict: &str) -> Vec<Value> {
    let tasks = report["tasks"].as_array().unwrap().iter();
    tasks.filter(|task| task["verdict"] == verdict).map(|task| task["task"].clone()).collect()
}

#[track_caller]
fn assert_task(report: &Value, index: usize, verdict: &str, words: &str) {
    let task = &report["tasks"][index];
    assert!(task["verdict"] == verdict && task["reason"].as_str().unwrap_or("").contains(words), "{task:#}");
}

const HEALTHY: [(&str, u64); 11] = [
    ("vector-full", 5),
    ("a5-vector", 5),
    ("bgemm", 16),
    ("hbg-matmul", 4),
    ("mixed", 10),
    ("a5-pipe", 8),
    ("spmd-aiv", 5),
    ("spmd-mix", 5),
    ("strided", 7),
    ("pa-good", 64),
    ("pa-good-2", 64),
];

#[test]
fn healthy_dumps_replay_bit_for_bit_alone_chained_and_shuffled() {
    for (dump, tasks) in HEALTHY {
        let sandbox = with(dump);
        for flags in ["--strict --repeat 2", "--chain", "--shuffle 1"] {
            let report = sandbox.json(&format!("replay dump --kernels kernels {flags}"), 0);
            assert_eq!(report["counts"], json!({"exact": tasks}), "{dump} {flags}: {report:#}");
        }
    }
}

#[test]
fn healthy_dumps_replay_without_their_sidecars() {
    for (dump, tasks) in HEALTHY {
        let sandbox = with(dump);
        fs::create_dir_all(sandbox.path("bare/args_dump")).unwrap();
        for file in ["args_dump/args_dump.json", "args_dump/args.bin"] {
            fs::copy(sandbox.path("dump").join(file), sandbox.path("bare").join(file)).unwrap();
        }
        assert_eq!(
            sandbox.json("replay bare --kernels kernels", 0)["counts"],
            json!({"exact": tasks}),
            "{dump}"
        );
    }
}

#[test]
fn only_the_faulty_tasks_of_paged_attention_differ() {
    let report = replay("pa-bug", "", 1);
    assert_eq!(tasks_with(&report, "differs"), ["0x0000000200000019", "0x000000020000003d"]);
    let first = ["task", "func", "kernel", "slot"].map(|key| &report["first_bad"][key]);
    assert_eq!(json!(first), json!(["0x0000000200000019", [1], "SF", 1]));
    assert_eq!(report["counts"]["exact"], 62);
    assert_eq!(tasks_with(&replay("pa-nan", "", 1), "differs"), ["0x0000000200000028"]);
}

#[test]
fn a_chain_of_right_kernels_repairs_the_faulty_run() {
    let sandbox = with("pa-bug");
    std::os::unix::fs::symlink(shared("dumps/pa-good"), sandbox.path("good")).unwrap();
    assert_eq!(sandbox.json("replay dump --kernels kernels --chain", 1)["counts"]["differs"], 6);
    let repaired = sandbox.json("replay dump --kernels kernels --chain --against good", 0);
    assert_eq!(repaired["counts"], json!({"exact": 64}));
}

#[test]
fn a_kernel_is_not_blamed_for_a_missing_payload_or_argument() {
    assert_eq!(replay("vector-partial", "", 3)["counts"], json!({"exact": 2, "not-replayable": 2}));
    assert_eq!(replay("vector-hybrid", "", 3)["counts"], json!({"exact": 2, "not-replayable": 3}));
    assert_eq!(replay("vector-meta", "", 3)["counts"], json!({"not-replayable": 5}));
    assert_eq!(replay("vector-meta", "--zero-fill", 3)["counts"], json!({"unchecked": 5}));

    let sandbox = with("bgemm-short-sig");
    fs::create_dir(sandbox.path("bare")).unwrap();
    for file in ["args_dump.json", "args.bin"] {
        fs::copy(sandbox.path("dump/args_dump").join(file), sandbox.path("bare").join(file)).unwrap();
    }
    for capture in ["dump", "bare"] {
        let report = sandbox.json(&format!("replay {capture} --kernels kernels"), 3);
        assert_eq!(report["counts"], json!({"not-replayable": 16}));
        assert_task(&report, 0, "not-replayable", "slot 3");
    }
}

#[test]
fn each_hazard_says_what_the_capture_lacks() {
    let report = replay("hazards", "--partial 3:1", 1);
    assert_task(&report, 0, "differs", "outside the view of slot 0, and 4 of 32 elements");
    assert_task(&report, 0, "differs", "of the kernel or of its signature");
    assert_task(&report, 1, "exact", "");
    assert_task(&report, 2, "exact", "");
    assert_task(&report, 3, "not-replayable", "device address");
    assert_task(&report, 4, "close", "rounded");
    assert_task(&report, 5, "exact", "");

    let strict = replay("hazards", "--exact", 1);
    assert_task(&strict, 2, "unchecked", "the capture lacks what they held before the task");
    assert_task(&strict, 4, "not-replayable", "rounded");
    assert_task(&replay("hazards", "--task 4 --set-arg 1=0.33333334", 0), 0, "exact", "");

    let report = replay("a5-pipe-out", "", 1);
    (0..8).for_each(|task| assert_task(&report, task, "not-replayable", "of the kernel or of its signature"));
}

#[test]
fn rounded_scalars_are_not_the_kernels_fault_but_a_wrong_sign_is() {
    let report = replay("scalars", "", 3);
    assert_eq!(report["counts"], json!({"exact": 10, "not-replayable": 1}), "{report:#}");
    assert_task(&report, 1, "not-replayable", "rounded");

    let sandbox = with("vector-full");
    sandbox.write(
        "kernels/1.c",
        fs::read_to_string(sandbox.path("kernels/1.c"))
            .unwrap()
            .replace("add_scalar(a)", "a[2] ^= 1u << 31; add_scalar(a)"),
    );
    assert_eq!(sandbox.json("replay dump --kernels kernels", 1)["counts"], json!({"exact": 3, "differs": 2}));
}

#[test]
fn a_pack_of_the_faulty_task_still_shows_the_fault() {
    let sandbox = with("pa-bug");
    assert_eq!(sandbox.json("pack dump --task 0x200000019 --producers -o small.tape", 0)["tasks"], 2);
    assert_eq!(
        sandbox.json("replay small.tape --kernels kernels", 1)["counts"],
        json!({"exact": 1, "differs": 1})
    );
}

#[test]
fn a_mask_that_reaches_past_its_view_is_reported_with_the_runs_own_kernel() {
    let sandbox = with("pa-good");
    std::os::unix::fs::symlink(shared("runs/pa/tail-mask"), sandbox.path("masked")).unwrap();
    let widen = "uint32_t *length = (uint32_t *)&argtape_tensor_arg(a, 0)->shape[1]; \
                 uint32_t was = *length; *length = (was + 7) / 8 * 8; softmax(a); *length = was";
    let softmax = fs::read_to_string(sandbox.path("kernels/1.c")).unwrap();
    sandbox.write("kernels/1.c", softmax.replace("softmax(a)", widen));

    let report = sandbox.json("replay masked --kernels kernels", 1);
    assert_eq!(tasks_with(&report, "differs"), ["0x0000000200000009", "0x000000020000003d"]);
    assert_task(&report, 9, "differs", "outside the view of slot 0");
    assert_task(&report, 9, "differs", "of the kernel or of its signature");
}
