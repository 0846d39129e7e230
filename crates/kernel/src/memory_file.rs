//! Files that live in memory, and paths to files that have no name.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, memfd_create};

/// A path at which the loader finds `image`. It stays valid, since the loader knows a library by it.
pub(crate) fn holding(image: &[u8]) -> io::Result<PathBuf> {
    let mut file = create()?;
    file.write_all(image)?;
    let path = path_of(&file)?;
    std::mem::forget(file);
    Ok(path)
}

/// An empty file.
pub(crate) fn create() -> io::Result<File> {
    Ok(memfd_create(c"argtape", MemfdFlags::CLOEXEC)?.into())
}

/// A path by which another process can open `file`.
pub(crate) fn path_of(file: &File) -> io::Result<PathBuf> {
    Ok(Path::new("/proc").join(fs::read_link("/proc/self")?).join(format!("fd/{}", file.as_raw_fd())))
}
