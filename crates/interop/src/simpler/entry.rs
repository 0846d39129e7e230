//! One record of a manifest as it is spelled, in any of the layouts.

use std::collections::BTreeMap;
use std::str::FromStr;

use argtape_abi::{DType, MAX_SLOTS, Role, Slot, Stage, TaskId, View, ViewError};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::fields::{AnyDType, Dims, FuncIds, Named, Number, exact_integer};
use super::json::Fault;
use super::row::{KernelHint, Layouts, Row, RowValue, TensorRow};

/// No layout has a version, so each is told by its keys.
#[derive(Debug, Deserialize)]
pub(super) struct Entry {
    pub(super) run_epoch: Option<Number>,
    task_id: Number,
    #[serde(default)]
    func_id: FuncIds,
    subtask_id: Option<Number>,
    arg_index: Number,
    role: Named<Role>,
    stage: Named<Stage>,
    kind: Option<Named<Kind>>,
    dtype: Named<AnyDType>,
    #[serde(default, deserialize_with = "keep_null")]
    value: Option<Box<RawValue>>,
    /// Our own addition: a float scalar's word, which `value` cannot always spell.
    exact_bits: Option<Number>,
    shape: Option<Dims>,
    strides: Option<Dims>,
    #[serde(default)]
    start_offset: Number,
    raw_shape: Option<Dims>,
    offsets: Option<Dims>,
    #[serde(default)]
    arg_index_ambiguous: bool,
    /// Our own addition: taken while the task was still running.
    #[serde(default)]
    partial: bool,
    bin_offset: Option<Number>,
    bin_size: Option<Number>,
    #[serde(default)]
    truncated: bool,
    #[serde(default)]
    overwritten: bool,
    #[serde(default)]
    host_discarded: bool,
    // The shape and the strides say these too.
    #[serde(default, rename = "is_contiguous")]
    _is_contiguous: IgnoredAny,
    #[serde(default, rename = "numel")]
    _numel: IgnoredAny,
    #[serde(flatten)]
    pub(super) unknown: BTreeMap<String, serde_json::Value>,
}

/// `null` is a NaN, not an absent value.
fn keep_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Tensor,
    Scalar,
}

impl FromStr for Kind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim() {
            text if text.eq_ignore_ascii_case("tensor") => Ok(Self::Tensor),
            text if text.eq_ignore_ascii_case("scalar") => Ok(Self::Scalar),
            _ => Err("expected tensor or scalar"),
        }
    }
}

fn missing(key: &str) -> Fault {
    Fault::Malformed(format!("missing field `{key}`"))
}

fn refused(error: ViewError) -> Fault {
    match error {
        ViewError::RankMismatch => Fault::Malformed(error.to_string()),
        _ => Fault::Refused(format!("the size overflows: {error}")),
    }
}

impl Entry {
    fn is_scalar(&self) -> bool {
        self.kind.map_or(self.value.is_some(), |Named(kind)| kind == Kind::Scalar)
    }

    /// `None` if a func id is past the limit.
    pub(super) fn kernels(&self) -> Result<Option<KernelHint>, Fault> {
        let Some(funcs) = self.func_id.checked()? else { return Ok(None) };
        Ok(Some(match (funcs, self.subtask_id) {
            (funcs, _) if self.func_id.is_array => KernelHint::All(funcs),
            ([Some(func), ..], Some(Number(lane @ 0..3))) => KernelHint::OnLane(lane as usize, func),
            ([Some(func), ..], _) if self.is_scalar() => KernelHint::First(func),
            ([Some(func), ..], _) => KernelHint::One(func),
            _ => KernelHint::Nothing,
        }))
    }

    pub(super) fn row(&self, layouts: &mut Layouts) -> Result<Row, Fault> {
        let Number(index) = self.arg_index;
        let too_large =
            || Fault::Refused(format!("arg_index {index} is past the limit of {}", MAX_SLOTS - 1));
        let slot = Slot::on_device(index).ok_or_else(too_large)?;
        let value = if self.is_scalar() { self.scalar()? } else { self.tensor(slot, layouts)? };
        let task = TaskId(self.task_id.0);
        let Named(stage) = self.stage;
        let Named(role) = self.role;
        Ok(Row { task, slot, stage, role, ambiguous: self.arg_index_ambiguous, partial: self.partial, value })
    }

