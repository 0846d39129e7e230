"""Makes a kernel's crash on the simulator end only its task.

simpler writes a dump's index when the run ends, so a run that dies leaves nothing to read. With the dump,
replay meets the crash again and gives its line.
"""

from __future__ import annotations

from pathlib import Path
from string import Template

from .runtime import can_include

_CRASHED = "argtape: a kernel crashed, and only its task was ended"

#: Each kernel is a library with its own handler, which hands the faults of other code to the one before it.
#: simpler unloads the libraries after a run, so each takes itself out of reach of that.
_WRAPPER = Template("""\
#ifndef __CPU_SIM
#include "$source"
#else
#define kernel_entry argtape_own_kernel
#include "$source"
#undef kernel_entry

#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>

static __thread sigjmp_buf *argtape_way_out;
static struct sigaction argtape_before[NSIG];

static void argtape_on_fault(int number, siginfo_t *info, void *context) {
    if (argtape_way_out) siglongjmp(*argtape_way_out, 1);
    const struct sigaction *before = &argtape_before[number];
    if (before->sa_flags & SA_SIGINFO) return before->sa_sigaction(number, info, context);
    sigaction(number, before, 0);
    raise(number);
}

__attribute__((constructor)) static void argtape_guard() {
    Dl_info own;
    if (dladdr((void *)argtape_guard, &own)) dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
    struct sigaction action = {};
    action.sa_sigaction = argtape_on_fault;
    action.sa_flags = SA_SIGINFO;
    const int fatal[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
    for (int number : fatal) sigaction(number, &action, &argtape_before[number]);
}

extern "C" void kernel_entry(int64_t *args) {
    sigjmp_buf way_out;
    if (sigsetjmp(way_out, 1) == 0) {
        argtape_way_out = &way_out;
        // A kernel may be `always_inline`, which a function that a library exports cannot be.
        auto *volatile kernel = argtape_own_kernel;
        kernel(args);
    } else {
        fputs("$crashed\\n", stderr);
    }
    argtape_way_out = 0;
}
#endif
""")


def guarded(source: Path, wrapper: Path) -> Path:
    """Writes `wrapper`, and returns what to build in place of `source`."""
    if not can_include(source):
        return source
    wrapper.write_text(_WRAPPER.substitute(source=source, crashed=_CRASHED), "utf-8")
    return wrapper


def count_crashes(log: Path) -> int:
    with log.open("rb") as lines:
        return sum(_CRASHED.encode() in line for line in lines)
