//! Dumps as simpler has written them since August 2026.

use argtape::{DType, TaskId};
use argtape_model::PayloadState;
use argtape_tests::{Sandbox, sandbox};
use serde_json::{Value, json};

use super::samples::*;

const WINDOW: &str = r#""recorded_window": true, "dropped_records": null, "counts_unknown": true,
    "dropped_records_complete": false, "collection_verdict": "aggregate_counts_unknown""#;

fn write_with_head(sandbox: &Sandbox, folder: &str, head: &str, records: &[Value]) {
    write_dump(sandbox, folder, manifest(records).replacen('{', &format!("{{{head},"), 1));
}

/// The first float of each record of each run.
fn firsts(sandbox: &Sandbox, name: &str) -> Vec<Vec<f32>> {
    let first = |(_, bytes): (_, Option<Vec<u8>>)| f32::from_le_bytes(*bytes.unwrap().first_chunk().unwrap());
    open(sandbox, name).runs().iter().map(|run| contents(run).into_iter().map(first).collect()).collect()
}

#[test]
fn what_the_host_discarded_is_lost_and_does_not_make_the_dump_hybrid() {
    let sandbox = sandbox!();
    let mut records = chain(2);
    records[1] = with(records[1].clone(), json!({"host_discarded": true, "bin_size": 0}));
    let head = r#""dropped_records": 2, "host_discarded_args": 1, "metadata_discarded_records": 500,
        "collection_verdict": "published_short""#;
    write_with_head(&sandbox, "run", head, &records);
    let info = sandbox.run("info run", 1).stdout;
    assert!(info.contains("incomplete; lost 502 records, 1 payload"), "{info}");
    assert!(info.contains("--dump-args full") && !info.contains("level"), "{info}");
    assert_eq!(open_run(&sandbox, "run").summary().counts.payloads(PayloadState::Lost), 1);
}

#[test]
fn a_key_that_may_mean_loss_makes_the_dump_incomplete_unless_it_says_that_there_was_none() {
    let sandbox = sandbox!();
    let cases = [
        ("counts_unknown", json!(false), json!(true)),
        ("dropped_records", json!(0), json!(null)),
        ("dropped_records_complete", json!(true), json!(false)),
        ("collection_verdict", json!("published"), json!("quarantined")),
        ("ring_evicted_records", json!(0), json!(3)),
        ("metadata_complete", json!(true), json!(false)),
        ("missing_tasks", json!([]), json!([7])),
        ("transport", json!({"buffers": 9, "lost": 0}), json!({"buffers": 9, "lost": 2})),
    ];
    for (key, harmless, lossy) in cases {
        for (value, whole) in [(harmless, true), (lossy, false)] {
            write_with_head(&sandbox, "run", &format!("\"{key}\": {value}"), &chain(1));
            let run = open_run(&sandbox, "run");
            assert_eq!(
                (run.summary().complete, run.summary().warnings.is_empty()),
                (whole, whole),
                "{key}: {value}"
            );
        }
    }
    for flag in [json!({"device_dropped": true}), json!({"spilled": true, "bin_size": 0})] {
        write_dump(&sandbox, "run", manifest(&[with(tensor(0, 0, "input", 0), flag.clone())]));
        let key = flag.as_object().unwrap().keys().find(|key| *key != "bin_size").unwrap();
        assert!(sandbox.run("info run", 1).stderr.contains(&format!("`{key}: true`")));
    }
}

#[test]
fn each_execution_of_a_window_is_a_dispatch() {
    let sandbox = sandbox!();
    // Two blocks, so two inputs to an execution; and not listed in the order in which they were stored.
    let window = |last: u64| {
        let inputs = [32, 0, 24, 8].map(|offset| tensor(0, 0, "input", offset));
        [&inputs[..], &[tensor(0, 1, "output", 16), tensor(0, 1, "output", last)]].concat()
    };
    write_with_head(&sandbox, "good", WINDOW, &window(40));
    write_with_head(&sandbox, "bad", WINDOW, &window(48));
    assert_eq!(firsts(&sandbox, "good"), [[1.0, 3.0, 5.0], [7.0, 9.0, 11.0]]);
    assert_eq!(firsts(&sandbox, "good/args_dump/args_dump.json"), firsts(&sandbox, "good"));
    assert_eq!(open_run(&sandbox, "good").tasks().unwrap()[0].blocks, Some(2));
    sandbox.run("diff good good", 0);
    assert_eq!(sandbox.json("diff good bad", 1)["verdict"], "differs");
    sandbox.run("diff good bad --dispatch 0", 0);

    write_with_head(&sandbox, "job/rank0/d0", WINDOW, &window(40));
    write_dump(&sandbox, "job/rank0/d1", manifest(&chain(1)));
    let job = open(&sandbox, "job");
    assert_eq!(Vec::from_iter(job.runs().iter().map(|run| run.dispatch())), [0, 1, 2]);
}

