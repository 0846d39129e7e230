//! One step of one process as a [`Source`]. Each entry is a task, and its id is its place in the file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use argtape_abi::{DType, Role, Slot, Stage, TaskId};
use argtape_model::{
    Digest, Facts, Literal, Names, Origin, Payload, Record, Result, Run, Scheme, Source, Stored, Summary,
    Task, TaskState, TaskTable, Tensor, Value, text,
};

use super::arguments::{self, Argument};
use super::document::{self, Document};
use super::label::Label;
use super::literal;
use super::node::Node;
use super::sidecars::Sidecars;
use super::tensor::{Described, is_tensor};
use super::tensor_files::{Found, TensorFiles};
use crate::paths::file_name;

pub(super) struct Dump {
    path: PathBuf,
    sidecars: Vec<PathBuf>,
    summary: Summary,
    tasks: Arc<TaskTable>,
    /// By task.
    records: Vec<Vec<Record>>,
    files: TensorFiles,
    /// Where only some tensors were saved: what those would have had as a digest, by their first byte.
    keys: HashMap<u64, Digest>,
}

/// What costs some arguments their values.
#[derive(Clone, Copy)]
enum Gap {
    MissingFile,
    ShortFile,
    Unreadable,
    UnknownDtype,
}

/// A dump that is being read.
struct Reader {
    sidecars: Sidecars,
    files: TensorFiles,
    tasks: Vec<Task>,
    records: Vec<Vec<Record>>,
    keys: HashMap<u64, Digest>,
    /// For each [`Gap`], how many arguments have it, and the first entry that does.
    gaps: [(u64, Option<String>); 4],
}

impl Dump {
    pub(super) fn open(path: &Path, rank: u32, step: u32) -> Result<Self> {
        let mut reader = Reader {
            sidecars: Sidecars::beside(path),
            files: TensorFiles::beside(path),
            tasks: Vec::new(),
            records: Vec::new(),
            keys: HashMap::new(),
            gaps: Default::default(),
        };
        let mut added = Ok(());
        let document = document::read(path, &mut |name, entry| {
            if added.is_ok() {
                added = reader.add(name, entry);
            }
        })?;
        added?;
        let mut summary = reader.summary(path, &document);
        summary.meta.rank = Some(rank);
        summary.meta.dispatch = Some(step);
        let Reader { sidecars, files, tasks, records, mut keys, .. } = reader;
        if document.task.as_deref() != Some("statistics") {
            keys = HashMap::new();
        }
        let tasks = TaskTable::new(tasks).into();
        Ok(Self { path: path.into(), sidecars: sidecars.paths, summary, tasks, records, files, keys })
    }
}

impl Reader {
    fn add(&mut self, name: &str, entry: &Node) -> Result<()> {
        let label = Label::of(name);
        let mut task = Task::new(TaskId(self.tasks.len() as u64));
        let mut names = Names::default();
        names.operator = Some(text::name(&label.operator).into());
        names.label = Some(text::name(name).into());
        names.module = self.sidecars.module(name, &label);
        names.source = self.sidecars.source(name, &label);

        let arguments = arguments::of(entry, label.is_gradients);
        let result = arguments.iter().find(|argument| argument.role == Role::Output);
        let result = result.and_then(|result| Described::of(result.node));
        let mut records = Vec::with_capacity(arguments.len());
        for (number, Argument { position, name: own_name, role, node }) in (0..).zip(arguments) {
            let Some(slot) = Slot::new(number).filter(|slot| slot.get() < u16::MAX) else {
                self.note(Gap::Unreadable, name);
                continue;
            };
            let (stage, result) =
                if role == Role::Input { (Stage::Before, result.as_ref()) } else { (Stage::After, None) };
            let value = self.value(name, node, result)?;
            records.push(Record::new(task.id, slot, stage, role, value));
            names.positions.insert(slot, position);
            if let Some(own_name) = own_name {
                names.arguments.insert(slot, own_name);
            }
        }

        let tensors = records.iter().filter_map(Record::tensor).count();
        task.tensors = Some(tensors as u16);
        task.scalars = Some((records.len() - tensors) as u16);
        task.submitted = Some(3 * task.id.0);
        task.dispatched = Some(3 * task.id.0 + 1);
        task.completed = Some(3 * task.id.0 + 2);
        task.state = TaskState::Completed;
        task.names = Some(names.into());
        self.tasks.push(task);
        self.records.push(records);
        Ok(())
    }

    /// `result` is the call's first result, if `node` is an input.
    fn value(&mut self, entry: &str, node: &Node, result: Option<&Described<'_>>) -> Result<Value> {
        if !is_tensor(node) {
            return Ok(literal::value(node));
        }
        let Some(mut tensor) = Described::of(node) else {
            self.note(Gap::Unreadable, entry);
            return Ok(Literal::unknown().into());
        };
        if result.is_some_and(|result| tensor.has_checksum_of(result)) {
            tensor.checksum = None;
        }
        let payload = self.payload(entry, &tensor)?;
        Ok(Tensor::new(tensor.view, payload).into())
    }

