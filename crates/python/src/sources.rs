//! The files that kernels are built from.

use std::path::{Path, PathBuf};

use argtape::kernel::{Kernel, Toolchain};
use argtape::replay::{Kernels, open_kernels};
use argtape::{Capture, Progress};
use argtape_model::KernelRef;
use pyo3::prelude::*;

use crate::keywords::parse;

/// Each is one kernel's file with its id or name, or a source of several with `None`. The later wins.
pub struct KernelSources(Vec<(Option<KernelRef>, PathBuf)>);

impl KernelSources {
    pub fn parse(given: Vec<(Option<Bound<'_, PyAny>>, PathBuf)>) -> PyResult<Self> {
        let named = |(func, path): (Option<Bound<'_, PyAny>>, _)| {
            Ok((func.map(|func| parse::<KernelRef>("kernels", &func)).transpose()?, path))
        };
        given.into_iter().map(named).collect::<PyResult<_>>().map(Self)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|(_, path)| path.as_path())
    }

    pub fn open(
        &self,
        cflags: &[String],
        capture: &Capture,
        progress: &Progress,
    ) -> argtape::Result<Kernels> {
        let toolchain = cflags.iter().try_fold(Toolchain::default(), |all, flags| all.with_flags(flags))?;
        let mut kernels = Kernels::new();
        for (func, path) in &self.0 {
            match func {
                Some(func) => kernels.insert(func, Kernel::open_with(path, &toolchain)?),
                None => kernels.append(open_kernels(path, capture, &toolchain)?),
            }
            progress.advance(0)?;
        }
        Ok(kernels)
    }
}
