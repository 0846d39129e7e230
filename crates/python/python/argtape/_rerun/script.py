"""Runs one of pypto-lib's scripts: first as `watch NOTE SCRIPT ARGS...`, then as `dump SCRATCH`."""

from __future__ import annotations

import importlib
import runpy
import sys
from pathlib import Path

from . import goldens, randomness
from .job import Failure, Job, save_json


def watch(note: Path, command: list[str]) -> None:
    # Scripts draw inputs before they call the harness, and only a loaded generator has a state to keep.
    importlib.import_module("torch")
    importlib.import_module("numpy")
    start = randomness.state()

    def save(failure: Failure | None) -> None:
        if failure is None:
            note.unlink()
            return
        failure.state_at_start = start
        failure.script = command
        save_json(note, failure)

    _run(command, goldens.Watcher(save))


def dump(job: Job) -> None:
    randomness.restore(job.failure.state_at_start)
    _run(job.failure.script or [], goldens.Dumper(job))


def _run(command: list[str], listener: goldens.Listener) -> None:
    goldens.Harness().listener = listener
    sys.argv = list(command)
    sys.path.insert(0, str(Path(command[0]).resolve().parent))
    runpy.run_path(command[0], run_name="__main__")


if __name__ == "__main__":
    if sys.argv[1] == "watch":
        watch(Path(sys.argv[2]), sys.argv[3:])
    else:
        dump(Job.load(Path(sys.argv[2])))
