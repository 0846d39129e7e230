"""A recorded call of an operator, as the arguments with which it can be made again."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, Callable, Literal, NamedTuple

import torch

from .. import _literals
from .._arrays import to_torch, torch_dtype
from .._errors import Error
from .._native import Call
from .._operators import COMPLEX_SLOTS
from .unjudged import NoValuesError, UnjudgedError

#: The most memory that a call's tensors may take once they are widened.
_MAX_BYTES = 8 << 30
#: Keywords that say where a result lies or which random numbers it gets, and not what it is.
_PLACING = ("device", "pin_memory", "generator")


class Entry(NamedTuple):
    """One record. A tensor's value is whether the capture holds its bytes."""

    slot: int
    stage: Literal["before", "after"]
    place: Literal["positional", "keyword", "result", "other"]
    key: Any
    items: list[int]
    kind: Literal["tensor", "number", "literal"]
    value: Any
    dtype: str
    shape: list[int]


class Output(NamedTuple):
    #: The index of its record.
    record: int
    entry: Entry
    values: torch.Tensor


class Arguments(NamedTuple):
    args: list[Any]
    kwargs: dict[str, Any]

    def map(self, convert: Callable[[Any], Any]) -> Arguments:
        """With every value converted, also those in lists."""
        kwargs = {name: _converted(value, convert) for name, value in self.kwargs.items()}
        return Arguments(_converted(self.args, convert), kwargs)

    def get(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def values(self) -> Iterator[Any]:
        """Also those in lists."""
        return _leaves([self.args, list(self.kwargs.values())])

    def tensors(self) -> list[torch.Tensor]:
        return [value for value in self.values() if isinstance(value, torch.Tensor)]

    def find(self, entry: Entry, returned: Any) -> Any:
        """What stands in the entry's place after a call with these arguments; `None` if nothing does."""
        results = returned if isinstance(returned, (list, tuple)) else [returned]
        found: Any = {"positional": self.args, "keyword": self.kwargs, "result": results}.get(entry.place)
        try:
            for index in (entry.key, *entry.items):
                found = None if isinstance(found, torch.Tensor) else found[index]
        except (LookupError, TypeError):
            return None
        return found


def _converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    return [_converted(item, convert) for item in value] if isinstance(value, list) else convert(value)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    return (leaf for leaf in _leaves(value) if isinstance(leaf, torch.Tensor))


class Recorded:
    """The records of one call. Tensors are read when they are asked for."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.entries = [Entry(*fields) for fields in call.entries()]
        marks = [entry.value for entry in self.entries if entry.key == COMPLEX_SLOTS]
        self._complex_slots = _literals.parse(marks[0]) if marks else []
        self.tensors = [entry for entry in self.entries if entry.kind == "tensor"]

    def has_input_values(self) -> bool:
        return any(entry.stage == "before" and entry.value for entry in self.tensors)

    def require_room(self, bytes_an_element: int) -> None:
        if any(entry.dtype == "unknown" for entry in self.tensors):
            raise UnjudgedError("argument")
        if sum(math.prod(entry.shape) for entry in self.tensors) * bytes_an_element > _MAX_BYTES:
            raise UnjudgedError("too-large")

    def outputs(self) -> list[Output]:
        after = [(index, entry) for index, entry in enumerate(self.entries) if entry.stage == "after"]
        return [Output(index, entry, self._read(index)) for index, entry in after if entry.kind == "tensor"]

    def arguments(self, reads_values: bool = True, guesses_dtype: bool = False) -> Arguments:
        """With `guesses_dtype`, a value that is not described is taken for the result's dtype."""
        trees: dict[str, dict[Any, Any]] = {"positional": {}, "keyword": {}}
        read = {entry.slot for entry in self.entries if entry.stage == "before"}
        for index, entry in enumerate(self.entries):
            is_repeat = entry.stage == "after" and entry.slot in read
            if entry.place == "result" or is_repeat or entry.key in (*_PLACING, COMPLEX_SLOTS):
                continue
            if entry.place == "other":
                raise UnjudgedError("argument")
            *outer, last = entry.key, *entry.items
            tree = trees[entry.place]
            for key in outer:
                tree = tree.setdefault(key, {})
            if entry.kind == "number":
                tree[last] = entry.value
            elif entry.kind == "literal":
                tree[last] = self._literal(entry.value, guesses_dtype)
            elif entry.stage == "before" and reads_values:
                tree[last] = self._read(index)
            else:
                tree[last] = self._joined(entry, torch.zeros(entry.shape, dtype=torch_dtype(entry.dtype)))
        return Arguments(_listed(trees["positional"]), {k: _listed(v) for k, v in trees["keyword"].items()})

    def _literal(self, text: str, guesses_dtype: bool) -> Any:
        try:
            return _literals.parse(text)
        except _literals.UndescribedError as error:
            results = [entry for entry in self.tensors if entry.place == "result"]
            if guesses_dtype and results and text == _literals.UNKNOWN:
                return torch_dtype(results[0].dtype)
            raise UnjudgedError("argument") from error

    def _read(self, index: int) -> torch.Tensor:
        entry = self.entries[index]
        try:
            data = self._call.read(index)
        except Error as error:
            raise NoValuesError(index) from error
        return self._joined(entry, to_torch(entry.dtype, entry.shape, data))

    def _joined(self, entry: Entry, tensor: torch.Tensor) -> torch.Tensor:
        return torch.view_as_complex(tensor) if entry.slot in self._complex_slots else tensor


def _listed(tree: Any) -> Any:
    """Dicts by index as lists."""
    if not isinstance(tree, dict):
        return tree
    if sorted(tree) != list(range(len(tree))):
        raise UnjudgedError("argument")
    return [_listed(tree[index]) for index in range(len(tree))]
