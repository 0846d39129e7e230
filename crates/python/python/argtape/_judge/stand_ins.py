"""The maths of operators of torch's that have no kernel for the CPU, or refuse some arguments there."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import torch

from .unjudged import UnjudgedError


def _by_name(name: str, maths: Callable[[dict[str, Any]], Any], *args: Any, **kwargs: Any) -> Any:
    """Calls `maths` with the operator's arguments by their names in its schema."""
    declared = getattr(torch.ops.aten, name).default._schema.arguments
    return maths({**{argument.name: value for argument, value in zip(declared, args)}, **kwargs})


def _attention(given: dict[str, Any], ends_meet: bool = False) -> torch.Tensor:
    """With `ends_meet`, a causal mask lets the last query see the last key, and not the first the first."""
    if given.get("dropout_p"):
        raise UnjudgedError("random")
    query, key, value = given["query"], given["key"], given["value"]
    group = query.shape[-3] // key.shape[-3]
    scale = query.shape[-1] ** -0.5 if given.get("scale") is None else given["scale"]
    scores = query @ key.repeat_interleave(group, -3).mT * scale
    if given.get("attn_bias") is not None:
        scores = scores + given["attn_bias"]
    if given.get("is_causal"):
        queries, keys = scores.shape[-2:]
        is_later = torch.ones(queries, keys, dtype=torch.bool).triu(1 + (keys - queries if ends_meet else 0))
        scores = scores.masked_fill(is_later, -torch.inf)
    return scores.softmax(-1) @ value.repeat_interleave(group, -3)


def _attention_backward(given: dict[str, Any], ends_meet: bool = False) -> Any:
    names = [name for name in ("query", "key", "value", "attn_bias") if given.get(name) is not None]
    with torch.enable_grad():
        leaves = {name: given[name].detach().requires_grad_() for name in names}
        output = _attention({**given, **leaves}, ends_meet)
        return torch.autograd.grad(
            output, list(leaves.values()), given.get("grad_out", given.get("grad_out_"))
        )


def _dropout(given: dict[str, Any]) -> torch.Tensor:
    """The operator draws a mask even where nothing can be dropped."""
    if given["p"] and given.get("train") is not False:
        raise UnjudgedError("random")
    return given["input"]


def _batch_norm(given: dict[str, Any]) -> Any:
    names = ("input", "weight", "bias", "running_mean", "running_var", "training")
    rates = given["exponential_average_factor"], given["epsilon"]
    return torch.ops.aten.native_batch_norm(*(given[name] for name in names), *rates)


_MATHS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "_scaled_dot_product_flash_attention": partial(_attention, ends_meet=True),
    "_scaled_dot_product_flash_attention_backward": partial(_attention_backward, ends_meet=True),
    "_scaled_dot_product_efficient_attention": _attention,
    "_scaled_dot_product_efficient_attention_backward": _attention_backward,
    "_scaled_dot_product_cudnn_attention": _attention,
    "_scaled_dot_product_cudnn_attention_backward": _attention_backward,
    "_scaled_dot_product_fused_attention_overrideable": _attention,
    "_scaled_dot_product_fused_attention_overrideable_backward": _attention_backward,
    "native_dropout": _dropout,
    "_softmax": lambda given: given["self"].softmax(given["dim"]),
    "_log_softmax": lambda given: given["self"].log_softmax(given["dim"]),
    "cudnn_batch_norm": _batch_norm,
}
STAND_INS: dict[str, Callable[..., Any]] = {name: partial(_by_name, name, it) for name, it in _MATHS.items()}
