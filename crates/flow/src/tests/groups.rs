//! Tasks that share an in-out, and who of them wrote what.

use argtape_abi::{Scalar, Slot, TaskId};

use crate::testing::{Program, inout, input, output};
use crate::{AccessIx, Conflict, Flow, Seen};

fn slot_0(flow: &Flow, task: u64) -> AccessIx {
    flow.find(TaskId(task), Slot::default()).unwrap()
}

fn tasks(flow: &Flow, accesses: &[AccessIx]) -> Vec<u64> {
    accesses.iter().map(|&access| flow.task_of(access).id.0).collect()
}

fn groups(flow: &Flow) -> Vec<Vec<u64>> {
    flow.groups().iter().map(|group| tasks(flow, &group.members)).collect()
}

/// Task 0 clears a tensor. Tasks 1 to 4 wait only for it and are told their numbers; `work` is what the records of
/// each show it to do.
fn shared(work: impl Fn(usize, &mut [f32])) -> Program {
    let mut program = Program::default();
    program.task_with(&[output(0)], |values| values[0].fill(0.0));
    for member in 0..4 {
        let mut new = program.peek(&inout(0));
        work(member, &mut new);
        program.scalar = Some(Scalar::from(member as i64));
        program.after(&[0]).task_with(&[inout(0), input(1)], |values| values[0].clone_from(&new));
    }
    program
}

fn own_parts() -> Program {
    shared(|member, values| values[2 * member..2 * member + 2].fill(member as f32 + 1.0))
}

fn writers_of(flow: &Flow, elements: &[u64]) -> Vec<Vec<u64>> {
    let found = flow.writers_of(slot_0(flow, 4), elements).unwrap();
    found.iter().map(|(_, writers)| tasks(flow, writers)).collect()
}

#[test]
fn unordered_tasks_on_one_inout_are_a_group_and_the_task_that_cleared_it_is_no_member() {
    let flow = own_parts().task(&[input(0)]).flow();
    assert_eq!(groups(&flow), [[1, 2, 3, 4]]);
    let past = |task| tasks(&flow, &flow.writes(flow.access(slot_0(&flow, task)).past));
    assert_eq!((past(3), past(5)), (vec![0], vec![1, 2, 3, 4]));
    assert_eq!([3, 5].map(|task| flow.access(slot_0(&flow, task)).seen), [Seen::Shared, Seen::AsRecorded]);
    assert!(flow.races().unwrap().unordered.iter().all(|pair| pair.conflict == Conflict::InGroup));
}

#[test]
fn a_chain_on_one_inout_is_no_group_and_neither_are_two_plain_outputs() {
    assert!(
        groups(&Program::default().task(&[inout(0)]).task(&[inout(0)]).task(&[inout(0)]).flow()).is_empty()
    );
    let flow = Program::default().task(&[output(0)]).after(&[]).task(&[output(0)]).flow();
    assert!(groups(&flow).is_empty());
    assert_eq!(flow.races().unwrap().unordered[0].conflict, Conflict::AfterWrite);
}

#[test]
fn a_task_that_waits_for_all_members_parts_two_groups() {
    let mut program = own_parts();
    program.task(&[inout(0)]);
    for _ in 0..2 {
        program.after(&[5]).task(&[inout(0), input(1)]);
    }
    assert_eq!(groups(&program.flow()), [vec![1, 2, 3, 4], vec![6, 7]]);
}

#[test]
fn every_member_has_the_settled_state_of_the_group_and_its_first_contents() {
    let flow = own_parts().flow();
    let settled = [1.0f32, 1.0, 2.0, 2.0, 3.0, 3.0, 4.0, 4.0].map(f32::to_le_bytes).concat();
    for member in 1..=4 {
        assert_eq!(flow.settled(slot_0(&flow, member)).unwrap().as_ref(), Some(&settled));
        assert_eq!(flow.before(slot_0(&flow, member)).unwrap().into_whole(), Some(vec![0; 32]));
    }
}

#[test]
fn an_element_goes_to_the_member_that_changed_it_or_to_all_that_added_to_it() {
    assert_eq!(writers_of(&own_parts().flow(), &[0, 3, 7]), [[1], [2], [4]]);
    let sums = shared(|member, values| {
        values[0] += 1.0;
        values[1] += (member % 2) as f32;
    })
    .flow();
    assert_eq!(writers_of(&sums, &[0, 1]), [vec![1, 2, 3, 4], vec![2, 4]]);
}

#[test]
fn an_element_that_was_skipped_goes_to_the_member_whose_scalar_gives_it_that_part() {
    let flow = shared(|member, values| {
        let len = if member == 2 { 1 } else { 2 };
        values[2 * member..][..len].fill(member as f32 + 1.0);
    })
    .flow();
    assert_eq!(writers_of(&flow, &[5]), [[3]]);
}

#[test]
fn a_reader_that_waits_for_no_member_races_and_one_that_waits_for_some_is_beside_the_group() {
    let flow = own_parts().after(&[1]).task(&[input(0)]).after(&[0]).task(&[input(0), output(2)]).flow();
    assert_eq!(flow.access(slot_0(&flow, 5)).seen, Seen::BesideGroup);
    let races = flow.races().unwrap().unordered;
    let racing: Vec<_> =
        races.iter().filter(|pair| pair.conflict == Conflict::AfterWrite).map(|pair| pair.later).collect();
    assert_eq!(tasks(&flow, &racing), [6]);
}
