//! A dump's sidecars, read once for all its executions.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use argtape_abi::FuncId;
use argtape_model::{Error, Result};

use super::deps::Deps;
use super::{Files, name_map};
use crate::sidecar::usable;

pub(super) struct Sidecars {
    pub(super) deps: Option<(PathBuf, Deps)>,
    pub(super) names: BTreeMap<FuncId, String>,
    pub(super) warnings: Vec<String>,
}

impl Sidecars {
    pub(super) const DEPS_CONTENTS: &str = "dependencies and buffers";

    pub(super) fn read(files: &Files) -> Self {
        let mut warnings = Vec::new();
        let deps =
            files.deps.as_ref().and_then(|path| usable(Deps::read(path), Self::DEPS_CONTENTS, &mut warnings));
        let names = usable(name_map::read(&files.name_maps), "kernel names", &mut warnings);
        Self { deps: files.deps.clone().zip(deps), names: names.unwrap_or_default(), warnings }
    }
}

/// The file that times the run of `epoch`, which may be `repeated` in its manifest.
pub(super) fn swimlane_of(files: &Files, epoch: Option<u64>, repeated: bool) -> Result<Option<&Path>> {
    let numbered = &files.epoch_swimlanes;
    let mut own = numbered.iter().filter(|(number, _)| epoch.is_none_or(|epoch| epoch == *number));
    let path = match (own.next(), own.next(), &files.swimlane, numbered.first()) {
        (Some((_, path)), None, ..) if epoch.is_some() || files.swimlane.is_none() => path,
        (.., Some(path), _) => path,
        (.., Some((_, path))) => {
            return Err(Error::invalid(path, "no one file of times is known to be of this dump's run"));
        }
        _ => return Ok(None),
    };
    if repeated {
        return Err(Error::invalid(path, "its times cannot be dealt out to several executions"));
    }
    Ok(Some(path))
}
