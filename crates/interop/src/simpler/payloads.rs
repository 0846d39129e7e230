//! A dump's payload file, which has no header and no checksum, and may be shorter than it should.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use argtape_abi::{DType, View};
use argtape_model::{Cause, Error, PIECE_BYTES, Payload, Result, Stored, text};

use super::row::TensorRow;
use crate::paths::own_folders;

const PROBE_BYTES: u64 = 16 << 10;
/// Looking for a byte that is not zero reads at most this many stretches of the file.
const MAX_PROBES: u64 = 2048;

#[derive(Debug, Default)]
pub(super) struct Payloads {
    pub(super) path: PathBuf,
    /// `None` if the manifest names none, or it is missing.
    file: Option<File>,
    pub(super) len: u64,
}

impl Payloads {
    /// Opens the file that `manifest` calls `name`.
    pub(super) fn open(manifest: &Path, name: &str) -> Result<Self> {
        let refuse =
            |why: &str| Error::invalid(manifest, format_args!("`bin_file` is `{}`, {why}", text::name(name)));
        let mut parts = Path::new(name).components().filter(|part| *part != Component::CurDir);
        let path = match (parts.next(), parts.next()) {
            (Some(Component::Normal(plain)), None) if !name.contains(['\\', '\0']) => {
                manifest.with_file_name(plain)
            }
            _ => {
                return Err(refuse(
                    "but it must be a plain file name: nothing outside the dump's folder is read",
                ));
            }
        };
        let target = match path.canonicalize() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Self { path, file: None, len: 0 });
            }
            other => other.map_err(Error::io(&path))?,
        };
        if !own_folders(manifest).iter().any(|folder| target.starts_with(folder)) {
            return Err(refuse("a link to a file outside the dump's folder; move that file in"));
        }
        let found = fs::metadata(&target).map_err(Error::io(&path))?;
        if !found.is_file() {
            return Err(refuse("which is not a regular file"));
        }
        Ok(Self { file: Some(File::open(&target).map_err(Error::io(&path))?), path, len: found.len() })
    }

    pub(super) fn exists(&self) -> bool {
        self.file.is_some()
    }

    /// Whether the file holds the whole range that `row` names.
    pub(super) fn holds(&self, row: &TensorRow) -> bool {
        row.bin_size == 0 || row.bin_offset.checked_add(row.bin_size).is_some_and(|end| end <= self.len)
    }

    /// What there is of the bytes of `view`.
    pub(super) fn payload(&self, row: &TensorRow, view: &View) -> Payload {
        let stored = Stored::at(row.bin_offset, row.bin_size);
        match row.bin_size {
            _ if view.bytes() == 0 => Payload::Full(Stored::at(0, 0)),
            _ if row.overwritten => Payload::Lost(Cause::Overwritten),
            _ if row.discarded => Payload::Lost(Cause::NoSpace),
            0 if row.truncated => Payload::Lost(Cause::NoSpace),
            0 => Payload::None,
            _ if !self.holds(row) => Payload::Damaged,
            size if size == view.bytes() && !row.truncated => Payload::Full(stored),
            // Its elements have a size that this release does not know.
            _ if view.dtype() == DType::Unknown => Payload::None,
            size if size <= view.bytes() && row.truncated => Payload::Truncated(stored, Cause::NoSpace),
            _ => Payload::Damaged,
        }
    }

    pub(super) fn read_at(&self, offset: u64, piece: &mut [u8]) -> Result<()> {
        let result = self.file.as_ref().map(|file| file.read_exact_at(piece, offset));
        result.unwrap_or(Err(ErrorKind::NotFound.into())).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => {
                let end = offset.saturating_add(piece.len() as u64);
                Error::damaged(
                    &self.path,
                    format_args!("the file has shrunk, and lacks bytes {offset}..{end}"),
                )
            }
            _ => Error::io(&self.path)(error),
        })
    }

    /// Whether two rows are known to hold different bytes.
    pub(super) fn differ(&self, a: &TensorRow, b: &TensorRow) -> Result<bool> {
        if a.bin_size != b.bin_size || !self.holds(a) || !self.holds(b) {
            return Ok(false);
        }
        let mut ours = Vec::new();
        let mut theirs = Vec::new();
        for at in (0..a.bin_size).step_by(PIECE_BYTES) {
            let len = (a.bin_size - at).min(PIECE_BYTES as u64) as usize;
            ours.resize(len, 0);
            theirs.resize(len, 0);
            self.read_at(a.bin_offset + at, &mut ours)?;
            self.read_at(b.bin_offset + at, &mut theirs)?;
            if ours != theirs {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A warning if the first `len` bytes are all zero. A large file is only sampled.
    pub(super) fn all_zero(&self, len: u64) -> Result<Option<String>> {
        if len == 0 {
            return Ok(None);
        }
        let step = len.div_ceil(MAX_PROBES).max(PROBE_BYTES);
        let mut probe = Vec::new();
        for offset in (0..len).step_by(step as usize) {
            probe.resize(PROBE_BYTES.min(len - offset) as usize, 0);
            self.read_at(offset, &mut probe)?;
            if probe.iter().any(|&byte| byte != 0) {
                return Ok(None);
            }
        }
        let sampled =
            if step > PROBE_BYTES { format!(" in {MAX_PROBES} samples of the file") } else { String::new() };
        Ok(Some(format!(
            "the payloads are all zero{sampled}: unless the run's data really is, the recorder copied \
             memory that was never filled, as some releases of simpler do on a5"
        )))
    }
}
