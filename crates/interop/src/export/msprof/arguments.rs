//! A task's arguments, as files and as the table from which the host program rebuilds them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use argtape_abi::{DType, DeviceAddr, Scalar, Slot, Stage, TensorDescriptor, View};
use argtape_model::{
    Buffer, Coverage, PIECE_BYTES, Payload, Precision, Record, Run, Task, Tensor, Value, text,
};
use argtape_numeric::{Number, parse_scalar};

use crate::export::job::{Job, shape};
use crate::export::out::Out;
use crate::export::outcome::slots;
use crate::{Error, Override, Result};

/// Where a tensor's first contents come from, in the order in which they are laid down.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Contents {
    Zeros,
    Recorded,
    Set,
}

struct Placed {
    slot: Slot,
    buffer: usize,
    view: View,
    contents: Contents,
    written: bool,
}

#[derive(Default)]
pub(super) struct Arguments {
    /// Each buffer's identity if the capture knows it, and its size.
    buffers: Vec<(Option<(DeviceAddr, u32)>, u64)>,
    tensors: Vec<Placed>,
    scalars: Vec<(Slot, Scalar)>,
}

impl Arguments {
    /// Writes `inputs/` and `recorded/` in `folder`.
    pub(super) fn restore(
        folder: &Path,
        run: &Run,
        task: &Task,
        overrides: &BTreeMap<Slot, &Override>,
        zero_fill: bool,
        job: &mut Job<'_>,
    ) -> Result<Self> {
        let records = run.records(task.id)?;
        let refuse = |why: String| cannot_restore(run, task, why);
        let by_slot = records_by_slot(run, task, &records, overrides, job)?;
        job.exported.records = records.len() as u64;
        job.progress.expect(by_slot.len() as u64);

        let mut arguments = Self::default();
        let mut rounded = Vec::new();
        let mut lacking = Vec::new();
        for (&slot, records) in &by_slot {
            let record = records[0];
            let beyond_device = || refuse(format!("slot {slot} holds what no kernel can be handed"));
            if !record.fits_device() {
                return Err(beyond_device());
            }
            if record.dtype() == DType::Unknown {
                return Err(refuse(format!("the dtype of slot {slot} is unknown")));
            }
            let set = overrides.get(&slot).copied();
            match &record.value {
                Value::Scalar(scalar, precision) => {
                    if set.is_none() && *precision != Precision::Exact {
                        rounded.push(slot);
                    }
                    let scalar = match set {
                        Some(value) => number(record, value)?,
                        None => *scalar,
                    };
                    arguments.scalars.push((slot, scalar));
                }
                Value::Other(_) => return Err(beyond_device()),
                Value::Tensor(tensor) => {
                    let view = tensor.view.on_device().ok_or_else(beyond_device)?;
                    let input = folder.join(format!("inputs/slot_{slot}.bin"));
                    let contents = if let Some(value) = set {
                        set_tensor(&input, record, tensor, value)?;
                        Contents::Set
                    } else if let Some(why) = save_input(&input, run, records, job)? {
                        if records.iter().any(|record| record.role.reads()) {
                            lacking.push((slot, why));
                        }
                        Contents::Zeros
                    } else {
                        Contents::Recorded
                    };
                    let after = records.iter().find(|record| record.stage == Stage::After && !record.partial);
                    if let Some(after) = after {
                        save(&folder.join(format!("recorded/slot_{slot}.bin")), run, after, job)?;
                    }
                    let buffer = arguments.buffer(tensor);
                    let written = records.iter().any(|record| record.role.writes());
                    arguments.tensors.push(Placed { slot, buffer, view, contents, written });
                }
            }
            job.progress.advance(1)?;
        }
        if !lacking.is_empty() && !zero_fill {
            let reasons = text::list(lacking.iter().map(|(slot, why)| format!("slot {slot} ({why})")), 8);
            return Err(refuse(format!(
                "it reads {reasons}; pass --zero-fill to use zeros, or --set-arg SLOT=@file.npy"
            )));
        }
        job.exported.zero_filled = lacking.into_iter().map(|(slot, _)| slot).collect();
        arguments.tensors.sort_by_key(|placed| placed.contents);
        arguments.warn(&rounded, job);
        Ok(arguments)
    }

