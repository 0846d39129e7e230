"""What an operator does with its arguments, from its schema."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple, Optional, Union

import torch

from ._literals import spell

Role = Literal["input", "output", "inout"]

#: Their results are memory that nothing has written, which may hold anything that the process read before.
UNINITIALISED = {
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"),
    *("resize_", "resize_as_"),
}
#: They overwrite all of their first argument, and read none of it.
_OVERWRITING = {
    *("copy_", "_foreach_copy_", "fill_", "zero_", "_foreach_zero_", "normal_", "uniform_", "bernoulli_"),
    *("random_", "exponential_", "cauchy_", "geometric_", "log_normal_", "resize_", "resize_as_"),
}
#: Views, although their schemas do not say so.
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
#: Declared as views, but under `inference_mode` they arrive whole and mostly copy.
_FALSE_VIEWS = {"to", "contiguous"}
#: How `torch.tensor` hands over new values: it returns its argument, which no operator has written.
_ADOPTING = "lift_fresh"
#: They take only the shape, dtype or device of their first argument.
_SHAPE_ONLY = ("new_", "empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like")
#: They change these arguments, although their schemas do not say so.
_RUNNING = {"native_batch_norm", "cudnn_batch_norm", "batch_norm", "_batch_norm_impl_index"}
#: Collectives that read the tensors that they write.
_COLLECTIVE_INOUTS = {"allreduce_", "allreduce_coalesced_", "broadcast_", "reduce_"}

#: The keyword of one more argument, which lists the slots whose pairs of floats are complex numbers.
COMPLEX_SLOTS = "(complex slots)"

#: A name; a position or a keyword; and the index in each list around it. Results have positions from -1 down.
Place = tuple[Optional[str], Union[int, str], tuple[int, ...]]
#: A number, or the spelling of any other value that is no tensor.
Plain = Union[int, float, str]


class Argument(NamedTuple):
    place: Place
    role: Role
    tensor: torch.Tensor


def is_collective(namespace: str) -> bool:
    return namespace in ("c10d", "c10d_functional", "_c10d_functional", "_c10d_functional_autograd")


class Operator:
    """One overload, such as `aten.add.Tensor`. One without a schema is taken to change no argument."""

    def __init__(self, func: Any) -> None:
        schema = getattr(func, "_schema", None)
        declared = schema.arguments if schema else []
        returns = schema.returns if schema else []
        namespace, _, short = schema.name.partition("::") if schema else ("", "", "")
        aten = short if namespace == "aten" else ""
        self.name = str(func)
        self.is_uninitialised = aten in UNINITIALISED
        #: When a collective returns, other ranks may still be filling its results.
        self.has_results = not self.is_uninitialised and not is_collective(namespace)
        self.adopts = aten == _ADOPTING
        #: It gives other shapes or strides to the same memory, and computes nothing.
        self.is_view = not self.is_uninitialised and _is_view(func, aten, returns)
        self.reads_values = not self.is_view and not aten.startswith(_SHAPE_ONLY)
        self.result_count = len(returns)
        self._places: list[Place] = [(it.name, position, ()) for position, it in enumerate(declared)]
        self._roles: dict[str | None, Role] = {}
        for position, argument in enumerate(declared):
            if argument.alias_info and argument.alias_info.is_write and not self.is_view:
                overwritten = argument.is_out or (position == 0 and aten in _OVERWRITING)
                self._roles[argument.name] = "output" if overwritten else "inout"
        if aten in _RUNNING:
            self._roles.update(running_mean="inout", running_var="inout")
        if namespace == "c10d" and short.endswith("_"):
            self._roles[declared[0].name] = "inout" if short in _COLLECTIVE_INOUTS else "output"
        self.writes = bool(self._roles)

    def arguments(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Argument], list[tuple[Place, Plain]]]:
        """The tensors, those in lists too, and all the other values."""
        places = self._places or [(f"args[{position}]", position, ()) for position in range(len(args))]
        given = [*zip(places, args), *(((name, name, ()), value) for name, value in kwargs.items())]
        tensors: list[Argument] = []
        values: list[tuple[Place, Plain]] = []
        for outer, whole in given:
            role = self._roles.get(outer[0], "input")
            for place, value in _spread(outer, whole):
                if not isinstance(value, torch.Tensor):
                    values.append((place, _plain(value)))
                elif role == "input":
                    tensors.append(Argument(place, role, value))
                else:
                    # An output is named by the variable that gets it.
                    tensors.append(Argument((None, *place[1:]), role, value))
        return tensors, values


def _spread(place: Place, value: Any) -> Iterator[tuple[Place, Any]]:
    """A list that holds a tensor has a place for each item."""
    if not _holds_tensor(value):
        yield place, value
        return
    name, key, items = place
    for index, item in enumerate(value):
        yield from _spread((f"{name}[{index}]", key, (*items, index)), item)


def _plain(value: Any) -> Plain:
    kind = type(value)
    is_number = kind is float or kind is bool or (kind is int and -(1 << 63) <= value < 1 << 63)
    number: float = value
    return number if is_number else spell(value)


def _holds_tensor(value: Any) -> bool:
    if not isinstance(value, (list, tuple)):
        return False
    return any(type(item) is not int and (torch.is_tensor(item) or _holds_tensor(item)) for item in value)


def _is_view(func: Any, aten: str, returns: Sequence[Any]) -> bool:
    if aten in _FALSE_VIEWS:
        return False
    if aten in _UNDECLARED_VIEWS or torch.Tag.inplace_view in getattr(func, "tags", ()):
        return True
    return bool(returns) and all(result.alias_info and not result.alias_info.is_write for result in returns)


@cache
def operator(func: Any) -> Operator:
    return Operator(func)


@cache
def is_pointwise(name: str) -> bool:
    """Whether the operator of this name, or the one behind a symbol such as `__radd__`, sums nothing."""
    if name.startswith("__"):
        return "matmul" not in name
    packet = getattr(torch.ops.aten, name.removeprefix("_foreach_"), None) if name.isidentifier() else None
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return False
    return any(torch.Tag.pointwise in getattr(packet, overload).tags for overload in packet.overloads())


def results(returned: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], torch.Tensor]]:
    """The tensors in what an operator returned, each with its index in every list around it."""
    if isinstance(returned, torch.Tensor):
        yield path, returned
    elif isinstance(returned, (list, tuple)):
        for position, item in enumerate(returned):
            yield from results(item, (*path, position))
