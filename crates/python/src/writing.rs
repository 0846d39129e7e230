//! The tape that `argtape.record` writes. All that knows torch is in `argtape._recorder`.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use argtape::capture::{
    Buffer, DeviceAddr, Digest, Fingerprint, Literal, Meta, Names, Origin, Parameter, Payload, Position,
    SourceLine, TaskState, Tensor, Value, View,
};
use argtape::numeric::Stats;
use argtape::{DType, Record, Role, Scalar, Slot, Stage, Task, TaskId};
use argtape_format::Writer;
use argtape_host::{Launched, tape_path};
use argtape_model::{Error, PIECE_BYTES, text};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt};

use crate::errors::raise;

/// `argtape._recorder.tensors.Layout`.
#[derive(FromPyObject)]
struct Layout(String, Vec<u32>, Vec<u32>, u64);

/// `argtape._operators.Place`: a name, a parameter's position or keyword, and the index in each list around it.
/// A negative position is that of a result, counted from -1.
#[derive(FromPyObject)]
struct Place<'py>(Option<String>, Bound<'py, PyAny>, Vec<u32>);

/// A tape that is being written, one task after another.
#[pyclass(module = "argtape._native")]
pub struct TapeWriter {
    /// `None` once it is closed.
    writer: Mutex<Option<Writer>>,
    events: u64,
    /// The names of the tasks that have not finished.
    open: HashMap<u64, Names>,
    /// Those of the last that has, whose outputs may still get theirs.
    last: Option<(u64, Names)>,
    only_fingerprints: bool,
}

fn invalid(reason: impl ToString) -> PyErr {
    PyValueError::new_err(reason.to_string())
}

fn slot_of(slot: u64) -> PyResult<Slot> {
    Slot::new(slot).ok_or_else(|| invalid(format!("a task has no slot {slot}")))
}

/// The `len` bytes at `address`.
///
/// # Safety
///
/// They must be readable for as long as the result is used.
unsafe fn memory<'a>(address: usize, len: usize) -> &'a [u8] {
    if len == 0 {
        return &[];
    }
    // SAFETY: the caller vouches for the range, and bytes need no alignment.
    unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address), len) }
}

fn write_payload(writer: &mut Writer, record: &Record, bytes: &[u8]) {
    if bytes.len() <= PIECE_BYTES {
        return writer.record_whole(record, bytes, Digest::of(bytes));
    }
    let mut stream = writer.begin(record);
    for piece in bytes.chunks(PIECE_BYTES) {
        writer.piece(&mut stream, piece);
    }
    writer.end(stream, &Payload::Damaged);
}

fn fingerprint(dtype: DType, bytes: &[u8]) -> Payload {
    let mut stats = Stats::without_mean(dtype);
    stats.update(bytes);
    Payload::Fingerprint(Fingerprint::new(Digest::of(bytes), stats.range(), stats.nan(), stats.inf()))
}

impl TapeWriter {
    fn lock(&self) -> MutexGuard<'_, Option<Writer>> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write<T>(&self, work: impl FnOnce(&mut Writer) -> T) -> PyResult<T> {
        self.lock().as_mut().map(work).ok_or_else(|| invalid("the tape is closed"))
    }

    fn next_event(&mut self) -> Option<u64> {
        self.events += 1;
        Some(self.events - 1)
    }

    fn place(&mut self, task: u64, slot: Slot, Place(name, key, items): Place<'_>) -> PyResult<()> {
        let parameter = if key.is_instance_of::<PyInt>() {
            match key.extract::<i32>()? {
                index @ 0.. => Parameter::Positional(index.unsigned_abs()),
                index => Parameter::Result(index.unsigned_abs() - 1),
            }
        } else {
            Parameter::Keyword(key.extract::<String>()?.into())
        };
        let names = self.open.entry(task).or_default();
        names.positions.insert(slot, Position::new(parameter, items));
        names.arguments.extend(name.map(|name| (slot, name.into())));
        Ok(())
    }
}

#[pymethods]
impl TapeWriter {
    /// With `per_rank`, one of several ranks writes into `path` as a folder. `ranks` is this process's rank and
    /// their number, if the program knows them better than its launcher.
    #[new]
    #[pyo3(signature = (path, *, force, pins, per_rank, ranks, is_subset, only_fingerprints))]
    fn new(
        path: PathBuf,
        force: bool,
        pins: BTreeMap<String, String>,
        per_rank: bool,
        ranks: Option<(u32, u32)>,
        is_subset: bool,
        only_fingerprints: bool,
    ) -> PyResult<Self> {
        let mut meta = Meta::default();
        meta.origin = Origin::Torch;
        meta.pins = pins;
        meta.facts.is_subset = is_subset;
        meta.facts.lists_every_task = !is_subset;
        meta.facts.lists_last_tasks = !is_subset;
        meta.facts.only_tasks_write = false;
        let launched = || Launched::from_env().and_then(|launched| Some((launched.rank, launched.ranks?)));
        (meta.rank, meta.ranks) = ranks.or_else(launched).filter(|&(_, ranks)| per_rank && ranks > 1).unzip();
        let own = if meta.rank.is_some() { tape_path(&path, meta.rank, meta.ranks) } else { path.clone() };
        if own.parent() == Some(&path) {
            std::fs::create_dir_all(&path).map_err(|error| raise(Error::io(&path)(error)))?;
        }
        let writer = Writer::create(&own, meta, force).map_err(|error| match error {
            Error::Exists(_) => {
                raise(Error::invalid(&own, "it already exists; pass force=True to replace it"))
            }
            other => raise(other),
        })?;
        let writer = Mutex::new(Some(writer));
        Ok(Self { writer, events: 0, open: HashMap::new(), last: None, only_fingerprints })
    }

