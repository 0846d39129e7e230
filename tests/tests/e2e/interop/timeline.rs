//! `argtape export --format perfetto`.

use argtape::TaskId;
use argtape_model::{MemorySource, Span, Timing};
use argtape_tests::{Sandbox, sandbox};
use serde_json::{Value, json};

use super::samples::*;

/// These keys of each event of one phase, with `track` for the name of its thread.
fn events(sandbox: &Sandbox, phase: &str, keys: &[&str]) -> Value {
    let trace: Value = serde_json::from_slice(&std::fs::read(sandbox.path("trace.json")).unwrap()).unwrap();
    let all = trace["traceEvents"].as_array().unwrap();
    let value = |event: &Value, key: &str| match key {
        "track" => all
            .iter()
            .find(|name| name["name"] == "thread_name" && name["tid"] == event["tid"])
            .unwrap()["args"]["name"]
            .clone(),
        _ => event.pointer(&format!("/{key}")).cloned().unwrap_or_default(),
    };
    let chosen = all.iter().filter(|event| event["ph"] == phase);
    chosen.map(|event| Value::from_iter(keys.iter().map(|key| value(event, key)))).collect()
}

#[test]
fn a_swimlane_gives_slices_on_cores_and_marks_on_schedulers_with_or_without_a_dump() {
    let sandbox = sandbox!();
    let swimlane = json!({
        "metadata": {"clock_freq_hz": 50_000_000, "core_types": ["aic", "aiv"], "core_to_thread": [0, 2]},
        "aicore_tasks": [[0, 0, 1, 1050, 1150, 0], [1, 1, 1, 1250, 1300, 0]],
        "aicpu_tasks": [[0, 1, 1000, 1160], [1, 1, 1200, 1350]],
    });
    sandbox.write("run/chip_swimlane_records.json", swimlane.to_string());
    let slices = json!([["core 0 (AIC)", 1.0, 2.0], ["core 1 (AIV)", 5.0, 1.0]]);
    sandbox.run("export run --format perfetto -o trace.json", 0);
    assert_eq!(events(&sandbox, "X", &["track", "ts", "dur"]), slices);

    // Task 1 was not marked, so the dump has no record of it.
    write_dump(&sandbox, "run", manifest(&chain(1)).replace("level\": 2", "level\": 1"));
    sandbox.run("export run --format perfetto -o trace.json --force", 0);
    assert_eq!(events(&sandbox, "X", &["track", "ts", "dur"]), slices);
    assert_eq!(events(&sandbox, "X", &["args/slot 01"]), json!([["output float32[2]"], [null]]));
    assert_eq!(events(&sandbox, "i", &["track", "ts"]), json!([["scheduler 0", 0.0], ["scheduler 2", 4.0]]));
}

#[test]
fn a_tape_gives_arrows_and_keeps_recording_time_apart() {
    let sandbox = sandbox!();
    let mut source = MemorySource::new("sample");
    for (id, spans) in [(0, [(0, 0, 9000), (1, 0, 2000)]), (1, [(0, 12_000, 13_000), (1, 10_000, 11_000)])] {
        let mut task = task(id, [-1, 3, -1], 0);
        let mut timing = Timing::default();
        timing.spans = spans.map(|(core, start, end)| Span::new(core, start, end)).into();
        (timing.finish, timing.recording) = (Some(10_000 * (id + 1)), 500);
        (task.timing, task.deps) = (Some(timing.into()), Some((0..id).map(TaskId).collect()));
        source.push(task, Vec::new());
    }
    sandbox.write_tape("a.tape", source);
    sandbox.run("export a.tape --format perfetto -o trace.json", 0);
    assert_eq!(
        events(&sandbox, "X", &["dur", "args/recording_us"]),
        json!([[9.0, 0.5], [2.0, 0.5], [1.0, 0.5], [1.0, 0.5]])
    );
    assert_eq!(events(&sandbox, "s", &["track", "ts"]), json!([["core 0", 0.0]]));
    assert_eq!(events(&sandbox, "f", &["track", "ts"]), json!([["core 1", 10.0]]));
    assert_eq!(events(&sandbox, "s", &["id"]), events(&sandbox, "f", &["id"]));
    assert_eq!(events(&sandbox, "C", &["ts", "args/total_us"]), json!([[10.0, 0.5], [20.0, 1.0]]));
}
