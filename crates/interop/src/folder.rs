//! Telling what a path holds: a tape, a dump, or a folder of ranks in any of its layouts.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use argtape_model::{Capture, Error, MemorySource, Result, Run};

use crate::msprobe;
use crate::paths::{
    entries, entries_if_any, is_rank_or_dispatch, is_run_tape, is_tape_name, lower_name, numbered,
};
use crate::search::only_run_below;
use crate::simpler::{Dump, Files};

/// Opens a tape, a simpler dump (its manifest, its folder or the run folder above) or a folder of ranks.
/// A folder further up opens too, if there is just one run below it.
pub fn open(path: &Path) -> Result<Capture> {
    let found = fs::metadata(path).map_err(Error::io(path))?;
    if let Some(capture) = msprobe::open(path)? {
        return Ok(capture);
    }
    if found.is_file() {
        return Ok(Capture::new(path, open_file(path)?));
    }
    if !found.is_dir() {
        return Err(Error::invalid(path, "not a regular file or a folder"));
    }
    let mut ranks = Ranks::default();
    // pypto keeps its outputs one level down in its work folder.
    for folder in [path.to_owned(), path.join("dfx_outputs")] {
        if ranks.found.is_empty() && folder.is_dir() {
            ranks.search(&folder)?;
        }
    }
    if ranks.found.is_empty() {
        return open(&only_run_below(path)?);
    }
    ranks.into_capture(path)
}

fn open_file(path: &Path) -> Result<Vec<Run>> {
    // A damaged first byte must not turn a tape into a bad manifest.
    if argtape_format::is_tape(path) || is_tape_name(path) {
        return Ok(vec![argtape_format::open(path)?]);
    }
    let executions = Dump::open(&Files::of_file(path)?)?;
    if executions.len() == 1 {
        return Ok(executions);
    }
    Ok((0..).zip(executions).map(|(dispatch, run)| run.placed(0, dispatch)).collect())
}

/// The manifests, sidecars and ranks' tapes that [`open`] would find in `folder`.
pub(crate) fn parts_in(folder: &Path) -> Vec<PathBuf> {
    fn add(folder: &Path, depth: usize, parts: &mut Vec<PathBuf>) {
        for path in entries_if_any(folder) {
            let placed = is_rank_or_dispatch(&path);
            if Files::would_read(&path) || is_tape_name(&path) && (placed || depth > 0) {
                parts.push(path);
            } else if depth < 3 && (placed || ["args_dump", "rank_local"].contains(&&*lower_name(&path))) {
                add(&path, depth + 1, parts);
            }
        }
    }
    let mut parts = Vec::new();
    add(folder, 0, &mut parts);
    parts
}

/// A run, or why it cannot be read, with what its path says of its place.
struct Found {
    path: PathBuf,
    rank: Rank,
    dispatch: Option<u32>,
    run: Result<Run>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Rank {
    Named(u32),
    /// The run itself may know.
    Unnamed,
    /// Beside numbered ranks, and pinned to none of them.
    Unpinned,
}

#[derive(Default)]
struct Ranks {
    found: Vec<Found>,
    warnings: Vec<String>,
    /// How far dumps of several executions have moved the later dispatches of the folder in hand.
    shift: u32,
}

impl Ranks {
    fn search(&mut self, folder: &Path) -> Result<()> {
        let paths = entries(folder)?;
        for path in &paths {
            match numbered(path, "rank") {
                Some(rank) if path.is_dir() => self.search_rank(path, Rank::Named(rank)),
                Some(rank) if is_tape_name(path) => self.add_tape(path, Rank::Named(rank), None),
                _ => {}
            }
        }
        let local = paths.iter().find(|path| lower_name(path) == "rank_local" && path.is_dir());
        if self.found.is_empty() && local.is_none() {
            let has_dispatches = paths.iter().any(|path| numbered(path, "d").is_some());
            let rank = match numbered(folder, "rank") {
                Some(rank) if has_dispatches => Rank::Named(rank),
                _ => Rank::Unnamed,
            };
            self.search_dispatches(folder, rank);
            return Ok(());
        }
        if let Some(local) = local {
            self.search_dispatches(local, Rank::Unpinned);
        }
        if let Ok(files) = Files::in_folder(folder)
            && files.manifest.is_some()
        {
            self.add(folder, Rank::Unpinned, None, Dump::open(&files));
        }
        Ok(())
    }

    fn search_rank(&mut self, folder: &Path, rank: Rank) {
        let before = self.found.len();
        self.search_dispatches(folder, rank);
        if self.found.len() == before {
            self.warnings.push(format!("{} holds no tape and no dump", folder.display()));
        }
    }

