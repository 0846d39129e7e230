//! A capture: the runs that one path holds.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use argtape_abi::{FuncId, Slot};

use crate::argument_names::ArgumentNames;
use crate::{InputFiles, Run, text};

/// A tape, a dump or a folder of ranks, opened. Clones share the open files.
#[derive(Debug, Clone)]
pub struct Capture {
    path: PathBuf,
    runs: Vec<Run>,
    warnings: Vec<String>,
}

impl Capture {
    /// The capture at `path`, made of these runs. Each must have its own rank and dispatch.
    pub fn new(path: impl Into<PathBuf>, mut runs: Vec<Run>) -> Self {
        runs.sort_by_key(|run| (run.rank(), run.dispatch()));
        let several = runs.len() > 1;
        runs.iter_mut().for_each(|run| run.one_of_several = several);
        Self { path: path.into(), runs, warnings: Vec::new() }
    }

    /// Adds a warning about the capture as a whole.
    #[must_use]
    pub fn with_warning(mut self, warning: impl Into<String>) -> Self {
        self.warnings.push(warning.into());
        self
    }

    /// The same, with names for kernels' arguments where it has none. `names` gives those of each run.
    #[must_use]
    pub fn naming_arguments(
        mut self,
        names: impl Fn(&Run) -> BTreeMap<FuncId, BTreeMap<Slot, String>>,
    ) -> Self {
        for run in &mut self.runs {
            run.names = ArgumentNames::new(names(run)).into();
        }
        self
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The runs, by rank and then dispatch.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The ranks that a folder of ranks should have and does not; the first 4096 at most.
    pub fn missing_ranks(&self) -> Vec<u32> {
        let are_chosen = self.runs.iter().any(|run| !run.meta().facts.has_every_rank);
        if are_chosen || self.runs.len() == 1 && !self.path.is_dir() {
            return Vec::new();
        }
        let present: HashSet<u32> = self.runs.iter().map(Run::rank).collect();
        let declared = self.runs.iter().filter_map(|run| run.meta().ranks);
        let ranks = declared.chain(present.iter().copied()).max().unwrap_or(0);
        (0..ranks).filter(|rank| !present.contains(rank)).take(4096).collect()
    }

    /// The files that it reads from.
    pub fn files(&self) -> InputFiles {
        let mut files = InputFiles::default();
        files.extend(self.runs.iter().flat_map(|run| run.source.files()));
        files
    }

    /// The kernels that its tasks run, with their names. One may come several times.
    pub fn kernels(&self) -> impl Iterator<Item = (FuncId, Option<&str>)> {
        self.runs
            .iter()
            .flat_map(|run| run.summary().counts.funcs().map(|func| (func, run.meta().kernel_name(func))))
    }

    /// A warning for each run in which reading has come across damage since it was opened.
    pub fn damage_warnings(&self) -> Vec<String> {
        let warning = |run: &Run| {
            Some(format!("{} is damaged: {}", run.path().display(), run.damage_seen().first()?.message))
        };
        self.runs.iter().filter_map(warning).collect()
    }

    /// What the user should be told on opening it.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.warnings.clone();
        let missing = self.missing_ranks();
        if !missing.is_empty() {
            let (ranks, verb) = if missing.len() == 1 { ("rank", "is") } else { ("ranks", "are") };
            warnings.push(format!(
                "{ranks} {} {verb} missing from {}",
                text::list(missing, 8),
                self.path.display()
            ));
        }
        for run in &self.runs {
            warnings.extend(run.summary().warnings.iter().map(|warning| format!("{}{warning}", run.place())));
        }
        warnings
    }
}

impl From<Run> for Capture {
    fn from(run: Run) -> Self {
        Self::new(run.path().to_owned(), vec![run])
    }
}
