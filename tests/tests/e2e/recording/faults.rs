//! Crashes, hangs, kills and failing disks, with real processes and real signals.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use argtape::{Stage, TaskId};
use argtape_tests::{Printed, Sandbox, sandbox};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit, test_kill_process_group};
use serde_json::Value;

use super::{
    PLATFORMS, await_hang, chain, eventually, failing, healthy, ints, right_payloads, saved_ints, task_number,
};

/// Each finding's kind, and its task if it has one.
fn findings(sandbox: &Sandbox, tape: &str) -> Vec<(String, Option<u64>)> {
    let check = sandbox.json(&format!("check {tape}"), 1);
    let finding = |found: &Value| {
        let task = found["task"].is_string().then(|| task_number(&found["task"]));
        (found["kind"].as_str().unwrap().to_owned(), task)
    };
    check["findings"].as_array().unwrap().iter().map(finding).collect()
}

fn spawn(sandbox: &Sandbox, args: &str) -> Child {
    sandbox.command(args).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn().unwrap()
}

/// Starts a run whose task 5 hangs, and returns once the tape shows that.
fn stuck(sandbox: &Sandbox, platform: &str) -> Child {
    chain(sandbox, 8, 8, failing(3));
    let child = spawn(sandbox, &format!("run scene.toml -p {platform} -o t"));
    await_hang(sandbox, 8, 17);
    child
}

#[test]
fn a_crash_names_its_task_and_the_tape_repeats_it() {
    let ways = [(1, "SIGSEGV"), (2, "SIGABRT"), (4, "SIGSEGV")];
    for (platform, (way, name)) in PLATFORMS.into_iter().flat_map(|platform| ways.map(|way| (platform, way)))
    {
        let sandbox = sandbox!();
        chain(&sandbox, 8, 8, failing(way));
        let said = sandbox.run(&format!("run scene.toml -p {platform} -o t"), 1).stdout;
        assert!(said.contains("0x5, odd (func 1)") && said.contains(name), "{said}");
        assert_eq!(right_payloads(&sandbox.path("t")), 11);
        assert_eq!(findings(&sandbox, "t"), [("unfinished".into(), Some(5))]);
        let replay = sandbox.json("replay t --kernels scene.toml --task 5", 1);
        assert_eq!(replay["tasks"][0]["verdict"], "crashed");
    }
}

#[test]
fn a_kernel_that_exits_or_breaks_the_allocator_is_still_named() {
    for way in [6, 7] {
        let sandbox = sandbox!();
        chain(&sandbox, 8, 8, failing(way));
        let said = sandbox.run("run scene.toml -o t", 1);
        assert!((said.stdout + &said.stderr).contains("task 0x5"));
        assert_eq!(right_payloads(&sandbox.path("t")), 11);
    }
}

#[test]
fn a_lost_batch_makes_no_healthy_task_look_stuck() {
    let sandbox = sandbox!();
    chain(&sandbox, 1000, 2, healthy);
    sandbox.run("run scene.toml -o whole", 0);
    let whole = std::fs::read(sandbox.path("whole")).unwrap();
    let batches = whole.windows(9).enumerate().filter(|(_, bytes)| bytes == b"\xa7chunk\r\n\x02");
    for (at, _) in batches.take(4) {
        let mut flipped = whole.clone();
        flipped[at + 32] ^= 1;
        sandbox.write("t", flipped);
        assert!(findings(&sandbox, "t").iter().all(|(kind, _)| kind == "damaged"));
        sandbox.run("ls t", 1);
    }
}

