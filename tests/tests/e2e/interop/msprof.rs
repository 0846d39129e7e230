//! `argtape export --format msprof`, built and run against a stand-in for the vendor's runtime.

use std::fs;
use std::process::Command;

use argtape::{DType, Record, Role, Scalar, Stage, TaskId, View};
use argtape_model::{Cause, MemorySource, Payload};
use argtape_tests::{Printed, Sandbox, sandbox};
use serde_json::json;

use super::samples::*;

/// Prints every argument as it finds it, and writes to slot 2.
const KERNEL: &str = r#"
#include <argtape.h>
#include <stdio.h>
#include "local/label.h"
static void show(int64_t *args, int slot) {
    const argtape_tensor *t = argtape_tensor_arg(args, slot);
    for (uint64_t i = 0; i < argtape_numel(t); i++)
        printf("%g ", ARGTAPE_AT(float, t, i));
    printf("in %d; ", (int)t->extent);
}
ARGTAPE_KERNEL(args) {
    show(args, 0);
    show(args, 1);
    const argtape_tensor *x = argtape_tensor_arg(args, 0), *y = argtape_tensor_arg(args, 2);
    printf("shared %d, flag %d, ", x->buffer_addr == y->buffer_addr, ARGTAPE_AT(uint8_t, argtape_tensor_arg(args, 3), 0));
    printf("%llx %llx, ", (long long)args[4], (long long)args[5]);
    printf(LABEL " block %d/%d lane %d\n", argtape_block_index(args), argtape_block_count(args), argtape_lane(args));
    ARGTAPE_AT(float, y, 1) = 7;
}
"#;

/// Task 0 has every payload, and task 1 lacks that of slot 1. Both run on the cube and both vector cores.
fn prepared() -> Sandbox {
    let sandbox = sandbox!();
    let mut source = MemorySource::new("sample");
    source.meta_mut().platform = Some("a5".into());
    for id in [0, 1] {
        let view =
            |shape: &[u32], strides: &[u32], start| View::new(DType::Float32, shape, strides, start).unwrap();
        let second = if id == 0 { source.store(&floats(&[8.0, 9.0])) } else { Payload::Lost(Cause::NoSpace) };
        let scalar = |at, value: Scalar| Record::new(TaskId(id), slot(at), Stage::Before, Role::Input, value);
        let first = source.store(&floats(&[1.0, 2.0, 3.0, 4.0]));
        let flag = View::contiguous(DType::Bool, &[]).unwrap();
        let records = vec![
            in_buffer(id, 0, Role::Input, 64, view(&[2, 2], &[1, 8], 4), first),
            in_buffer(id, 1, Role::Input, 4096, view(&[2], &[1], 0), second),
            in_buffer(id, 2, Role::Output, 64, view(&[2], &[16], 4), source.store(&floats(&[1.0, 7.0]))),
            in_buffer(id, 3, Role::Input, 8192, flag, source.store(&[1])),
            scalar(4, 128f32.sqrt().recip().into()),
            scalar(5, (-7i32).into()),
        ];
        let mut task = task(id, [0, 1, 2], 4);
        task.blocks = Some(4);
        source.push(task, records);
    }
    sandbox.write_tape("a.tape", source);
    sandbox.write("src/local/label.h", "#define LABEL \"as\"\n");
    sandbox.write("src/k.cpp", KERNEL);
    sandbox.write("src/other.cpp", KERNEL.replace("LABEL", "\"other\""));
    sandbox
}

const EXPORT: &str = "export a.tape --format msprof --kernel 0=src/k.cpp --kernel 1=src/k.cpp --kernel 2=src/other.cpp -o case";

/// Builds the workspace away from its sources, runs it from another folder, and returns what it printed.
fn build_and_run(sandbox: &Sandbox) -> Vec<String> {
    fs::remove_dir_all(sandbox.path("src")).unwrap();
    let stand_in = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/interop/stand_in");
    let compile = |args: &str, more: &[String]| {
        let mut compiler = Command::new(std::env::var_os("CXX").unwrap_or("c++".into()));
        compiler.current_dir(sandbox.path("case")).args(["-std=c++17", "-Wall", "-Wextra", "-I", stand_in]);
        Printed::expect(compiler.args(args.split_whitespace()).args(more), 0);
    };
    for (guard, core) in [("CUBE", "cube"), ("VEC", "vector")] {
        let device_words = "-DAICORE= -D__global__= -D__gm__= -Ikernels";
        compile(
            &format!(
                "-c replay_kernel.cpp {device_words} -D__DAV_{guard}__ -Dreplay_entry={core}_entry -o {core}.o"
            ),
            &[],
        );
    }
    compile("-Werror replay_host.cpp cube.o vector.o -o replay_host", &[format!("{stand_in}/device.cpp")]);
    let printed =
        Printed::expect(Command::new(sandbox.path("case/replay_host")).current_dir(sandbox.path("")), 0);
    printed.stdout.lines().map(String::from).collect()
}

