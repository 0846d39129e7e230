//! A cache that grows by a row a step: its dependencies are joins, and mean what the plain lists do.

use std::path::Path;

use argtape_abi::TaskId;
use argtape_format::Writer;
use argtape_model::{Deps, Run};
use argtape_tests::{Sandbox, sandbox};
use serde_json::json;

const STEPS: u64 = 120;

/// Each element of the output is the sum of the input, plus the scalar. With `BAD`, that of step 50 is wrong.
const SUM: &str = r#"
#include <argtape.h>
ARGTAPE_KERNEL(args) {
    const argtape_tensor *in = argtape_tensor_arg(args, 0), *out = argtape_tensor_arg(args, 1);
    float sum = argtape_f32(args, 2);
#ifdef BAD
    if (sum == 50) sum = 0;
#endif
    for (uint64_t i = 0; i < argtape_numel(in); i++) sum += ARGTAPE_AT(float, in, i);
    for (uint64_t i = 0; i < argtape_numel(out); i++) ARGTAPE_AT(float, out, i) = sum;
}
"#;

/// Task `2 * n` writes row `n`, and the next reads all so far. Nothing else orders them. The cache is filled twice.
fn decode() -> Sandbox {
    let mut tasks = Vec::new();
    for step in 0..2 * STEPS {
        let row = step % STEPS;
        let written = json!({"out": "cache", "offset": 2 * row, "shape": [2]});
        tasks.push(json!({"kernel": 0, "args": [{"in": "x"}, written, {"scalar": step as f32}]}));
        let read = json!({"in": "cache", "shape": [row + 1, 2]});
        let result = json!({"out": "y", "offset": step, "shape": [1]});
        tasks.push(json!({"kernel": 1, "args": [read, result, {"scalar": 0.5}]}));
    }
    let buffer = |name, len| json!({"name": name, "dtype": "float32", "shape": [len]});
    let scene = json!({
        "kernel": [{"id": 0, "name": "put", "source": "sum.c"}, {"id": 1, "name": "attend", "source": "sum.c"}],
        "buffer": [buffer("x", 1), buffer("cache", 2 * STEPS), buffer("y", 2 * STEPS)],
        "task": tasks,
    });
    let sandbox = sandbox!();
    sandbox.write("sum.c", SUM);
    sandbox.write("decode.json", scene.to_string());
    sandbox.run("run decode.json -o joined/good.tape --runtime-profiling", 0);
    sandbox
}

fn open(sandbox: &Sandbox, tape: &str) -> Run {
    argtape_format::open(&sandbox.path(tape)).unwrap()
}

fn copy_with_plain_lists(run: &Run, to: &Path) {
    std::fs::create_dir_all(to.parent().unwrap()).unwrap();
    let mut writer = Writer::create(to, run.meta().clone(), false).unwrap();
    for task in run.tasks().unwrap().iter() {
        let mut plain = task.clone();
        plain.deps = Some(task.deps().into());
        writer.copy_task(run, &plain, &run.records(task.id).unwrap()).unwrap();
    }
    writer.close().unwrap();
}

fn expected_deps(task: u64) -> Vec<TaskId> {
    let first = task / (2 * STEPS) * 2 * STEPS;
    let deps = match (task % 2, first) {
        (1, _) => Vec::from_iter((first..task).step_by(2)),
        (_, 0) => Vec::new(),
        _ => [task - first].into_iter().chain((task - first + 1..first).step_by(2)).collect(),
    };
    deps.into_iter().map(TaskId).collect()
}

#[test]
fn joins_stand_for_every_writer_and_reader_and_are_waited_for_and_copied() {
    let sandbox = decode();
    let run = open(&sandbox, "joined/good.tape");
    let last = TaskId(4 * STEPS - 1);
    assert_eq!(run.task(last).unwrap().unwrap().deps(), expected_deps(last.0));
    let tasks = run.tasks().unwrap();
    for task in tasks.iter() {
        assert_eq!(task.deps(), expected_deps(task.id.0));
        assert!(task.deps().iter().all(|&dep| tasks.find(dep).unwrap().completed < task.dispatched));
        assert!(task.deps.as_ref().unwrap().listed().len() < 60);
    }

    sandbox.run(&format!("pack joined/good.tape --task {} -o one.tape", last.0), 0);
    let packed = open(&sandbox, "one.tape").task(last).unwrap().unwrap();
    assert!(packed.deps.as_ref().and_then(Deps::joins).is_some());
    assert_eq!(packed.deps(), expected_deps(last.0));

    sandbox.run("export joined/good.tape --format simpler -o dump", 0);
    assert_eq!(sandbox.json("check dump", 0)["findings"], json!([]));
    assert_eq!(sandbox.json("diff dump joined/good.tape", 0)["findings"], json!([]));
}

