//! Records two tasks, then replays them against a kernel that is wrong for negative values.

use argtape::kernel::Kernel;
use argtape::replay::{Kernels, replay};
use argtape::sim::{self, Arg, CoreKind, RunConfig};
use argtape::{DType, TaskId, numeric::Array};

fn main() -> argtape::Result<()> {
    let map = |f: fn(f32) -> f32| {
        Kernel::from_fn(move |args| args.tensor::<f32>(1).write(args.tensor::<f32>(0).iter().map(f)))
    };
    let mut simulator = sim::simulator(RunConfig::recording("double.tape"))?;
    simulator.add_kernel(0, "double", CoreKind::Aiv, map(|x| 2.0 * x))?;
    let values = Array::from_f64(DType::Float32, &[2, 2], [1.0, 2.0, 3.0, -4.0])?;
    simulator.run(|run| {
        let x = run.upload("x", &values)?;
        let y = run.zeros("y", DType::Float32, &[2, 2])?;
        run.submit(&[0], &Arg::new().input(&x.at(0)?).output(&y.at(0)?))?;
        run.submit(&[0], &Arg::new().input(&x.at(1)?).output(&y.at(1)?))
    })?;

    let suspect = Kernels::new().with("double", map(|x| 2.0 * x.abs()));
    let report = replay(&argtape::open("double.tape")?, &suspect, &Default::default(), &Default::default())?;
    println!("{report}");
    assert_eq!(report.first_bad.map(|bad| bad.task), Some(TaskId(1)));
    Ok(())
}
