//! Claiming a path for a new tape.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use argtape_model::{Error, Result};

/// Makes a locked file at `path` that holds `start`, and returns it with what is left to write.
///
/// The file appears with its header in place, so there is no moment at which it does not open. The
/// lock lasts as long as the file is open: it is how a second run, and a reader, see the first.
pub(super) fn create(path: &Path, force: bool, start: Vec<u8>) -> Result<(File, Vec<u8>)> {
    let failed = |error: io::Error| Error::io(path)(error);
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => {
            return Err(Error::invalid(path, "a folder is in the way of the tape"));
        }
        Ok(found) if !found.is_file() => {
            // A pipe or a device has no contents to replace.
            return Ok((File::options().write(true).open(path).map_err(failed)?, start));
        }
        _ => {}
    }
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder).map_err(failed)?;
    let mut builder = tempfile::Builder::new();
    let staged =
        builder.prefix(".argtape-").permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder);
    let mut staged = staged.map_err(|error| failed(error.kind().into()))?;
    // A file system without locks still gets its tape.
    let _ = staged.as_file().try_lock();
    staged.as_file_mut().write_all(&start).map_err(failed)?;

    let staged = match staged.persist_noclobber(&target) {
        Ok(file) => return Ok((file, Vec::new())),
        Err(refused) if refused.error.kind() == io::ErrorKind::AlreadyExists => refused.file,
        Err(refused) => return Err(failed(refused.error)),
    };
    let _old = lock_existing(path)?;
    if !force {
        return Err(Error::Exists(path.to_owned()));
    }
    Ok((staged.persist(&target).map_err(|refused| failed(refused.error))?, Vec::new()))
}

/// Locks the file that is at `path` now, so that no other run replaces it at the same time.
fn lock_existing(path: &Path) -> Result<File> {
    // A reader holds the lock for a moment to see whether a run has it.
    for _ in 0..10 {
        let file = File::open(path).map_err(Error::io(path))?;
        let locked = !matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        let inode = |found: io::Result<fs::Metadata>| found.ok().map(|found| found.ino());
        if locked && inode(file.metadata()) == inode(fs::metadata(path)) {
            return Ok(file);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Err(Error::Busy(path.to_owned()))
}
