//! Real, old and damaged dumps of simpler, against the answers that come with them.

use std::collections::{BTreeMap, HashMap};

use argtape::{Capture, DType, Record, Role, Run, Stage, TaskId};
use argtape_model::{PayloadState, Precision, Value};
use argtape_tests::shared;
use serde_json::{Value as Json, json};

fn json_file(name: &str) -> Json {
    serde_json::from_slice(&std::fs::read(shared(name)).unwrap()).unwrap()
}

fn open(name: &str) -> (Capture, Run) {
    let capture = argtape::open(shared(name)).unwrap();
    let run = capture.runs()[0].clone();
    (capture, run)
}

fn all_records(run: &Run) -> Vec<Record> {
    run.tasks().unwrap().iter().flat_map(|task| run.records(task.id).unwrap()).collect()
}

#[test]
fn every_real_dump_has_the_expected_counts() {
    let expected = json_file("dumps/expected.json");
    assert!(expected.as_object().unwrap().len() >= 20);
    for (name, expected) in expected.as_object().unwrap() {
        let (capture, run) = open(&format!("dumps/{name}"));
        let stale = capture.warnings().iter().filter(|warning| warning.contains("is stale")).count();
        assert_eq!((capture.warnings().len(), stale), (stale, usize::from(name == "a5-pipe-out")), "{name}");
        let records = all_records(&run);
        let count = |test: &dyn Fn(&Record) -> bool| records.iter().filter(|record| test(record)).count();
        let mut by_func = BTreeMap::<String, u64>::new();
        for task in run.tasks().unwrap().iter() {
            let funcs: Vec<String> = task.funcs().map(|func| func.to_string()).collect();
            *by_func.entry(funcs.join(",")).or_default() += 1;
        }
        let held =
            |record: &Record| record.tensor().and_then(|tensor| tensor.payload.stored()).map(|s| s.bytes());
        let summary = run.summary();
        let found = json!({
            "level": summary.meta.config.as_ref().unwrap().level.number(),
            "records": summary.counts.records,
            "tasks": summary.counts.tasks,
            "tensor_records": count(&|record| record.tensor().is_some()),
            "scalar_records": count(&|record| record.scalar().is_some()),
            "before_dispatch": count(&|record| record.stage == Stage::Before),
            "after_completion": count(&|record| record.stage == Stage::After),
            "records_with_payload": count(&|record| held(record) > Some(0)),
            "non_contiguous_records": count(&|record| record.tensor().is_some_and(|t| !t.view.is_contiguous())),
            "bin_bytes": Some(summary.counts.payload_bytes).filter(|&bytes| bytes > 0),
            "tasks_by_func": by_func,
        });
        for (key, value) in found.as_object().unwrap() {
            assert_eq!(value, &expected[key], "{name}: {key}");
        }
    }
}

#[test]
fn a_manifest_its_folder_and_the_run_folder_open_alike() {
    let (_, whole) = open("dumps/mixed");
    for name in ["dumps/mixed/args_dump", "dumps/mixed/args_dump/.", "dumps/mixed/args_dump/args_dump.json"] {
        let (_, run) = open(name);
        assert_eq!(run.tasks().unwrap()[..], whole.tasks().unwrap()[..]);
        assert_eq!((all_records(&run), run.meta()), (all_records(&whole), whole.meta()));
    }
}

#[test]
fn sidecars_give_names_blocks_and_times() {
    let (_, run) = open("dumps/spmd-mix");
    let tasks = run.tasks().unwrap();
    let blocks: Vec<u32> = tasks.iter().map(|task| task.blocks.unwrap()).collect();
    assert_eq!(blocks, [2, 8, 12, 24, 48]);
    for (task, blocks) in tasks.iter().zip(blocks) {
        assert_eq!(task.timing.as_ref().unwrap().spans.len() as u32, 3 * blocks);
        assert_eq!(run.records(task.id).unwrap().iter().map(|record| record.copy).max(), Some(blocks - 1));
    }
    let (_, run) = open("dumps/pa-good");
    let update = run.task(TaskId(0x2_0000_0007)).unwrap().unwrap();
    assert_eq!(run.meta().describe(update.kernels), "UP (func 3)");
    assert_eq!(update.deps(), [0x2_0000_0003, 0x2_0000_0005, 0x2_0000_0006].map(TaskId));
}

