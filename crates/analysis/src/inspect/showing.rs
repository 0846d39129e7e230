//! A task's values, statistics and histograms.

use std::fmt;

use argtape_abi::DType;
use argtape_model::{
    Capture, Error, Filter, Payload, PayloadState, Progress, Record, Result, Run, Task, Tensor,
};
use argtape_numeric::{Number, Stats, value_shape};
use serde::Serialize;

use super::printing::{THRESHOLD, print};
use super::slice::Selection;
use super::values::Values;
use super::{Histogram, Kind, Listed, Slice};

/// The most bins in a histogram.
const MAX_BINS: usize = 1000;
/// Text has a histogram of more values than this, unless one is asked for.
const FEW_VALUES: u64 = 20;

/// What [`show`] looks at.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ShowOptions {
    /// The part of each tensor to print and to sum up; by default all of it.
    pub slice: Slice,
    /// Gives every value. By default text leaves out the middle of more than 1000, and JSON all of them.
    pub all: bool,
    /// Bins in a histogram, 1000 at most and 0 for none. By default 10, and text has none for a few values.
    pub bins: Option<usize>,
}

/// What `argtape show` found. Values are not kept in it: they are read as it is printed or serialized.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Shown {
    /// The records, task by task.
    pub records: Vec<Inspected>,
    /// What else is worth knowing, such as a task without records.
    pub notes: Vec<String>,
    #[serde(skip)]
    options: ShowOptions,
}

/// A record and its statistics. `None` means that the capture does not tell.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Inspected {
    /// The record. Its payload is `damaged` also when reading it failed a checksum.
    #[serde(flatten)]
    pub record: Listed,
    /// The shape of the slice, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slice_shape: Option<Vec<u64>>,
    /// How many values the statistics cover: fewer than the shape has if some are missing.
    pub count: Option<u64>,
    /// The least finite value.
    pub min: Option<Number>,
    /// The greatest finite value.
    pub max: Option<Number>,
    /// The mean of the finite values.
    pub mean: Option<f64>,
    /// The number of NaNs.
    pub nan: Option<u64>,
    /// The number of infinities, of either sign.
    pub inf: Option<u64>,
    /// How many of those are negative.
    pub negative_inf: Option<u64>,
    /// How the finite values are spread.
    pub histogram: Option<Histogram>,
    /// What is missing or inexact, in sentences.
    pub notes: Vec<String>,
    /// The values, if JSON is to have them.
    #[serde(rename = "values", skip_serializing_if = "Option::is_none")]
    json_values: Option<Values>,
    #[serde(skip)]
    values: Option<Values>,
}

/// Reads the records that pass `filter`, one piece at a time.
///
/// A payload that is missing or damaged is no error: its record says so. A slice is an error if it
/// fits none of the tensors.
pub fn show(capture: &Capture, filter: &Filter, options: &ShowOptions, progress: &Progress) -> Result<Shown> {
    let mut shown = Shown { records: Vec::new(), notes: Vec::new(), options: options.clone() };
    let mut misfit = None;
    let mut fitted = false;
    filter.for_each(capture, |run, task, records| {
        let name = format!("{}task {}", run.place(), task.id);
        if task.state.is_unfinished() {
            shown.notes.push(format!("{name} was dispatched and never completed"));
        }
        if records.is_empty() {
            shown.notes.push(format!("{name} has no records: none of its arguments was captured"));
        }
        for record in &records {
            let mut inspected = Inspected::new(run, task, record);
            if let Some(tensor) = record.tensor() {
                let shape: Vec<u64> = tensor.view.shape().iter().map(|&len| len.into()).collect();
                match options.slice.select(&value_shape(record.dtype(), &shape)) {
                    Ok(selection) => {
                        fitted = true;
                        inspected.look_at(run, tensor, selection, options, progress)?;
                    }
                    Err(why) => {
                        misfit.get_or_insert(format!("{name} slot {}: {why}", record.slot));
                        inspected.notes.push(why);
                    }
                }
            }
            shown.records.push(inspected);
        }
        Ok::<_, Error>(())
    })?;
    if !fitted && let Some(why) = misfit {
        return Err(Error::NoMatch(why));
    }
    Ok(shown)
}

