//! Running and recording: scenes, selection, steering and faults.

mod demo;
mod faults;
mod joins;
mod old_tapes;
mod once;
mod orchestration;
mod round_trip;
mod scenes;
mod selection;
mod stops;

use std::time::{Duration, Instant};

use argtape_tests::Sandbox;
use serde_json::Value;

const PLATFORMS: [&str; 2] = ["a2a3", "a5"];

/// `y = x + 1` on int32. Its scalar picks a way to fail once half of `y` is written.
const STEP: &str = r#"
#include <argtape.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int deeper(volatile int *above) { volatile int here[256]; here[0] = *above; return deeper(here) + here[0]; }

ARGTAPE_KERNEL(args) {
    const argtape_tensor *x = argtape_tensor_arg(args, 0), *y = argtape_tensor_arg(args, 1);
    const uint64_t count = argtape_numel(y);
    volatile int zero = 0;
    for (uint64_t i = 0; i < count; i++) {
        switch (i == count / 2 ? argtape_i32(args, 2) : 0) {
        case 1: *(volatile int *)(uintptr_t)(16 + zero) = 1; break;
        case 2: abort();
        case 3: for (;;) pause();
        case 4: zero = deeper(&zero); break;
        case 6: exit(0);
        case 7: { char *volatile twice = malloc(5000), *volatile next = malloc(5000); free(twice); free(twice); free(next); break; }
        case 5: printf("a kernel's words\n"); break;
        }
        ((volatile int32_t *)argtape_data(y))[i] = ARGTAPE_AT(int32_t, x, i) + 1;
    }
}
"#;

/// Writes `scene.toml`: a chain in which task `n` reads row `n` of `rows` and writes row `n + 1`, so
/// that row `n` is all `n`. Even tasks run `even` (func 0) and odd ones `odd` (func 1). `extra` gives
/// a task's scalar, and more keys for its input.
fn chain(sandbox: &Sandbox, tasks: u64, width: u64, extra: impl Fn(u64) -> (i32, &'static str)) {
    let mut scene = format!(
        "kernel = [{{ id = 0, name = 'even', source = 'step.c' }}, {{ id = 1, name = 'odd', source = 'step.c' }}]\n\
         buffer = [{{ name = 'rows', dtype = 'int32', shape = [{}, {width}] }}]\n",
        tasks + 1
    );
    for task in 0..tasks {
        let (scalar, keys) = extra(task);
        let row = |row: u64| format!("'rows', offset = {}, shape = [{width}]", row * width);
        scene += &format!(
            "[[task]]\nkernel = {}\nargs = [{{ in = {}{keys} }}, {{ out = {} }}, {{ scalar = {scalar}, dtype = 'int32' }}]\n",
            task % 2,
            row(task),
            row(task + 1)
        );
    }
    sandbox.write("step.c", STEP);
    sandbox.write("scene.toml", scene);
}

fn healthy(_task: u64) -> (i32, &'static str) {
    (0, "")
}

/// Task 5 fails in this way of [`STEP`].
fn failing(way: i32) -> impl Fn(u64) -> (i32, &'static str) {
    move |task| (if task == 5 { way } else { 0 }, "")
}

#[track_caller]
fn eventually(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Waits until the tape `t` of a run that hangs has all that the run publishes. Each ring reaches it by itself.
#[track_caller]
fn await_hang(sandbox: &Sandbox, tasks: u64, records: u64) {
    eventually(|| {
        let Ok(capture) = argtape::open(sandbox.path("t")) else { return false };
        let counts = &capture.runs()[0].summary().counts;
        (counts.tasks, counts.records, counts.unfinished) == (tasks, records, 1)
    });
}

fn task_number(task: &Value) -> u64 {
    u64::from_str_radix(&task.as_str().unwrap()[2..], 16).unwrap()
}

/// The task and slot of each tensor record whose payload is in this state.
fn with_payload(sandbox: &Sandbox, tape: &str, state: &str) -> Vec<(u64, u64)> {
    let records = sandbox.run(&format!("ls {tape} --json"), 0).json_lines();
    let chosen = records.iter().filter(|record| record["kind"] == "tensor" && record["payload"] == state);
    chosen.map(|record| (task_number(&record["task"]), record["slot"].as_u64().unwrap())).collect()
}

fn ints(bytes: &[u8]) -> Vec<i32> {
    bytes.as_chunks().0.iter().copied().map(i32::from_le_bytes).collect()
}

fn saved_ints(sandbox: &Sandbox, file: &str) -> Vec<i32> {
    ints(argtape::tensors::load(sandbox.path(file), None).unwrap().bytes())
}

/// Asserts that every whole payload of a tape of [`chain`] is right, and counts them.
fn right_payloads(path: &std::path::Path) -> u64 {
    let capture = argtape::open(path).unwrap();
    let mut whole = 0;
    let run = &capture.runs()[0];
    for task in run.tasks().unwrap().iter() {
        for record in run.records(task.id).unwrap().iter().filter(|record| !record.partial) {
            if let Ok(bytes) = run.read(record) {
                let row = task.id.0 as i32 + i32::from(record.slot.get());
                assert!(ints(&bytes).iter().all(|&value| value == row), "{record:?}");
                whole += 1;
            }
        }
    }
    whole
}
