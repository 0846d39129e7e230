//! Operators, labels, source lines and arguments' names, in the commands that show or copy them.

use argtape_abi::{DType, Role, Slot, Stage, TaskId, View};
use argtape_model::{MemorySource, Names, Record, SourceLine, Task, Tensor};
use argtape_tests::{Sandbox, sandbox};
use serde_json::json;

/// `a.tape`: tasks 0 and 2 run `aten.exp.default`, and task 1 `aten.expand.default`.
fn recorded() -> Sandbox {
    let mut source = MemorySource::new("source");
    for (id, operator) in (0..).zip(["aten.exp.default", "aten.expand.default", "aten.exp.default"]) {
        let mut names = Names::default();
        names.operator = Some(operator.into());
        names.label = Some(format!("step.{id}").into());
        names.source = Some(SourceLine::new("golden.py", 16 + id as u32));
        names.arguments.insert(Slot::default(), "weights".into());
        let mut task = Task::new(TaskId(id));
        task.names = Some(names.into());
        let tensor = Tensor::new(View::contiguous(DType::Uint8, &[2]).unwrap(), source.store(&[1, 2]));
        source.push(task, vec![Record::new(TaskId(id), Slot::default(), Stage::After, Role::Output, tensor)]);
    }
    let sandbox = sandbox!();
    sandbox.write_tape("a.tape", source);
    sandbox
}

#[test]
fn ls_and_show_give_a_tasks_names_also_in_a_pack_and_an_export() {
    let sandbox = recorded();
    sandbox.run("pack a.tape --task 2 -o packed.tape", 0);
    sandbox.run("export a.tape --format tape -o exported.tape", 0);
    for tape in ["a.tape", "packed.tape", "exported.tape"] {
        let listed = sandbox.run(&format!("ls {tape} --task 2 --json"), 0).json_lines().remove(0);
        let shown = sandbox.json(&format!("show {tape} --task 2"), 0)["records"][0].clone();
        for record in [listed, shown] {
            assert_eq!(
                json!([record["kernel"], record["label"], record["arg"], record["source"]]),
                json!(["aten.exp.default", "step.2", "weights", {"file": "golden.py", "line": 18}])
            );
        }
    }
    let words = "aten.exp.default (step.2) at golden.py:18";
    assert!(sandbox.run("ls a.tape", 0).stdout.contains(&format!("{words}, `weights`")));
    let shown = sandbox.run("show a.tape --task 2", 0).stdout;
    assert!(shown.contains(words) && shown.contains("slot 0 `weights` (output"), "{shown}");
}

#[test]
fn info_counts_each_operators_tasks() {
    let info = recorded().json("info a.tape", 0);
    let rows = info["runs"][0]["kernels"].as_array().unwrap().iter();
    let rows: Vec<_> = rows.map(|row| json!([row["kernel"], row["tasks"]])).collect();
    assert_eq!(rows, [json!(["aten.exp.default", 2]), json!(["aten.expand.default", 1])]);
}

#[test]
fn an_operator_is_picked_by_whole_parts_of_its_name() {
    let sandbox = recorded();
    for name in ["exp", "aten.exp", "aten.exp.default"] {
        assert_eq!(sandbox.run(&format!("ls a.tape --func {name} --json"), 0).json_lines().len(), 2);
    }
    assert!(sandbox.run("ls a.tape --func ex", 2).stderr.contains("aten.exp.default, aten.expand.default"));
}

#[test]
fn a_renumbered_kernel_is_paired_by_its_name() {
    use argtape::{DType, FuncId, Record, Role, Slot, Stage, Task, TaskId, View};
    use argtape_model::{Capture, Kernels, MemorySource, Tensor};

    let capture = |kernels: [(u64, &str, u8); 2]| {
        let mut source = MemorySource::new("run");
        for (id, (func, name, value)) in (0..).map(TaskId).zip(kernels) {
            let func = FuncId::new(func).unwrap();
            source.meta_mut().kernels.entry(func).or_default().name = Some(name.into());
            let tensor = Tensor::new(View::contiguous(DType::Uint8, &[1]).unwrap(), source.store(&[value]));
            let mut task = Task::new(id);
            task.kernels = Kernels::Listed([Some(func), None, None]);
            source.push(task, vec![Record::new(id, Slot::default(), Stage::After, Role::Output, tensor)]);
        }
        Capture::from(source)
    };
    let good = capture([(0, "scale", 1), (1, "shift", 2)]);
    let diff = |other| {
        argtape::analysis::diff(&good, &capture(other), &Default::default(), &Default::default()).unwrap()
    };
    assert!(diff([(0, "shift", 2), (7, "scale", 1)]).equal);
    assert_eq!(diff([(5, "scale", 1), (6, "shift", 3)]).first.unwrap().site.name(), "shift");
}
