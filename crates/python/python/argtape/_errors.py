"""Exceptions and warnings."""


class Error(Exception):
    """Something could not be read or done. The message names the file and the cause."""

    __module__ = "argtape"


class NoPayloadError(Error):
    """The capture does not hold the whole payload."""

    __module__ = "argtape"


class BadTaskError(Error, AssertionError):
    """A task differs, crashed or timed out, or `debug` found the run to be wrong."""

    __module__ = "argtape"


class NotCheckedError(Error):
    """A reference or a golden failed, or the run could not be judged. It says nothing of the kernels."""

    __module__ = "argtape"


class CaptureWarning(UserWarning):
    """A capture is incomplete or damaged, and what is left of it can be read."""

    __module__ = "argtape"
