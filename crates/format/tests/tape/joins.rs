//! Joins that a tape lacks in whole or in part, or that hold themselves, stand for tasks that are unknown.

use argtape_abi::TaskId;
use argtape_format::{Members, Writer};
use argtape_model::{Deps, Meta, Task};

use crate::samples::tape_path;

#[test]
fn members_add_up_and_a_number_that_names_no_earlier_join_is_lost() {
    let (path, _dir) = tape_path();
    let mut writer = Writer::create(&path, Meta::default(), false).unwrap();
    let many = Vec::from_iter((0..5000).map(TaskId));
    writer.join(TaskId(9000), 3, &Members::new(many, Vec::new()));
    writer.join(TaskId(9000), 5, &Members::new(vec![TaskId(7000)], vec![3]));
    writer.join(TaskId(9001), 6, &Members::new(vec![TaskId(1)], vec![6, 8]));
    writer.join(TaskId(9001), 8, &Members::new(vec![TaskId(2)], Vec::new()));
    writer.join(TaskId(9003), 9, &Members { total: 2, ..Members::new(vec![TaskId(3)], Vec::new()) });
    for (id, join, total) in [(9000, 5, 2), (9001, 6, 2), (9002, 4, 2), (9003, 9, 2), (9004, 8, 3)] {
        writer.submitted(&Task::new(TaskId(id)));
        writer.waits(TaskId(id), &Members { total, tasks: vec![TaskId(8000)], joins: vec![join] });
    }
    writer.close().unwrap();

    let run = argtape_format::open(&path).unwrap();
    let read = |id| {
        let task = run.task(TaskId(id)).unwrap().unwrap();
        let (joins, table) = task.deps.as_ref().and_then(Deps::joins).unwrap();
        let is_lost = table.enter(joins, &mut Default::default()).into_iter().any(|it| table[it].is_lost);
        (Vec::from_iter(task.deps().iter().map(|dep| dep.0)), is_lost)
    };
    assert_eq!(read(9000), ((0..5000).chain([7000, 8000]).collect(), false));
    assert_eq!(read(9001), (vec![1, 8000], true));
    assert_eq!(read(9002), (vec![8000], true));
    assert_eq!(read(9003), (vec![3, 8000], true));
    assert_eq!(read(9004), (vec![2, 8000], true));
}
