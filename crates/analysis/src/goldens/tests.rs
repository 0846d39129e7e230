use argtape_abi::{DType, Role, Scalar};
use argtape_flow::Index;
use argtape_flow::testing::{Arg, Keep, Program, input, output, view};
use argtape_model::Progress;
use argtape_numeric::Array;

use crate::diff::diff_goldens;
use crate::{Agreement, Diff, DiffOptions, Golden, Kind, Result, Status};

fn golden(name: &str, values: &[f32]) -> Golden {
    let values64 = values.iter().map(|&value| value.into());
    Golden::new(name, Array::from_f64(DType::Float32, &[values.len() as u64], values64).unwrap())
}

fn against(program: &mut Program, goldens: &[Golden], map: &[&str]) -> Result<Diff> {
    let mappings = map.iter().map(|map| map.parse()).collect::<Result<_>>()?;
    let options = DiffOptions { mappings, ..Default::default() };
    diff_goldens(&Index::new(&program.capture()), "goldens".as_ref(), goldens, &options, &Progress::default())
}

fn against_out(program: &mut Program, values: &[f32]) -> Diff {
    against(program, &[golden("out", values)], &[]).unwrap()
}

fn causes(diff: &Diff) -> Vec<u64> {
    diff.causes.iter().map(|cause| cause.site.task.0).collect()
}

fn suspects(diff: &Diff) -> Vec<u64> {
    diff.suspects.iter().map(|suspect| suspect.task.unwrap().0).collect()
}

fn whole(buffer: u64, len: u32) -> Arg {
    (Role::Input, buffer, view(0, &[len], &[1]))
}

fn tile(role: Role, buffer: u64, number: u64) -> Arg {
    (role, buffer, view(8 * number, &[8], &[1]))
}

fn spoil(values: &mut [Vec<f32>]) {
    values.last_mut().unwrap()[3] += 0.5;
}

/// Each of `numbers` is a task that writes that tile of buffer 9 from an input of the run.
fn tiles(numbers: &[u64], mut program: Program) -> Program {
    for &number in numbers {
        program.task(&[input(number), tile(Role::Output, 9, number)]);
    }
    program
}

#[test]
fn of_two_results_with_its_shape_a_golden_stands_for_the_one_with_its_values() {
    let two = |keep| {
        let mut program = Program::keeping(keep);
        program.task(&[input(0), output(1)]).task(&[input(2), input(5), output(3)]);
        program
    };
    let values = two(Keep::Bytes).peek(&output(1));
    let found = against_out(&mut two(Keep::Bytes), &values);
    assert_eq!((found.verdict, found.goldens[0].site.as_ref().unwrap().task.0), (Agreement::Equal, 0));
    let refusal = against(&mut two(Keep::Nothing), &[golden("out", &values)], &[]).unwrap_err().to_string();
    assert!(refusal.contains("--map 'out=0x1:2', --map 'out=0x0:1'"), "{refusal}");
    assert_eq!(
        causes(&against(&mut two(Keep::Bytes), &[golden("out", &values)], &["out=1:2"]).unwrap()),
        [1]
    );
    assert_eq!(against_out(&mut two(Keep::Bytes), &values[..5]).status(), Status::Unchecked);
}

#[test]
fn a_right_copy_of_a_wrong_result_does_not_pass_it() {
    let mut program = Program::default();
    program.task(&[input(0), output(1)]).task_with(&[input(0), output(2)], spoil);
    let right = golden("out", &program.peek(&output(1)));
    assert!(against(&mut program, &[right], &[]).unwrap_err().to_string().contains("fits 2 outputs"));
}

#[test]
fn every_writer_of_a_wrong_tile_is_a_cause_if_it_read_only_the_runs_inputs() {
    let mut values = tiles(&[0, 1, 2], Program::default()).peek(&whole(9, 24));
    assert!(against_out(&mut tiles(&[0, 1, 2], Program::default()), &values).equal);
    values[9] += 1.0;
    values[23] += 1.0;
    let found = against_out(&mut tiles(&[0, 1, 2], Program::default()), &values);
    assert_eq!((causes(&found), found.findings.len(), found.findings[0].count), (vec![1, 2], 1, 2));
}

