//! The flags that name kernels and their inputs, and say how kernels are built.

use std::path::PathBuf;

use argtape_model::KernelRef;

use super::pairs::{KERNEL, pair};
use crate::Capture;
use crate::kernel::Toolchain;
use crate::replay::{InputTensors, Kernels, open_kernel, open_kernels};

// Not a doc comment: clap would take it as the summary of each command that flattens this.
#[derive(Debug, clap::Args)]
pub(super) struct KernelFlags {
    /// The .so, .c or .cpp to replay a func id or a kernel's name with; repeatable, and wins over --kernels
    #[arg(long, value_name = "ID=PATH", value_parser = pair::<KernelRef, PathBuf>(KERNEL))]
    pub kernel: Vec<(KernelRef, PathBuf)>,
    /// A scene, pypto's build folder, simpler's callable.bin, or a folder of files named by id or kernel name; repeatable
    #[arg(long, value_name = "FILE|DIR")]
    pub kernels: Vec<PathBuf>,
    /// The run's inputs and weights, for tasks whose records lack them [default: the folder's data/in]
    #[arg(long, value_name = "FILE|DIR")]
    pub inputs: Option<PathBuf>,
    #[command(flatten)]
    pub build: BuildFlags,
}

impl KernelFlags {
    pub fn names_any(&self) -> bool {
        !self.kernel.is_empty() || !self.kernels.is_empty()
    }

    /// A single kernel wins over one in a list.
    pub fn load(&self, capture: &Capture) -> crate::Result<Kernels> {
        let toolchain = self.build.toolchain()?;
        let mut kernels = Kernels::new();
        for path in &self.kernels {
            kernels.append(open_kernels(path, capture, &toolchain)?);
        }
        for (func, path) in &self.kernel {
            kernels.insert(func, open_kernel(path, func, capture, &toolchain)?);
        }
        Ok(kernels)
    }

    pub fn open_inputs(&self) -> crate::Result<Option<InputTensors>> {
        Ok(self.inputs.as_ref().map(InputTensors::open).transpose()?)
    }
}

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