/// What a reader of a record's values should know of them.
fn caveats(record: &Listed) -> Vec<String> {
    let mut notes = Vec::new();
    if record.rounded {
        notes.push("rounded: the source kept six digits, so the kernel may have got a nearby value");
    }
    if record.partial {
        notes.push("partial: taken while the task was still running, so this is not its result");
    }
    if record.ambiguous {
        notes.push("the source is not sure of this slot: one variable was passed twice");
    }
    if record.dtype == DType::Unknown && record.kind != Kind::Other {
        notes.push("the dtype is unknown, so only bytes can be shown");
    }
    if record.dtype == DType::Fp4E2M1 {
        notes.push("each element packs two values, so the last dimension is doubled");
    }
    notes.into_iter().map(str::to_owned).collect()
}

impl Inspected {
    fn new(run: &Run, task: &Task, record: &Record) -> Self {
        let listed = Listed::new(run, task, record);
        let mut inspected = Self {
            notes: caveats(&listed),
            record: listed,
            slice_shape: None,
            count: None,
            min: None,
            max: None,
            mean: None,
            nan: None,
            inf: None,
            negative_inf: None,
            histogram: None,
            json_values: None,
            values: None,
        };
        if let Some(value) = inspected.record.value {
            let value = if value.dtype() == DType::Fp4E2M1 { value.to_f64().into() } else { value };
            inspected.sum_up(&Stats::of(value.dtype(), &value.bits().to_le_bytes()[..value.dtype().size()]));
        }
        inspected
    }

    fn sum_up(&mut self, stats: &Stats) {
        self.count = Some(stats.count());
        self.min = stats.min();
        self.max = stats.max();
        self.mean = stats.mean();
        self.nan = Some(stats.nan());
        self.inf = Some(stats.inf());
        self.negative_inf = Some(stats.negative_inf());
    }

    fn look_at(
        &mut self,
        run: &Run,
        tensor: &Tensor,
        selection: Selection,
        options: &ShowOptions,
        progress: &Progress,
    ) -> Result<()> {
        self.slice_shape = (!options.slice.is_empty()).then(|| selection.shape());
        self.describe(tensor);
        let Some(stored) = tensor.payload.stored().cloned() else { return Ok(()) };
        let dtype = if self.record.dtype == DType::Unknown { DType::Uint8 } else { self.record.dtype };
        self.read(Values { run: run.clone(), stored, dtype, selection }, options, progress)
    }

    /// Says what the payload lacks, and takes what a fingerprint tells.
    fn describe(&mut self, tensor: &Tensor) {
        let state = tensor.payload.state();
        let dtype = tensor.view.dtype();
        let cause = tensor.payload.cause().map(|cause| format!(": {cause}")).unwrap_or_default();
        match &tensor.payload {
            Payload::Full(_) => {}
            Payload::Truncated(stored, _) => {
                let all = tensor.view.bytes();
                self.notes.push(format!("truncated after {} of {all} bytes{cause}", stored.bytes()));
            }
            Payload::Fingerprint(print) if self.slice_shape.is_none() && dtype != DType::Unknown => {
                self.notes.push(format!("no values: {}", state.explain()));
                // A fingerprint keeps its range as doubles, which round the widest integers.
                let exact = |bound: f64| dtype.is_float() || bound.abs() < (1u64 << 53) as f64;
                let number =
                    |bound| Number::from_f64(if exact(bound) { dtype } else { DType::Float64 }, bound);
                self.min = print.range.and_then(|(least, _)| number(least));
                self.max = print.range.and_then(|(_, greatest)| number(greatest));
                self.count = Some(tensor.view.numel() * dtype.values_per_element() as u64);
                if print.is_counted() || print.shows_nans() && print.nan + print.inf == 0 {
                    self.nan = Some(print.nan);
                    self.inf = Some(print.inf);
                } else if print.shows_nans() {
                    let what = if print.nan > 0 { "NaN" } else { "infinity" };
                    self.notes.push(format!("it holds at least one {what}; the source does not count them"));
                }
                self.mean =
                    print.statistics().and_then(|statistics| statistics.mean).filter(|it| it.is_finite());
            }
            _ => self.notes.push(format!("no values: {}{cause}", state.explain())),
        }
    }

