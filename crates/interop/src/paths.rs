//! Paths, and what the names in a folder say.

use std::fs;
use std::path::{Path, PathBuf};

use argtape_model::{Error, Result, text};

/// The tape of a reference's steps, which lies beside a run and is none itself.
pub(crate) const STEPS_TAPE: &str = "steps.tape";

/// What is in `folder`, by name.
pub(crate) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.map_err(Error::io(folder))?;
    paths.sort();
    Ok(paths)
}

/// The same, and nothing for what is no folder or cannot be read.
pub(crate) fn entries_if_any(folder: &Path) -> Vec<PathBuf> {
    entries(folder).unwrap_or_default()
}

/// The folder that holds `path`, however `path` is spelled.
pub(crate) fn folder_of(path: &Path) -> PathBuf {
    match (path.file_name(), path.parent()) {
        (Some(_), Some(parent)) if parent.as_os_str().is_empty() => ".".into(),
        (Some(_), Some(parent)) => parent.to_owned(),
        _ => path.join(".."),
    }
}

/// The folders in which the files that belong to `file` may lie. If it is a link, those are beside the link and
/// beside the original.
pub(crate) fn own_folders(file: &Path) -> Vec<PathBuf> {
    let beside_link = file.with_file_name(".").canonicalize();
    let beside_original = file.canonicalize().map(|original| original.with_file_name(""));
    [beside_link, beside_original].into_iter().flatten().collect()
}

/// The last part of `path`, safe to print.
pub(crate) fn file_name(path: &Path) -> String {
    text::name(&path.file_name().unwrap_or_default().to_string_lossy())
}

pub(crate) fn lower_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub(crate) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|wanted| found.eq_ignore_ascii_case(wanted)))
}

pub(crate) fn is_tape_name(path: &Path) -> bool {
    let name = lower_name(path);
    name.ends_with(".tape") && !name.starts_with('.') && path.is_file()
}

/// Whether a tape that is found in a folder is that folder's run.
pub(crate) fn is_run_tape(path: &Path) -> bool {
    is_tape_name(path) && lower_name(path) != STEPS_TAPE
}

/// The number in a name such as `rank3`, `rank_3`, `rank3.tape` or `d0`.
pub(crate) fn numbered(path: &Path, prefix: &str) -> Option<u32> {
    let name = lower_name(path);
    let digits =
        name.strip_suffix(".tape").unwrap_or(&name).strip_prefix(prefix)?.trim_start_matches(['_', '-']);
    if digits.bytes().all(|byte| byte.is_ascii_digit()) { digits.parse().ok() } else { None }
}

/// Whether the name is that of a rank or of a dispatch.
pub(crate) fn is_rank_or_dispatch(path: &Path) -> bool {
    numbered(path, "rank").is_some() || numbered(path, "d").is_some()
}