    fn warn(&self, rounded: &[Slot], job: &mut Job<'_>) {
        if !job.exported.zero_filled.is_empty() {
            job.warn(
                "a kernel that takes a loop count or an index from a zero-filled tensor runs another path, often a \
                 falsely fast one",
            );
        }
        if !rounded.is_empty() {
            let rounded = slots(rounded);
            job.note(format!("the dump gives {rounded} to six digits only; --set-arg sets the true value"));
        }
        let unknown = |placed: &&Placed| self.buffers[placed.buffer].0.is_none();
        if self.tensors.iter().filter(unknown).count() > 1 {
            job.note("the capture does not tell which tensors share a buffer, so some get their own");
        }
    }

    /// The index of the tensor's buffer, grown to hold it.
    fn buffer(&mut self, tensor: &Tensor) -> usize {
        let identity = tensor.buffer.as_ref().map(Buffer::identity);
        let shared = self.buffers.iter().position(|&(known, _)| known.is_some() && known == identity);
        let index = shared.unwrap_or_else(|| {
            self.buffers.push((identity, tensor.buffer.and_then(|buffer| buffer.bytes).unwrap_or(0)));
            self.buffers.len() - 1
        });
        self.buffers[index].1 = self.buffers[index].1.max(tensor.view.span().end);
        index
    }

    /// The device memory that the case takes.
    pub(super) fn bytes(&self) -> u64 {
        self.buffers.iter().fold(0, |sum, &(_, bytes)| sum.saturating_add(bytes))
    }
}

fn cannot_restore(run: &Run, task: &Task, why: String) -> Error {
    Error::Request(format!("{}task {} cannot be restored: {why}", run.place(), task.id))
}

/// It is an error if the task, or one of `overrides`, has a slot that is not recorded.
fn records_by_slot<'r>(
    run: &Run,
    task: &Task,
    records: &'r [Record],
    overrides: &BTreeMap<Slot, &Override>,
    job: &mut Job<'_>,
) -> Result<BTreeMap<Slot, Vec<&'r Record>>> {
    let missing: Vec<Slot> = Coverage::of(records).missing_arguments(task).iter().collect();
    if !missing.is_empty() {
        let why = format!("{} has no record of {}", run.path().display(), slots(&missing));
        return Err(cannot_restore(run, task, why));
    }
    let mut by_slot = BTreeMap::<Slot, Vec<&Record>>::new();
    for record in records {
        by_slot.entry(record.slot).or_default().push(record);
    }
    let seen = text::count(by_slot.len() as u64, "argument");
    if let Some(slot) = overrides.keys().find(|slot| !by_slot.contains_key(slot)) {
        return Err(Error::Request(format!("--set-arg {slot}: task {} has only {seen}", task.id)));
    }
    if task.tensors.is_none() {
        job.warn(format!(
            "the capture shows {seen} and does not tell whether the task has more; any later slot is null"
        ));
    }
    Ok(by_slot)
}

fn refused(record: &Record, why: impl fmt::Display) -> Error {
    Error::Request(format!("--set-arg {}: {why}", record.slot))
}

fn number(record: &Record, value: &Override) -> Result<Scalar> {
    let text = value.number().ok_or_else(|| refused(record, "the slot is a scalar; give a number"))?;
    parse_scalar(record.dtype(), text).map_err(|error| refused(record, error))
}

