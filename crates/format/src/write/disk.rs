//! Taking and giving back a file's room on its disk. Neither changes the file's length.

pub(super) use self::system::{gains_by_reserving, punch, reserve};

#[cfg(target_os = "linux")]
mod system {
    use std::fs::File;
    use std::io::{self, Seek};
    use std::ops::Range;

    use rustix::fs::{FallocateFlags, FsWord, fallocate, fstatfs};

    const EXT4: FsWord = 0xef53;

    fn allocate(file: &File, mode: FallocateFlags, bytes: Range<u64>) -> io::Result<()> {
        Ok(fallocate(file, mode | FallocateFlags::KEEP_SIZE, bytes.start, bytes.end - bytes.start)?)
    }

    /// ext4 otherwise books each 4 KiB by itself, which is a quarter of a write's cost. On a network's
    /// file system, reserving would be one more round trip.
    pub fn gains_by_reserving(file: &File) -> bool {
        fstatfs(file).is_ok_and(|about| about.f_type == EXT4)
    }

    /// Takes the room for the next `bytes` that are written. If it cannot, the write will say why.
    pub fn reserve(mut file: &File, bytes: u64) {
        let _ = file
            .stream_position()
            .and_then(|start| allocate(file, FallocateFlags::empty(), start..start + bytes));
    }

    pub fn punch(file: &File, hole: Range<u64>) -> io::Result<()> {
        allocate(file, FallocateFlags::PUNCH_HOLE, hole)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::fs::File;
    use std::io;
    use std::ops::Range;

    pub fn gains_by_reserving(_file: &File) -> bool {
        false
    }

    pub fn reserve(_file: &File, _bytes: u64) {}

    pub fn punch(_file: &File, _hole: Range<u64>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