    fn read(&mut self, values: Values, options: &ShowOptions, progress: &Progress) -> Result<()> {
        let dtype = values.chunk_dtype();
        let chosen = values.selection.count();
        let bins = options.bins.unwrap_or(10).min(MAX_BINS);
        let passes = if bins > 0 { 2 } else { 1 };
        progress.expect(chosen.saturating_mul(passes));
        let mut cursor = values.cursor();
        let mut stats = Stats::new(dtype);
        cursor.for_each_chunk(progress, |chunk| stats.update(chunk))?;
        if let Some(reason) = cursor.damage.take() {
            self.record.payload = PayloadState::Damaged;
            self.notes.push(format!("damaged: {reason}"));
        }
        let held = stats.count();
        if held == 0 && chosen > 0 {
            return Ok(());
        }
        if held < chosen {
            self.notes.push(format!("the statistics cover {held} of {chosen} values; the others print as ?"));
        }
        if self.record.dtype != DType::Unknown {
            self.sum_up(&stats);
        }
        if bins > 0
            && let Some((least, greatest)) = self.min.zip(self.max)
        {
            let histogram = self.histogram.insert(Histogram::new(least, greatest, bins));
            cursor.for_each_chunk(progress, |chunk| histogram.add(dtype, chunk))?;
        }
        self.json_values = (options.all || chosen <= THRESHOLD).then(|| values.clone());
        self.values = Some(values);
        Ok(())
    }

    fn title(&self, slice: &Slice) -> String {
        let Listed { slot, stage, role, dtype, .. } = self.record;
        let copy = if self.record.copy > 0 { format!(", copy {}", self.record.copy) } else { String::new() };
        let slice = self.slice_shape.as_ref().map(|shape| format!(", slice {slice} of shape {shape:?}"));
        let arg = self.record.name_or_position().map(|arg| format!(" `{arg}`")).unwrap_or_default();
        let head = format!("slot {slot}{arg} ({role}, {stage}{copy})");
        let form = self.record.form();
        if self.record.kind == Kind::Other {
            return format!("{head} {form}");
        }
        format!("{head}: {dtype} {form}{}", slice.unwrap_or_default())
    }

    fn statistics(&self) -> Option<String> {
        if self.record.kind != Kind::Tensor {
            return None;
        }
        let mut parts = Vec::new();
        parts.extend(self.min.zip(self.max).map(|(min, max)| format!("min {min}, max {max}")));
        parts.extend(self.mean.map(|mean| format!("mean {:.8}", Number::from(mean))));
        if self.record.dtype.is_float() {
            parts.extend(self.nan.zip(self.inf).map(|(nan, inf)| format!("{nan} NaN, {inf} Inf")));
        }
        let negative =
            self.negative_inf.filter(|&count| count > 0).map(|count| format!(" ({count} negative)"));
        (!parts.is_empty()).then(|| parts.join(", ") + &negative.unwrap_or_default())
    }
}

impl Shown {
    /// Whether any payload is damaged.
    pub fn has_damage(&self) -> bool {
        self.records.iter().any(|shown| shown.record.payload == PayloadState::Damaged)
    }

    /// Calls `emit` with each line of the text, so that none of it need be held in memory.
    pub fn for_each_line<E: From<Error>>(
        &self,
        mut emit: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<(), E> {
        for note in &self.notes {
            emit(note)?;
        }
        let mut task = None;
        for shown in &self.records {
            let Listed { place, task: id, .. } = &shown.record;
            if task != Some((place, id)) {
                if task.is_some() {
                    emit("")?;
                }
                emit(&format!("{place}task {id}, {}", shown.record.task_in_words()))?;
                task = Some((place, id));
            }
            emit("")?;
            emit(&shown.title(&self.options.slice))?;
            for line in shown.notes.iter().chain(&shown.statistics()) {
                emit(&format!("  {line}"))?;
            }
            if let Some(values) = &shown.values {
                print(values, self.options.all, &mut emit)?;
            }
            let telling =
                self.options.bins.is_some() || (shown.count > Some(FEW_VALUES) && shown.min != shown.max);
            if telling && let Some(histogram) = &shown.histogram {
                emit("  histogram:")?;
                for line in histogram.lines().iter() {
                    emit(&format!("  {line}"))?;
                }
            }
        }
        Ok(())
    }
}

/// Prints what [`Shown::for_each_line`] gives. An error in reading ends the text with its message.
impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        // `None` is the formatter's own error.
        let written = self.for_each_line::<Option<Error>>(|line| {
            write!(f, "{}{line}", std::mem::replace(&mut separator, "\n")).map_err(|_| None)
        });
        written.or_else(|error| write!(f, "\n{}", error.ok_or(fmt::Error)?))
    }
}
