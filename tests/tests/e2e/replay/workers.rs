//! Crashes, hangs and the life of worker processes.

use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::*;

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_crash_or_a_hang_costs_one_task_and_workers_are_reused() {
    let sandbox = recorded(&[DOUBLE], &numbered(40));
    sandbox.write(
        "other.c",
        source(&format!(
            "printf(\"%d\\n\", getpid()); if (a[2] == 6) abort(); while (a[2] == 7) pause(); {DOUBLE}"
        )),
    );
    let printed = sandbox.run("replay run.tape --kernel 0=other.c --timeout 1 --jobs 1 --json", 1);
    let report = &printed.json_lines()[0];
    assert_eq!(verdicts(report)[5..9], ["exact", "crashed", "timeout", "exact"]);
    assert_eq!(report["counts"]["exact"], 38);
    assert_eq!(
        printed.stderr.lines().collect::<std::collections::BTreeSet<_>>().len(),
        3,
        "{}",
        printed.stderr
    );
}

#[test]
fn no_process_outlives_a_killed_replay() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y]);
    let body = r#"int child = fork();
        if (child) { FILE *f = fopen("pids", "w"); fprintf(f, "%d %d\n", getpid(), child); fclose(f); }
        for (;;) pause();"#;
    sandbox.write("other.c", source(body));
    let mut replay =
        sandbox.command("replay run.tape --kernel 0=other.c").stdout(Stdio::null()).spawn().unwrap();
    let pids =
        eventually(|| fs::read_to_string(sandbox.path("pids")).ok().filter(|pids| pids.ends_with('\n')));
    let alive =
        |pid: &str| fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    assert!(pids.split_whitespace().all(alive));
    replay.kill().unwrap();
    replay.wait().unwrap();
    eventually(|| (!pids.split_whitespace().any(alive)).then_some(()));
}

#[test]
fn a_variable_alone_does_not_make_a_worker() {
    let sandbox = sandbox!();
    let mut help = sandbox.command("--help");
    help.env("ARGTAPE_SERVE", env!("CARGO_PKG_VERSION")).env("ARGTAPE_SERVE_ONCE", sandbox.path(""));
    assert!(Printed::expect(&mut help, 0).stdout.contains("Usage:"));
}

#[test]
fn a_cancelled_replay_starts_no_further_closure() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use argtape::replay::{Kernels, Options, replay};

    let sandbox = recorded(&[DOUBLE], &[&format!("blocks = 50\n{X_TO_Y}")]);
    let progress = argtape::Progress::default();
    let calls = Arc::new(AtomicUsize::new(0));
    let (returned, gate) = std::sync::mpsc::channel::<()>();
    let cancelling = progress.clone();
    let counted = calls.clone();
    let gate = std::sync::Mutex::new(gate);
    let kernel = Kernel::from_fn(move |_| {
        counted.fetch_add(1, SeqCst);
        cancelling.cancel();
        let _ = gate.lock().unwrap().recv();
    });
    let capture = argtape::open(sandbox.path("run.tape")).unwrap();
    assert!(replay(&capture, &Kernels::new().with(0, kernel), &Options::default(), &progress).is_err());
    drop(returned);
    // The server's thread holds the closure until it ends.
    eventually(|| (Arc::strong_count(&calls) == 1).then_some(()));
    // On a slow machine the other blocks are started, since the first seems to wait for them. No second trial is.
    assert!((1..=50).contains(&calls.load(SeqCst)));
}

#[test]
fn a_recorded_crash_repeats_and_its_fix_is_unchecked() {
    let body = format!("if (a[2] == 2) *(volatile int *)8 = 1; {DOUBLE}");
    let sandbox = scene(&[&body], BUFFERS, &numbered(3));
    sandbox.run("run scene.toml -o run.tape", 1);
    let report = replay_scene(&sandbox, "", 1);
    assert_eq!(verdicts(&report), ["exact", "exact", "crashed"]);
    assert_task(&report, 2, "crashed", "the recorded run did not get past this task either");
    assert_task(&replay_with(&sandbox, DOUBLE, "", 1), 2, "unchecked", "does not here");
}

#[test]
fn a_hang_repeats_from_a_killed_run_that_left_inputs_only() {
    let sandbox = scene(&["for (;;) pause();"], BUFFERS, &[X_TO_Y]);
    let mut run = sandbox.command("run scene.toml -o run.tape").stderr(Stdio::null()).spawn().unwrap();
    let dispatched =
        || Some(argtape::open(sandbox.path("run.tape")).ok()?.runs()[0].summary().counts.unfinished);
    eventually(|| dispatched().filter(|&unfinished| unfinished == 1));
    run.kill().unwrap();
    run.wait().unwrap();
    assert_task(&replay_scene(&sandbox, "--timeout 0.2", 1), 0, "timeout", "is a guess");
    assert_task(&replay_with(&sandbox, DOUBLE, "", 1), 0, "not-replayable", "never completed");
}

#[test]
#[ignore = "needs a C++ compiler"]
fn two_builds_of_one_cpp_kernel_keep_their_own_statics() {
    let second = format!("kernel = 1\n{X_TO_Y}");
    let sandbox = recorded(&[DOUBLE, "EACH Y[i] = 3 * X[i];"], &[X_TO_Y, &second]);
    let shared = source("EACH Y[i] = factor() * X[i];");
    sandbox.write(
        "k.cpp",
        format!(
            "inline volatile float &factor() {{ static volatile float it = FACTOR; return it; }}\n{shared}"
        ),
    );
    sandbox.write("include/argtape.h", argtape::kernel::HEADER);
    for (func, factor) in [(0, 2), (1, 3)] {
        build(&sandbox, "c++", &format!("-Iinclude -DFACTOR={factor} k.cpp -o include/{func}.so"));
    }
    assert_eq!(verdicts(&sandbox.json("replay run.tape --kernels include --jobs 1", 0)), ["exact", "exact"]);
}

#[test]
#[ignore = "needs gdb"]
fn gdb_stops_at_the_kernel_with_the_recorded_arguments() {
    let sandbox = recorded(&[DOUBLE], &numbered(3));
    assert!(sandbox.run("replay run.tape --kernels scene.toml --gdb", 2).stderr.contains("--task"));
    let script = fs::File::open(sandbox.write("script", "print a[2] + 40\ncontinue\n")).unwrap();
    let output = sandbox
        .command("replay run.tape --kernels scene.toml --task 2 --gdb")
        .stdin(script)
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        ["kernel_entry (a=", "= 42", "exited normally"].iter().all(|words| printed.contains(words)),
        "{output:?}"
    );
}

#[test]
#[ignore = "needs gdb"]
fn the_suggested_gdb_command_repeats_a_crash_that_needs_strict_and_an_override() {
    let task = r#"args = [{ in = "x" }, { out = "y" }, { scalar = 0, dtype = "int64" }]"#;
    let sandbox = recorded(&[&format!("X[a[2]]; {DOUBLE}")], &[task]);
    let flags = "replay run.tape --kernels scene.toml --set-arg 2=-1";
    sandbox.run(flags, 0);
    let text = sandbox.run(&format!("{flags} --strict"), 1).stdout;
    let next = text.rsplit_once("Next: argtape ").unwrap().1.replace('\'', "");
    assert_eq!(next.trim(), format!("{flags} --strict --task 0x0 --gdb"));
    let script = fs::File::open(sandbox.write("script", "continue\ncontinue\n")).unwrap();
    let output = sandbox.command(&next).stdin(script).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("SIGSEGV"), "{output:?}");
}