#[test]
fn commands_answer_for_joins_as_for_plain_lists() {
    let sandbox = decode();
    sandbox.run("run decode.json -o joined/bad.tape --cflags=-DBAD", 0);
    sandbox.run(
        "run decode.json -o joined/blind.tape --cflags=-DBAD --dump-args 3 --dump-args-payload-func-id 1",
        0,
    );
    for tape in ["good", "bad", "blind"] {
        let run = open(&sandbox, &format!("joined/{tape}.tape"));
        copy_with_plain_lists(&run, &sandbox.path(format!("plain/{tape}.tape")));
    }
    let both = |command: &str, code| {
        let [joined, plain] = ["joined", "plain"].map(|folder| {
            sandbox.json(&command.replace("{}", folder), code).to_string().replace(&format!("{folder}/"), "")
        });
        assert_eq!(joined, plain, "{command}");
        serde_json::from_str::<serde_json::Value>(&joined).unwrap()
    };
    assert_eq!(both("check {}/good.tape", 0)["findings"], json!([]));
    assert_eq!(both("diff {}/bad.tape {}/good.tape", 1)["first"]["task"], json!(TaskId(100)));
    both("diff {}/bad.tape plain/good.tape", 1);
    both("diff {}/blind.tape {}/good.tape", 1);
    both("why {}/bad.tape --task 201 --slot 1", 0);
    both("debug {}/bad.tape --against {}/good.tape", 1);
    let [joined, plain] =
        ["joined", "plain"].map(|folder| sandbox.json(&format!("info {folder}/good.tape"), 0));
    assert_eq!(joined["runs"][0]["critical_path"], plain["runs"][0]["critical_path"]);
    assert!(!joined["runs"][0]["critical_path"].is_null());
}

#[test]
fn a_damaged_batch_with_joins_names_no_task() {
    let sandbox = decode();
    let good = std::fs::read(sandbox.path("joined/good.tape")).unwrap();
    let is_batch = |&at: &usize| good[at..].starts_with(b"\xa7chunk\r\n\x02\0\0\0");
    let batches: Vec<usize> = (0..good.len()).filter(is_batch).collect();
    assert!(batches.len() > 1);
    for at in batches.into_iter().take(4) {
        let mut bytes = good.clone();
        bytes[at + 33] ^= 1;
        std::fs::write(sandbox.path("hit.tape"), bytes).unwrap();
        let check = sandbox.json("check hit.tape", 1);
        assert!(check["findings"].as_array().unwrap().iter().all(|it| it["kind"] == "damaged"), "{check}");
        assert_eq!(check["suspects"], json!([]));
        for tapes in ["hit.tape joined/good.tape", "joined/good.tape hit.tape"] {
            let diff = sandbox.json(&format!("diff {tapes}"), 1);
            assert_eq!((&diff["verdict"], &diff["suspects"]), (&json!("damaged"), &json!([])), "{diff}");
        }
    }
}

/// Fills its output with the scalar. Step 20 makes a NaN with `MAKES_NAN`, and with `STRAYS` changes step 3's entry.
const PUT: &str = r#"
#include <argtape.h>
ARGTAPE_KERNEL(args) {
    const argtape_tensor *out = argtape_tensor_arg(args, 1);
    const float step = argtape_f32(args, 2);
    for (uint64_t i = 0; i < argtape_numel(out); i++) ARGTAPE_AT(float, out, i) = step + i / 1024.f;
#ifdef MAKES_NAN
    if (step == 20) ARGTAPE_AT(float, out, 5) = __builtin_nanf("");
#endif
#ifdef STRAYS
    if (step == 20) (&ARGTAPE_AT(float, out, 5))[-17 * 512] = -1;
#endif
}
"#;

#[test]
fn check_sees_a_nan_a_change_and_a_flipped_byte_in_the_parts_that_a_caches_records_share() {
    for is_by_columns in [false, true] {
        let mut tasks = Vec::new();
        for step in 0..30 {
            let view = |role: &str, offset, entries: u64| match is_by_columns {
                false => json!({role: "cache", "offset": offset, "shape": [entries * 512]}),
                true => {
                    json!({role: "cache", "offset": offset, "shape": [2, entries * 512], "strides": [30 * 512, 1]})
                }
            };
            tasks.push(json!({"kernel": 0, "args": [{"in": "x"}, view("out", step * 512, 1), {"scalar": step as f32}]}));
            tasks
                .push(json!({"kernel": 1, "args": [view("in", 0, step + 1), {"out": "x"}, {"scalar": 0.5}]}));
        }
        let scene = json!({
            "kernel": [{"id": 0, "source": "put.c"}, {"id": 1, "source": "sum.c"}],
            "buffer": [{"name": "x", "dtype": "float32", "shape": [1]}, {"name": "cache", "dtype": "float32", "shape": [2, 30 * 512]}],
            "task": tasks,
        });
        let sandbox = sandbox!();
        sandbox.write("put.c", PUT);
        sandbox.write("sum.c", SUM);
        sandbox.write("decode.json", scene.to_string());
        let first_finding = |tape: &str| {
            let finding = &sandbox.json(&format!("check {tape}"), 1)["findings"][0];
            (finding["kind"].as_str().unwrap().to_owned(), finding["task"].clone())
        };
        sandbox.run("run decode.json -o good.tape", 0);
        assert_eq!(sandbox.json("check good.tape", 0)["findings"], json!([]));
        sandbox.run("run decode.json -o nan.tape --cflags=-DMAKES_NAN", 0);
        assert_eq!(first_finding("nan.tape"), ("nan-origin".into(), json!(TaskId(40))));
        sandbox.run("run decode.json -o stray.tape --cflags=-DSTRAYS", 0);
        assert_eq!(first_finding("stray.tape"), ("race".into(), json!(TaskId(41))));

        let run = open(&sandbox, "good.tape");
        let records = run.records(TaskId(59)).unwrap();
        let parts = run.parts(Run::whole(&records[0]).unwrap(), 0).unwrap().unwrap();
        assert!(parts.len() > 1);
        let mut bytes = std::fs::read(sandbox.path("good.tape")).unwrap();
        bytes[parts[0].start as usize] ^= 1;
        std::fs::write(sandbox.path("hit.tape"), bytes).unwrap();
        assert_eq!(first_finding("hit.tape").0, "damaged");
    }
}
