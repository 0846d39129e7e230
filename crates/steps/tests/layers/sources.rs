//! Where steps come from.

use argtape_abi::{DType, Role, Slot, Stage, TaskId};
use argtape_interop::export::{Format, Options, export};
use argtape_interop::tensors::save_npy;
use argtape_model::{Capture, MemorySource, Names, Record, SourceLine, Task, Tensor, View};
use argtape_steps::Steps;

use crate::program::*;

/// The message for a run whose one output is `random(1)` with a wrong element.
fn message(steps: &Steps) -> String {
    let mut values = random(1);
    values[5] = 9.0;
    let mut program = Program::new(&[]);
    program.task(0, &[output(0)], |_| values);
    against(&program.capture(), steps).causes[0].finding.message.clone()
}

#[test]
fn a_step_from_a_tape_is_named_by_its_variable_and_its_line() {
    let mut source = MemorySource::new("reference");
    let payload = source.store(array(DType::Float32, &[SIDE; 2], &random(1)).bytes());
    // The same values twice: only the second operator's result is given a name.
    for (id, variable) in [(TaskId(0), None), (TaskId(1), Some("weights"))] {
        let mut names = Names::default();
        names.operator = Some("aten.exp.default".into());
        names.source = Some(SourceLine::new("golden.py", 18));
        names.arguments.extend(variable.map(|name| (Slot::default(), name.into())));
        let mut task = Task::new(id);
        task.names = Some(names.into());
        let tensor =
            Tensor::new(View::contiguous(DType::Float32, &[SIDE as u32; 2]).unwrap(), payload.clone());
        source.push(task, vec![Record::new(id, Slot::default(), Stage::After, Role::Output, tensor)]);
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("reference.tape");
    export(&Capture::from(source), &path, &Options::new(Format::Tape), &Default::default()).unwrap();
    assert!(message(&Steps::open(path).unwrap()).ends_with("differs from `weights` at golden.py:18"));
}

#[test]
fn a_step_from_a_folder_is_named_by_its_file() {
    let folder = tempfile::tempdir().unwrap();
    for (name, seed) in [("a.npy", 2), ("b.npy", 1)] {
        save_npy(folder.path().join(name), &array(DType::Float64, &[SIDE; 2], &random(seed))).unwrap();
    }
    assert!(message(&Steps::open(&folder).unwrap()).ends_with("differs from `b`"));
}

#[test]
fn an_empty_file_is_an_error_that_names_it() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["steps.safetensors", "steps.npz", "steps.tape"] {
        std::fs::write(folder.path().join(name), []).unwrap();
        let error = Steps::open(folder.path().join(name)).unwrap_err().to_string();
        assert!(error.contains(name), "{error}");
    }
    assert!(Steps::from_arrays([]).unwrap_err().to_string().contains("nothing to compare with"));
}
