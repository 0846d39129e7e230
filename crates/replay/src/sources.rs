//! Many kernels at once: a scene's tables, a `callable.bin`, or a folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use argtape_abi::FuncId;
use argtape_format::{Capture, Error as FileError, KernelRef, text};
use argtape_kernel::{Kernel, Toolchain};
use rayon::prelude::*;
use serde_json::Value;

use crate::{Kernels, Result};

const MAX_SCENE_BYTES: u64 = 256 << 20;
const CALLABLE: &str = "callable.bin";

impl Kernels {
    /// Adds the kernels of a scene's `[[kernel]]` tables, of simpler's `callable.bin`, or of a folder
    /// of files named by func id or by a name in `capture`.
    ///
    /// Only those that `capture` runs are built, and none of those in `except`.
    pub fn add_from(
        &mut self,
        path: impl AsRef<Path>,
        capture: &Capture,
        except: &[KernelRef],
        toolchain: &Toolchain,
    ) -> Result<()> {
        let path = path.as_ref();
        let callable =
            if path.is_dir() { Some(path.join(CALLABLE)).filter(|file| file.is_file()) } else { None };
        let callable = callable.or_else(|| is_callable(path).then(|| path.to_owned()));
        if let Some(file) = &callable {
            Kernel::open_callable(file, toolchain)?
                .into_iter()
                .for_each(|(func, kernel)| self.insert(func, kernel));
        }
        let mut files = match &callable {
            _ if path.is_dir() => in_folder(path, capture)?,
            Some(_) => return Ok(()),
            None => in_scene(path)?,
        };
        if files.is_empty() && callable.is_none() {
            let reason =
                "no file there is named by a func id or a kernel of the capture, as 3.c or softmax.so is";
            return Err(FileError::invalid(path, reason).into());
        }
        files.retain(|(func, _)| {
            let excepted = |id: &FuncId| except.iter().any(|func| funcs_named(func, capture).contains(id));
            !funcs_named(func, capture).iter().all(excepted)
        });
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

/// The file has no magic number, but starts with small 32-bit numbers, as no text does.
fn is_callable(path: &Path) -> bool {
    let mut start = [0; 4];
    let binary =
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start[1..] == [0; 3];
    path.is_file() && (binary || path.extension().is_some_and(|end| end.eq_ignore_ascii_case("bin")))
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
                let reason = format!(
                    "both {} and {} stand for func {func}; keep one, or use --kernel",
                    both[0], both[1]
                );
                return Err(FileError::invalid(folder, reason).into());
            }
        }
    }
    Ok(found.into_iter().map(|(func, file)| (KernelRef::Id(func), file)).collect())
}

fn in_scene(path: &Path) -> Result<Vec<(KernelRef, PathBuf)>> {
    let invalid = |reason: String| FileError::invalid(path, reason);
    let file = File::open(path).map_err(FileError::io(path))?;
    if Kernel::is_kernel_file(path) {
        return Err(invalid("this is one kernel; say which with --kernel ID=PATH".into()).into());
    }
    let (mut bytes, too_large) =
        (Vec::new(), || invalid(format!("a scene is at most {}", text::size(MAX_SCENE_BYTES))));
    if file.metadata().is_ok_and(|found| found.len() > MAX_SCENE_BYTES)
        || file.take(MAX_SCENE_BYTES + 1).read_to_end(&mut bytes).map_err(FileError::io(path))? as u64
            > MAX_SCENE_BYTES
    {
        return Err(too_large().into());
    }
    let scene = text::decode(&bytes).map_err(invalid)?;
    let scene: Value = match scene.trim_start().starts_with('{') {
        true => serde_json::from_str(&scene).map_err(|error| invalid(error.to_string()))?,
        false => toml::from_str(&scene).map_err(|error| invalid(error.to_string()))?,
    };
    let tables = key(&scene, "kernel").and_then(Value::as_array).filter(|tables| !tables.is_empty());
    let tables = tables.ok_or_else(|| invalid("it has no [[kernel]] table".into()))?;
    let kernel = |(index, table): (usize, &Value)| {
        let wrong = |what: &str| invalid(format!("[[kernel]] number {}: {what}", index + 1));
        let word = |name| {
            key(table, name).map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        };
        let func = match (word("id"), word("name")) {
            (Some(id), _) => {
                KernelRef::Id(id.parse().map_err(|error| wrong(&format!("id = {id}: {error}")))?)
            }
            (None, name) => KernelRef::Name(name.ok_or_else(|| wrong("it has no id"))?),
        };
        let source = word("source").ok_or_else(|| wrong("it has no source"))?;
        Ok((func, path.parent().unwrap_or(Path::new("")).join(source)))
    };
    tables.iter().enumerate().map(kernel).collect()
}

fn key<'a>(table: &'a Value, name: &str) -> Option<&'a Value> {
    table.as_object()?.iter().find(|(key, _)| key.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value)
}
