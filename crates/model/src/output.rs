//! Outputs that appear whole or not at all.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use crate::staging::Staging;
use crate::{Error, InputFiles, Result};

/// A file or folder that is written beside its destination and moved there by [`Output::commit`].
/// Dropped before that, it leaves nothing behind. What a killed process leaves is removed by the next one
/// that writes an output into the same folder.
#[derive(Debug)]
pub struct Output {
    destination: PathBuf,
    force: bool,
    inputs: InputFiles,
    staging: Staging,
}

impl Output {
    /// Fails at once if `destination` is taken, unless `force` is set. An empty folder is not taken.
    pub fn new(destination: &Path, force: bool) -> Result<Self> {
        Self::check_free(destination, force)?;
        let parent = destination.parent().filter(|parent| !parent.as_os_str().is_empty());
        let parent = parent.unwrap_or(Path::new("."));
        fs::create_dir_all(parent).map_err(Error::io(parent))?;
        let staging = Staging::new(parent).map_err(|error| Error::io(destination)(error.kind().into()))?;
        Ok(Self { destination: destination.to_owned(), force, inputs: InputFiles::default(), staging })
    }

    /// As [`Output::new`], for an output that must replace none of `inputs`, even with `force`.
    pub fn protecting(destination: &Path, force: bool, inputs: InputFiles) -> Result<Self> {
        inputs.check_output(destination)?;
        Ok(Self { inputs, ..Self::new(destination, force)? })
    }

    /// Adds to the files that it must not replace.
    pub fn protect(&mut self, inputs: &InputFiles) {
        self.inputs.merge(inputs);
    }

    fn check_free(destination: &Path, force: bool) -> Result<()> {
        let Ok(found) = fs::metadata(destination) else { return Ok(()) };
        if !found.is_file() && !found.is_dir() {
            return Err(Error::invalid(destination, "not a regular file or a folder"));
        }
        if found.is_file() && File::open(destination).is_ok_and(|file| is_being_written(&file)) {
            return Err(Error::Busy(destination.to_owned()));
        }
        let empty = fs::read_dir(destination).is_ok_and(|mut entries| entries.next().is_none());
        if force || empty { Ok(()) } else { Err(Error::Exists(destination.to_owned())) }
    }

    /// Where to create the file or the folder. Nothing is there yet.
    pub fn path(&self) -> PathBuf {
        self.staging.output()
    }

    /// Moves what was written into place.
    ///
    /// A folder is merged into an existing one: files of the same names are replaced, and no other
    /// file is touched.
    pub fn commit(self) -> Result<()> {
        Self::check_free(&self.destination, self.force)?;
        // A clash is found before the first file moves.
        each_move(&self.path(), &self.destination, &|from, to| match (from.is_dir(), to.is_dir()) {
            (false, true) => Err(Error::invalid(to, "a folder is in the way of this file")),
            (true, _) if to.exists() => Err(Error::invalid(to, "a file is in the way of this folder")),
            _ => self.inputs.check_output(to).and_then(|()| Self::check_free(to, true)),
        })?;
        each_move(&self.path(), &self.destination, &|from, to| fs::rename(from, to).map_err(Error::io(to)))
    }
}

/// Whether a run is still writing `file`.
pub fn is_being_written(file: &File) -> bool {
    let held = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    let _ = file.unlock();
    held
}

/// Visits what has to be moved, and where, to merge `from` into `to`.
fn each_move(from: &Path, to: &Path, visit: &impl Fn(&Path, &Path) -> Result<()>) -> Result<()> {
    if !(from.is_dir() && to.is_dir()) {
        return visit(from, to);
    }
    for entry in fs::read_dir(from).map_err(Error::io(to))? {
        let entry = entry.map_err(Error::io(to))?;
        each_move(&entry.path(), &to.join(entry.file_name()), visit)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_that_is_not_committed_leaves_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let output = Output::new(&dir.path().join("a"), false).unwrap();
        fs::write(output.path(), "half").unwrap();
        drop(output);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_clash_of_a_file_and_a_folder_replaces_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let output = Output::new(dir.path(), true).unwrap();
        fs::create_dir(output.path()).unwrap();
        for name in 'a'..='z' {
            fs::write(output.path().join(name.to_string()), "new").unwrap();
        }
        fs::create_dir(dir.path().join("m")).unwrap();
        assert!(output.commit().unwrap_err().to_string().ends_with("m: a folder is in the way of this file"));
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }

    #[test]
    fn force_replaces_files_of_the_same_name_and_keeps_the_others() {
        let dir = tempfile::tempdir().unwrap();
        let folder = dir.path().join("out");
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("mine"), "keep").unwrap();
        fs::write(folder.join("a"), "old").unwrap();
        assert!(matches!(Output::new(&folder, false), Err(Error::Exists(_))));

        let output = Output::new(&folder, true).unwrap();
        fs::create_dir(output.path()).unwrap();
        fs::write(output.path().join("a"), "new").unwrap();
        output.commit().unwrap();
        let read = |name| fs::read_to_string(folder.join(name)).unwrap();
        assert_eq!((read("mine"), read("a")), ("keep".into(), "new".into()));
    }
}
