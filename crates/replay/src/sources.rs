//! A folder of kernels.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use argtape_abi::FuncId;
use argtape_kernel::{Kernel, Toolchain};
use argtape_model::{Capture, Error as FileError, KernelRef, text};
use rayon::prelude::*;

use crate::{Kernels, Result};

impl Kernels {
    /// The files in `folder` that are named by a func id or a kernel's name in `capture`, such as
    /// `3.c`, `func_3.so` or `softmax.cpp`; and before them, the kernels of a `callable.bin` there.
    #[doc(hidden)]
    pub fn in_folder(folder: &Path, capture: &Capture, toolchain: &Toolchain) -> Result<Self> {
        let mut kernels = Self::new();
        let (files, callable) = (named_files(folder, capture)?, folder.join("callable.bin"));
        if callable.is_file() {
            kernels.extend(Kernel::open_callable(callable, toolchain)?);
        } else if files.is_empty() {
            let reason =
                "no file there is named by a func id or a kernel of the capture, as 3.c or softmax.so is";
            return Err(FileError::invalid(folder, reason).into());
        }
        let built: Vec<_> = files.par_iter().map(|(_, file)| Kernel::open_with(file, toolchain)).collect();
        for ((func, _), kernel) in files.into_iter().zip(built) {
            kernels.0.push((func, kernel?));
        }
        Ok(kernels)
    }
}

fn named_files(folder: &Path, capture: &Capture) -> Result<Vec<(KernelRef, PathBuf)>> {
    let mut found = BTreeMap::<FuncId, PathBuf>::new();
    for entry in fs::read_dir(folder).map_err(FileError::io(folder))? {
        let file = entry.map_err(FileError::io(folder))?.path();
        let Some(stem) = file.file_stem().filter(|_| Kernel::is_kernel_file(&file)) else { continue };
        let stem = stem.to_string_lossy().into_owned();
        let bare = ["func_", "func", "kernel_", "lib"].iter().find_map(|prefix| stem.strip_prefix(prefix));
        let numbered = stem.split(['_', '-']).next().filter(|start| start.parse::<FuncId>().is_ok());
        let readings =
            [Some(&*stem), bare, numbered].into_iter().flatten().filter_map(|name| name.parse().ok());
        for func in readings
            .map(|func: KernelRef| func.funcs_in(capture))
            .find(|ids| !ids.is_empty())
            .unwrap_or_default()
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
