//! Tensor files: `.npy`, `.npz`, `.pt`, `.safetensors` and raw `.bin`.
//!
//! A file's format is told by its first bytes. Opening one reads only its table of contents, as
//! [`Entry`]s, and runs no code; a compressed `.npz` is first unpacked into a temporary file. [`load`] and
//! [`load_as`] read a file of one tensor, and [`Goldens`] a file or a folder of many.
//!
//! ```
//! use argtape_abi::DType;
//! use argtape_interop::tensors::{Goldens, load, save_npy};
//! use argtape_numeric::Array;
//!
//! let folder = tempfile::tempdir()?;
//! let y = Array::from_f64(DType::Bfloat16, &[2], [0.5, -3.0])?;
//! save_npy(folder.path().join("y.npy"), &y)?;
//!
//! assert_eq!(load(folder.path().join("y.npy"), Some(DType::Bfloat16))?, y);
//! assert_eq!(Goldens::open(&folder)?.find("y")?.dtype(), DType::Float32);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod contents;
mod entry;
mod goldens;
mod input;
mod layout;
mod npy;
mod npz;
mod pickle;
mod safetensors;
mod torch;

use std::fs::File;
use std::io::{BufWriter, Cursor, Write};
use std::path::Path;
use std::sync::Arc;

use argtape_abi::DType;
use argtape_model::{Error, Output, Result, text};
use argtape_numeric::{Array, value_shape};

use self::contents::{contents_of, parse};
use self::entry::Origin;
pub use self::entry::{Entry, Side};
pub use self::goldens::Goldens;
use self::input::{Parsed, open, read_bytes};
use self::layout::Layout;
pub use self::npy::NpyWriter;
pub(crate) use self::safetensors::safetensors_header;
use crate::paths::has_extension;

/// The tensors of a `.npy`, `.pt` or `.safetensors` file that is in memory.
pub fn from_bytes(bytes: &[u8]) -> Result<Vec<Entry>> {
    let memory = Origin::Memory(Arc::from(bytes));
    let invalid = |why| Error::invalid(memory.path(), why);
    let (origin, contents) =
        parse(&mut Cursor::new(bytes), bytes.len() as u64, memory.clone()).map_err(invalid)?;
    let entry = |(name, layout): (String, Parsed<Layout>)| {
        Ok(Entry::new(&name, origin.clone(), layout.map_err(invalid)?))
    };
    contents.into_iter().map(entry).collect()
}

/// Reads the one tensor of a `.npy`, `.pt` or `.safetensors` file.
///
/// With a `dtype`, it is an error unless the file holds that dtype or, for a type that numpy lacks, a
/// lossless stand-in for it: see [`Entry::read_as`].
pub fn load(path: impl AsRef<Path>, dtype: Option<DType>) -> Result<Array> {
    let entry = only_entry(path.as_ref())?;
    entry.read_as(dtype.unwrap_or(entry.dtype()))
}

/// The one tensor of a file.
pub(crate) fn only_entry(path: &Path) -> Result<Entry> {
    let (origin, mut contents) = contents_of(path)?;
    let (name, layout) = match contents.len() {
        1 => contents.remove(0),
        0 => return Err(Error::invalid(path, "the file holds no tensor")),
        count => {
            let names = text::list(contents.iter().map(|(name, _)| text::name(name)), 8);
            let reason = format!("expected one tensor, but the file holds {count}: {names}");
            return Err(Error::invalid(path, reason));
        }
    };
    let layout = layout.map_err(|why| Error::invalid(path, why))?;
    Ok(Entry::new(&name, origin, layout))
}

/// Reads a tensor whose dtype and shape are known, as [`load`] does; a `.bin` or `.raw` file is its
/// bare bytes.
///
/// The file's shape may differ by dimensions of length 1, or be flat, or fill a flat `shape`.
pub fn load_as(path: impl AsRef<Path>, dtype: DType, shape: &[u64]) -> Result<Array> {
    let path = path.as_ref();
    let invalid = |why| Error::invalid(path, why);
    let needed = Array::size_of(dtype, shape).map_err(|error| invalid(error.to_string()))?;
    let bytes = if has_extension(path, &["bin", "raw"]) {
        let (mut file, len) = open(path)?;
        if len != needed {
            return Err(invalid(format!("the file has {len} bytes, but {dtype} {shape:?} takes {needed}")));
        }
        read_bytes(&mut file, len).map_err(invalid)?
    } else {
        let array = load(path, Some(dtype))?;
        let squeezed = |shape: &[u64]| shape.iter().copied().filter(|&len| len != 1).collect::<Vec<_>>();
        let found = squeezed(array.shape());
        let wanted = squeezed(shape);
        if array.bytes().len() as u64 != needed || (found != wanted && found.len() > 1 && wanted.len() > 1) {
            let [found, wanted] = [array.shape(), shape].map(|shape| value_shape(dtype, shape));
            return Err(invalid(format!("the file's shape is {found:?}, but {wanted:?} is needed")));
        }
        array.into_bytes()
    };
    Array::new(dtype, shape, bytes).map_err(|error| invalid(error.to_string()))
}

/// Writes `array` to `path`, whole or not at all, replacing any file there.
///
/// numpy has no bfloat16, FP8 or FP4, so these are written as `float32`, which [`load`] narrows back.
pub fn save_npy(path: impl AsRef<Path>, array: &Array) -> Result<()> {
    let output = Output::new(path.as_ref(), true)?;
    let write = || {
        let file = BufWriter::new(File::create(output.path())?);
        let mut writer = NpyWriter::new(file, array.dtype(), array.shape())?;
        writer.write(array.bytes())?;
        writer.finish()?.flush()
    };
    write().map_err(Error::io(path.as_ref()))?;
    output.commit()
}

#[cfg(test)]
mod tests;
