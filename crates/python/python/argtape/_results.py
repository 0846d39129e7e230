"""What the calls return. Each result prints as its command does, and holds that command's JSON."""

from __future__ import annotations

import html
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from ._errors import BadTaskError, NotCheckedError

_T = TypeVar("_T")
_MAX_LINES = 40


class TaskId(int):
    """A task's id, which prints in hex."""

    def __repr__(self) -> str:
        return f"{self:#x}"


def _html(text: str) -> str:
    return f'<pre style="white-space: pre-wrap">{html.escape(text)}</pre>'


class Listing(list[_T]):
    """A list that prints one item a line, and leaves out the middle of a long one."""

    def __repr__(self) -> str:
        if len(self) <= _MAX_LINES:
            return "\n".join(map(str, self)) or "[]"
        half = _MAX_LINES // 2
        return "\n".join(map(str, [*self[:half], f"... {len(self) - 2 * half} more", *self[-half:]]))

    def _repr_html_(self) -> str:
        return _html(repr(self))


@dataclass(frozen=True)
class Site:
    """A task, or a slot of one, that a result names.

    `rank` and `dispatch` are None in a capture of one run, and `task` in a finding about a whole run.
    `details` is its whole JSON object.
    """

    task: TaskId | None
    func: tuple[int, ...]
    slot: int | None
    arg: str | None
    stage: str | None
    rank: int | None
    dispatch: int | None
    kind: str | None
    message: str | None
    details: dict[str, Any] = field(repr=False, compare=False)

    def __repr__(self) -> str:
        known = (
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if name != "details" and value is not None
        )
        return f"Site({', '.join(known)})"


def _site(entry: dict[str, Any]) -> Site:
    task = entry.get("task")
    named = {key: entry.get(key) for key in ("slot", "arg", "stage", "rank", "dispatch", "kind", "message")}
    return Site(task and TaskId(task, 16), tuple(entry.get("func", ())), details=entry, **named)


@dataclass(frozen=True)
class TaskVerdict:
    """How one task fared. `difference` has the comparison of `slot`, with its first wrong element."""

    task: TaskId
    func: tuple[int, ...]
    verdict: str
    slot: int | None
    reason: str | None
    rank: int | None
    dispatch: int | None
    reference_failed: bool
    difference: dict[str, Any] | None = field(repr=False, compare=False)
    #: The kernel's or the operator's name.
    kernel: str = ""
    #: For an operator, its RMS error over that of rounding.
    ratio: float | None = None

    def __repr__(self) -> str:
        place = "" if self.rank is None else f"rank {self.rank} dispatch {self.dispatch}: "
        reason = f": {self.reason}" if self.reason else ""
        runs = f"func {'+'.join(map(str, self.func))}" if self.func else self.kernel
        return f"{place}task {self.task}, {runs}: {self.verdict}{reason}"


def _verdict(entry: dict[str, Any]) -> TaskVerdict:
    named = {key: entry.get(key) for key in ("slot", "reason", "rank", "dispatch", "difference", "ratio")}
    task, func, failed = TaskId(entry["task"], 16), tuple(entry["func"]), "reference_failed" in entry
    return TaskVerdict(task, func, entry["verdict"], reference_failed=failed, kernel=entry["kernel"], **named)


class _Result:
    def __init__(self, views: tuple[str, str], cause: Exception | None = None) -> None:
        """`cause` is the first exception that a reference raised."""
        self._text, self._json = views
        self._cause = cause

    def to_json(self) -> str:
        """What the command prints under `--json`."""
        return self._json

    def to_dict(self) -> dict[str, Any]:
        """The same, parsed."""
        parsed: dict[str, Any] = json.loads(self._json)
        return parsed

    @cached_property
    def _data(self) -> dict[str, Any]:
        return self.to_dict()

    def _sites(self, key: str) -> Listing[Site]:
        return Listing(map(_site, self._data[key]))

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return _html(self._text)


class Info(_Result):
    """What a capture holds and what it lacks."""


class Check(_Result):
    """What is wrong in one run."""

    @property
    def findings(self) -> Listing[Site]:
        """The faults: NaN origins, races, unfinished tasks, lost and damaged data."""
        return self._sites("findings")

    @property
    def notes(self) -> Listing[Site]:
        """What is no fault, and what could not be checked."""
        return self._sites("notes")


