"""`argtape.record`. It is apart from the recorder, which imports torch."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ._errors import CaptureWarning, Error
from ._recorder.selection import Patterns

if TYPE_CHECKING:
    from ._keywords import Path


@contextmanager
def record(
    path: Path,
    *,
    modules: str | Iterable[str] | None = None,
    operators: str | Iterable[str] | None = None,
    fingerprint: bool = False,
    max_bytes: int | None = None,
    per_rank: bool = True,
    force: bool = False,
) -> Iterator[None]:
    """Writes every torch operator that runs inside the `with` block to a new tape.

    `modules` and `operators` keep only those, by whole parts of their dotted names, with `*` and `?`.
    With `fingerprint`, a tensor keeps a hash and statistics in place of its values. One of more than
    `max_bytes` keeps only its shape and dtype. In a job of several ranks, `path` is a folder with a tape for
    each, unless `per_rank` is false. An existing file is replaced only with `force`.
    """
    if max_bytes is not None and (isinstance(max_bytes, bool) or not isinstance(max_bytes, int)):
        raise TypeError(f"max_bytes is a whole number of bytes or None, not {max_bytes!r}")
    if max_bytes is not None and max_bytes < 0:
        raise ValueError(f"max_bytes cannot be negative, but is {max_bytes}")
    chosen = Patterns("modules", modules), Patterns("operators", operators)
    from ._arrays import import_torch

    import_torch()
    from ._recorder.recording import Options, Recorder

    recorder = Recorder(os.fspath(path), Options(*chosen, fingerprint, max_bytes, per_rank, force))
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
    for patterns in chosen:
        for name in patterns.unmatched():
            message = f"{os.fspath(path)}: none of the {patterns.keyword} that ran is named {name!r}"
            warnings.warn(message, CaptureWarning, stacklevel=3)
