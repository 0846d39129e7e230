//! The runtime's functions, as the collector's platform.

use core::ffi::c_void;
use core::mem::offset_of;

use argtape_aicpu::{MarkEntry, OnceEntry, Platform};

use crate::status::Growable;

/// What the device collector needs from the runtime. Start from `argtape_new_device_options()`.
///
/// The functions are called from every thread that records. They must not throw or call a hook.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Options {
    /// The struct's size.
    pub size: u32,
    /// `ARGTAPE_DEVICE_API_VERSION`.
    pub api_version: u32,
    /// The memory that `argtape_host_start` prepared, as the device sees it.
    pub shared: *mut c_void,
    /// Its size; 0 to take the host's word for it, where a launch carries only the address.
    pub shared_bytes: u64,
    /// All of the collector's state. What the rings leave over becomes the table of marks.
    pub storage: *mut c_void,
    /// Its size: see `ARGTAPE_DEVICE_STORAGE_BYTES`.
    pub storage_bytes: usize,
    /// Passed to each function below.
    pub context: *mut c_void,
    /// Nanoseconds on a clock that never goes back. The only function that is required.
    pub now_ns: Option<unsafe extern "C" fn(context: *mut c_void) -> u64>,
    /// Lets a little time pass while a ring is full. Without it the thread spins.
    pub wait: Option<unsafe extern "C" fn(context: *mut c_void, waited_ns: u64)>,
    /// Has the host call `argtape_host_wake`. Without it the host finds a filling ring by polling.
    pub wake_host: Option<unsafe extern "C" fn(context: *mut c_void)>,
    /// Makes this thread's writes to the range visible to the host, where caches are not coherent.
    pub flush: Option<unsafe extern "C" fn(context: *mut c_void, start: *const c_void, bytes: usize)>,
    /// Makes the host's and the cores' writes to the range visible to this thread.
    pub invalidate: Option<unsafe extern "C" fn(context: *mut c_void, start: *const c_void, bytes: usize)>,
    /// Memory for the table of `argtape_device_take_once`, or null. It may have any alignment.
    pub once_storage: *mut c_void,
    /// Its size: see `ARGTAPE_DEVICE_ONCE_STORAGE_BYTES`.
    pub once_storage_bytes: usize,
}

// SAFETY: integers, raw pointers and optional functions.
unsafe impl Growable for Options {
    const FIRST_BYTES: usize = offset_of!(Self, invalidate) + size_of::<usize>();
}

/// Whoever makes one vouches that the functions in `options` can be called with its context.
pub(crate) struct Runtime {
    pub options: Options,
    pub marks: &'static [MarkEntry],
    pub once: &'static [OnceEntry],
}

impl Platform for Runtime {
    fn now_ns(&self) -> u64 {
        // SAFETY: see the type.
        self.options.now_ns.map_or(0, |now_ns| unsafe { now_ns(self.options.context) })
    }

    fn wait(&self, waited_ns: u64) {
        match self.options.wait {
            // SAFETY: see the type.
            Some(wait) => unsafe { wait(self.options.context, waited_ns) },
            None => core::hint::spin_loop(),
        }
    }

    fn marks(&self) -> &[MarkEntry] {
        self.marks
    }

    fn once(&self) -> &[OnceEntry] {
        self.once
    }

    fn wake_host(&self) {
        if let Some(wake_host) = self.options.wake_host {
            // SAFETY: see the type.
            unsafe { wake_host(self.options.context) }
        }
    }

    fn flush(&self, start: *const u8, len: usize) {
        if let Some(flush) = self.options.flush {
            // SAFETY: see the type.
            unsafe { flush(self.options.context, start.cast(), len) }
        }
    }

    fn invalidate(&self, start: *const u8, len: usize) {
        if let Some(invalidate) = self.options.invalidate {
            // SAFETY: see the type.
            unsafe { invalidate(self.options.context, start.cast(), len) }
        }
    }
}
