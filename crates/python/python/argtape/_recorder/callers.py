"""The user's code behind a running operator: its line, and the variable that waits for the result."""

from __future__ import annotations

import os
import sysconfig
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import NamedTuple

from .bytecode import Code, Destination


def _folder(path: str) -> str:
    return os.path.join(path, "")


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """`frame` and its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


class Assignment(NamedTuple):
    """A call in the user's code whose result is assigned, and that has not returned yet."""

    frame: FrameType
    destination: Destination
    #: The Python function that it called, or `None` if it went straight into torch's compiled code.
    callee: FrameType | None


class Callers:
    """Tells the user's frames from those of torch, argtape and Python's own library."""

    def __init__(self, torch_folder: str) -> None:
        recorder = _folder(os.path.dirname(__file__))
        ours = _folder(os.path.dirname(os.path.dirname(__file__)))
        torch = _folder(torch_folder)
        # A device's plug-in lies beside torch.
        self._torch = (torch, _folder(torch_folder + "_npu"))
        self._libraries = (ours, *self._torch, "<frozen ")
        # What stands between compiled code and the recorder.
        self._hooks = (
            *(recorder + "recording.py", recorder + "dispatch.py"),
            *(torch + "_compile.py", torch + os.path.join("_dynamo", "eval_frame.py")),
        )
        self._standard = _folder(sysconfig.get_path("stdlib"))
        self._is_users: dict[str, bool] = {}
        # By identity, since code objects are slow to hash. Each is kept, so that its id stays its own.
        self._codes: dict[int, tuple[CodeType, Code]] = {}

    def is_users(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        if file not in self._is_users:
            installed = "site-packages" in file or "dist-packages" in file
            standard = file.startswith(self._standard) and not installed
            self._is_users[file] = not standard and not file.startswith(self._libraries)
        return self._is_users[file]

    def source(self, frames: Iterable[FrameType]) -> tuple[str, int] | None:
        """The innermost line of the user's."""
        for frame in frames:
            if self.is_users(frame):
                # A file's name need not be valid text.
                file = frame.f_code.co_filename.encode(errors="backslashreplace").decode()
                return file, frame.f_lineno or 0
        return None

    def assignment(self, frames: list[FrameType]) -> Assignment | None:
        """The innermost call that is assigned, through any functions that only return it."""
        for depth, frame in enumerate(frames):
            if frame.f_code.co_filename.startswith(self._torch + self._hooks):
                continue
            # What `timeit` or `debug` returns is not the result of the function that it calls.
            if not self.is_users(frame):
                return None
            destination = self._code(frame.f_code).destination(frame.f_lasti)
            if destination is None:
                return None
            if destination.names:
                return Assignment(frame, destination, self._callee(frames, depth))
        return None

    def is_still_running(self, assignment: Assignment, frames: list[FrameType], repeats: bool) -> bool:
        """Whether `frames` are inside the same run of that call, which has then not made its result yet.

        In a loop, only `repeats` can tell a new run of a call that goes straight into compiled code.
        """
        frame, destination, callee = assignment
        if frame not in frames or not destination.start <= frame.f_lasti < destination.end:
            return False
        if not destination.in_loop or self._code(frame.f_code).destination(frame.f_lasti) != destination:
            return True
        if callee is None:
            return not repeats
        return self._callee(frames, frames.index(frame)) is callee

    def _callee(self, frames: list[FrameType], depth: int) -> FrameType | None:
        if depth == 0 or frames[depth - 1].f_code.co_filename.startswith(self._hooks):
            return None
        return frames[depth - 1]

    def _code(self, code: CodeType) -> Code:
        if id(code) not in self._codes:
            self._codes[id(code)] = (code, Code(code))
        return self._codes[id(code)][1]
