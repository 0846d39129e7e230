//! One execution of a dump, with its sidecars, as a [`Source`].

mod summary;

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use argtape_abi::{DType, FuncId, Lanes, Level, Role, Scalar, Slot, Stage, TaskId, View};
use argtape_model::{
    Buffer, Error, Facts, Kernels, Origin, Precision, Record, Result, Run, Source, Summary, Task, TaskTable,
    Tensor, Timing, Value, text,
};

use super::buffers::Buffers;
use super::deps::Deps;
use super::manifest::Manifest;
use super::nested::Nested;
use super::payloads::Payloads;
use super::row::{KernelHint, Row, RowValue};
use super::sidecars::{self, Sidecars};
use super::swimlane::Swimlane;
use super::{Files, graph, program, roles};
use crate::names::file_name;

/// The one level whose number has kept its meaning.
const PARTIAL_LEVEL: u64 = 1;

pub(crate) struct Dump {
    path: PathBuf,
    sidecars: Vec<PathBuf>,
    summary: Summary,
    manifest: Arc<Manifest>,
    payloads: Arc<Payloads>,
    /// By task, stage and slot.
    rows: Vec<Row>,
    buffers: Vec<Buffer>,
    /// By id.
    tasks: Vec<Task>,
    /// While it is opened: the times of the tasks that the manifest lacks.
    other_times: HashMap<TaskId, Timing>,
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
        let mut runs = Vec::new();
        for execution in executions {
            let is_first = runs.is_empty();
            let mut dump = Self::new(path, files, manifest.clone(), payloads.clone());
            dump.rows = execution.rows;
            dump.list_tasks(&execution.kernels);
            match sidecars::swimlane_of(files, execution.epoch, is_repeated) {
                Ok(Some(path)) => {
                    let result = dump.add_times(path, every_timed_task);
                    dump.warn_if_unusable("times", result);
                }
                result if is_first || !is_repeated => dump.warn_if_unusable("times", result.map(drop)),
                _ => {}
            }
            dump.add_sidecars(&sidecars, is_first);
            dump.count()?;
            dump.add_uneven(&execution.uneven_tasks, execution.uneven_records);
            if is_first {
                dump.add_manifest_warnings(count);
            }
            runs.push(Run::new(dump));
        }
        Ok(runs)
    }

    fn new(path: &Path, files: &Files, manifest: Arc<Manifest>, payloads: Arc<Payloads>) -> Self {
        let mut summary = Summary::default();
        summary.format = Self::FORMAT;
        summary.meta.origin = Origin::Simpler;
        summary.meta.facts = Facts::DUMPED;
        Self {
            path: path.to_owned(),
            sidecars: files.deps.iter().chain(&files.swimlane).chain(&files.name_maps).cloned().collect(),
            summary,
            manifest,
            payloads,
            rows: Vec::new(),
            buffers: Vec::new(),
            tasks: Vec::new(),
            other_times: HashMap::new(),
            table: OnceLock::new(),
        }
    }

    fn of_times(path: &Path, files: &Files, sidecars: &Sidecars) -> Result<Self> {
        let mut dump = Self::new(path, files, Arc::default(), Arc::default());
        dump.add_times(path, true)?;
        dump.add_sidecars(sidecars, true);
        dump.count()?;
        dump.summary.meta.config = Some(Level::Off.into());
        dump.summary.warnings.push("there is no args dump here, only times".into());
        Ok(dump)
    }

    fn add_sidecars(&mut self, sidecars: &Sidecars, with_warnings: bool) {
        if with_warnings {
            self.summary.warnings.extend_from_slice(&sidecars.warnings);
        }
        if let Some((path, deps)) = &sidecars.deps {
            let result = self.add_deps(path, deps);
            self.warn_if_unusable(Sidecars::DEPS_CONTENTS, result);
        }
        self.other_times = HashMap::new();
        for (&func, name) in &sidecars.names {
            self.summary.meta.kernels.entry(func).or_default().name = Some(name.clone());
        }
        let result = program::add_names(&self.path, &self.tasks, &mut self.summary.meta, &mut self.sidecars);
        if with_warnings {
            self.warn_if_unusable("its names", result);
        }
    }

    fn warn_if_unusable(&mut self, what: &str, result: Result<()>) {
        self.summary.warnings.extend(result.err().map(|error| sidecars::unusable_warning(what, &error)));
    }

    fn list_tasks(&mut self, hints: &[(TaskId, KernelHint)]) {
        let repeats_are_blocks = self.manifest.repeats_are_blocks();
        let rows = self.rows.chunk_by(|a, b| a.task == b.task);
        self.tasks.reserve_exact(rows.clone().count());
        for (rows, hints) in rows.zip(hints.chunk_by(|a, b| a.0 == b.0)) {
            let mut task = Task::new(rows[0].task);
            task.kernels = kernels(hints.iter().map(|&(_, hint)| hint));
            if repeats_are_blocks && matches!(hints[0].1, KernelHint::All([Some(_), ..])) {
                task.blocks = repeats(rows);
            }
            self.tasks.push(task);
        }
    }

    fn add_times(&mut self, path: &Path, every_timed_task: bool) -> Result<()> {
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
            for (id, timing) in swimlane.timings {
                let mut task = Task::new(id);
                task.timing = Some(timing.into());
                self.tasks.push(task);
            }
            self.tasks.sort_unstable_by_key(|task| task.id);
        } else {
            self.other_times = swimlane.timings;
        }
        self.summary.meta.cores = swimlane.cores;
        Ok(())
    }

    fn add_deps(&mut self, path: &Path, deps: &Deps) -> Result<()> {
        let nested = Nested::find(deps, &self.tasks);
        if let Some(difference) = self.disagreement(deps, &nested) {
            return Err(Error::invalid(path, format_args!("it describes another run: {difference}")));
        }
        self.summary.warnings.extend(roles::correct(&mut self.rows, deps, &self.payloads)?);
        self.add_unrecorded(deps);
        self.summary.warnings.extend(graph::describe(deps, &nested, &mut self.tasks));
        self.summary.meta.facts.lists_last_tasks = graph::has_last_tasks(deps, &self.tasks);
        // An address's lives can be told apart only in the order of submission.
        if !deps.is_in_submit_order() {
            return Ok(());
        }
        let mut found = Vec::new();
        let assign = |task, slot, index: usize| found.push((task, slot, NonZeroU32::new(index as u32 + 1)));
        let view = |task, slot| self.view(task, slot);
        self.buffers = Buffers::find(deps, &nested, view, |task| self.reads(task), assign).list;
        for (task, slot, buffer) in found {
            let rows = self.rows_of(task);
            for row in self.rows[rows].iter_mut().filter(|row| row.slot == slot) {
                if let RowValue::Tensor(tensor) = &mut row.value {
                    tensor.buffer = buffer;
                }
            }
        }
        Ok(())
    }

    /// Adds the tasks that a dump of every argument should have and lacks, so that no reader takes
    /// what they wrote for inputs of the run.
    fn add_unrecorded(&mut self, deps: &Deps) {
        if self.manifest.level.is_none_or(|level| level == PARTIAL_LEVEL) {
            return;
        }
        let expected = deps.tasks.iter().filter(|submit| submit.runs_a_kernel_on_tensors());
        let lacking: Vec<TaskId> =
            expected.map(|submit| submit.id).filter(|&id| self.rows_of(id).is_empty()).collect();
        if lacking.is_empty() {
            return;
        }
        let known = self.tasks.len();
        for &id in &lacking {
            if self.tasks[..known].binary_search_by_key(&id, |task| task.id).is_err() {
                let mut task = Task::new(id);
                task.timing = self.other_times.remove(&id).map(Box::new);
                self.tasks.push(task);
            }
        }
        self.tasks.sort_unstable_by_key(|task| task.id);
        let cause = if self.manifest.may_lack_records() {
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

    /// Where `deps` contradicts the manifest. File names are fixed, so a sidecar can be a leftover.
    fn disagreement(&self, deps: &Deps, nested: &Nested) -> Option<String> {
        let is_listed = |task: &Task| deps.position(task.id).is_some() || nested.place(task.id).is_some();
        if !self.tasks.is_empty() && !self.tasks.iter().any(is_listed) {
            return Some("it lists none of this dump's tasks".into());
        }
        self.tasks.iter().find_map(|task| {
            let submit = deps.task(task.id)?;
            let listed =
                |func: FuncId| submit.lanes.is_none_or(|lanes| lanes.funcs().any(|other| other == func));
            if !task.funcs().all(listed) {
                return Some(format!("task {} runs other kernels there", task.id));
            }
            self.rows[self.rows_of(task.id)].iter().find_map(|row| {
                let used = submit.args().iter().find(|arg| arg.slot == row.slot)?.used?;
                let view = self.manifest.layouts.view(row.tensor()?);
                let same = view.numel() == used.numel && [used.dtype, DType::Unknown].contains(&view.dtype());
                (!same).then(|| format!("task {} has another tensor in slot {} there", task.id, row.slot))
            })
        })
    }

    fn rows_of(&self, id: TaskId) -> Range<usize> {
        let rows = &self.rows;
        let start = rows.partition_point(|row| row.task < id);
        start..start + rows[start..].iter().take_while(|row| row.task == id).count()
    }

    fn view(&self, task: TaskId, slot: Slot) -> Option<View> {
        let row = self.rows[self.rows_of(task)].iter().find(|row| row.slot == slot)?;
        Some(self.manifest.layouts.view(row.tensor()?))
    }

    fn reads(&self, task: TaskId) -> Vec<(Slot, View)> {
        let rows = self.rows[self.rows_of(task)].iter().filter(|row| row.role != Role::Output);
        rows.filter_map(|row| Some((row.slot, self.manifest.layouts.view(row.tensor()?)))).collect()
    }

    /// Replaces `records` with those of one task's rows.
    fn expand(&self, rows: &[Row], records: &mut Vec<Record>) {
        records.clear();
        for row in rows {
            let value = match &row.value {
                &RowValue::Scalar { dtype, bits, exact } => {
                    let precision = if exact { Precision::Exact } else { Precision::SixDigits };
                    Value::Scalar(Scalar::from_bits(dtype, bits), precision)
                }
                RowValue::Tensor(held) => {
                    let view = self.manifest.layouts.view(held);
                    let mut tensor = Tensor::new(view, self.payloads.payload(held, &view));
                    tensor.buffer = held.buffer.map(|number| self.buffers[number.get() as usize - 1]);
                    Value::Tensor(tensor)
                }
            };
            let mut record = Record::new(row.task, row.slot, row.stage, row.role, value);
            record.ambiguous = row.ambiguous;
            record.partial = row.partial;
            let repeated = records.last().filter(|last| (last.stage, last.slot) == (row.stage, row.slot));
            record.copy = repeated.map_or(0, |last| last.copy + 1);
            records.push(record);
        }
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
    name.map_or_else(|| Ok(Payloads::default()), |name| Payloads::open(path, &name))
}

fn kernels(hints: impl Iterator<Item = KernelHint>) -> Kernels {
    let mut lanes = Lanes::default();
    let mut listed = Vec::new();
    for hint in hints {
        match hint {
            KernelHint::All(all @ [Some(_), Some(_), Some(_)]) => return Kernels::Placed(Lanes(all)),
            KernelHint::All(all) => {
                let mut funcs = all.into_iter().flatten();
                return Kernels::Listed([funcs.next(), funcs.next(), None]);
            }
            KernelHint::OnLane(lane, func) => lanes.0[lane] = Some(func),
            KernelHint::One(func) if listed.len() < 3 && !listed.contains(&func) => listed.push(func),
            KernelHint::First(func) => {
                listed.retain(|&other| other != func);
                listed.insert(0, func);
            }
            KernelHint::One(_) | KernelHint::Nothing => {}
        }
    }
    if lanes != Lanes::default() {
        return Kernels::Placed(lanes);
    }
    Kernels::Listed([0, 1, 2].map(|at| listed.get(at).copied()))
}

/// How often each of a task's before-records is written, which is once a block.
fn repeats(rows: &[Row]) -> Option<u32> {
    let before = &rows[..rows.partition_point(|row| row.stage == Stage::Before)];
    let mut repeats = before.chunk_by(|a, b| a.slot == b.slot).map(<[Row]>::len);
    let first = repeats.next()?;
    repeats.all(|len| len == first).then(|| first.try_into().ok())?
}

impl Source for Dump {
    fn path(&self) -> &Path {
        &self.path
    }

    fn files(&self) -> Vec<&Path> {
        [&self.path, &self.payloads.path].into_iter().chain(&self.sidecars).map(PathBuf::as_path).collect()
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
        let rows = &self.rows[self.rows_of(id)];
        let mut records = Vec::with_capacity(rows.len());
        self.expand(rows, &mut records);
        Ok(records)
    }

    fn read_at(&self, offset: u64, piece: &mut [u8]) -> Result<()> {
        self.payloads.read_at(offset, piece)
    }
}
