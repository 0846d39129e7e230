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

use std::path::{Path, PathBuf};

pub use argtape_replay::{
    Against, Argument, Error, FirstBad, Inputs, Kernels, Options, Outputs, Override, PackOptions, Packed,
    Reference, Report, Shard, Target, TaskReport, Verdict, debug, pack, replay, verify,
};

use crate::analysis::{self, Mapping};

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
