mod nans;
mod strays;

use argtape_abi::{FuncId, Role, Slot, TaskId};
use argtape_model::{Facts, Kernels, MemorySource, Task, TaskState};

use super::*;
use crate::{Detail, Finding, Kind};
use argtape_flow::testing::{Keep, Program, input, output, view};

fn checked(program: &mut Program) -> Check {
    check(&program.capture(), &Filter::default(), &Progress::default()).unwrap()
}

fn of_tasks(list: &[Finding]) -> Vec<(Kind, u64)> {
    list.iter().filter_map(|finding| Some((finding.kind, finding.task?.0))).collect()
}

#[test]
fn a_nan_is_traced_to_its_task_and_to_the_inf_and_not_to_the_mask() {
    for keep in [Keep::Bytes, Keep::Fingerprint] {
        let mut program = Program::default();
        program.keep = keep;
        program.task_with(&[input(0), output(1)], |values| values[1][3] = f32::INFINITY);
        program.task_with(&[output(2)], |values| values[0][3] = f32::NEG_INFINITY);
        let check = checked(program.task(&[input(1), input(2), output(3)]).task(&[input(3), output(4)]));
        assert_eq!(of_tasks(&check.findings), [(Kind::NanOrigin, 2)]);
        let position = (keep == Keep::Bytes).then(|| vec![3]);
        assert_eq!(
            check.findings[0].detail,
            Some(Detail::Nan { inf_task: Some(TaskId(0)), position, reaches: Some(TaskId(3)) })
        );
    }
}

#[test]
fn a_nan_in_padding_is_a_note_and_a_mask_is_nothing() {
    let mut program = Program::default();
    program.task_with(&[input(0), output(1)], |values| {
        (values[1][0], values[1][7]) = (f32::NEG_INFINITY, f32::NAN)
    });
    let check = checked(program.task(&[(Role::Input, 1, view(0, &[6], &[1])), output(2)]));
    assert_eq!((of_tasks(&check.findings), of_tasks(&check.notes)), (vec![], vec![(Kind::NanOrigin, 0)]));
}

#[test]
fn a_given_nan_that_spoils_a_result_is_a_finding_of_the_input() {
    let mut program = Program::default();
    program.poke(0, 1, f32::NAN).task(&[input(0), output(1)]).task(&[input(1), output(2)]);
    assert_eq!(of_tasks(&checked(&mut program).findings), [(Kind::NanInput, 0)]);
}

#[test]
fn a_nan_outlives_an_inout_over_other_bytes() {
    let mut program = Program::default();
    program.task_with(&[output(0)], |values| values[0][7] = f32::NAN).task(&[(
        Role::Inout,
        0,
        view(0, &[4], &[1]),
    )]);
    assert_eq!(of_tasks(&checked(&mut program).findings), [(Kind::NanOrigin, 0)]);
}

#[test]
fn unordered_views_race_only_where_they_share_a_byte() {
    let races = |offset| {
        let mut program = Program::default();
        program.task(&[(Role::Output, 0, view(0, &[4], &[2]))]).after(&[]).task(&[(
            Role::Input,
            0,
            view(offset, &[4], &[2]),
        )]);
        of_tasks(&checked(&mut program).findings)
    };
    assert_eq!((races(1), races(6)), (vec![], vec![(Kind::Race, 1)]));
}

#[test]
fn a_barrier_orders_every_writer_before_every_reader_but_the_one_that_skips_it() {
    let mut program = Program::default();
    for row in 0..8 {
        program.after(&[]).task(&[(Role::Output, 0, view(row, &[1], &[1]))]);
    }
    program.after(&[0, 1, 2, 3, 4, 5, 6, 7]).task(&[output(1)]);
    for _ in 0..8 {
        program.after(&[8]).task(&[input(0)]);
    }
    program.after(&[0, 1, 2, 3, 4, 6, 7]).task(&[input(0)]);
    let check = checked(&mut program);
    assert_eq!(of_tasks(&check.findings), [(Kind::Race, 17)]);
    assert_eq!(
        check.findings[0].detail,
        Some(Detail::Race { other_task: TaskId(5), other_slot: Slot::default() })
    );
}

