//! One execution of a dump, with its sidecars, as a [`Source`].

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use argtape_abi::{Level, TaskId};
use argtape_model::{
    Error, Facts, Origin, Record, Result, Run, Source, Summary, Task, TaskTable, Timing, text,
};

use super::deps::Deps;
use super::manifest::{Manifest, PARTIAL_LEVEL};
use super::nested::Nested;
use super::payloads::Payloads;
use super::records::Records;
use super::sidecars::{self, Sidecars};
use super::swimlane::Swimlane;
use super::{Files, buffers, graph, program, roles, summary};
use crate::paths::file_name;
use crate::sidecar::usable;

/// The times of the tasks that the manifest lacks.
type OtherTimes = HashMap<TaskId, Timing>;

pub(crate) struct Dump {
    path: PathBuf,
    sidecars: Vec<PathBuf>,
    summary: Summary,
    records: Records,
    /// By id.
    tasks: Vec<Task>,
    table: OnceLock<Arc<TaskTable>>,
}

impl Dump {
    pub(crate) const FORMAT: &str = "simpler dump";

    /// A run for each execution, with the tasks that have records; without a manifest, those that have times.
    pub(crate) fn open(files: &Files) -> Result<Vec<Run>> {
        Self::load(files, files.manifest.is_none())
    }

    /// Also the tasks that have only times.
    pub(crate) fn open_timeline(files: &Files) -> Result<Vec<Run>> {
        Self::load(files, true)
    }

    fn load(files: &Files, every_timed_task: bool) -> Result<Vec<Run>> {
        let sidecars = Sidecars::read(files);
        let Some(path) = &files.manifest else {
            let timed = files.swimlane.iter().chain(files.epoch_swimlanes.iter().map(|(_, path)| path));
            return timed.map(|path| Self::of_times(path, files, &sidecars).map(Run::new)).collect();
        };
        let (manifest, executions) = Manifest::read(path)?;
        let has_records = executions.iter().any(|execution| !execution.rows.is_empty());
        let payloads = Arc::new(open_payloads(path, &manifest, has_records)?);
        let manifest = Arc::new(manifest);
        let count = executions.len();
        let is_repeated = manifest.is_window && count > 1;
        let name = file_name(path);
        let mut runs = Vec::new();
        for execution in executions {
            let is_first = runs.is_empty();
            let tasks = execution.tasks(manifest.repeats_are_blocks());
            let records = Records {
                manifest: manifest.clone(),
                payloads: payloads.clone(),
                rows: execution.rows,
                buffers: Vec::new(),
            };
            let mut dump = Self::new(path, files, records, tasks);
            let times = match sidecars::swimlane_of(files, execution.epoch, is_repeated) {
                Ok(Some(path)) => dump.add_times(path, every_timed_task),
                Err(error) if is_first || !is_repeated => Err(error),
                _ => Ok(OtherTimes::new()),
            };
            let other_times = usable(times, "times", &mut dump.summary.warnings).unwrap_or_default();
            dump.add_sidecars(&sidecars, other_times, is_first);
            summary::count(&mut dump.summary, &dump.records, &dump.tasks, &name)?;
            summary::add_uneven(&mut dump.summary, &execution.uneven_tasks, execution.uneven_records);
            if is_first {
                summary::add_manifest_warnings(&mut dump.summary, &manifest, &name, count);
            }
            runs.push(Run::new(dump));
        }
        Ok(runs)
    }

    fn new(path: &Path, files: &Files, records: Records, tasks: Vec<Task>) -> Self {
        let mut summary = Summary::default();
        summary.format = Self::FORMAT;
        summary.meta.origin = Origin::Simpler;
        summary.meta.facts = Facts::DUMPED;
        let sidecars = files.deps.iter().chain(&files.swimlane).chain(&files.name_maps).cloned().collect();
        Self { path: path.to_owned(), sidecars, summary, records, tasks, table: OnceLock::new() }
    }

    fn of_times(path: &Path, files: &Files, sidecars: &Sidecars) -> Result<Self> {
        let mut dump = Self::new(path, files, Records::default(), Vec::new());
        let other_times = dump.add_times(path, true)?;
        dump.add_sidecars(sidecars, other_times, true);
        summary::count(&mut dump.summary, &dump.records, &dump.tasks, &file_name(path))?;
        dump.summary.meta.config = Some(Level::Off.into());
        dump.summary.warnings.push("there is no args dump here, only times".into());
        Ok(dump)
    }

    fn add_sidecars(&mut self, sidecars: &Sidecars, other_times: OtherTimes, with_warnings: bool) {
        if with_warnings {
            self.summary.warnings.extend_from_slice(&sidecars.warnings);
        }
        if let Some((path, deps)) = &sidecars.deps {
            let added = self.add_deps(path, deps, other_times);
            usable(added, Sidecars::DEPS_CONTENTS, &mut self.summary.warnings);
        }
        for (&func, name) in &sidecars.names {
            self.summary.meta.kernels.entry(func).or_default().name = Some(name.clone());
        }
        let named = program::add_names(&self.path, &self.tasks, &mut self.summary.meta, &mut self.sidecars);
        if with_warnings {
            usable(named, "its names", &mut self.summary.warnings);
        }
    }

