use argtape_abi::{Role, Scalar, Slot, TaskId};
use argtape_flow::testing::{Arg, Keep, Program, inout, input, output, view};
use argtape_model::Filter;

use super::*;
use crate::{Finding, check};

fn ask(capture: &Capture, task: u64, stage: Option<Stage>, element: Option<i64>) -> Why {
    let mut question = Question::new(TaskId(task), Slot::default());
    question.stage = stage;
    question.element = element.map(|flat| vec![flat]);
    why(capture, &question, &Progress::default()).unwrap()
}

/// The tasks that are said to have written the very bytes.
fn writers(why: &Why) -> Vec<u64> {
    let nearest = why.producers.iter().filter(|producer| producer.depth == 1 && !producer.unchanged);
    nearest.map(|producer| producer.site.task.0).collect()
}

fn tasks(findings: &[Finding]) -> Vec<u64> {
    findings.iter().map(|finding| finding.task.unwrap().0).collect()
}

/// Task 0 clears a tensor, tasks 1 to 3 `work` on it side by side, and task 4 reads it.
fn group(work: impl Fn(usize, &mut [f32])) -> Capture {
    let mut program = Program::default();
    program.task_with(&[output(0)], |values| values[0].fill(0.0));
    for member in 0..3 {
        program.scalar = Some(Scalar::from(member as i64));
        program.after(&[0]).task_with(&[inout(0), input(1)], |values| {
            // The mix that `Program` computes is of no use here, so the member starts from what was there.
            values[0].fill(0.0);
            for done in 0..=member {
                work(done, &mut values[0]);
            }
        });
    }
    program.task(&[input(0), output(2)]).capture()
}

fn own_parts() -> Capture {
    group(|member, values| values[2 * member..2 * member + 2].fill(member as f32 + 1.0))
}

#[test]
fn an_element_of_a_shared_tensor_goes_to_the_member_that_wrote_it() {
    let capture = own_parts();
    let found = [0, 3, 5].map(|element| writers(&ask(&capture, 4, None, Some(element))));
    assert_eq!(found, [[1], [2], [3]]);
}

#[test]
fn an_element_that_no_member_changed_goes_to_the_task_before_the_group() {
    let found = ask(&own_parts(), 4, None, Some(7));
    assert_eq!((writers(&found), found.changes.len()), (vec![0], 0));
}

#[test]
fn a_members_own_record_is_credited_to_the_sibling_whose_work_it_holds() {
    let capture = own_parts();
    let after = [0, 2, 4].map(|element| writers(&ask(&capture, 2, Some(Stage::After), Some(element))));
    assert_eq!(after, [[1], [2], [0]]);
    let before = [0, 2].map(|element| writers(&ask(&capture, 2, None, Some(element))));
    assert_eq!(before, [[1], [0]]);
}

#[test]
fn every_task_that_added_to_an_element_is_listed_and_no_other() {
    let capture = group(|member, values| {
        values[0] += 1.0;
        values[1] += if member == 1 { 0.0 } else { 2.0 };
    });
    let all = ask(&capture, 4, None, Some(0));
    assert_eq!((writers(&all), all.notes.len()), (vec![3, 2, 1], 0));
    assert!(all.producers.iter().any(|producer| (producer.site.task.0, producer.depth) == (0, 2)));
    assert_eq!(writers(&ask(&capture, 4, None, Some(1))), [3, 1]);
}

fn row(role: Role, buffer: u64, number: u64) -> Arg {
    (role, buffer, view(8 * number, &[8], &[1]))
}

/// Task 1 fills row 0 and two elements of row 1, which task 0 wrote and task 2 reads. Task 3 reads task 2's output.
fn overrun(keep: Keep) -> Capture {
    let mut program = Program::default();
    program.keep = keep;
    program.task(&[row(Role::Output, 0, 1)]).task(&[row(Role::Output, 0, 0)]);
    program.poke(0, 8, 7.1).poke(0, 9, 7.1);
    program.task(&[row(Role::Input, 0, 1), output(1)]).task(&[input(1), output(2)]).capture()
}

#[test]
fn a_changed_element_is_not_credited_to_its_earlier_writer() {
    let capture = overrun(Keep::Bytes);
    let checked = check(&capture, &Filter::default(), &Progress::default()).unwrap();
    for element in [0, 1] {
        let found = ask(&capture, 2, None, Some(element));
        assert_eq!((found.producers.len(), found.inputs.len(), tasks(&found.suspects)), (0, 0, vec![1]));
        assert_eq!(found.suspects, checked.suspects);
        assert!(found.to_string().contains("changed after task 0x0"), "{found}");
    }
    let intact = ask(&capture, 2, None, Some(2));
    assert_eq!((writers(&intact), intact.changes.len(), intact.suspects.len()), (vec![0], 0, 0));
}

#[test]
fn a_change_is_reported_for_a_whole_slot_and_anywhere_on_the_trace() {
    for keep in [Keep::Bytes, Keep::Fingerprint] {
        let capture = overrun(keep);
        for task in [2, 3] {
            let found = ask(&capture, task, None, None);
            assert_eq!((tasks(&found.changes), tasks(&found.suspects)), (vec![2], vec![1]));
            let changed = found.producers.iter().filter(|producer| producer.changed);
            assert!(changed.map(|producer| producer.site.task.0).eq([0]));
            assert_eq!(found.to_string().contains("was written by"), task == 3, "{found}");
        }
    }
}

#[test]
fn a_value_that_no_member_left_is_not_credited_to_the_group() {
    let mut program = Program::default();
    for _ in 0..2 {
        program.after(&[]).task(&[inout(0)]);
    }
    let found = ask(&program.poke(0, 3, 99.0).task(&[input(0)]).capture(), 2, None, Some(3));
    assert_eq!((found.producers.len(), tasks(&found.changes)), (0, vec![2]));
}

#[test]
fn a_change_that_a_missing_dependency_explains_has_no_suspects() {
    let mut program = Program::default();
    program.task(&[row(Role::Output, 0, 1)]).task(&[row(Role::Output, 0, 0)]).poke(0, 8, 7.0);
    let found = ask(&program.after(&[]).task(&[row(Role::Input, 0, 1)]).capture(), 2, None, Some(0));
    assert!(found.suspects.is_empty() && found.producers.is_empty());
    assert!(found.changes[0].message.contains("no dependency on task 0x0"), "{found}");
}
