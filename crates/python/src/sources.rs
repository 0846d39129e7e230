//! The files that kernels are built from.

use std::path::{Path, PathBuf};

use argtape::kernel::Toolchain;
use argtape::replay::{Kernels, open_kernel, open_kernels};
use argtape::{Capture, Progress};
use argtape_model::KernelRef;
use pyo3::prelude::*;

use crate::keywords::{Keywords, parse};

/// The keywords that say how sources are built.
pub struct Building {
    cflags: Vec<String>,
    simpler: Option<PathBuf>,
}

impl Building {
    pub fn read(keywords: &Keywords<'_>) -> PyResult<Self> {
        Ok(Self { cflags: keywords.many("cflags")?, simpler: keywords.get("simpler")? })
    }
}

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
        building: &Building,
        capture: &Capture,
        progress: &Progress,
    ) -> argtape::Result<Kernels> {
        let mut toolchain =
            building.cflags.iter().try_fold(Toolchain::default(), |all, flags| all.with_flags(flags))?;
        toolchain.simpler = building.simpler.clone();
        let mut kernels = Kernels::new();
        for (func, path) in &self.0 {
            match func {
                Some(func) => kernels.insert(func, open_kernel(path, func, capture, &toolchain)?),
                None => kernels.append(open_kernels(path, capture, &toolchain)?),
            }
            progress.advance(0)?;
        }
        Ok(kernels)
    }
}
