"""What an operator does with its arguments, from its schema."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import torch

Role = Literal["input", "output", "inout"]

#: Their results are memory that nothing has written, which may hold anything that the process read before.
_UNINITIALISED = {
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


class Argument(NamedTuple):
    name: str
    role: Role
    value: Any


class Operator:
    """One overload, such as `aten.add.Tensor`. One without a schema is taken to change no argument."""

    def __init__(self, func: Any) -> None:
        schema = getattr(func, "_schema", None)
        declared = schema.arguments if schema else []
        returns = schema.returns if schema else []
        namespace, _, short = schema.name.partition("::") if schema else ("", "", "")
        aten = short if namespace == "aten" else ""
        self.name = str(func)
        self.is_uninitialised = aten in _UNINITIALISED
        self.adopts = aten == _ADOPTING
        #: It gives other shapes or strides to the same memory, and computes nothing.
        self.is_view = not self.is_uninitialised and _is_view(func, aten, returns)
        self.reads_values = not self.is_view and not aten.startswith(_SHAPE_ONLY)
        self.result_count = len(returns)
        self._positional = [argument.name for argument in declared]
        self._roles: dict[str, Role] = {}
        for position, argument in enumerate(declared):
            if argument.alias_info and argument.alias_info.is_write and not self.is_view:
                overwritten = argument.is_out or (position == 0 and aten in _OVERWRITING)
                self._roles[argument.name] = "output" if overwritten else "inout"

    def arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Argument]:
        """The tensors, those in lists too, and the numbers."""
        found = []
        names = self._positional or [f"args[{position}]" for position in range(len(args))]
        for name, value in (*zip(names, args), *kwargs.items()):
            role = self._roles.get(name, "input")
            if isinstance(value, (torch.Tensor, int, float)):
                found.append(Argument(name, role, value))
            elif isinstance(value, (list, tuple)):
                for position, item in enumerate(value):
                    if isinstance(item, torch.Tensor):
                        found.append(Argument(f"{name}[{position}]", role, item))
        return found


def _is_view(func: Any, aten: str, returns: Sequence[Any]) -> bool:
    if aten in _FALSE_VIEWS:
        return False
    if aten in _UNDECLARED_VIEWS or torch.Tag.inplace_view in getattr(func, "tags", ()):
        return True
    return bool(returns) and all(result.alias_info and not result.alias_info.is_write for result in returns)


@cache
def operator(func: Any) -> Operator:
    return Operator(func)


def results(returned: Any) -> Iterator[tuple[int | None, torch.Tensor]]:
    """The tensors in what an operator returned, each with its position unless it is all of it."""
    if isinstance(returned, torch.Tensor):
        yield None, returned
    elif isinstance(returned, (list, tuple)):
        for position, item in enumerate(returned):
            for _, tensor in results(item):
                yield position, tensor
