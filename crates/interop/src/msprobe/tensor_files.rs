//! A dump's tensor files, laid end to end as one range of bytes. Each is opened when it is first read.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufReader, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use argtape_model::{Error, Result, Stored, View, text};
use crc32fast::Hasher;
use zip::ZipArchive;

use crate::paths::{file_name, own_folders};
use crate::tensors::{Entry, only_entry};

/// msprobe's own `compare` looks here too, whatever `dump_data_dir` says.
const FOLDER: &str = "dump_tensor_data";

pub(super) struct TensorFiles {
    dump: PathBuf,
    folder: PathBuf,
    /// The folders that a link may lead into.
    own_folders: Vec<PathBuf>,
    is_linked_out: bool,
    /// By their starts.
    files: Vec<TensorFile>,
}

/// What there is of a file that the dump names.
pub(super) enum Found {
    Whole(Stored),
    Missing,
    Short,
}

struct TensorFile {
    path: PathBuf,
    view: View,
    start: u64,
    /// Or why it cannot be read.
    contents: OnceLock<Result<Contents, String>>,
}

struct Contents {
    entry: Entry,
    /// The zip's CRC-32 of the tensor's bytes.
    crc: Option<u32>,
    check: Mutex<Check>,
}

/// How far the bytes have been held against their CRC. Pieces are read in any order.
enum Check {
    /// The CRC of the bytes up to a place, and those of pieces further on, with their ends.
    Pending(u64, Hasher, BTreeMap<u64, (u64, Hasher)>),
    Passed,
    Failed,
}

impl TensorFiles {
    pub(super) fn beside(dump: &Path) -> Self {
        let folder = dump.with_file_name(FOLDER);
        let own_folders = own_folders(dump);
        let mut files =
            Self { dump: dump.into(), folder, own_folders, is_linked_out: false, files: Vec::new() };
        files.is_linked_out = files.leads_out(&files.folder);
        files
    }

    fn leads_out(&self, path: &Path) -> bool {
        path.canonicalize()
            .is_ok_and(|target| !self.own_folders.iter().any(|folder| target.starts_with(folder)))
    }

    /// Adds the file that the dump calls `name`. It is an error if that is not a file of the dump's folder.
    pub(super) fn add(&mut self, name: &str, view: &View) -> Result<Found> {
        let refuse = |why: &str| {
            Error::invalid(&self.dump, format_args!("a `data_name` is `{}`, {why}", text::name(name)))
        };
        if name.contains(['/', '\\', '\0']) || ["", ".", ".."].contains(&name) {
            return Err(refuse(
                "but it must be a plain file name: nothing outside the dump's folder is read",
            ));
        }
        let path = self.folder.join(name);
        if self.is_linked_out || path.is_symlink() && self.leads_out(&path) {
            return Err(refuse("a link to a file outside the dump's folder; move that file in"));
        }
        let found = match fs::metadata(&path) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(Error::io(&path)(error)),
            Err(_) => return Ok(Found::Missing),
            Ok(found) => found,
        };
        if !found.is_file() {
            return Err(refuse("which is not a regular file"));
        }
        let start = self.files.last().map_or(0, |last| last.start + last.view.bytes());
        if found.len() < view.bytes() || start.checked_add(view.bytes()).is_none() {
            return Ok(Found::Short);
        }
        self.files.push(TensorFile { path, view: view.clone(), start, contents: OnceLock::new() });
        Ok(Found::Whole(Stored::at(start, view.bytes())))
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| file.path.as_path())
    }

    fn at(&self, offset: u64) -> Result<&TensorFile> {
        let file = self.files[..self.files.partition_point(|file| file.start <= offset)].last();
        file.ok_or_else(|| Error::damaged(&self.dump, "it has no tensor files"))
    }

    /// The CRC-32 of a payload, without reading it, if its file tells.
    pub(super) fn crc(&self, stored: &Stored) -> Result<Option<u32>> {
        let Some((offset, _)) = stored.piece(0) else { return Ok(None) };
        Ok(self.at(offset)?.contents()?.crc)
    }

    pub(super) fn read_at(&self, offset: u64, piece: &mut [u8]) -> Result<()> {
        let file = self.at(offset)?;
        file.read_at(offset - file.start, piece)
    }
}

