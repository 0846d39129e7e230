//! `simpler`: a run folder as simpler writes it today.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use argtape_abi::{DType, Level, Scalar, Stage};
use argtape_model::{Build, Filter, Payload, PayloadState, Precision, Record, Run, Task, Value, text};

use super::job::Job;
use super::out::Out;
use super::sidecars::{self, dtype_name};
use super::sink::Sink;
use crate::Result;

/// The counters come before the records, so their room is kept and filled in last.
const HEAD_BYTES: usize = 640;

/// A manifest is sorted by task id, so the tasks wait here until all are known.
pub(super) struct Simpler {
    folder: PathBuf,
    /// In the run's order.
    tasks: Vec<Task>,
}

#[derive(Default)]
struct Totals {
    stages: [u64; 2],
    roles: [u64; 3],
    truncated: u64,
    overwritten: u64,
    unselected: bool,
    /// Some task's records are not repeated once a block, as a reader of simpler's own would assume.
    repeats_mislead: bool,
}

/// Where a record's bytes went.
#[derive(Default)]
struct Placed {
    offset: u64,
    size: u64,
    truncated: bool,
    overwritten: bool,
}

impl Sink for Simpler {
    fn leaves_out(runs: &[&Run]) -> Option<String> {
        type Has = fn(&Run) -> bool;
        let kinds: [(&str, Has); 5] = [
            ("fingerprints", |run| run.summary().counts.payloads(PayloadState::Fingerprint) > 0),
            ("the state of unfinished tasks", |run| run.summary().counts.unfinished > 0),
            ("communication between ranks", |run| !run.meta().windows.is_empty()),
            ("buffers' names", |run| !run.meta().buffers.is_empty()),
            ("how kernels were built", |run| {
                run.meta().kernels.values().any(|info| info.build != Build::default())
            }),
        ];
        let present = kinds.iter().filter(|(_, has)| runs.iter().any(|run| has(run))).map(|(name, _)| name);
        let list = text::list(present, kinds.len());
        (!list.is_empty()).then_some(list)
    }

    fn create(path: &Path, _: &Run, _: &Filter) -> Result<Self> {
        Ok(Self { folder: path.to_owned(), tasks: Vec::new() })
    }

    fn task(&mut self, _: &Run, task: &Task, _: Vec<Record>, job: &mut Job<'_>) -> Result<()> {
        self.tasks.push(task.clone());
        Ok(job.progress.advance(0)?)
    }

    fn finish(self, run: &Run, job: &mut Job<'_>) -> Result<()> {
        let mut manifest = Out::create(&self.folder.join("args_dump/args_dump.json"))?;
        let mut payloads = Out::create(&self.folder.join("args_dump/args.bin"))?;
        manifest.bytes(&[b' '; HEAD_BYTES])?;
        manifest.bytes(b"\n  \"args\": [")?;
        let mut totals = Totals::default();
        let mut left_out = 0;
        let mut beyond_device = 0;
        let mut by_id: Vec<&Task> = self.tasks.iter().collect();
        by_id.sort_unstable_by_key(|task| task.id);
        for task in by_id {
            let mut records = run.records(task.id)?;
            records.retain(|record| job.filter.allows_argument(run, task, record));
            beyond_device += records.extract_if(.., |record| !record.fits_device()).count() as u64;
            left_out += u64::from(records.is_empty());
            let repeats = records.iter().map(|record| record.copy + 1).max();
            totals.repeats_mislead |= repeats.is_some() && repeats != task.blocks;
            for record in &records {
                let placed = place(run, record, &mut payloads, job)?;
                manifest.element(totals.stages == [0; 2], line(task, record, &placed))?;
                totals.add(record, &placed);
            }
            job.progress.advance(1)?;
        }
        manifest.bytes(b"\n  ]\n}\n")?;

        let partial = job.filter.picks_records()
            || run.meta().config.as_ref().is_some_and(|config| config.level == Level::Partial);
        let has_payloads = payloads.len() > 0;
        manifest
            .close_with_head(totals.head(partial, run.summary().lost.records, has_payloads).as_bytes())?;
        if has_payloads {
            payloads.close()?
        } else {
            payloads.discard()?
        }
        job.exported.tasks -= left_out;
        warn_of_omissions(run, beyond_device, left_out, job);
        sidecars::write(&self.folder, run, &self.tasks)
    }
}

/// `beyond_device` counts records, and `left_out` tasks.
fn warn_of_omissions(run: &Run, beyond_device: u64, left_out: u64, job: &mut Job<'_>) {
    let place = run.place();
    if !run.summary().complete || run.summary().is_stopped() {
        job.warn(format!("{place}the capture is incomplete, which a dump has no way to say"));
    }
    if beyond_device > 0 {
        job.warn(format!(
            "{place}the dump leaves out {}: it holds only scalars and tensors of up to 5 dimensions, in 48 slots",
            text::count(beyond_device, "record")
        ));
    }
    if left_out > 0 {
        job.warn(format!(
            "{place}the dump leaves out {} with no record, since it knows a task only by its records",
            text::count(left_out, "task")
        ));
    }
}

impl Totals {
    fn add(&mut self, record: &Record, placed: &Placed) {
        self.stages[record.stage as usize] += 1;
        self.roles[record.role as usize] += 1;
        self.truncated += u64::from(placed.truncated);
        self.overwritten += u64::from(placed.overwritten);
        let has_elements = record.tensor().is_some_and(|tensor| tensor.view.numel() > 0);
        self.unselected |= has_elements && placed.size == 0 && !placed.overwritten;
    }

