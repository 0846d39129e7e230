//! One line a record.

use std::fmt;

use argtape_abi::{DType, Role, Slot, Stage, TaskId};
use argtape_model::{
    Buffer, Capture, Cause, Error, Filter, Kernels, PayloadState, Place, Precision, Record, Run, SourceLine,
    Task, Value, text,
};
use argtape_numeric::Number;
use serde::{Serialize, Serializer};

/// What kind of argument a record holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// A tensor.
    Tensor,
    /// A scalar.
    Scalar,
    /// Any other argument of an operator: `None`, a list of numbers, a string, a dtype.
    Other,
}

/// A record as `argtape ls` lists it. Making one reads no payload.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Listed {
    /// The run.
    #[serde(flatten)]
    pub place: Place,
    /// The task.
    pub task: TaskId,
    /// The task's kernels.
    pub func: Kernels,
    /// The same in words, with names where they are known; or the task's operator.
    #[serde(serialize_with = "argtape_render::name_alone")]
    pub kernel: String,
    /// The source's own name for the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The module that ran the task, by its path in the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// The line of the user's code that ran the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceLine>,
    /// When it was recorded.
    pub stage: Stage,
    /// The argument's position.
    pub slot: Slot,
    /// The argument's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arg: Option<String>,
    /// Where it stood in an operator's call: `args[1]`, `dim`, `result[0]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<String>,
    /// What the task does with it.
    pub role: Role,
    /// Tensor, scalar or other.
    pub kind: Kind,
    /// The type of its elements.
    pub dtype: DType,
    /// Empty for a scalar.
    pub shape: Vec<u32>,
    /// In elements; empty for a scalar.
    pub strides: Vec<u32>,
    /// Elements between the buffer's start and the tensor's first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_offset: Option<u64>,
    /// The size of the tensor's elements, captured or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// The buffer, where the capture tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub buffer: Option<Buffer>,
    /// What the capture holds of it. A scalar's is always `full`.
    pub payload: PayloadState,
    /// Why selected bytes are missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// A scalar's value, unless its dtype is unknown.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_typed")]
    pub value: Option<Number>,
    /// Any other value as Python prints it; `?` if the source does not describe it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub literal: Option<String>,
    /// A scalar's word, in hex.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bits: Option<String>,
    /// The source kept only six digits of the scalar.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rounded: bool,
    /// Taken while the task was still running.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// The source is not sure of the slot.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ambiguous: bool,
    /// Counts the repeats of one task, stage and slot from 0.
    #[serde(skip_serializing_if = "is_zero")]
    pub copy: u32,
    #[serde(skip)]
    contiguous: bool,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// A `float32` scalar is written as a person would type it: 0.1, not 0.10000000149011612.
fn as_typed<S: Serializer>(value: &Option<Number>, serializer: S) -> Result<S::Ok, S::Error> {
    let short =
        |value: Number| if value.dtype() == DType::Float32 { value.to_shortest_f64().into() } else { value };
    value.map(short).serialize(serializer)
}

/// Calls `visit` with each record that passes `filter`, in the order of the tasks.
pub fn list<E: From<Error>>(
    capture: &Capture,
    filter: &Filter,
    mut visit: impl FnMut(Listed) -> Result<(), E>,
) -> Result<(), E> {
    filter.for_each(capture, |run, task, records| {
        records.iter().try_for_each(|record| visit(Listed::new(run, task, record)))
    })
}