    fn payload(&mut self, entry: &str, tensor: &Described<'_>) -> Result<Payload> {
        if tensor.view.numel() == 0 {
            return Ok(Payload::Full(Stored::at(0, 0)));
        }
        let fingerprint = tensor.fingerprint();
        let unsaved = fingerprint.map_or(Payload::None, Payload::Fingerprint);
        let Some(file) = tensor.file else { return Ok(unsaved) };
        let gap = match self.files.add(file, &tensor.view)? {
            _ if tensor.view.dtype() == DType::Unknown => {
                self.note(Gap::UnknownDtype, entry);
                return Ok(unsaved);
            }
            Found::Whole(stored) => {
                if let Some(((start, _), fingerprint)) = stored.piece(0).zip(fingerprint) {
                    self.keys.insert(start, fingerprint.digest);
                }
                return Ok(Payload::Full(stored));
            }
            // A tensor in the NPU's own layout gets a name, but neither statistics nor a file. FP8 has only the file.
            Found::Missing if fingerprint.is_none() && tensor.view.dtype().size() > 1 => return Ok(unsaved),
            Found::Missing => Gap::MissingFile,
            Found::Short => Gap::ShortFile,
        };
        self.note(gap, entry);
        Ok(Payload::Damaged)
    }

    fn note(&mut self, gap: Gap, entry: &str) {
        let (count, first) = &mut self.gaps[gap as usize];
        *count += 1;
        first.get_or_insert_with(|| text::name(entry));
    }

    fn describe(&self, gap: Gap) -> Option<String> {
        let (count, first) = &self.gaps[gap as usize];
        let (why, noun) = match gap {
            Gap::MissingFile => ("tensor files are missing", "payload"),
            Gap::ShortFile => ("tensor files are cut short", "payload"),
            Gap::Unreadable => ("shapes or slots are past the limits", "argument"),
            Gap::UnknownDtype => ("dtypes are unknown", "payload"),
        };
        Some(format!("{why}: {} cannot be read, the first in {}", text::count(*count, noun), first.as_ref()?))
    }

    fn summary(&self, path: &Path, document: &Document) -> Summary {
        let mut summary = Summary::default();
        summary.format = "msprobe dump";
        summary.meta.origin = Origin::Msprobe;
        summary.meta.facts = Facts::HOOKED;
        if let Some((task, level)) = document.task.as_ref().zip(document.level.as_ref()) {
            summary.meta.notes.push(format!("msprobe's task was {task}, at level {level}"));
        }
        for (task, records) in self.tasks.iter().zip(&self.records) {
            summary.counts.add(task, records);
        }
        summary.stored_bytes = summary.counts.payload_bytes;
        summary.checksums = true;
        summary.complete = document.fault.is_none();

        let name = file_name(path);
        if let Some(fault) = &document.fault {
            summary.add_damage(format!("{name} is read up to entry {}: {fault}", self.tasks.len()));
        }
        let lost = [Gap::MissingFile, Gap::ShortFile, Gap::Unreadable].map(|gap| self.describe(gap));
        lost.into_iter().flatten().for_each(|message| summary.add_damage(message));
        summary.warnings.extend(self.describe(Gap::UnknownDtype));
        summary.warnings.extend(self.sidecars.warnings.iter().cloned());
        summary
    }
}

impl Source for Dump {
    fn path(&self) -> &Path {
        &self.path
    }

    fn files(&self) -> Vec<&Path> {
        let own = [&self.path].into_iter().chain(&self.sidecars).map(PathBuf::as_path);
        own.chain(self.files.paths()).collect()
    }

    fn summary(&self) -> &Summary {
        &self.summary
    }

    fn tasks(&self) -> Result<Arc<TaskTable>> {
        Ok(self.tasks.clone())
    }

    fn records(&self, id: TaskId) -> Result<Vec<Record>> {
        Ok(self.tasks.position(id).map(|at| self.records[at].clone()).unwrap_or_default())
    }

    fn read_at(&self, offset: u64, piece: &mut [u8]) -> Result<()> {
        self.files.read_at(offset, piece)
    }

    fn content_key(&self, record: &Record) -> Result<Option<Digest>> {
        let Ok(stored) = Run::whole(record) else { return Ok(None) };
        if let Some(key) = stored.piece(0).and_then(|(start, _)| self.keys.get(&start)) {
            return Ok(Some(*key));
        }
        Ok(self.files.crc(stored)?.map(|crc| Digest::foreign(Scheme::Crc32, crc.into())))
    }
}
