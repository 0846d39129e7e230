//! `diff`, `check`, `why` and `report` on real dumps, against their known answers.

use std::fs;

use argtape_tests::{Sandbox, sandbox, shared};
use serde_json::{Value, json};

fn expected() -> Value {
    serde_json::from_slice(&fs::read(shared("dumps/expected.json")).unwrap()).unwrap()
}

/// A sandbox with the dumps under `dumps/`, and each without its sidecars under `bare/`.
fn dumps() -> Sandbox {
    let sandbox = sandbox!();
    std::os::unix::fs::symlink(shared("dumps"), sandbox.path("dumps")).unwrap();
    for name in expected().as_object().unwrap().keys() {
        for file in fs::read_dir(shared(&format!("dumps/{name}/args_dump"))).unwrap().map(Result::unwrap) {
            let copy = format!("bare/{name}/args_dump/{}", file.file_name().display());
            sandbox.write(&copy, fs::read(file.path()).unwrap());
        }
    }
    sandbox
}

fn column(list: &Value, key: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|entry| entry[key].clone()).collect()
}

#[test]
fn two_runs_of_one_program_are_equal() {
    let sandbox = dumps();
    for (a, b) in [
        ("pa-good", "pa-good-2"),
        ("vector-full", "a5-vector"),
        ("bgemm", "bgemm-short-sig"),
        ("a5-pipe", "a5-pipe-out"),
    ] {
        for (left, right) in [("dumps", "dumps"), ("bare", "bare"), ("dumps", "bare")] {
            let diff = sandbox.json(&format!("diff {left}/{a} {right}/{b} --exact"), 0);
            assert_eq!(
                (&diff["equal"], &diff["first"], &diff["causes"]),
                (&json!(true), &Value::Null, &json!([]))
            );
        }
    }
    assert_eq!(sandbox.json("diff dumps/vector-full dumps/vector-meta", 3)["equal"], false);
}

#[test]
fn the_causes_in_pa_bug_are_its_faulty_tasks() {
    let sandbox = dumps();
    let known = &expected()["pa-bug"];
    for pair in [
        "dumps/pa-good dumps/pa-bug",
        "dumps/pa-bug dumps/pa-good-2",
        "bare/pa-good bare/pa-bug",
        "bare/pa-good dumps/pa-bug",
    ] {
        let diff = sandbox.json(&format!("diff {pair}"), 1);
        assert_eq!(column(&diff["causes"], "task"), column(&known["faulty_tasks"], "task_id"), "{pair}");
        let first = ["task", "func", "slot", "stage"].map(|key| diff["first"][key].clone());
        let bad = &known["first_bad"];
        assert_eq!(
            first,
            [bad["task_id"].clone(), bad["func_id"].clone(), bad["arg_index"].clone(), json!("after")]
        );
        assert_eq!((diff["follows"].as_array().unwrap().len(), &diff["inputs"]), (4, &json!([])));
        for (cause, faulty) in
            column(&diff["causes"], "slots").iter().zip(column(&known["faulty_tasks"], "args"))
        {
            assert_eq!(column(cause, "slot"), column(&faulty, "arg_index"));
            assert_eq!(column(cause, "wrong"), column(&faulty, "elements_wrong"));
        }
    }
}

#[test]
fn the_nan_in_pa_nan_is_traced_to_its_inf() {
    let sandbox = dumps();
    let known = &expected()["pa-nan"]["nonfinite"];
    let inf = &known["born_from_finite_inputs"][0];
    let nan = &known["nan_born_from_nan_free_inputs"][0];
    for folder in ["dumps", "bare"] {
        let findings = &sandbox.json(&format!("check {folder}/pa-nan"), 1)["findings"];
        assert_eq!(column(findings, "kind"), ["nan-origin"]);
        let found = ["task", "slot", "position", "inf_task"].map(|key| &findings[0][key]);
        assert_eq!(found, [&nan["task_id"], &nan["arg_index"], &nan["first_index"], &inf["task_id"]]);
    }
}

#[test]
fn every_healthy_dump_is_clean_and_is_said_to_have_no_checksums() {
    let sandbox = dumps();
    for name in expected().as_object().unwrap().keys().filter(|name| *name != "pa-nan") {
        for folder in ["dumps", "bare"] {
            let check = sandbox.json(&format!("check {folder}/{name}"), 0);
            assert_eq!(check["findings"], json!([]));
            assert!(check["notes"].to_string().contains("no checksums"));
        }
    }
}

#[test]
fn a_dependency_taken_out_of_a_dump_is_a_race() {
    let sandbox = dumps();
    let mut deps: Value =
        serde_json::from_slice(&fs::read(shared("dumps/strided/deps.json")).unwrap()).unwrap();
    deps["edges"]
        .as_array_mut()
        .unwrap()
        .retain(|edge| (&edge["pred"], &edge["succ"]) != (&json!("5"), &json!("6")));
    sandbox.write("bare/strided/deps.json", deps.to_string());
    let findings = &sandbox.json("check bare/strided", 1)["findings"];
    assert_eq!(column(findings, "kind"), ["race"]);
    assert_eq!(
        [&findings[0]["task"], &findings[0]["other_task"]],
        ["0x0000000000000006", "0x0000000000000005"]
    );
}

