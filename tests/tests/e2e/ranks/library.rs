//! Ranks and windows from Rust.

use argtape::DType;
use argtape::kernel::{Args, Kernel, Until, Update};
use argtape::sim::{self, Arg, CoreKind, Error, Orchestrator, RunConfig, Simulator, Tensor};

fn simulator(kernel: impl Fn(&Args<'_>) + Send + Sync + 'static) -> Simulator {
    let mut simulator = sim::simulator(RunConfig::default()).unwrap();
    simulator.add_kernel(0, "", CoreKind::Aiv, Kernel::from_fn(kernel)).unwrap();
    simulator
}

fn one_task(run: &mut Orchestrator<'_>) -> Result<Tensor, Error> {
    let data = run.window("data", DType::Float32, &[4, 2])?;
    let flag = run.window("flag", DType::Int32, &[1])?;
    run.submit(&[0], &Arg::new().inout(&data.view(1, &[4], &[2])?).inout(&flag))?;
    Ok(data)
}

#[test]
fn every_rank_adds_into_a_column_of_the_first() {
    let simulator = simulator(|args| {
        let column = args.window::<f32>(0);
        let flag = args.window::<i32>(1);
        column.peer(0).put(0, &[args.rank() as f32 + 0.5; 4], Update::Add);
        args.fence();
        flag.peer(0).notify(0, 1, Update::Add);
        if args.rank() == 0 {
            flag.wait(0, args.rank_count() as i32, Until::Equal);
            assert_eq!((column.get(1, 2), column.load(3)), (vec![8.0; 2], 8.0));
            column.store(0, -1.0);
            column.cacheinvalid(&[1], &[0]);
            args.fence();
        }
    });
    let (report, windows) = simulator.run_ranks(4, one_task).unwrap();
    assert_eq!(report.to_string(), "Ran 4 tasks on 4 ranks of a2a3. Nothing was recorded.");
    let expected = [0.0, -1.0, 0.0, 8.0, 0.0, 8.0, 0.0, 8.0f32].map(f32::to_le_bytes);
    assert_eq!(windows.unwrap()[0].read().unwrap().bytes(), expected.as_flattened());
}

#[test]
fn an_error_in_one_orchestration_ends_the_ranks_that_wait_for_it() {
    let simulator = simulator(|args| args.window::<i32>(1).wait(0, 1, Until::AtLeast));
    let other_shape = |run: &mut Orchestrator<'_>| match run.rank() {
        1 => run.window("data", DType::Float32, &[3]),
        _ => one_task(run),
    };
    let error = simulator.run_ranks(3, other_shape).unwrap_err().to_string();
    assert!(error.contains("every rank makes the same windows"), "{error}");
}

#[test]
fn a_window_that_a_peer_never_makes_is_refused() {
    let simulator = simulator(|args| _ = args.window::<f32>(0).peer(1));
    let (report, values) =
        simulator.run_ranks(2, |run| (run.rank() == 0).then(|| one_task(run)).transpose()).unwrap();
    assert!(values.is_none());
    assert!(report.stop.unwrap().message.contains("rank 1 has not made window 0"));
}
