"""Runs a process that may crash, hang or fill the disk."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

#: A run that uses up the disk is stopped when this much is left, or a tenth of what was free.
_RESERVE_BYTES = 1 << 30


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exit code {code}"
    return f"signal {-code} ({signal.strsignal(-code)})"


def run(command: list[str], cwd: Path, environment: dict[str, str], log: Path, seconds: float) -> str:
    """Says how it ended, as in "it ended with exit code 1". Its own children end with it."""
    reserve = min(_RESERVE_BYTES, shutil.disk_usage(log.parent).free // 10)
    deadline = time.monotonic() + seconds
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        while time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                return f"it ended with {describe_exit(process.wait(timeout=0.2))}"
            free = shutil.disk_usage(log.parent).free
            if free < reserve:
                return f"it was stopped with {free >> 20} MiB left on the disk (see --argtape-dir)"
        return f"it hung, and was stopped after {seconds:g} s (see --argtape-timeout)"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
