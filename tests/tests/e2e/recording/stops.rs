//! Captures that lack their end or a rank, and what each command makes of them.

use argtape::sim::{Arg, CoreKind, Error, Level, RunConfig, simulator};
use argtape::{DType, Progress};
use argtape_tests::{Sandbox, sandbox};

use super::{chain, healthy};

#[test]
fn every_command_exits_1_on_a_tape_that_is_cut() {
    let sandbox = sandbox!();
    chain(&sandbox, 4, 8, healthy);
    sandbox.run("run scene.toml -o whole.tape", 0);
    let bytes = std::fs::read(sandbox.path("whole.tape")).unwrap();
    sandbox.write("cut.tape", &bytes[..bytes.len() - 1]);
    for command in [
        "info @",
        "ls @",
        "show @ --task 1",
        "why @ --task 1 --slot 0",
        "check @",
        "diff @ whole.tape",
        "replay @ --kernels scene.toml --task 1",
        "pack @ --task 1 -o pack.tape --force",
        "export @ --task 1 --format npy -o npy --force",
        "report @ -o page.html --force",
    ] {
        sandbox.run(&command.replace('@', "whole.tape"), 0);
        sandbox.run(&command.replace('@', "cut.tape"), 1);
    }
}

/// Records the first `tasks` of four tasks, each to its end, and stops there if that is not all.
fn record(sandbox: &Sandbox, name: &str, tasks: usize, interrupt: bool) {
    let mut config = RunConfig::default();
    config.tape = Some(sandbox.path(name));
    config.dump = Level::Full.into();
    let mut simulator = simulator(config).unwrap();
    let progress = Progress::default();
    simulator.report_to(&progress);
    let kernel = argtape::kernel::Kernel::open(sandbox.path("idle.c")).unwrap();
    simulator.add_kernel(0, "idle", CoreKind::Aiv, kernel).unwrap();
    let _ = simulator.run(|run| {
        let x = run.zeros("x", DType::Int32, &[4])?;
        for _ in 0..tasks {
            run.submit(&[0], &Arg::new().inout(&x))?;
            run.wait()?;
        }
        if interrupt {
            progress.cancel();
            run.wait()?;
        }
        if tasks < 4 { Err(Error::Invalid("no more".into())) } else { Ok(()) }
    });
}

#[test]
fn a_run_that_stops_between_two_tasks_does_not_pass_and_blames_no_task() {
    let sandbox = sandbox!();
    sandbox.write("idle.c", "#include <argtape.h>\nARGTAPE_KERNEL(args) { (void)args; }\n");
    record(&sandbox, "whole.tape", 4, false);
    sandbox.run("check whole.tape", 0);
    for (tape, interrupt) in [("interrupted.tape", true), ("failed.tape", false)] {
        record(&sandbox, tape, 2, interrupt);
        let check = sandbox.json(&format!("check {tape}"), 1);
        assert!(check["findings"][0]["kind"] == "incomplete" && check["findings"][0]["task"].is_null());
        for other in ["whole.tape", tape] {
            let diff = sandbox.json(&format!("diff {tape} {other}"), 1);
            assert!(diff["verdict"] == "damaged" && diff["first"].is_null(), "{diff}");
        }
        assert_eq!(sandbox.json(&format!("replay {tape} --kernel 0=idle.c"), 1)["incomplete"], true);
        sandbox.run(&format!("replay {tape} --kernel 0=idle.c --task 1"), 0);
        assert_eq!(sandbox.json(&format!("info {tape}"), 0)["stopped"], true);
    }
}

#[test]
fn a_missing_rank_is_a_finding_unless_ranks_are_named() {
    let sandbox = sandbox!();
    chain(&sandbox, 2, 8, healthy);
    sandbox.run("run scene.toml -o job --ranks 2", 0);
    std::fs::remove_file(sandbox.path("job/rank1.tape")).unwrap();
    for command in ["check job", "diff job job", "replay job --kernels scene.toml"] {
        sandbox.run(command, 1);
        sandbox.run(&format!("{command} --rank 0"), 0);
    }
}
