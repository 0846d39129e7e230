//! Lets `pytest --argtape` go on after a kernel on a simulator has killed pytest. Python's own signal handlers run
//! too late for that.

use std::ffi::{CString, OsString, c_char, c_int};
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{io, mem, ptr};

use pyo3::prelude::*;

const FATAL: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];

/// All that the handler needs, made beforehand, since it may not allocate.
struct Successor {
    /// A forked child inherits the handler, and should only die.
    process: libc::pid_t,
    note: CString,
    output: c_int,
    /// For each signal, a list of C strings that ends with null.
    commands: [(c_int, Vec<*const c_char>); FATAL.len()],
}

/// Never freed, since any thread may be reading it.
static SUCCESSOR: AtomicPtr<Successor> = AtomicPtr::new(ptr::null_mut());

/// If a fault kills this process while the file `note` exists, `command` takes its place. It gets the signal's number
/// as a last argument, and the descriptor `output` as its standard output and error.
#[pyfunction]
pub fn replace_on_crash(command: Vec<OsString>, note: OsString, output: c_int) -> PyResult<()> {
    let words = command.into_iter().map(|word| Ok(CString::new(word.into_vec())?.into_raw().cast_const()));
    let words = words.collect::<PyResult<Vec<_>>>()?;
    let commands = FATAL.map(|signal| {
        let number = CString::new(signal.to_string()).unwrap_or_default().into_raw().cast_const();
        (signal, [&words[..], &[number, ptr::null()]].concat())
    });
    let process = std::process::id().cast_signed();
    let successor = Successor { process, note: CString::new(note.into_vec())?, output, commands };
    SUCCESSOR.store(Box::into_raw(Box::new(successor)), Ordering::Release);

    // SAFETY: All zeros is a valid `sigaction`, with an empty mask.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = on_fault as extern "C" fn(c_int) as usize;
    // The successor inherits the mask, and must be able to die of the same signal.
    action.sa_flags = libc::SA_ONSTACK | libc::SA_NODEFER;
    for signal in FATAL {
        // SAFETY: `action` is initialised, and its handler is sound on any thread at any time.
        if unsafe { libc::sigaction(signal, &action, ptr::null_mut()) } != 0 {
            return Err(io::Error::last_os_error().into());
        }
    }
    Ok(())
}

extern "C" fn on_fault(signal: c_int) {
    // SAFETY: The successor was stored before this handler was installed, and neither it nor its strings are ever
    // freed. Each of these calls is async-signal-safe.
    unsafe {
        let successor = &*SUCCESSOR.load(Ordering::Acquire);
        if libc::getpid() == successor.process
            && libc::access(successor.note.as_ptr(), libc::F_OK) == 0
            && let Some((_, command)) = successor.commands.iter().find(|(own, _)| *own == signal)
        {
            libc::dup2(successor.output, libc::STDOUT_FILENO);
            libc::dup2(successor.output, libc::STDERR_FILENO);
            libc::execv(command[0], command.as_ptr());
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
