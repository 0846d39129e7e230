"""Which module runs an operator, and for which of its operators a backward pass runs."""

from __future__ import annotations

import bisect
import weakref
from collections.abc import Sequence
from types import FrameType
from typing import NamedTuple

import torch

_MODULE_CALL = torch.nn.Module._call_impl.__code__
_BACKWARD_CALL = "_engine_run_backward"


class Origin(NamedTuple):
    module: str | None
    source: tuple[str, int] | None


def inside_backward(frames: Sequence[FrameType]) -> Sequence[FrameType]:
    """Of frames from the innermost on, those that a backward pass has called, such as hooks."""
    for depth, frame in enumerate(frames):
        if frame.f_code.co_name == _BACKWARD_CALL:
            return frames[:depth]
    return frames


class Modules:
    """Read from the stack, since a hook would change how modules run."""

    def __init__(self) -> None:
        # By identity, since a module need not be hashable.
        self._paths: dict[int, tuple[weakref.ref[torch.nn.Module], str]] = {}

    def path(self, frames: Sequence[FrameType]) -> str | None:
        """The innermost running module's path in the outermost, which itself goes by its class."""
        calls = [frame for frame in frames if frame.f_code is _MODULE_CALL]
        if not calls:
            return None
        path = self._known(calls[0].f_locals["self"])
        if path is not None and self._known(calls[-1].f_locals["self"]) is not None:
            return path
        path = None
        for frame in reversed(calls):
            module = frame.f_locals["self"]
            path = self._known(module) or self._learn(module, path)
        return path

    def _known(self, module: torch.nn.Module) -> str | None:
        known = self._paths.get(id(module))
        return known[1] if known is not None and known[0]() is module else None

    def _learn(self, root: torch.nn.Module, caller: str | None) -> str:
        """A module that is no child of its `caller` comes under it by its class."""
        own = type(root).__name__ if caller is None else f"{caller}.{type(root).__name__}"
        for path, module in root.named_modules(prefix="" if caller is None else own):
            if caller is None or self._known(module) is None:
                self._paths[id(module)] = (weakref.ref(module), path or own)
        return own


class Origins:
    """Autograd numbers its nodes as it makes them, just before their operators reach the recorder."""

    def __init__(self) -> None:
        #: The nodes from each of these numbers to the next have the origin with the same index.
        self._starts: list[int] = [torch.autograd._get_sequence_nr()]
        self._origins: list[Origin] = []

    def note(self, origin: Origin) -> None:
        """Gives the nodes that were made since the last call to this origin."""
        following = torch.autograd._get_sequence_nr()
        if following > self._starts[-1]:
            self._starts.append(following)
            self._origins.append(origin)

    def of(self, node: torch.autograd.graph.Node) -> Origin:
        index = bisect.bisect_right(self._starts, node._sequence_nr()) - 1
        return self._origins[index] if 0 <= index < len(self._origins) else Origin(None, None)