    fn add_times(&mut self, path: &Path, every_timed_task: bool) -> Result<OtherTimes> {
        if !self.sidecars.iter().any(|known| known == path) {
            self.sidecars.push(path.to_owned());
        }
        let mut swimlane = Swimlane::read(path)?;
        let timed = |task: &Task| swimlane.timings.contains_key(&task.id);
        if !self.tasks.is_empty() && !self.tasks.iter().any(timed) {
            return Err(Error::invalid(path, "it times none of this dump's tasks"));
        }
        for task in &mut self.tasks {
            task.timing = swimlane.timings.remove(&task.id).map(Box::new);
        }
        if every_timed_task {
            self.add_tasks(swimlane.timings.drain().map(|(id, timing)| (id, Some(timing))));
        }
        self.summary.meta.cores = swimlane.cores;
        Ok(swimlane.timings)
    }

    /// Adds tasks that have no records, unless it has them.
    fn add_tasks(&mut self, tasks: impl Iterator<Item = (TaskId, Option<Timing>)>) {
        let known = self.tasks.len();
        for (id, timing) in tasks {
            if self.tasks[..known].binary_search_by_key(&id, |task| task.id).is_err() {
                let mut task = Task::new(id);
                task.timing = timing.map(Box::new);
                self.tasks.push(task);
            }
        }
        self.tasks.sort_unstable_by_key(|task| task.id);
    }

    fn add_deps(&mut self, path: &Path, deps: &Deps, other_times: OtherTimes) -> Result<()> {
        let nested = Nested::find(deps, &self.tasks);
        if let Some(difference) = graph::disagreement(deps, &nested, &self.tasks, &self.records) {
            return Err(Error::invalid(path, format_args!("it describes another run: {difference}")));
        }
        self.summary.warnings.extend(roles::correct(&mut self.records.rows, deps, &self.records.payloads)?);
        self.add_unrecorded(deps, other_times);
        self.summary.warnings.extend(graph::describe(deps, &nested, &mut self.tasks));
        self.summary.meta.facts.lists_last_tasks = graph::has_last_tasks(deps, &self.tasks);
        // An address's lives can be told apart only in the order of submission.
        if deps.is_in_submit_order() {
            buffers::assign(deps, &nested, &mut self.records);
        }
        Ok(())
    }

    /// Adds the tasks that a dump of every argument should have and lacks, so that no reader takes
    /// what they wrote for inputs of the run.
    fn add_unrecorded(&mut self, deps: &Deps, mut other_times: OtherTimes) {
        if self.records.manifest.level.is_none_or(|level| level == PARTIAL_LEVEL) {
            return;
        }
        let expected = deps.tasks.iter().filter(|submit| submit.runs_a_kernel_on_tensors());
        let lacking: Vec<TaskId> =
            expected.map(|submit| submit.id).filter(|&id| self.records.rows_of(id).is_empty()).collect();
        if lacking.is_empty() {
            return;
        }
        self.add_tasks(lacking.iter().map(|&id| (id, other_times.remove(&id))));
        let cause = if self.records.manifest.may_lack_records() {
            "the dump has lost records"
        } else {
            "a kernel with an empty signature leaves none, nor does a task that a predicate skips"
        };
        self.summary.warnings.push(format!(
            "the dump has no record of {} that deps.json lists with tensors ({}): {cause}",
            text::count(lacking.len() as u64, "task"),
            text::list(lacking, 4)
        ));
    }
}

fn open_payloads(path: &Path, manifest: &Manifest, has_records: bool) -> Result<Payloads> {
    let name = match &manifest.bin_file {
        Some(name) => name.clone(),
        None if !has_records => None,
        // The key came after the cut, or was never there.
        None if path.with_extension("bin").exists() => Some(file_name(&path.with_extension("bin"))),
        None => Some("args.bin".into()),
    };
    match name {
        Some(name) => Payloads::open(path, &name),
        None => Ok(Payloads::default()),
    }
}

impl Source for Dump {
    fn path(&self) -> &Path {
        &self.path
    }

    fn files(&self) -> Vec<&Path> {
        let own = [&self.path, &self.records.payloads.path];
        own.into_iter().chain(&self.sidecars).map(PathBuf::as_path).collect()
    }

    fn summary(&self) -> &Summary {
        &self.summary
    }

    fn tasks(&self) -> Result<Arc<TaskTable>> {
        Ok(self.table.get_or_init(|| TaskTable::new(self.tasks.clone()).into()).clone())
    }

    fn task(&self, id: TaskId) -> Result<Option<Task>> {
        Ok(self.tasks.binary_search_by_key(&id, |task| task.id).ok().map(|at| self.tasks[at].clone()))
    }

    fn records(&self, id: TaskId) -> Result<Vec<Record>> {
        let rows = self.records.rows_of(id);
        let mut records = Vec::with_capacity(rows.len());
        self.records.expand(rows, &mut records);
        Ok(records)
    }

    fn read_at(&self, offset: u64, piece: &mut [u8]) -> Result<()> {
        self.records.payloads.read_at(offset, piece)
    }
}
