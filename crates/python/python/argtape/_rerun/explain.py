"""Runs a failed test again, and asks `argtape debug` about what it left."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from . import JOB, SETTINGS, folder, guards, process
from .job import Failure, Job, Progress

_CLEAN = 0
_WRONG = 1
_UNCHECKED = 3


@dataclass
class Settings:
    #: Where the folders go.
    root: Path
    #: The time limit of a second run, if the user gave one.
    seconds: float | None
    #: Where pytest was started, and its arguments.
    cwd: Path
    pytest_args: list[str]


class Explanation(NamedTuple):
    #: One line, for the summary.
    headline: str
    text: str


class _Attempt(NamedTuple):
    folder: Path
    progress: Progress
    #: How the process ended.
    ending: str
    #: The arguments of `argtape` and what it made of them, if there is a dump.
    command: list[str]
    debug: subprocess.CompletedProcess[str] | None

    def is_wrong(self) -> bool:
        return self.debug is not None and self.debug.returncode == _WRONG

    def has_found(self) -> bool:
        return self.debug is not None and self.debug.stdout.startswith("Found")


def explain(test: str, failure: Failure, first_seconds: float, settings: Settings) -> Explanation:
    try:
        return _explain(test, failure, first_seconds, settings)
    except OSError as error:
        message = f"It could not be run again: {error}"
        return Explanation(message, message)


def _explain(test: str, failure: Failure, first_seconds: float, settings: Settings) -> Explanation:
    seconds = settings.seconds or max(300, round(20 * first_seconds))
    attempt = _attempt(test, failure, seconds, settings, varies_constants=False)
    has_failed_again = attempt.progress.ended == "failed" and attempt.debug is not None
    if has_failed_again and attempt.progress.constants and not attempt.has_found():
        other = _attempt(test, failure, seconds, settings, varies_constants=True)
        if other.progress.varied and other.progress.ended == "failed" and other.is_wrong():
            attempt, other = other, attempt
        shutil.rmtree(other.folder)
    subject = "The second run" + ("" if failure.case_name is None else f" of {failure.case_name}")
    headline, text = _in_words(attempt, subject, _shown(attempt.folder, settings.cwd))
    # As pytest gives its own source lines.
    return Explanation(headline, text.replace(f" at {settings.cwd}{os.sep}", " at "))


def _attempt(
    test: str, failure: Failure, seconds: float, settings: Settings, varies_constants: bool
) -> _Attempt:
    place = folder.create(settings.root, _label(test, failure))
    with tempfile.TemporaryDirectory(prefix="argtape-") as scratch:
        Job(Path(scratch), place, test, failure, varies_constants).save()
        ending = _run_again(Path(scratch), failure, place / folder.LOG, seconds, settings)
        progress = Job.load(Path(scratch)).progress
    shown = str(_shown(place, settings.cwd))
    command = ["debug", shown]
    if progress.kernel_flags is not None:
        command += ["--kernels", shown, *progress.kernel_flags]
    debug = _argtape(command, settings.cwd) if folder.has_dump(place) else None
    return _Attempt(place, progress, ending, command, debug)


def _in_words(attempt: _Attempt, subject: str, shown: Path) -> Explanation:
    progress = attempt.progress
    log = f"Its output is in {shown / folder.LOG}."
    notes = list(dict.fromkeys(progress.notes))
    if attempt.debug is None:
        if progress.ended is None:
            headline = f"{subject} died, and left no dump: {attempt.ending}."
        elif progress.ended == "failed":
            headline = f"{subject} failed, and left no dump: {progress.error}"
        else:
            headline = f"{subject} passed, and left no dump."
        return Explanation(headline, "\n".join([headline, *notes, log]))

    code = attempt.debug.returncode
    headline = attempt.debug.stdout.partition("\n")[0]
    opening = []
    crashes = guards.count_crashes(attempt.folder / folder.LOG)
    if progress.ended is None:
        opening.append(f"{subject} died: {attempt.ending}. {log}")
    elif crashes:
        times = "once" if crashes == 1 else f"{crashes} times"
        notes.append(f"In the second run a kernel crashed {times}, and the run was made to go on.")
    elif progress.ended == "passed":
        opening.append(f"{subject} passed, with the random state of the first.")
        opening.append(
            "That often means a race or a read of unwritten memory. The answer is about the second run."
        )
    elif code == _CLEAN:
        notes.append(
            f"The test failed again, by no more than rounding or for another reason: {progress.error}"
        )
    if code not in (_CLEAN, _WRONG, _UNCHECKED):
        headline = f"argtape debug ended with {process.describe_exit(code)}."
        opening.append(headline)
    elif progress.ended is None or (progress.ended == "passed" and not crashes):
        headline = f"{subject} {progress.ended or 'died'}. {headline}"
    if progress.varied:
        names = ", ".join(progress.varied)
        notes.append(f"Constants show no task to be right, so this run had varied values in: {names}.")
    if progress.left_out:
        notes.append(f"Large views of these weights were not dumped: {', '.join(progress.left_out)}.")
    notes.append(f"To see this answer again: {shlex.join(['argtape', *attempt.command])}")
    parts = ["\n".join(opening), attempt.debug.stdout.strip(), attempt.debug.stderr.strip(), "\n".join(notes)]
    return Explanation(headline, "\n\n".join(filter(None, parts)))


def _shown(place: Path, cwd: Path) -> Path:
    """As short as it can be without looking like a flag."""
    short = place.relative_to(cwd) if place.is_relative_to(cwd) else place
    return place if str(short).startswith("-") else short


def _label(test: str, failure: Failure) -> str:
    file, _, name = test.partition("::")
    if failure.script is not None:
        return Path(file).stem
    return f"{name.removesuffix('::test_run')} {failure.case_name or ''}"


def _run_again(scratch: Path, failure: Failure, log: Path, seconds: float, settings: Settings) -> str:
    environment = {name: value for name, value in os.environ.items() if name != SETTINGS}
    if failure.script is not None:
        command = [sys.executable, "-m", "argtape._rerun.script", "dump", str(scratch)]
    else:
        command = [sys.executable, "-m", "pytest", *settings.pytest_args]
        environment[JOB] = str(scratch)
    # What it prints must outlive a crash.
    environment["PYTHONUNBUFFERED"] = "1"
    return process.run(command, settings.cwd, environment, log, seconds)


def _argtape(command: list[str], cwd: Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-m", "argtape", *command],
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
