//! Taking and giving back a file's room on its disk. Neither changes the file's length.

pub(crate) use self::system::{gains_by_reserving, punch, reserve};

#[cfg(target_os = "linux")]
mod system {
    use std::fs::File;
    use std::io::{self, Seek};
    use std::ops::Range;
    use std::os::fd::AsRawFd;

    fn allocate(file: &File, mode: libc::c_int, bytes: Range<u64>) -> io::Result<()> {
        let (mode, len) = (mode | libc::FALLOC_FL_KEEP_SIZE, bytes.end - bytes.start);
        // SAFETY: the call takes only integers, and the descriptor stays open while `file` is borrowed.
        let status = unsafe { libc::fallocate(file.as_raw_fd(), mode, bytes.start as _, len as _) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// ext4 otherwise books each 4 KiB by itself, which is a quarter of a write's cost. On a network's
    /// file system, reserving would be one more round trip.
    pub fn gains_by_reserving(file: &File) -> bool {
        // SAFETY: all zeros is a valid `statfs`, the pointer is to a local, and the descriptor stays open.
        unsafe {
            let mut about = std::mem::zeroed::<libc::statfs>();
            libc::fstatfs(file.as_raw_fd(), &mut about) == 0
                && about.f_type as u64 == libc::EXT4_SUPER_MAGIC as u64
        }
    }

    /// Takes the room for the next `bytes` that are written. If it cannot, the write will say why.
    pub fn reserve(mut file: &File, bytes: u64) {
        let _ = file.stream_position().and_then(|start| allocate(file, 0, start..start + bytes));
    }

    pub fn punch(file: &File, hole: Range<u64>) -> io::Result<()> {
        allocate(file, libc::FALLOC_FL_PUNCH_HOLE, hole)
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
