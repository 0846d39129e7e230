//! Replay as a library, inside a test binary.

use std::sync::Arc;
use std::time::Duration;

use argtape::numeric::Array;
use argtape::replay::{Inputs, Kernels, Options, Outputs, Verdict, replay, verify};
use argtape::steer::{Hooks, Outcome, Point};
use argtape::{DType, Progress, TaskId};

use super::*;

#[test]
fn a_pack_replays_in_five_lines() -> argtape::Result<()> {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y]);
    sandbox.run("pack run.tape --task 0 -o one.tape", 0);

    let capture = argtape::open(sandbox.path("one.tape"))?;
    let kernels = Kernels::new().with("k0", Kernel::open(sandbox.path("k0.c"))?);
    replay(&capture, &kernels, &Options::default(), &Progress::default())?.assert_passed();
    Ok(())
}

#[test]
fn a_closures_panic_or_hang_costs_one_task() {
    let sandbox = recorded(&[DOUBLE], &numbered(4));
    let kernel = Kernel::from_fn(|args| match args.scalar::<i64>(2) {
        1 => args.tensor(1).set(100, 0f32),
        2 => std::thread::sleep(Duration::from_secs(3600)),
        _ => args.tensor(1).write(args.tensor::<f32>(0).iter().map(|x| 2.0 * x)),
    });
    let capture = argtape::open(sandbox.path("run.tape")).unwrap();
    let mut options = Options::default();
    options.timeout = Duration::from_secs(2);
    options.jobs = Some(1);
    let report = replay(&capture, &Kernels::new().with(0, kernel), &options, &Progress::default()).unwrap();
    let verdicts: Vec<Verdict> = report.tasks.iter().map(|task| task.verdict).collect();
    assert_eq!(verdicts, [Verdict::Exact, Verdict::Crashed, Verdict::Timeout, Verdict::Exact]);
    assert!(report.to_string().contains("element 100 is outside shape [100]"), "{report}");
}

#[test]
fn a_hook_that_grants_foreign_memory_is_an_error() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y]);
    let capture = argtape::open(sandbox.path("run.tape")).unwrap();
    let mut options = Options::default();
    let hooks = Hooks::new().on_outcome(Point::Placement, |_, _, outcome| {
        *outcome = Outcome::Granted { addr: 1 << 40, bytes: 400 }
    });
    options.steer = Some(Arc::new(hooks));
    let error =
        replay(&capture, &Kernels::new().with(0, Kernel::from_fn(|_| {})), &options, &Progress::default())
            .unwrap_err();
    assert!(error.to_string().contains("outside what was allocated"), "{error}");
}

#[test]
fn a_reference_finds_the_wrong_task_and_its_own_errors_are_not_the_kernels() {
    let sandbox = recorded(&["EACH Y[i] = 2 * X[i] + (a[2] == 3 && i == 8);"], &numbered(5));
    let caller = std::thread::current().id();
    let mut reference = |inputs: &Inputs<'_>| -> Outputs {
        assert_eq!(std::thread::current().id(), caller);
        let doubled = inputs.tensor(0).unwrap().values().map(|x| 2.0 * x.to_f64());
        match inputs.scalar(2).unwrap().to_integer() {
            Some(1) => Err("division by zero".into()),
            Some(2) => Ok(vec![(1, Array::from_f64(DType::Float32, &[3], doubled.take(3)).unwrap())]),
            Some(4) => Ok(Vec::new()),
            _ => Ok(vec![(1, Array::from_f64(DType::Float64, &[10, 10], doubled).unwrap())]),
        }
    };
    let capture = argtape::open(sandbox.path("run.tape")).unwrap();
    let report = verify(&capture, &mut reference, &Options::default(), &Progress::default()).unwrap();
    let verdicts: Vec<_> =
        report.tasks.iter().map(|task| (task.verdict.to_string(), task.reference_failed)).collect();
    let expected = [
        ("exact", false),
        ("not-replayable", true),
        ("not-replayable", true),
        ("differs", false),
        ("unchecked", false),
    ];
    assert_eq!(verdicts, expected.map(|(verdict, failed)| (verdict.to_owned(), failed)));
    assert_eq!(report.first_bad.as_ref().unwrap().task, TaskId(3));
    assert!(
        ["first: [8]", "division by zero", "returned shape [3]"]
            .iter()
            .all(|words| report.to_string().contains(words)),
        "{report}"
    );
}
