//! Turning a kernel's crash into a flag on its core.
//!
//! The handler cannot unwind out of foreign code, so it parks the core's thread for good. The run
//! then closes its tape as it does for a hang.
//!
//! Two things leave no run to do that: a crash inside the C allocator, whose lock the parked thread
//! keeps, and a call of `exit`. Then the process names the task and ends, without allocating.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::io::Write;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::thread::{self, Thread};
use std::time::Duration;

use argtape_abi::{DeviceAddr, TaskId};

const SIGNALS: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT, libc::SIGTRAP];
const STACK_BYTES: usize = 64 << 10;

/// Long enough for the host to put what was published in the file, on a busy machine too.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// The thread that ends the process if a crashed core does not get through the allocator.
static REAPER: OnceLock<Thread> = OnceLock::new();
static IN_ALLOCATOR: AtomicBool = AtomicBool::new(false);
static LAST_TASK: AtomicU64 = AtomicU64::new(0);
static PREVIOUS: OnceLock<[libc::sigaction; SIGNALS.len()]> = OnceLock::new();

thread_local! {
    /// Set while this thread is inside a kernel.
    static FLAG: Cell<*const FaultFlag> = const { Cell::new(ptr::null()) };
}

/// Where a core's crash is noted.
#[derive(Default)]
pub(crate) struct FaultFlag {
    task: AtomicU64,
    signal: AtomicI32,
    addr: AtomicU64,
}

impl FaultFlag {
    pub fn get(&self) -> Option<(i32, DeviceAddr)> {
        let signal = self.signal.load(Acquire);
        (signal != 0).then(|| (signal, DeviceAddr(self.addr.load(Relaxed))))
    }

    /// Calls `kernel`. If that crashes and [`install`] was called, sets the flag and never returns.
    pub fn guard<T>(&self, task: TaskId, kernel: impl FnOnce() -> T) -> T {
        self.task.store(task.0, Relaxed);
        FLAG.set(self);
        let result = kernel();
        FLAG.set(ptr::null());
        result
    }
}

pub(crate) fn install() {
    PREVIOUS.get_or_init(|| {
        if let Ok(reaper) = thread::Builder::new().name("argtape-reaper".into()).spawn(reap) {
            let _ = REAPER.set(reaper.thread().clone());
        }
        // SAFETY: the function takes nothing and does not unwind.
        unsafe { libc::atexit(on_exit) };
        SIGNALS.map(|signal| {
            // SAFETY: all zeros is a valid `sigaction`, the pointers are to locals, and the handler
            // has the signature that `SA_SIGINFO` asks for.
            unsafe {
                let (mut action, mut previous) = std::mem::zeroed::<(libc::sigaction, libc::sigaction)>();
                action.sa_sigaction = handle as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER;
                libc::sigaction(signal, &action, &mut previous);
                previous
            }
        })
    });
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: `guard` clears the pointer before the flag can go away.
    let Some(flag) = (unsafe { FLAG.get().as_ref() }) else { return pass_on(signal, info, context) };
    // A second signal on this thread comes from the look at the allocator, which is then broken.
    if flag.signal.load(Relaxed) == 0 {
        if matches!(signal, libc::SIGSEGV | libc::SIGBUS) {
            // SAFETY: the system passes a valid `siginfo_t`, with an address for these signals.
            flag.addr.store(unsafe { (*info).si_addr() } as u64, Relaxed);
        }
        LAST_TASK.store(flag.task.load(Relaxed), Relaxed);
        IN_ALLOCATOR.store(true, Release);
        flag.signal.store(signal, Release);
        if let Some(reaper) = REAPER.get() {
            reaper.unpark();
        }
        // SAFETY: it only reads, under each of the allocator's locks in turn. If this thread holds one
        // it never returns, which is what the reaper looks for.
        #[cfg(target_env = "gnu")]
        let _ = unsafe { libc::mallinfo() };
        IN_ALLOCATOR.store(false, Release);
    }
    loop {
        // SAFETY: `pause` takes nothing and may be called in a signal handler.
        unsafe { libc::pause() };
    }
}

fn reap() {
    loop {
        thread::park();
        thread::sleep(LAST_WAIT);
        if IN_ALLOCATOR.load(Acquire) {
            end_process(
                LAST_TASK.load(Relaxed),
                "crashed and left the C allocator broken, as a double free does",
            );
        }
    }
}

extern "C" fn on_exit() {
    // SAFETY: `guard` clears the pointer before the flag can go away.
    if let Some(flag) = unsafe { FLAG.get().as_ref() } {
        thread::sleep(LAST_WAIT);
        end_process(flag.task.load(Relaxed), "called exit");
    }
}

fn end_process(task: u64, what: &str) -> ! {
    let mut line = std::io::Cursor::new([0; 256]);
    let _ =
        writeln!(line, "error: task {} {what}; any tape has the run so far, but is not closed", TaskId(task));
    // SAFETY: the pointer and the length describe `line`, and neither call allocates.
    unsafe {
        libc::write(libc::STDERR_FILENO, line.get_ref().as_ptr().cast(), line.position() as usize);
        libc::_exit(1)
    }
}

/// Treats a signal that is not a kernel's as it would have been without our handler.
fn pass_on(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let index = SIGNALS.iter().position(|&ours| ours == signal);
    let previous = PREVIOUS.get().zip(index).map(|(previous, index)| previous[index]);
    let previous = previous.filter(|action| ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction));
    // SAFETY: a previous handler is called with the signature that its flags give. `signal` and
    // `raise` may be called in a handler.
    unsafe {
        match previous {
            Some(action) if action.sa_flags & libc::SA_SIGINFO != 0 => {
                std::mem::transmute::<usize, extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)>(
                    action.sa_sigaction,
                )(signal, info, context);
            }
            Some(action) => std::mem::transmute::<usize, extern "C" fn(c_int)>(action.sa_sigaction)(signal),
            None => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
}

/// Runs `work` with a stack of its own for signal handlers, so that a stack overflow is caught too.
pub(crate) fn with_signal_stack(work: impl FnOnce()) {
    let mut memory = Vec::<u8>::with_capacity(STACK_BYTES);
    let stack = libc::stack_t { ss_sp: memory.as_mut_ptr().cast(), ss_flags: 0, ss_size: STACK_BYTES };
    let mut previous = stack;
    // SAFETY: `memory` lives until the previous stack is put back below; `work` catches its panics.
    unsafe { libc::sigaltstack(&stack, &mut previous) };
    work();
    // SAFETY: this is what the system gave above.
    unsafe { libc::sigaltstack(&previous, ptr::null_mut()) };
}
