//! Golden tensors, and the user's word on where they belong.
//!
//! `places` finds the slots that each golden stands for, `judge` holds their bytes against it, and `blame` traces the
//! wrong elements back to the tasks that are at fault or may be.

mod assembly;
pub(crate) mod blame;
mod candidates;
mod distance;
mod feeds;
pub(crate) mod judge;
pub(crate) mod judgement;
pub(crate) mod matched;
mod places;
mod rounding;
mod siblings;
mod statistics;
pub(crate) mod suspects;
#[cfg(test)]
mod tests;
mod writers;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use argtape_abi::{DType, Slot, Stage, TaskId};
use argtape_flow::Flow;
use argtape_model::text;
use argtape_numeric::Array;

use crate::{Error, Result};

/// A named tensor that a run should have produced or been given. Its values are read when needed.
#[derive(Clone)]
#[non_exhaustive]
pub struct Golden {
    /// Its name.
    pub name: String,
    /// Its elements' type.
    pub dtype: DType,
    /// Its shape.
    pub shape: Vec<u64>,
    /// `After` for a result, which is the default; `Before` for an input of the run.
    pub stage: Stage,
    load: Arc<dyn Fn() -> Result<Array> + Send + Sync>,
}

impl Golden {
    /// A result that is in memory.
    pub fn new(name: &str, array: Array) -> Self {
        let shape = array.shape().to_vec();
        Self::lazy(name, array.dtype(), &shape, move || Ok(array.clone()))
    }

    /// A result that `load` reads.
    pub fn lazy(
        name: &str,
        dtype: DType,
        shape: &[u64],
        load: impl Fn() -> Result<Array> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: text::name(name),
            dtype,
            shape: shape.to_vec(),
            stage: Stage::After,
            load: Arc::new(load),
        }
    }

    /// The values.
    pub fn read(&self) -> Result<Array> {
        (self.load)()
    }

    fn elements(&self) -> u64 {
        self.shape.iter().fold(1, |product, &len| product.saturating_mul(len))
    }

    /// The golden as FP4, if it is untyped, holds one FP4 code a byte, and cannot be an FP8 tensor of this run.
    pub(crate) fn packed_for(&self, flow: &Flow) -> Option<Self> {
        let views = || flow.in_order().map(|access| flow.view(access));
        let is_fp8 = |dtype: DType| dtype.is_float() && dtype.size() == 1 && dtype != DType::Fp4E2M1;
        if self.dtype != DType::Unknown
            || !views().any(|view| view.dtype() == DType::Fp4E2M1)
            || views().any(|view| is_fp8(view.dtype()) && view.numel() == self.elements())
        {
            return None;
        }
        let packed = self.read().ok()?.packed_as_fp4()?;
        Some(Self { stage: self.stage, ..Self::new(&self.name, packed) })
    }

    /// Entry `index` of the first axis.
    pub(crate) fn row(&self, index: usize) -> Self {
        let whole = self.clone();
        let shape = self.shape.get(1..).unwrap_or_default().to_vec();
        let row = Self::lazy(&self.name, self.dtype, &shape.clone(), move || {
            let len = Array::size_of(whole.dtype, &shape)? as usize;
            let bytes =
                whole.read()?.bytes().get(index * len..(index + 1) * len).unwrap_or_default().to_vec();
            Ok(Array::new(whole.dtype, &shape, bytes)?)
        });
        Self { stage: self.stage, ..row }
    }
}

impl fmt::Debug for Golden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} {:?})", self.name, self.dtype, self.shape)
    }
}

/// `NAME=TASK:SLOT`: the slot that a golden stands for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mapping {
    /// The golden.
    pub name: String,
    /// The task.
    pub task: TaskId,
    /// Its slot.
    pub slot: Slot,
}

impl Mapping {
    /// The golden `name` stands for `slot` of `task`.
    pub fn new(name: impl Into<String>, task: TaskId, slot: Slot) -> Self {
        Self { name: name.into(), task, slot }
    }

    /// Whether this names `golden`, with or without its file's extension.
    pub(crate) fn names(&self, golden: &Golden) -> bool {
        let extension = self.name.strip_prefix(&golden.name);
        matches!(extension, Some("" | ".npy" | ".pt" | ".pth" | ".safetensors"))
    }
}

impl FromStr for Mapping {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = |why: &dyn fmt::Display| Error::Goldens(format!("{text:?} is not NAME=TASK:SLOT: {why}"));
        let parts = text.rsplit_once('=').and_then(|(name, place)| Some((name, place.split_once(':')?)));
        let (name, (task, slot)) = parts.ok_or_else(|| wrong(&"write it as out=0x7:2"))?;
        let task = task.parse().map_err(|error| wrong(&error))?;
        Ok(Self { name: name.trim().into(), task, slot: slot.parse().map_err(|error| wrong(&error))? })
    }
}
