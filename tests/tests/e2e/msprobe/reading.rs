//! Opening dumps, whole and damaged, and the commands that read one.

use std::fs;

use argtape::DType;
use argtape::numeric::Array;
use argtape_tests::sandbox;
use serde_json::{Value, json};

use super::model::{BF16, Fault, Model};
use super::writer::{Mode, Writer};

#[test]
fn any_level_of_the_folders_opens_with_steps_as_dispatches() {
    let sandbox = sandbox!();
    for folder in ["step0/rank2", "step0/rank5", "step3/rank2"] {
        Model { mode: Mode::Md5, ..BF16 }.write(&sandbox, &format!("out/dump/{folder}"));
    }
    let all = [(2, 0), (2, 3), (5, 0)];
    for (path, places) in [
        ("out", &all[..]),
        ("out/dump", &all),
        ("out/dump/step0", &[(2, 0), (5, 0)]),
        ("out/dump/step3/rank2", &[(2, 3)]),
        ("out/dump/step0/rank5/dump.json", &[(5, 0)]),
    ] {
        let capture = argtape::open(sandbox.path(path)).unwrap();
        assert_eq!(Vec::from_iter(capture.runs().iter().map(|run| (run.rank(), run.dispatch()))), places);
        assert_eq!(capture.warnings(), Vec::<String>::new());
    }
}

#[test]
fn a_mask_is_no_finding_and_a_nan_is_one_with_or_without_tensors() {
    let sandbox = sandbox!();
    for mode in [Mode::Tensor, Mode::Statistics] {
        Model { mode, ..BF16 }.write(&sandbox, "good");
        assert_eq!(sandbox.json("check good", 0)["findings"], json!([]));
        Model { mode, fault: Fault::Nan, ..BF16 }.write(&sandbox, "bad");
        let findings = sandbox.json("check bad", 1)["findings"].clone();
        let labels: Vec<&Value> =
            findings.as_array().unwrap().iter().map(|finding| &finding["label"]).collect();
        assert_eq!(labels, ["Functional.linear.1.forward"]);
    }
}

#[test]
fn every_command_takes_a_call_of_many_slots_and_dimensions() {
    let sandbox = sandbox!();
    for (folder, last) in [("a", 1.0), ("b", 2.0)] {
        let mut dump = Writer::new(&sandbox, folder, Mode::Tensor);
        let mut tensor = |value: f64| {
            dump.tensor(&Array::from_f64(DType::Float32, &[1, 2, 1, 2, 1, 1, 2], [value; 8]).unwrap())
        };
        let parts: Vec<Value> = (0..60).map(|part| tensor(part.into())).collect();
        let keywords = json!({"dtype": {"type": "torch.dtype", "value": "torch.float32"}});
        let entry = json!({"input_args": [parts], "input_kwargs": keywords, "output": [tensor(last + 0.5)]});
        dump.entry("Torch.fold.0.forward", Some("Module.head.Head.forward.0"), 7, entry);
        let entry = json!({"input": [null], "output": [null]});
        dump.entry("Torch.fold.0.backward", None, 99, entry);
        dump.finish();
    }
    let listed = sandbox.run("ls a --json", 0).json_lines();
    let fields = |at: usize, keys: &[&str]| Value::from_iter(keys.iter().map(|&key| listed[at][key].clone()));
    assert_eq!(fields(59, &["position", "module", "kernel"]), json!(["args[0][59]", "head", "Torch.fold"]));
    assert_eq!(fields(60, &["kind", "arg", "literal"]), json!(["other", "dtype", "torch.float32"]));
    assert_eq!(
        fields(62, &["kernel", "source"]),
        json!(["Torch.fold.backward", {"file": "net.py", "line": 7}])
    );

    assert!(sandbox.run("show a --task 0 --slot 59", 0).stdout.contains("[[[[[[[59. 59.]]]"));
    assert_eq!(sandbox.json("diff a b", 1)["first"]["slot"], 61);
    for (command, code) in
        [("info a", 0), ("check a", 0), ("why a --task 0 --slot 61", 0), ("debug a --against b", 1)]
    {
        sandbox.run(command, code);
    }
    sandbox.run("report a b -o report.html", 1);
    for format in ["npy", "safetensors", "tape"] {
        sandbox.run(&format!("export a --format {format} -o a.{format}"), 0);
    }
    sandbox.run("pack a --task 0 -o packed.tape", 0);
    assert_eq!(sandbox.run("ls a.tape --json", 0).json_lines(), listed);
    assert_eq!(sandbox.json("diff packed.tape b", 1)["first"]["slot"], 61);
}

