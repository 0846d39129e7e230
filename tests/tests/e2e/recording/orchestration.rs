//! The simulator as a library: marks, blocks, lanes, buffers' lives and hooks.

use std::sync::Arc;

use argtape::kernel::Kernel;
use argtape::sim::{
    self, Arg, CoreKind, Error, Level, Orchestrator, Platform, RunConfig, RunReport,
    enable_dump_tensor_selective,
};
use argtape::steer::{Hooks, Outcome, Point};
use argtape::{DType, Run, TaskId};

use super::ints;

/// Runs `orchestration` with func 0 doing nothing, and funcs 1 (cube) and 2 (vector) writing, after a
/// barrier, their block's number plus one to their own element of slot 0.
fn record<T>(
    edit: impl FnOnce(&mut RunConfig),
    orchestration: impl FnMut(&mut Orchestrator<'_>) -> Result<T, Error>,
) -> (Result<(RunReport, Option<T>), Error>, Run) {
    let dir = tempfile::tempdir().unwrap();
    let mut config = RunConfig::recording(dir.path().join("t"));
    edit(&mut config);
    let mut simulator = sim::simulator(config).unwrap();
    let own = Kernel::from_fn(|args| {
        args.barrier();
        args.tensor::<i32>(0)
            .set(3 * args.block_index() as usize + args.lane() as usize, args.block_index() as i32 + 1);
    });
    simulator.add_kernel(0, "idle", CoreKind::Aiv, Kernel::from_fn(|_| {})).unwrap();
    simulator.add_kernel(1, "cube", CoreKind::Aic, own.clone()).unwrap();
    simulator.add_kernel(2, "vector", CoreKind::Aiv, own).unwrap();
    (simulator.run(orchestration), argtape::open(dir.path().join("t")).unwrap().runs()[0].clone())
}

fn slots_with_values(run: &Run, task: u64) -> Vec<u16> {
    let records = run.records(TaskId(task)).unwrap();
    records
        .iter()
        .filter(|record| record.scalar().is_some() || run.read(record).is_ok())
        .map(|record| record.slot.get())
        .collect()
}

#[test]
fn selective_mode_turns_a_full_dump_into_marks_and_changes_no_other_level() {
    enable_dump_tensor_selective();
    let cases: [(u8, bool, u8, [&[u16]; 3]); 5] = [
        (2, false, 2, [&[0, 2, 1], &[0, 2, 1], &[0, 2, 1]]),
        (2, true, 1, [&[], &[0, 2], &[0, 2, 1]]),
        (1, false, 1, [&[], &[0, 2], &[0, 2, 1]]),
        (3, true, 3, [&[2], &[0, 2], &[0, 2, 1]]),
        (0, true, 0, [&[], &[], &[]]),
    ];
    for (level, selective, final_level, expected) in cases {
        let (result, run) = record(
            |config| config.dump = Level::from_number(level).unwrap().into(),
            |run| {
                selective.then(enable_dump_tensor_selective);
                let x = run.zeros("x", DType::Int32, &[2])?;
                let y = run.zeros("y", DType::Int32, &[2])?;
                let arg = Arg::new().input(&x).output(&y).scalar(7);
                assert!(
                    arg.clone().dump([(&x.at(0)?).into()]).is_err() && arg.clone().dump([3.into()]).is_err()
                );
                run.submit(&[0], &arg)?;
                run.submit(&[0], &arg.clone().dump([(&x).into()])?.dump([2.into()])?)?;
                run.submit(&[0], &arg.dump([])?.dump([(&x).into()])?)
            },
        );
        assert!(result.unwrap().0.is_clean());
        assert_eq!([0, 1, 2].map(|task| slots_with_values(&run, task)), expected, "level {level}");
        assert_eq!(run.meta().config.as_ref().unwrap().level.number(), final_level);
    }
}

#[test]
fn more_marked_tasks_than_the_table_holds_lose_no_mark() {
    let (result, run) = record(
        |config| config.dump = Level::Partial.into(),
        |run| {
            (0..20_000).try_for_each(|task: u32| {
                run.submit(&[0], &Arg::new().scalar(0).scalar(task).dump([1.into()])?).map(drop)
            })
        },
    );
    assert!(result.unwrap().0.is_clean());
    assert_eq!(run.summary().counts.records, 20_000);
}

#[test]
fn a_mixed_task_of_many_blocks_runs_at_once_and_records_each_slot_once() {
    for (platform, blocks) in [(Platform::A2a3, 24), (Platform::A5, 36)] {
        let (result, run) = record(
            |config| config.platform = platform,
            |run| {
                let outs = [
                    run.zeros("a", DType::Int32, &[blocks, 3])?,
                    run.zeros("b", DType::Int32, &[blocks, 3])?,
                ];
                outs.iter().try_for_each(|out| {
                    run.submit(&[2, 1, 2], &Arg::new().inout(out).blocks(blocks)).map(drop)
                })?;
                run.wait()?;
                outs[1].read()
            },
        );
        let expected: Vec<i32> = (1..=blocks as i32).flat_map(|block| [block; 3]).collect();
        assert_eq!(ints(result.unwrap().1.unwrap().bytes()), expected);
        let task = run.task(TaskId(0)).unwrap().unwrap();
        let records = run.records(TaskId(0)).unwrap();
        assert_eq!(
            (task.blocks, task.funcs().map(|func| func.get()).collect::<Vec<_>>()),
            (Some(blocks), vec![1, 2, 2])
        );
        assert_eq!(
            records.iter().map(|record| ints(&run.read(record).unwrap())).collect::<Vec<_>>(),
            [vec![0; expected.len()], expected]
        );
    }
}

#[test]
fn a_reused_address_is_a_new_buffer_with_no_dependency_on_the_old() {
    let (result, run) = record(
        |_| {},
        |run| {
            for _ in 0..20 {
                let scratch = run.zeros("", DType::Int32, &[3])?;
                run.submit(&[2], &Arg::new().inout(&scratch))?;
                run.wait()?;
            }
            Ok(())
        },
    );
    assert!(result.unwrap().0.is_clean());
    let first = |task| run.records(TaskId(task)).unwrap().remove(0);
    let buffers: std::collections::BTreeSet<_> =
        (0..20).map(|task| first(task).tensor().unwrap().buffer.unwrap().identity()).collect();
    assert!(buffers.len() == 20 && buffers.iter().any(|&(_, generation)| generation > 0));
    assert!((0..20).all(|task| ints(&run.read(&first(task)).unwrap()) == [0; 3]));
    assert!(run.tasks().unwrap().iter().all(|task| task.deps.as_deref() == Some(&[])));
}

#[test]
fn a_rust_kernel_that_panics_stops_the_run_and_is_named() {
    let (result, run) = record(
        |_| {},
        |run| {
            let short = run.zeros("short", DType::Int32, &[1])?;
            run.submit(&[0], &Arg::new().output(&short))?;
            run.submit(&[2], &Arg::new().output(&short))
        },
    );
    let stop = result.unwrap().0.stop.unwrap();
    assert_eq!(
        (stop.kind, stop.task, run.summary().counts.unfinished),
        (sim::StopKind::Crashed, Some(TaskId(1)), 1)
    );
}

#[test]
fn hooks_move_or_refuse_a_device_buffer_and_an_impossible_answer_is_an_error() {
    let steered = |hooks: Hooks| {
        record(
            |config| config.steer = Some(Arc::new(hooks)),
            |run| {
                let x = run.zeros("x", DType::Int32, &[4])?;
                run.submit(&[0], &Arg::new().input(&x))?;
                Ok(x.addr())
            },
        )
    };
    let (moved, run) = steered(Hooks::new().on_request(Point::Alloc, |_, request| request.offset = 4));
    assert_eq!(moved.unwrap().1.unwrap().0 % 64, 4);
    assert!(run.meta().notes[0].contains("injected"));

    let (refused, run) =
        steered(Hooks::new().on_outcome(Point::Alloc, |_, _, outcome| *outcome = Outcome::Refused));
    assert!(matches!(refused, Err(Error::OutOfMemory { injected: true, .. })));
    assert!(run.summary().complete && run.meta().notes[0].contains("injected"));

    for point in [Point::Alloc, Point::Arena] {
        let elsewhere = Outcome::Granted { addr: 8, bytes: 1 << 40 };
        let (impossible, _) =
            steered(Hooks::new().on_outcome(point, move |_, _, outcome| *outcome = elsewhere));
        assert!(matches!(impossible, Err(Error::Steering(_))));
    }
}
