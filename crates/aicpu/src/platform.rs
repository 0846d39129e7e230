//! What the collector needs from the machine that it runs on.

use argtape_abi::steer::Steer;

use crate::{MarkEntry, OnceEntry};

/// A clock, a way to wait, cache maintenance, and memory for the table of marks.
pub trait Platform {
    /// Nanoseconds on a clock that never goes back.
    fn now_ns(&self) -> u64;

    /// Lets a little time pass. The thread has waited `waited_ns` for room in its ring so far.
    fn wait(&self, waited_ns: u64);

    /// The table of marks. It needs an entry for each marked or selected task that is submitted and
    /// not yet completed, and is quickest at twice that size.
    fn marks(&self) -> &[MarkEntry];

    /// The table of buffers that are [taken once](crate::Collector::take_once). It needs an entry for each until it
    /// is checked again, and is quickest at twice that size.
    fn once(&self) -> &[OnceEntry] {
        &[]
    }

    /// Tells the host that a ring is filling up. Without it the host finds out by polling.
    fn wake_host(&self) {}

    /// Makes this thread's writes to the range visible to the host, where caches are not coherent.
    /// It is called for each publication, with all its frames, and not for each frame.
    fn flush(&self, _start: *const u8, _len: usize) {}

    /// Makes the host's and the cores' writes to the range visible to this thread.
    fn invalidate(&self, _start: *const u8, _len: usize) {}

    /// Hooks around the space for each payload.
    fn steer(&self) -> Option<&dyn Steer> {
        None
    }
}
