//! The functions that a native kernel calls back: its lane, its cluster's memory, the barrier.
//!
//! Kernels find them by name in the process's global scope, where an executable or a Python module
//! exports nothing. So they are published through a library that is made in memory and holds only
//! absolute symbols: no code, and no need for a compiler.

use std::cell::Cell;
use std::ptr;
use std::sync::LazyLock;

use argtape_abi::CoreKind;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::symbol_library::symbol_library;
use crate::{Args, memory_file};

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
        let path = memory_file::holding(&image)
            .map_err(|error| format!("cannot publish the kernel hooks: {error}"))?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hook_that_the_loader_puts_elsewhere_is_refused() {
        let hooks = [("first_hook", lane as *const ()), ("second_hook", barrier as *const ())];
        let path = memory_file::holding(&symbol_library(&hooks)).unwrap();
        // SAFETY: the library has no code to run.
        let library = unsafe { Library::new(path) }.unwrap();
        assert_eq!(verify(&library, &hooks), Ok(()));
        assert!(verify(&library, &[("second_hook", lane as *const ())]).unwrap_err().contains("second_hook"));
    }
}
