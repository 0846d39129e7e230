"""Calling a user's functions with a task's arguments, and reading what they return."""

from __future__ import annotations

import operator
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Callable

from ._arrays import Flat, flatten, import_torch, to_numpy, to_torch

_MAX_MESSAGE_CHARS = 500


class References:
    """The functions of one call. The native module picks among them by their place in `kernels`."""

    def __init__(self, functions: Mapping[Any, Callable[..., Any]], framework: str) -> None:
        if not isinstance(functions, Mapping):
            raise TypeError("the references must be a dict from kernel names or func ids to functions")
        if not functions:
            raise ValueError("no reference was given")
        for kernel, function in functions.items():
            if not callable(function):
                raise TypeError(f"the reference for {kernel!r} is not a function")
        if framework not in ("numpy", "torch"):
            raise ValueError(f"the framework is 'numpy' or 'torch', not {framework!r}")
        if framework == "torch":
            import_torch()
        self.kernels = list(functions)
        self.first_error: Exception | None = None
        self.functions = list(functions.values())
        self._array = to_torch if framework == "torch" else to_numpy

    def call(self, chosen: list[int], given: list[Any], outputs: list[int]) -> list[tuple[int, Flat]] | str:
        """What the chosen functions say that the slots in `outputs` hold, or why they could not."""
        answers: dict[int, Flat] = {}
        functions = {id(self.functions[at]): self.functions[at] for at in chosen}.values()
        for function in functions:
            try:
                # The kernels of a mixed task share their arguments, and each reference may write to its own.
                own = given if len(functions) == 1 else [_copied(argument) for argument in given]
                result = function(*[self._array(*it) if type(it) is tuple else it for it in own])
                for slot, value in by_slot(result, outputs):
                    if value is None:
                        continue
                    if slot in answers:
                        return f"two references returned slot {slot}; give one for the whole mixed task"
                    answers[slot] = flatten(value)
            except Exception as error:
                self.first_error = self.first_error or error
                return explained(error, function)
        return list(answers.items())


def _copied(argument: Any) -> Any:
    return (*argument[:2], argument[2].copy()) if type(argument) is tuple else argument


def by_slot(result: Any, outputs: list[int]) -> Iterable[tuple[int, Any]]:
    if isinstance(result, dict):
        stray = [slot for slot in result if slot not in outputs]
        if stray:
            raise ValueError(f"it returned slot {stray[0]!r}, and the task's outputs are slots {outputs}")
        return [(operator.index(slot), value) for slot, value in result.items()]
    several = isinstance(result, tuple) or (
        isinstance(result, list)
        and len(result) <= len(outputs)
        and all(item is None or hasattr(item, "shape") for item in result)
    )
    values = result if several else () if result is None else (result,)
    if len(values) > len(outputs):
        raise ValueError(f"it returned {len(values)} outputs, and the task's outputs are slots {outputs}")
    return zip(outputs, values)


def explained(error: Exception, function: Callable[..., Any]) -> str:
    """The exception on one line, with the last place that it passed in the function's own file."""
    message = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(":")[:_MAX_MESSAGE_CHARS]
    own = getattr(getattr(function, "__code__", None), "co_filename", "")
    lines = [
        line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == own
    ]
    if lines:
        message += f" ({Path(own).name}:{lines[-1]})"
    if isinstance(error, AttributeError) and "numpy.ndarray" in message:
        message += "; a reference gets numpy arrays unless the framework is set to torch"
    elif isinstance(error, TypeError) and "positional argument" in message and not lines:
        message += "; a reference gets every input, in-out and scalar, in slot order"
    return message
