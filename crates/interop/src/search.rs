//! Looking for runs below a folder that is none itself, such as a build folder.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use argtape_model::{Error, Result, text};

use crate::msprobe;
use crate::paths::{STEPS_TAPE, entries_if_any, is_rank_or_dispatch, is_run_tape, lower_name};
use crate::simpler::Files;

const MAX_DEPTH: usize = 5;
/// Keeps a mistaken `argtape info /` short.
const MAX_FOLDERS: usize = 4096;

/// The one run below `top`. It is an error, which lists them nearest first, if there are or may be several.
pub(crate) fn only_run_below(top: &Path) -> Result<PathBuf> {
    let mut runs = Vec::new();
    let mut queue = VecDeque::from([(top.to_owned(), 0)]);
    let mut seen = HashSet::new();
    while let Some((folder, depth)) = queue.pop_front() {
        // A link such as `latest` leads to a run that has a name of its own.
        if !folder.canonicalize().is_ok_and(|real| seen.insert(real)) {
            continue;
        }
        if seen.len() > MAX_FOLDERS {
            break;
        }
        let paths = entries_if_any(&folder);
        if depth > 0 && (holds_a_run(&folder, &paths) || msprobe::holds_dumps(&folder)) {
            runs.push(folder);
        } else if depth < MAX_DEPTH {
            let inner = paths.into_iter().filter(|path| path.is_dir() && !lower_name(path).starts_with('.'));
            queue.extend(inner.map(|path| (path, depth + 1)));
        }
    }
    match runs.len() {
        0 => Err(nothing_in(top)),
        1 if seen.len() <= MAX_FOLDERS => Ok(runs.remove(0)),
        _ => {
            let names = text::list(runs.iter().map(|path| path.display()), 12);
            Err(Error::invalid(top, format_args!("it is no run itself; name one of those below it: {names}")))
        }
    }
}

fn nothing_in(folder: &Path) -> Error {
    if folder.join(STEPS_TAPE).exists() {
        return Error::invalid(
            folder,
            "it holds the steps of a reference (steps.tape), but no run to judge by them",
        );
    }
    Error::invalid(
        folder,
        "it holds no tape, no simpler dump (args_dump/args_dump.json), no msprobe dump (dump.json) and no rank<r> folders",
    )
}

/// A run that died counts too: it may be the one that the user is after.
fn holds_a_run(folder: &Path, paths: &[PathBuf]) -> bool {
    let is_part = |path: &PathBuf| is_rank_or_dispatch(path) || lower_name(path) == "rank_local";
    let has_records = |folder: &Path| {
        let has_tape = entries_if_any(folder).iter().any(|path| is_run_tape(path));
        has_tape
            || match Files::in_folder(folder) {
                Ok(files) => files.holds_a_run(),
                Err(error) => !matches!(error, Error::Io { .. }),
            }
    };
    let part_has_records = |part: &PathBuf| {
        let dispatches = entries_if_any(part);
        has_records(part) || dispatches.iter().any(|inner| is_part(inner) && has_records(inner))
    };
    has_records(folder) || paths.iter().filter(|path| is_part(path)).any(part_has_records)
}
