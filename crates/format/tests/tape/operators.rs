//! What only an operator has: many arguments, many dimensions, lists, keywords and plain values.

use argtape_abi::{DType, Role, Slot, Stage, TaskId};
use argtape_model::{Literal, MemorySource, Names, Parameter, Position, Record, Run, Task, Tensor, View};

use crate::samples::{tape_path, through_tape};

#[test]
fn a_call_that_no_kernel_could_get_comes_back_from_a_tape() {
    let mut source = MemorySource::new("calls");
    let mut names = Names::default();
    names.operator = Some("aten.cat.default".into());
    names.module = Some("layers.1.attn".into());
    let input = |slot, value: Tensor| Record::new(TaskId(0), slot, Stage::Before, Role::Input, value);
    let view = View::contiguous(DType::Uint8, &[1, 1, 1, 2, 1, 1, 1, 2]).unwrap();
    let mut records = Vec::new();
    for item in 0..300 {
        let slot = Slot::new(item.into()).unwrap();
        names.positions.insert(slot, Position::new(Parameter::Positional(0), [item]));
        records.push(input(slot, Tensor::new(view.clone(), source.store(&item.to_le_bytes()))));
    }
    let last = Slot::new(300).unwrap();
    names.positions.insert(last, Position::new(Parameter::Keyword("dims".into()), []));
    records.push(Record::new(TaskId(0), last, Stage::Before, Role::Input, Literal::new("[0, -1]")));
    let mut task = Task::new(TaskId(0));
    task.tensors = Some(300);
    task.names = Some(names.into());
    source.push(task.clone(), records.clone());
    let run = Run::new(source);

    let (path, _dir) = tape_path();
    let copy = through_tape(&run, &path);
    assert_eq!(copy.tasks().unwrap()[..], [task]);
    let read = copy.records(TaskId(0)).unwrap();
    assert_eq!(read[299].tensor().unwrap().view, view);
    assert_eq!(copy.read(&read[299]).unwrap(), [43, 1, 0, 0]);
    assert_eq!(read[300], records[300]);
}