    fn head(&self, partial: bool, dropped: u64, has_payloads: bool) -> String {
        let Self { stages: [before, after], roles: [input, output, inout], truncated, overwritten, .. } =
            self;
        let level = if partial {
            1
        } else if self.unselected {
            3
        } else {
            2
        };
        let total = before + after;
        let bin_file = if has_payloads { r#""args.bin""# } else { "null" };
        let repeats = if self.repeats_mislead { "\n  \"repeats_are_blocks\": false," } else { "" };
        let head = format!(
            r#"{{
  "run_dir": "args_dump",
  "bin_format": {{
    "type": "logical_contiguous",
    "byte_order": "little_endian"
  }},
  "dump_args_level": {level},
  "total_args": {total},
  "before_dispatch": {before},
  "after_completion": {after},
  "input_args": {input},
  "output_args": {output},
  "inout_args": {inout},
  "truncated_args": {truncated},
  "dropped_records": {dropped},
  "dropped_overwrite": {overwritten},{repeats}
  "bin_file": {bin_file},"#
        );
        debug_assert!(head.len() <= HEAD_BYTES);
        head
    }
}

/// Writes what there is of a record's bytes. A dump has one flag for all that were meant to be there
/// and are not: `overwritten`.
fn place(run: &Run, record: &Record, payloads: &mut Out, job: &mut Job<'_>) -> Result<Placed> {
    let Some(tensor) = record.tensor() else { return Ok(Placed::default()) };
    let offset = payloads.len();
    let truncated = matches!(tensor.payload, Payload::Truncated(..));
    let stored = if truncated { tensor.payload.stored() } else { job.whole(run, record) };
    Ok(match stored {
        Some(stored) if job.append(run, record, stored, payloads)? => {
            let size = stored.bytes();
            Placed { offset: if size == 0 { 0 } else { offset }, size, truncated, overwritten: false }
        }
        _ => {
            let overwritten =
                stored.is_some() || matches!(tensor.payload, Payload::Lost(_) | Payload::Damaged);
            Placed { overwritten, ..Placed::default() }
        }
    })
}

fn line(task: &Task, record: &Record, placed: &Placed) -> String {
    let mut funcs: Vec<i32> = task.funcs().map(|func| func.get().into()).collect();
    if funcs.is_empty() {
        funcs.push(-1);
    }
    let Record { slot, role, .. } = record;
    let stage = if record.stage == Stage::Before { "before_dispatch" } else { "after_completion" };
    let dtype = dtype_name(record.dtype());
    let mut line = format!(
        r#"{{"task_id": "{}", "func_id": {funcs:?}, "arg_index": {slot}, "role": "{role}", "stage": "{stage}", "#,
        task.id.in_full()
    );
    // Writing to a string cannot fail.
    let _ = match &record.value {
        Value::Scalar(scalar, precision) => write!(
            line,
            r#""kind": "scalar", "dtype": "{dtype}", "value": {}, "is_contiguous": true, "shape": [], "strides": [], "start_offset": 0, "numel": 1"#,
            spell(*scalar, *precision)
        ),
        Value::Other(_) => Ok(()),
        Value::Tensor(tensor) => write!(
            line,
            r#""kind": "tensor", "dtype": "{dtype}", "is_contiguous": {}, "shape": {:?}, "strides": {:?}, "start_offset": {}, "numel": {}"#,
            tensor.view.is_contiguous(),
            tensor.view.shape(),
            tensor.view.strides(),
            tensor.view.start_offset(),
            tensor.view.numel()
        ),
    };
    for (flag, key) in [(record.ambiguous, "arg_index_ambiguous"), (record.partial, "partial")] {
        if flag {
            line += &format!(r#", "{key}": true"#);
        }
    }
    let Placed { offset, size, truncated, overwritten } = placed;
    line + &format!(
        r#", "bin_offset": {offset}, "bin_size": {size}, "truncated": {truncated}, "overwritten": {overwritten}}}"#
    )
}

/// A scalar's `value`, and after an exact float the key that tells a reader so.
fn spell(scalar: Scalar, precision: Precision) -> String {
    let bits = scalar.bits();
    match (scalar.dtype(), u32::try_from(bits)) {
        (DType::Float32, _) => {
            let value = match f32::from_bits(bits as u32) {
                f32::INFINITY => r#""$Inf""#.into(),
                f32::NEG_INFINITY => r#""-$Inf""#.into(),
                value if value.is_nan() => "null".into(),
                value if precision == Precision::Exact => format!("{value:?}"),
                value => format!("{:?}", format!("{value:.5e}").parse::<f64>().unwrap_or(value.into())),
            };
            if precision == Precision::Exact {
                format!(r#"{value}, "exact_bits": "{bits:#x}""#)
            } else {
                value
            }
        }
        (DType::Unknown, _) if precision != Precision::Exact => "null".into(),
        (DType::Int32, Ok(low)) => low.cast_signed().to_string(),
        (DType::Int64, _) => bits.cast_signed().to_string(),
        (DType::Bool, Ok(truth @ 0..=1)) => (truth == 1).to_string(),
        _ => bits.to_string(),
    }
}