#[test]
fn a_timeout_closes_the_tape_with_the_outputs_so_far() {
    for platform in PLATFORMS {
        let sandbox = sandbox!();
        chain(&sandbox, 8, 8, failing(3));
        let report = sandbox.json(&format!("run scene.toml -p {platform} -o t --timeout 2"), 1);
        assert_eq!((&report["stop"]["kind"], task_number(&report["stop"]["task"])), (&"timeout".into(), 5));
        assert_eq!(findings(&sandbox, "t"), [("unfinished".into(), Some(5))]);

        let capture = argtape::open(sandbox.path("t")).unwrap();
        let output = capture.runs()[0].records(TaskId(5)).unwrap().pop().unwrap();
        assert!(output.partial && output.stage == Stage::After);
        assert_eq!(ints(&capture.runs()[0].read(&output).unwrap()), [6, 6, 6, 6, 0, 0, 0, 0]);
    }
}

#[test]
fn a_stuck_run_can_be_read_keeps_its_path_and_closes_its_tape_at_ctrl_c() {
    for platform in PLATFORMS {
        let sandbox = sandbox!();
        let child = stuck(&sandbox, platform);
        assert!(sandbox.run("info t", 1).stderr.contains("still being recorded"));
        assert!(findings(&sandbox, "t").contains(&("unfinished".into(), Some(5))));
        assert!(sandbox.run("run scene.toml -o t --force", 2).stderr.contains("another run"));

        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.code() == Some(1) && Printed::from(&output).stdout.contains("interrupted"));
        assert_eq!(findings(&sandbox, "t"), [("unfinished".into(), Some(5))]);
    }
}

#[test]
fn a_killed_run_keeps_all_that_it_had_published() {
    for platform in PLATFORMS {
        let sandbox = sandbox!();
        let mut child = stuck(&sandbox, platform);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(right_payloads(&sandbox.path("t")), 11);
        assert_eq!(findings(&sandbox, "t"), [("unfinished".into(), Some(5)), ("incomplete".into(), None)]);
    }
}

/// Counts up in its buffer, and tells the time at which it did: the task before it is published by then.
const TICK: &str = r#"
#include <argtape.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

ARGTAPE_KERNEL(args) {
    const argtape_tensor *count = argtape_tensor_arg(args, 0);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    dprintf(2, "%lld\n", now.tv_sec * 1000LL + now.tv_nsec / 1000000);
    for (uint64_t i = 0; i < argtape_numel(count); i++)
        ARGTAPE_AT(int32_t, count, i) += 1;
    usleep(500);
}
"#;

/// `ARGTAPE_KILLS=200` makes this the long test, which also holds each tape to the 100 ms promise, and to one
/// unfinished task. Both need an idle machine, since a host that is held up between two rings sees a later dispatch and
/// not the completion before it. `a_killed_run_keeps_all_that_it_had_published` needs no clock.
#[test]
fn a_run_killed_at_any_moment_leaves_a_tape_that_opens_and_no_process() {
    let long: Option<u64> = std::env::var("ARGTAPE_KILLS").ok().map(|kills| kills.parse().unwrap());
    let sandbox = sandbox!();
    sandbox.write("tick.c", TICK);
    sandbox.write("s.toml", "kernel = [{ id = 0, source = 'tick.c' }]\nbuffer = [{ name = 'n', dtype = 'int32', shape = [999] }]\ntask = [{ kernel = 0, repeat = 1000000, args = [{ inout = 'n' }] }]");
    for (kill, platform) in (0..long.unwrap_or(10)).zip(PLATFORMS.iter().cycle()) {
        let mut child = spawn(&sandbox, &format!("run s.toml -p {platform} -o t"));
        eventually(|| sandbox.path("t").exists());
        std::thread::sleep(Duration::from_micros(kill * kill * 104_729 % 400_000));
        let killed_at = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
        let group = Pid::from_child(&child);
        child.kill().unwrap();
        let ticks = Printed::from(&child.wait_with_output().unwrap()).stderr;
        assert!(test_kill_process_group(group).is_err());

        let capture = argtape::open(sandbox.path("t")).unwrap();
        let run = &capture.runs()[0];
        assert!(!run.summary().complete);
        assert!(long.is_none() || run.summary().counts.unfinished <= 1);
        let holds = |task: u64| {
            let right = |record: &&argtape::Record| {
                run.read(record).is_ok_and(|bytes| {
                    assert_eq!(ints(&bytes), [task as i32 + record.stage as i32; 999]);
                    true
                })
            };
            run.records(TaskId(task)).unwrap().iter().filter(right).count() == 2
        };
        let held = (0..).take_while(|&task| holds(task)).count();
        let old_ticks = ticks.lines().filter(|tick| tick.parse::<u128>().unwrap() + 100 < killed_at).count();
        assert!(
            long.is_none() || held + 1 >= old_ticks,
            "kill {kill}: {held} tasks held, {old_ticks} begun 100 ms before"
        );
        std::fs::remove_file(sandbox.path("t")).unwrap();
    }
}

