//! What the command line, as the owner of its process, does about signals and standard output.
//!
//! Handlers are set with `sigaction` itself, since they must be taken out again: the command also runs inside
//! Python. `signal-hook` leaves its handler in for good, and calls Python's from it.

use std::ffi::c_int;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{io, ptr};

use argtape_model::Progress;
use rustix::stdio::dup2_stdout;

static WORK: AtomicPtr<Progress> = AtomicPtr::new(ptr::null_mut());

extern "C" fn cancel(_signal: c_int) {
    // SAFETY: the pointer is null or leaked, so it never dangles.
    if let Some(progress) = unsafe { WORK.load(Acquire).as_ref() } {
        progress.cancel();
    }
}

/// While `work` runs, Ctrl-C, a hang-up or a request to terminate cancels `progress`, so that tapes are closed
/// and half-written outputs removed. A second one ends the process.
pub(super) fn cancelling<T>(progress: &Progress, work: impl FnOnce() -> T) -> T {
    WORK.store(Box::leak(Box::new(progress.clone())), Release);
    let previous = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].map(|signal| {
        // SAFETY: all zeros is a valid `sigaction`, and the handler only touches atomics.
        unsafe {
            let (mut action, mut previous) = std::mem::zeroed::<(libc::sigaction, libc::sigaction)>();
            action.sa_sigaction = cancel as *const () as usize;
            action.sa_flags = libc::SA_RESETHAND | libc::SA_RESTART;
            libc::sigaction(signal, &action, &mut previous);
            // `nohup` asked for this one to be ignored.
            if signal == libc::SIGHUP && previous.sa_sigaction == libc::SIG_IGN {
                libc::sigaction(signal, &previous, ptr::null_mut());
            }
            (signal, previous)
        }
    });
    let result = work();
    for (signal, action) in previous {
        // SAFETY: this is what the system gave above.
        unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
    }
    result
}

/// Makes a file-size limit and a closed pipe failed writes, which are reported, and not fatal signals.
pub(super) fn survive_failed_writes() {
    for signal in [libc::SIGXFSZ, libc::SIGPIPE] {
        // SAFETY: ignoring a signal installs no code.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// Sends what kernels print during `work` to standard error, so that standard output holds only results.
pub(super) fn diverting_stdout<T>(work: impl FnOnce() -> T) -> T {
    let Ok(saved) = io::stdout().as_fd().try_clone_to_owned() else { return work() };
    let _ = dup2_stdout(io::stderr());
    // A kernel that crashes inside `printf` keeps the lock of C's stream, so that cannot be flushed
    // afterwards. It must hold nothing back.
    unbuffer_c_stdout();
    let result = work();
    let _ = dup2_stdout(saved);
    result
}

fn unbuffer_c_stdout() {
    #[cfg(target_os = "linux")]
    {
        unsafe extern "C" {
            static stdout: *mut libc::FILE;
        }
        // SAFETY: the C library defines `stdout`, and no kernel has run yet.
        unsafe { libc::setvbuf(stdout, ptr::null_mut(), libc::_IONBF, 0) };
    }
}