#[test]
fn why_goes_into_a_module_and_does_not_take_a_view_for_an_input_of_the_run() {
    let sandbox = sandbox!();
    BF16.write(&sandbox, "dump");
    let why = sandbox.json("why dump --task 8 --slot 1", 0);
    assert_eq!(why["producers"][0]["label"], "Functional.linear.2.forward");
    assert!(sandbox.run("why dump --task 6 --slot 0", 0).stdout.contains("which the dump omits"));
}

#[test]
fn a_tape_keeps_the_checksums_and_statistics() {
    let sandbox = sandbox!();
    Model { mode: Mode::Md5, fault: Fault::Nan, ..BF16 }.write(&sandbox, "dump");
    sandbox.run("export dump --format tape -o dump.tape", 0);
    assert_eq!(sandbox.json("show dump.tape --task 1", 0), sandbox.json("show dump --task 1", 0));
    sandbox.run("diff dump dump.tape", 0);
}

#[test]
fn a_missing_cut_or_changed_tensor_file_is_damage_and_names_no_operator() {
    let sandbox = sandbox!();
    BF16.write(&sandbox, "good");
    let harms: [fn(&mut Vec<u8>); 4] =
        [Vec::clear, |bytes| bytes.truncate(100), |bytes| bytes.truncate(700), |bytes| bytes[400] ^= 1];
    for harm in harms {
        BF16.write(&sandbox, "bad");
        let file = sandbox.path("bad/dump_tensor_data/4.pt");
        let mut bytes = fs::read(&file).unwrap();
        harm(&mut bytes);
        if bytes.is_empty() { fs::remove_file(file) } else { fs::write(file, &bytes) }.unwrap();
        let findings = sandbox.json("check bad", 1)["findings"].clone();
        assert!(
            findings.as_array().unwrap().iter().all(|finding| finding["kind"] == "damaged"),
            "{findings}"
        );
        assert_eq!(sandbox.json("diff bad good", 1)["verdict"], "damaged");
    }
}

#[test]
fn a_cut_dump_keeps_its_whole_entries() {
    let sandbox = sandbox!();
    BF16.write(&sandbox, "good");
    BF16.write(&sandbox, "cut");
    let text = fs::read_to_string(sandbox.path("cut/dump.json")).unwrap();
    sandbox.write(
        "cut/dump.json",
        format!("\u{feff}{}", &text[..text.find("Functional.softmax").unwrap() + 60]),
    );
    assert!(sandbox.run("ls cut", 1).stderr.contains("dump.json is read up to entry 5: it is cut short"));
    assert_eq!(sandbox.json("diff cut good", 1)["verdict"], "damaged");
    sandbox.write("cut/dump.json", "");
    assert!(sandbox.run("ls cut", 2).stderr.contains("cut short, before its first entry"));
}

#[test]
fn nothing_outside_the_folder_is_read() {
    let sandbox = sandbox!();
    BF16.write(&sandbox, "dump");
    let file = sandbox.path("dump/dump_tensor_data/0.pt");
    fs::rename(&file, sandbox.path("0.pt")).unwrap();
    std::os::unix::fs::symlink(sandbox.path("0.pt"), file).unwrap();
    assert!(sandbox.run("ls dump", 2).stderr.contains("a link to a file outside the dump's folder"));
    let text = fs::read_to_string(sandbox.path("dump/dump.json")).unwrap();
    sandbox.write("dump/dump.json", text.replace("\"0.pt", "\"../../0.pt"));
    assert!(sandbox.run("ls dump", 2).stderr.contains("`../../0.pt`, but it must be a plain file name"));
}
