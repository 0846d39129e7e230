//! The kernels that `--kernels` and `--kernel` name, and how they are built.

use std::path::PathBuf;

use argtape_model::KernelRef;

use crate::Capture;
use crate::kernel::Toolchain;
use crate::replay::{Kernels, open_kernel, open_kernels};

/// How sources are built.
#[derive(Debug, clap::Args)]
pub(super) struct BuildFlags {
    /// Compiler flags, after -O2 -g -ffp-contract=off; CC and CXX name the compilers
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    pub cflags: Vec<String>,
    /// A checkout of simpler, or its simpler_setup package: C++ kernels are built as it builds them, with pto-isa
    #[arg(long, value_name = "DIR")]
    pub simpler: Option<PathBuf>,
}

impl BuildFlags {
    pub fn toolchain(&self) -> crate::Result<Toolchain> {
        let mut toolchain = Toolchain::default().with_flags(&self.cflags.join(" "))?;
        toolchain.simpler = self.simpler.clone();
        Ok(toolchain)
    }
}

/// A single kernel wins over one in a list.
pub(super) fn load(
    lists: &[PathBuf],
    singles: &[(KernelRef, PathBuf)],
    build: &BuildFlags,
    capture: &Capture,
) -> crate::Result<Kernels> {
    let toolchain = build.toolchain()?;
    let mut kernels = Kernels::new();
    for path in lists {
        kernels.append(open_kernels(path, capture, &toolchain)?);
    }
    for (func, path) in singles {
        kernels.insert(func, open_kernel(path, func, capture, &toolchain)?);
    }
    Ok(kernels)
}