#[test]
fn write_after_read_is_a_note_on_a_dump_unless_the_bytes_show_harm() {
    let run = |facts, harmed: bool| {
        let mut program = Program::default();
        program.facts = facts;
        program.task(&[output(0)]);
        if harmed {
            for at in 0..8 {
                program.poke(0, at, 9.0);
            }
        }
        let check = checked(
            program.task(&[input(0)]).after(&[0]).task_with(&[output(0)], |values| values[0].fill(9.0)),
        );
        (of_tasks(&check.findings), of_tasks(&check.notes))
    };
    let race = vec![(Kind::Race, 2)];
    assert_eq!(run(Facts::DUMPED, false), (vec![], race.clone()));
    assert_eq!(run(Facts::DUMPED, true), (race.clone(), vec![]));
    assert_eq!(run(Facts::RECORDED, false), (race, vec![]));
}

#[test]
fn an_input_that_is_not_what_its_writers_left_is_a_race() {
    let mut program = Program::default();
    program.task(&[input(1), output(0)]).task(&[input(2), (Role::Output, 0, view(0, &[2, 2], &[1, 4]))]);
    let check = checked(program.task(&[input(0)]).poke(0, 5, 7.0).task(&[input(0)]));
    assert_eq!(of_tasks(&check.findings), [(Kind::Race, 3)]);
    assert!(check.findings[0].message.contains("task 0x1, func 2, left in slot 1, first at [5]"));
}

#[test]
fn a_damaged_payload_is_named_and_stops_nothing() {
    let mut program = Program::default();
    program.keep = Keep::Damage;
    program.task(&[output(0)]).keep = Keep::Bytes;
    let check = checked(program.task_with(&[input(0), output(1)], |values| values[1][0] = f32::NAN));
    assert_eq!(of_tasks(&check.findings), [(Kind::Damaged, 0), (Kind::NanOrigin, 1)]);
}

#[test]
fn a_nan_scalar_is_the_programs_and_not_the_kernels() {
    let mut program = Program::default();
    program.scalar = Some(f32::NAN.into());
    let check = checked(program.task_with(&[input(0), output(1)], |values| values[1].fill(f32::NAN)));
    assert_eq!(of_tasks(&check.findings), [(Kind::NanInput, 0)]);
}

#[test]
fn a_task_that_never_ran_was_skipped_if_a_later_one_completed() {
    for (never_ran, findings) in [(1, vec![]), (2, vec![Kind::Incomplete])] {
        let mut source = MemorySource::new("skips");
        for id in 0..3 {
            let mut task = Task::new(TaskId(id));
            task.kernels = Kernels::Listed([FuncId::new(0), None, None]);
            task.state = if id == never_ran { TaskState::Submitted } else { TaskState::Completed };
            source.push(task, Vec::new());
        }
        let check = check(&source.into(), &Filter::default(), &Progress::default()).unwrap();
        assert_eq!(check.findings.iter().map(|finding| finding.kind).collect::<Vec<_>>(), findings);
    }
}

#[test]
fn a_slot_is_picked_by_its_name_as_by_its_number() {
    let mut program = Program::default();
    program.task_with(&[input(0), output(1)], |values| values[1][0] = f32::NAN);
    let capture = program.capture().naming_arguments(|run| {
        let names = [(0, "x"), (1, "y")].map(|(slot, name)| (Slot::new(slot).unwrap(), name.to_owned()));
        run.summary().counts.funcs().map(|func| (func, names.clone().into())).collect()
    });
    for (slots, findings) in
        [(["0", "0"], 0), (["x", "x"], 0), (["1", "1"], 1), (["y", "y"], 1), (["0", "y"], 1)]
    {
        let mut filter = Filter::default();
        filter.add_slots(slots.map(|slot| slot.parse().unwrap()));
        assert_eq!(
            check(&capture, &filter, &Progress::default()).unwrap().findings.len(),
            findings,
            "{slots:?}"
        );
    }
}
