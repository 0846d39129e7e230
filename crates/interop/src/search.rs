//! Looking for runs below a folder that is none itself, such as a build folder.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use crate::msprobe;
use crate::names::{entries, is_run_tape, lower_name, numbered};
use crate::simpler::Files;

const MAX_DEPTH: usize = 5;
/// Keeps a mistaken `argtape info /` short.
const MAX_FOLDERS: usize = 4096;

/// The folders below one that hold a run.
pub(crate) struct Below {
    /// Nearest first.
    pub(crate) runs: Vec<PathBuf>,
    /// Some folders were not looked at, so there may be more.
    pub(crate) gave_up: bool,
}

pub(crate) fn runs_below(top: &Path) -> Below {
    let mut below = Below { runs: Vec::new(), gave_up: false };
    let mut queue = VecDeque::from([(top.to_owned(), 0)]);
    let mut seen = std::collections::HashSet::new();
    while let Some((folder, depth)) = queue.pop_front() {
        // A link such as `latest` leads to a run that has a name of its own.
        if !folder.canonicalize().is_ok_and(|real| seen.insert(real)) {
            continue;
        }
        if seen.len() > MAX_FOLDERS {
            below.gave_up = true;
            break;
        }
        let paths = entries(&folder).unwrap_or_default();
        if depth > 0 && (holds_a_run(&folder, &paths) || msprobe::holds_dumps(&folder)) {
            below.runs.push(folder);
        } else if depth < MAX_DEPTH {
            let inner = paths.into_iter().filter(|path| path.is_dir() && !lower_name(path).starts_with('.'));
            queue.extend(inner.map(|path| (path, depth + 1)));
        }
    }
    below
}

/// A run that died counts too: it may be the one that the user is after.
fn holds_a_run(folder: &Path, paths: &[PathBuf]) -> bool {
    let is_part = |path: &PathBuf| {
        numbered(path, "rank").or(numbered(path, "d")).is_some() || lower_name(path) == "rank_local"
    };
    let has_records = |folder: &Path| {
        let has_tape = entries(folder).unwrap_or_default().iter().any(|path| is_run_tape(path));
        has_tape
            || match Files::in_folder(folder) {
                Ok(files) => files.holds_a_run(),
                Err(error) => !matches!(error, argtape_model::Error::Io { .. }),
            }
    };
    let part_has_records = |part: &PathBuf| {
        let dispatches = entries(part).unwrap_or_default();
        has_records(part) || dispatches.iter().any(|inner| is_part(inner) && has_records(inner))
    };
    has_records(folder) || paths.iter().filter(|path| is_part(path)).any(part_has_records)
}
