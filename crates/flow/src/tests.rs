mod groups;
mod joins;

use std::collections::HashMap;

use argtape_abi::{Role, Slot, TaskId};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::testing::{Arg, Keep, Program, input, output, view};

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() }
}

fn any_arg() -> impl Strategy<Value = Arg> {
    let role = prop::sample::select(vec![Role::Input, Role::Output, Role::Inout]);
    (role, 0..2u64, 0..12u64, [1..4u32, 1..5], [0..7u32, 0..4])
        .prop_map(|(role, buffer, offset, shape, strides)| (role, buffer, view(offset, &shape, &strides)))
}

proptest! {
    #![proptest_config(seeded(200))]
    #[test]
    fn writers_are_those_of_a_model_that_tracks_every_element(args in prop::collection::vec(any_arg(), 1..14)) {
        let mut program = Program::default();
        for &arg in &args {
            program.task(&[arg]);
        }
        let flow = program.flow();
        let mut owners = HashMap::new();
        for (&(role, buffer, view), task) in args.iter().zip(0u64..) {
            let places: Vec<_> = (0..view.numel()).map(|flat| (buffer, view.offset_of(flat))).collect();
            let expected: std::collections::BTreeSet<u64> = places.iter().filter_map(|place| owners.get(place)).copied().collect();
            let found = flow.writers(TaskId(task), Slot::default());
            prop_assert!(found.iter().map(|writer| writer.task.0).eq(expected));
            let unproduced = places.iter().any(|place| !owners.contains_key(place));
            prop_assert_eq!(flow.sets.has_unwritten(flow.access(AccessIx::new(task as usize)).past), unproduced);
            for byte in 0..view.span().end + 4 {
                let found = locate(&view.into(), byte).map(|at| view.offset_of(at / 4) + at % 4);
                prop_assert_eq!(found, places.contains(&(buffer, byte - byte % 4)).then_some(byte));
            }
            if role.writes() {
                owners.extend(places.into_iter().map(|place| (place, task)));
            }
        }
    }
}

fn writers(program: &mut Program, task: u64) -> Vec<(u64, Evidence)> {
    let flow = program.flow();
    flow.writers(TaskId(task), Slot::default()).iter().map(|writer| (writer.task.0, writer.by)).collect()
}

#[test]
fn a_reused_address_is_another_buffer() {
    let mut program = Program::default();
    program.task(&[output(0)]).generation = 1;
    assert_eq!(writers(program.task(&[input(0)]), 1), []);
}

#[test]
fn without_addresses_a_window_is_found_in_the_output_that_holds_it() {
    let mut program = Program::without_addresses();
    program.task(&[input(0), output(1)]).task(&[input(2), output(3)]);
    program.task(&[(Role::Input, 1, view(1, &[2, 2], &[4, 1]))]);
    assert_eq!(writers(&mut program, 2), [(0, Evidence::Content)]);
}

#[test]
fn reads_of_a_growing_cache_share_their_sets_of_writers() {
    let mut program = Program::keeping(Keep::Nothing);
    let steps = 256;
    for step in 0..steps {
        program.after(&[]).task(&[(Role::Output, 0, view(step.into(), &[1], &[1]))]);
        program.after(&[]).task(&[(Role::Input, 0, view(0, &[step + 1], &[1]))]);
    }
    let flow = program.flow();
    assert_eq!(flow.writers(TaskId(511), Slot::default()).len(), 256);
    let mut unions = std::collections::HashSet::new();
    let mut nothing = |_| {};
    for access in flow.accesses.iter() {
        flow.sets.walk(access.past, &mut |set| unions.insert(set), &mut nothing);
    }
    assert!(unions.len() <= 256 * 8, "{} unions", unions.len());
}

#[test]
fn a_read_past_what_can_be_compared_is_skipped_and_never_called_the_same() {
    let mut program = Program::default();
    program.task(&[(Role::Output, 0, view(0, &[5000], &[2]))]);
    let flow = program.poke(0, 2, 7.0).task(&[input(0)]).flow();
    let held = flow.compare(AccessIx::new(1), &[AccessIx::new(0)], &mut Default::default());
    assert_eq!(held.unwrap(), Held::Skipped);
}