fn set_tensor(path: &Path, record: &Record, tensor: &Tensor, value: &Override) -> Result<()> {
    if value.number().is_none() {
        let array = value.array(record.dtype(), &shape(record)).map_err(|error| refused(record, error))?;
        return Out::save(path, array.bytes());
    }
    let size = record.dtype().size();
    let mut bits = number(record, value)?.bits();
    if record.dtype().values_per_element() == 2 {
        bits |= bits << 4;
    }
    let piece = bits.to_le_bytes()[..size].repeat(PIECE_BYTES / size);
    let mut out = Out::create(path)?;
    while out.len() < tensor.view.bytes() {
        out.bytes(&piece[..(tensor.view.bytes() - out.len()).min(PIECE_BYTES as u64) as usize])?;
    }
    out.close()
}

/// Saves one slot's bytes before dispatch, or says why there are none.
fn save_input(path: &Path, run: &Run, records: &[&Record], job: &mut Job<'_>) -> Result<Option<String>> {
    let before = || records.iter().copied().filter(|record| record.stage == Stage::Before);
    // Of simpler's copies, one for each block, the first in the file is most often the earliest.
    let position = |record: &&Record| {
        Run::whole(record).map_or(u64::MAX, |stored| stored.piece(0).map_or(0, |(at, _)| at))
    };
    let Some(record) = before().min_by_key(position) else {
        return Ok(Some("it was not recorded before dispatch".into()));
    };
    let lack = save(path, run, record, job)?;
    if lack.is_none() && before().count() > 1 && records.iter().any(|record| record.role.writes()) {
        let digest = run.digest(record)?;
        if before().any(|copy| run.digest(copy).is_ok_and(|other| other != digest)) {
            job.warn(format!(
                "slot {} was recorded once a block while blocks ran, and the copies differ; the one restored may already hold some of the task's writes",
                record.slot
            ));
        }
    }
    Ok(lack)
}

/// Saves a payload if it is whole, else says why not.
fn save(path: &Path, run: &Run, record: &Record, job: &mut Job<'_>) -> Result<Option<String>> {
    let payload = record.payload().unwrap_or(&Payload::None);
    let Payload::Full(stored) = payload else { return Ok(Some(payload.state().explain().into())) };
    let mut out = Out::create(path)?;
    match job.copy_pieces(run, stored, |piece| out.bytes(piece))? {
        None => out.close().map(|()| None),
        damage => out.discard().map(|()| damage),
    }
}

/// The three C++ tables.
impl fmt::Display for Arguments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = text::list(self.buffers.iter().map(|(_, bytes)| format!("{bytes}u")), usize::MAX);
        writeln!(f, "const std::vector<uint64_t> buffer_bytes = {{{sizes}}};\n")?;
        writeln!(f, "const std::vector<Tensor> tensors = {{")?;
        for Placed { slot, buffer, view, contents, written } in &self.tensors {
            let descriptor = TensorDescriptor::new(Default::default(), 0, view);
            let dims = |dims: &[u32]| {
                text::list(
                    dims.iter().take(descriptor.ndim as usize).map(|dim| format!("{dim}u")),
                    usize::MAX,
                )
            };
            writeln!(
                f,
                "    {{{slot}, {buffer}, {}, {}, {}u, {{{}}}, {{{}}}, {}, {}, {written}}}, // {}",
                descriptor.dtype,
                view.dtype().size(),
                descriptor.start_offset,
                dims(&descriptor.shape),
                dims(&descriptor.strides),
                descriptor.contiguous != 0,
                *contents != Contents::Zeros,
                view.dtype(),
            )?;
        }
        writeln!(f, "}};\n\nconst std::vector<Scalar> scalars = {{")?;
        for &(slot, scalar) in &self.scalars {
            let value = Number::from_scalar(scalar).map(|number| number.to_string()).unwrap_or_default();
            writeln!(f, "    {{{slot}, {:#018x}u}}, // {} {value}", scalar.bits(), scalar.dtype())?;
        }
        write!(f, "}};")
    }
}
