//! `diff`, `check`, `why` and `report` on tapes from the simulator.

use argtape::analysis::Agreement;
use argtape_tests::{Sandbox, sandbox};
use serde_json::{Value, json};

/// `out = in / divisor`. Dividing by 4 writes only `COUNT` of the 16 elements, by 3 also subtracts one
/// input element, and by -1 crashes.
const DIVIDE: &str = r#"
#include "argtape.h"
static float *data(int64_t arg) { return ARGTAPE_DATA(float, (const argtape_tensor *)arg); }
void kernel_entry(int64_t *args) {
    float divisor = argtape_f32(args, 2);
    if (divisor == -1.0f) *(volatile int *)8 = 0;
    for (int i = 0; i < (divisor == 4.0f ? COUNT : 16); i++) data(args[1])[i] = data(args[0])[i] / divisor;
    if (divisor == 3.0f) data(args[1])[2] -= data(args[0])[2];
}
"#;

/// A task: its input, its output, its divisor, and any more keys.
type Step<'a> = (&'a str, &'a str, f32, &'a str);

const CHAIN: [Step<'_>; 3] = [("x", "a", 2.0, ""), ("a", "b", 4.0, ""), ("b", "y", 8.0, "")];

fn write_scene(sandbox: &Sandbox, name: &str, count: u32, buffers: &str, steps: &[Step<'_>]) {
    sandbox.write(&format!("divide{count}.c"), format!("#define COUNT {count}\n{DIVIDE}"));
    let mut scene =
        format!("[[kernel]]\nid = 0\nname = \"<b>divide\"\ncore = \"aiv\"\nsource = \"divide{count}.c\"\n");
    for buffer in buffers.split(' ') {
        let start = if buffer == "x" { "seed = 7" } else { "" };
        scene += &format!("[[buffer]]\nname = \"{buffer}\"\ndtype = \"float32\"\nshape = [4, 4]\n{start}\n");
    }
    for (from, to, divisor, more) in steps {
        let args = format!(
            r#"{{ in = "{from}" }}, {{ out = "{to}" }}, {{ scalar = {divisor:?}, dtype = "float32" }}"#
        );
        scene += &format!("[[task]]\nkernel = 0\n{more}\nargs = [{args}]\n");
    }
    sandbox.write(&format!("{name}.toml"), scene);
}

/// `good.tape`, and `bad.tape`, in which task 1 leaves its last row unwritten.
fn good_and_bad(flags: &str) -> Sandbox {
    let sandbox = sandbox!();
    for (name, count) in [("good", 16), ("bad", 12)] {
        write_scene(&sandbox, name, count, "x a b y", &CHAIN);
        sandbox.run(&format!("run {name}.toml -o {name}.tape {flags}"), 0);
    }
    sandbox
}

fn id(task: u64) -> Value {
    json!(format!("{task:#018x}"))
}

#[test]
fn runs_on_other_platforms_at_other_addresses_and_in_another_order_are_equal() {
    let sandbox = sandbox!();
    let left = ("x", "a", 2.0, "");
    let right = ("x", "b", 2.0, "");
    write_scene(&sandbox, "one", 16, "x a b y", &[left, right, ("b", "y", 8.0, "")]);
    write_scene(&sandbox, "two", 16, "y b x a", &[right, ("b", "y", 8.0, ""), left]);
    sandbox.run("run one.toml -o one.tape", 0);
    sandbox.run("run two.toml -o two.tape -p a5", 0);
    let diff = sandbox.json("diff one.tape two.tape --exact", 0);
    assert_eq!((&diff["equal"], &diff["compared"]["tensors"]), (&json!(true), &json!(6)));
    assert_eq!(sandbox.json("check two.tape", 0)["findings"], json!([]));
}

#[test]
fn diff_names_the_cause_its_pattern_and_the_other_build() {
    let sandbox = good_and_bad("--dump-outputs-before");
    let diff = sandbox.json("diff good.tape bad.tape", 1);
    let first = ["task", "func", "slot", "stage"].map(|key| diff["first"][key].clone());
    assert_eq!(first, [id(1), json!([0]), json!(1), json!("after")]);
    let patterns = json!([{"kind": "tail-rows", "from": 3}, {"kind": "unwritten", "side": "B"}]);
    assert_eq!(diff["first"]["slots"][0]["patterns"], patterns);
    assert_eq!((&diff["follows"][0]["task"], &diff["builds"][0]["what"]), (&id(2), &json!("hash")));

    let text = sandbox.run("diff good.tape bad.tape", 1).stdout;
    sandbox.run(text.lines().last().unwrap().strip_prefix("Next: argtape ").unwrap(), 0);
    sandbox.run("diff good.tape bad.tape --compare ratio_allclose(max_error_ratio=0.25)", 0);
    sandbox.run("diff good.tape bad.tape --ignore 0:1", 0);
    assert!(sandbox.run("diff good.tape bad.tape --ignore relu:1", 2).stderr.contains("relu"));
}

#[test]
fn a_rule_takes_an_arguments_name_for_its_slot() {
    let sandbox = good_and_bad("");
    sandbox.run("run good.toml --save goldens", 0);
    sandbox.write(
        "rules.toml",
        "[[rule]]\nslot = 'b'\ncompare = 'ignore'\n[[rule]]\nslot = 'y'\ncompare = 'ignore'",
    );
    for (command, ignored) in [
        ("diff bad.tape good.tape", 0),
        ("diff bad.tape goldens", 0),
        ("replay bad.tape --kernels good.toml", 0),
        // No result is then left to find among the steps.
        ("debug bad.tape --steps goldens", 3),
    ] {
        sandbox.run(&format!("{command} --ignore 0:a"), 1);
        for flags in ["--ignore 0:b,0:y", "--compare *:b=ignore --ignore *:y", "--rules rules.toml"] {
            sandbox.run(&format!("{command} {flags}"), ignored);
        }
        assert!(sandbox.run(&format!("{command} --ignore 0:c"), 2).stderr.contains("slot 1 `b`"));
    }
}

#[test]
fn fingerprints_name_the_same_cause_and_descriptors_alone_compare_nothing() {
    let sandbox = good_and_bad("--dump-args 3 --fingerprint");
    assert_eq!(sandbox.json("diff good.tape bad.tape", 1)["first"]["task"], id(1));
    sandbox.run("run good.toml -o full.tape", 0);
    sandbox.run("diff good.tape full.tape", 0);
    sandbox.run("run bad.toml -o bare.tape --dump-args 3", 0);
    assert_eq!(sandbox.json("diff good.tape bare.tape", 3)["verdict"], "unchecked");
}

#[test]
fn goldens_are_matched_by_name_by_shape_or_by_map() {
    let sandbox = good_and_bad("");
    sandbox.run("run good.toml --save goldens", 0);
    assert_eq!(sandbox.json("diff good.tape goldens", 0)["compared"]["tensors"], 4);
    assert_eq!(sandbox.json("diff bad.tape goldens", 1)["first"]["task"], id(1));
    std::fs::copy(sandbox.path("goldens/y.npy"), sandbox.path("result.npy")).unwrap();
    sandbox.run("diff good.tape result.npy", 0);
    assert_eq!(sandbox.json("diff good.tape result.npy --map result=0:1", 1)["first"]["task"], id(0));
    assert!(
        sandbox.run("diff good.tape result.npy --map other=0:1", 2).stderr.contains("the goldens are result")
    );
}

#[test]
fn the_first_bad_rank_is_named_and_a_missing_one_is_said() {
    let sandbox = good_and_bad("");
    for (scene, folder, rank) in [("good", "a", 0), ("good", "a", 1), ("good", "b", 0), ("bad", "b", 1)] {
        std::fs::create_dir_all(sandbox.path(folder)).unwrap();
        sandbox.run(&format!("run {scene}.toml -o {folder}/rank{rank}.tape --rank {rank}"), 0);
    }
    let first = &sandbox.json("diff a b", 1)["first"];
    assert_eq!((&first["rank"], &first["task"]), (&json!(1), &id(1)));
    assert!(sandbox.run("why a --task 1 --slot 0", 2).stderr.contains("--rank 1"));
    std::fs::remove_file(sandbox.path("b/rank0.tape")).unwrap();
    assert!(sandbox.run("diff a b", 1).stdout.contains("rank 0 dispatch 0 is missing"));
    assert_eq!(sandbox.json("check b", 1)["findings"][0]["kind"], "incomplete");
}

/// The first finding in a run of `steps` that exits with `code`.
fn finding(steps: &[Step<'_>], code: i32) -> Value {
    let sandbox = sandbox!();
    write_scene(&sandbox, "scene", 16, "x a b y", steps);
    sandbox.run("run scene.toml -o run.tape", code);
    sandbox.json("check run.tape", 1)["findings"][0].clone()
}

#[test]
fn after_a_nan_check_points_to_the_task_that_made_its_inf() {
    let sandbox = sandbox!();
    write_scene(&sandbox, "scene", 16, "x a b y", &[("x", "a", 0.0, ""), ("a", "b", 3.0, "")]);
    sandbox.run("run scene.toml -o run.tape", 0);
    let printed = sandbox.run("check run.tape", 1).stdout;
    assert!(printed.trim_end().ends_with("--task 0x0"), "{printed}");
}

#[test]
fn check_finds_a_nan_a_missing_dependency_and_a_crash() {
    let nan = finding(&[("x", "a", 0.0, ""), ("a", "b", 3.0, ""), ("b", "y", 2.0, "")], 0);
    assert_eq!(
        [&nan["kind"], &nan["task"], &nan["inf_task"], &nan["position"]],
        [&json!("nan-origin"), &id(1), &id(0), &json!([0, 2])]
    );
    let race = finding(&[("x", "a", 2.0, ""), ("a", "b", 2.0, "after = []")], 0);
    assert_eq!([&race["kind"], &race["task"], &race["other_task"]], [&json!("race"), &id(1), &id(0)]);
    let crash = finding(&[("x", "a", 2.0, ""), ("a", "b", -1.0, "")], 1);
    assert_eq!(
        [&crash["kind"], &crash["task"], &crash["signal"]],
        [&json!("unfinished"), &id(1), &json!(rustix::process::Signal::SEGV.as_raw())]
    );
}

#[test]
fn a_flipped_payload_byte_is_damage_and_a_cut_tape_is_incomplete() {
    let sandbox = good_and_bad("");
    sandbox.run("export good.tape --format raw -o raw --task 2 --slot 1", 0);
    let payload = std::fs::read(sandbox.path("raw/0x0000000000000002_after_1.bin")).unwrap();
    let mut tape = std::fs::read(sandbox.path("good.tape")).unwrap();
    sandbox.write("cut.tape", &tape[..tape.len() - 1]);
    let at = tape.windows(payload.len()).position(|bytes| bytes == payload).unwrap();
    tape[at + 5] ^= 1;
    sandbox.write("flipped.tape", tape);
    let findings = &sandbox.json("check flipped.tape", 1)["findings"];
    assert_eq!(
        [&findings[0]["kind"], &findings[0]["task"], &findings[1]],
        [&json!("damaged"), &id(2), &Value::Null]
    );
    assert_eq!(sandbox.json("diff flipped.tape bad.tape", 1)["first"]["task"], id(1));
    assert_eq!(sandbox.json("check cut.tape", 1)["findings"][0]["kind"], "incomplete");
}

#[test]
fn a_tape_that_is_cut_anywhere_never_differs_from_its_whole() {
    let sandbox = sandbox!();
    sandbox.run("demo -o demo", 0);
    let tape = std::fs::read(sandbox.path("demo/good.tape")).unwrap();
    let whole = argtape::open(sandbox.path("demo/good.tape")).unwrap();
    for part in 1..24 {
        let cut = argtape::open(sandbox.write("cut.tape", &tape[..tape.len() * part / 24])).unwrap();
        for [a, b] in [[&whole, &cut], [&cut, &whole]] {
            let diff = argtape::analysis::diff(a, b, &Default::default(), &Default::default()).unwrap();
            assert!(matches!(diff.verdict, Agreement::Damaged | Agreement::Unchecked), "{part}: {diff}");
        }
    }
}

#[test]
fn why_goes_back_to_the_named_input() {
    let sandbox = good_and_bad("");
    let why = sandbox.json("why bad.tape --task 2 --slot 0 --element -1,-1", 0);
    assert_eq!([&why["producers"][0]["task"], &why["producers"][1]["task"]], [&id(1), &id(0)]);
    assert_eq!(
        [&why["element"], &why["value"], &why["inputs"][0]["buffer"]],
        [&json!([3, 3]), &json!(0.0), &json!("x")]
    );
    assert!(sandbox.run("why bad.tape --task 2 --slot 0 --element 4,0", 2).stderr.contains("[4, 4]"));
    assert!(sandbox.run("why bad.tape --task 2 --slot 2", 2).stderr.contains("scalar"));
}

#[test]
fn a_report_keeps_names_as_text_and_replaces_nothing_unasked() {
    let sandbox = good_and_bad("");
    sandbox.run("report bad.tape good.tape -o page.html", 1);
    let page = || std::fs::read_to_string(sandbox.path("page.html")).unwrap();
    assert!(page().contains("&lt;b&gt;divide") && !page().contains("<b>divide"));
    assert_eq!(page().matches("<figure>").count(), 2);
    assert!(sandbox.run("report good.tape -o page.html", 2).stderr.contains("--force"));
    sandbox.run("report good.tape -o page.html --force", 0);
    assert!(page().contains("No findings in 3 tasks"));
}

#[test]
fn a_pack_is_compared_with_its_own_task_of_a_whole_run() {
    let sandbox = sandbox!();
    for (name, count) in [("good", 16), ("bad", 12)] {
        write_scene(
            &sandbox,
            name,
            count,
            "x a b y",
            &[("x", "a", 2.0, ""), ("a", "b", 2.0, ""), ("b", "y", 4.0, "")],
        );
        sandbox.run(&format!("run {name}.toml -o {name}.tape"), 0);
    }
    // Without its producer, task 1 looks like task 0.
    sandbox.run("pack bad.tape --task 1 -o one.tape", 0);
    assert!(sandbox.run("diff one.tape good.tape", 0).stdout.contains("2 tasks not compared"));
    sandbox.run("pack bad.tape --task 2 -o two.tape", 0);
    assert_eq!(sandbox.json("diff good.tape two.tape", 1)["causes"][0]["task"], id(2));
}

#[test]
fn other_flags_and_pins_are_named_and_are_no_difference() {
    let sandbox = sandbox!();
    write_scene(&sandbox, "scene", 16, "x a b y", &CHAIN);
    sandbox.run("run scene.toml -o old.tape --pin isa=1 --pin runtime=7", 0);
    sandbox.run("run scene.toml -o new.tape --pin isa=2 --pin runtime=7 --cflags=-O1", 0);
    let diff = sandbox.json("diff old.tape new.tape", 0);
    let build = |what: &str| diff["builds"].as_array().unwrap().iter().find(|build| build["what"] == what);
    assert!(build("flags").unwrap()["b"].as_str().unwrap().contains("-O1"));
    assert_eq!([&build("isa").unwrap()["a"], &build("isa").unwrap()["b"]], ["1", "2"]);
    assert_eq!([build("runtime"), build("compiler")], [None, None]);
}

#[test]
fn goldens_may_be_safetensors() {
    let sandbox = good_and_bad("");
    sandbox.run("export good.tape --format safetensors -o y.safetensors --task 2 --slot 1", 0);
    assert_eq!(sandbox.json("diff good.tape y.safetensors", 0)["compared"]["tensors"], 1);
    let diff = sandbox.json("diff bad.tape y.safetensors", 1);
    assert_eq!((&diff["goldens"][0]["task"], &diff["first"]), (&id(2), &Value::Null));
}

#[test]
fn a_report_whose_name_is_not_utf8_still_prints_its_json() {
    use std::os::unix::ffi::OsStrExt;
    let sandbox = good_and_bad("");
    let name = std::ffi::OsStr::from_bytes(b"\xff.html");
    let printed = argtape_tests::Printed::expect(sandbox.command("report good.tape --json -o").arg(name), 0);
    assert_eq!(printed.json_lines()[0]["path"], "\u{fffd}.html");
    assert!(sandbox.path(name).is_file());
}

#[test]
fn force_does_not_let_a_command_replace_what_it_reads() {
    let sandbox = good_and_bad("");
    sandbox.run("export good.tape --format simpler -o dump", 0);
    sandbox.run("export good.tape --format safetensors -o goldens.safetensors", 0);
    for (command, file) in [
        ("report good.tape", "./good.tape"),
        ("report bad.tape good.tape", "good.tape"),
        ("report bad.tape goldens.safetensors", "goldens.safetensors"),
        ("report dump", "dump/args_dump/args_dump.json"),
        ("pack dump --task 1", "dump/args_dump/args.bin"),
        ("report dump", "dump/deps.json"),
        ("export dump --format perfetto", "dump/deps.json"),
    ] {
        let before = std::fs::read(sandbox.path(file)).unwrap();
        assert!(
            sandbox.run(&format!("{command} --force -o {file}"), 2).stderr.contains("being read"),
            "{command}"
        );
        assert_eq!(std::fs::read(sandbox.path(file)).unwrap(), before);
    }
}
