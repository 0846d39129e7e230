//! Cutting a capture down to a task, for someone else to replay.

mod stray;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use argtape_abi::{Slot, TaskId};
use argtape_flow::Flow;
use argtape_format::Writer;
use argtape_model::{
    Capture, Coverage, Digest, Filter, Meta, Output, Payload, Progress, Record, Run, Task, TaskTable, Value,
    text,
};
use serde::Serialize;

use self::stray::Stray;
use crate::{Error, Result, Target, select};

/// What goes into a pack.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct PackOptions {
    /// The tasks, by id; and their run, where the capture has several.
    pub filter: Filter,
    /// Also every task that they depend on or read from, directly or not.
    pub producers: bool,
    /// Slots whose payloads are left out.
    pub blank: Vec<Target>,
    /// Keep stray memory, compiler flags and paths.
    pub keep_all: bool,
    /// Replace an existing file.
    pub force: bool,
}

/// What a pack holds.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Packed {
    /// The tape.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// The number of tasks.
    pub tasks: u64,
    /// How many of them have all that a replay needs.
    pub replayable: u64,
    /// The number of records.
    pub records: u64,
    /// The number of payloads that were left out on request.
    pub blanked: u64,
    /// The number of in-outs in which zeros stand for stray memory.
    pub cleaned: u64,
    /// The number of payloads that could not be read, and are marked as damaged.
    pub damaged: u64,
    /// The size of the file.
    pub bytes: u64,
    /// What the sender should know.
    pub notes: Vec<String>,
}

fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl fmt::Display for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks = text::count(self.tasks, "task");
        let records = text::count(self.records, "record");
        write!(f, "Packed {tasks} into {} ({}): {records}", self.path.display(), text::size(self.bytes))?;
        if self.blanked > 0 {
            write!(f, ", {} left out", text::count(self.blanked, "payload"))?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\nnote: {note}"))
    }
}

/// Writes the tasks that `options` pick to a small tape at `path`.
pub fn pack(
    capture: &Capture,
    path: impl AsRef<Path>,
    options: &PackOptions,
    progress: &Progress,
) -> Result<Packed> {
    let path = path.as_ref();
    let (run, tasks) = pick(capture, options, progress)?;
    let output = Output::protecting(path, options.force, capture.files())?;
    let stray = if options.keep_all { Stray::default() } else { Stray::find(run, &tasks, progress)? };
    let cleaned = stray.slots();
    let cleaning = (!cleaned.is_empty())
        .then(|| format!("zeros stand for stray memory that nothing wrote or used, in {}", places(&cleaned)));
    let mut meta = meta_of_pack(run, &tasks, &options.blank)?;
    meta.notes.extend(cleaning.clone());
    if !options.keep_all {
        remove_private(&mut meta);
    }
    let mut writer = Writer::create(&output.path(), meta, false)?;

    let mut packed = Packed { path: path.to_owned(), tasks: tasks.len() as u64, ..Packed::default() };
    let mut blanking = Blanking { unmatched: options.blank.iter().collect(), ..Blanking::default() };
    progress.expect(packed.tasks);
    for task in tasks.iter() {
        let mut records = run.records(task.id)?;
        packed.blanked += blanking.apply(&options.blank, run, task, &mut records);
        packed.records += records.len() as u64;
        let coverage = Coverage::of(&records);
        let is_whole_call = task.operator().is_some() && coverage.missing_inputs().is_empty();
        if is_whole_call || coverage.is_replayable(task) {
            packed.replayable += 1;
        }
        let mut task = task.clone();
        if !options.keep_all {
            remove_source_folder(&mut task);
        }
        packed.damaged += match stray.cleaned(run, &task, &records)? {
            Some(clean) => {
                let records = clean.records(task.id)?;
                writer.copy_task(&clean, &task, &records)?;
                records.iter().filter_map(Record::tensor).filter(|it| it.payload == Payload::Damaged).count()
            }
            None => writer.copy_task(run, &task, &records)?.len(),
        } as u64;
        progress.advance(1)?;
    }
    if let Some(target) = blanking.unmatched.first() {
        return Err(Error::Usage(format!(
            "--blank {target} names no tensor of the packed tasks, so nothing was written"
        )));
    }
    writer.close()?;
    packed.bytes = output.path().metadata().map_or(0, |file| file.len());
    output.commit()?;

    packed.cleaned = cleaned.len() as u64;
    packed.notes = notes(&packed, &blanking.remaining_copies());
    if let Some(note) = cleaning {
        packed.notes.push(format!("{note}; --keep-all keeps it"));
    }
    Ok(packed)
}

