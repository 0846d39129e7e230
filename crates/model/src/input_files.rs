//! The files that a command reads, which none of its outputs may replace.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::{Error, Result};

/// A set of files, known by device and inode: under any name, through any link.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct InputFiles(HashSet<(u64, u64)>);

/// Only a regular file has contents to lose.
fn identity(path: &Path) -> Option<(u64, u64)> {
    let found = path.metadata().ok().filter(|found| found.is_file())?;
    Some((found.dev(), found.ino()))
}

impl InputFiles {
    /// Adds the file at `path`, if there is one.
    pub fn add(&mut self, path: impl AsRef<Path>) {
        self.0.extend(identity(path.as_ref()));
    }

    /// Adds the files of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.0.extend(&other.0);
    }

    /// Fails if `output` is one of the files.
    pub fn check_output(&self, output: &Path) -> Result<()> {
        if identity(output).is_some_and(|file| self.0.contains(&file)) {
            return Err(Error::invalid(
                output,
                "this file is being read, so it is never replaced; choose another output",
            ));
        }
        Ok(())
    }
}

impl<P: AsRef<Path>> Extend<P> for InputFiles {
    fn extend<I: IntoIterator<Item = P>>(&mut self, paths: I) {
        paths.into_iter().for_each(|path| self.add(path));
    }
}
