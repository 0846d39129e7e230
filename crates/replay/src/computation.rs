//! A task that has been computed, by its kernels or by a reference, and can be again with other arguments.

use argtape_abi::DType;
use argtape_numeric::Array;

use crate::Result;

/// What a task left in each tensor that it writes, by slot. One that failed has none.
pub(crate) type Results = Vec<Option<Array>>;

/// Inputs, each with its slot.
pub(crate) type Tensors = Vec<(usize, Array)>;

/// Whether the values of this dtype are rounded, and are each one word whose neighbours are the next values.
pub(crate) fn can_nudge(dtype: DType) -> bool {
    matches!(dtype, DType::Float64 | DType::Float32 | DType::Float16 | DType::Bfloat16)
}

pub(crate) trait Computation {
    /// Copies of the inputs whose values are rounded, for [`Computation::with_inputs`] to change.
    fn float_inputs(&self) -> Result<Tensors>;

    /// The results with these inputs in place of its own.
    fn with_inputs(&mut self, inputs: Tensors) -> Result<Results>;

    /// The results with these words for its scalars.
    fn with_scalars(&mut self, words: Vec<u64>) -> Result<Results>;
}
