"""Refusing calls that would exhaust memory or write outside it. Only a damaged capture holds those."""

from __future__ import annotations

import math
from typing import Any

import torch

from .._operators import is_pointwise
from .calls import Arguments, tensors_in
from .registry import Function
from .unjudged import UnjudgedError

#: A result may have this many elements, or a few times as many as any tensor of the recorded call.
_MAX_UNRECORDED = 1 << 28


def require_safe(function: Function, arguments: Arguments, largest: int) -> None:
    """`largest` is the most elements that a tensor of the recorded call has."""
    if not is_pointwise(function.name):
        _require_small(function, arguments, largest)
    if "max_pool" in function.name and "backward" in function.name:
        _require_inside(arguments.tensors(), 3 if "3d" in function.name else 2)


def _require_small(function: Function, arguments: Arguments, largest: int) -> None:
    """Where its numbers could be sizes that are too large, the call first runs on shapes alone."""
    limit = max(_MAX_UNRECORDED, 4 * largest)
    numbers = [abs(float(it)) for it in arguments.values() if type(it) in (int, float) and it]
    if function.name in ("arange", "range"):
        numbers = [max(number, 1 / number) for number in numbers]
    numbers = [number for number in numbers if 1 < number < math.inf]
    # A matrix may take one number for both of its lengths.
    if max(largest, *numbers, 1) * math.prod(numbers) <= limit:
        return
    shapes = arguments.map(_without_values)
    if not shapes.tensors():
        shapes.kwargs["device"] = "meta"
    try:
        results = function.run(*shapes.args, **shapes.kwargs)
        size = max((result.numel() for result in tensors_in(results)), default=0)
    except Exception:
        # The shape of its result depends on values.
        size = max((abs(it) for it in arguments.values() if type(it) is int), default=0)
    if size > limit:
        raise UnjudgedError("too-large")


def _without_values(value: Any) -> Any:
    return value.to("meta") if isinstance(value, torch.Tensor) else value


def _require_inside(tensors: list[torch.Tensor], dims: int) -> None:
    """torch writes where the indices of a pooling say, and does not check them."""
    size = math.prod(tensors[1].shape[-dims:])
    for indices in tensors:
        if indices.dtype == torch.int64 and ((indices < 0) | (indices >= size)).any():
            raise IndexError("an index lies outside the input")
