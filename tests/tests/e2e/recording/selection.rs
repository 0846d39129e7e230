//! Levels, marks, selectors, budgets and steering, from the command line.

use std::os::unix::fs::MetadataExt;

use argtape_tests::sandbox;

use super::{PLATFORMS, chain, healthy, right_payloads, with_payload};

fn marking_task_3(task: u64) -> (i32, &'static str) {
    (0, if task == 3 { ", dump = true" } else { "" })
}

#[test]
fn each_selector_keeps_exactly_its_payloads_beside_the_marked_one() {
    let both = |tasks: &[u64]| tasks.iter().flat_map(|&task| [(task, 0), (task, 1)]).collect::<Vec<_>>();
    let cases = [
        ("", vec![]),
        ("--dump-args-payload-func-id 0", both(&[0, 2, 4])),
        ("--dump-args-payload-kernel even --dump-args-payload-slot 1", vec![(0, 1), (2, 1), (4, 1)]),
        ("--dump-args-payload-slot 0", (0..6).map(|task| (task, 0)).collect()),
        ("--dump-args-payload-tasks 1..2", both(&[1, 2])),
        ("--dump-args-payload-every 4", both(&[0, 4])),
        ("--dump-args-payload-first 1", both(&[0, 1])),
        ("--dump-inputs", vec![(0, 0)]),
    ];
    let sandbox = sandbox!();
    chain(&sandbox, 6, 4, marking_task_3);
    for ((flags, mut expected), platform) in cases.into_iter().zip(PLATFORMS.iter().cycle()) {
        let report =
            sandbox.json(&format!("run scene.toml -p {platform} -o t --force --dump-args 3 {flags}"), 0);
        assert_eq!((&report["records"], report["warnings"].as_array().unwrap().len()), (&18.into(), 0));
        expected.push((3, 0));
        expected.sort();
        expected.dedup();
        assert_eq!(with_payload(&sandbox, "t", "full"), expected, "{flags}");
    }
}

#[test]
fn a_partial_dump_holds_only_marks_and_a_full_one_ignores_them() {
    let sandbox = sandbox!();
    chain(&sandbox, 6, 4, marking_task_3);
    assert_eq!(sandbox.json("run scene.toml -o partial --dump-args", 0)["records"], 1);
    assert_eq!(with_payload(&sandbox, "partial", "full"), [(3, 0)]);
    assert_eq!(sandbox.json("run scene.toml -o full", 0)["records"], 18);
    assert_eq!(sandbox.json("run scene.toml -o before --dump-outputs-before", 0)["records"], 24);

    chain(&sandbox, 6, 4, healthy);
    let said = sandbox.run("run scene.toml -o empty --dump-args partial", 0).stderr;
    assert!(said.contains("no argument was marked"), "{said}");
    let info = sandbox.json("info empty", 0);
    assert_eq!((&info["records"], &info["complete"]), (&0.into(), &true.into()));
}

#[test]
fn a_misplaced_selector_is_an_error_and_one_that_matches_nothing_a_warning() {
    let sandbox = sandbox!();
    chain(&sandbox, 2, 4, healthy);
    for flags in [
        "--dump-args 2 --dump-args-payload-slot 0",
        "--dump-args-payload-func-id 0",
        "--dump-args 1 --dump-inputs",
        "--dump-args 3 --dump-args-payload-slot 48",
        "--dump-args 3 --dump-args-payload-func-id 2048",
        "--dump-args 4",
        "--rounds 2 --dump-round 2",
    ] {
        sandbox.run(&format!("run scene.toml -o t {flags}"), 2);
        assert!(!sandbox.path("t").exists(), "{flags}");
    }
    for (flags, warning) in [
        ("func-id 7", "func id 7"),
        ("slot 9", "slot 9"),
        ("kernel od", "did you mean \"odd\""),
        ("tasks 5..", "matched no tensor"),
    ] {
        let said = sandbox
            .run(&format!("run scene.toml -o t --force --dump-args 3 --dump-args-payload-{flags}"), 0)
            .stderr;
        assert!(said.contains(warning), "{said}");
        assert_eq!(with_payload(&sandbox, "t", "full"), []);
    }
}

