//! Run recorded tasks again and judge them.
//!
//! A tape from `argtape pack` makes a regression test:
//!
//! ```no_run
//! use argtape::replay::{Kernels, replay};
//!
//! let capture = argtape::open("tests/softmax.tape")?;
//! let kernels = Kernels::new().with("softmax", argtape::kernel::Kernel::open("kernels/softmax.c")?);
//! replay(&capture, &kernels, &Default::default(), &Default::default())?.assert_passed();
//! # Ok::<(), argtape::Error>(())
//! ```

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

pub use argtape_replay::{
    Against, Argument, Error, FirstBad, Inputs, Kernels, Options, Outputs, Override, PackOptions, Packed,
    Reference, Report, Shard, Target, TaskReport, Verdict, debug, pack, replay, verify,
};

use crate::Capture;
use crate::analysis::{self, Mapping};
use crate::kernel::{Kernel, Toolchain};
use crate::sim::Scene;

/// Adds the kernels of a scene's `[[kernel]]` tables, of simpler's `callable.bin`, or of a folder of
/// files that are named by func id or by a kernel's name in `capture`.
pub fn add_kernels(
    kernels: &mut Kernels,
    path: impl AsRef<Path>,
    capture: &Capture,
    toolchain: &Toolchain,
) -> crate::Result<()> {
    let path = path.as_ref();
    if path.is_dir() {
        return Ok(kernels.add_folder(path, capture, toolchain)?);
    }
    if path.is_file() && Kernel::is_kernel_file(path) {
        return Err(crate::Error::Usage(format!(
            "{} is one kernel; say which with --kernel ID=PATH",
            path.display()
        )));
    }
    let found = match is_callable(path) {
        true => Kernel::open_callable(path, toolchain)?,
        false => Scene::open(path)?.build_kernels(toolchain)?,
    };
    kernels.extend(found);
    Ok(())
}

/// The file has no magic number, but starts with a small 32-bit number, as no text does.
fn is_callable(path: &Path) -> bool {
    let mut start = [0; 4];
    let read = path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    read && start[1..] == [0; 3] || path.extension().is_some_and(|end| end.eq_ignore_ascii_case("bin"))
}

/// Opens a capture or goldens, whichever `path` is, to judge a chain by.
pub fn against(path: impl AsRef<Path>, mappings: Vec<Mapping>) -> crate::Result<Against> {
    let path = path.as_ref();
    if analysis::is_goldens(path) {
        return Ok(Against::Goldens(analysis::load_goldens(path)?, mappings));
    }
    if !mappings.is_empty() {
        return Err(crate::Error::Usage(format!(
            "--map places goldens, and {} is a capture",
            path.display()
        )));
    }
    Ok(Against::Capture(crate::open(path)?))
}

/// The tensor in a `.npy`, `.pt`, `.safetensors` or `.bin` file, in place of a recorded one.
pub fn tensor_file(path: impl Into<PathBuf>) -> Override {
    let path = path.into();
    Override::loaded(move |dtype, shape| Ok(crate::tensors::load_as(&path, dtype, shape)?))
}