#[test]
#[ignore = "needs a C++ compiler"]
fn each_cpp_kernel_sees_the_recorded_bytes_on_its_own_lane() {
    let sandbox = prepared();
    sandbox.run(&format!("{EXPORT} --task 0 --block 3 --msprof-timeout 7"), 0);
    let seen = "1 2 3 4 in 10; 8 9 in 2; shared 1, flag 1, 3db504f3 fffffff9,";
    let lanes = ["as block 3/4 lane 0", "as block 3/4 lane 0", "other block 3/4 lane 1"];
    assert_eq!(build_and_run(&sandbox), lanes.map(|lane| format!("{seen} {lane}")));
    let read = |name: &str| fs::read(sandbox.path("case").join(name)).unwrap();
    assert_eq!(
        [read("outputs/slot_2.bin"), read("recorded/slot_2.bin")],
        [floats(&[1.0, 7.0]), floats(&[1.0, 7.0])]
    );
    let script = String::from_utf8(read("run_collect.sh")).unwrap();
    assert!(script.contains("--timeout=7 ") && script.contains("dav_3510"));
    Printed::expect(Command::new("bash").arg("-n").arg(sandbox.path("case/run_collect.sh")), 0);
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_cpp_kernel_that_redefines_get_subblockid_still_runs_on_its_own_lane() {
    let sandbox = prepared();
    let bridge = "[[block_local]] static int own_lane;\n#define get_subblockid() own_lane\n";
    let kernel = bridge.to_owned() + &KERNEL.replace("show(args, 0);", "own_lane = argtape_lane(args);");
    let kernel = kernel.replace("argtape_block_count(args), argtape_lane(args)", "4, get_subblockid()");
    sandbox.write("src/k.cpp", &kernel);
    sandbox.write("src/other.cpp", kernel.replace("LABEL", "\"other\""));
    sandbox.run(&format!("{EXPORT} --task 0 --block 3"), 0);
    let printed = build_and_run(&sandbox);
    let lanes: Vec<_> = printed.iter().map(|line| line.rsplit_once(", ").unwrap().1).collect();
    assert_eq!(lanes, ["as block 3/4 lane 0", "as block 3/4 lane 0", "other block 3/4 lane 1"]);
    assert!(fs::read_to_string(sandbox.path("case/run_collect.sh")).unwrap().contains(" src/common "));
}

#[test]
fn a_lost_input_needs_zero_fill() {
    let sandbox = prepared();
    let error = sandbox.run(&format!("{EXPORT} --task 1"), 2).stderr;
    assert!(
        error.contains("slot 1 (it was lost")
            && error.contains("--zero-fill")
            && !sandbox.path("case").exists()
    );
    assert_eq!(sandbox.json(&format!("{EXPORT} --task 1 --zero-fill"), 0)["zero_filled"], json!([1]));
}

#[test]
#[ignore = "needs a C++ compiler"]
fn zeros_and_overrides_reach_the_cpp_kernel() {
    let sandbox = prepared();
    sandbox.write("x.bin", floats(&[5.0, 6.0, 7.0, 8.0]));
    let flags = "--task 1 --zero-fill --set-arg 0=@x.bin --set-arg 3=false --set-arg 4=2 --set-arg 5=-1";
    sandbox.run(&format!("{EXPORT} {flags}"), 0);
    assert!(
        build_and_run(&sandbox)[0]
            .starts_with("5 6 7 8 in 10; 0 0 in 2; shared 1, flag 0, 40000000 ffffffff,")
    );
}

#[test]
fn a_request_that_cannot_be_met_says_why() {
    let sandbox = prepared();
    sandbox.write("k.so", b"\x7fELF\0");
    for (flags, cause) in [
        ("", "--task 0x0"),
        ("--task 0 --msprof-timeout 0", "1 to 2880"),
        ("--task 0 --msprof-timeout 2881", "1 to 2880"),
        ("--task 0 --block 4", "4 blocks"),
        ("--task 0 --slot 1", "every argument"),
        ("--task 0 --set-arg 6=1", "only 6 arguments"),
        ("--task 0 --set-arg 5=0.5", "--set-arg 5"),
        ("--task 0 --kernel 1=k.so", "needs its source"),
    ] {
        let error = sandbox.run(&format!("{EXPORT} {flags}"), 2).stderr;
        assert!(error.contains(cause), "{flags}: {error}");
    }
    assert!(
        sandbox.run("export a.tape --format msprof --task 0 -o case", 2).stderr.contains("--kernel 0=SOURCE")
    );
    write_dump(&sandbox, "holed", manifest(&[tensor(0, 1, "input", 0)]));
    let error =
        sandbox.run("export holed --format msprof --kernel 0=src/k.cpp --zero-fill -o case", 2).stderr;
    assert!(error.contains("no record of slot 0"), "{error}");
}

#[test]
fn only_a_large_case_gets_the_size_warning() {
    let sandbox = prepared();
    for (elements, warned) in [(1 << 10, false), (1 << 23, true)] {
        let record = with(tensor(0, 0, "output", 0), json!({"shape": [elements], "bin_size": 0}));
        write_dump(&sandbox, "run", manifest(&[record]));
        let printed = sandbox.run("export run --format msprof --kernel 0=src/k.cpp -o case --force", 0);
        assert_eq!(printed.stderr.contains("too large for the cycle-accurate model"), warned);
    }
}
