//! How a server process starts, and how it is made to end with its parent.
//!
//! It is the current executable, started again with an argument and a variable, and taken over before `main` by
//! an initialiser. Where this crate is in a shared library, such as a Python module, that library is
//! preloaded so that the initialiser runs. `ARGTAPE_WORKER` names another executable to use.

use std::ffi::{CStr, OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::LazyLock;
use std::{env, mem, ptr, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, Rlimit, Signal, getpid, kill_process_group, setrlimit};
use rustix::stdio;

use super::wire::{self, Batch};
use super::{Job, Shared, fault, server};
use crate::memory_file::path_of;
use crate::{Error, Kernel, Result};

/// The last argument of a server. A variable alone may be inherited, or set by someone else. Should the initialiser
/// not take over, this flag, which no program knows, keeps `main` from working.
const ARGUMENT: &str = "--argtape-worker";
/// Set to [`VERSION`] in a server.
const SERVE: &str = "ARGTAPE_SERVE";
/// Set under a debugger, to the folder that holds the batch and a link to its memory.
const DEBUG: &str = "ARGTAPE_SERVE_ONCE";
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = before_main;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

extern "C" fn before_main() {
    let Some(version) = env::var_os(SERVE) else { return };
    // Before `main`, the standard library may not have the arguments yet.
    let arguments = fs::read("/proc/self/cmdline").unwrap_or_default();
    if !arguments.ends_with(format!("\0{ARGUMENT}\0").as_bytes()) {
        return;
    }
    // SAFETY: getauxval has no precondition.
    let is_privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    let debugged = env::var_os(DEBUG);
    // SAFETY: no other thread exists yet. A program that a kernel starts must not become a server.
    unsafe {
        [SERVE, DEBUG].into_iter().for_each(|name| env::remove_var(name));
        libc::setvbuf(stdout, ptr::null_mut(), libc::_IONBF, 0);
    }
    let served = may_serve(&version, is_privileged).and_then(|()| match debugged {
        Some(folder) => serve_debugger(Path::new(&folder)),
        None => serve_parent(),
    });
    let mut code = 0;
    if let Err(error) = served
        && !matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset)
    {
        eprintln!("argtape's worker: {error}");
        code = 1;
    }
    // SAFETY: `main` and the exit handlers belong to a program that never started.
    unsafe { libc::_exit(code) }
}

fn may_serve(version: &OsStr, is_privileged: bool) -> io::Result<()> {
    if is_privileged {
        return Err(io::Error::other("it has more rights than its caller, and so loads no kernel"));
    }
    if version != VERSION {
        return Err(io::Error::other(format!("it is argtape {VERSION}, not {}", version.display())));
    }
    Ok(())
}

/// The socket comes as standard input and the shared memory as standard output.
fn serve_parent() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let memory = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let nothing = File::open("/dev/null")?;
    stdio::dup2_stdin(&nothing)?;
    stdio::dup2_stdout(io::stderr())?;
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    // SAFETY: ignoring a signal installs no code.
    unsafe {
        // A kernel's print must not kill it when the reader has gone, nor stop it in the background.
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        libc::signal(libc::SIGTTOU, libc::SIG_IGN);
    }
    let parent = socket.try_clone()?;
    thread::Builder::new().name("argtape-orphan".into()).spawn(move || end_with(&parent))?;
    fault::with_signal_stack(|| server::serve(socket, memory, None))
}

/// However the parent dies, its end of the socket closes.
fn end_with(parent: &UnixStream) {
    while !matches!(poll(&mut [PollFd::new(parent, PollFlags::RDHUP)], None), Ok(1..)) {}
    // The group is this process's own, with whatever a kernel has started.
    let _ = kill_process_group(getpid(), Signal::KILL);
}

fn serve_debugger(folder: &Path) -> io::Result<()> {
    let memory = File::options().read(true).write(true).open(folder.join("memory"))?;
    server::serve_once(wire::read(File::open(folder.join("batch"))?)?, memory)
}