#[test]
fn tiles_are_placed_by_their_offsets_where_there_are_no_addresses() {
    let hidden = |numbers: &[u64]| tiles(numbers, Program::without_addresses());
    let mut values = hidden(&[0, 1, 2]).peek(&whole(9, 24));
    assert!(against_out(&mut hidden(&[0, 1, 2]), &values).equal);
    assert_eq!(against_out(&mut hidden(&[0, 1]), &values).status(), Status::Unchecked);
    assert!(against_out(&mut hidden(&[0]), &values).notes.concat().contains("--enable-dep-gen"));
    values[9] += 1.0;
    let found = against_out(&mut hidden(&[0, 1, 2]), &values);
    assert_eq!((causes(&found), suspects(&found)), (vec![], vec![1]));
}

#[test]
fn a_tile_that_no_task_writes_is_a_finding_unless_a_record_shows_it_right() {
    let mut values = tiles(&[0, 1, 2], Program::default()).peek(&whole(9, 24));
    let sized = || {
        let mut program = Program::default();
        program.sizes.insert(9, 24 * 4);
        program
    };
    for written in [[0, 1], [0, 2], [1, 2]] {
        let found = against_out(&mut tiles(&written, sized()), &values);
        assert_eq!((found.status(), found.findings[0].kind), (Status::Found, Kind::Unwritten));
        assert_eq!((found.goldens[0].unwritten, causes(&found), suspects(&found)), (8, vec![], vec![]));
    }

    let of_unknown_size = against_out(&mut tiles(&[0, 1], Program::default()), &values);
    assert_eq!(of_unknown_size.status(), Status::Unchecked);

    let cache = || {
        let mut program = sized();
        program.task(&[whole(9, 24), output(7)]);
        tiles(&[0, 1], program)
    };
    assert!(against_out(&mut cache(), &cache().peek(&whole(9, 24))).equal);
    assert_eq!(against_out(&mut cache(), &values).goldens[0].unwritten, 8);

    values[16..].fill(0.0);
    assert_eq!(against_out(&mut tiles(&[0, 1], sized()), &values).status(), Status::Unchecked);
}

#[test]
fn the_last_writer_is_a_cause_only_once_a_golden_vouches_for_its_input() {
    let chain = |faulty: u64| {
        let mut program = Program::default();
        for task in 0..3 {
            program.task_with(&[input(task), output(task + 1)], |values| {
                if task == faulty {
                    spoil(values)
                }
            });
        }
        program
    };
    let of = |buffer: u64| golden(&format!("b{buffer}"), &chain(9).peek(&output(buffer)));
    let found = against(&mut chain(2), &[of(3)], &[]).unwrap();
    assert_eq!((found.verdict, causes(&found), suspects(&found).len()), (Agreement::Differs, vec![], 3));
    assert_eq!(causes(&against(&mut chain(2), &[of(2), of(3)], &[]).unwrap()), [2]);

    let found = against(&mut chain(1), &[of(1), of(3)], &["b1=0:1"]).unwrap();
    assert_eq!((causes(&found), suspects(&found)), (vec![], vec![1, 2]));
    let found = against(&mut chain(0), &[of(1), of(3)], &["b1=0:1"]).unwrap();
    assert_eq!((causes(&found), suspects(&found), found.follows[0].task.0), (vec![0], vec![], 2));
}

#[test]
fn a_wrong_element_of_a_shared_in_out_goes_to_the_task_that_changed_it() {
    for is_ordered in [true, false] {
        let shared = |faulty: usize| {
            let mut program = Program::default();
            for own in 0..4 {
                let all = (Role::Inout, 9, view(0, &[32], &[1]));
                let before = program.peek(&all);
                if !is_ordered {
                    program.after(&[]);
                }
                program.task_with(&[input(own as u64), all], |values| {
                    values[1] = before.clone();
                    values[1][8 * own..][..8].fill(if own == faulty { 7.0 } else { 2.0 + own as f32 });
                });
            }
            program
        };
        let values = shared(9).peek(&whole(9, 32));
        assert!(against_out(&mut shared(9), &values).equal);
        let found = against_out(&mut shared(1), &values);
        let writers: Vec<u64> = found.goldens[0].wrong_writers.iter().map(|site| site.task.0).collect();
        assert_eq!((writers, [causes(&found), suspects(&found)].concat()[0]), (vec![1], 1), "{is_ordered}");
    }
}