#[test]
fn a_failing_disk_spoils_neither_the_results_nor_what_was_written() {
    for platform in PLATFORMS {
        let sandbox = sandbox!();
        sandbox.write("tick.c", TICK.replace("dprintf", "if (0) dprintf"));
        sandbox.write("s.toml", "kernel = [{ id = 0, source = 'tick.c' }]\nbuffer = [{ name = 'n', dtype = 'int32', shape = [9999] }]\ntask = [{ kernel = 0, repeat = 100, args = [{ inout = 'n' }] }]");
        let full = sandbox.run(&format!("run s.toml -p {platform} -o /dev/full"), 1).stderr;
        assert!(full.contains("/dev/full: No space left on device"), "{full}");

        let mut command = sandbox.command(&format!("run s.toml -p {platform} -o t --save saved --json"));
        let limit = Rlimit { current: Some(1 << 20), maximum: Some(1 << 20) };
        // SAFETY: `setrlimit` may be called between fork and exec.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Fsize, limit)?)) };
        let printed = Printed::expect(&mut command, 1);
        assert!(printed.stderr.contains("File too large"), "{}", printed.stderr);
        assert_eq!(saved_ints(&sandbox, "saved/n.npy"), [100; 9999]);

        let report = &printed.json_lines()[0];
        let info = sandbox.json("info t", 1);
        assert_eq!(info["records"].as_u64().unwrap() + report["lost"]["records"].as_u64().unwrap(), 200);
        assert!(info["complete"] == false && info["payloads"]["full"].as_u64().unwrap() > 10);
    }
}

#[test]
fn a_host_that_stops_draining_does_not_stop_the_run_and_every_record_is_accounted_for() {
    for platform in PLATFORMS {
        let sandbox = sandbox!();
        chain(&sandbox, 300, 8192, healthy);
        sandbox.write("scene.toml", std::fs::read_to_string(sandbox.path("scene.toml")).unwrap() + "[[task]]\nkernel = 0\nargs = [{ in = 'rows', shape = [2] }, { out = 'rows', offset = 2457600, shape = [2] }, { scalar = 5 }]");
        assert!(std::process::Command::new("mkfifo").arg(sandbox.path("pipe")).status().unwrap().success());
        let flags = "--ring-size 64KiB --deadline 0.2 --timeout 30 --json";
        let mut child = spawn(&sandbox, &format!("run scene.toml -p {platform} -o pipe {flags}"));
        let mut pipe = std::fs::File::open(sandbox.path("pipe")).unwrap();
        // The last task speaks, while nothing of the tape has been read.
        child.stderr.as_mut().unwrap().read_exact(&mut [0; 4]).unwrap();
        std::io::copy(&mut pipe, &mut std::fs::File::create(sandbox.path("t")).unwrap()).unwrap();

        let output = child.wait_with_output().unwrap();
        let report = &Printed::from(&output).json_lines()[0];
        let info = sandbox.json("info t", 0);
        assert_eq!(output.status.code(), Some(1));
        assert!(report["completed"] == 301 && report["waited_seconds"].as_f64() >= Some(0.2));
        assert_eq!(info["records"].as_u64().unwrap() + info["lost"]["records"].as_u64().unwrap(), 903);
        assert!(findings(&sandbox, "t").iter().any(|(kind, _)| kind == "lost"));
    }
}