/// The shared library that holds this code; `None` when the executable does.
fn own_library() -> Option<&'static File> {
    static LIBRARY: LazyLock<Option<File>> = LazyLock::new(|| {
        // SAFETY: dladdr fills the zeroed structure, and its name lives as long as this code does.
        unsafe {
            let object_of = |addr: *const libc::c_void| {
                let mut info: libc::Dl_info = mem::zeroed();
                (libc::dladdr(addr, &mut info) != 0).then_some(info)
            };
            let ours = object_of((&raw const BEFORE_MAIN).cast())?;
            let program = object_of(libc::getauxval(libc::AT_ENTRY) as *const _)?;
            let name = OsStr::from_bytes(CStr::from_ptr(ours.dli_fname).to_bytes());
            if ours.dli_fbase == program.dli_fbase { None } else { File::open(name).ok() }
        }
    });
    LIBRARY.as_ref()
}

/// How to start a server.
pub(super) struct Program {
    path: PathBuf,
    /// The value for `LD_PRELOAD`. That splits at spaces, so libraries are named by descriptor.
    preload: OsString,
    /// Open for as long as the server may be starting.
    _libraries: Vec<File>,
}

impl Program {
    pub fn for_job(job: &Job) -> io::Result<Self> {
        let chosen = env::var_os("ARGTAPE_WORKER").filter(|chosen| !chosen.is_empty());
        let mut runtimes: Vec<_> =
            job.kernels.iter().flatten().filter_map(Kernel::library).flat_map(|it| &it.runtimes).collect();
        runtimes.sort_by_key(|path| path.file_name());
        runtimes.dedup_by_key(|path| path.file_name());
        let libraries = runtimes.into_iter().map(File::open).collect::<io::Result<Vec<_>>>()?;
        let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
        let own = if chosen.is_none() { own_library() } else { None };
        for library in libraries.iter().chain(own) {
            preload.extend([OsStr::new(" "), path_of(library)?.as_os_str()]);
        }
        Ok(Self {
            path: chosen.map_or("/proc/self/exe".into(), PathBuf::from),
            preload,
            _libraries: libraries,
        })
    }
}

pub(super) fn spawn(
    Program { path: program, preload, .. }: &Program,
    socket: UnixStream,
    memory: File,
) -> io::Result<Child> {
    let mut command = Command::new(program);
    command.env("LD_PRELOAD", preload);
    command.arg(ARGUMENT).env(SERVE, VERSION).env_remove(DEBUG);
    let child = command.stdin(OwnedFd::from(socket)).stdout(memory).process_group(0).spawn();
    child.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", program.display())))
}

pub(super) fn debug(job: &Job, shared: &Shared) -> Result<ExitStatus> {
    let run = || {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("batch"), wire::encode(&Batch::new(&[job], &mut Vec::new(), shared)))?;
        std::os::unix::fs::symlink(path_of(shared.file())?, folder.path().join("memory"))?;
        let Program { path: program, preload, _libraries } = Program::for_job(job)?;
        let mut script =
            vec!["set startup-with-shell off".into(), format!("set environment {SERVE}={VERSION}")];
        if !preload.is_empty() {
            script.push(format!("set environment LD_PRELOAD={}", preload.display()));
        }
        script.extend(["set breakpoint pending on", "break kernel_entry", "run"].map(String::from));
        let mut gdb = Command::new(env::var_os("ARGTAPE_GDB").unwrap_or_else(|| "gdb".into()));
        gdb.arg("-q").args(script.iter().flat_map(|line| ["-ex", line])).env(DEBUG, folder.path());
        let mut gdb =
            gdb.arg("--args").arg(fs::canonicalize(&program).unwrap_or(program)).arg(ARGUMENT).spawn()?;
        // Ctrl-C is the debugger's while it runs.
        // SAFETY: the action that was there is put back as it was.
        unsafe {
            let mut ignore: libc::sigaction = mem::zeroed();
            let mut before: libc::sigaction = mem::zeroed();
            ignore.sa_sigaction = libc::SIG_IGN;
            libc::sigaction(libc::SIGINT, &ignore, &mut before);
            let status = gdb.wait();
            libc::sigaction(libc::SIGINT, &before, ptr::null_mut());
            status
        }
    };
    run().map_err(Error::worker("could not be started under gdb (install it, or name it in ARGTAPE_GDB)"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_id_program_and_another_release_do_not_serve() {
        let refusal = |version: &str, is_privileged| may_serve(version.as_ref(), is_privileged).err();
        assert!(refusal(VERSION, false).is_none());
        assert!(refusal(VERSION, true).unwrap().to_string().contains("more rights"));
        assert!(refusal("1", false).unwrap().to_string().ends_with("not 1"));
    }
}
