//! Statuses, versions, and the sizes that let structs grow.

use core::ffi::c_char;

use argtape_abi::shared::{ABI_VERSION, LayoutError};

/// What a call came to: `ARGTAPE_DEVICE_OK`, or why not. A number keeps its meaning, and a later
/// release may add others.
pub type Status = i32;

/// The version of this header. It changes only when a program built with an older one cannot work.
pub const ARGTAPE_DEVICE_API_VERSION: u32 = 1;

/// The call did what was asked.
pub const ARGTAPE_DEVICE_OK: Status = 0;
/// The device is null or detached, so nothing is recorded. A run without recording may rely on this.
pub const ARGTAPE_DEVICE_OFF: Status = 1;
/// A pointer that is needed is null.
pub const ARGTAPE_DEVICE_NULL_POINTER: Status = 2;
/// The header does not fit this library, or a struct did not start from its `argtape_new_` function.
pub const ARGTAPE_DEVICE_API_MISMATCH: Status = 3;
/// The host's library lays out shared memory in another way.
pub const ARGTAPE_DEVICE_ABI_MISMATCH: Status = 4;
/// No host collector has prepared the shared memory.
pub const ARGTAPE_DEVICE_NOT_PREPARED: Status = 5;
/// The shared memory is shorter than the host made it, or not aligned to 8 bytes.
pub const ARGTAPE_DEVICE_BAD_SHARED_MEMORY: Status = 6;
/// The storage cannot hold the host's number of rings and one mark.
pub const ARGTAPE_DEVICE_SMALL_STORAGE: Status = 7;
/// The host made fewer rings.
pub const ARGTAPE_DEVICE_NO_SUCH_RING: Status = 8;
/// Another call is under way on this ring. This one recorded nothing.
pub const ARGTAPE_DEVICE_BUSY: Status = 9;
/// The task is not valid. Its event is recorded, and its arguments are counted as lost.
pub const ARGTAPE_DEVICE_BAD_TASK: Status = 10;
/// A device has already recorded into the shared memory. What it wrote is left as it is.
pub const ARGTAPE_DEVICE_ALREADY_USED: Status = 11;
/// The buffer was not taken once, and is recorded as any other. Nothing is lost.
pub const ARGTAPE_DEVICE_NOT_TAKEN: Status = 12;

pub(crate) type Outcome<T = ()> = Result<T, Status>;

pub(crate) fn status(call: impl FnOnce() -> Outcome) -> Status {
    call().err().unwrap_or(ARGTAPE_DEVICE_OK)
}

pub(crate) fn of_layout(error: LayoutError) -> Status {
    match error {
        LayoutError::Version { .. } => ARGTAPE_DEVICE_ABI_MISMATCH,
        LayoutError::Size => ARGTAPE_DEVICE_BAD_SHARED_MEMORY,
        _ => ARGTAPE_DEVICE_NOT_PREPARED,
    }
}

/// A sentence that says what `status` means. It is never null, and never freed.
#[unsafe(no_mangle)]
pub extern "C" fn argtape_device_explain(status: Status) -> *const c_char {
    let text = match status {
        ARGTAPE_DEVICE_OK => c"no error",
        ARGTAPE_DEVICE_OFF => c"the device collector is not attached",
        ARGTAPE_DEVICE_NULL_POINTER => c"a pointer that is needed is null",
        ARGTAPE_DEVICE_API_MISMATCH => {
            c"argtape_device.h does not fit this library, or a struct did not start from its argtape_new_ function"
        }
        ARGTAPE_DEVICE_ABI_MISMATCH => {
            c"the host and device collectors have different ABI versions; build both from one release"
        }
        ARGTAPE_DEVICE_NOT_PREPARED => {
            c"shared memory does not start with the host collector's header; call argtape_host_start first"
        }
        ARGTAPE_DEVICE_BAD_SHARED_MEMORY => {
            c"shared memory is shorter than the host made it, or not aligned to 8 bytes"
        }
        ARGTAPE_DEVICE_SMALL_STORAGE => {
            c"the storage is too small for the host's rings; size it with ARGTAPE_DEVICE_STORAGE_BYTES"
        }
        ARGTAPE_DEVICE_NO_SUCH_RING => c"the host made fewer rings; it needs one for each thread that records",
        ARGTAPE_DEVICE_BUSY => c"another call is under way on this ring; give each thread its own",
        ARGTAPE_DEVICE_BAD_TASK => {
            c"the task has over 32 tensors or 16 scalars, a null array, an unknown role or a func id over 2047"
        }
        ARGTAPE_DEVICE_ALREADY_USED => {
            c"a device has already recorded into this shared memory; attach once for each argtape_host_start"
        }
        ARGTAPE_DEVICE_NOT_TAKEN => {
            c"the buffer is recorded as any other: once_storage or the host's budget is full, or its copy was lost"
        }
        _ => c"not a status of the device collector",
    };
    text.as_ptr()
}

/// The version of shared memory's layout. It must equal `argtape_host_abi_version()`.
#[unsafe(no_mangle)]
pub extern "C" fn argtape_device_abi_version() -> u32 {
    ABI_VERSION
}

/// A struct whose first field is its size, as the caller's header knew it.
///
/// # Safety
///
/// Any bytes are a value, and zeros in a field that was added later mean what its absence did.
pub(crate) unsafe trait Growable: Sized {
    /// Where the first release's last field ends. A struct never ends in padding, since a field added
    /// there would not change its size.
    const FIRST_BYTES: usize;

    /// # Safety
    ///
    /// `at` is null, or has as many bytes as its first field says.
    #[inline]
    unsafe fn known_bytes(at: *const Self) -> Outcome<usize> {
        if at.is_null() {
            return Err(ARGTAPE_DEVICE_NULL_POINTER);
        }
        // SAFETY: not null, so the caller vouches for it.
        let bytes = unsafe { at.cast::<u32>().read_unaligned() } as usize;
        if bytes < Self::FIRST_BYTES || bytes > size_of::<Self>() {
            return Err(ARGTAPE_DEVICE_API_MISMATCH);
        }
        Ok(bytes)
    }

    /// # Safety
    ///
    /// As for `known_bytes`.
    #[inline]
    unsafe fn load(from: *const Self) -> Outcome<Self> {
        let mut value = core::mem::MaybeUninit::<Self>::zeroed();
        // SAFETY: both sides have that many bytes, and any bytes are a value.
        unsafe {
            let bytes = Self::known_bytes(from)?;
            value.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(from.cast(), bytes);
            Ok(value.assume_init())
        }
    }
}
