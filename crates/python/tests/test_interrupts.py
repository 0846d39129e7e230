"""Ctrl-C, as a real signal to a process in a call that would never return."""

from __future__ import annotations

import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from conftest import COMMAND

PRELUDE = """import argtape, os, signal, sys, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)
capture = argtape.open('full.tape')
def stuck(*_):
    os.write(2, b'called\\n')
    while True: time.sleep(0.01)
"""


def interrupted(command: Sequence[str | Path], folder: Path, cue: str) -> tuple[int, str]:
    """Sends SIGINT once `cue` is on standard error. Workers share that pipe, so they must end too."""
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as child:
        try:
            assert child.stderr is not None
            assert child.stderr.readline() == cue
            child.send_signal(signal.SIGINT)
            rest = child.communicate(timeout=60)[1]
        finally:
            child.kill()
    return child.returncode, rest


def test_replay_stops_and_ends_its_workers(small: Path) -> None:
    script = PRELUDE + "capture.replay({1: 'hang.c'}, timeout=3600)"
    code, rest = interrupted([sys.executable, "-c", script], small, "hanging\n")
    assert (code, rest.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")


def test_verify_stops_and_calls_no_more_references(small: Path) -> None:
    code, rest = interrupted(
        [sys.executable, "-c", PRELUDE + "capture.verify({0: stuck})"], small, "called\n"
    )
    assert (code, rest.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")


def test_the_command_stops_inside_a_reference(small: Path, tmp_path: Path) -> None:
    (tmp_path / "ref.py").write_text(PRELUDE + "axpy = stuck")
    command: list[str | Path] = [COMMAND, "replay", "full.tape", "--reference", tmp_path / "ref.py"]
    assert interrupted(command, small, "called\n") == (2, "error: interrupted\n")


def test_other_threads_run_during_a_long_call(small: Path, tmp_path: Path) -> None:
    """The kernel and a Python thread each wait for a file that the other makes."""
    (tmp_path / "meet.c").write_text(
        "#include <argtape.h>\n#include <stdio.h>\n#include <unistd.h>\n"
        'ARGTAPE_KERNEL(args) { fopen("kernel", "w"); while (access("python", F_OK)) usleep(1000); }\n'
    )
    script = f"""{PRELUDE}
os.chdir(sys.argv[1])
def meet():
    while not os.path.exists('kernel'): time.sleep(0.001)
    os.mkdir('python')
threading.Thread(target=meet, daemon=True).start()
print(capture.replay({{'keep': 'meet.c'}}).counts)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=small, text=True)
    assert printed == "{'exact': 1}\n"