#[test]
fn rounds_turn_dumping_off_with_one_warning_unless_one_is_picked() {
    let sandbox = sandbox!();
    chain(&sandbox, 4, 4, healthy);
    let said =
        sandbox.run("run scene.toml -o t --rounds 3 --dump-args 3 --dump-args-payload-func-id 9", 0).stderr;
    assert_eq!(said.lines().count(), 1, "{said}");
    assert!(!sandbox.path("t").exists());
    assert_eq!(sandbox.run("run scene.toml -o t --rounds 3 --dump-round 1", 0).stderr, "");
    assert_eq!(right_payloads(&sandbox.path("t")), 8);
}

#[test]
fn a_budget_caps_stored_bytes_and_fingerprints_the_rest() {
    let sandbox = sandbox!();
    for (width, budget, kept) in [(256, "3KB", 5), (300_000, "2.5MiB", 2)] {
        chain(&sandbox, 5, width, healthy);
        let report = sandbox.json(&format!("run scene.toml -o t --force --budget {budget}"), 0);
        assert!(report["stored_bytes"].as_u64().unwrap() <= argtape_spelling::parse_size(budget).unwrap());
        // Rings are drained in no fixed order, so which payloads fit is not fixed.
        let whole = right_payloads(&sandbox.path("t"));
        assert!((kept / 2..=kept + 1).contains(&whole));
        assert_eq!(with_payload(&sandbox, "t", "fingerprint").len() as u64, 10 - whole);
    }
    sandbox.run("run scene.toml -o prints --dump-args 3 --fingerprint", 0);
    let shown = &sandbox.json("show prints --task 4 --slot 1", 0)["records"][0];
    assert_eq!(
        (shown["min"].as_f64(), shown["max"].as_f64(), &shown["nan"]),
        (Some(5.0), Some(5.0), &0.into())
    );
    assert_eq!(sandbox.json("diff t prints", 0)["equal"], true);
}

#[test]
fn keep_last_bounds_the_disk_and_keeps_what_led_to_a_crash() {
    let sandbox = sandbox!();
    chain(&sandbox, 300, 4096, |task| ((task == 299).into(), ""));
    sandbox.run("run scene.toml -o t --keep-last 3", 1);
    let kept: Vec<u64> = with_payload(&sandbox, "t", "full")
        .into_iter()
        .filter(|&(_, slot)| slot == 0)
        .map(|(task, _)| task)
        .collect();
    assert_eq!(kept, [296, 297, 298, 299]);
    assert_eq!((right_payloads(&sandbox.path("t")), with_payload(&sandbox, "t", "evicted").len()), (7, 592));
    assert!(sandbox.path("t").metadata().unwrap().blocks() * 512 < 300 * 4096 * 4 / 8);
}

#[test]
fn info_says_what_can_be_replayed_and_how_to_capture_the_rest() {
    let sandbox = sandbox!();
    chain(&sandbox, 4, 4, healthy);
    sandbox.run("run scene.toml -o t --dump-args 3 --dump-args-payload-kernel even", 0);
    let info = sandbox.run("info t", 0).stdout;
    let lines: Vec<&str> = info.lines().filter(|line| !line.contains("compiler")).collect();
    insta::assert_snapshot!(lines.join("\n"));
    assert_eq!(sandbox.json("info t --func odd --slot 0", 0)["records"], 2);
    assert!(sandbox.run("info t --func third", 2).stderr.contains("even (func 0), odd (func 1)"));
}

#[test]
fn a_refused_payload_in_mid_run_leaves_every_other_record_whole() {
    let sandbox = sandbox!();
    chain(&sandbox, 9, 64, healthy);
    sandbox.write("rules.toml", "[[rule]]\nat = 'arena'\ntask = 4\nslot = 1\nfail = true\n[[rule]]\nat = 'arena'\ntask = 6\nslot = 0\nbytes = 100\n[[rule]]\nat = 'alloc'\nbuffer = 'none'\nfail = true");
    for platform in PLATFORMS {
        let printed =
            sandbox.run(&format!("run scene.toml -p {platform} -o t --force --steer rules.toml --json"), 1);
        assert_eq!(
            (&printed.json_lines()[0]["records"], &printed.json_lines()[0]["lost"]["payloads"]),
            (&27.into(), &2.into())
        );
        assert!(printed.stderr.contains("never"), "{}", printed.stderr);
        assert_eq!(
            (with_payload(&sandbox, "t", "lost"), with_payload(&sandbox, "t", "truncated")),
            (vec![(4, 1)], vec![(6, 0)])
        );
        assert_eq!(right_payloads(&sandbox.path("t")), 16);
        assert!(sandbox.run("check t", 1).stdout.contains("injected"));
    }
}
