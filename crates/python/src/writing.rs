//! The tape that `argtape.record` writes. All that knows torch is in `argtape._recording`.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use argtape::capture::{
    Buffer, DeviceAddr, Digest, Meta, Names, Origin, Payload, SourceLine, TaskState, Tensor,
};
use argtape::{DType, Record, Role, Scalar, Slot, Stage, Task, TaskId, View};
use argtape_format::Writer;
use argtape_model::{Error, PIECE_BYTES, text};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::errors::raise;

/// How old the newest task in the file may get while operators keep coming.
const FLUSH_EVERY: Duration = Duration::from_millis(50);

/// An operator's name, its file and line, and its arguments' names by slot.
type PlainNames = (String, Option<(String, u32)>, HashMap<u64, String>);

/// `argtape._tensors.Layout`.
#[derive(FromPyObject)]
struct Layout(String, Vec<u32>, Vec<u32>, u64);

#[derive(FromPyObject)]
enum PlainScalar {
    Bool(bool),
    Int(i64),
    Float(f64),
}

/// A tape that is being written, one task after another.
#[pyclass(module = "argtape._native")]
pub struct TapeWriter {
    writer: Option<Writer>,
    events: u64,
    flushed: Instant,
}

fn invalid(reason: impl ToString) -> PyErr {
    PyValueError::new_err(reason.to_string())
}

fn slot_of(slot: u64) -> PyResult<Slot> {
    Slot::new(slot).ok_or_else(|| invalid(format!("a task has no slot {slot}")))
}

fn names_of((operator, source, arguments): PlainNames) -> PyResult<Names> {
    let mut names = Names::default();
    names.operator = Some(operator.into());
    names.source = source.map(|(file, line)| SourceLine::new(file, line));
    for (slot, name) in arguments {
        names.arguments.insert(slot_of(slot)?, name.into());
    }
    Ok(names)
}

fn write_payload(writer: &mut Writer, record: &Record, pieces: &[PyBackedBytes]) {
    if let [piece] = pieces {
        return writer.record_whole(record, &piece[..], Digest::of(piece));
    }
    let mut stream = writer.begin(record);
    for piece in pieces {
        writer.piece(&mut stream, &piece[..]);
    }
    writer.end(stream, &Payload::Damaged);
}

impl TapeWriter {
    fn writer(&mut self) -> PyResult<&mut Writer> {
        self.writer.as_mut().ok_or_else(|| invalid("the tape is closed"))
    }

    fn next_event(&mut self) -> Option<u64> {
        self.events += 1;
        Some(self.events - 1)
    }
}

#[pymethods]
impl TapeWriter {
    #[classattr]
    const PIECE_BYTES: usize = PIECE_BYTES;

    #[new]
    fn new(path: PathBuf, force: bool, torch_version: String) -> PyResult<Self> {
        let mut meta = Meta::default();
        meta.origin = Origin::Torch;
        meta.pins.insert("torch".into(), torch_version);
        let writer = Writer::create(&path, meta, force).map_err(|error| match error {
            Error::Exists(_) => {
                raise(Error::invalid(&path, "it already exists; pass force=True to replace it"))
            }
            other => raise(other),
        })?;
        Ok(Self { writer: Some(writer), events: 0, flushed: Instant::now() })
    }

    /// Writes a tensor, with the bytes in `pieces` if there are any. With `only_if_held`, bytes that would
    /// make the tape grow are left out.
    #[allow(clippy::too_many_arguments)]
    fn tensor(
        &mut self,
        py: Python<'_>,
        task: u64,
        slot: u64,
        stage: &str,
        role: &str,
        layout: Layout,
        buffer: Option<(u64, u32, u64)>,
        pieces: Vec<PyBackedBytes>,
        only_if_held: bool,
    ) -> PyResult<()> {
        let Layout(dtype, shape, strides, start_offset) = layout;
        let view = View::new(dtype.parse().unwrap_or(DType::Unknown), &shape, &strides, start_offset);
        let mut tensor = Tensor::new(view.map_err(invalid)?, Payload::None);
        tensor.buffer =
            buffer.map(|(addr, generation, bytes)| Buffer::new(DeviceAddr(addr), generation, Some(bytes)));
        let stage: Stage = stage.parse().map_err(invalid)?;
        let role: Role = role.parse().map_err(invalid)?;
        let record = Record::new(TaskId(task), slot_of(slot)?, stage, role, tensor);
        let writer = self.writer()?;
        py.detach(|| {
            let unwanted =
                only_if_held && !pieces.iter().all(|piece| writer.holds(Digest::of(piece), piece.len()));
            if pieces.is_empty() || unwanted {
                writer.record(&record);
            } else {
                write_payload(writer, &record, &pieces);
            }
        });
        Ok(())
    }

    fn scalar(&mut self, task: u64, slot: u64, value: PlainScalar) -> PyResult<()> {
        let scalar = match value {
            PlainScalar::Bool(value) => Scalar::from(value),
            PlainScalar::Int(value) => Scalar::from(value),
            PlainScalar::Float(value) => Scalar::from(value),
        };
        let record = Record::new(TaskId(task), slot_of(slot)?, Stage::Before, Role::Input, scalar);
        self.writer()?.record(&record);
        Ok(())
    }

    /// The operator is about to run. Its inputs come first.
    fn started(&mut self, task: u64, names: PlainNames, deps: Vec<u64>) -> PyResult<()> {
        let mut task = Task::new(TaskId(task));
        task.names = Some(names_of(names)?.into());
        task.deps = Some(deps.into_iter().map(TaskId).collect());
        task.state = TaskState::Submitted;
        task.submitted = self.next_event();
        let dispatched = self.next_event();
        let writer = self.writer()?;
        writer.submitted(&task);
        writer.dispatched(task.id, dispatched);
        Ok(())
    }

    /// The operator has returned. Its outputs come first.
    fn finished(&mut self, task: u64) -> PyResult<()> {
        let completed = self.next_event();
        self.writer()?.completed(TaskId(task), completed);
        if self.flushed.elapsed() >= FLUSH_EVERY {
            self.writer()?.flush();
            self.flushed = Instant::now();
        }
        Ok(())
    }

    fn rename(&mut self, task: u64, names: PlainNames) -> PyResult<()> {
        self.writer()?.named(TaskId(task), &names_of(names)?);
        Ok(())
    }

    /// Waits for the disk, and raises if any write has failed. `stopped` is why the program ended early.
    fn close(&mut self, py: Python<'_>, notes: Vec<String>, stopped: Option<String>) -> PyResult<()> {
        let Some(mut writer) = self.writer.take() else { return Ok(()) };
        writer.meta_mut().notes.extend(notes.iter().map(|note| text::name(note)));
        writer.meta_mut().stopped = stopped.as_deref().map(text::name);
        py.detach(|| writer.close()).map_err(raise)?;
        Ok(())
    }
}
