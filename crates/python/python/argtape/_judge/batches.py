"""Calls under `vmap`, as in the masks of transformers. msprobe records them without their batching."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from .calls import Arguments
from .registry import Function

_COMPARISONS = {f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "and", "or")}
_MAX_DIMS = 5


def aligned(function: Function, arguments: Arguments, output: torch.Tensor) -> Arguments:
    """A mask's operands, with their dimensions placed among the output's in a way that gives it."""
    is_mask = function.name in _COMPARISONS and output.dtype == torch.bool and output.dim() <= _MAX_DIMS
    if not is_mask or len(arguments.args) != 2:
        return arguments
    for operands in itertools.product(*(_placings(value, output) for value in arguments.args)):
        if torch.equal(function.run(*operands), output):
            return Arguments(list(operands), {})
    return arguments


def _placings(value: Any, output: torch.Tensor) -> Iterator[Any]:
    if not isinstance(value, torch.Tensor):
        yield value
        return
    for dims in itertools.combinations(range(output.dim()), value.dim()):
        lengths = dict(zip(dims, value.shape))
        if all(length in (1, output.shape[dim]) for dim, length in lengths.items()):
            yield value.reshape([lengths.get(dim, 1) for dim in range(output.dim())])
