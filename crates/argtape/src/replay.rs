//! Run recorded tasks again and judge them.
//!
//! The examples use the [two tapes](crate#the-examples-tapes) of the other modules. [`pack`] cuts a task out of a
//! capture, and [`replay`] makes a regression test of it:
//!
//! ```
//! # let _folder = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests/tapes.rs"));
//! use argtape::kernel::Kernel;
//! use argtape::replay::{Kernels, Options, PackOptions, pack, replay};
//! use argtape::{Filter, Progress, TaskId};
//!
//! let mut options = PackOptions::default();
//! let progress = Progress::default();
//! options.filter = Filter::task(TaskId(0));
//! pack(&argtape::open("good.tape")?, "abs.tape", &options, &progress)?;
//!
//! let abs = Kernel::from_fn(|args| args.tensor(1).write(args.tensor::<f32>(0).iter().map(f32::abs)));
//! let kernels = Kernels::new().with("abs", abs);
//! replay(&argtape::open("abs.tape")?, &kernels, &Options::default(), &progress)?.assert_passed();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`verify`] runs no kernel. It judges the recorded outputs by those that your function computes:
//!
//! ```
//! # let _folder = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests/tapes.rs"));
//! use argtape::numeric::Array;
//! use argtape::replay::{Inputs, Options, Outputs, verify};
//!
//! let mut abs = |inputs: &Inputs<'_>| -> Outputs {
//!     let x = inputs.tensor(0).ok_or("slot 0 is no input")?;
//!     let y = Array::from_f64(x.dtype(), x.shape(), x.values().map(|x| x.to_f64().abs()));
//!     Ok(vec![(1, y.map_err(|error| error.to_string())?)])
//! };
//! let mut options = Options::default();
//! options.filter.funcs.push("abs".parse()?);
//! let report = verify(&argtape::open("bug.tape")?, &mut abs, &options, &Default::default())?;
//! assert_eq!(report.first_bad.unwrap().task, argtape::TaskId(0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::path::Path;

pub use argtape_replay::{
    Argument, Basis, Call, Error, FirstBad, InputTensors, Inputs, Judgement, Kernels, Matched, Measured,
    OperatorJudge, Options, Outputs, Override, PackOptions, Packed, Reference, Region, Report, Shard,
    Supplied, Target, TaskReport, Unjudged, Verdict, debug, has_operators, judge_operators, open_kernel,
    pack, replay, replay_indexed, verify, verify_indexed,
};

use crate::Capture;
use crate::kernel::{Kernel, Toolchain};
use crate::sim::Scene;

/// The kernels of a scene's `[[kernel]]` tables, of simpler's `callable.bin`, of pypto's `kernel_config.py`, or of a
/// folder.
///
/// Unless a folder has a `kernel_config.py`, its files are named by func id or by a kernel's name in `capture`, as `3.c`, `func_3.so` and
/// `softmax.cpp` are. They win over a `callable.bin` there.
pub fn open_kernels(
    path: impl AsRef<Path>,
    capture: &Capture,
    toolchain: &Toolchain,
) -> crate::Result<Kernels> {
    let path = path.as_ref();
    if path.is_dir() {
        return Ok(argtape_replay::kernels_in_folder(path, capture, toolchain)?);
    }
    if path.is_file() && Kernel::is_kernel_file(path) {
        let path = path.display();
        return Err(crate::Error::Usage(format!("{path} is one kernel; say which with --kernel ID=PATH")));
    }
    if path.extension().is_some_and(|end| end.eq_ignore_ascii_case("py")) {
        return Ok(argtape_replay::kernels_of_config(path, capture, toolchain)?);
    }
    if Kernel::is_callable_file(path) {
        return Ok(Kernel::open_callable(path, toolchain)?.into_iter().collect());
    }
    Ok(Scene::open(path)?.build_kernels(toolchain)?.into_iter().collect())
}
