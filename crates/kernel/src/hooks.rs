//! The functions that a native kernel calls back: its lane, its cluster's memory, the barrier.
//!
//! Kernels find them by name in the process's global scope, where an executable or a Python module
//! exports nothing. So they are published through a library that is made in memory and holds only
//! absolute symbols: no code, and no need for a compiler.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::ptr;
use std::sync::LazyLock;

use argtape_abi::CoreKind;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use object::elf;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{Args, library};

/// The symbols whose import shows that a kernel needs all its blocks at once.
pub(crate) const BARRIERS: [&str; 2] = ["argtape_barrier", "argtape_barrier_of"];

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

/// pto-isa's `SYNCALL`, among the cores that a `pto::SyncCoreType` names.
extern "C" fn barrier_of(cores: i32) {
    let among = match cores {
        0 => Some(CoreKind::Aiv),
        1 => Some(CoreKind::Aic),
        _ => None,
    };
    // A source for both kinds of core may have the other kind's barrier in code that they share.
    current(|args| {
        if among.is_none_or(|kind| kind == args.lane.kind()) {
            args.barrier_among(among);
        }
    });
}

/// Makes the hooks visible to every library that is loaded afterwards.
pub(crate) fn publish() -> Result<(), String> {
    static PUBLISHED: LazyLock<Result<(), String>> = LazyLock::new(|| {
        let hooks = [
            ("pto_sim_get_subblock_id", lane as *const ()),
            ("pto_sim_get_pipe_shared_state", cluster_memory as *const ()),
            ("argtape_cluster_memory", cluster_memory as *const ()),
            ("argtape_comm", crate::window::comm as *const ()),
            (BARRIERS[0], barrier as *const ()),
            (BARRIERS[1], barrier_of as *const ()),
        ];
        let image = symbol_library(&hooks);
        let path = in_memory(&image).map_err(|error| format!("cannot publish the kernel hooks: {error}"))?;
        // SAFETY: the library has no code to run.
        let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL) };
        let library = library.map_err(|error| error.to_string())?;
        verify(&library, &hooks)?;
        std::mem::forget(library);
        Ok(())
    });
    PUBLISHED.clone()
}

/// Some loaders add a library's base to its absolute symbols. A kernel would then call into nothing.
fn verify(library: &Library, hooks: &[(&str, *const ())]) -> Result<(), String> {
    for &(name, address) in hooks {
        // SAFETY: the symbol is only compared, as an address.
        let found = unsafe { library.get::<*const ()>(name.as_bytes()) }.map(|symbol| *symbol);
        if found.ok() != Some(address) {
            return Err(format!(
                "the system's loader does not keep the address of the hook {name}; it takes glibc 2.28 or later"
            ));
        }
    }
    Ok(())
}

/// A path at which the loader finds `image`. It stays valid, since the loader knows a library by it.
pub(crate) fn in_memory(image: &[u8]) -> io::Result<String> {
    let mut file = memory_file()?;
    file.write_all(image)?;
    Ok(format!("/proc/{}/fd/{}", std::fs::read_link("/proc/self")?.display(), file.into_raw_fd()))
}

/// An empty file that lives in memory.
pub(crate) fn memory_file() -> io::Result<File> {
    Ok(memfd_create(c"argtape", MemfdFlags::CLOEXEC)?.into())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hook_that_the_loader_puts_elsewhere_is_refused() {
        let hooks = [("first_hook", lane as *const ()), ("second_hook", barrier as *const ())];
        let path = in_memory(&symbol_library(&hooks)).unwrap();
        // SAFETY: the library has no code to run.
        let library = unsafe { Library::new(path) }.unwrap();
        assert_eq!(verify(&library, &hooks), Ok(()));
        assert!(verify(&library, &[("second_hook", lane as *const ())]).unwrap_err().contains("second_hook"));
    }
}
