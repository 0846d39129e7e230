//! Finds kernels in a folder or a config, and builds each for the chip and the core that ran it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use argtape_abi::{CoreKind, FuncId, Platform};
use argtape_interop::pypto::{BuildFolder, KernelConfig, ListedKernel};
use argtape_kernel::{Error as KernelError, Kernel, Target, Toolchain};
use argtape_model::{self as model, Capture, Error as FileError, KernelRef, Run, text};
use rayon::prelude::*;

use crate::{Error, Kernels, Result};

/// Where simpler's examples and pypto keep kernels, below their folder.
const KERNEL_FOLDERS: [&str; 5] = ["kernels", "kernels/aic", "kernels/aiv", "aic", "aiv"];

/// A kernel to build.
struct Source<'a> {
    func: FuncId,
    file: Result<PathBuf, FileError>,
    include_folders: Vec<PathBuf>,
    target: Target,
    /// The runs that it is for; `None` stands for all.
    runs: Vec<Option<&'a Run>>,
}

/// The kernel in `path`, as `func` of `capture`. With [`Toolchain::simpler`], it is built for the chip and the kind
/// of core that ran it, unless the toolchain's target says otherwise.
pub fn open_kernel(
    path: &Path,
    func: &KernelRef,
    capture: &Capture,
    toolchain: &Toolchain,
) -> Result<Kernel> {
    if toolchain.simpler.is_none() {
        return Ok(Kernel::open_with(path, toolchain)?);
    }
    let mut toolchain = toolchain.clone();
    let target = &mut toolchain.target;
    for run in capture.runs() {
        target.platform = target.platform.or_else(|| platform_of(run));
        if target.core.is_none() {
            target.core = core_of(func, run)?;
        }
    }
    Ok(Kernel::open_with(path, &toolchain)?)
}

fn core_of(func: &KernelRef, run: &Run) -> Result<Option<CoreKind>> {
    let meta = run.meta();
    let is_it = |id: FuncId| func.names(id, meta);
    let listed = meta.kernels.iter().filter(|&(&id, _)| is_it(id)).find_map(|(_, kernel)| kernel.core);
    if listed.is_some() {
        return Ok(listed);
    }
    Ok(run.tasks()?.peek_all().find_map(|task| match task.kernels {
        model::Kernels::Placed(lanes) => lanes.iter().find(|&(_, id)| is_it(id)).map(|(lane, _)| lane.kind()),
        model::Kernels::Listed([Some(first), _, Some(_)]) if is_it(first) => Some(CoreKind::Aic),
        model::Kernels::Listed([_, second, third]) => {
            second.into_iter().chain(third).any(is_it).then_some(CoreKind::Aiv)
        }
        _ => None,
    }))
}

fn platform_of(run: &Run) -> Option<Platform> {
    run.meta().platform.as_ref()?.parse().ok()
}

/// The kernels that a `kernel_config.py` in `folder` lists. Without one, the files that are named by a func id or a
/// kernel's name in `capture`, such as `3.c`, `func_3.so` or `softmax.cpp`; and before them, the kernels of a
/// `callable.bin` there.
pub fn kernels_in_folder(folder: &Path, capture: &Capture, toolchain: &Toolchain) -> Result<Kernels> {
    let build = BuildFolder::new(folder);
    match &build.kernel_configs()[..] {
        [] => kernels_by_name(folder, capture, toolchain),
        [(None, only)] => kernels_of_config(only, capture, toolchain),
        _ => {
            let mut programs = BTreeMap::<PathBuf, Vec<&Run>>::new();
            for run in capture.runs() {
                if let Some(config) = build.kernel_config_for(run.path()) {
                    programs.entry(config).or_default().push(run);
                }
            }
            let mut sources = Vec::new();
            for (config, runs) in programs {
                sources.extend(listed(&config, &runs, toolchain)?);
            }
            build_most(folder, sources, toolchain)
        }
    }
}

fn kernels_by_name(folder: &Path, capture: &Capture, toolchain: &Toolchain) -> Result<Kernels> {
    let mut kernels = Kernels::new();
    let callable = folder.join("callable.bin");
    let mut files = named_files(&[folder.into()], capture)?;
    if callable.is_file() {
        kernels.extend(Kernel::open_callable(callable, toolchain)?);
    } else if files.is_empty() {
        let below: Vec<PathBuf> =
            KERNEL_FOLDERS.iter().map(|name| folder.join(name)).filter(|it| it.is_dir()).collect();
        files = named_files(&below, capture)?;
    }
    if files.is_empty() && kernels.funcs().next().is_none() {
        let reason =
            "no file there is named by a func id or a kernel of the capture, as 3.c or softmax.so is";
        return Err(FileError::invalid(folder, reason).into());
    }
    let build = |(func, file): (FuncId, PathBuf)| {
        (func, open_kernel(&file, &KernelRef::Id(func), capture, toolchain))
    };
    for (func, kernel) in files.into_par_iter().map(build).collect::<Vec<_>>() {
        kernels.insert_for(None, func, kernel?);
    }
    Ok(kernels)
}

/// The kernels of `capture` that the `kernel_config.py` at `path` lists. The file is not run.
///
/// One that does not build for a CPU is left out, which a replay then says; it is an error if none does.
pub fn kernels_of_config(path: &Path, capture: &Capture, toolchain: &Toolchain) -> Result<Kernels> {
    let mut sources = listed(path, &Vec::from_iter(capture.runs()), toolchain)?;
    for source in &mut sources {
        source.runs = vec![None];
    }
    build_most(path, sources, toolchain)
}

