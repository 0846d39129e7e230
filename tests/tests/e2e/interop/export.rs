//! `argtape export` to tensor files, tapes and dumps.

use std::fs;

use argtape::{DType, Record, Role, Scalar, Stage, TaskId, View};
use argtape_model::{Cause, MemorySource, Payload};
use argtape_tests::sandbox;
use serde_json::{Value, json};

use super::samples::*;

#[test]
fn npy_and_raw_write_one_file_a_payload() {
    let mut records = chain(2);
    records.push(tensor(1, 0, "input", 32));
    let sandbox = dumped(&records);
    sandbox.write("run/name_map.json", r#"{"callable_id_to_name": {"0": "../../evil"}}"#);

    assert_eq!(sandbox.json("export run --format raw --task 1 -o raw", 0)["payloads"], 3);
    let stems =
        ["after_1", "before_0", "before_0_copy1"].map(|stem| format!("0x0000000000000001_{stem}.bin"));
    assert_eq!(names(sandbox.path("raw")), stems);
    let bytes = stems.map(|name| fs::read(sandbox.path("raw").join(name)).unwrap());
    assert_eq!(bytes, [floats(&[5.0, 6.0]), floats(&[3.0, 4.0]), floats(&[9.0, 10.0])]);

    sandbox.run("export run --format NPY -o npy", 0);
    let npy = fs::read(sandbox.path("npy/0x0000000000000000_before_0.npy")).unwrap();
    let header = String::from_utf8_lossy(&npy);
    assert!(
        header.contains("'<f4'") && header.contains("(2,") && npy.ends_with(&floats(&[1.0, 2.0])),
        "{header}"
    );
    assert_eq!(names(sandbox.path("")), ["npy", "raw", "run"]);
}

#[test]
fn an_output_is_replaced_only_by_force_and_the_source_never() {
    let sandbox = dumped(&chain(2));
    sandbox.write("a.tape", "mine");
    assert!(sandbox.run("export run --format tape -o a.tape", 2).stderr.contains("--force"));
    assert_eq!(fs::read(sandbox.path("a.tape")).unwrap(), b"mine");
    sandbox.run("export run --format tape -o a.tape --force", 0);
    sandbox.run("export a.tape --format tape --task 0 -o a.tape --force", 2);
    sandbox.run("export run --format simpler --task 0 -o run --force", 2);
    assert_eq!(contents(&open_run(&sandbox, "a.tape")), contents(&open_run(&sandbox, "run")));
    assert_eq!(open_run(&sandbox, "run").summary().counts.tasks, 2);
}

#[test]
fn a_capture_is_not_written_among_the_leftovers_of_another() {
    for (format, leftover) in [
        ("simpler", "name_map_old.json"),
        ("simpler", "chip_swimlane_records.json"),
        ("simpler", "rank0/d0/deps.json"),
        ("simpler", "args_dump/args_dump.json"),
        ("tape", "rank2/d0/run.tape"),
        ("tape", "rank0.tape"),
    ] {
        let sandbox = sandbox!();
        (0..2).for_each(|rank| write_dump(&sandbox, &format!("job/rank{rank}"), manifest(&chain(2))));
        let export = format!("export job --format {format} -o out --force");
        sandbox.write("out/unrelated.tape", "mine");
        let left = sandbox.write(&format!("out/{leftover}"), "{}");
        assert!(sandbox.run(&export, 2).stderr.contains(leftover));
        assert!(!sandbox.path("out/rank1").exists());

        fs::remove_file(left).unwrap();
        sandbox.run(&export, 0);
        sandbox.run(&export, 0);
        assert_eq!(sandbox.json("info out", 0)["tasks"], 4);
    }
}

#[test]
fn a_dump_says_how_many_tasks_it_leaves_out() {
    let sandbox = sandbox!();
    let mut source = MemorySource::new("sample");
    let record = Record::new(TaskId(1), slot(0), Stage::Before, Role::Input, Scalar::from(1i32));
    for (id, records) in [(0, vec![]), (1, vec![record]), (2, vec![])] {
        source.push(task(id, [0, -1, -1], 0), records);
    }
    sandbox.write_tape("a.tape", source);
    let exported = sandbox.json("export a.tape --format simpler -o dump", 0);
    assert!(exported["warnings"][0].as_str().unwrap().contains("leaves out 2 tasks"), "{exported}");
    assert_eq!([&exported["tasks"], &sandbox.json("info dump", 0)["tasks"]], [1, 1]);
}

#[test]
fn an_export_of_nothing_is_an_error_and_leaves_nothing() {
    let sandbox = sandbox!();
    write_dump(&sandbox, "run", manifest(&chain(1)).replace("\"bin_size\":8", "\"bin_size\":0"));
    for (flags, cause) in [
        ("npy", "no payload"),
        ("tape --task 9", "no task"),
        ("perfetto", "no times"),
        ("raw --zero-fill", "only with"),
    ] {
        assert!(
            sandbox.run(&format!("export run -o out --format {flags}"), 2).stderr.contains(cause),
            "{flags}"
        );
    }
    assert_eq!(names(sandbox.path("")), ["run"]);
}

#[test]
fn a_damaged_payload_is_skipped_and_reported_in_every_format() {
    let sandbox = sandbox!();
    let mut source = MemorySource::new("sample");
    let payloads = [
        vec![0x11; 16],
        (0..3 << 19).map(|at| if at < 1 << 20 { 0x22 } else { 0x33 }).collect(),
        vec![0x44; 8],
    ];
    let mut record = |number: usize| {
        let view = View::contiguous(DType::Uint8, &[payloads[number].len() as u32]).unwrap();
        in_buffer(0, number as u64, Role::Input, 0, view, source.store(&payloads[number]))
    };
    let records = vec![record(0), record(1), record(2)];
    source.push(task(0, [0, -1, -1], 3), records);
    sandbox.write_tape("a.tape", source);
    let mut tape = fs::read(sandbox.path("a.tape")).unwrap();
    let in_second_piece = tape.windows(64).position(|window| window == [0x33; 64]).unwrap() + 100;
    tape[in_second_piece] ^= 1;
    sandbox.write("a.tape", tape);

    for format in ["npy", "raw", "safetensors", "simpler", "tape"] {
        let exported = sandbox.json(&format!("export a.tape --format {format} -o {format}"), 1);
        assert_eq!(
            (&exported["payloads"], &exported["skipped"][0]["slot"]),
            (&json!(2), &json!(1)),
            "{format}"
        );
    }
    assert_eq!(
        names(sandbox.path("raw")),
        [0, 2].map(|slot| format!("0x0000000000000000_before_{slot}.bin"))
    );
    for copy in ["simpler", "tape"] {
        let bytes = Vec::from_iter(contents(&open_run(&sandbox, copy)).into_iter().map(|(_, bytes)| bytes));
        assert_eq!(bytes, [Some(payloads[0].clone()), None, Some(payloads[2].clone())]);
    }
    let file = fs::read(sandbox.path("safetensors")).unwrap();
    let (header, data) = file[8..].split_at(u64::from_le_bytes(file[..8].try_into().unwrap()) as usize);
    let header: Value = serde_json::from_slice(header).unwrap();
    assert_eq!(
        header["0x0000000000000000_before_2"],
        json!({"dtype": "U8", "shape": [8], "data_offsets": [16, 24]})
    );
    assert_eq!(data, [&payloads[0][..], &payloads[2]].concat());
}

#[test]
fn a_tape_comes_back_from_a_dump_with_the_same_records() {
    let sandbox = sandbox!();
    let mut source = MemorySource::new("sample");
    let scalars: [Scalar; 10] = [
        (1.0f32 / 3.0).into(),
        f32::from_bits(0xffc1_2345).into(),
        f32::NEG_INFINITY.into(),
        1e-40f32.into(),
        0.1f64.into(),
        (-5i8).into(),
        i32::MIN.into(),
        i64::MIN.into(),
        u64::MAX.into(),
        true.into(),
    ];
    let dtypes = DType::ALL.iter().filter(|&&dtype| dtype != DType::Unknown);
    for (&dtype, id) in dtypes.zip((0..100).rev()) {
        let strided = View::new(dtype, &[2, 3], &[1, 4], 5).unwrap();
        let bytes = Vec::from_iter(0..strided.bytes() as u8);
        let mut records = vec![
            in_buffer(id, 0, Role::Inout, 64, strided, source.store(&bytes)),
            in_buffer(id, 1, Role::Input, 64, strided, Payload::None),
            in_buffer(id, 2, Role::Input, 128, strided, Payload::Lost(Cause::Overwritten)),
            in_buffer(id, 3, Role::Output, 192, View::contiguous(dtype, &[0, 2]).unwrap(), source.store(&[])),
        ];
        records[3].partial = true;
        records.extend(
            scalars
                .iter()
                .zip(4..)
                .map(|(&value, at)| Record::new(TaskId(id), slot(at), Stage::Before, Role::Input, value)),
        );
        let mut task = task(id, [-1, -1, 7], 4);
        (task.submitted, task.blocks) = (Some(99 - id), Some(4));
        task.deps = Some((id < 99).then_some(TaskId(id + 1)).into_iter().collect());
        source.push(task, records);
    }
    sandbox.write_tape("a.tape", source);
    sandbox.run("export a.tape --format simpler -o dump", 1);

    let tape = open_run(&sandbox, "a.tape");
    let dump = open_run(&sandbox, "dump");
    assert_eq!(contents(&dump), contents(&tape));
    let tasks = |run: &argtape::Run| {
        Vec::from_iter(
            run.tasks()
                .unwrap()
                .iter()
                .map(|task| (task.id, task.kernels, task.blocks, task.tensors, task.deps.clone())),
        )
    };
    assert_eq!(tasks(&dump), tasks(&tape));
    let manifest: Value =
        serde_json::from_slice(&fs::read(sandbox.path("dump/args_dump/args_dump.json")).unwrap()).unwrap();
    let values = Vec::from_iter(
        manifest["args"].as_array().unwrap()[4..13].iter().map(|record| record["value"].clone()),
    );
    let expected = json!([null, "-$Inf", 1e-40, 0.1f64.to_bits(), 251, i32::MIN, i64::MIN, u64::MAX, true]);
    assert_eq!((json!(values), &manifest["total_args"]), (expected, &json!(16 * 14)));
}
