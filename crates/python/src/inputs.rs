//! The keyword `inputs`.

use std::path::PathBuf;

use argtape::replay::InputTensors;
use pyo3::prelude::*;

use crate::arrays::{self, Flat};
use crate::keywords::Keywords;

/// A run's inputs, with no file opened yet.
pub enum GivenInputs {
    Path(PathBuf),
    Arrays(InputTensors),
}

#[derive(FromPyObject)]
enum Keyword {
    Path(PathBuf),
    Arrays(Vec<(String, Flat)>),
}

impl GivenInputs {
    pub fn read(keywords: &Keywords<'_>) -> PyResult<Option<Self>> {
        let named = match keywords.get("inputs")? {
            None => return Ok(None),
            Some(Keyword::Path(path)) => return Ok(Some(Self::Path(path))),
            Some(Keyword::Arrays(named)) => named,
        };
        let arrays = named.into_iter().map(|(name, flat)| Ok((name, arrays::from_flat(flat)?)));
        let arrays: Vec<_> = arrays.collect::<PyResult<_>>()?;
        Ok(Some(Self::Arrays(InputTensors::new("the given arrays", arrays))))
    }

    pub fn open(self) -> argtape::Result<InputTensors> {
        match self {
            Self::Path(path) => Ok(InputTensors::open(path)?),
            Self::Arrays(tensors) => Ok(tensors),
        }
    }
}
