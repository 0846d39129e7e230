//! A dump's sidecars, read once for all its executions.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use argtape_abi::FuncId;
use argtape_model::{Error, Result, text};

use super::deps::Deps;
use super::{Files, names};

pub(super) struct Sidecars {
    pub(super) deps: Option<(PathBuf, Deps)>,
    pub(super) names: BTreeMap<FuncId, String>,
    pub(super) warnings: Vec<String>,
}

/// A sidecar that cannot be used costs only what it would have added.
pub(super) fn unusable_warning(what: &str, error: &Error) -> String {
    text::printable(&format!("{error}; going on without {what}")).into()
}

impl Sidecars {
    pub(super) const DEPS_CONTENTS: &str = "dependencies and buffers";

    pub(super) fn read(files: &Files) -> Self {
        let mut sidecars = Self { deps: None, names: BTreeMap::new(), warnings: Vec::new() };
        if let Some(path) = &files.deps {
            match Deps::read(path) {
                Ok(deps) => sidecars.deps = Some((path.clone(), deps)),
                Err(error) => sidecars.warnings.push(unusable_warning(Self::DEPS_CONTENTS, &error)),
            }
        }
        match names::read(&files.name_maps) {
            Ok(names) => sidecars.names = names,
            Err(error) => sidecars.warnings.push(unusable_warning("kernel names", &error)),
        }
        sidecars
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
