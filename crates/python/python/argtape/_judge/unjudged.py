"""Why an operator is not judged. The native module has the words for each reason."""

from __future__ import annotations

from typing import Literal

Reason = Literal[
    "computes-nothing",
    "reference-failed",
    "random",
    "uninitialised",
    "unknown",
    "collective",
    "not-unique",
    "argument",
    "no-forward",
    "too-large",
    "other-outputs",
    "raised",
]


class UnjudgedError(Exception):
    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.detail = detail


class NoValuesError(Exception):
    """The capture lacks the values of the call's record with this index."""

    def __init__(self, record: int) -> None:
        super().__init__(record)
        self.record = record