/// What the run says of these tasks.
fn meta_of_pack(run: &Run, tasks: &TaskTable, blank: &[Target]) -> Result<Meta> {
    let mut meta = run.meta().clone();
    let mut used = HashSet::new();
    let funcs: HashSet<_> = tasks.iter().flat_map(Task::funcs).collect();
    for task in tasks.iter() {
        used.extend(run.records(task.id)?.iter().filter_map(|it| Some(it.tensor()?.buffer?.identity())));
    }
    meta.rank = run.place().rank.or(meta.rank);
    meta.dispatch = run.place().dispatch.or(meta.dispatch);
    meta.kernels.retain(|func, _| funcs.contains(func));
    meta.buffers.retain(|named| used.contains(&named.buffer.identity()));
    meta.unconfirmed.retain(|taken| used.contains(&taken.buffer.identity()));
    // A pack lacks the run's other tasks in any case.
    if let Some(why) = meta.stopped.take() {
        meta.notes.push(format!("it comes from a run that stopped: {why}"));
    }
    meta.facts.is_subset = true;
    meta.notes.push(format!(
        "a pack of {} out of {}",
        text::count(tasks.len() as u64, "task"),
        run.summary().counts.tasks
    ));
    meta.notes
        .extend(blank.iter().map(|target| format!("the payloads of {target} were left out on request")));
    Ok(meta)
}

/// Leaves out the payloads that `--blank` names, and finds where else their bytes are.
#[derive(Default)]
struct Blanking<'a> {
    /// The targets that have named no tensor so far.
    unmatched: Vec<&'a Target>,
    blanked: HashSet<Digest>,
    kept: HashMap<Digest, (TaskId, Slot)>,
}

impl Blanking<'_> {
    /// Returns how many of the records lose their payloads.
    fn apply(&mut self, targets: &[Target], run: &Run, task: &Task, records: &mut [Record]) -> u64 {
        if targets.is_empty() {
            return 0;
        }
        let mut count = 0;
        for record in records {
            let slot = record.slot;
            let digest = run.digest(record).ok();
            let Value::Tensor(tensor) = &mut record.value else { continue };
            let names = |target: &Target| target.names(run, task, slot, tensor.buffer.as_ref());
            self.unmatched.retain(|target| !names(target));
            if tensor.view.numel() > 0 && targets.iter().any(names) {
                tensor.payload = Payload::None;
                self.blanked.extend(digest);
                count += 1;
            } else if tensor.view.numel() > 0
                && let Some(digest) = digest
            {
                self.kept.insert(digest, (task.id, slot));
            }
        }
        count
    }

    /// The slots that still hold the bytes of a blanked payload.
    fn remaining_copies(&self) -> BTreeSet<(TaskId, Slot)> {
        self.blanked.iter().filter_map(|digest| self.kept.get(digest).copied()).collect()
    }
}

fn places<'a>(slots: impl IntoIterator<Item = &'a (TaskId, Slot)>) -> String {
    text::list(slots.into_iter().map(|(task, slot)| format!("task {task} slot {slot}")), 4)
}