#[test]
fn why_gives_the_same_producers_by_address_and_by_content() {
    let sandbox = dumps();
    for (folder, by) in [("dumps", "address"), ("bare", "content")] {
        let why = sandbox.json(&format!("why {folder}/pa-good --task 0x20000001b --slot 2"), 0);
        assert_eq!(
            column(&why["producers"], "task"),
            ["0x000000020000001a", "0x0000000200000019", "0x0000000200000018"]
        );
        assert_eq!(
            (column(&why["producers"], "slot"), &why["by"]),
            (vec![json!(2), json!(1), json!(2)], &json!(by))
        );
    }
}

#[test]
fn why_follows_one_element_through_strided_views() {
    let sandbox = dumps();
    let writer = |element| {
        sandbox.json(&format!("why dumps/strided --task 6 --slot 0 --element {element}"), 0)["producers"][0]["task"].clone()
    };
    assert_eq!(
        [writer("5,9"), writer("4,7"), writer("0,0")],
        [json!("0x0000000000000005"), json!("0x0000000000000004"), Value::Null]
    );
}

#[test]
fn a_golden_fits_results_and_not_the_padded_buffers_of_smaller_ones() {
    let sandbox = dumps();
    sandbox.run("export dumps/pa-good --format npy -o out --task 0x20000001b --slot 6 --stage after", 0);
    fs::rename(sandbox.path("out/0x000000020000001b_after_6.npy"), sandbox.path("o.npy")).unwrap();
    // Each of the four sequences ends with an accumulator and an output of this shape.
    let diff = sandbox.run("diff dumps/pa-good o.npy", 0).stdout;
    assert!(diff.contains("matches task 0x20000001b") && diff.contains("shape of 8 outputs"), "{diff}");
    sandbox.run("diff dumps/pa-good o.npy --map o=0x20000001b:6", 0);
    sandbox.run("diff dumps/pa-bug o.npy --map o=0x20000001b:6", 1);
}

#[test]
fn damaged_dumps_are_findings() {
    let sandbox = sandbox!();
    std::os::unix::fs::symlink(shared("dumps-damaged"), sandbox.path("damaged")).unwrap();
    for name in ["truncated-payload", "disk-full-payload", "disk-full-manifest"] {
        assert!(
            column(&sandbox.json(&format!("check damaged/{name}"), 1)["findings"], "kind")
                .contains(&json!("damaged"))
        );
    }
    assert_eq!(
        sandbox.json("diff damaged/intact-reference damaged/truncated-payload", 1)["verdict"],
        "damaged"
    );
    assert_eq!(
        sandbox.json("diff damaged/intact-reference damaged/flipped-byte", 1)["first"]["slots"][0]["wrong"],
        1
    );
}

#[test]
fn the_report_leads_with_the_first_cause() {
    let sandbox = dumps();
    sandbox.run("report dumps/pa-bug dumps/pa-good -o page.html", 1);
    let page = fs::read_to_string(sandbox.path("page.html")).unwrap();
    assert!(page.contains("<h1 id=\"verdict\">The runs part at task 0x200000019, SF (func 1)"));
}

#[test]
fn goldens_that_torch_saved_are_compared_by_their_logical_view() {
    let sandbox = sandbox!();
    std::os::unix::fs::symlink(shared("pt"), sandbox.path("pt")).unwrap();
    let index: Value = serde_json::from_slice(&fs::read(shared("pt/index.json")).unwrap()).unwrap();
    sandbox.write("add.c", "#include <argtape.h>\nARGTAPE_KERNEL(a) { *ARGTAPE_DATA(float, argtape_tensor_arg(a, 0)) += argtape_f32(a, 1); }");
    for name in ["fp32", "noncontig", "offset_strided", "legacy_offset_strided"] {
        let shape = &index[format!("{name}.pt")]["shape"];
        for (add, code) in [("0.0", 0), ("1.0", 1)] {
            let scene = format!(
                r#"kernel = [{{ id = 0, name = "add", core = "aiv", source = "add.c" }}]
                buffer = [{{ name = "x", dtype = "float32", shape = {shape}, file = "pt/{name}.npy" }}]
                task = [{{ kernel = 0, args = [{{ inout = "x" }}, {{ scalar = {add}, dtype = "float32" }}] }}]"#
            );
            sandbox.write("scene.toml", scene);
            sandbox.run("run scene.toml -o run.tape --force", 0);
            let diff = sandbox.json(&format!("diff run.tape pt/{name}.pt --map {name}=0:0"), code);
            assert_eq!(diff["goldens"][0]["passed"], code == 0, "{name}");
        }
    }
}
