//! Long calls that leave the interpreter free.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

use argtape::Progress;
use pyo3::prelude::*;

use crate::errors::raise;

const POLL: Duration = Duration::from_millis(20);
/// How long cancelled work gets to end its worker processes. Work that cannot be cancelled, such as
/// opening a file, is left to finish unheard.
const GRACE: Duration = Duration::from_secs(1);
/// As much as a main thread has, on which the command line does the same work.
const STACK_BYTES: usize = 8 << 20;

/// Does `work` on another thread, while this one waits without the GIL and runs signal handlers.
/// If one raises, as Ctrl-C's does, the work is cancelled.
pub fn interruptible<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce(&Progress) -> argtape::Result<T> + Send + 'static,
) -> PyResult<T> {
    let progress = Progress::default();
    let (running, finished) = mpsc::channel::<()>();
    let watched = progress.clone();
    let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let _running = running;
        work(&watched)
    })?;
    py.detach(move || {
        while finished.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
            if let Err(signal) = Python::attach(|py| py.check_signals()) {
                progress.cancel();
                let _ = finished.recv_timeout(GRACE);
                return Err(signal);
            }
        }
        worker.join().unwrap_or_else(|cause| panic::resume_unwind(cause)).map_err(raise)
    })
}
