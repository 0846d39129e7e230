"""A kernel on the simulator runs inside pytest, so its crash ends the first run before a failure is reported.

While a case runs, a note says how to run it again. A process that dies becomes `after_crash`, which reads the
note. For a worker of xdist, the controller reads it.
"""

from __future__ import annotations

import json
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from .. import _native
from .explain import Settings
from .job import Failure


@dataclass
class Note:
    test: str
    failure: Failure
    settings: Settings
    #: When the test began, by `time.monotonic`.
    start: float

    @classmethod
    def load(cls, path: Path) -> Note:
        saved = json.loads(path.read_text("utf-8"))
        settings = saved["settings"]
        settings.update(root=Path(settings["root"]), cwd=Path(settings["cwd"]))
        failure = Failure(**{**saved["failure"], "has_crashed": True})
        return cls(saved["test"], failure, Settings(**settings), saved["start"])

    def seconds(self) -> float:
        return time.monotonic() - self.start


def own_note(notes: Path) -> Path:
    return notes / f"{os.getpid()}.json"


def note_of(notes: Path, test: str) -> Note | None:
    """The note that a dead worker left about this test. The living ones remove theirs at any time."""
    for path in notes.glob("*.json"):
        try:
            note = Note.load(path)
        except FileNotFoundError:
            continue
        if note.test == test:
            return note
    return None


def outlive_crashes(note: Path, output: int) -> None:
    """`output` is the descriptor of the user's terminal, which pytest hides while a test runs."""
    command = [sys.executable, "-m", "argtape._rerun.after_crash", str(note)]
    _native.replace_on_crash(command, str(note), output)