class _Verdict(_Result):
    """What a `Diff` and an `Answer` both have."""

    @property
    def verdict(self) -> str:
        """The same word as `verdict` in the JSON of `diff` or of `debug`."""
        return str(self._data["verdict"])

    @property
    def first(self) -> Site | None:
        """The first task at fault, if the evidence names one. Its `details` have that evidence."""
        first = self._data["first"]
        return _site(first) if first else None

    @property
    def causes(self) -> Listing[Site]:
        """Every task that is at fault by itself, and not through its inputs."""
        return self._sites("causes")

    @property
    def suspects(self) -> Listing[Site]:
        """The tasks that may be at fault where the evidence singles out none, likeliest first."""
        return self._sites("suspects")


class Diff(_Verdict):
    """Where two runs part."""

    @property
    def equal(self) -> bool:
        """Whether something was compared, and all of it passed."""
        return bool(self._data["equal"])

    @property
    def follows(self) -> Listing[Site]:
        """The tasks that only inherit a difference."""
        return self._sites("follows")


class Answer(_Verdict):
    """What `Capture.debug` found."""

    @property
    def passes(self) -> list[dict[str, Any]]:
        """Each check: its `name`, whether it `ran`, and if not, what it `needs`."""
        return list(self._data["passes"])

    def __bool__(self) -> bool:
        """Whether the run is clean, so that `assert capture.debug(...)` can fail."""
        return self.verdict == "clean"

    def raise_if_bad(self) -> None:
        """Raises `BadTaskError` if the run is wrong, and `NotCheckedError` if it could not be judged."""
        __tracebackhide__ = True
        if self.verdict == "unchecked":
            raise NotCheckedError(self._text) from self._cause
        if self.verdict != "clean":
            raise BadTaskError(self._text)


class Why(_Result):
    """Where a slot's bytes came from."""

    @property
    def producers(self) -> Listing[Site]:
        """The tasks that wrote them, nearest first."""
        return self._sites("producers")

    @property
    def inputs(self) -> Listing[Site]:
        """The reads on the way that no task wrote."""
        return self._sites("inputs")

    @property
    def changes(self) -> Listing[Site]:
        """The reads on the way that do not hold what their writers left."""
        return self._sites("changes")

    @property
    def suspects(self) -> Listing[Site]:
        """The tasks that can have made those changes, likeliest first."""
        return self._sites("suspects")


class Replay(_Result):
    """The verdicts of `Capture.verify` or `Capture.replay`."""

    #: Whether some task was judged, all that were not skipped are exact or close, and none may be missing.
    passed: bool
    #: How many tasks got each verdict.
    counts: dict[str, int]
    #: How many tasks were left out because nothing was given for their kernels.
    skipped: int
    #: The earliest submitted bad task.
    first_bad: TaskVerdict | None

    def __init__(self, views: tuple[str, str], brief: str, cause: Exception | None = None) -> None:
        super().__init__(views, cause)
        self.passed, self.counts, self.skipped, first, *faults = json.loads(brief)
        self._reference_failed, self._has_fault = faults
        self.first_bad = _verdict(first) if first else None

    @cached_property
    def tasks(self) -> Listing[TaskVerdict]:
        """Every task that was not skipped, as submitted."""
        return Listing(map(_verdict, self.to_dict()["tasks"]))

    @property
    def bad(self) -> Listing[TaskVerdict]:
        """The tasks that differ, crashed or timed out."""
        return Listing(task for task in self.tasks if task.verdict in ("differs", "crashed", "timeout"))

    @property
    def reference_errors(self) -> Listing[TaskVerdict]:
        """The tasks whose reference raised or answered wrongly."""
        return Listing(task for task in self.tasks if task.reference_failed)

    def __bool__(self) -> bool:
        """`passed`, so that `assert capture.verify(...)` can fail."""
        return self.passed

    def raise_if_bad(self) -> None:
        """Raises `BadTaskError` for a fault, and else `NotCheckedError` unless the result has `passed`."""
        __tracebackhide__ = True
        if self._has_fault:
            raise BadTaskError(self._text)
        if self._reference_failed:
            raise NotCheckedError(self._text) from self._cause
        if not self.passed:
            raise NotCheckedError(self._text)
