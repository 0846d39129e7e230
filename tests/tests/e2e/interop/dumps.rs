//! Manifests as people save them, as accidents leave them, and past their limits.

use argtape::{DType, TaskId};
use argtape_model::PayloadState;
use argtape_tests::sandbox;
use serde_json::{Value, json};

use super::samples::*;

#[test]
fn a_manifest_reads_the_same_however_it_was_saved() {
    let sandbox = sandbox!();
    let clean = manifest(&chain(3));
    write_dump(&sandbox, "clean", &clean);
    let expected = contents(&open_run(&sandbox, "clean"));
    assert_eq!(expected[1].1, Some(floats(&[3.0, 4.0])));

    let tree: Value = serde_json::from_str(&clean).unwrap();
    let backwards: Vec<Value> = chain(3).into_iter().rev().collect();
    let saved: [Vec<u8>; 8] = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("{tree:#}").into(),
        tree.to_string().into(),
        clean
            .to_uppercase()
            .replace("ARGS.BIN", "args.bin")
            .replace("FALSE", "false")
            .replace("TRUE", "true")
            .into(),
        clean
            .replace("FLOAT32", "fp32")
            .replace("[0]", "[0.0]")
            .replace("[2]", "[\"2\"]")
            .replace("\"bin_size\":8", "\"bin_size\":8.0")
            .into(),
        clean
            .replace("\"role\"", "\"later\": {\"a\": [1]}, \"role\"")
            .replacen('{', "{\"café\": [{}],", 1)
            .into(),
        manifest(&backwards).into(),
    ];
    for (index, bytes) in saved.iter().enumerate() {
        write_dump(&sandbox, "résumé 1", bytes);
        let capture = open(&sandbox, "résumé 1");
        assert_eq!((contents(&capture.runs()[0]), capture.warnings()), (expected.clone(), vec![]), "{index}");
    }
}

#[test]
fn every_cut_of_a_manifest_gives_the_records_before_it() {
    let sandbox = sandbox!();
    let whole = manifest(&chain(2));
    write_dump(&sandbox, "run", &whole);
    let all = contents(&open_run(&sandbox, "run"));
    for len in 0..whole.trim_end().len() {
        sandbox.write("run/args_dump/args_dump.json", &whole[..len]);
        let Ok(capture) = argtape::open(sandbox.path("run")) else {
            assert!(!whole[..len].contains('['), "cut at {len}");
            continue;
        };
        let (run, kept) = (&capture.runs()[0], whole[..len].matches('}').count());
        assert_eq!(contents(run), all[..kept], "cut at {len}");
        assert_eq!((run.summary().complete, run.summary().lost.records), (false, 4 - kept as u64));
        assert!(capture.warnings()[0].contains("cut short"));
    }
}

#[test]
fn a_garbled_record_costs_only_itself() {
    let sandbox = sandbox!();
    for (from, to) in
        [("\"role\":", "\"role\";"), ("output", "outpvt"), ("\"shape\"", "\"shap\""), ("{\"", "\0\"")]
    {
        let mut lines: Vec<String> = manifest(&chain(3)).lines().map(String::from).collect();
        lines[6] = lines[6].replace(from, to);
        write_dump(&sandbox, "run", lines.join("\n"));
        let run = open_run(&sandbox, "run");
        assert_eq!((run.summary().counts.records, run.summary().lost.records), (5, 1), "{to}");
        assert!(run.summary().damage[0].message.contains("record 1"), "{to}");
    }
}

#[test]
fn each_flag_and_size_gives_its_payload_state() {
    let cases = [
        (json!({}), PayloadState::Full),
        (json!({"shape": [0], "bin_size": 0}), PayloadState::Full),
        (json!({"bin_size": 0}), PayloadState::None),
        (json!({"bin_size": 4, "truncated": true}), PayloadState::Truncated),
        (json!({"bin_size": 0, "overwritten": true}), PayloadState::Lost),
        (json!({"bin_size": 4}), PayloadState::Damaged),
        (json!({"bin_offset": 124}), PayloadState::Damaged),
        (json!({"bin_offset": u64::MAX}), PayloadState::Damaged),
        (json!({"dtype": "COMPLEX32"}), PayloadState::None),
    ];
    let records =
        cases.iter().zip(0..).map(|((changes, _), task)| with(tensor(task, 0, "input", 0), changes.clone()));
    let sandbox = dumped(&Vec::from_iter(records));
    let run = open_run(&sandbox, "run");
    for ((changes, state), task) in cases.iter().zip(0..) {
        let record = &run.records(TaskId(task)).unwrap()[0];
        assert_eq!(record.tensor().unwrap().payload.state(), *state, "{changes}");
        assert_eq!(record.dtype() == DType::Unknown, changes.get("dtype").is_some());
    }
    assert_eq!(run.summary().lost.payloads, 2);
}

#[test]
fn payloads_that_are_all_zero_or_missing_get_a_warning() {
    let sandbox = dumped(&chain(2));
    let payloads = sandbox.write("run/args_dump/args.bin", [0; 24]);
    assert!(open(&sandbox, "run").warnings()[0].contains("all zero"));
    std::fs::remove_file(payloads).unwrap();
    assert!(open(&sandbox, "run").warnings()[0].contains("args.bin is missing: 4 payloads"));
}

#[test]
fn what_is_past_a_limit_or_outside_the_folder_is_refused() {
    let sandbox = sandbox!();
    let clean = manifest(&chain(1));
    let outside = sandbox.write("outside.bin", [1; 16]);
    write_dump(&sandbox, "run", &clean);
    std::os::unix::fs::symlink(&outside, sandbox.path("run/args_dump/link.bin")).unwrap();
    let shaped = |shape: &str, strides: &str| clean.replace("[2]", shape).replace("\"strides\":[1]", strides);
    for (text, cause) in [
        (shaped("[4294967295,4294967295,4294967295]", "\"strides\":[1,1,1]"), "overflows"),
        (shaped("[4294967296]", "\"strides\":[1]"), "overflows"),
        (shaped("[1,1,1,1,1,2]", "\"strides\":[2,2,2,2,2,1]"), "6 dimensions"),
        (clean.replace("\"arg_index\":1", "\"arg_index\":48"), "limit of 47"),
        (clean.replace("args.bin", "../../outside.bin"), "plain file name"),
        (clean.replace("args.bin", outside.to_str().unwrap()), "plain file name"),
        (clean.replace("args.bin", "link.bin"), "outside the dump's folder"),
        (clean.replacen('{', "{\"bin_format\": {\"byte_order\": \"big_endian\"},", 1), "big_endian"),
        (format!("{{\"x\": {}", "[".repeat(100_000)), "nest deeper"),
        ("{\"tasks\": []}".into(), "no `args` array"),
        ("task,slot\n".into(), "neither a tape nor"),
        (String::new(), "empty"),
    ] {
        write_dump(&sandbox, "run", text);
        let error = sandbox.run("export run --format raw -o out", 2).stderr;
        assert!(error.contains("args_dump.json") && error.contains(cause), "{cause}: {error}");
    }
    assert_eq!(names(sandbox.path("")), ["outside.bin", "run"]);
}
