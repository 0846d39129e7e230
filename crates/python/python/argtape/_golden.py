"""Runs a golden function, and keeps its steps and its results."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Callable, NamedTuple

from ._errors import NotCheckedError
from ._native import Handle
from ._record import record

#: A larger tensor is a weight, or a widened copy of one, and no step.
_MAX_STEP_BYTES = 32 << 20


class Traced(NamedTuple):
    #: A tape of its torch operators, if it ran any.
    steps: Path | None
    #: The arrays that it returned, each with its name.
    results: list[tuple[str, object]]


@contextmanager
def traced(golden: Callable[[], Any]) -> Iterator[Traced]:
    """Calls `golden`. Its tape lasts as long as the `with` block."""
    if not callable(golden):
        raise TypeError(f"golden is a function that takes no arguments, not {type(golden).__name__}")
    from ._arrays import flatten, has_torch

    with tempfile.TemporaryDirectory(prefix="argtape-") as folder:
        tape = Path(folder, "golden.tape")
        with record(tape, max_bytes=_MAX_STEP_BYTES, per_rank=False) if has_torch() else nullcontext():
            try:
                returned = golden()
            except Exception as error:
                message = f"the golden raised {type(error).__name__}: {error}; no task was judged"
                raise NotCheckedError(message) from error
        results: list[tuple[str, object]] = [(name, flatten(it)) for name, it in _arrays("result", returned)]
        has_steps = has_torch() and bool(Handle(tape).tasks({}))
        if not has_steps and not results:
            raise NotCheckedError(
                "the golden ran no torch operator and returned no array; no task was judged"
            )
        yield Traced(tape if has_steps else None, results)


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _arrays(str(key), item)
    elif isinstance(value, (tuple, list)):
        for index, item in enumerate(value):
            yield from _arrays(f"{name}.{index}", item)
    elif hasattr(value, "shape") and hasattr(value, "dtype"):
        yield name, value