/// Buffers come from `deps.json` alone, so the payloads are an independent witness.
#[test]
fn what_a_task_reads_from_a_buffer_is_what_was_last_written_there() {
    for name in ["pa-good", "pa-bug", "vector-full", "bgemm", "mixed", "strided", "hbg-matmul"] {
        let (_, run) = open(&format!("dumps/{name}"));
        let mut memory = HashMap::new();
        let mut compared = 0;
        for record in all_records(&run) {
            let Some((tensor, buffer)) = record.tensor().and_then(|tensor| Some((tensor, tensor.buffer?)))
            else {
                assert!(!name.starts_with("pa") || record.scalar().is_some(), "{name}: {record:?}");
                continue;
            };
            let bytes: &mut HashMap<u64, u8> = memory.entry(buffer.identity()).or_default();
            for (at, byte) in tensor.view.runs().flatten().zip(run.read(&record).unwrap()) {
                if record.stage == Stage::After {
                    bytes.insert(at, byte);
                } else if let Some(&written) = bytes.get(&at) {
                    assert_eq!(byte, written, "{name}: {record:?}");
                    compared += 1;
                }
            }
        }
        assert!(compared > 0 || name == "mixed", "{name}");
    }
}

/// An element as the legacy answers spell it, decoded here without the code under test.
fn spelled(dtype: DType, bytes: &[u8]) -> Json {
    let bits = bytes.iter().rev().fold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
    let unused = 64 - 8 * bytes.len();
    let float = match dtype {
        DType::Float32 => f32::from_bits(bits as u32),
        DType::Bfloat16 => f32::from_bits((bits as u32) << 16),
        DType::Float16 => {
            let magnitude = f32::from_bits((bits as u32 & 0x7fff) << 13) * 2f32.powi(112);
            if bits >> 15 == 1 { -magnitude } else { magnitude }
        }
        DType::Bool => return json!(bits != 0),
        _ if dtype.is_signed_integer() => return json!((bits << unused).cast_signed() >> unused),
        _ => return json!(bits),
    };
    match float {
        f32::INFINITY => json!("Infinity"),
        f32::NEG_INFINITY => json!("-Infinity"),
        _ if float.is_nan() => json!("NaN"),
        _ => json!(float),
    }
}

#[test]
fn every_older_layout_gives_its_records() {
    for (name, expected) in json_file("dumps-legacy/expected.json").as_object().unwrap() {
        let (_, run) = open(&format!("dumps-legacy/{name}"));
        let mut records = all_records(&run);
        assert_eq!(records.len(), expected["record_count"], "{name}");
        assert_eq!(records.iter().filter(|record| record.copy == 0).count(), expected["distinct_count"]);
        for want in expected["records"].as_array().unwrap() {
            let text = |key: &str| want[key].as_str().unwrap();
            let key = (text("task_id").parse(), text("stage").parse(), want["arg_index"].to_string().parse());
            let at =
                records.iter().position(|record| (Ok(record.task), Ok(record.stage), Ok(record.slot)) == key);
            let record = records.remove(at.unwrap());
            assert_eq!(
                (Ok(record.role), Ok(record.dtype())),
                (text("role").parse::<Role>(), text("dtype").parse())
            );
            let funcs: Vec<Json> =
                run.task(record.task).unwrap().unwrap().funcs().map(|f| json!(f)).collect();
            match want["func_ids"].as_array() {
                Some(ids) => assert!(ids.iter().all(|id| funcs.contains(id)), "{name}: {want}"),
                None => assert!(funcs.is_empty(), "{name}: {want}"),
            }
            let size = record.dtype().size();
            let bytes = match &record.value {
                Value::Scalar(scalar, _) => Some(scalar.bits().to_le_bytes()[..size].to_vec()),
                Value::Tensor(tensor) => {
                    let view =
                        json!([tensor.view.shape(), tensor.view.strides(), tensor.view.start_offset()]);
                    assert_eq!(view, json!([want["shape"], want["strides"], want["start_offset"]]), "{name}");
                    assert_eq!(tensor.payload.state() == PayloadState::Lost, want["overwritten"], "{name}");
                    run.read(&record).ok()
                }
                Value::Other(other) => panic!("{name}: a dump has only tensors and scalars, not {other:?}"),
            };
            let values =
                bytes.map(|bytes| bytes.chunks(size).map(|one| spelled(record.dtype(), one)).collect());
            let rounded = |value: &Json| {
                if value.is_f64() { json!(value.as_f64().unwrap() as f32) } else { value.clone() }
            };
            let wanted: Option<Vec<Json>> =
                want["values"].as_array().map(|all| all.iter().map(rounded).collect());
            assert_eq!(values, wanted, "{name}: {want}");
        }
    }
}