    fn tensor(&self, slot: Slot, layouts: &mut Layouts) -> Result<RowValue, Fault> {
        let Named(AnyDType(dtype)) = self.dtype;
        let dims = self.shape.as_ref().ok_or_else(|| missing("shape"))?;
        let shape = dims.checked("shape")?;
        let ndim = dims.len;
        let same_rank = |other: &Dims, what: &str| match other.checked(what)? {
            _ if other.len != ndim => Err(Fault::Malformed(format!("`shape` and `{what}` differ in length"))),
            numbers => Ok(numbers),
        };
        let mut start_offset = self.start_offset.0;
        let strides = match (&self.strides, &self.raw_shape) {
            (Some(strides), _) => same_rank(strides, "strides")?,
            (None, whole) => {
                let whole = match whole {
                    Some(whole) => same_rank(whole, "raw_shape")?,
                    None => shape,
                };
                let (_, strides) = View::contiguous(dtype, &whole[..ndim]).map_err(refused)?.padded();
                if let Some(offsets) = &self.offsets {
                    let steps = same_rank(offsets, "offsets")?.into_iter().zip(strides);
                    let steps = steps.map(|(at, stride)| u64::from(at) * u64::from(stride));
                    start_offset = steps.fold(0, u64::saturating_add);
                }
                strides
            }
        };
        let view = View::new(dtype, &shape[..ndim], &strides[..ndim], start_offset).map_err(refused)?;
        Ok(RowValue::Tensor(TensorRow {
            layout: layouts.intern(slot, &view),
            buffer: None,
            start_offset,
            bin_offset: self.bin_offset.ok_or_else(|| missing("bin_offset"))?.0,
            bin_size: self.bin_size.ok_or_else(|| missing("bin_size"))?.0,
            truncated: self.truncated,
            overwritten: self.overwritten,
            discarded: self.host_discarded,
        }))
    }

    fn scalar(&self) -> Result<RowValue, Fault> {
        let Named(AnyDType(dtype)) = self.dtype;
        let text = self.value.as_ref().ok_or_else(|| missing("value"))?.get().trim_matches('"');
        let wrong = || Fault::Malformed(format!("`value` is not a {dtype}"));
        let (bits, exact) = match dtype {
            DType::Float32 => {
                let printed = float(text).ok_or_else(wrong)?;
                // An edited `value` wins over the bits beside it.
                let agrees = |&Number(bits): &Number| {
                    bits as u32 == printed.to_bits()
                        || (printed.is_nan() && f32::from_bits(bits as u32).is_nan())
                };
                match self.exact_bits.filter(agrees) {
                    Some(Number(bits)) => (bits, true),
                    None => (printed.to_bits().into(), false),
                }
            }
            // Nothing says how a later writer spells it, so its bits are known only if it is an integer.
            DType::Unknown => word(text, dtype).map_or((0, false), |bits| (bits, true)),
            _ => (word(text, dtype).ok_or_else(wrong)?, true),
        };
        Ok(RowValue::Scalar { dtype, bits, exact })
    }
}

fn float(text: &str) -> Option<f32> {
    match text {
        "null" => Some(f32::NAN),
        _ if text.contains('$') => text.replace('$', "").parse().ok(),
        _ => text.parse().ok(),
    }
}

/// The slot that an integer or a truth value stands for. A negative value is not sign-extended.
fn word(text: &str, dtype: DType) -> Option<u64> {
    if let Ok(bits) = text.parse() {
        return Some(bits);
    }
    if let Ok(truth) = text.parse::<bool>() {
        return Some(truth.into());
    }
    let signed = text.parse().ok().or_else(|| exact_integer(text.parse().ok()?))?;
    let unused = if signed < 0 && dtype != DType::Unknown { 64 - 8 * dtype.size() } else { 0 };
    (signed << unused >> unused == signed).then_some(signed.cast_unsigned() << unused >> unused)
}