#[test]
fn a_task_that_lacks_an_execution_of_its_window_is_left_out_and_counted() {
    let sandbox = sandbox!();
    let mut records = [chain(3), chain(3)].concat();
    records.pop();
    write_with_head(&sandbox, "run", WINDOW, &records);
    assert_eq!(firsts(&sandbox, "run"), [[1.0, 3.0, 3.0, 5.0]; 2]);
    assert!(sandbox.run("info run", 1).stdout.contains("lost 3 records"));
}

#[test]
fn each_epoch_is_a_dispatch_with_the_times_of_its_own_file() {
    let of_epoch = |epoch: u64| with(tensor(0, 0, "output", 8 * (epoch - 9)), json!({"run_epoch": epoch}));
    let sandbox = dumped(&[of_epoch(10), of_epoch(9)]);
    for (folder, epoch) in [("run", 8), ("run", 9), ("run", 10), ("times", 9), ("times", 10)] {
        let swimlane = json!({
            "metadata": {"clock_freq_hz": 1_000_000_000},
            "aicore_tasks": [[0, 0, 1, 20, 30, 0]],
            "scheduler_tasks": {"schema_version": 1, "records": [[0, 1, epoch, 40]]},
        });
        sandbox.write(&format!("{folder}/swimlane-77/records_e{epoch}.json"), swimlane.to_string());
    }
    assert_eq!(firsts(&sandbox, "run"), [[1.0], [3.0]]);
    for folder in ["run", "times"] {
        let capture = open(&sandbox, folder);
        let dispatched = capture.runs().iter().map(|run| run.tasks().unwrap()[0].timing.as_ref()?.dispatch);
        assert_eq!(Vec::from_iter(dispatched), [Some(9), Some(10)], "{folder}");
    }
}

#[test]
fn a_numbered_payload_file_without_a_manifest_is_a_run_that_died() {
    let sandbox = sandbox!();
    sandbox.write("run/args_dump/args.e7.bin", [1; 8]);
    assert!(sandbox.run("info run", 2).stderr.contains("killed, crashed or hung"));
}

#[test]
fn a_func_id_past_the_limit_costs_only_the_kernels_of_its_task() {
    let of_func = |task: u64, func: u64| with(tensor(task, 0, "output", 0), json!({"func_id": [func]}));
    let sandbox = dumped(&[of_func(0, 2047), of_func(1, 2048), of_func(2, 1 << 40)]);
    sandbox.run("export run --format tape -o run.tape", 0);
    for name in ["run", "run.tape"] {
        let run = open_run(&sandbox, name);
        let funcs = Vec::from_iter(
            run.tasks().unwrap().iter().map(|task| task.funcs().next().map(|func| func.get())),
        );
        assert_eq!((funcs, run.summary().counts.records), (vec![Some(2047), None, None], 3));
    }
    assert!(open_run(&sandbox, "run").summary().warnings[0].contains("kernels of 2 tasks"));
}

#[test]
fn a_task_whose_id_names_its_graph_takes_that_graphs_place() {
    let inner = 0x4000_0001_0000_0000;
    let sandbox = dumped(&[0, 2, inner].map(|task| tensor(task, 0, "output", 0)));
    let task = |id: u64, func: i32| json!({"task_id": id.to_string(), "kernel_ids": [-1, func, -1]});
    let deps = json!({"tasks": [task(0, 0), task(1, -1), task(2, 0)], "tensors": [], "edges": []});
    sandbox.write("run/deps.json", deps.to_string());
    let tasks = open_run(&sandbox, "run").tasks().unwrap();
    assert_eq!(Vec::from_iter(tasks.iter().map(|task| task.id)), [0, inner, 2].map(TaskId));
}

#[test]
fn void_goldens_are_fp8_or_one_fp4_value_a_byte() {
    let sandbox = sandbox!();
    let void = |bytes: &[u8]| {
        let header = format!("{{'descr': '<V1', 'fortran_order': False, 'shape': ({},), }}\n", bytes.len());
        [b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes(), bytes].concat()
    };
    for (dtype, right, wrong) in [
        (DType::Fp8E4M3Fn, &[0x21, 0x43][..], &[0x21, 0x63][..]),
        (DType::Fp4E2M1, &[1, 2, 3, 4], &[1, 2, 3, 15]),
    ] {
        let record = with(tensor(0, 0, "output", 0), json!({"dtype": dtype.name(), "bin_size": 2}));
        write_dump(&sandbox, "run", manifest(&[record]));
        sandbox.write("run/args_dump/args.bin", [0x21, 0x43]);
        let path = sandbox.write("y.npy", void(right));
        assert_eq!(argtape::tensors::load(path, Some(dtype)).unwrap().bytes(), [0x21, 0x43]);
        sandbox.run("diff run y.npy", 0);
        sandbox.write("y.npy", void(wrong));
        sandbox.run("diff run y.npy", 1);
    }
}