impl Listed {
    pub(super) fn new(run: &Run, task: &Task, record: &Record) -> Self {
        let tensor = record.tensor();
        let scalar = record.scalar();
        let view = tensor.map(|tensor| &tensor.view);
        Self {
            place: run.place(),
            task: task.id,
            func: task.kernels,
            kernel: run.meta().describe_task(task),
            label: task.label().map(str::to_owned),
            module: task.module().map(str::to_owned),
            source: task.source().cloned(),
            stage: record.stage,
            slot: record.slot,
            arg: run
                .argument_name(task, record.slot, tensor.and_then(|tensor| tensor.buffer.as_ref()))
                .map(str::to_owned),
            role: record.role,
            position: task.position(record.slot).map(ToString::to_string),
            kind: match record.value {
                Value::Tensor(_) => Kind::Tensor,
                Value::Scalar(..) => Kind::Scalar,
                Value::Other(_) => Kind::Other,
            },
            literal: record.literal().map(ToString::to_string),
            dtype: record.dtype(),
            shape: view.map(|view| view.shape().into()).unwrap_or_default(),
            strides: view.map(|view| view.strides().into()).unwrap_or_default(),
            start_offset: view.map(|view| view.start_offset()),
            bytes: view.map(|view| view.bytes()),
            buffer: tensor.and_then(|tensor| tensor.buffer),
            payload: tensor.map_or(PayloadState::Full, |tensor| tensor.payload.state()),
            cause: tensor.and_then(|tensor| tensor.payload.cause()),
            value: scalar.and_then(Number::from_scalar),
            bits: scalar.map(|scalar| format!("{:#x}", scalar.bits())),
            rounded: matches!(record.value, Value::Scalar(_, precision) if precision != Precision::Exact),
            partial: record.partial,
            ambiguous: record.ambiguous,
            copy: record.copy,
            contiguous: view.is_none_or(|view| view.is_contiguous()),
        }
    }

    /// The line to print above this record and those after it, in the same columns.
    pub fn heading(&self) -> String {
        let indent = self.place.to_string().len();
        let columns = columns([&"task", &"stage", &"slot", &"role", &"dtype", &"shape or value", &"payload"]);
        format!("{:indent$}{columns}  kernel", "")
    }

    /// The kernel, and the task's label and source line if it has them.
    pub(super) fn task_in_words(&self) -> String {
        let label = self.label.as_ref().map(|label| format!(" ({label})")).unwrap_or_default();
        let source = self.source.as_ref().map(|source| format!(" at {source}")).unwrap_or_default();
        let module = self.module.as_ref().map(|module| format!(" in {module}")).unwrap_or_default();
        format!("{}{label}{module}{source}", self.kernel)
    }

    pub(super) fn name_or_position(&self) -> Option<&String> {
        self.arg.as_ref().or(self.position.as_ref())
    }

    /// The shape and any strides that do not follow from it, or the value.
    pub(super) fn form(&self) -> String {
        if let Some(literal) = &self.literal {
            return format!("= {}", text::printable(literal));
        }
        match (self.value, &self.bits) {
            (Some(value), _) => format!("= {value}"),
            (None, Some(bits)) => format!("= bits {bits}"),
            _ if self.contiguous => format!("{:?}", self.shape),
            _ => format!("{:?} strides {:?}", self.shape, self.strides),
        }
    }
}

fn columns([task, stage, slot, role, dtype, form, payload]: [&dyn fmt::Display; 7]) -> String {
    format!("{task:<11}  {stage:<6}  {slot:>4}  {role:<6}  {dtype:<9} {form:<26}  {payload:<15}")
}

impl fmt::Display for Listed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let payload = match (self.payload, self.bytes) {
            (PayloadState::Full, Some(bytes)) => format!("full, {}", text::size(bytes)),
            _ if self.kind == Kind::Other => "value".into(),
            (_, None) => "scalar".into(),
            (state, _) => state.to_string(),
        };
        let task = self.task.to_string();
        let form = self.form();
        let dtype = if self.kind == Kind::Other { "" } else { self.dtype.name() };
        let line = columns([&task, &self.stage, &self.slot, &self.role, &dtype, &form, &payload]);
        write!(f, "{}{line}  {}", self.place, self.task_in_words())?;
        if let Some(arg) = self.name_or_position() {
            write!(f, ", `{arg}`")?;
        }
        let flags =
            [(self.rounded, "rounded"), (self.partial, "partial"), (self.ambiguous, "ambiguous slot")];
        for (_, flag) in flags.iter().filter(|(set, _)| *set) {
            write!(f, " [{flag}]")?;
        }
        if self.copy > 0 { write!(f, " [copy {}]", self.copy) } else { Ok(()) }
    }
}
