//! A recording's life: start, finish, destroy.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use argtape_host::{Collector, Launched, Waker};
use argtape_model::Meta;

use crate::boundary::*;
use crate::memory::{Allocation, Memory};
use crate::options::Options;
use crate::report::{Ended, Report};

/// One recording. Any thread may use it, until `argtape_host_destroy`.
pub struct Host {
    /// Declared, and so dropped, before the memory that it drains.
    collector: Mutex<Option<Collector>>,
    allocation: Allocation,
    waker: Waker,
    path: CString,
    ended: OnceLock<Ended>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn finished() -> Failure {
    Failure(ARGTAPE_HOST_FINISHED, "the recording has already finished".into())
}

impl Host {
    /// # Safety
    ///
    /// `handle` is null, or came from `argtape_host_start` and is not destroyed.
    pub(crate) unsafe fn get<'a>(handle: *const Self) -> Outcome<&'a Self> {
        // SAFETY: passed on from the caller.
        unsafe { handle.as_ref() }.ok_or_else(|| Failure::null("the argtape_host"))
    }

    pub(crate) fn edit(&self, edit: impl FnOnce(&mut Meta) + Send + 'static) -> Outcome {
        lock(&self.collector).as_ref().ok_or_else(finished)?.edit_meta(edit);
        Ok(())
    }
}

/// Allocates and prepares the shared memory, creates the tape, and starts a thread that drains into it.
/// Sets `*host`; on failure, to null, and then the memory is already given back.
///
/// # Safety
///
/// The memory's functions and context work until `argtape_host_destroy`. Nothing else that the
/// arguments point to is used after the call, here or in any other.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_host_start(
    options: *const Options,
    memory: *const Memory,
    host: *mut *mut Host,
) -> Status {
    // SAFETY: passed on from the caller. The collector is dropped before the allocation.
    guard(|| unsafe {
        let host = host.as_mut().ok_or_else(|| Failure::null("the place for the argtape_host"))?;
        *host = std::ptr::null_mut();
        let (path, options) = Options::load(options)?.1.resolve(Launched::from_env())?;
        let allocation = Allocation::new(Memory::load(memory)?.1, options.shared_bytes()?)?;
        let collector = Collector::start(allocation.access(), &path, options)?;
        *host = Box::into_raw(Box::new(Host {
            waker: collector.waker(),
            collector: Mutex::new(Some(collector)),
            allocation,
            path: CString::new(path.into_os_string().into_vec()).unwrap_or_default(),
            ended: OnceLock::new(),
        }));
        Ok(())
    })
}

/// Tells the address that `allocate` gave, and its size: what `argtape_device_attach` needs.
/// `bytes` may be null.
///
/// # Safety
///
/// `host` is null, or came from `argtape_host_start` and is not destroyed, here and in every other call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_host_shared(host: *const Host, addr: *mut u64, bytes: *mut u64) -> Status {
    guard(|| {
        if addr.is_null() {
            return Err(Failure::null("the place for the address"));
        }
        // SAFETY: passed on from the caller; a place that is null is not written.
        unsafe {
            let allocation = &Host::get(host)?.allocation;
            addr.write_unaligned(allocation.addr);
            if !bytes.is_null() {
                bytes.write_unaligned(allocation.bytes);
            }
        }
        Ok(())
    })
}

/// Makes the collector drain now, and not at its next poll. It never blocks.
///
/// # Safety
///
/// As for `argtape_host_shared`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_host_wake(host: *const Host) -> Status {
    // SAFETY: passed on from the caller.
    guard(|| unsafe { Host::get(host) }.map(|host| host.waker.wake()))
}

/// Drains what is left and closes the tape. Call it once the device has stopped, also after a failed run.
///
/// `result` may be null. It is filled in after a loss or a failed write too. A second call gives the
/// same answer.
///
/// # Safety
///
/// As for `argtape_host_shared`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_host_finish(host: *mut Host, result: *mut Report) -> Status {
    guard(|| {
        // SAFETY: passed on from the caller.
        let host = unsafe { Host::get(host) }?;
        // SAFETY: as above.
        let bytes = if result.is_null() { 0 } else { unsafe { Report::load(result) }?.0 };
        let mut running = lock(&host.collector);
        let ended = match running.take() {
            Some(collector) => host.ended.get_or_init(|| Ended::new(collector.finish(), host.path.clone())),
            None => host.ended.get().ok_or_else(finished)?,
        };
        if bytes > 0 {
            let report = ended.report(bytes as u32);
            // SAFETY: both have at least `bytes` bytes.
            unsafe { result.cast::<u8>().copy_from_nonoverlapping((&raw const report).cast(), bytes) };
        }
        ended.outcome.clone()
    })
}

/// Closes the tape if it is still open, and gives back the shared memory. Null is allowed.
///
/// # Safety
///
/// As for `argtape_host_shared`. The device has stopped, and no other call with `host` is under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn argtape_host_destroy(host: *mut Host) -> Status {
    guard(|| {
        if !host.is_null() {
            // SAFETY: it came from `Box::into_raw`, and the caller gives it up.
            drop(unsafe { Box::from_raw(host) });
        }
        Ok(())
    })
}
