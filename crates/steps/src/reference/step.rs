//! One intermediate value of a reference.

use std::sync::Arc;

use argtape_abi::DType;
use argtape_interop::tensors::Entry;
use argtape_model::{PIECE_BYTES, Run, Stored};
use argtape_numeric::{Array, convert, value_shape};
use argtape_render::reason::StepName;

use crate::Result;

#[derive(Debug, Clone)]
pub(super) enum Bytes {
    File(Entry),
    Tape(Run, Stored),
    Memory(Arc<Array>),
}

/// One tensor that the reference computed. It holds no values, unless it was made from an array.
#[derive(Debug, Clone)]
pub(crate) struct Step {
    /// Its name, and where the reference computed it.
    pub name: StepName,
    pub dtype: DType,
    pub shape: Vec<u64>,
    /// The reference was given it, and did not compute it.
    pub is_input: bool,
    /// The operator that computed it and the steps that this read, where a tape tells.
    pub operator: Option<Arc<str>>,
    pub operands: Vec<usize>,
    /// The lengths in values, without those of 1.
    pub dims: Vec<usize>,
    /// The number of values.
    pub len: usize,
    bytes: Bytes,
}

/// Values as `f32`, in which all searching is done.
pub(crate) fn widen(dtype: DType, bytes: &[u8]) -> Vec<f32> {
    let floats = |bytes: &[u8]| bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect();
    if dtype == DType::Float32 {
        return floats(bytes);
    }
    floats(&convert(dtype, bytes, DType::Float32).unwrap_or_default())
}

impl Step {
    pub(super) fn new(name: StepName, dtype: DType, shape: Vec<u64>, bytes: Bytes) -> Self {
        let lens = value_shape(dtype, &shape).into_iter().map(|len| len as usize);
        let dims: Vec<usize> = lens.filter(|&len| len != 1).collect();
        let len = dims.iter().product();
        Self { name, dtype, shape, is_input: false, operator: None, operands: Vec::new(), len, dims, bytes }
    }

    pub(super) fn has_values(&self) -> bool {
        self.len > 0 && self.dtype != DType::Unknown
    }

    /// The length and the stride of each of `dims`.
    pub fn axes(&self) -> Vec<(usize, usize)> {
        let stride = |axis: usize| self.dims[axis + 1..].iter().product();
        self.dims.iter().enumerate().map(|(axis, &len)| (len, stride(axis))).collect()
    }

    /// The number of values that are best read at once, where `wanted` would do.
    pub fn block_len(&self, wanted: usize) -> usize {
        match &self.bytes {
            Bytes::File(entry) if !entry.is_read_in_parts() => self.len,
            Bytes::File(_) | Bytes::Memory(_) => wanted,
            Bytes::Tape(..) => PIECE_BYTES / self.dtype.size() * self.dtype.values_per_element(),
        }
    }

    /// Block number `block`, where `block_len` came from [`Step::block_len`].
    pub fn read_block(&self, block: usize, block_len: usize) -> Result<Vec<f32>> {
        let byte_of =
            |value: usize| value.min(self.len) / self.dtype.values_per_element() * self.dtype.size();
        let start = byte_of(block * block_len);
        let end = byte_of((block + 1) * block_len);
        let mut values = match &self.bytes {
            Bytes::File(entry) => widen(self.dtype, &entry.read_part(start as u64..end as u64)?),
            Bytes::Memory(array) => widen(self.dtype, &array.bytes()[start..end]),
            Bytes::Tape(run, stored) => {
                let mut piece = Vec::new();
                run.read_piece(stored, block as u64, &mut piece)?;
                widen(self.dtype, &piece)
            }
        };
        values.resize((end - start) / self.dtype.size() * self.dtype.values_per_element(), 0.0);
        Ok(values)
    }
}
