"""What an operator may choose for itself: which of equal values it points at, and what it keeps for later."""

from __future__ import annotations

import re
from typing import Any

import torch

from .calls import Arguments, Entry

#: Of these, only so many results count. The others are workspace, whose meaning depends on the device.
_RESULTS = (
    (re.compile(r"backward"), None),
    (re.compile(r"scaled_dot_product|batch_norm$|^_batch_norm|batch_norm_legit|embedding_bag|ctc_loss"), 1),
    (re.compile(r"^(nll_loss|nll_loss2d|log_sigmoid|multilabel_margin_loss)_forward$|^native_dropout$"), 1),
    (re.compile(r"^_linalg_(det|solve_ex)$"), 1),
    (re.compile(r"^_linalg_slogdet$"), 2),
    (re.compile(r"rnn_layer"), 3),
)
_NOT_UNIQUE = re.compile(r"(^|_)(svd|eig|eigh|eigvals|qr|geqrf|lu|ldl|lstsq|mode)(_|$)")
#: Which result holds indices, where `dim` stands among the arguments, and its default.
_INDEXING: dict[str, tuple[int, int, int | None]] = {
    **dict.fromkeys(["argmax", "argmin"], (0, 1, None)),
    **dict.fromkeys(["max", "min", "median", "nanmedian", "mode", "sort", "cummax", "cummin"], (1, 1, -1)),
    **dict.fromkeys(["topk", "kthvalue"], (1, 2, -1)),
    "argsort": (0, 1, -1),
}
_POOLING = re.compile(r"max_pool([123])d")


def is_workspace(name: str, entry: Entry) -> bool:
    count = next((count for pattern, count in _RESULTS if pattern.search(name)), None)
    return entry.place == "result" and count is not None and entry.key >= count


def has_several_answers(name: str) -> bool:
    return _NOT_UNIQUE.search(name) is not None


def same(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Equality by element, in which a NaN equals a NaN."""
    return (one == other) | (one.isnan() & other.isnan())


def adopt(name: str, arguments: Arguments, recorded: list[torch.Tensor], right: list[Any]) -> list[Any]:
    """`right`, with the recorded operator's choices wherever those are as good."""
    fits = all(it is not None and it.shape == output.shape for it, output in zip(right, recorded))
    if not fits or not recorded[0].numel():
        return right
    if name in _INDEXING and len(recorded) == _INDEXING[name][0] + 1:
        return _adopt_indices(name, arguments, recorded, right)
    pooling = _POOLING.search(name)
    if pooling and len(recorded) == 2:
        first = -int(pooling[1])
        source = arguments.get(0, "input").flatten(first)
        chosen = _tied(source, -1, recorded[1].flatten(first), right[1].flatten(first))
        return [right[0], chosen.view_as(right[1])]
    writes = _writes(name, arguments)
    return right if writes is None else [torch.where(writes > 1, recorded[0].to(right[0].dtype), right[0])]


def _adopt_indices(
    name: str, arguments: Arguments, recorded: list[torch.Tensor], right: list[Any]
) -> list[Any]:
    result, position, default = _INDEXING[name]
    source = arguments.get(0, "input")
    dim = arguments.get(position, "dim", arguments.kwargs.get("axis", default))
    if arguments.kwargs.get("stable") or source.dim() == 0:
        return right
    if dim is None:
        source, dim = source.flatten(), 0
    shape = list(source.shape)
    shape[dim] = -1
    if name == "topk" and not arguments.get(4, "sorted", True):
        ours, theirs = (values[0].double().argsort(dim) for values in (right, recorded))
        right = [it.scatter(dim, theirs, it.gather(dim, ours)) for it in right]
    chosen = _tied(source, dim, recorded[result].reshape(shape), right[result].reshape(shape))
    if name in ("sort", "argsort", "topk"):
        repeats = (chosen.sort(dim).values.diff(dim=dim) == 0).any(dim, keepdim=True)
        chosen = torch.where(repeats, right[result], chosen)
    return [*right[:result], chosen.reshape(right[result].shape)]


def _tied(source: torch.Tensor, dim: int, recorded: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """The right indices, or the recorded ones where they point at the same value."""
    inside = recorded.long().clamp(0, source.shape[dim] - 1)
    is_tied = same(source.gather(dim, inside), source.gather(dim, right)) & (inside == recorded)
    return torch.where(is_tied, inside, right)


def _writes(name: str, arguments: Arguments) -> torch.Tensor | None:
    """How often each element is written, for an operator that leaves any one of several values there."""
    if name in ("index_put", "_index_put_impl") and not arguments.get(3, "accumulate"):
        counts = torch.zeros(arguments.args[0].shape)
        return torch.ops.aten.index_put(counts, arguments.get(1, "indices"), torch.ones(()), True)
    source = arguments.get(3, "src", arguments.kwargs.get("source"))
    if name not in ("scatter", "index_copy") or "reduce" in arguments.kwargs or not torch.is_tensor(source):
        return None
    add = torch.scatter_add if name == "scatter" else torch.index_add
    counts = torch.zeros(arguments.args[0].shape)
    return add(counts, arguments.get(1, "dim"), arguments.get(2, "index"), torch.ones(source.shape))