    /// Adds the runs in a folder's `d<k>` folders, and in the folder itself.
    fn search_dispatches(&mut self, folder: &Path, rank: Rank) {
        let paths = entries_if_any(folder);
        let mut dispatches: Vec<_> =
            paths.iter().filter_map(|path| Some((numbered(path, "d")?, path))).collect();
        dispatches.sort();
        self.shift = 0;
        let mut lone_deps = None;
        let mut expected = 0;
        for (dispatch, path) in dispatches {
            if dispatch > expected {
                self.warnings.push(format!("dispatch {expected} is missing from {}", folder.display()));
            }
            expected = dispatch.saturating_add(1);
            if path.is_dir() {
                lone_deps = self.search_leaf(path, rank, Some(dispatch), lone_deps);
            } else if is_tape_name(path) {
                self.add_tape(path, rank, Some(dispatch));
            }
        }
        self.search_leaf(folder, rank, None, None);
    }

    /// Adds the dump in `folder`, else its tapes. Some releases of pypto write a dispatch's
    /// `deps.json` into one folder and the rest into the next, so one that lies alone is returned.
    fn search_leaf(
        &mut self,
        folder: &Path,
        rank: Rank,
        dispatch: Option<u32>,
        lone_deps: Option<PathBuf>,
    ) -> Option<PathBuf> {
        let files = Files::in_folder(folder);
        let mut tapes = entries_if_any(folder);
        tapes.retain(|path| is_run_tape(path) && (dispatch.is_some() || numbered(path, "d").is_none()));
        match files {
            Ok(mut files) if files.manifest.is_some() || (files.holds_a_run() && tapes.is_empty()) => {
                files.deps = files.deps.or(lone_deps);
                self.add(folder, rank, dispatch, Dump::open(&files));
            }
            Ok(files) if tapes.is_empty() => return files.deps,
            Err(error) if tapes.is_empty() => self.add(folder, rank, dispatch, Err(error)),
            _ => tapes.iter().for_each(|tape| self.add_tape(tape, rank, dispatch)),
        }
        None
    }

    fn add_tape(&mut self, path: &Path, rank: Rank, dispatch: Option<u32>) {
        self.add(path, rank, dispatch, open_file(path));
    }

    /// Each execution of a dump is a dispatch.
    fn add(&mut self, path: &Path, rank: Rank, dispatch: Option<u32>, runs: Result<Vec<Run>>) {
        let runs = match runs {
            Ok(runs) => runs.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        };
        for (execution, run) in runs.into_iter().enumerate() {
            if execution > 0 {
                self.shift += 1;
            }
            let dispatch = dispatch.map(|dispatch| dispatch.saturating_add(self.shift));
            self.found.push(Found { path: path.to_owned(), rank, dispatch, run });
        }
    }

    /// The rank that stands for no chip: the one after the last.
    fn unpinned_rank(&mut self) -> u32 {
        let named = |found: &Found| if let Rank::Named(rank) = found.rank { Some(rank) } else { None };
        let rank = self.found.iter().filter_map(named).max().map_or(0, |last| last.saturating_add(1));
        if rank > 0 && self.found.iter().any(|found| found.rank == Rank::Unpinned) {
            self.warnings
                .push(format!("the dispatches that were pinned to no chip are shown as rank {rank}"));
        }
        rank
    }

    /// It has found something.
    fn into_capture(mut self, path: &Path) -> Result<Capture> {
        if self.found.iter().all(|found| found.run.is_err()) {
            return Err(self.found.remove(0).run.expect_err("none can be read"));
        }
        let unpinned_rank = self.unpinned_rank();
        let mut placed = BTreeMap::<(u32, u32), Run>::new();
        let mut nameless = Vec::new();
        for found in self.found {
            let readable = found.run.is_ok();
            let run =
                found.run.unwrap_or_else(|error| Run::new(MemorySource::unreadable(found.path, &error)));
            let rank = match found.rank {
                Rank::Named(rank) => rank,
                Rank::Unpinned => unpinned_rank,
                Rank::Unnamed if readable || found.dispatch.is_some() => run.rank(),
                Rank::Unnamed => {
                    nameless.push(run);
                    continue;
                }
            };
            let dispatch = match found.dispatch {
                Some(dispatch) => dispatch,
                // A dump beside `d<k>` folders comes after them.
                None if run.summary().format == Dump::FORMAT || !readable => {
                    let last = placed.range((rank, 0)..=(rank, u32::MAX)).next_back();
                    last.map_or(0, |(&(_, last), _)| last.saturating_add(1))
                }
                None => run.dispatch(),
            };
            if let Some(other) = placed.get(&(rank, dispatch)) {
                let a = other.path().display();
                let b = run.path().display();
                let reason = format!(
                    "{a} and {b} are both rank {rank}, so this is no folder of ranks; name one of them"
                );
                return Err(Error::invalid(path, reason));
            }
            placed.insert((rank, dispatch), run.placed(rank, dispatch));
        }
        // A tape that cannot be read cannot tell its rank either: it fills the first gap.
        let mut free = 0..;
        for run in nameless {
            let rank =
                free.find(|&rank| placed.range((rank, 0)..=(rank, u32::MAX)).next().is_none()).unwrap_or(0);
            placed.insert((rank, 0), run.placed(rank, 0));
        }
        let capture = Capture::new(path, placed.into_values().collect());
        Ok(self.warnings.into_iter().fold(capture, Capture::with_warning))
    }
}