/// Removes what tells of the sender's machine. A kernel's hash and its compiler's version still tell builds apart.
fn remove_private(meta: &mut Meta) {
    for info in meta.kernels.values_mut() {
        info.build.compiler = None;
        info.build.flags = None;
    }
    let versions = meta.kernels.values_mut().filter_map(|info| info.build.version.as_mut());
    for words in versions.chain(&mut meta.notes).chain(meta.pins.values_mut()) {
        *words = text::without_folders(words);
    }
}

fn remove_source_folder(task: &mut Task) {
    let names = task.names.as_mut().map(Arc::make_mut);
    if let Some(source) = names.and_then(|names| names.source.as_mut()) {
        source.file = source.file.rsplit(['/', '\\']).next().unwrap_or_default().into();
    }
}

fn notes(packed: &Packed, remaining_copies: &BTreeSet<(TaskId, Slot)>) -> Vec<String> {
    let mut notes = vec![
        "payloads are raw memory: an uninitialised buffer can hold anything that the process read before; \
         --blank FUNC:SLOT leaves one out"
            .to_owned(),
    ];
    if !remaining_copies.is_empty() {
        notes.push(format!("the bytes of a blanked payload are still in {}", places(remaining_copies)));
    }
    if packed.replayable < packed.tasks {
        let lacking = packed.tasks - packed.replayable;
        notes.push(format!(
            "an argument or an input is missing from {}; --zero-fill stands in for inputs",
            text::count(lacking, "task")
        ));
    }
    if packed.damaged > 0 {
        notes.push(format!(
            "{} could not be read, and went in as damaged",
            text::count(packed.damaged, "payload")
        ));
    }
    notes
}

fn pick<'a>(
    capture: &'a Capture,
    options: &PackOptions,
    progress: &Progress,
) -> Result<(&'a Run, TaskTable)> {
    let filter = &options.filter;
    if filter.tasks.is_empty() {
        return Err(Error::Usage("say which task to pack, with --task".into()));
    }
    select::require_known(
        capture,
        "--blank",
        options.blank.iter().filter_map(|target| target.func.as_ref()),
    )?;
    let mut runs = Vec::<(u32, u32)>::new();
    let mut tasks = HashMap::new();
    filter.for_each(capture, |run, task, _| {
        runs.push((run.rank(), run.dispatch()));
        tasks.insert(task.id, task.clone());
        Ok::<_, Error>(())
    })?;
    runs.dedup();
    let run = capture.runs().iter().find(|run| runs == [(run.rank(), run.dispatch())]).ok_or_else(|| {
        let flags = runs.iter().map(|(rank, dispatch)| format!("--rank {rank} --dispatch {dispatch}"));
        Error::Usage(format!("several runs have that task; pick one with {}", text::list(flags, 8)))
    })?;
    if options.producers {
        add_producers(&Flow::of(run, progress)?, &mut tasks)?;
    }
    Ok((run, TaskTable::new(tasks.into_values().collect())))
}

/// Adds all that the tasks depend on or read from. Each join and each set of writers is opened once.
fn add_producers(flow: &Flow, tasks: &mut HashMap<TaskId, Task>) -> Result<()> {
    let table = flow.run.tasks()?;
    let mut pending: Vec<&Task> = tasks.keys().filter_map(|&id| table.find(id)).collect();
    let mut unions = HashSet::new();
    let mut joins = HashSet::new();
    while let Some(task) = pending.pop() {
        let mut producers = task.deps.as_ref().map(|deps| deps.not_entered(&mut joins)).unwrap_or_default();
        for read in flow.order.position(task.id).into_iter().flat_map(|task| flow.reads_of(task)) {
            let mut add = |write| producers.push(flow.task_of(write).id);
            flow.sets.walk(flow.access(read).past, &mut |set| unions.insert(set), &mut add);
        }
        for producer in producers.into_iter().filter_map(|id| table.find(id)) {
            if tasks.insert(producer.id, producer.clone()).is_none() {
                pending.push(producer);
            }
        }
    }
    Ok(())
}
