//! The kernels that `--kernels`, `--kernel` and `--cflags` name.

use std::path::PathBuf;

use argtape_model::KernelRef;

use crate::Capture;
use crate::kernel::{Kernel, Toolchain};
use crate::replay::{Kernels, open_kernels};

/// A single kernel wins over one in a list.
pub(super) fn load(
    lists: &[PathBuf],
    singles: &[(KernelRef, PathBuf)],
    cflags: &[String],
    capture: &Capture,
) -> crate::Result<Kernels> {
    let toolchain = Toolchain::default().with_flags(&cflags.join(" "))?;
    let mut kernels = Kernels::new();
    for path in lists {
        kernels.append(open_kernels(path, capture, &toolchain)?);
    }
    for (func, path) in singles {
        kernels.insert(func, Kernel::open_with(path, &toolchain)?);
    }
    Ok(kernels)
}
