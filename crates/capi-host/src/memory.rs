//! Device memory, through the runtime's own functions.

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::offset_of;
use std::thread::{self, ThreadId};

use argtape_host::{DeviceMemory, Mapped};

use crate::boundary::*;

/// How the host reaches the device's memory. Start from `argtape_new_memory()`.
///
/// Give `map` where that memory can be mapped into this process, as on a2a3, or else both copies, as
/// on a5. A function returns 0 for success, and must not throw.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Memory {
    /// The struct's size.
    pub size: u32,
    /// Passed to each function below.
    pub context: *mut c_void,
    /// Sets `*addr` to `bytes` of device memory, aligned to 8 bytes, or better to a cache line. Required.
    pub allocate: Option<unsafe extern "C" fn(context: *mut c_void, bytes: u64, addr: *mut u64) -> c_int>,
    /// Gives that memory back.
    pub release: Option<unsafe extern "C" fn(context: *mut c_void, addr: u64)>,
    /// Sets `*mapped` to where this process sees that memory.
    pub map: Option<
        unsafe extern "C" fn(context: *mut c_void, addr: u64, bytes: u64, mapped: *mut *mut c_void) -> c_int,
    >,
    /// Undoes `map`.
    pub unmap: Option<unsafe extern "C" fn(context: *mut c_void, addr: u64, mapped: *mut c_void)>,
    /// Copies from the device, and returns when the copy is done. The draining thread calls it too.
    pub copy_to_host:
        Option<unsafe extern "C" fn(context: *mut c_void, to: *mut c_void, from: u64, bytes: usize) -> c_int>,
    /// Copies to the device, in the same way.
    pub copy_to_device: Option<
        unsafe extern "C" fn(context: *mut c_void, to: u64, from: *const c_void, bytes: usize) -> c_int,
    >,
    /// Called once on the draining thread before its first copy, to bind that thread to the device.
    pub enter_thread: Option<unsafe extern "C" fn(context: *mut c_void) -> c_int>,
}

// SAFETY: integers, raw pointers and optional functions.
unsafe impl Growable for Memory {
    const NAME: &str = "memory";
    const FIRST_BYTES: usize = offset_of!(Self, enter_thread) + size_of::<usize>();
}

fn succeeded(function: &str, code: Option<c_int>) -> io::Result<()> {
    match code {
        None | Some(0) => Ok(()),
        Some(code) => Err(io::Error::other(format!("the runtime's {function} returned {code}"))),
    }
}

fn unreachable(cause: io::Error) -> Failure {
    argtape_host::Error::Device(cause).into()
}

/// The shared memory of one recording. Dropping it gives it back.
pub(crate) struct Allocation {
    memory: Memory,
    pub addr: u64,
    pub bytes: u64,
    mapped: Option<*mut c_void>,
}

impl Allocation {
    /// # Safety
    ///
    /// The functions do what `Memory` says, for as long as the value lives.
    pub unsafe fn new(memory: Memory, bytes: u64) -> Outcome<Self> {
        let allocate = memory.allocate.ok_or_else(|| Failure::null("the memory's allocate"))?;
        if memory.map.is_none() && (memory.copy_to_host.is_none() || memory.copy_to_device.is_none()) {
            let why = "the memory needs map, or both copy_to_host and copy_to_device";
            return Err(Failure(ARGTAPE_HOST_NULL_POINTER, why.into()));
        }
        let mut addr = 0;
        // SAFETY: passed on from the caller.
        succeeded("allocate", Some(unsafe { allocate(memory.context, bytes, &mut addr) }))
            .map_err(unreachable)?;
        let mut allocation = Self { memory, addr, bytes, mapped: None };
        if let Some(map) = memory.map {
            let mut mapped = std::ptr::null_mut();
            // SAFETY: passed on from the caller.
            succeeded("map", Some(unsafe { map(memory.context, addr, bytes, &mut mapped) }))
                .map_err(unreachable)?;
            if mapped.is_null() {
                return Err(unreachable(io::Error::other("the runtime's map gave a null pointer")));
            }
            allocation.mapped = Some(mapped);
        }
        Ok(allocation)
    }

    /// # Safety
    ///
    /// The result is dropped before `self`.
    pub unsafe fn access(&self) -> Box<dyn DeviceMemory> {
        let Self { memory, addr, bytes, mapped } = *self;
        match mapped {
            // SAFETY: the mapping lasts as long as `self`, and Rust holds no reference into it.
            Some(mapped) => Box::new(unsafe { Mapped::new(mapped.cast(), bytes as usize) }),
            None => Box::new(Copied { memory, addr, bytes, thread: thread::current().id() }),
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `new`'s caller vouches for the functions, and each undoes what `new` did.
        unsafe {
            if let Some((unmap, mapped)) = self.memory.unmap.zip(self.mapped) {
                unmap(self.memory.context, self.addr, mapped);
            }
            if let Some(release) = self.memory.release {
                release(self.memory.context, self.addr);
            }
        }
    }
}

/// An `Allocation` that only copies reach.
struct Copied {
    memory: Memory,
    addr: u64,
    bytes: u64,
    /// The thread that is ready to copy.
    thread: ThreadId,
}

// SAFETY: `Memory` tells the runtime that another thread calls its copies.
unsafe impl Send for Copied {}

impl Copied {
    /// The device's address of a range, once this thread may copy it.
    fn reach(&mut self, offset: u64, len: usize) -> io::Result<u64> {
        if offset.saturating_add(len as u64) > self.bytes {
            return Err(io::Error::other(format!("{len} bytes at {offset} are outside shared memory")));
        }
        let current = thread::current().id();
        if std::mem::replace(&mut self.thread, current) != current {
            // SAFETY: the allocation's maker vouches for the functions.
            let code = self.memory.enter_thread.map(|enter| unsafe { enter(self.memory.context) });
            succeeded("enter_thread", code)?;
        }
        Ok(self.addr.wrapping_add(offset))
    }
}

impl DeviceMemory for Copied {
    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let from = self.reach(offset, into.len())?;
        let to = into.as_mut_ptr().cast();
        // SAFETY: both ranges are in bounds.
        let code =
            self.memory.copy_to_host.map(|copy| unsafe { copy(self.memory.context, to, from, into.len()) });
        succeeded("copy_to_host", code)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let to = self.reach(offset, bytes.len())?;
        let from = bytes.as_ptr().cast();
        let len = bytes.len();
        // SAFETY: both ranges are in bounds.
        let code = self.memory.copy_to_device.map(|copy| unsafe { copy(self.memory.context, to, from, len) });
        succeeded("copy_to_device", code)
    }
}
