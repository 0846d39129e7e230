//! Opening a tensor file and reading from it, whatever its format.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use argtape_model::{Error, Result};

/// Why a file cannot be read; the caller adds its name.
pub(super) type Parsed<T> = std::result::Result<T, String>;

pub(super) fn read_error(error: std::io::Error) -> String {
    match error.kind() {
        std::io::ErrorKind::UnexpectedEof => "the file is cut short".into(),
        _ => error.to_string(),
    }
}

pub(super) fn zip_error(error: zip::result::ZipError) -> String {
    format!("the zip archive is damaged or cut short: {error}")
}

/// Exactly `len` bytes. Memory grows only with what the file really holds.
pub(super) fn read_bytes(input: &mut impl Read, len: u64) -> Parsed<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(len).read_to_end(&mut bytes).map_err(read_error)?;
    if (bytes.len() as u64) < len { Err("the file is cut short".into()) } else { Ok(bytes) }
}

pub(super) fn read_array<const N: usize>(input: &mut impl Read) -> Parsed<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes).map_err(read_error)
}

/// Opens a regular file, and gives its length. Opening a pipe could wait for ever.
pub(super) fn open(path: &Path) -> Result<(File, u64)> {
    let found = std::fs::metadata(path).map_err(Error::io(path))?;
    if !found.is_file() {
        return Err(Error::invalid(path, "not a regular file"));
    }
    Ok((File::open(path).map_err(Error::io(path))?, found.len()))
}