#[test]
fn a_damaged_dump_gives_every_whole_record_and_no_wrong_value() {
    for (name, records, whole, damaged, lost) in [
        ("intact-reference", 40, 24, 0, 0),
        ("truncated-payload", 40, 12, 12, 0),
        ("disk-full-payload", 200, 61, 59, 0),
        ("disk-full-manifest", 3104, 1862, 0, 7500 - 3104),
    ] {
        let (capture, run) = open(&format!("dumps-damaged/{name}"));
        let summary = run.summary();
        let counts = &run.summary().counts;
        let payloads = [PayloadState::Full, PayloadState::Damaged].map(|state| counts.payloads(state));
        assert_eq!(
            (counts.records, payloads, summary.lost.records),
            (records, [whole, damaged], lost),
            "{name}"
        );
        assert_eq!(
            (summary.complete, capture.warnings().is_empty()),
            (lost == 0, damaged + lost == 0),
            "{name}"
        );
        for record in all_records(&run) {
            let Ok(bytes) = run.read(&record) else { continue };
            let task = record.task.0 as u32;
            for (element, j) in bytes.as_chunks().0.iter().zip(0..) {
                assert_eq!(
                    f32::from_le_bytes(*element),
                    [j + task, 1, j + task + 1][record.slot.index()] as f32
                );
            }
        }
    }
}

#[test]
fn payloads_without_a_manifest_are_explained() {
    for name in ["killed", "kernel-hang", "kernel-segfault", "scheduler-timeout"] {
        let error = argtape::open(shared(&format!("dumps-damaged/{name}"))).unwrap_err().to_string();
        assert!(error.contains("args.bin") && error.contains("no manifest"), "{error}");
    }
}

#[test]
fn a_scalar_that_claims_to_be_exact_is_what_the_kernel_got() {
    let (_, run) = open("dumps-damaged/scalar-fidelity");
    let mut exact = 0;
    for task in run.tasks().unwrap().iter() {
        let records = run.records(task.id).unwrap();
        let truth = run.read(records.last().unwrap()).unwrap();
        for record in &records {
            if let Value::Scalar(scalar, Precision::Exact) = record.value {
                assert_eq!(
                    scalar.bits().to_le_bytes(),
                    truth.as_chunks().0[record.slot.index() - 3],
                    "{record:?}"
                );
                exact += 1;
            }
        }
    }
    assert_eq!(exact, 15);
}

#[test]
fn every_dump_comes_back_the_same_from_a_tape_and_from_an_exported_dump() {
    use argtape::export::{Format, Options, export};

    let contents = |run: &Run| {
        let mut records = all_records(run);
        let bytes = Vec::from_iter(records.iter().map(|record| run.read(record).ok()));
        for record in records.iter_mut().filter(|record| Run::whole(record).is_ok()) {
            if let Value::Tensor(tensor) = &mut record.value {
                tensor.payload = argtape_model::Payload::None;
            }
        }
        let tasks = run.tasks().unwrap();
        let tasks =
            Vec::from_iter(tasks.iter().map(|task| (task.id, Vec::from_iter(task.funcs()), task.blocks)));
        (records, bytes, tasks)
    };
    for corpus in ["dumps", "dumps-legacy"] {
        for name in json_file(&format!("{corpus}/expected.json")).as_object().unwrap().keys() {
            let (capture, run) = open(&format!("{corpus}/{name}"));
            for format in [Format::Tape, Format::Simpler] {
                let folder = tempfile::tempdir().unwrap();
                let path = folder.path().join("copy");
                let label = format.name();
                export(&capture, &path, &Options::new(format), &Default::default()).unwrap();
                let copy = contents(&argtape::open(&path).unwrap().runs()[0]);
                let original = contents(&run);
                assert!(copy == original, "{name} as {label}");
            }
        }
    }
}
