//! The functions that a native kernel calls back: its lane, its cluster's memory, the barrier.
//!
//! Kernels find them by name in the process's global scope, where an executable or a Python module
//! exports nothing. So they are published through a library that is made in memory and holds only
//! absolute symbols: no code, and no need for a compiler.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{FromRawFd, IntoRawFd};
use std::ptr;
use std::sync::LazyLock;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use object::elf;

use crate::{Args, library};

/// The symbol whose import shows that a kernel needs all its blocks at once.
pub(crate) const BARRIER: &str = "argtape_barrier";

thread_local! {
    static CALL: Cell<*const Args<'static>> = const { Cell::new(ptr::null()) };
}

/// Runs `kernel` with the hooks of this thread answering for `args`.
pub(crate) fn during(args: &Args<'_>, kernel: impl FnOnce()) {
    let outer = CALL.replace(ptr::from_ref(args).cast());
    kernel();
    CALL.set(outer);
}

fn current<T>(answer: impl FnOnce(&Args<'_>) -> T) -> Option<T> {
    // SAFETY: the pointer is null, or `during` borrows its target further up this thread's stack.
    unsafe { CALL.get().as_ref() }.map(answer)
}

pub(crate) extern "C" fn lane() -> u32 {
    current(|args| args.lane.sub_block()).unwrap_or(0)
}

pub(crate) extern "C" fn cluster_memory(key: u64, bytes: usize) -> *mut u8 {
    current(|args| args.launch.cluster_memory(args.block, key, bytes)).unwrap_or(ptr::null_mut())
}

extern "C" fn barrier() {
    current(|args| args.barrier());
}

/// Makes the hooks visible to every library that is loaded afterwards.
pub(crate) fn publish() -> Result<(), String> {
    static PUBLISHED: LazyLock<Result<(), String>> = LazyLock::new(|| {
        let image = symbol_library(&[
            ("pto_sim_get_subblock_id", lane as *const ()),
            ("pto_sim_get_pipe_shared_state", cluster_memory as *const ()),
            ("argtape_cluster_memory", cluster_memory as *const ()),
            ("argtape_comm", crate::window::comm as *const ()),
            (BARRIER, barrier as *const ()),
        ]);
        let path = in_memory(&image).map_err(|error| format!("cannot publish the kernel hooks: {error}"))?;
        // SAFETY: the library has no code to run.
        let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL) };
        library.map(std::mem::forget).map_err(|error| error.to_string())
    });
    PUBLISHED.clone()
}

/// A path at which the loader finds `image`. It stays valid, since the loader knows a library by it.
pub(crate) fn in_memory(image: &[u8]) -> io::Result<String> {
    let mut file = memory_file()?;
    file.write_all(image)?;
    Ok(format!("/proc/{}/fd/{}", std::fs::read_link("/proc/self")?.display(), file.into_raw_fd()))
}

/// An empty file that lives in memory.
pub(crate) fn memory_file() -> io::Result<File> {
    // SAFETY: the name is a C string.
    match unsafe { libc::memfd_create(c"argtape".as_ptr(), libc::MFD_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        fd => Ok(unsafe { File::from_raw_fd(fd) }),
    }
}

/// A 64-bit ELF shared object that defines each name at its address.
fn symbol_library(symbols: &[(&str, *const ())]) -> Vec<u8> {
    let count = symbols.len() + 1;
    let dynamic_at = 64 + 3 * 56;
    let symbols_at = dynamic_at + 6 * 16;
    let hash_at = symbols_at + 24 * count;
    let names_at = hash_at + 4 * (3 + count);
    let names_len = 1 + symbols.iter().map(|(name, _)| name.len() + 1).sum::<usize>();

    let mut image = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    let mut put = |fields: &[(usize, usize)]| {
        fields.iter().for_each(|&(size, value)| image.extend(&value.to_le_bytes()[..size]));
    };
    put(&[(2, elf::ET_DYN.into()), (2, library::MACHINE.into()), (4, 1), (8, 0), (8, 64), (8, 0), (4, 0)]);
    put(&[(2, 64), (2, 56), (2, 3), (2, 64), (2, 0), (2, 0)]);
    let segments = [
        (elf::PT_LOAD, 0, names_at + names_len, 1 << 16),
        (elf::PT_DYNAMIC, dynamic_at, 6 * 16, 8),
        (elf::PT_GNU_STACK, 0, 0, 16),
    ];
    for (kind, at, len, align) in segments {
        put(&[(4, kind as usize), (4, (elf::PF_R | elf::PF_W) as usize)]);
        put(&[at, at, at, len, len, align].map(|field| (8, field)));
    }
    let dynamic = [
        (elf::DT_HASH, hash_at),
        (elf::DT_SYMTAB, symbols_at),
        (elf::DT_SYMENT, 24),
        (elf::DT_STRTAB, names_at),
        (elf::DT_STRSZ, names_len),
        (elf::DT_NULL, 0),
    ];
    dynamic.into_iter().for_each(|(tag, value)| put(&[(8, tag as usize), (8, value)]));
    put(&[(8, 0); 3]);
    let mut name_at = 1;
    for (name, addr) in symbols {
        let kind = elf::STB_GLOBAL << 4 | elf::STT_FUNC;
        put(&[(4, name_at), (2, kind.into()), (2, elf::SHN_ABS.into()), (8, addr.addr()), (8, 0)]);
        name_at += name.len() + 1;
    }
    // One bucket, whose chain runs from the last symbol down to the first.
    put(&[(4, 1), (4, count), (4, count - 1)]);
    (0..count).for_each(|index| put(&[(4, index.saturating_sub(1))]));
    image.push(0);
    symbols.iter().for_each(|(name, _)| image.extend(name.bytes().chain([0])));
    image
}
