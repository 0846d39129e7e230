//! Finds the dumps under a path: `<dump_path>/step<N>/<rank<R> or proc<pid>>/dump.json`, from any level.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use argtape_model::{Capture, Error, MemorySource, Result, Run};

use super::document;
use super::dump::Dump;
use crate::paths::{entries_if_any, lower_name, numbered};

const FILE: &str = "dump.json";
const SIDECARS: [&str; 2] = ["stack.json", "construct.json"];

/// The dumps at `path`, with each step as a dispatch; `None` if it has none.
pub(crate) fn open(path: &Path) -> Result<Option<Capture>> {
    let files = if path.is_dir() { below(path) } else { named_by(path).into_iter().collect() };
    if files.is_empty() {
        return Ok(None);
    }
    let mut warnings = Vec::new();
    let mut runs = Vec::new();
    let mut errors = Vec::new();
    for (file, rank, step) in place(path, files, &mut warnings)? {
        let run = match Dump::open(&file, rank, step) {
            Ok(dump) => Run::new(dump),
            Err(error) => {
                let run = Run::new(MemorySource::unreadable(file, &error));
                errors.push(error);
                run
            }
        };
        runs.push(run.placed(rank, step));
    }
    if errors.len() == runs.len() {
        return Err(errors.remove(0));
    }
    Ok(Some(warnings.into_iter().fold(Capture::new(path, runs), Capture::with_warning)))
}

pub(crate) fn holds_dumps(folder: &Path) -> bool {
    !below(folder).is_empty()
}

/// The dump that a file is, or is a sidecar of.
fn named_by(file: &Path) -> Option<PathBuf> {
    if SIDECARS.contains(&lower_name(file).as_str()) {
        let dump = file.with_file_name(FILE);
        return dump.is_file().then_some(dump);
    }
    is_dump(file).then(|| file.to_owned())
}

/// A dump may be renamed, and another tool's file may have its name. One that is cut to nothing has its sidecars.
fn is_dump(file: &Path) -> bool {
    let name = lower_name(file);
    let has_sidecar = || SIDECARS.iter().any(|sidecar| file.with_file_name(sidecar).is_file());
    name.ends_with(".json") && file.is_file() && (name == FILE && has_sidecar() || document::recognises(file))
}

fn below(folder: &Path) -> Vec<PathBuf> {
    if lower_name(folder) == "dump_tensor_data" {
        return dump_in(&folder.join("..")).into_iter().collect();
    }
    if let Some(own) = dump_in(folder) {
        return vec![own];
    }
    let mut files = in_step(folder);
    for step in entries_if_any(folder).iter().filter(|path| numbered(path, "step").is_some()) {
        files.extend(dump_in(step));
        files.extend(in_step(step));
    }
    files
}

fn dump_in(folder: &Path) -> Option<PathBuf> {
    let file = folder.join(FILE);
    is_dump(&file).then_some(file)
}

fn in_step(folder: &Path) -> Vec<PathBuf> {
    let is_process = |path: &&PathBuf| {
        lower_name(path) == "rank"
            || ["rank", "proc", "pid"].iter().any(|kind| numbered(path, kind).is_some())
    };
    entries_if_any(folder).iter().filter(is_process).filter_map(|path| dump_in(path)).collect()
}

/// Each dump with its rank and step. Processes that have no rank get the numbers after the last rank's.
fn place(top: &Path, files: Vec<PathBuf>, warnings: &mut Vec<String>) -> Result<Vec<(PathBuf, u32, u32)>> {
    let mut found = Vec::new();
    for file in files {
        let mut folder = std::path::absolute(&file).map_err(Error::io(&file))?.with_file_name("");
        if folder.ends_with("..") {
            folder = folder.canonicalize().map_err(Error::io(&file))?;
        }
        let step = folder.ancestors().take(2).find_map(|folder| numbered(folder, "step")).unwrap_or(0);
        let process = numbered(&folder, "proc").or(numbered(&folder, "pid"));
        found.push((file, step, numbered(&folder, "rank").ok_or(process)));
    }
    let first_free =
        found.iter().filter_map(|(.., rank)| rank.ok()).max().map_or(0, |last| last.saturating_add(1));
    let unranked: BTreeSet<(u32, Option<u32>)> =
        found.iter().filter_map(|&(_, step, rank)| Some((step, rank.err()?))).collect();
    let mut taken = BTreeSet::new();
    let mut placed = Vec::new();
    for (file, step, rank) in found {
        let rank = rank.unwrap_or_else(|process| {
            let rank =
                first_free.saturating_add(unranked.range((step, None)..(step, process)).count() as u32);
            if rank > 0 {
                warnings.push(format!("{} has no rank, and is shown as rank {rank}", file.display()));
            }
            rank
        });
        if !taken.insert((rank, step)) {
            let reason = format!(
                "it holds two dumps of rank {rank} in step {step}; name one, such as {}",
                file.display()
            );
            return Err(Error::invalid(top, reason));
        }
        placed.push((file, rank, step));
    }
    Ok(placed)
}
