"""`argtape.record`. It is apart from the recorder, which imports torch."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ._errors import CaptureWarning, Error

if TYPE_CHECKING:
    from ._keywords import Path


@contextmanager
def record(path: Path, *, max_bytes: int | None = 32 << 20, force: bool = False) -> Iterator[None]:
    """Writes every torch operator that runs inside the `with` block to a new tape.

    A tensor of more than `max_bytes` keeps its shape and dtype, but not its values; `None` keeps all.
    An existing file is replaced only with `force`.
    """
    if max_bytes is not None and (isinstance(max_bytes, bool) or not isinstance(max_bytes, int)):
        raise TypeError(f"max_bytes is a whole number of bytes or None, not {max_bytes!r}")
    if max_bytes is not None and max_bytes < 0:
        raise ValueError(f"max_bytes cannot be negative, but is {max_bytes}")
    from ._arrays import import_torch

    import_torch()
    from ._recording import Recorder

    recorder = Recorder(os.fspath(path), max_bytes, force)
    try:
        with recorder:
            yield
    except BaseException as raised:
        try:
            recorder.close(raised)
        except Error as failure:
            # The program's own exception matters more.
            warnings.warn(str(failure), CaptureWarning, stacklevel=3)
        raise
    recorder.close(None)
