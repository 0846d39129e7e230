//! Joins that a tape lacks, or that hold themselves, stand for tasks that are unknown.

use argtape_abi::TaskId;
use argtape_format::Writer;
use argtape_model::{Deps, Meta, Task};

#[test]
fn members_add_up_and_a_number_that_names_no_earlier_join_is_lost() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("joins.tape");
    let mut writer = Writer::create(&path, Meta::default(), false).unwrap();
    let many = Vec::from_iter((0..5000).map(TaskId));
    writer.join(TaskId(9000), 3, &many, &[]);
    writer.join(TaskId(9000), 5, &[TaskId(7000)], &[3]);
    writer.join(TaskId(9001), 6, &[TaskId(1)], &[6, 8]);
    writer.join(TaskId(9001), 8, &[TaskId(2)], &[]);
    for (id, join) in [(9000, 5), (9001, 6), (9002, 4)] {
        let mut task = Task::new(TaskId(id));
        task.deps = Some([TaskId(8000)].into());
        writer.submitted(&task);
        writer.waits_for_joins(task.id, &[join]);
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
}
