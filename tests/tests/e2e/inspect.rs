//! `ls` and `show`.

use argtape_abi::{DType, FuncId, Role, Scalar, Slot, Stage, TaskId, View};
use argtape_model::{Kernels, MemorySource, Payload, Record, Task, Tensor};
use argtape_tests::{Sandbox, sandbox};
use serde_json::{Value, json};

const MATRIX: [f32; 6] = [0.1, -2.0, f32::NAN, 4.5, f32::NEG_INFINITY, 1.0];

/// `a.tape`: task 7 has a strided matrix, an output that was not captured and a scalar. Task 8 has
/// 300,000 counting integers, which take two pieces.
fn recorded() -> Sandbox {
    let mut source = MemorySource::new("source");
    let matrix = source.store(MATRIX.map(f32::to_le_bytes).as_flattened());
    let counting = source.store(&(0..300_000).flat_map(i32::to_le_bytes).collect::<Vec<_>>());
    let tensor = |dtype, shape: &[u32], strides: &[u32], payload| {
        Tensor::new(View::new(dtype, shape, strides, 0).unwrap(), payload).into()
    };
    let arguments: [(u64, Vec<(Role, argtape_model::Value)>); 2] = [
        (
            7,
            vec![
                (Role::Input, tensor(DType::Float32, &[2, 3], &[8, 1], matrix)),
                (Role::Output, tensor(DType::Bfloat16, &[4], &[1], Payload::None)),
                (Role::Input, Scalar::from(i64::MIN + 1).into()),
            ],
        ),
        (8, vec![(Role::Output, tensor(DType::Int32, &[300, 1000], &[1000, 1], counting))]),
    ];
    for (id, arguments) in arguments {
        let mut task = Task::new(TaskId(id));
        task.kernels = Kernels::Listed([FuncId::new(3), None, None]);
        let records = (0..).zip(arguments).map(|(slot, (role, value))| {
            let stage = if role.writes() { Stage::After } else { Stage::Before };
            Record::new(TaskId(id), Slot::new(slot).unwrap(), stage, role, value)
        });
        source.push(task, records.collect());
    }
    let sandbox = sandbox!();
    sandbox.write_tape("a.tape", source);
    sandbox
}

fn pick(object: &Value, keys: &str) -> Value {
    keys.split(' ')
        .map(|key| object.get(key).unwrap_or_else(|| panic!("no {key} in {object}")).clone())
        .collect()
}

#[test]
fn ls_gives_one_object_a_record() {
    let lines = recorded().run("ls a.tape --task 0x7 --json", 0).json_lines();
    let keys = "task func stage slot role kind dtype shape strides payload";
    assert_eq!(
        lines.iter().map(|line| pick(line, keys)).collect::<Value>(),
        json!([
            ["0x0000000000000007", [3], "before", 0, "input", "tensor", "float32", [2, 3], [8, 1], "full"],
            ["0x0000000000000007", [3], "before", 2, "input", "scalar", "int64", [], [], "full"],
            ["0x0000000000000007", [3], "after", 1, "output", "tensor", "bfloat16", [4], [1], "none"],
        ])
    );
    assert_eq!(lines[1]["value"], i64::MIN + 1);
}

#[test]
fn ls_ends_with_a_command_that_runs() {
    let sandbox = recorded();
    let listed = sandbox.run("ls a.tape --role output", 0).stdout;
    assert_eq!(listed.lines().filter(|line| line.starts_with("0x")).count(), 2);
    let next = listed.lines().last().unwrap().strip_prefix("Next: argtape ").unwrap();
    assert!(sandbox.run(next, 0).stdout.starts_with("task 0x7"));
}

#[test]
fn show_prints_values_and_says_what_is_missing() {
    let sandbox = recorded();
    let text = sandbox.run("show a.tape --task 7", 0).stdout;
    assert!(
        text.contains(
            "min -2.0, max 4.5, mean 0.9, 1 NaN, 1 Inf (1 negative)\n[[ 0.1 -2.   nan]\n [ 4.5 -inf  1. ]]"
        ),
        "{text}"
    );
    assert!(text.contains("bfloat16 [4]\n  no values: it was not captured"), "{text}");
    let records = &sandbox.json("show a.tape --task 7", 0)["records"];
    assert_eq!(pick(&records[0], "min max nan inf"), json!([-2.0, 4.5, 1, 1]));
    assert_eq!(records[0]["values"][1], json!([4.5, "-Inf", 1.0]));
    assert_eq!(pick(&records[2], "min max mean nan inf"), json!([null, null, null, null, null]));
}

#[test]
fn show_abridges_a_large_tensor_unless_asked_for_a_slice_or_for_all() {
    let sandbox = recorded();
    let record = |flags: &str| sandbox.json(&format!("show a.tape --task 8 {flags}"), 0)["records"][0].take();
    let whole = record("--bins 2");
    assert_eq!(
        (&whole["mean"], &whole["histogram"]["counts"]),
        (&json!(149_999.5), &json!([150_000, 150_000]))
    );
    assert_eq!(whole.get("values"), None);
    assert_eq!(record("--slice -1,-2:")["values"], json!([299_998, 299_999]));
    assert_eq!(record("--slice -2: --all")["values"][1][999], 299_999);
    assert!(
        sandbox.run("show a.tape --task 8", 0).stdout.contains("\n ...\n [297000 297001 297002 ... 297997")
    );
}

#[test]
fn a_damaged_piece_is_a_finding_and_the_rest_is_still_shown() {
    let sandbox = recorded();
    let mut tape = std::fs::read(sandbox.path("a.tape")).unwrap();
    let needle = [299_000, 299_001].map(i32::to_le_bytes).concat();
    let at = tape.windows(8).position(|window| window == needle).unwrap();
    tape[at] ^= 1;
    sandbox.write("a.tape", tape);
    let shown = sandbox.json("show a.tape --task 8", 1);
    assert_eq!(pick(&shown["records"][0], "payload count max"), json!(["damaged", 262_144, 262_143]));
    assert!(sandbox.run("show a.tape --task 8", 1).stdout.contains("?]]"));
}

#[test]
fn wrong_usage_says_what_exists() {
    let sandbox = recorded();
    for (args, says) in [
        ("show a.tape", "needs --task"),
        ("show a.tape --task 9", "it has 2 tasks"),
        ("show a.tape --task 8 --slice 300", "out of range on axis 0 of the shape [300, 1000]"),
        ("show a.tape --task 8 --slice ::0", "a step cannot be zero"),
        ("ls a.tape --func 4", "its kernels are func 3"),
        ("ls b.tape", "b.tape"),
    ] {
        let printed = sandbox.run(args, 2);
        assert!(printed.stdout.is_empty() && printed.stderr.contains(says), "{args}: {printed:?}");
    }
}
