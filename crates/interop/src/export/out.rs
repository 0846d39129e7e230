//! One file of an export.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use argtape_model::Error;

use crate::Result;

/// A new file, whose errors name it.
pub(super) struct Out {
    file: BufWriter<File>,
    path: PathBuf,
    len: u64,
}

impl Out {
    /// Creates the file, and the folders above it.
    pub(super) fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).or_else(|error| match path.parent() {
            Some(parent) if error.kind() == io::ErrorKind::NotFound => {
                std::fs::create_dir_all(parent).and_then(|()| File::create(path))
            }
            _ => Err(error),
        });
        let file = BufWriter::with_capacity(64 << 10, file.map_err(Error::io(path))?);
        Ok(Self { file, path: path.to_owned(), len: 0 })
    }

    /// Writes a small file whole.
    pub(super) fn save(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
        let mut out = Self::create(path)?;
        out.bytes(contents.as_ref())?;
        out.close()
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self.write_all(bytes);
        Ok(written.map_err(Error::io(&self.path))?)
    }

    /// Writes one element of a JSON array on a line of its own, after a comma unless it is the `first`.
    pub(super) fn element(&mut self, first: bool, element: impl ToString) -> Result<()> {
        self.bytes(if first { b"\n    " } else { b",\n    " })?;
        self.bytes(element.to_string().as_bytes())
    }

    pub(super) fn truncate(&mut self, len: u64) -> Result<()> {
        self.len = len;
        let cut = self.file.seek(SeekFrom::Start(len)).and_then(|_| self.file.get_ref().set_len(len));
        Ok(cut.map_err(Error::io(&self.path))?)
    }

    pub(super) fn close(mut self) -> Result<()> {
        Ok(self.file.flush().map_err(Error::io(&self.path))?)
    }

    /// Closes the file, with `head` in place of its first bytes.
    pub(super) fn close_with_head(mut self, head: &[u8]) -> Result<()> {
        self.file.rewind().map_err(Error::io(&self.path))?;
        self.bytes(head)?;
        self.close()
    }

    pub(super) fn discard(self) -> Result<()> {
        Ok(std::fs::remove_file(&self.path).map_err(Error::io(&self.path))?)
    }
}

impl Write for Out {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|&written| self.len += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