/// The entries of a config that `runs` use.
fn listed<'a>(path: &Path, runs: &[&'a Run], toolchain: &Toolchain) -> Result<Vec<Source<'a>>> {
    let config = KernelConfig::open(path)?;
    if let Some(why) = runs.iter().find_map(|run| config.contradiction(run.meta())) {
        return Err(Error::ForeignKernels(format!("{} describes another program: {why}", path.display())));
    }
    let used: BTreeSet<FuncId> = runs.iter().flat_map(|run| run.summary().counts.funcs()).collect();
    let target = |kernel: &ListedKernel| {
        let mut target = toolchain.target.clone();
        target.core = kernel.core.or(target.core);
        target.runtime = target.runtime.or_else(|| config.runtime.clone());
        target.platform = target.platform.or_else(|| platform_of(runs.first()?));
        target
    };
    let source = |kernel: ListedKernel| Source {
        target: target(&kernel),
        func: kernel.func,
        file: prebuilt(&config.path, &kernel, toolchain).or(kernel.source).ok_or_else(|| {
            FileError::invalid(
                path,
                format!("the source of func {} is not a plain path, and the file is never run", kernel.func),
            )
        }),
        include_folders: kernel.include_folders,
        runs: runs.iter().copied().map(Some).collect(),
    };
    Ok(config.kernels.iter().filter(|kernel| used.contains(&kernel.func)).cloned().map(source).collect())
}

/// The library that a run on the simulator left, unless the source is newer or is to be built some way.
fn prebuilt(config: &Path, kernel: &ListedKernel, toolchain: &Toolchain) -> Option<PathBuf> {
    let modified = |path: &Path| path.metadata().and_then(|found| found.modified()).ok();
    let source = kernel.source.as_deref()?;
    let beside = source.with_extension("so");
    let library = if beside.is_file() { beside } else { cached(config, kernel)? };
    let built = modified(&library)?;
    let is_current =
        modified(source).is_none_or(|edited| edited <= built && *toolchain == Toolchain::default());
    is_current.then_some(library)
}

/// pypto's copy in `cache`. A run on a chip leaves device code under the same name.
fn cached(config: &Path, kernel: &ListedKernel) -> Option<PathBuf> {
    let stem = kernel.source.as_deref()?.file_stem()?.to_str()?;
    let core = if kernel.core? == CoreKind::Aic { "aic" } else { "aiv" };
    let name = format!("incore_{}_{core}_{stem}.bin", kernel.func);
    let library = config.with_file_name("cache").join(name);
    Kernel::open(&library).is_ok().then_some(library)
}

/// A program may have kernels that only a chip can run, and they must not keep the others from replay.
fn build_most(origin: &Path, sources: Vec<Source<'_>>, toolchain: &Toolchain) -> Result<Kernels> {
    let build = |Source { func, file, include_folders, target, runs }| {
        let mut toolchain = toolchain.clone();
        toolchain.target = target;
        toolchain.flags.extend(include_folders.iter().map(|folder| format!("-I{}", folder.display())));
        let kernel = file.map_err(Error::from).and_then(|file| Ok(Kernel::open_with(file, &toolchain)?));
        (func, runs, kernel)
    };
    let mut kernels = Kernels::new();
    let mut errors = Vec::new();
    for (func, runs, kernel) in sources.into_par_iter().map(build).collect::<Vec<_>>() {
        match kernel {
            Ok(kernel) => runs.into_iter().for_each(|run| kernels.insert_for(run, func, kernel.clone())),
            Err(error) => {
                let message = error.to_string();
                let mut lines = message.lines();
                let lead = lines.next().unwrap_or_default();
                let cause = lines.find(|line| line.contains("error")).unwrap_or_default();
                kernels.leave_out(func, format!("{lead} {cause}").trim_end().into());
                errors.push(error);
            }
        }
    }
    if kernels.funcs().next().is_some() {
        return Ok(kernels);
    }
    let unrelated = || Error::ForeignKernels(format!("{} lists none that its tasks run", origin.display()));
    // The first kernel may be one that only a chip can run, where one flag would build the others.
    let needs_simpler =
        |error: &Error| matches!(error, Error::Kernel(KernelError::Compile { needs_simpler: true, .. }));
    Err(errors.into_iter().min_by_key(|error| !needs_simpler(error)).unwrap_or_else(unrelated))
}

fn named_files(folders: &[PathBuf], capture: &Capture) -> Result<BTreeMap<FuncId, PathBuf>> {
    let mut found = BTreeMap::new();
    for folder in folders {
        for entry in fs::read_dir(folder).map_err(FileError::io(folder))? {
            let file = entry.map_err(FileError::io(folder))?.path();
            for func in funcs_named_by(&file, capture).unwrap_or_default() {
                if let Some(other) = found.insert(func, file.clone()) {
                    let mut both = [other, file].map(|file| text::name(&file.display().to_string()));
                    both.sort();
                    let reason = format!("both {} and {} stand for func {func}; keep one", both[0], both[1]);
                    return Err(FileError::invalid(folder, reason).into());
                }
            }
        }
    }
    Ok(found)
}

/// By the first reading of a kernel file's name that fits any func.
fn funcs_named_by(file: &Path, capture: &Capture) -> Option<BTreeSet<FuncId>> {
    if !Kernel::is_kernel_file(file) {
        return None;
    }
    let stem = file.file_stem()?.to_string_lossy();
    let bare = ["func_", "func", "kernel_", "lib"].iter().find_map(|prefix| stem.strip_prefix(prefix));
    let numbered = stem.split(['_', '-']).next().filter(|start| start.parse::<FuncId>().is_ok());
    let readings = [Some(&*stem), bare, numbered].into_iter().flatten().filter_map(|name| name.parse().ok());
    readings.map(|func: KernelRef| func.funcs_in(capture)).find(|funcs| !funcs.is_empty())
}
