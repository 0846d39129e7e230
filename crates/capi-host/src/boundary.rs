//! What crosses the boundary: statuses and messages out, pointers and growable structs in.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};

use argtape_abi::shared::ABI_VERSION;
use argtape_model::text;

/// What a call came to: `ARGTAPE_HOST_OK`, or why not. `argtape_host_error` has the particulars.
/// A number keeps its meaning, and a later release may add others.
pub type Status = i32;

/// The version of this header. It changes only when a program built with an older one cannot work.
pub const ARGTAPE_HOST_API_VERSION: u32 = 1;

/// The call did what was asked.
pub const ARGTAPE_HOST_OK: Status = 0;
/// A pointer that is needed is null.
pub const ARGTAPE_HOST_NULL_POINTER: Status = 1;
/// The header does not fit this library, or a struct did not start from its `argtape_new_` function.
pub const ARGTAPE_HOST_API_MISMATCH: Status = 2;
/// A value is out of range, or contradicts another.
pub const ARGTAPE_HOST_INVALID: Status = 3;
/// The tape could not be created or written. What was written before still opens.
pub const ARGTAPE_HOST_TAPE_ERROR: Status = 4;
/// One of the runtime's memory functions failed.
pub const ARGTAPE_HOST_DEVICE_ERROR: Status = 5;
/// The tape is closed and valid, but lacks something that the device offered.
pub const ARGTAPE_HOST_LOSS: Status = 6;
/// The recording has already finished.
pub const ARGTAPE_HOST_FINISHED: Status = 7;
/// A bug in argtape.
pub const ARGTAPE_HOST_INTERNAL: Status = 8;

#[derive(Debug, Clone)]
pub(crate) struct Failure(pub Status, pub String);

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    pub fn null(what: &str) -> Self {
        Self(ARGTAPE_HOST_NULL_POINTER, format!("{what} is null"))
    }

    pub fn invalid(why: impl ToString) -> Self {
        Self(ARGTAPE_HOST_INVALID, why.to_string())
    }
}

impl From<argtape_host::Error> for Failure {
    fn from(error: argtape_host::Error) -> Self {
        use argtape_host::Error;
        match error {
            Error::Tape(argtape_model::Error::Exists(path)) => Self(
                ARGTAPE_HOST_TAPE_ERROR,
                format!("{} already exists; set ARGTAPE_FORCE to replace it", path.display()),
            ),
            Error::Layout(_) => Self::invalid(error),
            Error::Device(_) => Self(ARGTAPE_HOST_DEVICE_ERROR, error.to_string()),
            _ => Self(ARGTAPE_HOST_TAPE_ERROR, error.to_string()),
        }
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub(crate) fn c_string(message: &str) -> CString {
    CString::new(text::printable(message).replace('\0', "")).unwrap_or_default()
}

/// Runs a call's body, and turns its failure or its panic into a status and a message.
pub(crate) fn guard(call: impl FnOnce() -> Outcome) -> Status {
    let outcome = panic::catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        let said = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(Failure(ARGTAPE_HOST_INTERNAL, format!("a bug in argtape: {}", said.unwrap_or("a panic"))))
    });
    let Err(Failure(status, message)) = outcome else { return ARGTAPE_HOST_OK };
    // A static destructor may call after this thread's variables are gone.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    status
}

/// Why this thread's last failed call failed. It is never null, and lasts until the next one fails.
#[unsafe(no_mangle)]
pub extern "C" fn argtape_host_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The version of shared memory's layout. It must equal `argtape_device_abi_version()`.
#[unsafe(no_mangle)]
pub extern "C" fn argtape_host_abi_version() -> u32 {
    ABI_VERSION
}

/// Text that is safe to print; `None` for null or empty.
///
/// # Safety
///
/// `start` is null or a C string.
pub(crate) unsafe fn name(start: *const c_char) -> Option<String> {
    if start.is_null() {
        return None;
    }
    // SAFETY: not null, so the caller vouches for it.
    let given = unsafe { CStr::from_ptr(start) };
    (!given.is_empty()).then(|| text::name(&given.to_string_lossy()))
}

/// # Safety
///
/// `start` is null or has `len` elements.
pub(crate) unsafe fn array<T>(what: &str, start: *const T, len: usize, most: usize) -> Outcome<Vec<T>> {
    match len {
        _ if len > most => {
            Err(Failure::invalid(format!("{what} has {len} elements, and at most {most} fit")))
        }
        1.. if start.is_null() => Err(Failure::null(what)),
        // SAFETY: not null, so the caller vouches for it.
        _ => Ok((0..len).map(|index| unsafe { start.add(index).read_unaligned() }).collect()),
    }
}

/// A struct whose first field is its size, as the caller's header knew it.
///
/// # Safety
///
/// Any bytes are a value, and zeros in a field that was added later mean what its absence did.
pub(crate) unsafe trait Growable: Sized {
    /// Its name in C, without `argtape_`.
    const NAME: &str;
    /// Where the first release's last field ends. A struct never ends in padding, since a field added
    /// there would not change its size.
    const FIRST_BYTES: usize;

    /// How much of the struct the caller has, and its value.
    ///
    /// # Safety
    ///
    /// `from` is null, or has as many bytes as its first field says.
    unsafe fn load(from: *const Self) -> Outcome<(usize, Self)> {
        let name = Self::NAME;
        let own = size_of::<Self>();
        if from.is_null() {
            return Err(Failure::null(&format!("the argtape_{name}")));
        }
        // SAFETY: not null, so the caller vouches for it.
        let bytes = unsafe { from.cast::<u32>().read_unaligned() } as usize;
        if bytes < Self::FIRST_BYTES || bytes > own {
            let why = format!(
                "the argtape_{name} says that it has {bytes} bytes, but this library's has {own}; start it from \
                 argtape_new_{name}, and use the header that came with the library"
            );
            return Err(Failure(ARGTAPE_HOST_API_MISMATCH, why));
        }
        let mut value = MaybeUninit::<Self>::zeroed();
        // SAFETY: both sides have that many bytes, and any bytes are a value.
        unsafe {
            from.cast::<u8>().copy_to_nonoverlapping(value.as_mut_ptr().cast(), bytes);
            Ok((bytes, value.assume_init()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(guard(|| panic!("slot {}", std::hint::black_box(7))), ARGTAPE_HOST_INTERNAL);
        // SAFETY: the message is a C string.
        assert_eq!(unsafe { name(argtape_host_error()) }.unwrap(), "a bug in argtape: slot 7");
    }

    #[test]
    fn a_struct_from_an_older_header_gets_zeros_and_one_from_a_newer_is_refused() {
        #[derive(Debug, PartialEq)]
        #[repr(C)]
        struct Grown([u32; 3]);
        // SAFETY: integers.
        unsafe impl Growable for Grown {
            const NAME: &str = "grown";
            const FIRST_BYTES: usize = 8;
        }
        // SAFETY: the array is as long as any size that it states.
        let load =
            |size| unsafe { Grown::load([size, 5, 6, 7u32].as_ptr().cast()) }.map_err(|failure| failure.0);
        assert_eq!(load(8), Ok((8, Grown([8, 5, 0]))));
        assert_eq!(load(12), Ok((12, Grown([12, 5, 6]))));
        assert_eq!([load(4), load(16)], [const { Err(ARGTAPE_HOST_API_MISMATCH) }; 2]);
    }
}
