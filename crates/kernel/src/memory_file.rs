//! Files that live in memory.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::IntoRawFd;

use rustix::fs::{MemfdFlags, memfd_create};

/// A path at which the loader finds `image`. It stays valid, since the loader knows a library by it.
pub(crate) fn path_to(image: &[u8]) -> io::Result<String> {
    let mut file = create()?;
    file.write_all(image)?;
    Ok(format!("/proc/{}/fd/{}", std::fs::read_link("/proc/self")?.display(), file.into_raw_fd()))
}

/// An empty file.
pub(crate) fn create() -> io::Result<File> {
    Ok(memfd_create(c"argtape", MemfdFlags::CLOEXEC)?.into())
}
