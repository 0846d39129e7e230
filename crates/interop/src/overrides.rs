//! A value that the user gives in place of a recorded argument.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use argtape_abi::DType;
use argtape_numeric::Array;

use crate::{Error, Result, tensors};

/// A value for one slot, in place of the recorded one. As text it is a number, or `@` and a tensor file.
#[derive(Clone, PartialEq)]
pub struct Override(Given);

#[derive(Clone, PartialEq)]
enum Given {
    Number(String),
    Array(Arc<Array>),
    File(PathBuf),
}

impl Override {
    /// A number, read as the slot's dtype.
    pub fn scalar(value: impl ToString) -> Self {
        Self(Given::Number(value.to_string()))
    }

    /// A tensor with the slot's dtype and number of elements.
    pub fn tensor(array: Array) -> Self {
        Self(Given::Array(Arc::new(array)))
    }

    /// The tensor in a `.npy`, `.pt`, `.safetensors` or `.bin` file.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Given::File(path.into()))
    }

    /// The number as it was written, unless this is a tensor.
    pub fn number(&self) -> Option<&str> {
        match &self.0 {
            Given::Number(text) => Some(text),
            Given::Array(_) | Given::File(_) => None,
        }
    }

    /// The file that holds the tensor.
    pub fn path(&self) -> Option<&Path> {
        match &self.0 {
            Given::File(path) => Some(path),
            Given::Number(_) | Given::Array(_) => None,
        }
    }

    /// The tensor for a slot of this dtype and shape. A number, or a tensor that does not fit, is an error.
    pub fn array(&self, dtype: DType, shape: &[u64]) -> Result<Array> {
        let array = match &self.0 {
            Given::Number(_) => {
                return Err(Error::Request("the slot is a tensor; give it as @file.npy".into()));
            }
            Given::Array(array) => Array::clone(array),
            Given::File(path) => tensors::load_as(path, dtype, shape)?,
        };
        let has_size = Array::size_of(dtype, shape).is_ok_and(|bytes| bytes == array.bytes().len() as u64);
        if array.dtype() != dtype || !has_size {
            let given = format!("{} {:?}", array.dtype(), array.shape());
            return Err(Error::Request(format!("the slot is {dtype} {shape:?}, not {given}")));
        }
        Ok(array)
    }
}

impl From<String> for Override {
    fn from(text: String) -> Self {
        match text.strip_prefix('@') {
            Some(path) => Self::file(path),
            None => Self(Given::Number(text)),
        }
    }
}

impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Given::Number(text) => f.write_str(text),
            Given::Array(_) => f.write_str("a tensor"),
            Given::File(path) => write!(f, "@{}", path.display()),
        }
    }
}

impl fmt::Debug for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
