mod evidence;
mod host;
mod rounding;

use argtape_abi::{Role, Scalar, Stage, TaskId};
use proptest::prelude::*;

use super::*;
use argtape_flow::testing::{Arg, Keep, Program, inout, input, output, view};

fn compare(a: &mut Program, b: &mut Program) -> Diff {
    diff(&a.capture(), &b.capture(), &DiffOptions::default(), &Progress::default()).unwrap()
}

fn tasks(found: &[Divergence]) -> Vec<u64> {
    found.iter().map(|found| found.site.task.0).collect()
}

fn first(diff: &Diff) -> Option<(u64, u16, Stage)> {
    diff.first.as_ref().map(|first| (first.site.task.0, first.slot.get(), first.stage))
}

fn spoil(values: &mut [Vec<f32>]) {
    values.last_mut().unwrap()[0] += 3.0;
}

/// One or two strided inputs, then an output or an in-out, in six buffers.
fn any_task() -> impl Strategy<Value = Vec<Arg>> {
    let place = || {
        (0..6u64, 0..3u64, 1..3u32)
            .prop_map(|(buffer, offset, step)| (buffer, view(offset * 4, &[2, 2], &[2 * step, step])))
    };
    (prop::collection::vec(place(), 1..3), place(), any::<bool>()).prop_map(
        |(inputs, (buffer, view), reads)| {
            let last = (if reads { Role::Inout } else { Role::Output }, buffer, view);
            inputs.into_iter().map(|(buffer, view)| (Role::Input, buffer, view)).chain([last]).collect()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: proptest::test_runner::RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]
    #[test]
    fn one_fault_planted_in_a_random_graph_is_the_one_cause(
        graph in prop::collection::vec(any_task(), 1..30),
        faulty: prop::sample::Index,
        swaps in prop::collection::vec(any::<prop::sample::Index>(), 0..60),
        keep in prop::sample::select(vec![Keep::Bytes, Keep::Fingerprint]),
    ) {
        let faulty = faulty.index(graph.len());
        // B has other ids and addresses, and another of the orders that the buffers allow.
        let mut order: Vec<usize> = (0..graph.len()).collect();
        for at in swaps.iter().map(|at| at.index(graph.len())).filter(|at| at + 1 < graph.len()) {
            let clash = |x: &Arg| graph[order[at + 1]].iter().any(|y| x.1 == y.1 && (x.0.writes() || y.0.writes()));
            if !graph[order[at]].iter().any(clash) {
                order.swap(at, at + 1);
            }
        }
        let run = |order: &[usize], base, faulty| {
            let mut program = Program::keeping(keep);
            program.base = base;
            for &task in order {
                program.task_with(&graph[task], |values| if Some(task) == faulty { spoil(values) });
            }
            program
        };
        let good = || run(&(0..graph.len()).collect::<Vec<_>>(), 0, None);
        prop_assert!(compare(&mut good(), &mut run(&order, 1000, None)).equal);
        let found = compare(&mut good(), &mut run(&order, 1000, Some(faulty)));
        prop_assert_eq!(tasks(&found.causes), [faulty as u64]);
        prop_assert_eq!(first(&found), Some((faulty as u64, graph[faulty].len() as u16 - 1, Stage::After)));
        prop_assert!(found.inputs.is_empty() && found.only_in_a.is_empty());
    }
}

/// Three tasks in a row, the second of which is `change`d.
fn chain(mut program: Program, change: fn(&mut [Vec<f32>])) -> Program {
    program
        .task(&[input(0), output(1)])
        .task_with(&[input(1), output(2)], change)
        .task(&[input(2), output(3)]);
    program
}

fn with(set: impl Fn(&mut Program)) -> Program {
    let mut program = Program::default();
    set(&mut program);
    program
}

#[test]
fn a_cause_is_found_without_addresses_or_dependencies() {
    let blind = Program::without_addresses;
    let found = compare(&mut chain(blind(), |_| {}), &mut chain(blind(), spoil));
    assert_eq!((tasks(&found.causes), found.follows.len()), (vec![1], 1));
}

#[test]
fn junk_in_an_inout_is_no_difference_until_what_is_written_differs() {
    let run = |junk: f32, written: f32| {
        let mut program = Program::default();
        program
            .poke(1, 7, junk)
            .task_with(&[input(0), inout(1)], |values| (values[1][0], values[1][7]) = (written, junk));
        program.task_with(&[input(1), output(2)], |values| values[1].fill(1.0));
        program
    };
    assert!(compare(&mut run(5.0, 1.0), &mut run(f32::NAN, 1.0)).equal);
    let found = compare(&mut run(5.0, 1.0), &mut run(6.0, 2.0));
    assert_eq!(tasks(&found.causes), [0]);
    assert!(found.causes[0].possible_reasons[0].contains("no recorded producer"));
    assert_eq!(found.causes[0].slots[0].difference.as_ref().unwrap().comparison.wrong, 1);
}

#[test]
fn other_inputs_or_scalars_are_no_cause() {
    let found = compare(
        &mut chain(Program::default(), |_| {}),
        &mut chain(with(|program| _ = program.poke(0, 2, 9.0)), |_| {}),
    );
    assert_eq!((first(&found), found.causes.len(), found.follows.len()), (Some((0, 0, Stage::Before)), 0, 2));
    assert!(found.headline().contains("own inputs differ"));

    let run = |scalar: Scalar| chain(with(|program| program.scalar = Some(scalar)), |_| {});
    assert_eq!(
        first(&compare(&mut run(1e-6f32.into()), &mut run(1e-5f32.into()))),
        Some((0, 2, Stage::Before))
    );
    // An address that makes no difference to any output is the allocator's choice.
    let [mut a, mut b] = [0x7f00_0000_1000u64, 0x7f00_0000_2000].map(|address| run(address.into()));
    assert!(compare(&mut a, &mut b).equal);
}

#[test]
fn what_reads_an_ignored_output_is_never_a_cause() {
    let run = |change: fn(&mut [Vec<f32>])| {
        let mut program = Program::default();
        program.task_with(&[input(0), output(1), output(2)], change).task(&[input(2), output(3)]).capture()
    };
    let mut options = DiffOptions::default();
    options.rules.ignore("3:2").unwrap();
    let against = |change| diff(&run(|_| {}), &run(change), &options, &Progress::default()).unwrap();
    let found = against(spoil);
    assert_eq!((first(&found), tasks(&found.causes)), (Some((1, 0, Stage::Before)), vec![]));
    let found = against(|values| (values[1][0], values[2][0]) = (9.0, 9.0));
    assert_eq!((tasks(&found.causes), found.inputs.len(), found.follows.len()), (vec![0], 0, 1));
}

#[test]
fn an_extra_task_is_named_and_the_others_still_pair() {
    let mut b = Program::default();
    b.task(&[input(7), output(8)]);
    let found = compare(&mut chain(Program::default(), |_| {}), &mut chain(b, spoil));
    assert_eq!(found.only_in_b.iter().map(|site| site.task.0).collect::<Vec<_>>(), [0]);
    assert_eq!((tasks(&found.causes), found.causes[0].task_in_b), (vec![1], Some(TaskId(2))));
}

#[test]
fn a_step_that_does_nothing_does_not_shift_the_pairing() {
    let run = |skipped| {
        let mut program = Program::default();
        for step in 0..6 {
            program.task_with(&[inout(0)], |values| {
                values[0].iter_mut().for_each(|value| *value -= if step == skipped { 0.25 } else { 0.0 })
            });
        }
        program
    };
    let found = compare(&mut run(9), &mut run(2));
    assert_eq!((tasks(&found.causes), found.follows.len()), (vec![2], 3));
}

#[test]
fn under_a_tolerance_the_first_error_and_its_growth_are_shown() {
    let run = |noise: f32| {
        let mut program = Program::default();
        program.task_with(&[input(0), output(1)], |values| values[1][0] += noise);
        program.task_with(&[input(1), output(2)], |values| values[1][0] *= 4.0).task(&[input(2), output(3)]);
        program
    };
    let found = compare(&mut run(0.0), &mut run(1e-6));
    assert!(found.equal);
    assert_eq!([found.first_error, found.largest_growth].map(|growth| growth.unwrap().site.task.0), [0, 1]);
}

#[test]
fn what_was_not_captured_or_is_damaged_is_never_equal() {
    let run = |keep| chain(Program::keeping(keep), |_| {});
    assert_eq!(compare(&mut run(Keep::Bytes), &mut run(Keep::Nothing)).verdict, Agreement::Unchecked);
    let mut b = run(Keep::Bytes);
    b.keep = Keep::Damage;
    let found = compare(run(Keep::Bytes).task(&[output(4)]), b.task(&[output(4)]));
    assert_eq!((found.verdict, found.compared.tensors, found.first), (Agreement::Damaged, 6, None));
}

#[test]
fn the_first_bad_rank_is_the_sender_and_a_missing_rank_is_said() {
    let ranks = |change: fn(&mut [Vec<f32>]), count: usize| {
        let mut sender = chain(Program::default(), change);
        let mut receiver = Program::default();
        for (at, value) in (0..).zip(sender.peek(&output(3))) {
            receiver.poke(0, at, value);
        }
        let runs = [receiver.task(&[inout(0)]).run().placed(0, 0), sender.run().placed(1, 0)];
        Capture::new("ranks", runs[..count].to_vec())
    };
    let against = |b| diff(&ranks(|_| {}, 2), &b, &DiffOptions::default(), &Progress::default()).unwrap();
    let found = against(ranks(spoil, 2));
    assert_eq!((tasks(&found.causes), found.first.unwrap().site.place.rank), (vec![1], Some(1)));
    let found = against(ranks(|_| {}, 1));
    assert!(!found.equal && found.headline().contains("rank 1 dispatch 0 is missing"));

    let why = crate::why(
        &ranks(|_| {}, 2),
        &crate::Question { rank: Some(0), ..Default::default() },
        &Progress::default(),
    )
    .unwrap();
    let producers: Vec<_> =
        why.producers.iter().map(|producer| (producer.site.place.rank, producer.site.task.0)).collect();
    assert_eq!(
        (producers, why.by),
        (vec![(Some(1), 2), (Some(1), 1), (Some(1), 0)], crate::Evidence::Content)
    );
}

#[test]
fn many_causes_are_all_listed_in_order_and_only_the_first_described() {
    let mut a = Program::default();
    let mut b = Program::default();
    for task in 0..1100 {
        let args = [input(2 * task), output(2 * task + 1)];
        if task % 100 == 50 {
            b.poke(2 * task, 0, 9.0);
        }
        a.scalar = Some(Scalar::from(task as i64));
        b.scalar = Some(Scalar::from(task as i64));
        a.task(&args);
        b.task_with(&args, spoil);
    }
    let found = compare(&mut a, &mut b);
    // That the inputs differ is said once.
    assert_eq!(tasks(&found.inputs), [50]);
    assert_eq!(tasks(&found.causes), (0..1100).filter(|task| task % 100 != 50).collect::<Vec<_>>());
    let is_described = |at: usize| !found.causes[at].slots.is_empty();
    assert!(is_described(900) && !is_described(1000));
}