    /// Writes a tensor. `address`, if given, is where its values lie in row-major order; the caller keeps them alive.
    /// They are hashed where they lie, and copied only if the tape lacks them. With `only_if_held`, not even then.
    #[allow(clippy::too_many_arguments)]
    fn tensor(
        &mut self,
        py: Python<'_>,
        task: u64,
        slot: u64,
        place: Place<'_>,
        stage: &str,
        role: &str,
        layout: Layout,
        buffer: Option<(u64, u32, u64)>,
        address: Option<usize>,
        only_if_held: bool,
    ) -> PyResult<()> {
        let slot = slot_of(slot)?;
        self.place(task, slot, place)?;
        let Layout(dtype, shape, strides, start_offset) = layout;
        let dtype = dtype.parse().unwrap_or(DType::Unknown);
        let view = View::new(dtype, &shape, &strides, start_offset).map_err(invalid)?;
        // SAFETY: the recorder passes the address of a live, contiguous tensor on the CPU with this very dtype and
        // shape, which it has checked to lie within its storage, and it holds that tensor until this call returns.
        let mut bytes = address.map(|address| unsafe { memory(address, view.bytes() as usize) });
        let mut tensor = Tensor::new(view, Payload::None);
        tensor.buffer =
            buffer.map(|(addr, generation, bytes)| Buffer::new(DeviceAddr(addr), generation, Some(bytes)));
        let stage: Stage = stage.parse().map_err(invalid)?;
        let role: Role = role.parse().map_err(invalid)?;
        py.detach(|| {
            if self.only_fingerprints
                && let Some(bytes) = bytes.take()
                && !only_if_held
            {
                tensor.payload = fingerprint(dtype, bytes);
            }
            let record = Record::new(TaskId(task), slot, stage, role, tensor);
            self.write(|writer| {
                let mut is_held = |piece: &[u8]| writer.holds(Digest::of(piece), piece.len());
                match bytes.filter(|bytes| !only_if_held || bytes.chunks(PIECE_BYTES).all(&mut is_held)) {
                    Some(bytes) => write_payload(writer, &record, bytes),
                    None => writer.record(&record),
                }
            })
        })
    }

    /// Writes the arguments that are no tensors, from `first_slot` on. Each is a number, or a literal's spelling.
    fn values(
        &mut self,
        task: u64,
        first_slot: u64,
        values: Vec<(Place<'_>, Bound<'_, PyAny>)>,
    ) -> PyResult<()> {
        for (slot, (place, value)) in (first_slot..).zip(values) {
            let slot = slot_of(slot)?;
            self.place(task, slot, place)?;
            let value: Value = if value.is_instance_of::<PyBool>() {
                Scalar::from(value.extract::<bool>()?).into()
            } else if value.is_instance_of::<PyInt>() {
                Scalar::from(value.extract::<i64>()?).into()
            } else if value.is_instance_of::<PyFloat>() {
                Scalar::from(value.extract::<f64>()?).into()
            } else {
                Literal::new(&value.extract::<String>()?).into()
            };
            let record = Record::new(TaskId(task), slot, Stage::Before, Role::Input, value);
            self.write(|writer| writer.record(&record))?;
        }
        Ok(())
    }

    /// The operator is about to run. Its inputs come first.
    fn started(
        &mut self,
        task: u64,
        operator: String,
        label: Option<String>,
        module: Option<String>,
        source: Option<(String, u32)>,
        deps: Vec<u64>,
    ) -> PyResult<()> {
        let names = self.open.entry(task).or_default();
        names.operator = Some(operator.into());
        names.label = label.map(Into::into);
        names.module = module.map(Into::into);
        names.source = source.map(|(file, line)| SourceLine::new(file, line));
        let mut task = Task::new(TaskId(task));
        task.names = Some(names.clone().into());
        task.deps = Some(deps.into_iter().map(TaskId).collect());
        task.state = TaskState::Submitted;
        task.submitted = self.next_event();
        let dispatched = self.next_event();
        self.write(|writer| {
            writer.submitted(&task);
            writer.dispatched(task.id, dispatched);
        })
    }

    /// The operator has returned. Its outputs and its other arguments come first.
    fn finished(&mut self, task: u64) -> PyResult<()> {
        let completed = self.next_event();
        let names = self.open.remove(&task).unwrap_or_default();
        self.write(|writer| {
            writer.named(TaskId(task), &names);
            writer.completed(TaskId(task), completed);
        })?;
        self.last = Some((task, names));
        Ok(())
    }

    /// Names outputs by the variables that got them, unless another task has finished since.
    fn name_outputs(&mut self, task: u64, variables: HashMap<u64, String>) -> PyResult<()> {
        let Some((_, mut names)) = self.last.take_if(|(last, _)| *last == task) else { return Ok(()) };
        for (slot, name) in variables {
            names.arguments.insert(slot_of(slot)?, name.into());
        }
        self.write(|writer| writer.named(TaskId(task), &names))
    }

    /// Returns once everything so far would outlive the process.
    fn save(&mut self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.write(Writer::save))
    }

    /// Waits for the disk, and raises if any write has failed. `stopped` is why the program ended early.
    fn close(&mut self, py: Python<'_>, notes: Vec<String>, stopped: Option<String>) -> PyResult<()> {
        let Some(mut writer) = self.lock().take() else { return Ok(()) };
        writer.meta_mut().notes.extend(notes.iter().map(|note| text::name(note)));
        writer.meta_mut().stopped = stopped.as_deref().map(text::name);
        py.detach(|| writer.close()).map_err(raise)?;
        Ok(())
    }
}
