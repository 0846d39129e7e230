//! Finding a dump's files, under every name that they have had.

use std::fs;
use std::path::{Path, PathBuf};

use argtape_model::{Error, Result, text};

use crate::paths::{entries, entries_if_any, folder_of, has_extension, lower_name};

/// The newest name first.
const SWIMLANES: [&str; 3] =
    ["chip_swimlane_records.json", "l2_swimlane_records.json", "l2_perf_records.json"];

/// The files of one run. Each is optional.
#[derive(Debug, Clone, Default)]
pub(crate) struct Files {
    pub(crate) manifest: Option<PathBuf>,
    pub(crate) deps: Option<PathBuf>,
    pub(crate) swimlane: Option<PathBuf>,
    /// Swimlane files that are named after the `run_epoch` that they time, in its order.
    pub(super) epoch_swimlanes: Vec<(u64, PathBuf)>,
    pub(super) name_maps: Vec<PathBuf>,
}

/// Whether a dump's folder, its manifest or an old payload file could have this name.
fn is_dump_name(path: &Path) -> bool {
    let name = lower_name(path);
    name.starts_with("args_dump") || name.starts_with("tensor_dump")
}

fn is_file_of(path: &Path, extension: &str) -> bool {
    has_extension(path, &[extension]) && path.is_file()
}

fn is_payload_file(path: &Path) -> bool {
    let is_named = lower_name(path) == "args.bin" || epoch_in_name(path, "args.e", ".bin").is_some();
    (is_named || is_dump_name(path)) && is_file_of(path, "bin")
}

fn epoch_in_name(path: &Path, before: &str, after: &str) -> Option<u64> {
    lower_name(path).strip_prefix(before)?.strip_suffix(after)?.parse().ok()
}

fn is_swimlane_folder(path: &Path) -> bool {
    lower_name(path).starts_with("swimlane-")
}

/// The files `records_e<N>.json` among `paths` and in their `swimlane-*` folders.
fn epoch_swimlanes(paths: &[PathBuf]) -> Vec<(u64, PathBuf)> {
    let folders = paths.iter().filter(|path| is_swimlane_folder(path));
    let all = folders.flat_map(|folder| entries_if_any(folder)).chain(paths.iter().cloned());
    let mut found: Vec<(u64, PathBuf)> = all
        .filter_map(|path| Some((epoch_in_name(&path, "records_e", ".json")?, path)))
        .filter(|(_, path)| path.is_file())
        .collect();
    found.sort();
    found
}

impl Files {
    /// The run that the file at `path` belongs to: a manifest, a payload file or a sidecar.
    pub(crate) fn of_file(path: &Path) -> Result<Self> {
        let name = lower_name(path);
        if epoch_in_name(path, "records_e", ".json").is_some() {
            return Ok(Self { swimlane: Some(path.to_owned()), ..Self::default() });
        }
        if is_payload_file(path) || name == "deps.json" || SWIMLANES.contains(&name.as_str()) {
            let files = Self::in_folder(&folder_of(path))?;
            if files.holds_a_run() {
                return Ok(files);
            }
            return Err(Error::invalid(path, "no dump and no swimlane records lie beside it"));
        }
        Ok(Self::of_manifest(path.to_owned()))
    }

    /// The run in a dump's folder, or in the run folder above it.
    pub(crate) fn in_folder(folder: &Path) -> Result<Self> {
        let mut paths = entries(folder)?;
        let is_manifest = |path: &PathBuf| is_dump_name(path) && is_file_of(path, "json");
        if !paths.iter().any(is_manifest) {
            for inner in paths.clone().iter().filter(|path| is_dump_name(path) && path.is_dir()) {
                paths.extend(entries(inner)?);
            }
        }
        let mut manifests: Vec<PathBuf> = paths.iter().filter(|path| is_manifest(path)).cloned().collect();
        // A backup such as `args_dump.old.json` does not compete with the file that simpler wrote.
        let is_original = |path: &PathBuf| {
            lower_name(path) == "args_dump.json"
                && path.parent().is_some_and(|parent| parent == folder || lower_name(parent) == "args_dump")
        };
        if manifests.iter().any(is_original) {
            manifests.retain(is_original);
        }
        if manifests.len() > 1 {
            let names = text::list(manifests.iter().map(|path| path.display()), 4);
            return Err(Error::invalid(folder, format_args!("it holds several dumps; name one of {names}")));
        }
        if let Some(manifest) = manifests.pop() {
            return Ok(Self::of_manifest(manifest));
        }
        match paths.iter().find(|path| is_payload_file(path)) {
            Some(payloads) => Err(no_manifest(payloads)),
            None => Ok(Self::sidecars(&paths)),
        }
    }

    /// Sidecars lie above the folder that simpler made, or beside a manifest that was moved.
    fn of_manifest(manifest: PathBuf) -> Self {
        let folder = folder_of(&manifest);
        let mut paths = entries_if_any(&folder);
        if is_dump_name(&folder) || folder.canonicalize().is_ok_and(|real| is_dump_name(&real)) {
            paths.extend(entries_if_any(&folder_of(&folder)));
        }
        Self { manifest: Some(manifest), ..Self::sidecars(&paths) }
    }

    fn sidecars(paths: &[PathBuf]) -> Self {
        let files = || paths.iter().filter(|path| is_file_of(path, "json"));
        let named = |name: &str| files().find(|path| lower_name(path) == name).cloned();
        Self {
            manifest: None,
            deps: named("deps.json"),
            swimlane: SWIMLANES.into_iter().find_map(named),
            epoch_swimlanes: epoch_swimlanes(paths),
            name_maps: files().filter(|path| lower_name(path).starts_with("name_map")).cloned().collect(),
        }
    }

    /// Whether a run in the same folder would take this file for its manifest or for a sidecar.
    pub(crate) fn would_read(path: &Path) -> bool {
        let Self { deps, swimlane, name_maps, .. } = Self::sidecars(&[path.to_owned()]);
        lower_name(path) == "args_dump.json" || deps.or(swimlane).is_some() || !name_maps.is_empty()
    }

    /// Whether there are arguments or times to read.
    pub(crate) fn holds_a_run(&self) -> bool {
        self.manifest.is_some() || self.swimlane.is_some() || !self.epoch_swimlanes.is_empty()
    }
}

fn no_manifest(payloads: &Path) -> Error {
    let size = text::size(fs::metadata(payloads).map_or(0, |found| found.len()));
    Error::invalid(
        payloads,
        format_args!(
            "{size} of payloads, but no manifest (args_dump.json) beside them. simpler writes the manifest \
             when a run ends well, so this run was probably killed, crashed or hung. The file is tensors' bytes \
             end to end, with no task, slot, dtype or shape, so no record can be recovered from it. A tape \
             stays readable when its run dies"
        ),
    )
}
