//! A folder of kernels.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use argtape_abi::FuncId;
use argtape_format::{Capture, Error as FileError, KernelRef, text};
use argtape_kernel::{Kernel, Toolchain};
use rayon::prelude::*;

use crate::{Kernels, Result};

impl Kernels {
    /// Adds the files in `folder` that are named by a func id or a kernel's name in `capture`, such as
    /// `3.c`, `func_3.so` or `softmax.cpp`; and before them, the kernels of a `callable.bin` there.
    pub fn add_folder(
        &mut self,
        folder: impl AsRef<Path>,
        capture: &Capture,
        toolchain: &Toolchain,
    ) -> Result<()> {
        let folder = folder.as_ref();
        let (files, callable) = (in_folder(folder, capture)?, folder.join("callable.bin"));
        if callable.is_file() {
            self.extend(Kernel::open_callable(callable, toolchain)?);
        } else if files.is_empty() {
            let reason =
                "no file there is named by a func id or a kernel of the capture, as 3.c or softmax.so is";
            return Err(FileError::invalid(folder, reason).into());
        }
        let built: Vec<_> = files.par_iter().map(|(_, file)| Kernel::open_with(file, toolchain)).collect();
        for ((func, _), kernel) in files.into_iter().zip(built) {
            self.0.push((func, kernel?));
        }
        Ok(())
    }
}

/// The funcs that `func` names among those that the capture runs.
pub(crate) fn funcs_named(func: &KernelRef, capture: &Capture) -> BTreeSet<FuncId> {
    let named = capture.runs().iter().flat_map(|run| {
        let funcs = run.summary().counts.kernels.keys().flat_map(|kernels| kernels.funcs());
        funcs.filter(|&id| func.names(id, run.meta()))
    });
    named.collect()
}

fn in_folder(folder: &Path, capture: &Capture) -> Result<Vec<(KernelRef, PathBuf)>> {
    let mut found = BTreeMap::<FuncId, PathBuf>::new();
    for entry in fs::read_dir(folder).map_err(FileError::io(folder))? {
        let file = entry.map_err(FileError::io(folder))?.path();
        let Some(stem) = file.file_stem().filter(|_| Kernel::is_kernel_file(&file)) else { continue };
        let stem = stem.to_string_lossy().into_owned();
        let bare = ["func_", "func", "kernel_", "lib"].iter().find_map(|prefix| stem.strip_prefix(prefix));
        let numbered = stem.split(['_', '-']).next().filter(|start| start.parse::<FuncId>().is_ok());
        let readings =
            [Some(&*stem), bare, numbered].into_iter().flatten().filter_map(|name| name.parse().ok());
        for func in
            readings.map(|func| funcs_named(&func, capture)).find(|ids| !ids.is_empty()).unwrap_or_default()
        {
            if let Some(other) = found.insert(func, file.clone()) {
                let mut both = [other, file].map(|file| text::name(&file.display().to_string()));
                both.sort();
                let reason = format!("both {} and {} stand for func {func}; keep one", both[0], both[1]);
                return Err(FileError::invalid(folder, reason).into());
            }
        }
    }
    Ok(found.into_iter().map(|(func, file)| (KernelRef::Id(func), file)).collect())
}
