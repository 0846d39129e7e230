//! Where things lie in a build folder.

use std::path::{Path, PathBuf};

use argtape_model::{Capture, text};

use crate::paths::{STEPS_TAPE, entries_if_any, folder_of, is_rank_or_dispatch, is_tape_name, lower_name};
use crate::tensors::Goldens;

const CONFIG: &str = "kernel_config.py";
/// In a dispatch's folder, names the program that it ran.
const DISPATCH_PROGRAM: &str = "dispatch_program.json";

/// The folder around a dump: pypto's build folder, simpler's output folder, or what the pytest plug-in leaves.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BuildFolder(PathBuf);

/// The entry of `folder` with this name, in any letter case.
fn child(folder: &Path, name: &str) -> Option<PathBuf> {
    let exact = folder.join(name);
    if exact.exists() {
        return Some(exact);
    }
    entries_if_any(folder).into_iter().find(|path| lower_name(path) == name)
}

/// Whether the runtime makes a folder of this name below the one that it is given.
fn is_inner(folder: &Path) -> bool {
    let Ok(real) = folder.canonicalize() else { return false };
    ["args_dump", "tensor_dump", "dfx_outputs", "rank_local"].contains(&&*lower_name(&real))
        || is_rank_or_dispatch(&real)
}

fn config_in(folder: &Path) -> Option<PathBuf> {
    child(folder, CONFIG).or_else(|| child(&folder.join("kernels"), CONFIG)).filter(|path| path.is_file())
}

impl BuildFolder {
    /// This very folder.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// The folder that `capture` lies in. A tape that was opened by its own name has none.
    pub fn of(capture: &Capture) -> Option<Self> {
        let path = capture.path();
        let is_dump = path.is_file() && !is_tape_name(path) && !argtape_format::is_tape(path);
        (is_dump || path.is_dir()).then(|| Self::around(path))
    }

    /// The folder above all those that the runtime made for the dump at `path`.
    pub(crate) fn around(path: &Path) -> Self {
        let mut folder = if path.is_dir() { path.to_owned() } else { folder_of(path) };
        while is_inner(&folder) && config_in(&folder).is_none() && !folder.join("data").is_dir() {
            folder = folder_of(&folder);
        }
        Self(folder)
    }

    /// Its path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// `data/in`, if it holds tensor files.
    pub fn inputs(&self) -> Option<PathBuf> {
        self.data("in")
    }

    /// `data/out`, if it holds tensor files.
    pub fn goldens(&self) -> Option<PathBuf> {
        self.data("out")
    }

    fn data(&self, side: &str) -> Option<PathBuf> {
        child(&child(&self.0, "data")?, side).filter(|folder| Goldens::recognises(folder))
    }

    /// `steps.tape`.
    pub fn steps(&self) -> Option<PathBuf> {
        child(&self.0, STEPS_TAPE)
    }

    /// Its `kernel_config.py`. A build for several ranks has one for each program instead, with that program's name.
    pub fn kernel_configs(&self) -> Vec<(Option<String>, PathBuf)> {
        if let Some(only) = config_in(&self.0) {
            return vec![(None, only)];
        }
        let programs = entries_if_any(&self.0.join("next_levels"));
        let named = |folder: &PathBuf| Some((Some(folder.file_name()?.to_str()?.into()), config_in(folder)?));
        programs.iter().filter_map(named).collect()
    }

    /// That of the run whose manifest or sidecar is `file`. Every program numbers its kernels from 0, so of several
    /// only the one that the dispatch names will do.
    pub fn kernel_config_for(&self, file: &Path) -> Option<PathBuf> {
        let mut configs = self.kernel_configs();
        match dispatched_program(file) {
            Some(program) => configs.retain(|(name, _)| name.as_ref().is_none_or(|name| *name == program)),
            None if configs.len() > 1 => return None,
            None => {}
        }
        configs.pop().map(|(_, path)| path)
    }
}

fn dispatched_program(file: &Path) -> Option<String> {
    let folder = folder_of(file);
    let markers = [folder.join(DISPATCH_PROGRAM), folder_of(&folder).join(DISPATCH_PROGRAM)];
    let marker = text::read(markers.iter().find(|path| path.is_file())?, 1 << 16).ok()?;
    let marker: serde_json::Value = serde_json::from_str(&marker).ok()?;
    Some(marker["program"].as_str()?.into())
}