impl TensorFile {
    fn damaged(&self, reason: &str) -> Error {
        let name = file_name(&self.path);
        Error::damaged(self.path.parent().unwrap_or(&self.path), format_args!("{name}: {reason}"))
    }

    fn contents(&self) -> Result<&Contents> {
        self.contents.get_or_init(|| self.open()).as_ref().map_err(|reason| self.damaged(reason))
    }

    fn open(&self) -> Result<Contents, String> {
        let entry = only_entry(&self.path).map_err(|error| match error {
            Error::Invalid { reason, .. } => reason,
            other => other.to_string(),
        })?;
        let dtype = self.view.dtype();
        let shape = self.view.shape();
        if entry.dtype() != dtype
            || !entry.shape().iter().copied().eq(shape.iter().map(|&len| u64::from(len)))
        {
            return Err(format!(
                "it holds {} {:?}, but the dump says {dtype} {shape:?}",
                entry.dtype(),
                entry.shape()
            ));
        }
        let crc = entry.plain_offset().and_then(|offset| self.crc_of_member(offset));
        Ok(Contents { entry, crc, check: Check::Pending(0, Hasher::new(), BTreeMap::new()).into() })
    }

    /// The CRC of the zip's member that is exactly the tensor. torch can be told to write 0 for it.
    fn crc_of_member(&self, offset: u64) -> Option<u32> {
        let mut archive = ZipArchive::new(BufReader::new(File::open(&self.path).ok()?)).ok()?;
        let name = archive.file_names().find(|name| name.ends_with("/data/0"))?.to_owned();
        let member = archive.by_index_raw(archive.index_for_name(&name)?).ok()?;
        let is_the_tensor = member.data_start() == offset && member.size() == self.view.bytes();
        (is_the_tensor && member.crc32() != 0).then_some(member.crc32())
    }

    fn read_at(&self, offset: u64, piece: &mut [u8]) -> Result<()> {
        let contents = self.contents()?;
        let Some(start) = contents.entry.plain_offset() else {
            let bytes = contents.entry.read_part(offset..offset + piece.len() as u64)?;
            if bytes.len() != piece.len() {
                return Err(self.damaged("it is cut short"));
            }
            piece.copy_from_slice(&bytes);
            return Ok(());
        };
        match File::open(&self.path).and_then(|file| file.read_exact_at(piece, start + offset)) {
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::NotFound) => {
                Err(self.damaged("it has shrunk or gone since the dump was opened"))
            }
            Err(error) => Err(Error::io(&self.path)(error)),
            Ok(()) if contents.may_be_intact(offset, piece) => Ok(()),
            Ok(()) => Err(self.damaged("its bytes fail their checksum")),
        }
    }
}

impl Contents {
    /// The CRC is of the whole tensor, so it is the last piece to be read that fails.
    fn may_be_intact(&self, offset: u64, piece: &[u8]) -> bool {
        let Some(expected) = self.crc else { return true };
        let check = || self.check.lock().unwrap_or_else(PoisonError::into_inner);
        let is_new = matches!(&*check(), Check::Pending(done, ..) if offset >= *done);
        let mut crc = Hasher::new();
        if is_new {
            crc.update(piece);
        }
        let mut check = check();
        if is_new && let Check::Pending(done, whole, further) = &mut *check {
            further.insert(offset, (offset + piece.len() as u64, crc));
            while let Some((end, next)) = further.remove(done) {
                whole.combine(&next);
                *done = end;
            }
            if *done == self.entry.bytes() {
                *check = if whole.clone().finalize() == expected { Check::Passed } else { Check::Failed };
            }
        }
        !matches!(*check, Check::Failed)
    }
}
