//! Where a kernel's communication calls go. The simulator serves them; replay refuses them.

use std::cell::Cell;
use std::ops::Range;

use argtape_abi::comm::{Until, Update};
use argtape_abi::{DType, DeviceAddr};

/// Bytes of one buffer.
#[derive(Debug, Clone)]
pub struct Bytes {
    /// The buffer's base.
    pub buffer: DeviceAddr,
    /// Counted from the base.
    pub range: Range<u64>,
}

/// One call. Its slices are never a kernel's own memory, so serving it cannot fault.
#[derive(Debug)]
pub enum Call<'a> {
    /// One element, through the cache.
    Load(Bytes, &'a mut [u8]),
    /// One element, into the cache.
    Store(Bytes, &'a [u8]),
    /// A transfer of these elements, which came from this local address.
    Put(Bytes, &'a [u8], DType, Update, u64),
    /// A transfer out of a window, for this local address.
    Get(Bytes, &'a mut [u8], u64),
    /// A signal.
    Notify(Bytes, i32, Update),
    /// A wait for a signal.
    Wait(Bytes, i32, Until),
    /// A fence.
    Fence,
    /// `cacheinvalid` of a region, or of the whole cache.
    Invalidate(Option<Bytes>),
}

/// What serves one call of one kernel. An `Err` says why a request is refused.
pub trait Port {
    /// This rank, and the number of ranks.
    fn place(&self) -> (u32, u32);

    /// Elements from `window` to its copy on rank `peer`.
    fn peer_offset(&self, window: DeviceAddr, dtype: DType, peer: i64) -> Result<i64, String>;

    /// Serves `call`, sleeping if it has to.
    fn call(&self, call: Call<'_>) -> Result<(), String>;

    /// A native kernel, which cannot be unwound, was refused. If this returns, the kernel goes on.
    fn refuse(&self, why: String);

    /// The kernel is about to wait at its task's barrier.
    fn barrier(&self) {}
}

/// A port for a kernel that runs with no other rank. It refuses every call.
pub(crate) struct Alone<F> {
    /// The rank, and the number of ranks.
    pub place: (u32, u32),
    pub on_refusal: F,
}

impl<F: Fn(&str)> Alone<F> {
    fn refusal<T>(&self) -> Result<T, String> {
        let why = "its kernel makes a communication call, and no other rank runs beside it";
        (self.on_refusal)(why);
        Err(why.into())
    }
}

impl<F: Fn(&str)> Port for Alone<F> {
    fn place(&self) -> (u32, u32) {
        self.place
    }

    fn peer_offset(&self, _: DeviceAddr, _: DType, _: i64) -> Result<i64, String> {
        self.refusal()
    }

    fn call(&self, _: Call<'_>) -> Result<(), String> {
        self.refusal()
    }

    fn refuse(&self, why: String) {
        (self.on_refusal)(&why);
    }
}

thread_local! {
    static PORT: Cell<Option<*const dyn Port>> = const { Cell::new(None) };
}

/// Runs `kernel` with `port` serving the communication calls of this thread.
pub fn serving<T>(port: &dyn Port, kernel: impl FnOnce() -> T) -> T {
    struct Restore(Option<*const dyn Port>);

    impl Drop for Restore {
        fn drop(&mut self) {
            PORT.set(self.0);
        }
    }

    // SAFETY: only the lifetime changes, and the pointer is taken back before the borrow ends.
    let port = unsafe { std::mem::transmute::<*const (dyn Port + '_), *const dyn Port>(port) };
    let _restore = Restore(PORT.replace(Some(port)));
    kernel()
}

pub(crate) fn current<T>(ask: impl FnOnce(&dyn Port) -> T) -> T {
    match PORT.get() {
        // SAFETY: `serving` borrows the port further up this thread's stack.
        Some(port) => ask(unsafe { &*port }),
        None => ask(&Alone { place: (0, 1), on_refusal: |_: &str| {} }),
    }
}
