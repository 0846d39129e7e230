//! A kernel's stack, taken in a server's signal handler and read by its worker.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::Job;
use crate::Kernel;
use crate::frames::{self, Frame};

const MAX_FRAMES: usize = 64;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, with: *mut c_void)
    -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, is_exact: *mut c_int) -> usize;
}

/// The address of each call, the innermost first. It is usable at every moment, since unwinding a damaged stack
/// can end the process.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Stack {
    len: AtomicUsize,
    addresses: [AtomicU64; MAX_FRAMES],
}

impl Stack {
    pub const fn new() -> Self {
        Self { len: AtomicUsize::new(0), addresses: [const { AtomicU64::new(0) }; MAX_FRAMES] }
    }

    pub fn clear(&self) {
        self.len.store(0, SeqCst);
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.addresses.iter().take(self.len.load(SeqCst)).map(|address| address.load(SeqCst))
    }

    /// Whether there was room.
    fn push(&self, address: u64) -> bool {
        let Some(place) = self.addresses.get(self.len.load(SeqCst)) else { return false };
        place.store(address, SeqCst);
        self.len.fetch_add(1, SeqCst);
        true
    }

    pub fn copy_from(&self, other: &Self) {
        self.clear();
        other.addresses().for_each(|address| _ = self.push(address));
    }

    /// Takes this thread's stack. In a handler, that goes on into the code that the signal stopped.
    pub fn take(&self) {
        extern "C" fn visit(context: *mut c_void, stack: *mut c_void) -> c_int {
            let mut is_exact = 0;
            // SAFETY: the unwinder passes its own context, and the pointer that `take` gave it.
            let (address, stack) =
                unsafe { (_Unwind_GetIPInfo(context, &mut is_exact) as u64, &*stack.cast::<Stack>()) };
            // A return address may belong to the line after the call.
            let address = if is_exact == 0 { address.wrapping_sub(1) } else { address };
            let is_full = !stack.push(address);
            c_int::from(is_full)
        }
        self.clear();
        // SAFETY: `self` outlives the call, and `visit` changes only its atomics.
        unsafe { _Unwind_Backtrace(visit, std::ptr::from_ref(self).cast_mut().cast()) };
    }
}

/// What a watched job leaves in shared memory.
#[derive(Debug)]
#[repr(C)]
pub(super) struct WatchResult {
    /// Where the server has each lane's `kernel_entry`.
    pub entries: [AtomicU64; 3],
    pub stack: Stack,
    /// Not 0 if another thread stored to the watched bytes while their page was open for one step.
    pub missed: AtomicU64,
}

impl WatchResult {
    /// The frames that are in one of the job's kernels, and that kernel.
    pub fn frames(&self, job: &Job) -> Option<(Kernel, Vec<Frame>)> {
        let addresses: Vec<u64> = self.stack.addresses().collect();
        if addresses.is_empty() {
            return None;
        }
        job.kernels.iter().zip(&self.entries).find_map(|(kernel, entry)| {
            let kernel = kernel.as_ref()?;
            let frames = frames::of(kernel.library()?, entry.load(SeqCst), &addresses)?;
            (!frames.is_empty()).then(|| (kernel.clone(), frames))
        })
    }
}
