//! Tensors and scalars as they cross the boundary.

use argtape::numeric::{Array, Number};
use argtape::{DType, Record, Run, Scalar};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::PyByteArray;

use crate::errors::raise;

/// A dtype's name, a shape and row-major bytes, as `argtape._arrays.flatten` gives them.
pub type Flat = (PyBackedStr, Vec<u64>, PyBackedBytes);

pub fn from_flat((dtype, shape, bytes): Flat) -> PyResult<Array> {
    let unknown = |_| PyTypeError::new_err(format!("an array of {dtype} cannot be compared"));
    Array::new(dtype.parse().map_err(unknown)?, &shape, bytes.to_vec()).map_err(raise)
}

/// The same three, with bytes that Python owns and may write to.
pub fn to_flat<'py>(py: Python<'py>, array: &Array) -> PyResult<Bound<'py, PyAny>> {
    (array.dtype().name(), array.shape(), PyByteArray::new(py, array.bytes())).into_bound_py_any(py)
}

/// A tensor's whole payload, as bytes that Python owns and may write to.
pub fn payload<'py>(py: Python<'py>, run: &Run, record: &Record) -> PyResult<Bound<'py, PyByteArray>> {
    let stored = Run::whole(record).map_err(raise)?;
    PyByteArray::new_with(py, stored.bytes() as usize, |bytes| {
        let mut piece = Vec::new();
        for (index, part) in (0..).zip(bytes.chunks_mut(argtape_model::PIECE_BYTES)) {
            py.detach(|| run.read_piece(stored, index, &mut piece)).map_err(raise)?;
            part.copy_from_slice(&piece);
            py.check_signals()?;
        }
        Ok(())
    })
}

/// A `bool`, an `int` or a `float`; the bits, if the dtype is unknown.
pub fn plain(py: Python<'_>, scalar: Scalar) -> PyResult<Bound<'_, PyAny>> {
    let Some(number) = Number::from_scalar(scalar) else { return scalar.bits().into_bound_py_any(py) };
    match number.to_integer() {
        Some(integer) if number.dtype() == DType::Bool => (integer != 0).into_bound_py_any(py),
        Some(integer) => integer.into_bound_py_any(py),
        None => number.to_f64().into_bound_py_any(py),
    }
}