/// Six chains of four tasks, each of which ends in one tile. `change` may alter a task's scalar or values.
fn chains(scalar: impl Fn(u64) -> i64, change: impl Fn(u64, &mut [Vec<f32>])) -> Program {
    let mut program = Program::default();
    for task in 0..24 {
        let chain = task / 4;
        let link = task % 4;
        let last = if link == 3 { tile(Role::Output, 9, chain) } else { output(101 + task) };
        let mut args = vec![input(100 + task); link as usize + 1];
        args.push(last);
        program.scalar = Some(Scalar::from(scalar(task)));
        program.task_with(&args, |values| change(task, values));
    }
    program
}

#[test]
fn suspects_feed_the_wrong_elements_and_the_one_unlike_its_siblings_leads() {
    let values = chains(|_| 1, |_, _| {}).peek(&whole(9, 48));
    for faulty in 8..12 {
        let spoil_it = |task, values: &mut [Vec<f32>]| {
            if task == faulty {
                spoil(values)
            }
        };
        let found = against_out(&mut chains(|task| i64::from(task != faulty), spoil_it), &values);
        let mut ranked = suspects(&found);
        assert_eq!(ranked[0], faulty);
        assert!(found.suspects[0].message.contains("has a value of 0, where 1 is usual"), "{found}");
        ranked.sort_unstable();
        assert_eq!(ranked, [8, 9, 10, 11]);

        let blow_up = |task, values: &mut [Vec<f32>]| {
            if task == faulty {
                for value in values.last_mut().unwrap().iter_mut() {
                    *value *= 1000.0;
                }
            }
        };
        assert_eq!(suspects(&against_out(&mut chains(|_| 1, blow_up), &values))[0], faulty);
    }
}

#[test]
fn a_fingerprint_that_rounding_could_explain_is_no_finding() {
    let printed = || {
        let mut program = Program::keeping(Keep::Fingerprint);
        program.task(&[input(0), output(1)]);
        program
    };
    let mut values = printed().peek(&output(1));
    assert_eq!(against_out(&mut printed(), &values).status(), Status::NothingFound);
    values[2] = values[2].next_up();
    assert_eq!(against_out(&mut printed(), &values).status(), Status::Unchecked);
    values[2] = 50.0;
    assert_eq!(against_out(&mut printed(), &values).status(), Status::Found);
}

#[test]
fn a_pass_under_a_ratio_rule_gives_its_outliers_and_their_budget() {
    let mut options = DiffOptions::default();
    options.rules.add("ratio_allclose").unwrap();
    let outliers = |wrong: usize| {
        let half = |number: u64| (Role::Output, 9, view(500 * number, &[500], &[1]));
        let mut program = Program::default();
        program.task_with(&[half(0)], |values| values[0].fill(1.0)).task_with(&[half(1)], |values| {
            values[0].fill(1.0);
            values[0][..wrong].fill(2.0);
        });
        let index = Index::new(&program.capture());
        let goldens = [golden("out", &[1.0; 1000])];
        let found =
            diff_goldens(&index, "goldens".as_ref(), &goldens, &options, &Progress::default()).unwrap();
        let listed = found.outliers.iter().map(|it| (it.site.task.0, it.wrong, it.allowed, it.elements));
        (found.equal, listed.collect::<Vec<_>>())
    };
    assert_eq!(outliers(0), (true, vec![]));
    assert_eq!(outliers(3), (true, vec![(1, 3, 5, 1000)]));
    assert_eq!(outliers(6), (false, vec![]));
}
